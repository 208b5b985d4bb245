//! What an adapter reports about itself: each failure is named, and costs no other path.
//!
//! SoftRoCE raises no fatal event, so those are put where the reader of its events would put them.
//! `tests/faults` takes ports and addresses away.

use crate::prelude::*;
use crate::{guest, kernel};

pub const CASES: &[Case] = &[
    case!(a_removed_device_fails_its_peers_and_no_other).real().in_guest(),
    case!(a_fatal_event_reaches_every_endpoint_of_the_process).real().hardware(),
    case!(a_failed_queue_pair_is_replaced_and_no_other).real().hardware(),
    case!(an_overrun_completion_queue_is_named)
        .real()
        .in_guest()
        .not_on_iwarp("soft iWARP ends the connection first"),
    case!(a_port_that_is_down_holds_work_until_it_is_up).real().hardware(),
    case!(an_atomic_on_our_own_region_is_answered_at_once_while_its_link_is_down).real().in_guest(),
];

// From `enum ibv_event_type`.
const QP_FATAL: u32 = 1;
const DEVICE_FATAL: u32 = 8;
const PORT_ACTIVE: u32 = 9;
const PORT_ERR: u32 = 10;

#[track_caller]
fn assert_failed(result: Result<Status>, words: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Device(DeviceError::Failed { .. })), "{error:?}");
    assert!(error.to_string().contains(words), "{error}");
}

fn a_removed_device_fails_its_peers_and_no_other(w: &World) {
    if !w.is_child() {
        let _second_device = guest::Change::make(guest::ADD_RXE1, &["ip link delete second0"]);
        w.run_in_child(&[]);
        // The removal ends once no process has the device open.
        return w.until(|| !kernel::has_device("rxe1"));
    }
    let open = |transport, device| {
        w.adopt(Endpoint::builder().transport(transport).device(device).open().unwrap())
    };
    let (hub, local) = (open(Transport::Auto, ""), open(Transport::Shm, ""));
    let [kept, lost, idle] =
        [w.device(), "rxe1", "rxe1"].map(|device| open(Transport::Verbs, device));
    for (node, device) in [(&local, "shm"), (&kept, w.device()), (&lost, "rxe1")] {
        w.transfer(&hub, node, 8);
        assert_eq!(hub.route(hub.peer(node)).unwrap().device, device);
    }
    let peer = hub.peer(&lost);
    let doomed = [
        hub.isend(peer, 1, pattern(1, 100 * KIB)),
        hub.irecv(Filter::any().source(peer), pattern(1, 8)),
    ];
    let others = [&local, &kept].map(|node| hub.isend(hub.peer(node), 1, pattern(1, 100 * KIB)));
    // Only the hub's service runs, or it might hear first of the other end's disconnect.
    let paused = testing::pause_service(&lost);
    guest::start("rdma link delete rxe1");
    for request in doomed {
        assert!(request.wait_timeout(ms(45_000)), "the removal went unnoticed");
        let (result, buffer) = request.wait();
        assert_failed(result, "rxe1 was removed");
        check(1, &buffer);
    }
    drop(paused);
    assert_eq!(hub.failed_peers().iter().map(|&(peer, _)| peer).collect::<Vec<_>>(), [peer]);
    // An endpoint with no connection has heard of it too, and does not try until its deadline.
    assert_failed(w.wait(idle.isend(idle.peer(&hub), 1, vec![0u8])).0, "rxe1 was removed");

    let (region, _pool) = (hub.expose(8, Permission::ReadWrite).unwrap(), hub.pool(1, 8).unwrap());
    for (count, node) in (0..).zip([&local, &kept]) {
        w.expect(node.irecv(1, vec![0; 100 * KIB]), 1, 100 * KIB);
        let add = node.iatomic(node.peer(&hub), region.key().at(0), Atomic::FetchAdd(1));
        assert_eq!(w.wait(add).0.unwrap().data, Some(count));
    }
    w.finish(others);
    w.transfer(&hub, &open(Transport::Verbs, w.device()), 8);
}

fn a_fatal_event_reaches_every_endpoint_of_the_process(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let open = || w.adopt(Endpoint::builder().device(w.device()).open().unwrap());
    let (both, local) = (open(), open());
    let receive = a.irecv(Filter::any().source(a.peer(&b)), Vec::<u8>::new());
    testing::stop_ticks(&a);
    let paused = testing::pause_service(&b);
    testing::raise_device_event(w.device(), DEVICE_FATAL, 0);
    assert!(receive.wait_timeout(ms(45_000)), "the event woke nobody");
    assert_failed(receive.wait().0, "reported a fatal error");
    drop(paused);
    assert_failed(w.wait(both.isend(both.peer(&a), 1, vec![0u8])).0, "reported a fatal error");

    let region = both.expose(8, Permission::ReadWrite).unwrap();
    let add = local.iatomic(local.peer(&both), region.key().at(0), Atomic::FetchAdd(1));
    assert_eq!(w.wait(add).0.unwrap().data, Some(0));
    w.transfer(&both, &local, 100 * KIB);
}

fn a_failed_queue_pair_is_replaced_and_no_other(w: &World) {
    let ((a, b), c) = (w.connected(patient()), w.open(Endpoint::builder()));
    let numbers = kernel::queue_pairs(w.device());
    w.transfer(&a, &c, 8);
    let paused = testing::pause_service(&b);
    numbers.into_iter().for_each(|qp| testing::raise_device_event(w.device(), QP_FATAL, qp));
    w.only(&a, || a.counters().outages > 0);
    assert!(a.report().contains("fatal error on the queue pair"), "{}", a.report());
    drop(paused);
    [&b, &c].into_iter().for_each(|to| w.transfer(&a, to, 100 * KIB));
    assert_eq!((a.counters().connections, c.counters().outages), (2, 0));
}

/// Other adapters round a queue's size up.
fn an_overrun_completion_queue_is_named(w: &World) {
    let ((a, c), b) = (w.connected(Endpoint::builder()), w.open(Endpoint::builder()));
    let receive = b.irecv(Filter::new(2).source(b.peer(&a)), Vec::<u8>::new());
    // An endpoint's queue is made for its first link, and nothing polls it as fast as bursts come.
    testing::undersize_completion_queues(true);
    let (peer, deadline) = (a.peer(&b), w.now() + ms(45_000));
    while !receive.is_done() && w.now() < deadline {
        drop(a.isend(peer, 1, pattern(1, 12 * KIB)));
        a.progress();
        w.pass(ms(20));
    }
    testing::undersize_completion_queues(false);
    assert_failed(w.wait(receive).0, "overran a completion queue");
    w.transfer(&a, &c, 100 * KIB);
    testing::crash(a.detach());
}

fn a_port_that_is_down_holds_work_until_it_is_up(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let peer = a.peer(&b);
    let set = |kind| (1..=2).for_each(|port| testing::raise_device_event(w.device(), kind, port));
    set(PORT_ERR);
    // Sends leave until the service has heard.
    let mut sends = Vec::new();
    while sends.last().is_none_or(|send: &Request<_>| send.wait_timeout(ms(200))) {
        assert!(sends.len() < 10_000, "sends go on leaving");
        sends.push(a.isend(peer, 1, pattern(sends.len() as u64, 8)));
    }
    let large = a.isend(peer, 2, pattern(2, 100 * KIB));
    set(PORT_ACTIVE);
    (0..sends.len()).for_each(|id| _ = w.expect(b.irecv(1, vec![0; 8]), id as u64, 8));
    w.expect(b.irecv(2, vec![0; 100 * KIB]), 2, 100 * KIB);
    w.finish(sends.into_iter().chain([large]));
}

/// The endpoint is locked while it waits, so the adapter must end that wait, and not a timeout.
fn an_atomic_on_our_own_region_is_answered_at_once_while_its_link_is_down(w: &World) {
    if !w.is_child() {
        let _second_device = guest::second_device();
        w.run_in_child(&[]);
        return;
    }
    let a = w.adopt(Endpoint::builder().device("rxe1").open().unwrap());
    let word = word(&a);
    let add = || a.atomic(a.this(), word.key().at(0), Atomic::FetchAdd(1));
    assert_eq!(add(), Ok(0));
    guest::run("ip link set second0 down");
    for _ in 0..2 {
        let end = add();
        let Err(Error::Device(DeviceError::System { errno, .. })) = end else { panic!("{end:?}") };
        assert_ne!(errno, nix::libc::ETIMEDOUT);
    }
    guest::run("ip link set second0 up");
    w.until(|| add().is_ok());
    assert_eq!(value(&word), 2);
}
