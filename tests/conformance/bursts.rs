//! Very many operations at once: none stops a later one, and their memory comes back.

use std::sync::Arc;

use crate::heap;
use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(no_number_of_outstanding_sends_stops_a_later_one)
        .on(&[Profile::Mlx5])
        .seeds(1)
        .in_memory(),
    case!(posted_sends_past_the_throttle_do_not_stop_an_injection).on(&[Profile::Rxe]).seeds(1),
    case!(a_flood_keeps_to_the_pace_of_its_receiver).on(&[Profile::Mlx5]).seeds(1).simulated(),
    case!(tables_shrink_after_a_burst).local(),
    case!(tables_shrink_with_no_connection).local(),
];

/// More messages than may wait before injections are held back.
const FLOOD: u64 = 70_000;
const BARRIER: u64 = 2;

fn with_full_receiver(w: &World) -> (Node, Node, Peer) {
    let (a, b) = w.connected(Endpoint::builder().unexpected_budget(0));
    let peer = a.peer(&b);
    (a, b, peer)
}

/// Injects numbered messages for as long as they are taken, and says whether all have been.
fn flood(from: &Node, to: Peer, next: &mut u64, count: u64) -> bool {
    while *next < count && from.inject(to, 1, &next.to_le_bytes()).unwrap() {
        *next += 1;
    }
    *next == count
}

fn pass_barrier(w: &World, a: &Node, b: &Node, peer: Peer) {
    let barrier = b.irecv(BARRIER, Vec::<u8>::new());
    w.until(|| a.inject(peer, BARRIER, &[]).unwrap());
    w.finish([barrier]);
}

fn no_number_of_outstanding_sends_stops_a_later_one(w: &World) {
    let ((a, b, peer), mut sent) = (with_full_receiver(w), 0);
    for count in (1..=10).map(|tenth| tenth * 100_000) {
        w.until(|| flood(&a, peer, &mut sent, count));
    }
    pass_barrier(w, &a, &b, peer);
    for first in (0..sent).step_by(1000) {
        let receives: Vec<_> = (0..1000).map(|_| b.irecv(1, vec![0u8; 8])).collect();
        for (number, receive) in (first..).zip(receives) {
            assert_eq!(w.wait(receive).1, u64::to_le_bytes(number));
        }
    }
}

fn posted_sends_past_the_throttle_do_not_stop_an_injection(w: &World) {
    let (a, b, peer) = with_full_receiver(w);
    let (counter, data): (_, Arc<[u8]>) = (a.counter(), pattern(1, 32_000).into());
    (0..FLOOD).for_each(|_| a.isend(peer, 1, data.clone()).count_on(&counter));
    pass_barrier(w, &a, &b, peer);
    w.expect(b.irecv(1, vec![0; 32_000]), 1, 32_000);
    assert_eq!(counter.failed(), 0);
    testing::crash(a.detach());
}

fn a_flood_keeps_to_the_pace_of_its_receiver(w: &World) {
    let ((a, b, peer), mut sent) = (with_full_receiver(w), 0);
    w.until(|| flood(&a, peer, &mut sent, 1 << 16));
    for received in 1..=100 {
        w.finish([b.irecv(1, vec![0u8; 8])]);
        w.idle(ms(10));
        flood(&a, peer, &mut sent, u64::MAX);
        assert_eq!(sent, (1 << 16) + received);
    }
    testing::crash(a.detach());
}

fn tables_shrink_after_a_burst(w: &World) {
    let (a, b, peer) = with_full_receiver(w);
    let (region, counter) = (word(&b), a.counter());
    let before = heap::live_bytes();
    for _ in 0..FLOOD {
        a.iput(peer, region.key().at(0), &[1u8; 8][..]).count_on(&counter);
        a.isend(peer, 1, &[2u8; 8][..]).count_on(&counter);
    }
    let unmatched: Vec<_> = (0..FLOOD).map(|_| b.irecv(3, Vec::<u8>::new())).collect();
    w.until(|| b.counters().unexpected_messages == FLOOD);
    // These stay, and each has the last place in its table.
    let lasting = [&a, &b].map(|node| node.irecv(BARRIER, vec![0u8; 8]));
    assert!(heap::live_bytes() - before > 40 * MIB as isize);
    drop(unmatched);
    w.finish((0..FLOOD).map(|_| b.irecv(1, vec![0u8; 8])).collect::<Vec<_>>());
    w.until(|| counter.succeeded() == 2 * FLOOD);
    w.until(|| heap::live_bytes() - before < 2 * MIB as isize);

    w.burst(&a, &b, 1000, 8);
    w.finish(
        [(&a, &b), (&b, &a)].map(|(from, to)| from.isend(from.peer(to), BARRIER, pattern(1, 8))),
    );
    lasting.into_iter().for_each(|receive| _ = w.expect(receive, 1, 8));
}

fn tables_shrink_with_no_connection(w: &World) {
    let a = w.open(Endpoint::builder());
    // Its service has had its first turn, and sleeps.
    w.pass(ms(200));
    let (counter, before) = (a.counter(), heap::live_bytes());
    (0..FLOOD).for_each(|_| a.irecv(1, vec![0u8; 8]).count_on(&counter));
    (0..FLOOD).for_each(|_| a.isend(a.this(), 1, &[2u8; 8][..]).count_on(&counter));
    w.until(|| counter.succeeded() == 2 * FLOOD);
    w.until(|| heap::live_bytes() - before < 2 * MIB as isize);
}
