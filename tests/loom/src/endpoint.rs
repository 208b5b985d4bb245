//! The endpoint's lock, and the alarm that threads sleep on.

#[path = "../../../src/endpoint/alarm.rs"]
mod alarm;
#[path = "../../../src/endpoint/lock.rs"]
mod lock;

use std::sync::Arc;
use std::time::Duration;

use loom::cell::Cell;
use loom::thread;

use self::alarm::Alarm;
use self::lock::{Load, Lock};
use crate::check;
use crate::sync::{Mutex, hold};

#[derive(Default)]
struct State {
    ended: usize,
    sleepers: usize,
}

/// Loom checks that each use of it comes after the last.
type Turns = Cell<usize>;

impl Load for Turns {
    fn is_streaming(&mut self) -> Option<bool> {
        None
    }
}

/// Any lock will do for the alarm.
struct Shared {
    state: Mutex<State>,
    alarm: Alarm,
}

impl Shared {
    fn new() -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), alarm: Alarm::default() })
    }

    /// The steps of `Shared::sleep`.
    fn wait_for(&self, ended: usize) {
        let mut state = hold(&self.state);
        while state.ended < ended {
            state.sleepers += 1;
            self.alarm.doze(state, Duration::MAX);
            state = hold(&self.state);
            state.sleepers -= 1;
        }
    }

    /// The steps of `State::tell_watchers`.
    fn end_one(&self) {
        let mut state = hold(&self.state);
        state.ended += 1;
        if state.sleepers > 0 {
            self.alarm.wake_sleepers();
        }
    }

    fn spawn(self: &Arc<Self>, run: fn(&Self)) -> thread::JoinHandle<()> {
        let shared = self.clone();
        thread::spawn(move || run(&shared))
    }
}

fn take_turn(lock: &Lock<Turns>) {
    let turns = lock.acquire();
    turns.set(turns.get() + 1);
}

/// The first thread has taken `before` turns when the second starts, and then each takes its own.
fn check_turns(before: usize, first: usize, second: usize) {
    check(move || {
        let lock = Arc::new(Lock::new(Turns::new(0)));
        (0..before).for_each(|_| take_turn(&lock));
        let theirs = lock.clone();
        let other = thread::spawn(move || (0..second).for_each(|_| take_turn(&theirs)));
        (0..first).for_each(|_| take_turn(&lock));
        other.join().unwrap();
        assert_eq!(lock.acquire().get(), before + first + second);
    });
}

#[test]
fn threads_that_are_not_favoured_have_the_lock_alone() {
    check_turns(0, 1, 1);
}

#[test]
fn the_favour_is_not_withdrawn_while_it_is_used() {
    check_turns(2, 2, 1);
}

#[test]
fn a_thread_that_has_lost_the_favour_cannot_unseat_the_next() {
    check_turns(2, 1, 3);
}

#[test]
fn a_sleeper_that_is_woken_early_is_woken_again() {
    check(|| {
        let shared = Shared::new();
        let sleeper = shared.spawn(|shared| shared.wait_for(2));
        shared.end_one();
        shared.end_one();
        sleeper.join().unwrap();
    });
}

#[test]
fn one_call_wakes_every_sleeper() {
    check(|| {
        let shared = Shared::new();
        let sleepers = [(); 2].map(|()| shared.spawn(|shared| shared.wait_for(1)));
        shared.end_one();
        sleepers.into_iter().for_each(|sleeper| sleeper.join().unwrap());
    });
}
