//! Removing a peer loses none of the messages that it was told are delivered.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_departed_clients_last_messages_outlast_its_removal),
    case!(every_send_that_succeeds_during_a_removal_is_received).large().seeds(20),
    case!(a_removal_at_the_end_of_a_handshake_loses_no_message),
    case!(a_removed_peers_active_messages_are_handled),
    case!(a_removal_reports_the_messages_that_it_cannot_keep),
];

fn a_departed_clients_last_messages_outlast_its_removal(w: &World) {
    let (client, server) = w.pair(Endpoint::builder());
    let sizes = [(0, 8), (1, 20 * KIB), (2, 0)];
    w.finish(sizes.map(|(id, len)| client.isend(client.peer(&server), 1, pattern(id, len))));
    client.detach().close().unwrap();
    w.until(|| !server.failed_peers().is_empty());
    let (gone, _) = server.failed_peers()[0];
    server.remove_peer(gone).unwrap();
    let named = Filter::new(1).source(gone);
    for ((id, len), filter) in sizes.into_iter().zip([Filter::any(), named, Filter::any()]) {
        assert_eq!(w.expect(server.irecv(filter, vec![0; len]), id, len).source, gone);
    }
    assert_eq!(server.recv(named, &mut []), Err(Error::UnknownPeer));
}

fn every_send_that_succeeds_during_a_removal_is_received(w: &World) {
    let size = |id: u64| [8, 9000, 30 * KIB, 100, 200 * KIB, 5000][id as usize % 6];
    for budget in [64 * MIB, 0] {
        let (a, b) = w.connected(Endpoint::builder().unexpected_budget(budget));
        let (to_b, to_a) = (a.peer(&b), b.peer(&a));
        let sends: Vec<_> = (0..60).map(|id| a.isend(to_b, id, pattern(id, size(id)))).collect();
        b.progress();
        b.remove_peer(to_a).unwrap();
        let mut delivered = 0;
        for (id, send) in (0..).zip(sends) {
            if w.wait(send).0.is_ok() {
                assert_eq!(
                    w.expect(b.irecv(Filter::any(), vec![0; size(id)]), id, size(id)).tag,
                    id
                );
                delivered += 1;
            }
        }
        assert_eq!(delivered > 0, budget > 0);
        assert_eq!(
            (b.probe(Filter::any(), Some(ms(0))), testing::leftovers(&b)),
            (Ok(None), vec![])
        );
    }
}

/// The client has sent, and the server may have yet to see its CACK.
fn a_removal_at_the_end_of_a_handshake_loses_no_message(w: &World) {
    let (client, server) = w.pair(Endpoint::builder());
    let send = client.isend(client.peer(&server), 1, pattern(1, 8));
    w.only(&client, || send.is_done());
    server.remove_peer(server.peer(&client)).unwrap();
    send.wait().0.unwrap();
    w.expect(server.irecv(1, vec![0; 8]), 1, 8);
}

fn a_removed_peers_active_messages_are_handled(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let to_a = b.peer(&a);
    a.send_active(a.peer(&b), 1, &[], &pattern(1, 100)).unwrap();
    b.remove_peer(to_a).unwrap();
    b.set_handler(1, |message| check(1, message.payload()));
    w.until(|| b.counters().active_messages == 1);
}

fn a_removal_reports_the_messages_that_it_cannot_keep(w: &World) {
    let server = w.open(Endpoint::builder().unexpected_budget(100 * KIB));
    let visit = |id| {
        let client = w.open(Endpoint::builder());
        w.finish([1, 2].map(|tag| client.isend(client.peer(&server), tag, pattern(id, 10 * KIB))));
        w.until(|| server.counters().unexpected_bytes == id * 20 * KIB as u64);
        (server.remove_peer(server.peer(&client)), client.address())
    };
    visit(1).0.unwrap();
    let (removed, address) = visit(2);
    assert_eq!(cause(removed, &address), PeerError::Unreceived(2));
    assert_eq!(server.counters().unexpected_bytes, 20 * KIB as u64);
    w.expect(server.irecv(1, vec![0; 10 * KIB]), 1, 10 * KIB);
}
