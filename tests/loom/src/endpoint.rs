//! The endpoint's lock, and the alarm that threads sleep on.

#[path = "../../../src/endpoint/alarm.rs"]
mod alarm;
#[path = "../../../src/endpoint/lock.rs"]
mod lock;

use std::sync::Arc;
use std::time::Duration;

use loom::thread;

use self::alarm::Alarm;
use self::lock::{Load, Lock};
use crate::check;

#[derive(Default)]
struct State {
    ended: usize,
    sleepers: usize,
}

impl Load for State {
    fn is_streaming(&mut self) -> Option<bool> {
        None
    }
}

struct Shared {
    state: Lock<State>,
    alarm: Alarm,
}

impl Shared {
    fn new() -> Arc<Self> {
        Arc::new(Self { state: Lock::new(State::default()), alarm: Alarm::default() })
    }

    /// The steps of `Shared::sleep`.
    fn wait_for(&self, ended: usize) {
        let mut state = self.state.acquire();
        while state.ended < ended {
            state.sleepers += 1;
            self.alarm.doze(state, Duration::MAX);
            state = self.state.acquire();
            state.sleepers -= 1;
        }
    }

    /// The steps of `State::tell_watchers`.
    fn end_one(&self) {
        let mut state = self.state.acquire();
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

#[test]
fn a_thread_that_stands_aside_gets_the_lock_and_has_it_alone() {
    fn add_slowly(shared: &Shared) {
        let mut state = shared.state.acquire();
        let before = state.ended;
        // Loom changes threads only at its own operations, such as this one.
        shared.alarm.wake_sleepers();
        state.ended = before + 1;
    }
    check(|| {
        let shared = Shared::new();
        let others = [shared.spawn(add_slowly), shared.spawn(add_slowly)];
        add_slowly(&shared);
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(shared.state.acquire().ended, 3);
    });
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
