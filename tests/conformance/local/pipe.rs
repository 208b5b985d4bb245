//! Large messages that a sender pipes while their receiver reads, and senders that do not.

use crate::other::{self, Other};
use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(both_sides_move_a_message_wherever_they_meet).local(),
    case!(a_sender_that_stops_halfway_is_not_waited_for).local(),
    case!(a_sender_that_computes_costs_a_shorter_message_one_read).local(),
    case!(two_that_exchange_messages_each_read_their_own).local(),
    case!(a_sender_that_computes_pipes_when_it_must).local(),
    case!(a_stopped_sender_that_must_pipe_holds_up_no_other).local(),
];

const LEN: usize = 5 * MIB + 3;

fn piped(endpoint: &Endpoint) -> u64 {
    endpoint.counters().shm_bytes_piped
}

/// The sender gets more and more polls for each of the receiver's, which may have room for only a part.
fn both_sides_move_a_message_wherever_they_meet(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let _paused = [&a, &b].map(|node| testing::pause_service(node));
    for (polls, room) in (1..=5).zip([LEN, LEN + 9, 3 * MIB + 1, MIB + 16 * KIB + 1, LEN - 1]) {
        let before = (reads(&b), piped(&b));
        let receive = b.irecv(1, vec![0; room]);
        let send = a.isend(a.peer(&b), 1, pattern(polls, LEN));
        while !receive.is_done() {
            (0..polls).for_each(|_| _ = a.progress());
            b.progress();
        }
        let (result, bytes) = receive.wait();
        assert_eq!(matches!(result, Err(Error::Truncated { .. })), room < LEN);
        assert_same(&bytes[..room.min(LEN)], &pattern(polls, LEN)[..room.min(LEN)]);
        assert!(bytes[room.min(LEN)..].iter().all(|&byte| byte == 0));
        assert!(reads(&b) > before.0 && piped(&b) > before.1, "one side did it all");
        w.finish([send]);
    }
}

fn a_sender_that_stops_halfway_is_not_waited_for(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let _paused = [&a, &b].map(|node| testing::pause_service(node));
    let send = a.isend(a.peer(&b), 1, pattern(1, LEN));
    let receive = b.irecv(1, vec![0; LEN]);
    while piped(&a) == 0 {
        b.progress();
        a.progress();
    }
    assert!(!receive.is_done());
    assert_same(&receive.wait().1, &pattern(1, LEN));
    // What it left in the pipe is not taken for part of the next message.
    w.finish([send]);
    let send = a.isend(a.peer(&b), 1, pattern(2, LEN));
    assert_same(&b.recv_vec(1).unwrap().1, &pattern(2, LEN));
    w.finish([send]);
}

/// The pipe has its trials among these.
fn a_sender_that_computes_costs_a_shorter_message_one_read(w: &World) {
    const LEN: usize = 300 * KIB + 1;
    let (a, b) = w.connected(Endpoint::builder());
    let _paused = [&a, &b].map(|node| testing::pause_service(node));
    for id in 1..=40 {
        let (send, before) = (a.isend(a.peer(&b), 1, pattern(id, LEN)), reads(&b));
        let receive = b.irecv(1, vec![0; LEN]);
        w.only(&b, || receive.is_done());
        w.expect(receive, id, LEN);
        w.finish([send]);
        assert_eq!((reads(&b) - before, piped(&a), piped(&b)), (1, 0, 0));
    }
}

fn two_that_exchange_messages_each_read_their_own(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let _paused = [&a, &b].map(|node| testing::pause_service(node));
    let sends =
        [(&a, &b), (&b, &a)].map(|(from, to)| from.isend(from.peer(to), 1, pattern(1, LEN)));
    w.until(|| [&a, &b].iter().all(|node| node.counters().unexpected_messages == 1));
    let receives = [&a, &b].map(|node| node.irecv(1, vec![0; LEN]));
    (0..2).for_each(|_| _ = (a.progress(), b.progress()));
    assert_eq!((receives.iter().any(Request::is_done), piped(&a), piped(&b)), (false, 0, 0));
    receives.into_iter().for_each(|receive| _ = w.expect(receive, 1, LEN));
    w.finish(sends);
}

/// It has no tick, so only the receiver can wake its service thread.
fn a_sender_that_computes_pipes_when_it_must(w: &World) {
    if other::role().is_some() {
        let (b, first) = other::join(w, Endpoint::builder());
        testing::stop_ticks(&b);
        let _sends = [1, 2].map(|id| b.isend(first, 1, pattern(id, LEN)));
        return other::compute();
    }
    let other = Other::start(w, "compute");
    let a = w.open(Endpoint::builder().single_copy(false).spin_time(Duration::ZERO));
    other.meet(&a);
    testing::stop_ticks(&a);
    assert_same(&a.recv_vec(1).unwrap().1, &pattern(1, LEN));
    let receive = a.irecv(1, vec![0; LEN]);
    while !receive.test() {}
    w.expect(receive, 2, LEN);
    drop(other);
    testing::crash(a.detach());
}

fn a_stopped_sender_that_must_pipe_holds_up_no_other(w: &World) {
    let (stopped, root) = w.connected(Endpoint::builder().single_copy(false).max_reads(1));
    let (other, paused) = (w.open(Endpoint::builder()), testing::pause_service(&stopped));
    let send = stopped.isend(stopped.peer(&root), 1, pattern(1, LEN));
    root.probe(1, None).unwrap();
    let receive = root.irecv(1, vec![0; LEN]);
    let others_send = other.isend(other.peer(&root), 2, pattern(2, LEN));
    assert_same(&root.recv_vec(2).unwrap().1, &pattern(2, LEN));
    assert!(!receive.is_done());
    drop(paused);
    w.expect(receive, 1, LEN);
    w.finish([send, others_send]);
}
