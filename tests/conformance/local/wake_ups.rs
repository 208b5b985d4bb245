//! Who sleeps is woken, and who polls costs no system call.
//!
//! The service thread's tick would hide a lost wake-up, so these rules stop it. They then hang
//! where one is lost, and the test's alarm fails them.

use std::time::Instant;

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};

use crate::other::{self, ECHO, Other};
use crate::prelude::*;
use crate::seccomp;

pub const CASES: &[Case] = &[
    case!(small_messages_make_no_system_call).local(),
    case!(a_sleeping_wait_is_always_woken).local().large(),
    case!(a_future_is_always_woken).local().large(),
    case!(the_event_descriptor_is_always_woken).local().large(),
    case!(the_progress_thread_is_always_woken).local().large(),
    case!(a_frame_just_before_arming_is_found_and_hides_no_later_one).local(),
    case!(a_sleeper_is_woken_by_each_of_several_peers).local(),
    case!(a_poll_finds_the_frames_of_peers_that_come_and_go_quiet).local(),
    case!(accesses_reach_a_target_that_is_computing).local().large(),
];

fn small_messages_make_no_system_call(w: &World) {
    const ROUNDS: u64 = 10_000;
    let (a, b) = w.connected(Endpoint::builder());
    let ways = [(&*a, a.peer(&b), &*b), (&*b, b.peer(&a), &*a)];
    let exchange = |rounds, len| {
        let (sent, mut received) = (pattern(1, len), vec![0; len]);
        for (from, peer, to) in (0..rounds).flat_map(|_| ways) {
            from.send(peer, 1, &sent).unwrap();
            assert_eq!(to.recv(1, &mut received).unwrap().len, len);
        }
    };
    [&a, &b].into_iter().for_each(|node| testing::stop_ticks(node));
    for len in [8, 4096] {
        exchange(100, len);
        let mut calls = seccomp::count_calls(|| exchange(ROUNDS, len));
        // A new thread's heap and a service thread's last tick cost a few, whatever the count.
        calls.retain(|_, &mut count| count > 20);
        assert_eq!(calls, [].into(), "system calls by number, for {len} bytes");
    }
    let calls = seccomp::count_calls(|| {
        let send = ways[0].0.isend(ways[0].1, 1, pattern(1, MIB));
        ways[0].2.recv_vec(1).and(send.wait().0).unwrap();
    });
    assert!(calls.contains_key(&libc::SYS_process_vm_readv), "calls are not being counted");
    // Only a tick would answer a goodbye.
    testing::crash(b.detach());
}

fn sleepy() -> Builder {
    Endpoint::builder().spin_time(Duration::ZERO)
}

/// Waits for up to 30 µs, so that a frame meets its receiver at every step of falling asleep.
fn dawdle() {
    let end = Instant::now() + Duration::from_nanos(fastrand::u64(..30_000));
    while Instant::now() < end {}
}

/// The numbers and lengths of as many messages as a second allows, and at least 200.
fn rounds() -> impl Iterator<Item = (u64, usize)> {
    let end = Instant::now() + ms(1000);
    let len = |id| [8, 8, 8, 3000, 8, 8, 20 * KIB, 100 * KIB][id as usize % 8];
    (0..).take_while(move |&id| id < 200 || Instant::now() < end).map(move |id| (id, len(id)))
}

fn echo_sleepily(w: &World) {
    let (b, _) = other::join(w, sleepy());
    testing::stop_ticks(&b);
    loop {
        let (status, bytes) = b.recv_vec(ECHO).unwrap();
        dawdle();
        b.send(status.source, ECHO, &bytes).unwrap();
    }
}

/// Makes round trips to a process that sleeps too. `wait` reads its request.
fn race(w: &World, builder: Builder, wait: impl Fn(&Endpoint, Request<Vec<u8>>)) {
    if other::role().is_some() {
        return echo_sleepily(w);
    }
    let (a, other) = (w.open(builder), Other::start(w, "echo"));
    let peer = other.meet(&a);
    testing::stop_ticks(&a);
    for (id, len) in rounds() {
        dawdle();
        // A blocking send is never held, and so starts no tick.
        a.send(peer, ECHO, &pattern(id, len)).unwrap();
        wait(&a, a.irecv(ECHO, vec![0; len]));
        assert_eq!(a.counters().messages_received, id + 2);
    }
    assert!(a.counters().shm_wake_ups > 0, "the peer never slept");
}

fn a_sleeping_wait_is_always_woken(w: &World) {
    race(w, sleepy(), |_, receive| _ = receive.wait().0.unwrap());
}

fn a_future_is_always_woken(w: &World) {
    race(w, sleepy(), |_, receive| block_on(async { _ = receive.await.0.unwrap() }));
}

fn the_event_descriptor_is_always_woken(w: &World) {
    race(w, sleepy(), |a, receive| {
        a.arm();
        while !receive.is_done() {
            let ready = poll(&mut [PollFd::new(a.event_fd(), PollFlags::POLLIN)], 45_000_u16);
            assert_eq!(ready, Ok(1), "a wake-up was lost");
            a.arm();
        }
        receive.wait().0.unwrap();
    });
}

fn the_progress_thread_is_always_woken(w: &World) {
    race(w, sleepy().progress_thread(true), |_, receive| {
        while !receive.is_done() {
            std::thread::sleep(Duration::from_micros(10));
        }
        receive.wait().0.unwrap();
    });
}

/// The race's two worst orders, which chance seldom finds on a busy machine.
fn a_frame_just_before_arming_is_found_and_hides_no_later_one(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    [&a, &b].into_iter().for_each(|node| testing::stop_ticks(node));
    // The last ticks pass.
    w.pass(ms(150));
    for awaited_is_first in [true, false] {
        // The receiver now watches the ring, so the next frame rings no bell.
        (0..10).for_each(|_| w.transfer(&a, &b, 8));
        w.idle(ms(50));
        let (peer, receive) = (a.peer(&b), b.irecv(1, vec![0; 8]));
        a.send(peer, if awaited_is_first { 1 } else { 2 }, &pattern(1, 8)).unwrap();
        b.arm();
        if !awaited_is_first {
            a.send(peer, 1, &pattern(1, 8)).unwrap();
        }
        w.only(&a, || receive.is_done());
        w.expect(receive, 1, 8);
    }
    // Only a tick would answer a goodbye.
    testing::crash(b.detach());
}

/// Several peers ring one bell, and more of them than stay watched.
fn gather(w: &World, builder: Builder) {
    if other::role().is_some() {
        return echo_sleepily(w);
    }
    let (a, others) = (w.open(builder), [(); 4].map(|()| Other::start(w, "echo")));
    let mut peers = others.each_ref().map(|other| other.meet(&a));
    testing::stop_ticks(&a);
    for (id, _) in rounds() {
        fastrand::shuffle(&mut peers);
        let asked = &peers[..fastrand::usize(1..=peers.len())];
        asked.iter().for_each(|&peer| a.send(peer, ECHO, &pattern(id, 8)).unwrap());
        asked.iter().for_each(|_| check(id, &a.recv_vec(ECHO).unwrap().1));
    }
}

fn a_sleeper_is_woken_by_each_of_several_peers(w: &World) {
    gather(w, sleepy());
}

fn a_poll_finds_the_frames_of_peers_that_come_and_go_quiet(w: &World) {
    gather(w, Endpoint::builder().spin_time(Duration::from_secs(3600)));
}

fn accesses_reach_a_target_that_is_computing(w: &World) {
    const LEN: usize = 300 * KIB;
    if other::role().is_some() {
        let (b, first) = other::join(w, Endpoint::builder());
        let (_region, key) = filled(&b, 0, LEN);
        testing::stop_ticks(&b);
        b.send(first, 1, &key.to_bytes()).unwrap();
        return other::compute();
    }
    for spin_time in [Duration::ZERO, Duration::from_secs(3600)] {
        let (a, other) = (w.open(Endpoint::builder().spin_time(spin_time)), Other::start(w, "own"));
        let peer = other.meet(&a);
        let key = RemoteKey::from_bytes(&a.recv_vec(1).unwrap().1).unwrap();
        testing::stop_ticks(&a);
        // The target's last tick passes.
        w.pass(ms(150));
        for (id, len) in (1..).zip([8, 5000, LEN].repeat(3)) {
            let (sent, mut found) = (pattern(id, len), vec![0; len]);
            a.put(peer, key.at(0), &sent).and_then(|()| a.flush(peer)).unwrap();
            a.get(peer, key.at(0), &mut found).unwrap();
            assert_same(&found, &sent);
            let earlier = a.atomic(peer, key.at(0), Atomic::FetchAdd(1)).unwrap();
            assert_eq!(earlier.to_ne_bytes(), sent[..8]);
        }
    }
}
