//! Waiting: spin briefly, then yield, then sleep while the service thread watches the device.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::eventfd::EventFd;

use super::Endpoint;
use super::service::Runner;
use super::shared::{AbortOnPanic, Held, Locked, Shared, State};
use crate::device::{Device, Paths};
use crate::error::Result;
use crate::operations::OpId;
use crate::protocol::Core;
use crate::status::Status;
use crate::time::Time;

/// What should wake a sleeping waiter.
#[derive(Clone, Copy)]
pub(super) enum Interest<'a> {
    Ops(&'a dyn Fn(&mut State)),
    Anything,
}

impl Shared {
    /// Drives the endpoint until `ready` has a value or `timeout` has passed. It polls at least
    /// once, unless `ready` has a value from the start.
    #[inline]
    pub(super) fn wait<'a, T>(
        &'a self,
        mut state: Locked<'a>,
        timeout: Option<Duration>,
        interest: Interest<'_>,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let mut value = ready(&mut state);
        if value.is_none() {
            self.drive(state, timeout, interest, |state| {
                value = ready(state);
                value.is_some()
            });
        }
        value
    }

    /// Waits until the operation has ended or `timeout` has passed.
    #[inline(never)]
    fn await_op<'a>(
        &'a self,
        state: Locked<'a>,
        op: OpId,
        timeout: Option<Duration>,
    ) -> Locked<'a> {
        if state.core.ops().is_done(op) {
            return state;
        }
        let interest = Interest::Ops(&|state| state.core.ops_mut().watch(op));
        self.drive(state, timeout, interest, |state| state.core.ops().is_done(op))
    }

    /// Polls, and goes on until `ready` says so or `timeout` has passed.
    #[inline]
    fn drive<'a>(
        &'a self,
        mut state: Locked<'a>,
        timeout: Option<Duration>,
        interest: Interest<'_>,
        mut ready: impl FnMut(&mut State) -> bool,
    ) -> Locked<'a> {
        let is_brief = self.yield_policy.polls() == 0 || timeout == Some(Duration::ZERO);
        let spin_time = if is_brief { Duration::ZERO } else { state.core.settings().spin_time };
        let at_most = spin_time.min(timeout.unwrap_or(Duration::MAX));
        let (mut deadline, mut idle_since, mut empty_polls) = (None, None, 0);
        loop {
            let polls = if is_brief { 1 } else { self.yield_policy.polls() };
            let mut idle = true;
            for poll in 1..=polls {
                let busy;
                (state, busy) = self.progress(state);
                if ready(&mut state) {
                    return state;
                }
                idle &= !busy;
                // Handlers can take any time.
                if poll == polls || busy && timeout.is_some() && state.inbox.has_handlers() {
                    break;
                }
                drop(state);
                state = self.lock();
                // Another thread may have closed the endpoint, and then it must not be polled.
                if state.stopped {
                    ready(&mut state);
                    return state;
                }
            }
            if timeout == Some(Duration::ZERO) {
                return state;
            }
            let now = state.core.device().now();
            if timeout.is_some_and(|timeout| now >= *deadline.get_or_insert(now + timeout)) {
                return state;
            }
            idle_since = idle.then(|| idle_since.unwrap_or(now));
            let idle_for = idle_since.map(|since| now.since(since));
            if idle_for.is_some_and(|time| time >= spin_time) {
                state = self.sleep(state, interest, deadline);
            } else {
                drop(state);
                empty_polls = if idle { empty_polls + polls } else { 0 };
                if idle_for
                    .is_some_and(|time| self.yield_policy.should_yield(empty_polls, time, at_most))
                {
                    self.yield_policy.give_way();
                    empty_polls = 0;
                }
                state = self.lock();
            }
            if ready(&mut state) {
                return state;
            }
        }
    }

    /// Polls once, runs handlers, and says whether anything happened.
    #[inline(always)]
    pub(super) fn progress<'a>(&'a self, mut state: Locked<'a>) -> (Locked<'a>, bool) {
        let busy = state.core.progress();
        if busy {
            state.wake_watchers();
        }
        let (state, ran) = self.run_any_handlers(state);
        (state, busy || ran)
    }

    #[inline(always)]
    pub(super) fn run_any_handlers<'a>(&'a self, state: Locked<'a>) -> (Locked<'a>, bool) {
        if state.has_active_work() { self.run_handlers(state) } else { (state, false) }
    }

    pub(super) fn now(&self) -> Time {
        self.lock().core.device().now()
    }

    /// [`Shared::wait`] with no timeout.
    #[inline]
    pub(super) fn wait_for<'a, T>(
        &'a self,
        state: Locked<'a>,
        interest: Interest<'_>,
        ready: impl FnMut(&mut State) -> Option<T>,
    ) -> T {
        self.wait(state, None, interest, ready).expect("only a timeout ends a wait early")
    }

    /// Waits for an operation and collects it. Its memory may be borrowed, so not even a panic
    /// gets past here while the device can reach it.
    #[inline(always)]
    pub(super) fn complete(&self, start: impl FnOnce(&mut State) -> OpId) -> Result<Status> {
        let guard = AbortOnPanic(self);
        let (op, status) = self.with(
            #[inline(always)]
            |state| {
                let op = start(state);
                if !state.core.ops().is_done(op) && !state.may_need_wake_ups() {
                    state.core.progress();
                }
                (op, state.core.ops_mut().collect_success(op))
            },
        );
        let outcome = status.map_or_else(|| self.await_outcome(op), Ok);
        std::mem::forget(guard);
        outcome
    }

    /// Waits until the operation has ended or `timeout` has passed, and says whether it has ended.
    #[inline(never)]
    pub(super) fn await_end(&self, op: OpId, timeout: Option<Duration>) -> bool {
        let spins = timeout != Some(Duration::ZERO);
        spins && self.spin(|core| core.ops().is_done(op).then_some(())).is_some()
            || self.await_op(self.lock(), op, timeout).core.ops().is_done(op)
    }

    /// Waits until the operation has ended, and collects it.
    #[inline(never)]
    pub(super) fn await_outcome(&self, op: OpId) -> Result<Status> {
        if let Some(outcome) = self.spin(|core| core.ops_mut().collect(op)) {
            return outcome;
        }
        let mut state = self.lock();
        let _waker = state.unwatch(op);
        // The lock is released first, since dropping a waker runs the caller's code.
        let outcome = self.await_op(state, op, None).core.ops_mut().collect(op);
        outcome.expect("only a timeout ends a wait early")
    }

    /// The first polls of a wait, in which most end. Anything unusual is left to [`Shared::drive`].
    #[inline(always)]
    fn spin<T>(&self, ready: impl Fn(&mut Core<Paths>) -> Option<T>) -> Option<T> {
        (0..self.yield_policy.polls()).find_map(
            #[inline(always)]
            |_| {
                self.with(|state| match ready(&mut state.core) {
                    Some(value) => Some(Some(value)),
                    None if state.stopped || state.futures > 0 || state.has_active_work() => {
                        Some(None)
                    }
                    None => state.core.progress().then(|| ready(&mut state.core))?.map(Some),
                })
            },
        )?
    }

    /// Has the next change make `fd` readable, and the service thread move data until then.
    pub(super) fn arm(&self, fd: &Arc<EventFd>) {
        let mut state = self.lock();
        if !state.stopped {
            state.arm_fd(fd);
            state.core.watch_device();
        }
    }

    /// Sleeps until something may have changed. Returns at once if it has already.
    #[cold]
    fn sleep<'a>(
        &'a self,
        mut state: Locked<'a>,
        interest: Interest<'_>,
        deadline: Option<Time>,
    ) -> Locked<'a> {
        state.core.device_mut().arm();
        let (mut state, busy) = self.progress(state);
        if busy {
            return state;
        }
        state.wake_watchers();
        let curious = match interest {
            Interest::Ops(watch) => {
                watch(&mut state);
                state.inbox.has_handlers()
            }
            Interest::Anything => true,
        };
        state.add_sleeper(curious);
        match &self.runner {
            Runner::Thread(_) => {
                let left = deadline
                    .map_or(Duration::MAX, |deadline| deadline.since(state.core.device().now()));
                self.alarm.doze(state, left);
            }
            Runner::Simulated(scheduler) => {
                drop(state);
                scheduler.idle(deadline);
            }
        }
        let mut state = self.lock();
        state.remove_sleeper(curious);
        state
    }
}

impl Endpoint {
    /// Polls the device once, sends what was held and runs handlers. Returns whether anything happened.
    pub fn progress(&self) -> bool {
        #[cold]
        fn run_handlers<'a>(shared: &'a Shared, state: Held<'a>) -> bool {
            shared.run_any_handlers(shared.resume(state)).1
        }
        let mut is_busy = false;
        let polled = self.shared.try_with(
            #[inline(always)]
            |state| {
                is_busy = state.core.progress();
                (!state.may_need_wake_ups()).then_some(())
            },
        );
        polled.is_err_and(|state| run_handlers(&self.shared, state)) || is_busy
    }

    /// A descriptor for `epoll` or `poll`. See [`Endpoint::arm`].
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.shared.event_fd.as_fd()
    }

    /// Makes [`Endpoint::event_fd`] unreadable until the next operation ends or message arrives.
    ///
    /// Call this, then test what you wait for, and only then sleep on the descriptor. The service
    /// thread moves the data meanwhile.
    pub fn arm(&self) {
        let _ = self.shared.event_fd.read();
        self.shared.arm(&self.shared.event_fd);
    }
}
