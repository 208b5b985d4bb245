use super::*;

const FIRST: Session = Session { incarnation: 1, epoch: 0 };

fn active() -> Handshake<char> {
    let mut handshake = Handshake::new(true);
    handshake.activate('a', FIRST, 5);
    handshake
}

#[test]
fn head_to_head_the_lower_name_keeps_its_attempt() {
    let (mut winner, mut loser) = (Handshake::new(true), Handshake::new(false));
    winner.dial('w');
    loser.dial('l');
    assert_eq!(winner.on_request(FIRST), Answer::Lnak);
    assert_eq!(loser.on_request(FIRST), Answer::Lack { epoch: 0 });
    assert!(winner.on_lack('w', FIRST, 0));
    assert!(loser.admits(FIRST, 1));
    assert!(!loser.on_lack('l', FIRST, 1), "the loser's attempt is an orphan");
}

#[test]
fn orphan_failure_leaves_the_winner_connected() {
    let mut loser = Handshake::new(false);
    loser.dial('l');
    loser.on_request(FIRST);
    loser.activate('w', FIRST, 1);
    assert!(!loser.on_end('l'));
    assert_eq!(loser.active(), Some('w'));
}

#[test]
fn a_delayed_request_is_refused() {
    assert_eq!(active().on_request(FIRST), Answer::Lnak);
    assert!(!active().admits(FIRST, 6));
}

#[test]
fn a_request_alone_replaces_nothing() {
    for session in [Session { incarnation: 2, epoch: 0 }, Session { incarnation: 1, epoch: 1 }] {
        let mut handshake = active();
        assert_eq!(handshake.on_request(session), Answer::Lack { epoch: 1 });
        assert_eq!(handshake.active(), Some('a'));
        assert!(handshake.admits(Session { epoch: 1, ..session }, 6));
    }
}

#[test]
fn a_predecessors_late_cack_does_not_replace_its_successor() {
    assert!(!active().admits(Session { incarnation: 0, epoch: 7 }, 4));
}

#[test]
fn a_peer_that_forgot_us_gets_the_next_epoch() {
    let mut handshake = active();
    assert!(handshake.on_end('a'));
    assert_eq!(handshake.on_request(FIRST), Answer::Lack { epoch: 1 });
}

#[test]
fn an_epoch_is_not_carried_to_a_restarted_peer() {
    let mut handshake = active();
    handshake.on_end('a');
    handshake.dial('b');
    assert!(!handshake.must_ask_again('b', FIRST.incarnation));
    assert!(handshake.must_ask_again('b', 2));
    assert_eq!(handshake.epoch(), 0);
    handshake.dial('c');
    assert!(!handshake.must_ask_again('c', 2));
}
