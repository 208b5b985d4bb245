//! Threads that share an endpoint take its lock from each other, whatever barriers the kernel has.

use std::thread;

use nix::libc;

use crate::prelude::*;
use crate::seccomp;

pub const CASES: &[Case] = &[
    case!(threads_that_come_and_go_lose_no_message).local(),
    case!(threads_share_an_endpoint_where_membarrier_is_forbidden).local(),
    case!(threads_share_an_endpoint_after_membarrier_has_been_forbidden).local(),
];

/// Runs that are long enough for the lock to favour a thread, from more threads than it has seats.
fn take_turns(w: &World, meanwhile: impl FnOnce()) {
    const THREADS: u64 = 40;
    const RUN: u64 = 600;
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, before, a, b) = (a.peer(&b), b.counters().messages_received, &*a, &*b);
    let run = move |tag| {
        for id in 0..RUN {
            a.send(peer, tag, &pattern(id, 8)).unwrap();
            check(id, &b.recv_vec(tag).unwrap().1);
        }
    };
    run(0);
    meanwhile();
    thread::scope(|scope| (0..THREADS).for_each(|tag| drop(scope.spawn(move || run(tag)))));
    assert_eq!(b.counters().messages_received - before, (THREADS + 1) * RUN);
}

fn threads_that_come_and_go_lose_no_message(w: &World) {
    take_turns(w, || ());
}

fn threads_share_an_endpoint_where_membarrier_is_forbidden(w: &World) {
    if !w.is_child() {
        return drop(w.run_in_child(&[]));
    }
    seccomp::forbid(libc::SYS_membarrier);
    take_turns(w, || ());
}

fn threads_share_an_endpoint_after_membarrier_has_been_forbidden(w: &World) {
    if !w.is_child() {
        return drop(w.run_in_child(&[]));
    }
    take_turns(w, || seccomp::forbid(libc::SYS_membarrier));
}
