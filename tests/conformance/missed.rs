//! A peer that has missed messages without knowing is told so, before any later one reaches it.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_peer_that_never_saw_a_connection_learns_of_its_loss).simulated(),
    case!(a_peer_that_missed_an_injected_message_learns_of_its_loss).simulated(),
    case!(a_peer_that_is_answered_too_early_learns_of_the_loss_too).simulated(),
    case!(a_peer_that_has_missed_nothing_connects_afresh).simulated(),
];

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// `b` waits for `a`'s first message, which is lost. It gets an error, and can then go on.
fn assert_told(w: &World, a: &Node, b: &Node) {
    assert_eq!((a.failed_peers().len(), b.failed_peers().len()), (1, 0));
    let (result, _) = w.wait(b.irecv(Filter::any().source(b.peer(a)), vec![0; 8]));
    let cause = cause(result, &a.address());
    assert!(cause.to_string().contains("messages that it had sent"), "{cause}");
    w.idle(ms(10));
    // Even one that forgets all about the peer is told only once.
    b.remove_peer(b.peer(a)).unwrap();
    w.transfer(b, a, 8);
    assert!(a.failed_peers().is_empty());
}

fn a_peer_that_never_saw_a_connection_learns_of_its_loss(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (here, there) = (w.sim().host_of(&a), w.sim().host_of(&b));
    let send = a.isend(a.peer(&b), 1, pattern(1, 8));
    while !send.is_done() {
        w.sim().step();
    }
    w.sim().partition(here, there);
    send.wait().0.unwrap();
    w.pass(secs(40));
    w.sim().heal(here, there);
    assert_eq!(b.counters().connections, 0);
    assert_told(w, &a, &b);
}

fn a_peer_that_missed_an_injected_message_learns_of_its_loss(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (here, there) = (w.sim().host_of(&a), w.sim().host_of(&b));
    w.sim().partition(here, there);
    assert_eq!(a.inject(a.peer(&b), 1, &[1; 8]), Ok(true));
    w.pass(secs(40));
    w.sim().heal(here, there);
    assert_told(w, &a, &b);
}

/// The injected message is given up between the LACK and the CACK.
fn a_peer_that_is_answered_too_early_learns_of_the_loss_too(w: &World) {
    let a = w.open(Endpoint::builder().name(Name::new(1, 1)).connect_timeout(ms(100)));
    let b = w.open(Endpoint::builder().name(Name::new(1, 0)));
    w.sim().delay_connections(w.sim().host_of(&a), ms(200));
    assert_eq!(a.inject(a.peer(&b), 1, &[1; 8]), Ok(true));
    let peer = b.peer(&a);
    let (receive, _send) =
        (b.irecv(Filter::any().source(peer), vec![0; 8]), b.isend(peer, 2, vec![0u8; 8]));
    cause(w.wait(receive).0, &a.address());
    assert_eq!((a.failed_peers().len(), a.counters().connections), (1, 0));
    w.idle(secs(1));
}

fn a_peer_that_has_missed_nothing_connects_afresh(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (here, there) = (w.sim().host_of(&a), w.sim().host_of(&b));
    w.sim().partition(here, there);
    w.pass(secs(40));
    w.sim().heal(here, there);
    let [(failed, _)] = b.failed_peers()[..] else { panic!("the silence was not noticed") };
    b.remove_peer(failed).unwrap();
    w.transfer(&b, &a, 8);
}
