//! Ways of waiting and of not waiting: timeouts, futures, leaks and threads.

use std::future::Future;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(waits_time_out_and_leave_their_requests_alive),
    case!(a_future_is_woken_while_nobody_polls).large(),
    case!(a_dropped_send_is_still_delivered).large(),
    case!(a_receive_dropped_mid_transfer_keeps_its_buffer).large(),
    case!(a_future_dropped_mid_transfer_keeps_its_buffer).large(),
    case!(leaked_requests_do_not_stop_a_close).large(),
    case!(the_progress_thread_moves_data_while_both_owners_compute).large(),
    case!(threads_share_an_endpoint).large().real(),
    case!(a_blocked_thread_does_not_stall_anothers_send).large().real(),
];

fn waits_time_out_and_leave_their_requests_alive(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (receives, start) = ([0, 1, 2].map(|tag| b.irecv(tag, vec![0; 8])), w.now());
    assert!(!receives[0].test() && !receives[0].wait_timeout(ms(20)));
    assert_eq!(b.wait_any(&receives, Some(ms(20))), None);
    assert!(w.now() - start >= ms(40));
    a.send(a.peer(&b), 1, &pattern(1, 8)).unwrap();
    assert_eq!(b.wait_any(&receives, None), Some(1));
    assert!(!b.wait_all(&receives, Some(ms(20))));
    [0, 2].into_iter().for_each(|id| a.send(a.peer(&b), id, &pattern(id, 8)).unwrap());
    assert!(b.wait_all(&receives, None));
    for (id, receive) in (0..).zip(receives) {
        w.expect(receive, id, 8);
    }
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

fn a_future_is_woken_while_nobody_polls(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    for len in [8, 200 * KIB] {
        let flag = Arc::new(Flag::default());
        let waker = Waker::from(flag.clone());
        let mut receive = pin!(b.irecv(1, vec![0u8; len]));
        assert!(receive.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        let send = a.isend(a.peer(&b), 1, pattern(1, len));
        let (status, buffer) = loop {
            w.only(&a, || flag.0.load(Ordering::SeqCst));
            flag.0.store(false, Ordering::SeqCst);
            if let Poll::Ready(outcome) = receive.as_mut().poll(&mut Context::from_waker(&waker)) {
                break outcome;
            }
        };
        assert_same(&buffer[..status.unwrap().len], &pattern(1, len));
        w.finish([send]);
    }
}

fn a_dropped_send_is_still_delivered(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for len in [8, 30 * KIB, MIB] {
        let bytes: Arc<[u8]> = pattern(1, len).into();
        let alive = Arc::downgrade(&bytes);
        drop(a.isend(a.peer(&b), 1, bytes));
        assert!(len < MIB || alive.strong_count() == 1, "the buffer was freed before it was read");
        w.expect(b.irecv(1, vec![0; len]), 1, len);
        w.until(|| alive.strong_count() == 0);
    }
}

/// The pool shows when the endpoint lets go of a buffer.
fn abandon_a_receive(w: &World, abandon: fn(Request<PoolBuffer>)) {
    let (a, b) = w.connected(Endpoint::builder());
    let pool = b.pool(1, 2 * MIB).unwrap();
    let send = a.isend(a.peer(&b), 1, pattern(1, 2 * MIB));
    w.until(|| b.counters().unexpected_messages == 1);
    let paused = testing::pause_service(&b);
    abandon(b.irecv(1, pool.take().unwrap()));
    assert!(pool.take().is_none() || b.counters().messages_received == 2, "freed mid-transfer");
    drop(paused);
    w.finish([send]);
    w.until(|| pool.take().is_some());
    w.transfer(&a, &b, 100);
}

fn a_receive_dropped_mid_transfer_keeps_its_buffer(w: &World) {
    abandon_a_receive(w, drop);
}

fn a_future_dropped_mid_transfer_keeps_its_buffer(w: &World) {
    abandon_a_receive(w, |receive| {
        drop(pin!(receive).poll(&mut Context::from_waker(Waker::noop())))
    });
}

fn leaked_requests_do_not_stop_a_close(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    w.forget(a.isend(a.peer(&b), 1, pattern(1, MIB)));
    w.forget(b.irecv(1, vec![0u8; MIB]));
    w.forget(b.irecv(2, vec![0u8; 8]));
    w.until(|| reads(&b) > 0 || b.counters().shm_bytes_piped > 0);
    let hosts = w.simulation().map(|sim| [&a, &b].map(|node| sim.host_of(node)));
    b.detach().close().unwrap();
    a.detach().close().unwrap();
    for host in hosts.into_iter().flatten() {
        assert_eq!(w.sim().resources(host), verbline_kit::Resources::default());
    }
}

fn the_progress_thread_moves_data_while_both_owners_compute(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().progress_thread(true).max_credits(4));
    let receives =
        [(1, 2 * MIB), (2, 400 * KIB)].map(|(id, len)| (id, len, b.irecv(id, vec![0; len])));
    let eager = Envelope::new(2).protocol(Protocol::Eager);
    let sends = [
        a.isend(a.peer(&b), 1, pattern(1, 2 * MIB)),
        a.isend(a.peer(&b), eager, pattern(2, 400 * KIB)),
    ];
    // Fifty rounds of credits would take seconds at the pace of a service thread that only ticks.
    let deadline = w.now() + w.scale(ms(200), ms(30_000));
    while !sends.iter().all(Request::is_done) {
        assert!(w.now() < deadline);
        w.pass(ms(10));
    }
    for (id, len, receive) in receives {
        w.expect(receive, id, len);
    }
}

fn threads_share_an_endpoint(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, a, b) = (a.peer(&b), &*a, &*b);
    let size = |round: u64| [8, 5000, 70_000][round as usize % 3];
    thread::scope(|scope| {
        for tag in 0..4 {
            scope.spawn(move || {
                for round in 0..30 {
                    a.send(peer, tag, &pattern(tag * 100 + round, size(round))).unwrap();
                    assert_same(
                        &a.recv_vec(tag).unwrap().1,
                        &pattern(tag * 100 + round, size(round)),
                    );
                }
            });
            scope.spawn(move || {
                for _ in 0..30 {
                    let (status, bytes) = b.recv_vec(tag).unwrap();
                    b.send(status.source, tag, &bytes).unwrap();
                }
            });
        }
    });
}

fn a_blocked_thread_does_not_stall_anothers_send(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let shared = &*a;
    thread::scope(|scope| {
        let blocked = scope.spawn(|| shared.probe(9, Some(ms(60_000))));
        // Long enough for it to stop spinning and sleep.
        w.pass(ms(100));
        w.transfer(&a, &b, 200 * KIB);
        assert!(!blocked.is_finished());
        b.send(b.peer(&a), 9, &[]).unwrap();
        assert!(blocked.join().unwrap().unwrap().is_some());
    });
}
