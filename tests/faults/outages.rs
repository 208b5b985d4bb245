//! Links, ports, addresses and devices that go away, for a while or for good. Side 1 has the fault.

use std::thread;
use std::time::{Duration, Instant};

use verbline::{Builder, DeviceError, Endpoint, Error, Filter, Peer, PeerError};

use crate::network::{DEVICE, until};
use crate::pattern::{check, pattern};
use crate::traffic::{Traffic, outages, wait};
use crate::{DEADLINE, Side};

const OUTAGE: Duration = Duration::from_secs(2);

fn connected(side: &Side) -> (Endpoint, Peer) {
    connected_with(side, Side::builder())
}

fn connected_with(side: &Side, builder: Builder) -> (Endpoint, Peer) {
    let (endpoint, peer) = side.open_with(builder, 0);
    side.board.meet("open");
    endpoint.send(peer, 0, &[]).unwrap();
    endpoint.recv(0, &mut []).unwrap();
    (endpoint, peer)
}

/// Returns in the middle of a transfer.
fn await_reads(endpoint: &Endpoint) {
    let enough = endpoint.counters().rdma_reads + 5;
    until("traffic flows", || {
        assert_eq!(endpoint.failed_peers(), []);
        endpoint.counters().rdma_reads >= enough
    });
}

/// Runs traffic through outages of these `lengths`, which `set_link` starts and ends.
fn sit_out(side: &Side, builder: Builder, lengths: &[Duration], set_link: impl Fn(bool) + Sync) {
    let (endpoint, peer) = connected_with(side, builder);
    let mut traffic = Traffic::start(&endpoint, peer, 0).unwrap();
    let retries = || side.network.count("completer_retry_err");
    let before = retries();
    thread::scope(|scope| {
        let faults = scope.spawn(|| {
            for length in lengths.iter().filter(|_| side.number == 1) {
                await_reads(&endpoint);
                let start = Instant::now();
                set_link(false);
                thread::sleep(length.saturating_sub(start.elapsed()));
                set_link(true);
            }
            await_reads(&endpoint);
        });
        traffic.run_until(|_| faults.is_finished());
    });
    let ours = retries() - before;
    let theirs: u64 = side.board.swap("retries", ours).parse().unwrap();
    assert!(ours + theirs > 0, "no outage cost a packet");
    side.figure(format_args!(
        "{} bytes checked, {ours} retries, {}",
        traffic.bytes,
        outages(&endpoint)
    ));
    drop(traffic);
    endpoint.close().unwrap();
}

pub fn a_silent_outage_of_2_s_loses_nothing(side: &Side) {
    sit_out(side, Side::builder(), &[OUTAGE; 3], |up| side.network.silence(DEVICE, !up));
}

/// SoftRoCE goes on retrying that long. An adapter that gives up first is only simulated.
pub fn a_silent_outage_of_45_s_loses_nothing_with_a_timeout_of_90(side: &Side) {
    let builder = Side::builder().peer_timeout(Duration::from_secs(90));
    sit_out(side, builder, &[Duration::from_secs(45)], |up| side.network.silence(DEVICE, !up));
}

pub fn a_cable_pulled_for_2_s_loses_nothing(side: &Side) {
    sit_out(side, Side::builder(), &[OUTAGE; 3], |up| side.network.set_cable(up));
}

pub fn a_port_that_is_down_holds_new_work(side: &Side) {
    // With no probes, and a window that neither grows nor shrinks, the connection falls silent.
    let quiet = Side::builder().peer_timeout(Duration::ZERO).max_credits(4);
    let (endpoint, peer) = side.open_with(quiet, 0);
    // It hears of the port although the other endpoint may be the one that reads the event.
    let _bystander = Side::builder().open().unwrap();
    side.board.meet("open");
    let sizes = [8, 1 << 20, 20_000];
    if side.number == 1 {
        endpoint.recv(0, &mut []).unwrap();
        side.network.set_cable(false);
        thread::sleep(OUTAGE / 4);
        let before = endpoint.counters().work_requests;
        let sends = sizes.map(|len| endpoint.isend(peer, 1, pattern(len as u64, len)));
        let ended = endpoint.wait_any(&sends, Some(OUTAGE * 3 / 4));
        assert_eq!(endpoint.counters().work_requests, before, "work was posted");
        assert_eq!(ended, None, "{}", endpoint.report());
        side.network.set_cable(true);
        sends.into_iter().for_each(|send| _ = wait(&endpoint, send).0.unwrap());
    } else {
        endpoint.send(peer, 0, &[]).unwrap();
        for len in sizes {
            let receive = endpoint.irecv(Filter::new(1).source(peer), vec![0u8; len]);
            let (status, bytes) = wait(&endpoint, receive);
            assert_eq!(status.unwrap().len, len);
            check(len as u64, &bytes);
        }
    }
    endpoint.close().unwrap();
}

/// Has side 1 `break_it` while both sides are in `work`, and returns the error that ends that.
fn fail(
    side: &Side,
    endpoint: &Endpoint,
    break_it: impl FnOnce() + Send,
    work: impl FnOnce() -> Error,
) -> Error {
    let (error, took) = thread::scope(|scope| {
        let broken = scope.spawn(|| {
            if side.number == 1 {
                break_it();
                side.board.post("broken", "");
            } else {
                side.board.wait("broken");
            }
            Instant::now()
        });
        let (error, end) = (work(), Instant::now());
        (error, end.saturating_duration_since(broken.join().unwrap()))
    });
    side.figure(format_args!("{took:.1?}: {error}"));
    assert!(took < DEADLINE);
    assert_eq!(endpoint.failed_peers().len(), 1);
    // Neither side may learn it from the other, once the fault is mended.
    side.board.meet("noticed");
    error
}

fn only_wait(endpoint: &Endpoint, peer: Peer) -> Error {
    wait(endpoint, endpoint.irecv(Filter::any().source(peer), Vec::<u8>::new())).0.unwrap_err()
}

/// Only side 1 can know the reason.
fn assert_reason(side: &Side, error: &Error, words: &str) {
    let PeerError::LinkFailed(reason) = side.cause(error) else { panic!("{error:?}") };
    assert_eq!(reason.contains(words), side.number == 1, "{reason}");
}

/// The peers must find each other again once the cable is back.
fn recover(side: &Side, endpoint: Endpoint, peer: Peer, error: &Error) {
    assert_reason(side, error, "port is down");
    side.network.set_cable(true);
    endpoint.add_peer(&endpoint.peer_address(peer).unwrap()).unwrap();
    side.board.meet("mended");
    Traffic::start(&endpoint, peer, 1).unwrap().run_until(|_| true);
    endpoint.close().unwrap();
}

pub fn a_cable_pulled_for_good_fails_a_receive(side: &Side) {
    let (endpoint, peer) = connected(side);
    side.board.meet("connected");
    let pull = || side.network.set_cable(false);
    let error = fail(side, &endpoint, pull, || only_wait(&endpoint, peer));
    recover(side, endpoint, peer, &error);
}

pub fn a_cable_pulled_for_good_fails_transfers(side: &Side) {
    let (endpoint, peer) = connected(side);
    let mut traffic = Traffic::start(&endpoint, peer, 0).unwrap();
    let pull = || {
        await_reads(&endpoint);
        side.network.set_cable(false);
    };
    let error = fail(side, &endpoint, pull, || traffic.run_to_failure());
    drop(traffic);
    recover(side, endpoint, peer, &error);
}

pub fn a_lost_address_is_named(side: &Side) {
    let (endpoint, peer) = connected(side);
    side.board.meet("connected");
    let delete = || side.network.set_address(false);
    let error = fail(side, &endpoint, delete, || only_wait(&endpoint, peer));
    assert_reason(side, &error, "IP address");
}

pub fn a_removed_device_fails_both_hosts(side: &Side) {
    let (endpoint, peer) = connected(side);
    let mut traffic = Traffic::start(&endpoint, peer, 0).unwrap();
    let remove = || {
        await_reads(&endpoint);
        side.network.remove_device();
    };
    let error = fail(side, &endpoint, remove, || traffic.run_to_failure());
    if side.number == 1 {
        assert!(matches!(error, Error::Device(DeviceError::Failed { .. })), "{error:?}");
        assert!(error.to_string().contains("rxe0 was removed"), "{error}");
    } else {
        assert!(matches!(side.cause(&error), PeerError::Disconnected | PeerError::LinkFailed(_)));
    }
    drop(traffic);
    endpoint.close().unwrap();
}
