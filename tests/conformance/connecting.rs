//! Lazy connections, the handshake's races, and finding a peer.

use std::net::{Ipv6Addr, SocketAddr};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(nothing_connects_until_a_message_needs_it),
    case!(sends_queue_in_order_while_connecting).large().seeds(20),
    case!(the_listener_may_be_first_to_have_data).large().seeds(20),
    case!(ipv4_carries_both_paths),
    case!(ipv6_carries_both_paths),
    case!(an_address_may_come_from_a_third_party),
    case!(lookup_learns_who_listens),
    case!(head_to_head_in_a_group_leaves_one_connection).large().seeds(100),
    case!(head_to_head_across_groups_leaves_one_connection).seeds(100),
    case!(the_losers_late_request_leaves_the_winner_connected).simulated().seeds(20),
    case!(a_repeated_request_is_refused_and_changes_nothing).large().seeds(20),
    case!(a_restarted_peer_replaces_its_old_incarnation).simulated().seeds(20),
    case!(requests_past_the_backlog_are_retried)
        .not_on_iwarp("past its backlog, soft iWARP leaves requests unanswered"),
    case!(a_send_to_a_computing_peer_returns_at_once),
    case!(a_send_waits_for_a_peer_that_is_not_yet_listening),
    case!(connecting_outlasts_a_partition).simulated(),
    case!(the_route_picks_the_device).in_guest(),
    case!(the_device_setting_hides_other_devices).simulated(),
];

fn nothing_connects_until_a_message_needs_it(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let peer = a.peer(&b);
    assert_eq!(a.peer(&b), peer);
    w.idle(ms(50));
    assert_eq!((a.counters().connect_attempts, a.route(peer)), (0, None));
    w.transfer(&a, &b, 8);
    w.transfer(&b, &a, 8);
    assert_eq!((a.counters().connections, b.counters().connect_attempts), (1, 0));
    assert_eq!(a.route(peer).unwrap().device, w.device());
}

const MIXED: [usize; 8] = [8, 100 * KIB, 0, 5000, 64 * KIB, 1, 20 * KIB, 300];

fn send_mixed(from: &Node, to: Peer) -> Vec<Request<Vec<u8>>> {
    (0..).zip(MIXED).map(|(id, len)| from.isend(to, 1, pattern(id, len))).collect()
}

fn expect_mixed(w: &World, at: &Node) {
    for (id, len) in (0..).zip(MIXED) {
        w.expect(at.irecv(1, vec![0; len]), id, len);
    }
}

fn sends_queue_in_order_while_connecting(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let sends = send_mixed(&a, a.peer(&b));
    expect_mixed(w, &b);
    w.finish(sends);
}

fn the_listener_may_be_first_to_have_data(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let to_a = b.peer(&a);
    let first = a.isend(a.peer(&b), 2, pattern(2, 8));
    // Somewhere in the handshake, or just after it.
    w.until(|| b.counters().receive_buffers > 0);
    let sends = send_mixed(&b, to_a);
    expect_mixed(w, &a);
    w.expect(b.irecv(2, vec![0; 8]), 2, 8);
    w.finish(sends.into_iter().chain([first]));
}

fn carry_both_paths(w: &World, family: fn(&SocketAddr) -> bool) {
    let (a, b) = w.pair(Endpoint::builder());
    let mut sockets = b.address().sockets().to_vec();
    if w.is_shm() {
        sockets.push((Ipv6Addr::LOCALHOST, sockets[0].port()).into());
    }
    let socket = sockets.into_iter().find(family);
    let address = Address::new(b.address().name(), socket.expect("the device has such an address"));
    let sends = send_mixed(&a, a.add_peer(&address).unwrap());
    expect_mixed(w, &b);
    w.finish(sends);
}

fn ipv4_carries_both_paths(w: &World) {
    carry_both_paths(w, SocketAddr::is_ipv4);
}

fn ipv6_carries_both_paths(w: &World) {
    carry_both_paths(w, SocketAddr::is_ipv6);
}

fn an_address_may_come_from_a_third_party(w: &World) {
    let [a, broker, c] = [(); 3].map(|()| w.open(Endpoint::builder()));
    let hello = c.isend(c.peer(&broker), 1, Vec::<u8>::new());
    let source = w.expect(broker.irecv(1, Vec::<u8>::new()), 0, 0).source;
    let bytes = broker.peer_address(source).unwrap().to_bytes();
    let passed = broker.isend(broker.peer(&a), 2, bytes);
    let (status, padded) = w.wait(a.irecv(2, vec![0; 256]));
    status.unwrap();
    let peer = a.add_peer(&Address::from_bytes(&padded).unwrap()).unwrap();
    let direct = a.isend(peer, 3, pattern(3, 100));
    w.expect(c.irecv(3, vec![0; 100]), 3, 100);
    w.finish([hello, passed, direct]);
}

fn lookup_learns_who_listens(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let socket = b.address().sockets()[0];
    let peer = a.lookup(&socket.ip().to_string(), socket.port()).unwrap();
    assert_eq!(a.peer_address(peer).unwrap().name(), b.address().name());
    w.finish([a.isend(peer, 1, pattern(1, 100))]);
    w.expect(b.irecv(1, vec![0; 100]), 1, 100);
    assert_eq!(b.counters().protocol_errors, 0);
}

/// On one real host the requests may or may not cross. `tests/pair` makes them.
fn head_to_head(w: &World, names: [Name; 2]) {
    let [a, b] = names.map(|name| w.open(Endpoint::builder().name(name)));
    if let Some(sim) = w.simulation() {
        [&a, &b].into_iter().for_each(|node| sim.delay_connections(sim.host_of(node), ms(5)));
    }
    let (to_b, to_a) = (a.peer(&b), b.peer(&a));
    let sends = [send_mixed(&a, to_b), send_mixed(&b, to_a)];
    expect_mixed(w, &a);
    expect_mixed(w, &b);
    w.finish(sends.into_iter().flatten());
    w.idle(ms(100));
    for node in [&a, &b] {
        let counters = node.counters();
        assert_eq!((counters.connections, counters.protocol_errors), (1, 0));
        assert_eq!(
            node.probe(Filter::any(), Some(Duration::ZERO)),
            Ok(None),
            "a message came twice"
        );
        if let Some(sim) = w.simulation() {
            assert_eq!((counters.head_to_head, sim.resources(sim.host_of(node)).links), (1, 1));
        }
    }
    if w.simulation().is_some() {
        let refusals = (a.counters().lnaks_sent, b.counters().lnaks_sent);
        assert_eq!(refusals, (1, 0), "the lower name wins");
    }
}

fn head_to_head_in_a_group_leaves_one_connection(w: &World) {
    head_to_head(w, [Name::new(7, 0), Name::new(7, 1)]);
}

fn head_to_head_across_groups_leaves_one_connection(w: &World) {
    head_to_head(w, [Name::new(7, 9), Name::new(8, 0)]);
}

fn the_losers_late_request_leaves_the_winner_connected(w: &World) {
    let [winner, loser] = [0, 1].map(|rank| w.open(Endpoint::builder().name(Name::new(7, rank))));
    let (sim, slow) = (w.sim(), w.sim().host_of(&loser));
    sim.delay_connections(slow, ms(50));
    let sends = send_mixed(&loser, loser.peer(&winner));
    w.pass(ms(5));
    sim.delay_connections(slow, Duration::ZERO);
    w.transfer(&winner, &loser, 8);
    expect_mixed(w, &winner);
    w.finish(sends);
    assert_eq!((loser.counters().head_to_head, winner.counters().lnaks_sent), (1, 0));
    let pending = loser.irecv(Filter::new(5).source(loser.peer(&winner)), vec![0; MIB]);
    w.idle(ms(3000));
    w.finish([winner.isend(winner.peer(&loser), 5, pattern(5, MIB))]);
    w.expect(pending, 5, MIB);
    assert_eq!((winner.counters().connections, loser.counters().connections), (1, 1));
    assert_eq!([sim.host_of(&winner), slow].map(|host| sim.resources(host).links), [1, 1]);
}

fn a_repeated_request_is_refused_and_changes_nothing(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let sends = send_mixed(&a, a.peer(&b));
    testing::repeat_request(&a, a.peer(&b));
    w.until(|| b.counters().lnaks_sent == 1);
    w.idle(ms(50));
    expect_mixed(w, &b);
    w.finish(sends);
    assert_eq!((a.counters().connections, b.counters().connections), (1, 1));
}

fn a_restarted_peer_replaces_its_old_incarnation(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (address, peer) = (b.address(), a.peer(&b));
    let (send, receive) =
        (a.isend(peer, 1, pattern(1, MIB)), a.irecv(Filter::new(9).source(peer), Vec::<u8>::new()));
    w.idle(ms(10));
    w.sim().kill(b.detach());
    let b = w.reopen(&address, Endpoint::builder());
    w.transfer(&b, &a, 100);
    assert_eq!(cause(w.wait(send).0, &address), PeerError::Replaced);
    assert_eq!(cause(w.wait(receive).0, &address), PeerError::Replaced);
    w.finish([a.isend(peer, 2, pattern(2, 100))]);
    w.expect(b.irecv(Filter::any(), vec![0; 100]), 2, 100);
}

fn requests_past_the_backlog_are_retried(w: &World) {
    let ranks = w.amount(40, 8);
    let open = |rank| w.open(Endpoint::builder().name(Name::new(7, rank)));
    let (root, others) = (open(0), (1..=ranks).map(open).collect::<Vec<_>>());
    if let Some(sim) = w.simulation() {
        sim.limit_backlog(sim.host_of(&root), 2);
    }
    let paused = testing::pause_service(&root);
    let sends: Vec<_> = (1..)
        .zip(&others)
        .map(|(id, node)| node.isend(node.peer(&root), id, pattern(id, 100)))
        .collect();
    w.pass(ms(20));
    drop(paused);
    for id in 1..=u64::from(ranks) {
        w.expect(root.irecv(id, vec![0; 100]), id, 100);
    }
    w.finish(sends);
    let attempts: u64 = others.iter().map(|node| node.counters().connect_attempts).sum();
    assert!(attempts > u64::from(ranks) || w.simulation().is_none(), "no request was refused");
    assert_eq!(root.counters().connections, u64::from(ranks));
}

fn a_send_to_a_computing_peer_returns_at_once(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let paused = testing::pause_service(&b);
    let send = a.isend(a.peer(&b), 1, pattern(1, 100));
    w.pass(ms(50));
    assert!(!send.is_done());
    drop(paused);
    // The peer's owner makes no call, so its service thread has to answer.
    w.only(&a, || send.is_done());
    w.finish([send]);
    w.expect(b.irecv(1, vec![0; 100]), 1, 100);
}

fn a_send_waits_for_a_peer_that_is_not_yet_listening(w: &World) {
    let (address, a) = (w.vacant_address(), w.open(Endpoint::builder()));
    let sends = send_mixed(&a, a.add_peer(&address).unwrap());
    w.until(|| a.counters().connect_attempts >= 3);
    assert!(!sends[0].is_done());
    let b = w.reopen(&address, Endpoint::builder());
    expect_mixed(w, &b);
    w.finish(sends);
}

fn connecting_outlasts_a_partition(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (sim, hosts) = (w.sim(), [&a, &b].map(|node| w.sim().host_of(node)));
    sim.partition(hosts[0], hosts[1]);
    let sends = send_mixed(&a, a.peer(&b));
    w.idle(ms(5000));
    sim.heal(hosts[0], hosts[1]);
    expect_mixed(w, &b);
    w.finish(sends);
}

/// `client` has both devices, and each server is reached through the one named with it.
fn check_routes(w: &World, client: &Node, servers: [(&Node, &str); 2]) {
    for (server, device) in servers {
        for len in [100, 256 * KIB] {
            w.transfer(client, server, len);
            w.transfer(server, client, len);
        }
        assert_eq!(client.route(client.peer(server)).unwrap().device, device);
    }
}

fn the_route_picks_the_device(w: &World) {
    let Some([client, on_zero, on_one]) = w.on_two_networks() else { return };
    // A simulated host's first adapter is the one on network 1.
    let routes = match w.simulation() {
        Some(_) => [(&on_zero, "sim1"), (&on_one, "sim0")],
        None => [(&on_one, "rxe1"), (&on_zero, w.device())],
    };
    check_routes(w, &client, routes);
}

fn the_device_setting_hides_other_devices(w: &World) {
    let host = w.sim().host_on(w.profile().unwrap(), &[1, 0]);
    let builder = Endpoint::builder().device("sim0").connect_timeout(ms(300));
    let (a, b) = (w.adopt(w.sim().open_on(host, builder).unwrap()), w.open(Endpoint::builder()));
    assert!(a.address().sockets().iter().all(|socket| host.addresses(1).contains(&socket.ip())));
    assert_eq!(cause(a.send(a.peer(&b), 1, &[]), &b.address()), PeerError::NoRoute);
}
