//! Active messages: who runs a handler, when, and in which order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(headers_and_payloads_of_any_size_reach_their_handler).large().seeds(1),
    case!(handlers_run_in_each_senders_order).large(),
    case!(both_sides_may_reply_at_once).large(),
    case!(an_active_message_waits_for_its_handler).large(),
    case!(a_handler_may_replace_itself),
    case!(the_service_thread_runs_no_handler),
    case!(no_receive_matches_an_active_message),
    case!(a_panicking_handler_loses_only_its_message),
    case!(a_handlers_panic_ends_a_call_on_borrowed_memory).real(),
    case!(a_sleeping_wait_is_woken_to_run_handlers).large(),
    case!(a_thread_asleep_before_the_first_handler_runs_it).real(),
    case!(handlers_run_one_at_a_time).real(),
    case!(an_endpoint_can_send_itself_active_messages),
    case!(messages_lost_with_one_sender_hold_up_no_other).large(),
    case!(a_close_frees_handlers_and_declines_their_messages).large(),
];

struct Call {
    source: Peer,
    header: Vec<u8>,
    payload: Vec<u8>,
    thread: ThreadId,
}

/// The calls of a handler.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Call>>>);

impl Log {
    fn of(endpoint: &Endpoint, id: u32) -> Self {
        let log = Self::default();
        let calls = log.0.clone();
        endpoint.set_handler(id, move |message| {
            let (header, payload) = (message.header().to_vec(), message.payload().to_vec());
            let thread = thread::current().id();
            calls.lock().unwrap().push(Call { source: message.source(), header, payload, thread });
        });
        log
    }

    fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    #[track_caller]
    fn take(&self, w: &World, count: usize) -> Vec<Call> {
        w.until(|| self.len() >= count);
        assert_eq!(self.len(), count);
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

const SIZES: [usize; 6] = [200 * KIB, 0, 8, 40 * KIB, 5000, 100];

/// Sends messages of mixed sizes, each with its number as its header.
fn send_mixed(from: &Endpoint, to: Peer, id: u32, count: u8) -> Vec<Request<(Vec<u8>, Vec<u8>)>> {
    let payload = |number: u8| pattern(number.into(), SIZES[usize::from(number) % SIZES.len()]);
    (0..count).map(|number| from.isend_active(to, id, vec![number], payload(number))).collect()
}

#[track_caller]
fn assert_mixed<'a>(calls: impl IntoIterator<Item = &'a Call>, count: u8) {
    let calls: Vec<_> = calls.into_iter().collect();
    assert_eq!(calls.len(), usize::from(count));
    for ((number, call), &len) in (0..).zip(calls).zip(SIZES.iter().cycle()) {
        assert_eq!(call.header, [number]);
        assert_same(&call.payload, &pattern(number.into(), len));
    }
}

fn echo(endpoint: &Endpoint, id: u32, reply: u32) {
    endpoint.set_handler(id, move |m| m.reply(reply, m.header(), m.payload()));
}

fn headers_and_payloads_of_any_size_reach_their_handler(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (log, other) = (Log::of(&b, u32::MAX), Log::of(&b, 0));
    let sizes = [(0, 0), (8, 0), (0, 8), (100, 4000), (70_000, 1), (16, 3 * MIB), (MIB, MIB)];
    for (header, payload) in sizes.map(|(header, len)| (pattern(1, header), pattern(2, len))) {
        let send = a.isend_active(a.peer(&b), u32::MAX, header.clone(), payload.clone());
        let call = log.take(w, 1).remove(0);
        assert_eq!(call.source, b.peer(&a));
        assert_same(&call.header, &header);
        assert_same(&call.payload, &payload);
        w.finish([send]);
    }
    assert_eq!((b.counters().active_messages, other.len()), (sizes.len() as u64, 0));
}

fn handlers_run_in_each_senders_order(w: &World) {
    for budget in [0, 64 * MIB] {
        let b = w.open(Endpoint::builder().unexpected_budget(budget));
        let (senders, log) = ([(); 3].map(|()| w.open(Endpoint::builder())), Log::of(&b, 1));
        let sends: Vec<_> = senders.iter().flat_map(|a| send_mixed(a, a.peer(&b), 1, 18)).collect();
        let calls = log.take(w, sends.len());
        for sender in &senders {
            assert_mixed(calls.iter().filter(|call| call.source == b.peer(sender)), 18);
        }
        w.finish(sends);
    }
}

fn both_sides_may_reply_at_once(w: &World) {
    for builder in [Endpoint::builder(), Endpoint::builder().max_credits(4).unexpected_budget(0)] {
        let (a, b) = w.pair(builder);
        let sides = [(&a, &b), (&b, &a)].map(|(from, to)| {
            echo(to, 1, 2);
            (Log::of(from, 2), send_mixed(from, from.peer(to), 1, 18))
        });
        for (replies, sends) in sides {
            assert_mixed(&replies.take(w, 18), 18);
            w.finish(sends);
        }
        w.until(|| a.counters().messages_sent == 36 && b.counters().messages_sent == 36);
    }
}

fn an_active_message_waits_for_its_handler(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let sends = send_mixed(&a, a.peer(&b), 1, 12);
    w.transfer(&a, &b, 8);
    let other = Log::of(&b, 2);
    a.send_active(a.peer(&b), 2, &[], &[]).unwrap();
    other.take(w, 1);
    assert_eq!(b.run_handlers(Some(ms(5))), 0);
    assert_mixed(&Log::of(&b, 1).take(w, 12), 12);
    w.finish(sends);
}

fn a_handler_may_replace_itself(w: &World) {
    let (a, b) = (w.open(Endpoint::builder()), Arc::new(w.open(Endpoint::builder()).detach()));
    let (endpoint, second) = (Arc::downgrade(&b), Arc::new(Mutex::new(None)));
    let slot = second.clone();
    b.set_handler(1, move |_| {
        *slot.lock().unwrap() = Some(Log::of(&endpoint.upgrade().unwrap(), 1))
    });
    (0..2).for_each(|number| a.send_active(a.peer(&b), 1, &[number], &[]).unwrap());
    w.only(&b, || b.counters().active_messages == 2);
    assert_eq!(second.lock().unwrap().take().unwrap().take(w, 1)[0].header, [1]);
}

fn the_service_thread_runs_no_handler(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().progress_thread(true));
    let (log, before) = (Log::of(&b, 1), b.counters().unexpected_messages);
    (0..3).for_each(|_| a.send_active(a.peer(&b), 1, &[], &[1]).unwrap());
    w.only(&a, || b.counters().unexpected_messages == before + 3);
    w.pass(ms(250));
    assert_eq!((log.len(), b.run_handlers(None)), (0, 3));
    assert!(log.take(w, 3).iter().all(|call| call.thread == thread::current().id()));
}

fn no_receive_matches_an_active_message(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, wildcard) = (a.peer(&b), b.irecv(Filter::any(), vec![0; 8]));
    a.send_active(peer, 1, &[], &pattern(1, 8)).unwrap();
    a.send(peer, 1, &pattern(2, 8)).unwrap();
    w.expect(wildcard, 2, 8);
    a.send_active(peer, 1, &[], &pattern(1, 8)).unwrap();
    w.transfer(&a, &b, 8);
    assert_eq!(b.probe(Filter::any(), Some(ms(5))), Ok(None));
    a.send(peer, 1, &pattern(3, 8)).unwrap();
    Log::of(&b, 1).take(w, 2).iter().for_each(|call| check(1, &call.payload));
    w.expect(b.irecv(1, vec![0; 8]), 3, 8);
}

/// Unwinds without the message that a panic prints.
fn give_up(_: &ActiveMessage<'_>) {
    std::panic::resume_unwind(Box::new(()));
}

fn a_panicking_handler_loses_only_its_message(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let log = Log::of(&b, 2);
    b.set_handler(1, give_up);
    [1, 2].into_iter().for_each(|id| a.send_active(a.peer(&b), id, &[], &[]).unwrap());
    assert!(catch_unwind(AssertUnwindSafe(|| b.run_handlers(None))).is_err());
    log.take(w, 1);
    w.transfer(&a, &b, 100 * KIB);
    assert_eq!(b.counters().connections, 1);
}

fn a_handlers_panic_ends_a_call_on_borrowed_memory(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, mut buffer) = (a.peer(&b), [0; 8]);
    b.set_handler(1, give_up);
    a.send_active(peer, 1, &[], &[]).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| b.recv(7, &mut buffer))).is_err());
    let send = a.isend(peer, Envelope::new(7).synchronous(), vec![1u8; 8]);
    cause(w.wait(send).0, &b.address());
    assert_eq!((buffer, b.recv(7, &mut [])), ([0; 8], Err(Error::Closed)));
}

fn a_sleeping_wait_is_woken_to_run_handlers(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().progress_thread(true));
    let (a, peer, log) = (Arc::new(a.detach()), b.this(), Log::of(&b, 1));
    let (sender, to) = (a.clone(), a.add_peer(&b.address()).unwrap());
    let b = Arc::new(b.detach());
    let waiter = Arc::downgrade(&b);
    // Only this handler can end the wait.
    b.set_handler(2, move |_| waiter.upgrade().unwrap().send(peer, 9, &[]).unwrap());
    let send = move || {
        drop(send_mixed(&sender, to, 1, 6));
        drop(sender.isend_active(to, 2, Vec::<u8>::new(), Vec::<u8>::new()));
    };
    thread::scope(|scope| {
        match w.simulation() {
            Some(sim) => sim.during_next_wait(send),
            None => drop(scope.spawn(move || {
                thread::sleep(ms(200));
                send();
            })),
        }
        assert!(b.irecv(9, Vec::<u8>::new()).wait_timeout(ms(45_000)));
    });
    assert_mixed(&log.take(w, 6), 6);
}

fn a_thread_asleep_before_the_first_handler_runs_it(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let receive = b.irecv(9, Vec::<u8>::new());
    thread::scope(|scope| {
        let sleeper = scope.spawn(|| receive.wait_timeout(ms(60_000)));
        w.pass(ms(200));
        let log = Log::of(&b, 1);
        w.pass(ms(200));
        a.send_active(a.peer(&b), 1, &[], &[]).unwrap();
        w.only(&a, || log.len() == 1);
        assert_eq!(log.take(w, 1)[0].thread, sleeper.thread().id());
        a.send(a.peer(&b), 9, &[]).unwrap();
    });
}

fn handlers_run_one_at_a_time(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (inside, order) = (AtomicBool::new(false), Arc::new(Mutex::new(Vec::new())));
    let seen = order.clone();
    b.set_handler(1, move |message| {
        assert!(!inside.swap(true, Ordering::SeqCst), "two handlers run at once");
        thread::sleep(ms(1));
        seen.lock().unwrap().push(message.header()[0]);
        inside.store(false, Ordering::SeqCst);
    });
    let (sends, b) = (send_mixed(&a, a.peer(&b), 1, 60), &*b);
    thread::scope(|scope| {
        let run = || {
            while b.counters().active_messages < 60 {
                b.run_handlers(Some(ms(50)));
            }
        };
        let _threads = [(); 3].map(|()| scope.spawn(run));
        w.only(&a, || sends.iter().all(Request::is_done));
    });
    assert_eq!(*order.lock().unwrap(), (0..60).collect::<Vec<u8>>());
}

fn an_endpoint_can_send_itself_active_messages(w: &World) {
    let a = w.open(Endpoint::builder());
    let replies = Log::of(&a, 2);
    echo(&a, 1, 2);
    for (number, len) in (0..).zip(SIZES) {
        a.send_active(a.this(), 1, &[number], &pattern(number.into(), len)).unwrap();
    }
    while replies.len() < SIZES.len() {
        assert!(a.run_handlers(Some(ms(1000))) > 0);
    }
    assert_mixed(&replies.take(w, 6), 6);
}

fn messages_lost_with_one_sender_hold_up_no_other(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (lost, before) = (w.open(Endpoint::builder()), b.counters().unexpected_messages);
    let payload: Arc<[u8]> = pattern(1, 40 * KIB).into();
    let send = |_| lost.isend_active(lost.peer(&b), 1, Vec::<u8>::new(), payload.clone());
    let _sends: Vec<_> = (0..300).map(send).collect();
    w.until(|| b.counters().unexpected_messages == before + 300);
    let watch = b.irecv(Filter::new(0).source(b.peer(&lost)), Vec::<u8>::new());
    testing::crash(lost.detach());
    assert!(w.wait(watch).0.is_err());
    a.send_active(a.peer(&b), 1, &[], &[]).unwrap();
    w.transfer(&a, &b, 0);
    w.idle(ms(500));
    let log = Log::of(&b, 1);
    assert_eq!(b.run_handlers(Some(ms(20_000))), 1);
    assert_eq!(log.take(w, 1)[0].source, b.peer(&a));
}

fn a_close_frees_handlers_and_declines_their_messages(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (log, _keeps_the_state_alive) = (Log::of(&b, 1), b.counter());
    let send = a.isend_active(a.peer(&b), 2, vec![0u8], pattern(1, MIB));
    w.transfer(&a, &b, 0);
    let address = b.address();
    b.detach().close().unwrap();
    assert_eq!(cause(w.wait(send).0, &address), PeerError::Closed);
    assert_eq!(Arc::strong_count(&log.0), 1);
}
