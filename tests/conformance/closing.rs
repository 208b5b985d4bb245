//! Closing drains, says goodbye and frees everything, and so does removing one peer.

use std::thread;

use crate::prelude::*;
use crate::{case, heap};

pub const CASES: &[Case] = &[
    case!(a_close_right_after_the_last_send_loses_nothing).seeds(20),
    case!(a_close_drains_sends_that_are_still_queued).large().seeds(10),
    case!(a_close_finishes_connecting_first).large().seeds(20),
    case!(a_close_after_the_peer_has_gone_is_prompt),
    case!(goodbyes_may_cross).seeds(50).simulated(),
    case!(two_threads_may_close_at_once).real(),
    case!(a_close_ends_posted_receives_and_returns_their_buffers),
    case!(a_close_declines_unmatched_large_messages).large(),
    case!(a_close_gives_up_on_a_peer_that_takes_nothing).large(),
    case!(a_closed_peer_fails_what_names_it_and_nothing_else),
    case!(a_removed_peer_is_freed_and_can_be_added_again).large().seeds(10),
    case!(two_groups_join_talk_and_part).large(),
    case!(connecting_and_parting_leaves_memory_and_descriptors_flat).seeds(1),
    case!(opening_and_closing_leaves_memory_and_descriptors_flat).large().seeds(1),
];

/// A close that waits for this timeout has not been prompt.
fn patient() -> Builder {
    Endpoint::builder().close_timeout(ms(20_000))
}

fn close_promptly(w: &World, node: Node) {
    let start = w.now();
    node.detach().close().unwrap();
    assert!(w.now() - start < w.scale(ms(1000), ms(10_000)), "closing took {:?}", w.now() - start);
}

fn a_close_right_after_the_last_send_loses_nothing(w: &World) {
    let (a, b) = w.pair(patient());
    let (peer, source, address) = (a.peer(&b), b.peer(&a), a.address());
    w.finish((0..100).map(|id| a.isend(peer, 1, pattern(id, 3000))).collect::<Vec<_>>());
    close_promptly(w, a);
    for id in 0..100 {
        w.expect(b.irecv(Filter::new(1).source(source), vec![0; 3000]), id, 3000);
    }
    assert_eq!(cause(b.recv(Filter::new(1).source(source), &mut []), &address), PeerError::Closed);
}

fn drain_on_close(w: &World, a: Node, b: Node) {
    let size = |id: u64| [8, 30 * KIB, 200 * KIB][id as usize % 3];
    let receives: Vec<_> = (0..12).map(|id| b.irecv(1, vec![0; size(id)])).collect();
    let sends: Vec<_> = (0..12).map(|id| a.isend(a.peer(&b), 1, pattern(id, size(id)))).collect();
    a.detach().close().unwrap();
    assert!(sends.iter().all(Request::is_done));
    w.finish(sends);
    for (id, receive) in (0..).zip(receives) {
        w.expect(receive, id, size(id));
    }
}

fn a_close_drains_sends_that_are_still_queued(w: &World) {
    let (a, b) = w.connected(patient());
    drain_on_close(w, a, b);
}

fn a_close_finishes_connecting_first(w: &World) {
    let (a, b) = w.pair(patient());
    drain_on_close(w, a, b);
}

fn a_close_after_the_peer_has_gone_is_prompt(w: &World) {
    let (a, b) = w.connected(patient());
    close_promptly(w, a);
    close_promptly(w, b);

    let (a, b) = w.connected(patient());
    let start = w.now();
    testing::crash(a.detach());
    // The crash may or may not be reported, as it races with the close.
    drop(b.detach());
    assert!(w.now() - start < ms(10_000));
}

fn goodbyes_may_cross(w: &World) {
    let (a, b) = w.connected(patient());
    let (to_a, from_b) = (b.peer(&a), a.peer(&b));
    // `b` hears nothing until its own goodbye is on the way.
    let (send, paused) = (b.isend(to_a, 1, pattern(1, 8)), testing::pause_service(&b));
    let (sim, start) = (w.sim(), w.now());
    let (a, b) = (a.detach(), b.detach());
    sim.during_next_wait(move || {
        drop(paused);
        b.close().unwrap();
    });
    a.remove_peer(from_b).unwrap();
    a.close().unwrap();
    send.wait().0.unwrap();
    assert!(w.now() - start < ms(1000));
}

fn two_threads_may_close_at_once(w: &World) {
    for _ in 0..5 {
        let (a, b) = w.connected(patient());
        let (start, together) = (w.now(), std::sync::Barrier::new(2));
        thread::scope(|scope| {
            for endpoint in [a.detach(), b.detach()] {
                scope.spawn(|| {
                    together.wait();
                    endpoint.close().unwrap();
                });
            }
        });
        assert!(w.now() - start < ms(10_000));
    }
}

fn a_close_ends_posted_receives_and_returns_their_buffers(w: &World) {
    let (a, _b) = w.connected(patient());
    let receive = a.irecv(1, vec![7u8; 3]);
    close_promptly(w, a);
    assert_eq!(receive.wait(), (Err(Error::Closed), vec![7; 3]));
}

fn a_close_declines_unmatched_large_messages(w: &World) {
    let (a, b) = w.connected(patient());
    let address = b.address();
    let synchronous = Envelope::new(2).synchronous();
    let sends = [
        a.isend(a.peer(&b), 1, pattern(1, MIB)),
        a.isend(a.peer(&b), synchronous, Vec::<u8>::new()),
    ];
    w.until(|| b.counters().unexpected_messages == 2);
    close_promptly(w, b);
    for send in sends {
        assert_eq!(cause(w.wait(send).0, &address), PeerError::Closed);
    }
}

fn a_close_gives_up_on_a_peer_that_takes_nothing(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().close_timeout(ms(300)));
    let (address, start) = (b.address(), w.now());
    let send = a.isend(a.peer(&b), 1, pattern(1, MIB));
    let closed = a.detach().close();
    assert!(w.now() - start >= ms(300));
    assert!(matches!(cause(closed, &address), PeerError::CloseTimedOut(_)));
    let (result, buffer) = send.wait();
    assert!(result.is_err());
    check(1, &buffer);
}

fn a_closed_peer_fails_what_names_it_and_nothing_else(w: &World) {
    let ((a, b), c) = (w.connected(patient()), w.open(patient()));
    let (peer, address) = (a.peer(&b), b.address());
    let (named, wildcard) =
        (a.irecv(Filter::new(1).source(peer), Vec::<u8>::new()), a.irecv(1, vec![0; 8]));
    close_promptly(w, b);
    assert_eq!(cause(w.wait(named).0, &address), PeerError::Closed);
    assert_eq!(cause(a.send(peer, 1, &[]), &address), PeerError::Closed);
    assert_eq!(cause(a.probe(Filter::any().source(peer), None), &address), PeerError::Closed);
    w.finish([c.isend(c.peer(&a), 1, pattern(1, 8))]);
    w.expect(wildcard, 1, 8);
}

fn a_removed_peer_is_freed_and_can_be_added_again(w: &World) {
    let (a, b) = w.connected(patient());
    let peer = a.peer(&b);
    w.finish([b.isend(b.peer(&a), 1, pattern(1, 1000))]);
    w.until(|| a.counters().unexpected_bytes == 1000);
    let last = a.isend(peer, 2, pattern(2, 1000));
    a.remove_peer(peer).unwrap();
    w.finish([last]);
    w.expect(b.irecv(2, vec![0; 1000]), 2, 1000);
    w.expect(a.irecv(1, vec![0; 1000]), 1, 1000);
    assert_eq!((a.counters().unexpected_bytes, a.counters().receive_buffers), (0, 0));
    assert_eq!(a.send(peer, 1, &[]), Err(Error::UnknownPeer));
    assert_eq!(a.remove_peer(peer), Err(Error::UnknownPeer));
    w.transfer(&a, &b, 100 * KIB);
    w.transfer(&b, &a, 100 * KIB);
    assert_ne!(a.peer(&b), peer);
}

fn two_groups_join_talk_and_part(w: &World) {
    let groups =
        [1, 2].map(|group| [0, 1].map(|rank| w.open(patient().name(Name::new(group, rank)))));
    let talk_inside = || groups.iter().for_each(|[a, b]| w.transfer(a, b, 50 * KIB));
    let across = || groups[0].iter().flat_map(|a| groups[1].iter().map(move |b| (a, b)));
    talk_inside();
    for (a, b) in across() {
        w.transfer(a, b, 50 * KIB);
        w.transfer(b, a, 8);
    }
    for (a, b) in across() {
        let (to_b, to_a) = (a.peer(b), b.peer(a));
        a.remove_peer(to_b).unwrap();
        b.remove_peer(to_a).unwrap();
    }
    talk_inside();
    // Shared memory grants all its credits at once.
    let of_one_link = if w.device() == "shm" { 127 } else { 4 };
    w.until(|| groups.iter().flatten().all(|node| node.counters().receive_buffers == of_one_link));
}

/// Runs `round` a few times to warm up, then `rounds` times, which must cost nothing.
fn assert_flat(w: &World, rounds: u32, observer: &Node, mut round: impl FnMut()) {
    let held = || {
        // Simulated endpoints own no descriptors, and other tests run beside them.
        let descriptors = w.scale(0, std::fs::read_dir("/proc/self/fd").unwrap().count());
        let device = w.simulation().map(|sim| sim.resources(sim.host_of(observer)));
        (descriptors, observer.counters().pinned_bytes, device)
    };
    let mut run = |rounds| {
        (0..rounds).for_each(|_| round());
        w.idle(ms(300));
    };
    run(rounds / 10);
    let (heap_before, before) = (heap::live_bytes(), held());
    run(rounds);
    match w.simulation() {
        Some(_) => assert_eq!(before, held()),
        // A busy machine may be late in freeing the last connection, at either look.
        None => w.until(|| matches!(held(), now if now.0 <= before.0 && now.1 <= before.1)),
    }
    let grown = heap::live_bytes() - heap_before;
    assert!(
        grown < 4096.max(4 * rounds as isize),
        "the heap grew by {grown} bytes in {rounds} rounds"
    );
}

fn connecting_and_parting_leaves_memory_and_descriptors_flat(w: &World) {
    let full = w.profile().map_or(case::is_long_run(), |profile| profile == Profile::Mlx5);
    let (a, b) = w.pair(patient().progress_thread(true));
    assert_flat(w, if full { 10_000 } else { 200 }, &b, || {
        let (to_b, to_a) = (a.peer(&b), b.peer(&a));
        w.transfer(&a, &b, 8);
        a.remove_peer(to_b).unwrap();
        b.remove_peer(to_a).unwrap();
    });
}

fn opening_and_closing_leaves_memory_and_descriptors_flat(w: &World) {
    // What the cache keeps pinned depends on where the allocator puts each buffer.
    let server = w.open(patient().progress_thread(true).cache_entries(0));
    let socket = server.address().sockets()[0];
    assert_flat(w, w.scale(300, 30), &server, || {
        let client = w.try_open_beside(socket, patient()).unwrap();
        let handle = server.peer(&client);
        w.transfer(&client, &server, 50 * KIB);
        drop(client);
        server.remove_peer(handle).unwrap();
    });
}
