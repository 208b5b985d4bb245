//! Packets that are lost, out of order, repeated or too long.

use std::sync::atomic::Ordering;
use std::time::Instant;

use verbline::{Filter, PeerError};

use crate::pattern::{check, pattern};
use crate::traffic::{Traffic, outages, wait};
use crate::{DEADLINE, PATIENCE, Side};

pub fn one_percent_loss_loses_nothing(side: &Side) {
    let (before, sent) = (side.network.dropped(), side.network.count("sent_pkts"));
    side.network.shape("loss 1%");
    let (endpoint, peer) = side.open();
    side.board.meet("shaped");
    let mut traffic = Traffic::start(&endpoint, peer, 0).unwrap();
    traffic.run_until(|traffic| traffic.rounds >= 5 && side.network.dropped() - before >= 40);
    side.figure(format_args!(
        "{} bytes checked, {} packets sent, {} dropped, {}",
        traffic.bytes,
        side.network.count("sent_pkts") - sent,
        side.network.dropped() - before,
        outages(&endpoint)
    ));
    drop(traffic);
    endpoint.close().unwrap();
}

pub fn reordering_loses_no_eager_message(side: &Side) {
    const BURST: u64 = 32;
    side.network.shape("delay 1ms reorder 2%");
    let (endpoint, peer) = side.open();
    side.board.meet("shaped");
    let len = |id: u64| fastrand::Rng::with_seed(id).usize(..20_000);
    let mut bytes = 0;
    for ids in (0..10).map(|round| round * BURST..(round + 1) * BURST) {
        let sends: Vec<_> =
            ids.clone().map(|id| endpoint.isend(peer, 1, pattern(id, len(id)))).collect();
        for id in ids {
            let receive = endpoint.irecv(Filter::new(1).source(peer), vec![0u8; len(id)]);
            let (status, found) = wait(&endpoint, receive);
            assert_eq!(status.unwrap().len, len(id));
            check(id, &found);
            bytes += found.len();
        }
        sends.into_iter().for_each(|send| _ = wait(&endpoint, send).0.unwrap());
    }
    let late = side.network.count("out_of_seq_request");
    side.figure(format_args!("{bytes} bytes checked, {late} out of sequence"));
    assert!(late > 0 && endpoint.counters().connections == 1);
    endpoint.close().unwrap();
}

pub fn reordering_under_reads_loses_nothing(side: &Side) {
    stay_correct(side, "delay 1ms reorder 5%", 12);
}

pub fn repeated_packets_lose_nothing(side: &Side) {
    stay_correct(side, "delay 1ms reorder 1% duplicate 2%", 12);
}

/// The part that CI runs.
pub fn briefly_reordered_packets_lose_nothing(side: &Side) {
    stay_correct(side, "delay 1ms reorder 5%", 2);
}

/// SoftRoCE fails a queue pair when the answers to a read and to its repetition mix. This runs at least
/// so many `rounds`, and until that has happened.
fn stay_correct(side: &Side, netem: &str, rounds: u64) {
    side.network.shape(netem);
    let (endpoint, peer) = side.open_with(Side::builder().peer_timeout(PATIENCE), 0);
    side.board.meet("shaped");
    let mut traffic = Traffic::start(&endpoint, peer, 0).unwrap();
    traffic.run_until(|traffic| {
        // In case that this kernel never does it.
        if traffic.rounds == 2 * rounds {
            verbline::testing::break_link(&endpoint, peer);
        }
        traffic.rounds >= rounds && endpoint.counters().resumes > 0
    });
    side.figure(format_args!("{} bytes checked, {}", traffic.bytes, outages(&endpoint)));
    // Whoever closes first may have gone before the other learns that its goodbye has arrived.
    side.board.meet("done");
    side.network.shape("");
    side.board.meet("mended");
    drop(traffic);
    endpoint.close().unwrap();
}

/// The connector's MTU becomes the connection's, so the trouble comes when that is the larger one. It
/// ends if the other side happens to be the connector of the resume.
pub fn unequal_mtus_fail_with_a_hint(side: &Side) {
    const LARGE: usize = 1 << 20;
    // SoftRoCE reports an answer that is too long to send as a missing receive.
    side.spoils_counters.store(true, Ordering::Relaxed);
    if side.number == 2 {
        side.network.set_mtu(1500);
    }
    // Who connects, who then sends a long message, and its length.
    let cases = [(2, 1, LARGE), (1, 1, LARGE), (1, 2, LARGE), (1, 1, 3000), (1, 2, 3000)];
    for (index, (connector, sender, len)) in (0..).zip(cases) {
        let (endpoint, peer) = side.open_with(Side::builder(), index);
        let from_peer = |tag| Filter::new(tag).source(peer);
        side.board.meet(&format!("open {index}"));
        if side.number == connector {
            endpoint.send(peer, 1, &pattern(1, 100)).unwrap();
        } else {
            check(1, &endpoint.recv_vec(1).unwrap().1);
        }
        side.board.meet(&format!("connected {index}"));
        let start = Instant::now();
        let outcome = if side.number == sender {
            let sent = wait(&endpoint, endpoint.isend(peer, 2, pattern(2, len))).0;
            sent.and_then(|_| wait(&endpoint, endpoint.irecv(from_peer(3), Vec::<u8>::new())).0)
        } else {
            let (received, bytes) = wait(&endpoint, endpoint.irecv(from_peer(2), vec![0u8; len]));
            received.inspect(|_| check(2, &bytes)).inspect(|_| endpoint.send(peer, 3, &[]).unwrap())
        };
        let took = start.elapsed();
        if connector == 2 {
            outcome.unwrap();
        } else if let Err(error) = outcome {
            side.figure(format_args!("{len} bytes from side {sender}: {took:.1?}: {error}"));
            let cause = side.cause(&error);
            assert!(matches!(cause, PeerError::LinkFailed(_) | PeerError::Disconnected));
            assert!(error.to_string().contains("MTU") && took < DEADLINE);
        } else {
            side.figure(format_args!("{len} bytes from side {sender}: resumed after {took:.1?}"));
            assert!(endpoint.counters().resumes > 0);
        }
        side.board.meet(&format!("done {index}"));
    }
}
