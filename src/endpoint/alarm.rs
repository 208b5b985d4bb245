//! Where threads sleep once they have released the endpoint's lock. `tests/loom` compiles this file too.

use std::time::Duration;

use crate::sync::{Condvar, Mutex, hold};

#[derive(Default)]
pub(super) struct Alarm {
    /// Counts the calls to wake sleeping threads.
    calls: Mutex<u64>,
    woken: Condvar,
}

impl Alarm {
    pub fn wake_sleepers(&self) {
        *hold(&self.calls) += 1;
        self.woken.notify_all();
    }

    /// Releases `lock` until [`Alarm::wake_sleepers`] or `timeout`. The count is read first, so
    /// whoever takes the lock next cannot call too early.
    pub fn doze<Guard>(&self, lock: Guard, timeout: Duration) {
        let seen = *hold(&self.calls);
        drop(lock);
        drop(self.woken.wait_timeout_while(hold(&self.calls), timeout, |calls| *calls == seen));
    }
}
