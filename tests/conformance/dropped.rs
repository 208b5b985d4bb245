//! A receive that is dropped before it is read gives its message back.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_receive_dropped_at_any_moment_loses_nothing).large().seeds(5),
    case!(messages_that_are_given_back_keep_their_order).large(),
    case!(a_message_that_is_given_back_goes_to_a_waiting_receive).large(),
    case!(a_message_is_given_back_from_any_layout_and_from_a_claim).large(),
    case!(the_next_receive_reports_what_a_dropped_one_truncated).large(),
    case!(the_next_receive_reports_a_transfer_that_failed_in_a_dropped_one).simulated(),
    case!(a_counted_receive_consumes_its_message),
];

const SIZES: [usize; 5] = [8, 0, 20 * KIB, 300 * KIB, 3000];

fn assert_nothing_is_left(w: &World, node: &Node) {
    w.until(|| testing::leftovers(node).is_empty());
    assert_eq!(node.probe(Filter::any(), Some(Duration::ZERO)), Ok(None));
}

/// As `select!` does when another branch wins.
fn a_receive_dropped_at_any_moment_loses_nothing(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (count, size) = (w.amount(200, 30), |id: u64| SIZES[id as usize % SIZES.len()]);
    let sends: Vec<_> =
        (0..count).map(|id| a.isend(a.peer(&b), 1, pattern(id, size(id)))).collect();
    let (mut random, mut next, mut drops) = (fastrand::Rng::with_seed(1), 0, 0);
    w.until(|| {
        let mut receive = pin!(b.irecv(1, vec![0u8; 300 * KIB]));
        (0..random.u8(..3)).for_each(|_| _ = a.progress() | b.progress());
        let context = &mut Context::from_waker(Waker::noop());
        match random.bool().then(|| receive.as_mut().poll(context)) {
            Some(Poll::Ready((status, buffer))) => {
                assert_same(&buffer[..status.unwrap().len], &pattern(next, size(next)));
                next += 1;
            }
            _ => drops += u64::from(receive.is_done()),
        }
        next == count
    });
    assert!(drops > count / 4, "only {drops} receives had their message when they were dropped");
    w.finish(sends);
    assert_eq!(b.counters().messages_received, count + 1);
    assert_nothing_is_left(w, &b);
}

fn messages_that_are_given_back_keep_their_order(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let size = |id: u64| SIZES[id as usize % SIZES.len()];
    let mut receives: Vec<_> = (0..6).map(|_| b.irecv(1, vec![0u8; 300 * KIB])).collect();
    let sends: Vec<_> =
        (0..20).map(|id| a.isend(a.peer(&b), id % 2, pattern(id, size(id)))).collect();
    w.until(|| receives.iter().all(Request::is_done) && b.counters().unexpected_messages >= 14);
    // This search indexes the messages that wait.
    assert_eq!(b.probe(2, Some(Duration::ZERO)), Ok(None));
    [2, 4, 0, 2, 0, 0].into_iter().for_each(|place| drop(receives.remove(place)));
    for id in (1..8).step_by(2).chain((0..8).step_by(2)) {
        w.expect(b.irecv(id % 2, vec![0; 300 * KIB]), id, size(id));
    }
    (8..20).for_each(|id| _ = w.expect(b.irecv(Filter::any(), vec![0; 300 * KIB]), id, size(id)));
    w.finish(sends);
    assert_nothing_is_left(w, &b);
}

fn a_message_that_is_given_back_goes_to_a_waiting_receive(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    for len in SIZES {
        let send = a.isend(a.peer(&b), 1, pattern(1, len));
        w.until(|| b.probe(1, Some(Duration::ZERO)).unwrap().is_some());
        let [first, second, third] = [(); 3].map(|()| b.irecv(1, vec![0u8; len]));
        drop((first, second));
        w.expect(third, 1, len);
        w.finish([send]);
    }
    assert_nothing_is_left(w, &b);
}

fn a_message_is_given_back_from_any_layout_and_from_a_claim(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    for len in [64, 256 * KIB] {
        let send = a.isend(a.peer(&b), Envelope::new(1).context(2).data(3), pattern(1, len));
        let filter = Filter::new(1).context(2);
        let stride = Stride::new(len / 4, len / 2, 4);
        let strided = b.irecv(filter, Strided::new(vec![0u8; 2 * len], stride));
        w.until(|| strided.is_done());
        drop(strided);
        let claim = b.claim(filter, Some(Duration::ZERO)).unwrap().unwrap();
        drop(claim.irecv(vec![vec![0u8; 7], vec![0; len]]));
        let status = w.expect(b.irecv(filter, vec![0; len]), 1, len);
        assert_eq!((status.source, status.data), (b.peer(&a), Some(3)));
        w.finish([send]);
    }
    assert_nothing_is_left(w, &b);
}

fn the_next_receive_reports_what_a_dropped_one_truncated(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    for len in [100, 300 * KIB] {
        let short = b.irecv(1, vec![0u8; 10]);
        w.finish(
            [1, 2].map(|id| a.isend(a.peer(&b), 1, pattern(id, if id == 1 { len } else { 8 }))),
        );
        w.until(|| short.is_done());
        drop(short);
        let (result, buffer) = w.wait(b.irecv(1, vec![0u8; len]));
        assert!(
            matches!(result, Err(Error::Truncated { status, capacity: 10, .. }) if status.len == len)
        );
        check(1, &buffer[..10]);
        w.expect(b.irecv(1, vec![0; len]), 2, 8);
    }
    assert_nothing_is_left(w, &b);
}

fn the_next_receive_reports_a_transfer_that_failed_in_a_dropped_one(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let address = a.address();
    w.forget(a.isend(a.peer(&b), 1, pattern(1, MIB)));
    w.until(|| b.probe(1, Some(Duration::ZERO)).unwrap().is_some());
    w.sim().kill(a.detach());
    drop(b.irecv(1, vec![0u8; MIB]));
    w.until(|| !b.failed_peers().is_empty());
    assert_died(w.wait(b.irecv(1, vec![0u8; MIB])).0, &address);
    assert_nothing_is_left(w, &b);
}

fn a_counted_receive_consumes_its_message(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let counter = b.counter();
    b.irecv(1, vec![0u8; 8]).count_on(&counter);
    w.finish([a.isend(a.peer(&b), 1, pattern(1, 8))]);
    w.until(|| counter.succeeded() == 1);
    assert_nothing_is_left(w, &b);
}
