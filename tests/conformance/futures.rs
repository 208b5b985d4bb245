//! Whatever blocks can be awaited, and loses nothing if it is dropped instead.

use std::fs;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_future_for_a_message_is_woken_by_that_message_alone).large().seeds(1),
    case!(a_future_for_a_message_takes_nothing_until_it_ends).seeds(1),
    case!(an_awaited_vector_that_is_dropped_half_received_goes_back).large().seeds(1),
    case!(an_awaited_probe_fails_with_a_peer_that_never_connected).simulated().seeds(1),
    case!(an_awaited_counter_keeps_a_failure_for_the_next_wait).seeds(1),
    case!(a_pools_turn_passes_on_from_a_future_that_is_dropped).seeds(1),
    case!(a_pools_waker_may_use_the_endpoint_that_returns_its_buffer).seeds(1),
    case!(any_future_runs_handlers).seeds(1),
    case!(an_awaited_lookup_waits_for_a_peer_that_starts_later).seeds(1),
    case!(an_awaited_lookup_resolves_a_name).local(),
    case!(a_dropped_lookup_adds_no_peer).seeds(1),
    case!(a_removal_goes_on_when_its_future_is_dropped).seeds(1),
    case!(an_awaited_close_delivers_first_and_ends_other_futures).seeds(1),
    case!(closing_goes_on_when_its_future_is_dropped).real(),
];

/// The second has no periodic poll to make up for a lost wake-up.
fn connected(w: &World) -> (Node, Node) {
    let (a, b) = w.connected(Endpoint::builder());
    if w.simulation().is_none() {
        testing::stop_ticks(&b);
    }
    (a, b)
}

fn a_future_for_a_message_is_woken_by_that_message_alone(w: &World) {
    let (a, b) = connected(w);
    for len in [0, 100, 300 * KIB] {
        let probe = Task::pending(b.probe_async(1));
        let claim = Task::pending(b.claim_async(2));
        let vector = Task::pending(b.recv_vec_async(3));
        let send = |tag| a.isend(a.peer(&b), tag, pattern(tag, len));
        let first = send(1);
        assert_eq!(probe.finish(w, &a).unwrap().len, len);
        assert!(!claim.is_woken() && !vector.is_woken());
        let sends = [first, send(2), send(3)];
        assert_same(&vector.finish(w, &a).unwrap().1, &pattern(3, len));
        w.expect(claim.finish(w, &a).unwrap().irecv(vec![0; len]), 2, len);
        w.expect(b.irecv(1, vec![0; len]), 1, len);
        w.finish(sends);
    }
}

fn a_future_for_a_message_takes_nothing_until_it_ends(w: &World) {
    let (a, b) = connected(w);
    let (claim, vector) = (Task::pending(b.claim_async(1)), Task::pending(b.recv_vec_async(1)));
    let last = Task::pending(b.recv_vec_async(1));
    w.finish([a.isend(a.peer(&b), 1, pattern(1, 8))]);
    w.only(&a, || claim.is_woken() && vector.is_woken());
    drop((claim, vector));
    assert_same(&last.finish(w, &a).unwrap().1, &pattern(1, 8));
    assert_eq!(testing::leftovers(&b), []);
}

fn an_awaited_vector_that_is_dropped_half_received_goes_back(w: &World) {
    // Past its budget a receiver has to ask for the bytes, which a sender that stands still withholds.
    let (a, b) = w.connected(Endpoint::builder().unexpected_budget(0).protocol(Protocol::Eager));
    let sends = [1, 2].map(|id| a.isend(a.peer(&b), 1, pattern(id, MIB)));
    w.until(|| b.probe(1, Some(Duration::ZERO)).unwrap().is_some());
    let paused = testing::pause_service(&a);
    drop(Task::pending(b.recv_vec_async(1)));
    drop(paused);
    for id in [1, 2] {
        assert_same(&Task::new(b.recv_vec_async(1)).finish(w, &a).unwrap().1, &pattern(id, MIB));
    }
    w.finish(sends);
}

fn an_awaited_probe_fails_with_a_peer_that_never_connected(w: &World) {
    let (a, other) = w.pair(Endpoint::builder().connect_timeout(ms(100)));
    let address = w.vacant_address();
    let filter = Filter::any().source(a.add_peer(&address).unwrap());
    drop(Task::pending(a.probe_async(filter)));
    w.pass(ms(5000));
    assert_eq!(a.counters().connect_attempts, 0);
    assert_absent(w, &cause(Task::pending(a.probe_async(filter)).finish(w, &other), &address));
}

fn an_awaited_counter_keeps_a_failure_for_the_next_wait(w: &World) {
    let (a, b) = connected(w);
    let counter = b.counter();
    (0..3).for_each(|tag| b.irecv(tag, vec![0u8; 8]).count_on(&counter));
    let send = |tag, len| drop(a.isend(a.peer(&b), tag, pattern(tag, len)));
    let (one, all) = (Task::pending(counter.wait_async(1)), Task::pending(counter.wait_async(3)));
    send(0, 8);
    assert_eq!((one.finish(w, &a), all.is_woken()), (Ok(()), false));
    send(1, 9);
    w.only(&a, || all.is_woken());
    drop(all);
    let failure = Task::new(counter.wait_async(3)).run();
    assert!(matches!(failure, Some(Err(Error::Truncated { .. }))), "{failure:?}");
    let all = Task::pending(counter.wait_async(3));
    send(2, 8);
    assert_eq!(all.finish(w, &a), Ok(()));
}

fn a_pools_turn_passes_on_from_a_future_that_is_dropped(w: &World) {
    let a = w.open(Endpoint::builder());
    let pool = a.pool(1, 8).unwrap();
    let taken = Task::new(pool.take_async()).run().unwrap();
    let [first, mut second, mut third] = [(); 3].map(|()| Task::pending(pool.take_async()));
    drop(taken);
    assert_eq!([&first, &second, &third].map(Task::is_woken), [true, false, false]);
    drop(first);
    let taken = second.run().unwrap();
    assert!(!third.is_woken());
    a.detach().close().unwrap();
    assert!(third.run().is_none());
    drop(taken);
    assert!(third.run().is_some());
}

fn a_pools_waker_may_use_the_endpoint_that_returns_its_buffer(w: &World) {
    struct Caller(Counter, mpsc::Sender<u64>);
    impl Wake for Caller {
        fn wake(self: Arc<Self>) {
            let _ = self.1.send(self.0.succeeded());
        }
    }
    let (a, b) = connected(w);
    let pool = b.pool(1, 8).unwrap();
    drop(b.isend(b.peer(&a), Envelope::new(1).synchronous(), pool.take().unwrap()));
    let (caller, calls) = mpsc::channel();
    let waker = Waker::from(Arc::new(Caller(b.counter(), caller)));
    let (mut take, context) = (pin!(pool.take_async()), &mut Context::from_waker(&waker));
    assert!(take.as_mut().poll(context).is_pending());
    let receive = a.irecv(1, vec![0u8; 8]);
    let mut is_woken = false;
    w.only(&a, || {
        is_woken |= calls.try_recv().is_ok();
        is_woken
    });
    assert!(take.poll(context).is_ready());
    w.finish([receive]);
}

fn any_future_runs_handlers(w: &World) {
    let (a, b) = connected(w);
    b.set_handler(1, |message| check(1, message.payload()));
    let send = || drop(a.isend_active(a.peer(&b), 1, Vec::<u8>::new(), pattern(1, 8)));
    let handlers = Task::pending(b.run_handlers_async());
    send();
    assert_eq!(handlers.finish(w, &a), 1);

    // The one that is woken for them is dropped.
    let mut probes = vec![Task::pending(b.probe_async(9)), Task::pending(b.probe_async(9))];
    send();
    w.only(&a, || probes.iter().any(Task::is_woken));
    probes.remove(probes.iter().position(Task::is_woken).unwrap());
    w.only(&a, || probes[0].run().is_none() && b.counters().active_messages == 2);
}

fn an_awaited_lookup_waits_for_a_peer_that_starts_later(w: &World) {
    let (a, other) = w.pair(Endpoint::builder().connect_timeout(ms(100_000)));
    if w.simulation().is_none() {
        testing::stop_ticks(&a);
    }
    let address = w.vacant_address();
    let (host, port) = (address.sockets()[0].ip().to_string(), address.sockets()[0].port());
    let mut lookup = Task::pending(a.lookup_async(&host, port));
    // It is woken for refusals, and at the end of the rests between them.
    for _ in 0..4 {
        w.only(&other, || lookup.is_woken());
        assert!(lookup.run().is_none());
    }
    let b = w.reopen(&address, Endpoint::builder());
    assert_eq!(lookup.finish(w, &b).ok(), a.find_peer(address.name()));
    w.transfer(&a, &b, 8);
}

fn an_awaited_lookup_resolves_a_name(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let port = b.address().sockets()[0].port();
    let found = Task::new(a.lookup_async("localhost", port)).finish(w, &b);
    assert_eq!(found, Ok(a.peer(&b)));
    // No resolver is asked about a name that cannot be a C string.
    let unknown = Task::new(a.lookup_async("no\0name", port)).finish(w, &b);
    assert!(matches!(unknown, Err(Error::UnknownHost { .. })), "{unknown:?}");
}

fn a_dropped_lookup_adds_no_peer(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (socket, paused) = (b.address().sockets()[0], testing::pause_service(&b));
    let host = socket.ip().to_string();
    drop(Task::pending(a.lookup_async(&host, socket.port())));
    assert_ne!(testing::leftovers(&a), []);
    drop(paused);
    w.until(|| testing::leftovers(&a).is_empty());
    assert_eq!(a.find_peer(b.address().name()), None);
}

fn a_removal_goes_on_when_its_future_is_dropped(w: &World) {
    for is_dropped in [false, true] {
        let (a, b) = connected(w);
        let peer = b.peer(&a);
        let send = b.isend(peer, Envelope::new(1).synchronous(), pattern(1, 8));
        let removal = Some(Task::pending(b.remove_peer_async(peer))).filter(|_| !is_dropped);
        assert!(b.add_peer(&a.address()).is_err());
        let receive = a.irecv(1, vec![0; 8]);
        removal.into_iter().for_each(|removal| removal.finish(w, &a).unwrap());
        w.only(&a, || b.add_peer(&a.address()).is_ok());
        assert_ne!(b.peer(&a), peer);
        w.expect(receive, 1, 8);
        w.finish([send]);
    }
}

fn an_awaited_close_delivers_first_and_ends_other_futures(w: &World) {
    let (a, b) = connected(w);
    let (send, counter) = (b.isend(b.peer(&a), 1, pattern(1, MIB)), b.counter());
    let counting = Task::pending(counter.wait_async(1));
    let closing = Task::pending(b.detach().close_async());
    let receive = a.irecv(1, vec![0; MIB]);
    assert_eq!(closing.finish(w, &a), Ok(()));
    assert_eq!(counting.finish(w, &a), Err(Error::Closed));
    w.expect(receive, 1, MIB);
    w.finish([send]);
}

fn closing_goes_on_when_its_future_is_dropped(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().close_timeout(ms(100_000)));
    let (send, events) = (b.isend(b.peer(&a), 1, pattern(1, MIB)), b.peer_events());
    // A drop that waited for the send would never return, since its receive comes after it.
    drop(b.detach().close_async());
    w.expect(a.irecv(1, vec![0; MIB]), 1, MIB);
    w.finish([send]);
    w.until(|| events.wait(Some(Duration::ZERO)) == Err(Error::Closed));
    // The checks after a rule want all its descriptors closed.
    let is_closer = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "verbline-close\n")
    };
    w.until(|| !fs::read_dir("/proc/self/task").unwrap().flatten().any(is_closer));
}
