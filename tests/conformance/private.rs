//! A private endpoint lets in only those who were given its address.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(private_endpoints_connect_by_their_addresses_as_bytes_or_text).seeds(10),
    case!(a_stranger_who_knows_the_port_and_the_name_is_refused),
    case!(a_peer_does_not_learn_the_secret_by_being_connected_to),
    case!(a_private_endpoint_still_requires_its_job_key),
    case!(a_private_peer_that_has_closed_is_given_up_at_once),
    case!(a_ring_of_closing_endpoints_that_still_dial_each_other_ends).real(),
    case!(a_private_peer_that_is_stopped_is_not_taken_for_closed),
];

fn private() -> Builder {
    Endpoint::builder().private(true)
}

fn private_endpoints_connect_by_their_addresses_as_bytes_or_text(w: &World) {
    let (a, b) = w.pair(private());
    let to_b = a.add_peer(&Address::from_bytes(&b.address().to_bytes_within(64)).unwrap()).unwrap();
    let to_a = b.add_peer(&a.address().to_string().parse().unwrap()).unwrap();
    w.finish([a.isend(to_b, 1, pattern(1, 8)), b.isend(to_a, 1, pattern(2, 8))]);
    w.expect(b.irecv(1, vec![0; 8]), 1, 8);
    w.expect(a.irecv(1, vec![0; 8]), 2, 8);
    assert_eq!(
        (a.peer_address(to_b).unwrap().name(), b.peer_address(to_a)),
        (b.address().name(), Ok(a.address()))
    );
}

fn a_stranger_who_knows_the_port_and_the_name_is_refused(w: &World) {
    let (rank, stranger) = (w.open(private()), w.open(Endpoint::builder()));
    let (address, text) = (rank.address(), rank.address().to_string());
    let socket = address.sockets()[0];
    let looked_up = stranger.lookup(&socket.ip().to_string(), socket.port());
    assert!(matches!(looked_up, Err(Error::Peer { name: None, cause: PeerError::WrongKey, .. })));
    let (public, secret) = text.split_once(",secret:").unwrap();
    for guess in [public.into(), format!("{public},secret:{}", "0".repeat(24))] {
        let peer = stranger.add_peer(&guess.parse().unwrap()).unwrap();
        assert_eq!(cause(stranger.send(peer, 1, &[]), &address), PeerError::WrongKey);
    }
    assert_eq!(rank.counters().connections, 0);
    assert!(!format!("{:?}{address:?}{}", *rank, rank.report()).contains(secret));
}

fn a_peer_does_not_learn_the_secret_by_being_connected_to(w: &World) {
    let (a, b) = (w.open(private()), w.open(Endpoint::builder()));
    w.finish([a.isend(a.peer(&b), 1, pattern(1, 8))]);
    let source = w.expect(b.irecv(1, vec![0; 8]), 1, 8).source;
    assert!(!b.peer_address(source).unwrap().to_string().contains("secret"));
    w.finish([b.isend(source, 1, pattern(2, 8))]);
    w.expect(a.irecv(1, vec![0; 8]), 2, 8);
}

fn a_private_endpoint_still_requires_its_job_key(w: &World) {
    let keyed = || private().key("sixteen bytes or more");
    let (a, b, unkeyed) = (w.open(keyed()), w.open(keyed()), w.open(private()));
    assert_eq!(cause(unkeyed.send(unkeyed.peer(&b), 1, &[]), &b.address()), PeerError::WrongKey);
    w.transfer(&a, &b, 8);
}

fn a_private_peer_that_has_closed_is_given_up_at_once(w: &World) {
    for supervised in [false, true] {
        let (a, b) = (w.open(private().supervised(supervised)), w.open(private()));
        let gone = b.address();
        b.detach().close().unwrap();
        let sent = a.send(a.add_peer(&gone).unwrap(), 1, &[]);
        assert!(matches!(cause(sent, &gone), PeerError::Refused(_)));
        assert!(a.counters().connect_attempts <= gone.sockets().len() as u64);
    }
}

fn a_ring_of_closing_endpoints_that_still_dial_each_other_ends(w: &World) {
    let ring = [(); 3].map(|()| w.open(private().supervised(true)).detach());
    let paused = ring.each_ref().map(testing::pause_service);
    let receives = ring.each_ref().map(|node| node.irecv(1, vec![0u8; 8]));
    for (index, node) in ring.iter().enumerate() {
        let next = node.add_peer(&ring[(index + 1) % 3].address()).unwrap();
        assert_eq!(node.inject(next, 2, &[]), Ok(true));
    }
    let closes = ring.map(|node| std::thread::spawn(|| node.close()));
    // Closing fails the receives first.
    while !receives.iter().all(Request::is_done) {
        w.pass(ms(1));
    }
    drop(paused);
    for close in closes {
        assert!(matches!(close.join().unwrap(), Err(Error::Peer { .. })), "a loss is reported");
    }
}

fn a_private_peer_that_is_stopped_is_not_taken_for_closed(w: &World) {
    let (senders, b) = ([(); 3].map(|()| w.open(private())), w.open(private()));
    w.simulation().inspect(|sim| sim.limit_backlog(sim.host_of(&b), 1));
    let paused = testing::pause_service(&b);
    let sends = senders.each_ref().map(|a| a.isend(a.peer(&b), 1, pattern(1, 8)));
    w.pass(ms(300));
    drop(paused);
    w.finish(sends);
}
