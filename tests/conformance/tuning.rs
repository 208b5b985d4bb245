//! The fast path's economies, shown by counters and never by a clock.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(small_frames_go_inline_where_the_device_allows).hardware(),
    case!(a_stream_signals_few_sends_and_chains_them)
        .not_on_iwarp("soft iWARP must signal every buffer")
        .hardware(),
    case!(receives_are_reposted_in_batches)
        .not_on_iwarp("soft iWARP wakes the service for every frame")
        .hardware(),
    case!(reads_are_pipelined).hardware().pins_much(),
    case!(a_lone_message_is_never_delayed),
    case!(a_burst_shares_frames),
    case!(frame_sharing_can_be_switched_off).simulated(),
    case!(a_send_reported_complete_arrives_with_no_further_call),
    case!(held_sends_leave_at_the_next_progress_call).simulated(),
    case!(held_sends_leave_within_milliseconds_with_no_call).simulated(),
    case!(a_burst_arrives_while_its_sender_computes),
    case!(a_blocking_send_is_never_held),
];

fn small_frames_go_inline_where_the_device_allows(w: &World) {
    for inline_size in [220, 0] {
        let (a, b) = w.connected(Endpoint::builder().inline_size(inline_size));
        let granted = a.route(a.peer(&b)).unwrap().inline_size;
        assert!(granted <= inline_size);
        if w.profile() == Some(Profile::Mlx5) || crate::kernel::is_softroce(w.device()) {
            assert_eq!(granted, inline_size);
        }
        for len in [1, 1000] {
            let before = a.counters().inline_frames;
            let send = a.isend(a.peer(&b), 1, pattern(1, len));
            assert_eq!(a.counters().inline_frames > before, len == 1 && granted >= 32);
            w.expect(b.irecv(1, vec![0; len]), 1, len);
            w.finish([send]);
        }
    }
}

/// Streams full frames between owners that poll rarely, as busy programs do.
fn stream(w: &World) -> (Counters, Counters) {
    let (a, b) = w.connected(Endpoint::builder());
    let receives: Vec<_> = (0..1000).map(|_| b.irecv(1, vec![0; 4096])).collect();
    let sends: Vec<_> = (0..1000).map(|id| a.isend(a.peer(&b), 1, pattern(id, 4096))).collect();
    w.until(|| {
        w.pass(w.scale(Duration::from_micros(50), ms(1)));
        receives[999].is_done()
    });
    w.finish(sends.into_iter().chain(receives));
    (a.counters(), b.counters())
}

fn a_stream_signals_few_sends_and_chains_them(w: &World) {
    let (sender, _) = stream(w);
    assert!(sender.signalled_requests * 3 < sender.work_requests, "{sender}");
    assert!(sender.doorbells * 3 < sender.work_requests, "{sender}");
}

fn receives_are_reposted_in_batches(w: &World) {
    let (_, receiver) = stream(w);
    assert!(receiver.receive_posts * 3 < receiver.frames_received, "{receiver}");
}

fn reads_are_pipelined(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let send = a.isend(a.peer(&b), 1, pattern(1, 4 * MIB));
    w.until(|| b.counters().unexpected_messages == 1);
    let (paused, before) = (testing::pause_service(&b), b.counters());
    let receive = b.irecv(1, vec![0; 4 * MIB]);
    let after = b.counters();
    let depth = b.route(b.peer(&a)).unwrap().reads_in_flight as u64;
    assert!(after.rdma_reads >= depth.min(4), "{} reads, of {depth} allowed", after.rdma_reads);
    assert!(after.doorbells - before.doorbells < after.rdma_reads);
    drop(paused);
    w.expect(receive, 1, 4 * MIB);
    w.finish([send]);
}

fn a_lone_message_is_never_delayed(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    for id in 0..10 {
        let (paused, before) = (testing::pause_service(&a), a.counters().frames_sent);
        let send = a.isend(a.peer(&b), 1, pattern(id, 8));
        assert_eq!((send.is_done(), a.counters().frames_sent), (true, before + 1));
        drop(paused);
        w.expect(b.irecv(1, vec![0; 8]), id, 8);
        w.settle(&a, &b, ms(10));
    }
}

fn a_burst_shares_frames(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    w.burst(&a, &b, 2000, 8);
    assert!(a.counters().frames_sent < 2000 / 10, "{}", a.counters());
}

/// Three small sends in a row, on a connection with credits to spare.
fn short_burst(w: &World, builder: Builder) -> (Node, Node, [Request<Vec<u8>>; 3]) {
    let (a, b) = w.connected(builder);
    w.burst(&a, &b, 100, 4096);
    w.settle(&a, &b, ms(5));
    let peer = a.peer(&b);
    let sends = [0, 1, 2].map(|id| a.isend(peer, 1, pattern(id, 8)));
    (a, b, sends)
}

fn frame_sharing_can_be_switched_off(w: &World) {
    let (_a, _b, sends) = short_burst(w, Endpoint::builder().frame_sharing(false));
    assert!(sends.iter().all(Request::is_done));
}

fn a_send_reported_complete_arrives_with_no_further_call(w: &World) {
    let (a, b, sends) = short_burst(w, Endpoint::builder());
    let _paused = testing::pause_service(&a);
    let complete = sends.iter().filter(|send| send.is_done()).count();
    assert!(complete > 0);
    for id in 0..complete as u64 {
        let receive = b.irecv(1, vec![0; 8]);
        w.only(&b, || receive.is_done());
        check(id, &receive.wait().1);
    }
}

fn held_sends_leave_at_the_next_progress_call(w: &World) {
    let (a, b, sends) = short_burst(w, Endpoint::builder());
    let (_paused, before) = (testing::pause_service(&a), a.counters().frames_sent);
    assert_eq!(sends.each_ref().map(Request::is_done), [true, false, false]);
    a.progress();
    assert!(sends.iter().all(Request::is_done));
    assert_eq!(a.counters().frames_sent, before + 1);
    w.only(&b, || b.counters().unexpected_messages == 3);
}

fn held_sends_leave_within_milliseconds_with_no_call(w: &World) {
    let (_a, b, sends) = short_burst(w, Endpoint::builder());
    assert!(!sends[2].is_done());
    w.pass(ms(5));
    b.progress();
    assert_eq!(b.counters().unexpected_messages, 3);
}

fn a_burst_arrives_while_its_sender_computes(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let sends: Vec<_> = (0..100).map(|id| a.isend(a.peer(&b), 1, pattern(id, 8))).collect();
    w.only(&b, || b.counters().unexpected_messages == 100);
    w.finish(sends);
}

fn a_blocking_send_is_never_held(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let peer = a.peer(&b);
    (0..2).for_each(|id| a.send(peer, 1, &pattern(id, 8)).unwrap());
    let _paused = testing::pause_service(&a);
    w.only(&b, || b.counters().unexpected_messages == 2);
}
