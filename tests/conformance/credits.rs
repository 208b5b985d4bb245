//! Credits, their windows, and the budget for messages that nobody has asked for.
//!
//! A frame without a credit needs no test of its own: the simulator panics, and a device counts it.

use crate::heap;
use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(floods_both_ways_with_no_receive_posted_do_not_deadlock),
    case!(the_smallest_window_carries_floods_both_ways),
    case!(floods_that_start_together_do_not_deadlock),
    case!(full_windows_fit_the_completion_queue).seeds(1).pins_much(),
    case!(a_one_way_stream_gets_its_credits_back),
    case!(a_quiet_connection_sends_nothing),
    case!(a_window_grows_under_load_and_shrinks_when_quiet),
    case!(windows_share_the_spare_credits),
    case!(an_acknowledgement_overtakes_queued_data).simulated(),
    case!(unexpected_payload_stays_within_its_budget).seeds(1),
    case!(a_million_unexpected_messages_keep_their_order).seeds(1).on(&[Profile::Mlx5]).long(),
    case!(a_budget_of_zero_still_delivers_in_any_order),
    case!(eager_sending_resumes_once_the_budget_is_free),
];

fn flood_both_ways(w: &World, builder: Builder) {
    let (a, b) = w.pair(builder);
    let (count, size) = (w.amount(600, 150), |id: u64| [8, 4096, 0, 10_000, 700][id as usize % 5]);
    let flood = |from: &Node, to: Peer| -> Vec<_> {
        (0..count).map(|id| from.isend(to, 1, pattern(id, size(id)))).collect()
    };
    let sends = [flood(&a, a.peer(&b)), flood(&b, b.peer(&a))];
    // Credits return although nothing is received, so every send completes.
    w.finish(sends.into_iter().flatten());
    for (at, id) in [&a, &b].into_iter().flat_map(|at| (0..count).map(move |id| (at, id))) {
        w.expect(at.irecv(1, vec![0; size(id)]), id, size(id));
    }
    assert!(a.counters().credit_stalls > 0);
    assert_eq!(a.counters().unexpected_bytes, 0);
}

fn floods_both_ways_with_no_receive_posted_do_not_deadlock(w: &World) {
    flood_both_ways(w, Endpoint::builder());
}

fn the_smallest_window_carries_floods_both_ways(w: &World) {
    flood_both_ways(w, Endpoint::builder().max_credits(4).send_buffers(4).send_queue_depth(8));
}

fn floods_that_start_together_do_not_deadlock(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().max_credits(4));
    // Neither side polls until both have sent all that they may.
    let paused = [&a, &b].map(|node| testing::pause_service(node));
    let flood = |from: &Node, to: Peer| [(); 8].map(|()| from.isend(to, 1, vec![0u8; 4096]));
    let sends = [flood(&a, a.peer(&b)), flood(&b, b.peer(&a))];
    drop(paused);
    w.finish(sends.into_iter().flatten());
    w.until(|| [&a, &b].iter().all(|node| node.counters().unexpected_messages == 8));
}

fn full_windows_fit_the_completion_queue(w: &World) {
    let root = w.open(Endpoint::builder().spare_credits(4096));
    let senders: Vec<_> = (0..12).map(|_| w.open(Endpoint::builder())).collect();
    widest_windows(w, &senders, &root);
    // The root stops polling, and every sender spends its whole window.
    let paused = testing::pause_service(&root);
    let flood = |from: &Node| [(); 64].map(|()| from.isend(from.peer(&root), 1, vec![0u8; 4096]));
    let sends: Vec<_> = senders.iter().flat_map(flood).collect();
    for _ in 0..10 {
        w.pass(ms(1));
        senders.iter().for_each(|sender| _ = sender.progress());
    }
    drop(paused);
    w.finish(sends);
    w.until(|| root.counters().unexpected_messages == 12 * (300 + 64));
}

fn a_one_way_stream_gets_its_credits_back(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().max_credits(8));
    w.burst(&a, &b, 200, 4096);
    let credit_frames = b.counters().credit_frames;
    assert!((200 / 8..=200 / 2 + 4).contains(&credit_frames), "{credit_frames} credit frames");
}

fn a_quiet_connection_sends_nothing(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().max_credits(4));
    w.burst(&a, &b, 9, 4096);
    w.settle(&a, &b, ms(300));
    let frames = || [&a, &b].map(|node| node.counters().frames_sent);
    let before = frames();
    w.idle(ms(300));
    assert_eq!(frames(), before, "credit frames answer each other");
}

/// The most receive buffers that `to` has posted while `senders` stream to it.
fn widest_windows(w: &World, senders: &[Node], to: &Node) -> u64 {
    let stream = |from: &Node| {
        (0..300).map(|_| from.isend(from.peer(to), 1, vec![0; 4096])).collect::<Vec<_>>()
    };
    let (sends, mut widest) = (senders.iter().flat_map(stream).collect::<Vec<_>>(), 0);
    for send in sends {
        w.until(|| {
            widest = widest.max(to.counters().receive_buffers);
            send.is_done()
        });
    }
    widest
}

fn a_window_grows_under_load_and_shrinks_when_quiet(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().max_credits(32));
    assert_eq!(b.counters().receive_buffers, 4);
    for _ in 0..2 {
        let widest = widest_windows(w, std::slice::from_ref(&a), &b);
        assert!((8..=32).contains(&widest), "the window reached {widest}");
        // Neither owner calls: giving the buffers back is the service threads' job.
        let quiet_since = w.now();
        while b.counters().receive_buffers > 4 {
            assert!(
                w.now() - quiet_since < w.scale(ms(10_000), ms(45_000)),
                "{} buffers stay",
                b.counters().receive_buffers
            );
            w.pass(ms(50));
        }
    }
    w.transfer(&a, &b, 30 * KIB);
}

fn windows_share_the_spare_credits(w: &World) {
    let root = w.open(Endpoint::builder().spare_credits(10));
    let senders = [(); 3].map(|()| w.open(Endpoint::builder()));
    let widest = widest_windows(w, &senders, &root);
    assert!((3 * 4 + 1..=3 * 4 + 10).contains(&widest), "the windows reached {widest}");
}

fn an_acknowledgement_overtakes_queued_data(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let large = b.isend(b.peer(&a), 1, pattern(1, 64 * KIB));
    let backlog: Vec<_> = (0..2000).map(|_| a.isend(a.peer(&b), 2, vec![0; 4096])).collect();
    w.expect(a.irecv(1, vec![0; 64 * KIB]), 1, 64 * KIB);
    w.finish([large]);
    assert!(!backlog[1000].is_done());
    w.finish(backlog);
}

/// What may come past the budget: the frame that crosses it, the widest window, and one frame that
/// was packed ahead.
const SLACK: usize = (1 + 31 + 1) * 4160;

fn flood_a_slow_receiver(w: &World, count: u64, len: usize) {
    const BUDGET: usize = 256 * KIB;
    let (a, b) = w.connected(Endpoint::builder().unexpected_budget(BUDGET));
    let peer = a.peer(&b);
    let sends: Vec<_> = (0..count).map(|id| a.isend(peer, 1, pattern(id, len))).collect();
    let before = heap::live_bytes();
    w.until(|| {
        let counters = b.counters();
        assert!(counters.unexpected_bytes as usize <= BUDGET + SLACK, "{counters}");
        counters.unexpected_messages == count
    });
    let each = (heap::live_bytes() - before - 2 * BUDGET as isize) / count as isize;
    assert!(each < 1000, "each announcement costs {each} bytes");
    for batch in (0..count).step_by(500) {
        let receives: Vec<_> =
            (batch..batch + 500).map(|id| (id, b.irecv(1, vec![0; len]))).collect();
        for (id, receive) in receives {
            w.expect(receive, id, len);
        }
    }
    w.finish(sends);
    assert_eq!(b.counters().unexpected_bytes, 0);
}

fn unexpected_payload_stays_within_its_budget(w: &World) {
    flood_a_slow_receiver(w, w.amount(5000, 1000), 2000);
}

fn a_million_unexpected_messages_keep_their_order(w: &World) {
    flood_a_slow_receiver(w, 1_000_000, 16);
}

fn a_budget_of_zero_still_delivers_in_any_order(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().unexpected_budget(0));
    let sends: Vec<_> = (0..40).map(|id| a.isend(a.peer(&b), id, pattern(id, 32 * KIB))).collect();
    w.until(|| b.counters().unexpected_messages == 40);
    assert!(b.counters().unexpected_bytes as usize <= 32 * KIB + SLACK, "{}", b.counters());
    for id in (0..40).rev() {
        w.expect(b.irecv(id, vec![0; 32 * KIB]), id, 32 * KIB);
    }
    w.finish(sends);
}

fn eager_sending_resumes_once_the_budget_is_free(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().unexpected_budget(64 * KIB));
    let sends: Vec<_> = (0..200).map(|id| a.isend(a.peer(&b), 1, pattern(id, 4000))).collect();
    w.until(|| b.counters().unexpected_messages == 200);
    assert!(!sends[199].is_done(), "the sender did not keep the data");
    for id in 0..200 {
        w.expect(b.irecv(1, vec![0; 4000]), id, 4000);
    }
    w.finish(sends);
    w.settle(&a, &b, ms(50));
    // Only an eager send completes with no receive.
    w.finish([a.isend(a.peer(&b), 2, pattern(2, 4000))]);
    w.expect(b.irecv(2, vec![0; 4000]), 2, 4000);
}
