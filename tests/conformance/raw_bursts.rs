//! Small sends and receives of the raw layer, which have no operation behind them.

use verbline::raw::Completion;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_burst_keeps_its_order_among_other_sends),
    case!(held_sends_that_miss_a_frame_are_not_overtaken).simulated(),
    case!(polls_with_little_room_return_each_completion_once),
    case!(posted_receives_take_long_short_and_disordered_messages),
    case!(held_sends_fail_with_their_peer).simulated(),
    case!(a_poll_that_calls_back_lends_each_completion_once),
    case!(sixty_four_sends_do_not_wait_for_a_local_peer_that_computes).local(),
    case!(a_small_active_message_is_copied_once_at_each_end),
    case!(a_removed_peer_takes_no_more_sends),
    case!(a_receiver_that_has_fallen_behind_catches_up).simulated(),
];

/// Buffers that outlive every endpoint of a test.
struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    fn send(&mut self, from: &Node, to: Peer, envelope: impl Into<Envelope>, index: usize) {
        // SAFETY: no test touches a buffer until its completion.
        unsafe { from.post_send(to, envelope, &[iov(&mut self.0[index])], index as u64) }
    }

    fn receive(&mut self, at: &Node, filter: impl Into<Filter>, index: usize) {
        // SAFETY: as in `send`.
        unsafe { at.post_recv(filter, &[iov(&mut self.0[index])], index as u64) }
    }
}

fn patterns(count: u64, len: impl Fn(u64) -> usize) -> Buffers {
    Buffers((0..count).map(|id| pattern(id, len(id))).collect())
}

fn words(done: &[Completion]) -> Vec<u64> {
    done.iter().map(|completion| completion.user).collect()
}

fn a_burst_keeps_its_order_among_other_sends(w: &World) {
    let len = |id| [8, 0, 1500, 8, 3000, 17, 2000, 2000, 40 * KIB, 8, 8][id as usize % 11];
    let mut buffers = patterns(330, len);
    let (a, b) = w.connected(Endpoint::builder().max_credits(4));
    let (peer, mut requests) = (a.peer(&b), Vec::new());
    // Once one send has queued, all do. So each burst runs out of credits at another size.
    for burst in (0..330).step_by(15).map(|first| first..first + 15) {
        for id in burst.clone() {
            let envelope = Envelope::new(1).data(id);
            match id % 3 {
                0 => requests.push(a.isend(peer, envelope, pattern(id, len(id)))),
                _ => buffers.send(&a, peer, envelope, id as usize),
            }
        }
        for id in burst {
            assert_eq!(w.expect(b.irecv(1, vec![0; 40 * KIB]), id, len(id)).data, Some(id));
        }
    }
    w.finish(requests);
    for Completion { user, result, .. } in collect(w, &a, 220, usize::MAX) {
        assert_eq!(result.map(|status| (status.data, status.len)), Ok((Some(user), len(user))));
    }
}

/// An acknowledgement goes first in its frame, which then has room for a later send and not for
/// those that are held.
fn held_sends_that_miss_a_frame_are_not_overtaken(w: &World) {
    // Four of these fill a frame.
    const LEN: usize = 1007;
    let mut buffers = patterns(40, |_| LEN);
    let (a, b) = w.connected(Endpoint::builder().max_credits(4));
    let question = b.isend(b.peer(&a), Envelope::new(2).synchronous(), pattern(99, 8));
    w.idle(ms(5));
    (0..40).for_each(|index| buffers.send(&a, a.peer(&b), 1, index));
    w.expect(a.irecv(2, vec![0; 8]), 99, 8);
    (0..40).for_each(|id| _ = w.expect(b.irecv(1, vec![0; LEN]), id, LEN));
    assert_eq!(words(&collect(w, &a, 40, usize::MAX)), Vec::from_iter(0..40));
    w.finish([question]);
}

fn polls_with_little_room_return_each_completion_once(w: &World) {
    let (mut from, mut into) = (patterns(300, |_| 8), Buffers(vec![vec![0; 8]; 300]));
    let (a, b) = w.connected(Endpoint::builder());
    (0..300).for_each(|index| into.receive(&b, 1, index));
    (0..300).for_each(|index| from.send(&a, a.peer(&b), 1, index));
    for (node, max) in [(&a, 7), (&b, 1)] {
        assert_eq!(words(&collect(w, node, 300, max)), Vec::from_iter(0..300));
        assert_eq!(node.poll(&mut Vec::new(), max), 0);
    }
    assert_eq!(from.0, into.0);
}

fn a_poll_that_calls_back_lends_each_completion_once(w: &World) {
    let (mut from, mut into) = (patterns(20, |_| 8), Buffers(vec![vec![0; 8]; 20]));
    let (a, b) = w.connected(Endpoint::builder());
    (0..20).for_each(|index| into.receive(&b, 1, index));
    (0..20).for_each(|index| from.send(&a, a.peer(&b), 1, index));
    for (node, timeout) in [(&a, Duration::ZERO), (&b, ms(1))] {
        let mut seen = Vec::new();
        w.only(node, || {
            let before = seen.len();
            let count =
                node.poll_each(3, Some(timeout), |completion| seen.push(completion.clone()));
            assert!(count <= 3 && count == seen.len() - before);
            seen.len() >= 20
        });
        assert_eq!(words(&seen), Vec::from_iter(0..20));
    }
    assert_eq!(from.0, into.0);
}

fn sixty_four_sends_do_not_wait_for_a_local_peer_that_computes(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let _paused = testing::pause_service(&b);
    // Each lead leaves another number of credits owed.
    for lead in 0..130 {
        (0..lead).for_each(|_| w.transfer(&a, &b, 8));
        a.progress();
        for id in 0..64 {
            assert!(a.inject(a.peer(&b), 1, &pattern(id, 8)).unwrap(), "send {id} after {lead}");
        }
        (0..64).for_each(|id| _ = w.expect(b.irecv(1, vec![0; 8]), id, 8));
    }
}

fn a_small_active_message_is_copied_once_at_each_end(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    b.set_handler(1, |message| check(2, message.payload()));
    let before = [&a, &b].map(|node| node.counters().bytes_copied);
    a.send_active(a.peer(&b), 1, &pattern(1, 5), &pattern(2, 100)).unwrap();
    w.until(|| b.counters().active_messages == 1);
    assert_eq!([&a, &b].map(|node| node.counters().bytes_copied), before.map(|bytes| bytes + 105));
}

fn posted_receives_take_long_short_and_disordered_messages(w: &World) {
    let mut into = Buffers([8, 8, 100 * KIB, 4, 8].map(|len| vec![0; len]).into());
    let (a, b) = w.connected(Endpoint::builder());
    (0..4).for_each(|index| into.receive(&b, index as u64, index));
    into.receive(&b, Filter::any(), 4);
    // The wildcard is the newest receive, so it gets only the second message with tag 1.
    let messages = [(1, 1, 8), (4, 1, 8), (0, 0, 8), (3, 3, 8), (2, 2, 100 * KIB)];
    let sends = messages.map(|(id, tag, len)| a.isend(a.peer(&b), tag, pattern(id, len)));
    let done = collect(w, &b, 5, usize::MAX);
    assert_eq!(words(&done), [1, 4, 0, 3, 2]);
    assert!(matches!(done[3].result, Err(Error::Truncated { capacity: 4, .. })));
    assert_same(&into.0[3], &pattern(3, 8)[..4]);
    [0, 1, 2, 4].into_iter().for_each(|id| check(id, &into.0[id as usize]));
    w.finish(sends);
}

fn held_sends_fail_with_their_peer(w: &World) {
    let mut buffers = patterns(100, |_| 1000);
    let (a, b) = w.connected(Endpoint::builder().max_credits(4));
    let (peer, address) = (a.peer(&b), b.address());
    testing::crash(b.detach());
    (0..100).for_each(|index| buffers.send(&a, peer, 1, index));
    assert!(a.report().contains("sends queued") && !a.report().contains(" 0 sends queued"));
    let done = collect(w, &a, 100, usize::MAX);
    assert_eq!(words(&done), Vec::from_iter(0..100));
    // Only what the credits let out has succeeded.
    let sent = done.iter().take_while(|completion| completion.result.is_ok()).count();
    assert_eq!(sent as u64 + 1, a.counters().messages_sent);
    assert!(sent < 20);
    done.into_iter().skip(sent).for_each(|completion| _ = cause(completion.result, &address));
}

fn a_removed_peer_takes_no_more_sends(w: &World) {
    let mut buffers = patterns(4, |_| 8);
    let (a, b) = w.connected(Endpoint::builder());
    let peer = a.peer(&b);
    (0..2).for_each(|index| buffers.send(&a, peer, 1, index));
    a.remove_peer(peer).unwrap();
    buffers.send(&a, peer, 1, 2);
    buffers.receive(&a, Filter::new(1).source(peer), 3);
    let errors = collect(w, &a, 4, usize::MAX).into_iter().map(|done| done.result.err());
    assert!(errors.eq([None, None, Some(Error::UnknownPeer), Some(Error::UnknownPeer)]));
    (0..2).for_each(|id| _ = w.expect(b.irecv(1, vec![0; 8]), id, 8));
}

fn a_receiver_that_has_fallen_behind_catches_up(w: &World) {
    let mut into = Buffers(vec![vec![0; 8]]);
    let (a, b) = w.connected(Endpoint::builder());
    let send = |id| a.isend(a.peer(&b), 1, pattern(id, 8));
    w.finish((0..10).map(send).collect::<Vec<_>>());
    w.until(|| b.counters().unexpected_messages == 10);
    let _paused = testing::pause_service(&b);
    let late = send(10);
    w.pass(ms(5));
    for id in 0..11 {
        into.receive(&b, 1, 0);
        assert_eq!(b.poll(&mut Vec::new(), 1), 1);
        check(id, &into.0[0]);
        assert_eq!(b.counters().unexpected_messages, 10, "the late one is left for its receive");
    }
    w.finish([late]);
}
