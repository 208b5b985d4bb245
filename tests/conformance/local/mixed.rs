//! Shared memory and verbs at once, on one endpoint.

use std::thread;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(one_endpoint_takes_messages_from_both_transports).real().hardware(),
    case!(large_messages_cross_on_both_transports_at_once).real().hardware(),
    case!(head_to_head_on_auto_leaves_one_connection).real().hardware(),
    case!(local_and_remote_peers_add_to_one_word_and_lose_nothing).real().hardware(),
    case!(endpoints_forced_onto_different_transports_have_no_path).real().hardware(),
];

fn open(w: &World, builder: Builder, transport: Transport) -> Node {
    w.adopt(builder.transport(transport).device(w.device()).open().unwrap())
}

/// An endpoint with both transports, its peer on shared memory, and its peer on verbs.
fn trio(w: &World, builder: Builder) -> [Node; 3] {
    let nodes =
        [Transport::Auto, Transport::Auto, Transport::Verbs].map(|t| open(w, builder.clone(), t));
    let [both, local, remote] = &nodes;
    assert_eq!(both.transports(), [Transport::Verbs, Transport::Shm]);
    for (node, transport) in [(local, Transport::Shm), (remote, Transport::Verbs)] {
        w.transfer(both, node, 0);
        let routes = [both.route(both.peer(node)), node.route(node.peer(both))];
        assert_eq!(routes.map(|route| route.unwrap().transport), [transport; 2]);
    }
    nodes
}

fn one_endpoint_takes_messages_from_both_transports(w: &World) {
    let [both, local, remote] = &trio(w, Endpoint::builder());
    let (senders, size) = ([local, remote], |id: u64| [8, 5000, 40 * KIB][id as usize % 3]);
    let wildcard = |_| both.irecv(Filter::any(), vec![0; 40 * KIB]);
    // Half find a receive posted, and half are unexpected.
    let mut receives: Vec<_> = (0..6).map(wildcard).collect();
    let send = |id: u64, from: &Node| from.isend(from.peer(both), id, pattern(id, size(id)));
    let sends: Vec<_> = (0..12).map(|id| send(id, senders[id as usize % 2])).collect();
    w.until(|| both.counters().unexpected_messages == 6);
    receives.extend((0..6).map(wildcard));
    let mut next = [0, 1];
    for receive in receives {
        let (status, bytes) = w.wait(receive);
        let Status { source, len, .. } = status.unwrap();
        let next = &mut next[senders.iter().position(|node| both.peer(node) == source).unwrap()];
        assert_same(&bytes[..len], &pattern(*next, size(*next)));
        *next += 2;
    }
    w.finish(sends);

    // A wait that has gone to sleep is woken through either.
    testing::stop_ticks(both);
    for node in senders {
        let (sleeper, peer): (&Endpoint, _) = (both, node.peer(both));
        let source = thread::scope(|scope| {
            let waiter = scope.spawn(|| sleeper.recv(Filter::any(), &mut []).unwrap().source);
            w.pass(ms(200));
            node.send(peer, 1, &[]).unwrap();
            waiter.join().unwrap()
        });
        assert_eq!(source, both.peer(node));
    }
}

fn large_messages_cross_on_both_transports_at_once(w: &World) {
    const LEN: usize = MIB + 1;
    let [both, local, remote] = &trio(w, Endpoint::builder());
    let ways = [(remote, both), (both, remote), (local, both), (both, local)];
    let start = |(id, (from, to)): (u64, (&Node, &Node))| {
        (id, to.irecv(id, vec![0; LEN]), from.isend(from.peer(to), id, pattern(id, LEN)))
    };
    for (id, receive, send) in (0..).zip(ways).map(start).collect::<Vec<_>>() {
        w.expect(receive, id, LEN);
        w.finish([send]);
    }
    let counters = both.counters();
    assert!(counters.rdma_reads > 0 && counters.shm_reads > 0, "{counters}");
    assert_eq!(counters.bytes_copied, 0);
    let (region, _) = filled(both, 0, 50 * KIB);
    for (id, node) in (1..).zip([local, remote]) {
        round_trip(w, node, node.peer(both), &region, id);
    }
}

/// With only an IP address for its peer, an endpoint may try either transport.
fn head_to_head_on_auto_leaves_one_connection(w: &World) {
    for bare in [false, true] {
        let nodes = [(); 2].map(|()| open(w, Endpoint::builder(), Transport::Auto));
        let paused = nodes.each_ref().map(|node| testing::pause_service(node));
        let sends = [0, 1].map(|side| {
            let mut address = nodes[1 - side].address();
            if bare {
                address = Address::new(address.name(), address.sockets()[0]);
            }
            nodes[side].isend(nodes[side].add_peer(&address).unwrap(), 1, pattern(1, 100 * KIB))
        });
        drop(paused);
        let sources =
            nodes.each_ref().map(|at| w.expect(at.irecv(1, vec![0; MIB]), 1, 100 * KIB).source);
        w.finish(sends);
        w.idle(ms(100));
        assert!(nodes.iter().any(|node| node.counters().head_to_head > 0));
        for (node, source) in nodes.iter().zip(sources) {
            assert_eq!((node.counters().connections, node.counters().protocol_errors), (1, 0));
            assert_eq!(node.route(source).unwrap().transport, Transport::Shm);
        }
    }
}

fn local_and_remote_peers_add_to_one_word_and_lose_nothing(w: &World) {
    const EACH: u64 = 150;
    for by_adapter in [true, false] {
        let nodes = trio(w, Endpoint::builder().adapter_atomics(by_adapter));
        let (word, together) = (word(&nodes[0]), std::sync::Barrier::new(3));
        let add_up = |peer: Peer, endpoint: &Endpoint| -> Vec<u64> {
            // The owner is far faster than a remote peer, and must not finish before that starts.
            let add = |round: u64| {
                round.is_multiple_of(5).then(|| together.wait());
                endpoint.atomic(peer, word.key().at(0), Atomic::FetchAdd(1)).unwrap()
            };
            (0..EACH).map(add).collect()
        };
        let mut found: Vec<u64> = thread::scope(|scope| {
            let adders = nodes.each_ref().map(|node| (node.peer(&nodes[0]), &**node));
            let threads =
                adders.map(|(peer, endpoint)| scope.spawn(move || add_up(peer, endpoint)));
            w.only(&nodes[0], || threads.iter().all(|thread| thread.is_finished()));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        found.sort_unstable();
        assert_eq!((found, value(&word)), ((0..3 * EACH).collect(), 3 * EACH));
        // Where the adapter does any, the owner hands it the local peer's too.
        let has_atomics = w.family().is_none_or(Profile::has_atomics);
        let expected = if by_adapter && has_atomics { [2 * EACH, 0, EACH] } else { [0; 3] };
        assert_eq!(nodes.each_ref().map(|node| node.counters().rdma_atomics), expected);
    }
}

fn endpoints_forced_onto_different_transports_have_no_path(w: &World) {
    let [verbs, shm] = [Transport::Verbs, Transport::Shm].map(|t| open(w, Endpoint::builder(), t));
    assert_eq!([verbs.transports(), shm.transports()], [[Transport::Verbs], [Transport::Shm]]);
    for (from, to) in [(&verbs, &shm), (&shm, &verbs)] {
        assert_eq!(cause(from.send(from.peer(to), 1, &[]), &to.address()), PeerError::NoPath);
    }
}
