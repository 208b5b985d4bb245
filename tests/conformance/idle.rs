//! Idle connections close beyond `max_connections`, and reopen when they are needed.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(the_least_recently_used_closes_and_reopens_from_either_side).hardware(),
    case!(a_working_set_below_the_cap_never_reconnects_and_one_above_it_finishes).hardware(),
    case!(a_peer_that_is_waited_on_keeps_its_link).simulated(),
    case!(the_death_of_a_closed_peer_shows_as_soon_as_anything_waits_on_it).hardware(),
    case!(a_closed_peer_that_has_restarted_is_an_error_unless_it_was_added_again).simulated(),
    case!(what_crosses_an_idle_close_is_neither_lost_nor_in_doubt).simulated().seeds(10),
    case!(a_close_that_crosses_an_idle_close_succeeds).simulated().seeds(6),
    case!(a_private_endpoint_stays_within_reach).simulated(),
    case!(a_send_to_each_of_many_peers_opens_few_links_at_once).simulated(),
];

/// A hub with this cap, and its handles for `count` others.
fn hub(w: &World, cap: usize, count: usize) -> (Node, Vec<Node>, Vec<Peer>) {
    let hub = w.open(patient().max_connections(cap));
    let spokes: Vec<_> = (0..count).map(|_| w.open(patient())).collect();
    let peers = spokes.iter().map(|spoke| hub.peer(spoke)).collect();
    (hub, spokes, peers)
}

fn linked(hub: &Node, peers: &[Peer]) -> Vec<usize> {
    (0..peers.len()).filter(|&index| hub.route(peers[index]).is_some()).collect()
}

/// Two endpoints whose link is closed, and the first one's handle for the second.
fn closed(w: &World) -> (Node, Node, Peer) {
    let (a, b) = w.connected(patient());
    let peer = a.peer(&b);
    w.until(|| {
        testing::close_idle(&a, peer);
        a.counters().idle_closes + b.counters().idle_closes == 2
    });
    (a, b, peer)
}

fn assert_no_trace(node: &Node, connections: u64) {
    let counters = node.counters();
    assert_eq!((counters.connections, counters.outages), (connections, 0), "{counters}");
    assert_eq!(node.failed_peers(), []);
}

fn the_least_recently_used_closes_and_reopens_from_either_side(w: &World) {
    let (hub, spokes, peers) = hub(w, 3, 4);
    for index in [0, 1, 2, 0, 3] {
        w.transfer(&hub, &spokes[index], 8);
        // Use is seen once a tick.
        w.idle(ms(250));
    }
    w.until(|| hub.counters().idle_closes > 0);
    assert!(w.simulation().is_none() || linked(&hub, &peers) == [0, 2, 3]);
    for from_the_hub in [false, true] {
        w.until(|| linked(&hub, &peers).len() <= 3);
        let closed = (0..4).find(|index| !linked(&hub, &peers).contains(index)).unwrap();
        match from_the_hub {
            true => round_trip(w, &hub, peers[closed], &filled(&spokes[closed], 0, 5000).0, 1),
            false => w.transfer(&spokes[closed], &hub, 100 * KIB),
        }
    }
    assert!(hub.counters().reopens >= 2);
    assert_no_trace(&hub, 4);
    spokes.iter().for_each(|spoke| assert_no_trace(spoke, 1));
}

fn a_working_set_below_the_cap_never_reconnects_and_one_above_it_finishes(w: &World) {
    let (hub, spokes, peers) = hub(w, 3, 6);
    let rounds = |set: &[Node]| {
        for (round, spoke) in (0..4).flat_map(|round| set.iter().map(move |it| (round, it))) {
            w.transfer(&hub, spoke, [8, 50 * KIB][round % 2]);
            w.transfer(spoke, &hub, 3000);
        }
    };
    rounds(&spokes[..3]);
    w.idle(ms(300));
    assert_eq!((hub.counters().idle_closes, hub.counters().connections), (0, 3));
    rounds(&spokes);
    w.until(|| linked(&hub, &peers).len() <= 3);
    assert!(hub.counters().reopens > 0);
    assert_no_trace(&hub, 6);
}

fn a_peer_that_is_waited_on_keeps_its_link(w: &World) {
    let (hub, spokes, peers) = hub(w, 1, 5);
    let ours = hub.irecv(Filter::new(1).source(peers[0]), vec![0; 8]);
    let theirs = spokes[1].irecv(Filter::new(1).source(spokes[1].peer(&hub)), vec![0; 8]);
    let unmatched = hub.isend(peers[2], 1, pattern(1, MIB));
    spokes.iter().for_each(|spoke| w.transfer(&hub, spoke, 8));
    w.idle(ms(20_000));
    assert_eq!((linked(&hub, &peers), hub.counters().reopens), (vec![0, 1, 2], 0));
    w.finish([spokes[0].isend(spokes[0].peer(&hub), 1, pattern(1, 8)), ours]);
    w.finish([hub.isend(peers[1], 1, pattern(1, 8)), theirs]);
    w.finish([spokes[2].irecv(1, vec![0; MIB]), unmatched]);
    w.until(|| linked(&hub, &peers).len() == 1);
}

fn the_death_of_a_closed_peer_shows_as_soon_as_anything_waits_on_it(w: &World) {
    for waiter in ["receive", "probe", "send"] {
        let (a, b, peer) = closed(w);
        let address = b.address();
        testing::crash(b.detach());
        let (start, filter) = (w.now(), Filter::any().source(peer));
        let error = match waiter {
            "receive" => w.wait(a.irecv(filter, vec![0u8; 8])).0.unwrap_err(),
            "probe" => a.probe(filter, Some(ms(40_000))).unwrap_err(),
            _ => w.wait(a.isend(peer, 1, vec![0u8; 8])).0.unwrap_err(),
        };
        assert!(w.simulation().is_none() || w.now() - start < ms(1000));
        assert_eq!(a.failed_peers(), [(peer, error.clone())]);
        assert_eq!(cause::<()>(Err(error), &address), PeerError::Closed);
    }
}

fn a_closed_peer_that_has_restarted_is_an_error_unless_it_was_added_again(w: &World) {
    for is_added in [false, true] {
        let (a, b, peer) = closed(w);
        let address = b.address();
        testing::crash(b.detach());
        let b = w.reopen(&address, Endpoint::builder());
        if !is_added {
            let sent = w.wait(a.isend(peer, 1, vec![0u8; 8])).0;
            assert_eq!(cause(sent, &address), PeerError::Replaced);
        }
        w.transfer(&a, &b, 8);
    }
}

fn what_crosses_an_idle_close_is_neither_lost_nor_in_doubt(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (to_b, to_a, region) = (a.peer(&b), b.peer(&a), word(&a));
    for turn in 0..40 {
        w.idle(ms(300));
        testing::close_idle(&a, to_b);
        (0..turn / 2).for_each(|_| _ = w.sim().step());
        match turn % 2 {
            0 => w.transfer(&b, &a, 8),
            _ => w.finish([b.iatomic(to_a, region.key().at(0), Atomic::FetchAdd(1))]),
        }
    }
    assert_eq!(value(&region), 20);
    assert!(a.counters().idle_closes > b.counters().idle_closes, "no message crossed a close");
    [&a, &b].into_iter().for_each(|node| assert_no_trace(node, 1));
}

fn a_close_that_crosses_an_idle_close_succeeds(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    w.idle(ms(300));
    // The second agrees, and hears that the link has closed only once the first has gone.
    w.sim().delay_connections(w.sim().host_of(&a), ms(50));
    testing::close_idle(&a, a.peer(&b));
    w.until(|| a.counters().idle_closes > 0);
    assert_eq!(b.counters().idle_closes, 0);
    a.detach().close().unwrap();
    b.detach().close().unwrap();
}

fn a_private_endpoint_stays_within_reach(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().private(true));
    let to_b = a.peer(&b);
    w.finish([a.isend(to_b, 1, pattern(1, 8))]);
    let to_a = w.expect(b.irecv(1, vec![0; 8]), 1, 8).source;
    let closes_after = |at: &Node, peer| {
        testing::close_idle(at, peer);
        w.idle(ms(300));
        a.counters().idle_closes
    };
    assert_eq!([closes_after(&a, to_b), closes_after(&b, to_a)], [0, 0]);
    assert_eq!(closes_after(&b, b.peer(&a)), 1);
    w.transfer(&b, &a, 8);
}

fn a_send_to_each_of_many_peers_opens_few_links_at_once(w: &World) {
    let (hub, spokes, peers) = hub(w, 4, 60);
    let sends: Vec<_> =
        (0..).zip(&peers).map(|(id, &to)| hub.isend(to, 1, pattern(id, 8))).collect();
    let (host, start) = (w.sim().host_of(&hub), w.now());
    w.until(|| {
        assert!(w.sim().resources(host).links <= 2 * 4 + 1);
        sends.iter().all(Request::is_done)
    });
    assert!(w.now() - start < ms(100), "it took {:?}", w.now() - start);
    (0..).zip(&spokes).for_each(|(id, spoke)| _ = w.expect(spoke.irecv(1, vec![0; 8]), id, 8));

    // Transfers that are all unmatched hold their links, and still none waits for ever.
    let sends: Vec<_> = peers.iter().map(|&to| hub.isend(to, 1, pattern(1, 100 * KIB))).collect();
    w.until(|| spokes.iter().all(|spoke| spoke.probe(1, Some(Duration::ZERO)).unwrap().is_some()));
    spokes.iter().for_each(|spoke| _ = w.expect(spoke.irecv(1, vec![0; 100 * KIB]), 1, 100 * KIB));
    w.finish(sends);
}
