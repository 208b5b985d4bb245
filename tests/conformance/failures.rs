//! Peers that are absent or die: each failure is named, bounded in time, and costs no other peer.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_send_to_an_absent_peer_fails_at_the_deadline),
    case!(a_lookup_of_an_absent_server_fails_at_the_deadline),
    case!(a_silent_host_fails_a_connection_at_the_deadline).simulated(),
    case!(an_address_without_a_route_fails_at_the_deadline).simulated(),
    case!(a_crash_fails_every_operation_on_that_peer_and_no_other).large().seeds(10),
    case!(a_crash_mid_transfer_returns_the_buffers).large().seeds(20),
    case!(whole_messages_outlive_a_crashed_sender).large(),
    case!(a_crashed_peer_can_be_reached_after_its_restart).large().seeds(10),
    case!(a_send_to_a_dead_host_fails).simulated(),
    case!(a_short_partition_loses_nothing).simulated(),
];

fn impatient() -> Builder {
    Endpoint::builder().connect_timeout(ms(400))
}

fn fail_to_reach(w: &World, address: &Address, a: &Node) -> PeerError {
    let (peer, start) = (a.add_peer(address).unwrap(), w.now());
    let sends = [8, MIB].map(|len| a.isend(peer, 1, pattern(1, len)));
    let [first, second] = sends.map(|send| {
        let (result, buffer) = w.wait(send);
        check(1, &buffer);
        cause(result, address)
    });
    let took = w.now() - start;
    assert!(took >= ms(400) && took < w.scale(ms(600), ms(10_000)), "it took {took:?}");
    assert_eq!(first, second);
    first
}

fn a_send_to_an_absent_peer_fails_at_the_deadline(w: &World) {
    let (address, a) = (w.vacant_address(), w.open(impatient()));
    assert_absent(w, &fail_to_reach(w, &address, &a));
    // Only the simulator is sure to have the time for a second attempt.
    let attempts = a.counters().connect_attempts;
    assert!(
        (w.scale(2, 1)..50).contains(&attempts),
        "{attempts} attempts show no retry or no back-off"
    );
}

fn a_lookup_of_an_absent_server_fails_at_the_deadline(w: &World) {
    let (socket, a) = (w.vacant_address().sockets()[0], w.open(impatient()));
    let error = a.lookup(&socket.ip().to_string(), socket.port()).unwrap_err();
    let Error::Peer { name: None, cause, .. } = &error else { panic!("{error:?}") };
    assert_absent(w, cause);
    assert!(error.to_string().contains(&socket.to_string()), "{error}");
}

fn a_silent_host_fails_a_connection_at_the_deadline(w: &World) {
    let (a, b) = w.pair(impatient());
    w.sim().partition(w.sim().host_of(&a), w.sim().host_of(&b));
    let cause = fail_to_reach(w, &b.address(), &a);
    assert!(matches!(cause, PeerError::NoAnswer(_)), "{cause:?}");
}

fn an_address_without_a_route_fails_at_the_deadline(w: &World) {
    let address = Address::new(Name::new(1, 1), "192.0.2.99:1".parse().unwrap());
    assert_eq!(fail_to_reach(w, &address, &w.open(impatient())), PeerError::NoRoute);
}

fn a_crash_fails_every_operation_on_that_peer_and_no_other(w: &World) {
    let ((a, b), c) = (w.connected(Endpoint::builder()), w.open(Endpoint::builder()));
    let (peer, address) = (a.peer(&b), b.address());
    let other = a.isend(a.peer(&c), 1, pattern(1, MIB));
    let doomed = [
        a.isend(peer, 1, pattern(1, MIB)),
        a.isend(peer, Envelope::new(2).synchronous(), pattern(1, 8)),
        a.irecv(Filter::any().source(peer), pattern(1, 8)),
    ];
    w.until(|| b.counters().unexpected_messages == 2);
    testing::crash(b.detach());
    for request in doomed {
        let (result, buffer) = w.wait(request);
        assert_died(result, &address);
        check(1, &buffer);
    }
    assert_died(w.wait(a.isend(peer, 1, Vec::<u8>::new())).0, &address);
    assert_eq!(a.route(peer), None);
    w.expect(c.irecv(1, vec![0; MIB]), 1, MIB);
    w.finish([other]);
}

fn a_crash_mid_transfer_returns_the_buffers(w: &World) {
    for protocol in [Protocol::Eager, Protocol::ZeroCopy] {
        // One read at a time and no service, so that the transfers move only with the test's polls.
        let (a, b) = w.connected(Endpoint::builder().protocol(protocol).max_reads(1));
        let address = b.address();
        let paused = [&a, &b].map(|node| testing::pause_service(node));
        let [ours, _theirs] = [(&a, &b), (&b, &a)].map(|(at, other)| {
            [at.irecv(1, vec![0; 6 * MIB]), at.isend(at.peer(other), 1, pattern(1, 6 * MIB))]
        });
        w.until(|| {
            [a.counters(), b.counters()].iter().all(|it| {
                it.rdma_reads + it.shm_reads + it.shm_bytes_piped > 0 || it.frames_received > 20
            })
        });
        testing::crash(b.detach());
        drop(paused);
        for request in ours {
            let (result, buffer) = w.wait(request);
            assert_died(result, &address);
            assert_eq!(buffer.len(), 6 * MIB);
        }
    }
}

fn whole_messages_outlive_a_crashed_sender(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (source, address) = (b.peer(&a), a.address());
    let _sends = [(0, 100), (1, 10_000), (2, MIB)]
        .map(|(id, len)| a.isend(a.peer(&b), id, pattern(id, len)));
    w.until(|| b.counters().unexpected_messages == 3);
    testing::crash(a.detach());
    w.until(|| b.route(source).is_none());
    w.expect(b.irecv(Filter::any().source(source), vec![0; 100]), 0, 100);
    w.expect(b.irecv(Filter::any(), vec![0; 10_000]), 1, 10_000);
    assert_died(w.wait(b.irecv(Filter::new(2).source(source), vec![0; MIB])).0, &address);
}

fn a_crashed_peer_can_be_reached_after_its_restart(w: &World) {
    for restarted_side_connects in [false, true] {
        let (a, b) = w.connected(Endpoint::builder());
        let (peer, address) = (a.peer(&b), b.address());
        let old = a.irecv(Filter::any().source(peer), Vec::<u8>::new());
        testing::crash(b.detach());
        assert_died(w.wait(old).0, &address);
        let b = w.reopen(&address, Endpoint::builder());
        let (first, second) = if restarted_side_connects { (&b, &a) } else { (&a, &b) };
        w.transfer(first, second, 100 * KIB);
        w.transfer(second, first, 100 * KIB);
        assert_eq!(a.peer(&b), peer);
    }
}

fn a_send_to_a_dead_host_fails(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, address) = (a.peer(&b), b.address());
    w.sim().kill(b.detach());
    let cause = cause(a.send(peer, 1, &pattern(1, MIB)), &address);
    assert!(matches!(cause, PeerError::LinkFailed(_)), "{cause:?}");
}

fn a_short_partition_loses_nothing(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let [here, there] = [&a, &b].map(|node| w.sim().host_of(node));
    let size = |id: u64| [MIB, 30 * KIB, 8][id as usize % 3];
    let receives: Vec<_> = (0..9).map(|id| b.irecv(1, vec![0; size(id)])).collect();
    let sends: Vec<_> = (0..9).map(|id| a.isend(a.peer(&b), 1, pattern(id, size(id)))).collect();
    w.until(|| b.counters().rdma_reads > 0);
    w.sim().partition(here, there);
    w.idle(ms(300));
    w.sim().heal(here, there);
    for (id, receive) in (0..).zip(receives) {
        w.expect(receive, id, size(id));
    }
    w.finish(sends);
}
