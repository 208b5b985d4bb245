//! A send that is cancelled is never received, and one for which that came too late arrives whole.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(an_unmatched_send_is_cancelled_with_no_call_at_its_peer).large().seeds(1),
    case!(a_send_that_has_not_left_is_cancelled_in_the_call).seeds(1),
    case!(a_send_that_is_claimed_or_complete_is_past_cancelling).large().seeds(1),
    case!(each_send_is_either_cancelled_or_received).large().seeds(4),
];

fn assert_nothing_is_left(w: &World, a: &Node, b: &Node) {
    w.transfer(a, b, 8);
    assert_eq!(b.probe(Filter::any(), Some(Duration::ZERO)), Ok(None));
    w.until(|| testing::leftovers(a).is_empty() && testing::leftovers(b).is_empty());
}

fn an_unmatched_send_is_cancelled_with_no_call_at_its_peer(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    testing::stop_ticks(&b);
    for (envelope, len) in [(Envelope::new(1), MIB), (Envelope::new(1).synchronous(), 8)] {
        let send = a.isend(a.peer(&b), envelope, pattern(1, len));
        w.until(|| b.probe(1, Some(Duration::ZERO)).unwrap().is_some());
        assert!(send.cancel());
        w.only(&a, || send.is_done());
        assert_eq!(send.wait(), (Err(Error::Cancelled), pattern(1, len)));
    }
    assert_nothing_is_left(w, &a, &b);
}

fn a_send_that_has_not_left_is_cancelled_in_the_call(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let paused = testing::pause_service(&b);
    for to in [a.peer(&b), a.this()] {
        let send = a.isend(to, Envelope::new(1).synchronous(), pattern(1, 8));
        assert!(send.cancel() && send.is_done() && !send.cancel());
        assert_eq!(send.wait().0, Err(Error::Cancelled));
    }
    drop(paused);
    assert_nothing_is_left(w, &a, &b);
}

fn a_send_that_is_claimed_or_complete_is_past_cancelling(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let [small, large] = [8, MIB].map(|len| a.isend(a.peer(&b), len as u64, pattern(1, len)));
    w.until(|| b.probe(MIB as u64, Some(Duration::ZERO)).unwrap().is_some());
    let claim = b.claim(MIB as u64, None).unwrap().unwrap();
    assert!(!small.cancel() && large.cancel());
    w.transfer(&a, &b, 8);
    w.expect(claim.irecv(vec![0; MIB]), 1, MIB);
    w.expect(b.irecv(8, vec![0; 8]), 1, 8);
    w.finish([small, large]);
    let region = word(&b);
    let put = a.iput(a.peer(&b), region.key().at(0).notify(1), pattern(1, 8));
    assert!(!put.cancel());
    w.finish([put, b.irecv(1, Vec::new())]);
}

/// The sends are queued, half sent, offered or matched when they are cancelled, and the link may break.
fn each_send_is_either_cancelled_or_received(w: &World) {
    let (a, b) = w.connected(patient().max_credits(4));
    let (mut random, mut counts) = (fastrand::Rng::with_seed(w.now().as_nanos() as u64), [0; 2]);
    for round in 0..w.amount(24, 4) {
        let lens = [30 * KIB, 100 * KIB, 8, 20 * KIB, 100 * KIB];
        let receive = |tag: usize| b.irecv(tag as u64, vec![0; lens[tag]]);
        let send = |tag: usize| a.isend(a.peer(&b), tag as u64, pattern(tag as u64, lens[tag]));
        let early = [0, 1, 2, 3, 4].map(|tag| random.bool().then(|| receive(tag)));
        let sends = [0, 1, 2, 3, 4].map(send);
        w.idle(Duration::from_micros(round));
        sends.iter().for_each(|send| _ = send.cancel());
        if round % 4 == 3 && !w.is_shm() {
            testing::break_link(&a, a.peer(&b));
        }
        for (tag, (send, early)) in sends.into_iter().zip(early).enumerate() {
            let (outcome, receive) = (w.wait(send).0, early.unwrap_or_else(|| receive(tag)));
            counts[usize::from(outcome.is_ok())] += 1;
            match outcome {
                Ok(_) => _ = w.expect(receive, tag as u64, lens[tag]),
                Err(error) => assert!(error == Error::Cancelled && receive.cancel(), "{error}"),
            }
        }
        assert_nothing_is_left(w, &a, &b);
    }
    assert!(counts.iter().all(|&count| count > 0) || w.simulation().is_none(), "{counts:?}");
}
