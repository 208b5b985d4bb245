//! Peers' comings and goings are events, and neither a peer nor its late reply need be waited for.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(each_coming_and_going_is_one_event).seeds(1),
    case!(an_outage_is_two_events_at_each_end_and_an_idle_close_is_none).hardware(),
    case!(a_future_that_is_dropped_takes_no_event).seeds(1),
    case!(aborting_a_peer_ends_all_its_operations_at_once).large(),
    case!(a_peer_can_be_aborted_while_it_is_dialled_or_removed).seeds(1),
    case!(a_late_reply_is_discarded_without_its_bytes).seeds(1),
];

fn next(w: &World, events: &PeerEvents, other: &Endpoint) -> PeerEvent {
    Task::new(events.wait_async()).finish(w, other).unwrap()
}

fn each_coming_and_going_is_one_event(w: &World) {
    let (server, other) = w.pair(Endpoint::builder());
    let (events, copies) = (server.peer_events(), server.peer_events());
    let mut seen = Vec::new();
    for way in ["close", "remove", "abort", "crash"] {
        let client = w.open(Endpoint::builder());
        let address = client.address();
        w.transfer(&client, &server, 8);
        let peer = server.find_peer(address.name()).unwrap();
        assert_eq!(events.wait(Some(Duration::ZERO)), Ok(Some(PeerEvent::Connected(peer))));
        match way {
            "close" => client.detach().close().unwrap(),
            "remove" => server.remove_peer(peer).unwrap(),
            "abort" => server.abort_peer(peer).unwrap(),
            _ => testing::crash(client.detach()),
        }
        seen.push(PeerEvent::Connected(peer));
        let mut event = next(w, &events, &other);
        // Over verbs a death looks like an outage at first.
        if way == "crash" && !w.is_shm() {
            assert!(matches!(event, PeerEvent::Interrupted(its, _) if its == peer), "{event:?}");
            seen.push(std::mem::replace(&mut event, next(w, &events, &other)));
        }
        match &event {
            PeerEvent::Failed(its, error) if way == "crash" && *its == peer => {
                assert_died(Err(error.clone()), &address)
            }
            event => assert_eq!((event, way == "crash"), (&PeerEvent::Closed(peer), false)),
        }
        seen.push(event);
    }
    server.detach().close().unwrap();
    assert_eq!(events.wait(None), Err(Error::Closed));
    assert_eq!(std::iter::from_fn(|| copies.wait(None).ok()?).collect::<Vec<_>>(), seen);
}

fn an_outage_is_two_events_at_each_end_and_an_idle_close_is_none(w: &World) {
    let (a, b) = w.connected(patient());
    let ends = [(a.peer_events(), a.peer(&b)), (b.peer_events(), b.peer(&a))];
    testing::close_idle(&a, ends[0].1);
    w.until(|| a.counters().idle_closes + b.counters().idle_closes == 2);
    w.transfer(&b, &a, 8);
    assert!(testing::break_link(&a, ends[0].1));
    w.transfer(&a, &b, 8);
    for (events, peer) in ends {
        let seen: Vec<_> = std::iter::from_fn(|| events.wait(Some(ms(0))).unwrap()).collect();
        let [PeerEvent::Interrupted(first, _), PeerEvent::Resumed(second)] = seen[..] else {
            panic!("{seen:?}");
        };
        assert_eq!([first, second], [peer; 2]);
    }
}

fn a_future_that_is_dropped_takes_no_event(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let events = b.peer_events();
    let waiting = Task::pending(events.wait_async());
    let send = a.isend(a.peer(&b), 1, pattern(1, 8));
    w.only(&a, || waiting.is_woken());
    drop(waiting);
    assert_eq!(next(w, &events, &a), PeerEvent::Connected(b.peer(&a)));
    w.finish([send]);
}

fn aborting_a_peer_ends_all_its_operations_at_once(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, back, (_region, key)) = (a.peer(&b), b.peer(&a), filled(&b, 1, MIB));
    w.finish([b.isend(back, 2, pattern(2, 8))]);
    let unmatched = [
        a.isend(peer, 1, pattern(1, MIB)),
        a.isend(peer, Envelope::new(1).synchronous(), pattern(1, 8)),
        a.irecv(Filter::new(1).source(peer), vec![0; 8]),
    ];
    w.until(|| a.counters().unexpected_messages == 1 && b.counters().unexpected_messages == 2);
    let named = b.irecv(Filter::new(3).source(back), vec![0u8; 8]);
    let get = a.iget(peer, key.at(0), vec![0u8; MIB]);
    // It would try to resume, and its handshake would count as left over.
    let paused = testing::pause_service(&b);
    a.abort_peer(peer).unwrap();
    assert!(get.is_done() && unmatched.iter().all(Request::is_done));
    unmatched.into_iter().for_each(|it| assert_eq!(it.wait().0, Err(Error::UnknownPeer)));
    assert_eq!(a.abort_peer(peer), Err(Error::UnknownPeer));
    assert!(matches!(a.abort_peer(a.this()), Err(Error::Argument(_))));
    assert_eq!(w.expect(a.irecv(2, vec![0; 8]), 2, 8).source, peer);
    drop(get);
    assert_eq!(testing::leftovers(&a), []);
    drop(paused);
    assert!(w.wait(named).0.is_err());
    w.transfer(&a, &b, 8);
}

fn a_peer_can_be_aborted_while_it_is_dialled_or_removed(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, paused) = (a.peer(&b), testing::pause_service(&b));
    let send = a.isend(peer, 1, pattern(1, 8));
    a.abort_peer(peer).unwrap();
    assert!(send.is_done() && send.wait().0 == Err(Error::UnknownPeer));
    drop(paused);

    let (a, b) = w.connected(Endpoint::builder());
    let peer = a.peer(&b);
    let send = a.isend(peer, 1, pattern(1, MIB));
    let removal = Task::pending(a.remove_peer_async(peer));
    a.abort_peer(peer).unwrap();
    assert!(send.is_done() && send.wait().0 == Err(Error::UnknownPeer));
    assert_eq!(removal.finish(w, &b), Err(Error::UnknownPeer));
}

fn a_late_reply_is_discarded_without_its_bytes(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    b.discard(1);
    let sends = [1, 2].map(|tag| a.isend(a.peer(&b), tag, pattern(tag, MIB)));
    w.until(|| b.probe(2, Some(Duration::ZERO)).unwrap().is_some());
    b.discard(2);
    w.finish(sends);
    let Counters { bytes_received, bytes_copied, .. } = b.counters();
    assert_eq!((reads(&b), bytes_received, bytes_copied), (0, 0, 0));
    w.until(|| testing::leftovers(&b).is_empty());
    w.finish([a.isend(a.peer(&b), 1, pattern(3, 8))]);
    w.expect(b.irecv(1, vec![0; 8]), 3, 8);
}
