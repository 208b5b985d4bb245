//! The default deadlines give way to a peer that lives, and those that the program sets do not.

use std::sync::mpsc;
use std::thread;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_close_waits_for_injected_copies_while_their_receiver_lives),
    case!(a_close_waits_for_a_handlers_reply).large(),
    case!(a_supervised_close_waits_for_every_send).large(),
    case!(a_close_waits_for_an_injection_that_has_no_connection_yet),
    case!(a_close_waits_for_a_promised_put),
    case!(a_close_timeout_that_is_set_still_applies),
    case!(a_patient_close_ends_when_the_receiver_dies),
    case!(a_close_reports_a_copy_that_its_receiver_declined),
    case!(a_supervised_send_waits_for_a_stopped_peer),
    case!(a_supervised_send_waits_behind_a_full_backlog).simulated(),
    case!(a_supervised_listener_waits_for_a_stopped_connector).simulated(),
    case!(a_supervised_endpoint_gives_up_where_nobody_listens),
    case!(a_connect_timeout_that_is_set_applies_under_supervision),
];

/// Opens an endpoint whose default deadlines pass well within [`long`].
fn open(w: &World, builder: Builder) -> Node {
    let node = w.open(builder);
    if w.simulation().is_none() {
        testing::shorten_default_timeouts(&node, ms(200));
    }
    node
}

fn long(w: &World) -> Duration {
    w.scale(ms(100_000), ms(1000))
}

fn supervised() -> Builder {
    Endpoint::builder().supervised(true)
}

/// A sender, and a receiver that has told it to keep its data.
fn with_full_receiver(w: &World, builder: Builder) -> (Node, Node) {
    let (a, b) = (open(w, builder), w.open(Endpoint::builder().unexpected_budget(0)));
    w.transfer(&b, &a, 0);
    (a, b)
}

fn inject(w: &World, from: &Node, to: Peer, id: u64) {
    w.until(|| from.inject(to, 1, &pattern(id, 100)).unwrap());
}

/// Closes `closing`, and runs `late` once that has waited past every default deadline.
fn close_before<T: Send + 'static>(
    w: &World,
    closing: Node,
    late: impl FnOnce() -> T + Send + 'static,
) -> (Result<()>, T) {
    let (closing, long, (done, outcome)) = (closing.detach(), long(w), mpsc::channel());
    match w.simulation() {
        Some(sim) => sim.after_waiting(long, move || done.send(late()).unwrap()),
        None => drop(thread::spawn(move || done.send((thread::sleep(long), late()).1))),
    }
    (closing.close(), outcome.recv_timeout(w.scale(ms(0), ms(45_000))).expect("the close waits"))
}

fn assert_received_late(w: &World, a: Node, b: Node, paused: Option<testing::Paused>, len: usize) {
    let (closed, (b, receive)) = close_before(w, a, {
        let b = b.detach();
        move || {
            let receive = b.irecv(1, vec![0u8; len]);
            drop(paused);
            (b, receive)
        }
    });
    closed.unwrap();
    let _b = w.adopt(b);
    w.expect(receive, 1, len);
}

fn a_close_waits_for_injected_copies_while_their_receiver_lives(w: &World) {
    let (a, b) = with_full_receiver(w, Endpoint::builder());
    inject(w, &a, a.peer(&b), 1);
    assert_received_late(w, a, b, None, 100);
}

fn a_close_waits_for_a_promised_put(w: &World) {
    for is_connected in [false, true] {
        let (a, b) = (open(w, Endpoint::builder()), w.open(Endpoint::builder()));
        if is_connected {
            w.transfer(&a, &b, 0);
        }
        let (region, paused) = (word(&b), testing::pause_service(&b));
        region.publish(1).unwrap();
        drop(a.iput(a.peer(&b), Target::by_id(1, 0).promised(), pattern(1, 8)));
        close_before(w, a, move || drop(paused)).0.unwrap();
        check(1, &contents(&region));
    }
}

fn a_close_waits_for_a_handlers_reply(w: &World) {
    let (a, b) = (open(w, Endpoint::builder()), w.open(Endpoint::builder()));
    a.set_handler(1, |message| message.reply(2, &[], &pattern(1, MIB)));
    w.finish([b.isend_active(b.peer(&a), 1, Vec::<u8>::new(), Vec::<u8>::new())]);
    w.until(|| a.counters().active_messages == 1);
    let b = b.detach();
    let (closed, _b) = close_before(w, a, move || {
        b.set_handler(2, |message| check(1, message.payload()));
        assert_eq!(b.run_handlers(Some(ms(45_000))), 1);
        b
    });
    closed.unwrap();
}

fn a_supervised_close_waits_for_every_send(w: &World) {
    let (a, b) = (open(w, supervised()), w.open(Endpoint::builder()));
    drop(a.isend(a.peer(&b), 1, pattern(1, MIB)));
    assert_received_late(w, a, b, None, MIB);
}

fn a_close_waits_for_an_injection_that_has_no_connection_yet(w: &World) {
    let (a, b) = (open(w, Endpoint::builder()), w.open(Endpoint::builder()));
    let paused = testing::pause_service(&b);
    assert_eq!(a.inject(a.peer(&b), 1, &pattern(1, 100)), Ok(true));
    assert_received_late(w, a, b, Some(paused), 100);
}

fn a_close_timeout_that_is_set_still_applies(w: &World) {
    for builder in [Endpoint::builder(), supervised()].map(|it| it.close_timeout(ms(200))) {
        let (a, b) = with_full_receiver(w, builder.clone());
        inject(w, &a, a.peer(&b), 1);
        assert!(matches!(cause(a.detach().close(), &b.address()), PeerError::CloseTimedOut(_)));

        let (a, _paused) = (w.open(builder), testing::pause_service(&b));
        assert_eq!(a.inject(a.peer(&b), 1, &[]), Ok(true));
        assert!(matches!(cause(a.detach().close(), &b.address()), PeerError::NoAnswer(_)));
    }
}

fn a_patient_close_ends_when_the_receiver_dies(w: &World) {
    let (a, b) = with_full_receiver(w, supervised());
    inject(w, &a, a.peer(&b), 1);
    let (address, b) = (b.address(), b.detach());
    let (closed, ()) = close_before(w, a, move || testing::crash(b));
    assert!(matches!(cause(closed, &address), PeerError::Disconnected | PeerError::LinkFailed(_)));
}

fn a_close_reports_a_copy_that_its_receiver_declined(w: &World) {
    let (a, b) = with_full_receiver(w, Endpoint::builder());
    inject(w, &a, a.peer(&b), 1);
    w.until(|| b.probe(1, Some(Duration::ZERO)).unwrap().is_some());
    b.remove_peer(b.peer(&a)).unwrap();
    assert_eq!(cause(a.detach().close(), &b.address()), PeerError::Closed);
}

fn a_supervised_send_waits_for_a_stopped_peer(w: &World) {
    let (a, b) = (open(w, supervised()), w.open(Endpoint::builder()));
    let paused = testing::pause_service(&b);
    let send = a.isend(a.peer(&b), 1, pattern(1, 8));
    assert!(!send.wait_timeout(long(w)));
    drop(paused);
    w.expect(b.irecv(1, vec![0; 8]), 1, 8);
    w.finish([send]);
}

fn a_supervised_send_waits_behind_a_full_backlog(w: &World) {
    let (senders, b) = ([(); 3].map(|()| w.open(supervised())), w.open(Endpoint::builder()));
    w.sim().limit_backlog(w.sim().host_of(&b), 1);
    let paused = testing::pause_service(&b);
    let sends = senders.each_ref().map(|a| a.isend(a.peer(&b), 1, pattern(1, 8)));
    w.pass(long(w));
    drop(paused);
    w.finish(sends);
}

fn a_supervised_listener_waits_for_a_stopped_connector(w: &World) {
    let (a, b) = w.pair(supervised().private(true));
    let paused = testing::pause_service(&b);
    let send = a.isend(a.peer(&b), 1, pattern(1, 8));
    w.pass(ms(100));
    let paused = (testing::pause_service(&a), drop(paused));
    w.pass(long(w));
    drop(paused);
    w.expect(b.irecv(1, vec![0; 8]), 1, 8);
    w.finish([send]);
    assert_eq!(a.counters().connect_attempts, 1);
}

fn a_supervised_endpoint_gives_up_where_nobody_listens(w: &World) {
    let (a, gone) = (open(w, supervised().peer_timeout(ms(1000))), w.vacant_address());
    let sent = a.send(a.add_peer(&gone).unwrap(), 1, &[]);
    assert!(matches!(cause(sent, &gone), PeerError::Refused(_)));
    // Had it died, the launcher would have ended this process.
    let received = a.recv(Filter::any().source(a.add_peer(&gone).unwrap()), &mut []);
    assert_eq!(cause(received, &gone), PeerError::Closed);
}

fn a_connect_timeout_that_is_set_applies_under_supervision(w: &World) {
    let (a, b) = (w.open(supervised().connect_timeout(ms(300))), w.open(Endpoint::builder()));
    let _paused = testing::pause_service(&b);
    let error = a.send(a.peer(&b), 1, &[]).unwrap_err();
    assert!(error.to_string().contains("is not stopped"), "{error}");
}
