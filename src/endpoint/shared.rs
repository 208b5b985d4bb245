//! The endpoint's one lock, and the duties of whoever releases it.

use std::ops::{Deref, DerefMut};
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use nix::sys::eventfd::EventFd;
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::active::Inbox;
use super::alarm::Alarm;
use super::counter::{CounterId, Tally};
use super::lock::{Guard, Load, Lock};
use super::service::Runner;
use super::takers::drop_under_lock;
use super::waiters::Waiters;
use super::yield_policy::YieldPolicy;
use crate::device::Paths;
use crate::error::Result;
use crate::fork::Origin;
use crate::operations::OpId;
use crate::protocol::Core;
use crate::sync::{event_fd, hold};

/// Operations for each poll that make a stream, and how many of both it takes to tell.
const STREAM: u64 = 4;
const SAMPLE: u64 = 256;

pub(crate) struct Shared {
    state: Lock<State>,
    pub(super) alarm: Alarm,
    /// Those to run once the lock is released.
    wakers: Mutex<Vec<Waker>>,
    pub(super) runner: Runner,
    pub(super) yield_policy: YieldPolicy,
    pub(super) origin: Origin,
    /// For the caller's own event loop.
    pub(super) event_fd: Arc<EventFd>,
}

type StateGuard<'a> = Guard<'a, State>;

pub(crate) struct State {
    pub core: Core<Paths>,
    pub(super) watchers: FxHashMap<OpId, Watcher>,
    pub(super) tallies: SlotMap<CounterId, Tally>,
    pub(super) inbox: Inbox,
    /// Threads asleep in a wait, and those of them that any change should wake.
    pub(super) sleepers: usize,
    curious_sleepers: usize,
    pub(super) waiters: Waiters,
    /// Pending futures, among the watchers and the waiters.
    pub(super) futures: usize,
    listeners: Listeners,
    /// The count of changes that they have been told of.
    told: u64,
    /// The operations that had ended, and the polls made, when the lock last judged the load.
    at_verdict: (u64, u64),
    pub(super) stopped: bool,
    /// Counts of the `Arc` that requests have left for later ones, which saves each two atomic
    /// instructions. None is left once it has stopped.
    pub(super) spare_references: usize,
    /// Whether a test holds the service back. Only the service reads it.
    pub paused: bool,
}

/// Who cares that an operation has ended, apart from sleeping threads.
pub(super) enum Watcher {
    Future(Waker),
    /// Its request was given up. The buffer must last until now.
    Abandoned {
        buffer: Box<dyn Send>,
        counter: Option<CounterId>,
    },
    /// A handler's reply or an injected message, with its bytes.
    Copy(Vec<u8>),
}

/// Descriptors that the next change must make readable.
#[derive(Default)]
pub(super) struct Listeners(Vec<Weak<EventFd>>);

impl Listeners {
    pub fn add(&mut self, fd: &Arc<EventFd>) {
        self.0.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(fd));
        self.0.push(Arc::downgrade(fd));
    }

    fn any(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn ring(&mut self) {
        self.0.drain(..).filter_map(|fd| fd.upgrade()).for_each(|fd| _ = fd.write(1));
    }
}

impl Load for State {
    /// In questions and answers, or beside a thread that polls in vain, a poll ends an operation or none.
    fn is_streaming(&mut self) -> Option<bool> {
        let now = (self.core.ops().ended(), self.core.polls());
        let (ended, polls) = (now.0 - self.at_verdict.0, now.1 - self.at_verdict.1);
        (ended + polls >= SAMPLE).then(|| {
            self.at_verdict = now;
            ended > STREAM * polls
        })
    }
}

impl Shared {
    pub(super) fn new(core: Core<Paths>, runner: Runner) -> Result<Self> {
        let state = State {
            core,
            watchers: FxHashMap::default(),
            tallies: SlotMap::with_key(),
            inbox: Inbox::default(),
            sleepers: 0,
            curious_sleepers: 0,
            waiters: Waiters::default(),
            futures: 0,
            listeners: Listeners::default(),
            told: 0,
            at_verdict: (0, 0),
            stopped: false,
            spare_references: 0,
            paused: false,
        };
        Ok(Self {
            state: Lock::new(state),
            alarm: Alarm::default(),
            wakers: Mutex::default(),
            yield_policy: runner.yield_policy(),
            runner,
            origin: Origin::here(),
            event_fd: event_fd()?.into(),
        })
    }

    #[inline(always)]
    pub fn lock(&self) -> Locked<'_> {
        self.resume(Held(self.state.acquire()))
    }

    /// Runs `action` under the lock, and then wakes whoever needs a wake-up.
    #[inline(always)]
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.acquire();
        let value = action(&mut state);
        self.release(state);
        value
    }

    /// Does the same, but keeps the lock if `action` has no value.
    #[inline(always)]
    pub(super) fn try_with<T>(
        &self,
        action: impl FnOnce(&mut State) -> Option<T>,
    ) -> Result<T, Held<'_>> {
        let mut state = self.state.acquire();
        match action(&mut state) {
            Some(value) => {
                self.release(state);
                Ok(value)
            }
            None => Err(Held(state)),
        }
    }

    /// For an `action` that ends no operation and takes in no message, so that nobody needs a wake-up.
    #[inline(always)]
    pub(super) fn quietly<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        action(&mut self.state.acquire())
    }

    #[inline(always)]
    fn release(&self, state: StateGuard<'_>) {
        #[cold]
        fn release_and_wake<'a>(shared: &'a Shared, state: StateGuard<'a>) {
            drop(shared.resume(Held(state)));
        }
        if state.may_need_wake_ups() {
            release_and_wake(self, state);
        }
    }

    #[inline(always)]
    pub(super) fn resume<'a>(&'a self, Held(state): Held<'a>) -> Locked<'a> {
        Locked { state, released: Released { shared: self, has_wakers: false } }
    }

    /// Wakers and the logger are the caller's code and may use the endpoint, so they run outside the lock.
    #[cold]
    fn run_wakers(&self) {
        crate::notes::flush();
        let wakers: smallvec::SmallVec<[Waker; 16]> = hold(&self.wakers).drain(..).collect();
        // One that panics has said so, and must not cost the others their wake-up.
        wakers.into_iter().for_each(|waker| _ = catch_unwind(|| waker.wake()));
    }
}

impl State {
    /// The operation must have no watcher.
    pub(super) fn watch(&mut self, op: OpId, watcher: Watcher) {
        self.core.ops_mut().watch(op);
        self.futures += usize::from(matches!(watcher, Watcher::Future(_)));
        self.stay_alert();
        self.watchers.insert(op, watcher);
    }

    /// Takes back a future's waker. Drop it outside the lock.
    #[inline]
    pub(super) fn unwatch(&mut self, op: OpId) -> Option<Watcher> {
        if self.futures == 0 {
            return None;
        }
        self.watchers.remove(&op).inspect(|_| self.futures -= 1)
    }

    /// Hot paths test one flag, which must be up while anyone listens or handlers have work.
    pub(super) fn stay_alert(&mut self) {
        if self.curious_sleepers + self.futures > 0
            || self.listeners.any()
            || self.has_active_work()
        {
            self.core.ops_mut().alert();
        }
    }

    /// A thread falls asleep, which any later change should wake if it is `curious`.
    pub(super) fn add_sleeper(&mut self, curious: bool) {
        (self.sleepers, self.curious_sleepers) =
            (self.sleepers + 1, self.curious_sleepers + usize::from(curious));
        self.told = self.core.ops().changes();
        self.stay_alert();
    }

    pub(super) fn remove_sleeper(&mut self, curious: bool) {
        (self.sleepers, self.curious_sleepers) =
            (self.sleepers - 1, self.curious_sleepers - usize::from(curious));
    }

    /// Has the next change make `fd` readable.
    pub(super) fn arm_fd(&mut self, fd: &Arc<EventFd>) {
        self.listeners.add(fd);
        self.told = self.core.ops().changes();
        self.stay_alert();
    }

    /// Has one of the futures woken if there are handlers to run.
    pub(super) fn signal_handlers(&mut self) {
        if self.has_handlers_to_run() {
            self.core.ops_mut().signal();
        }
    }

    /// Whether someone relies on the service thread to move data.
    pub(super) fn needs_wake_ups(&self) -> bool {
        self.sleepers > 0
            || self.futures > 0
            || self.listeners.any()
            || self.core.settings().progress_thread
            || self.core.is_unsettled()
    }
}

/// Ends every operation if it is dropped, which only a panic may do. Forget it otherwise.
pub(super) struct AbortOnPanic<'a>(pub &'a Shared);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        self.0.lock().core.abort();
    }
}

/// The lock, for [`Shared::resume`].
#[must_use]
pub(super) struct Held<'a>(StateGuard<'a>);

/// The lock, held. Releasing it tells everyone concerned what has happened.
pub(crate) struct Locked<'a> {
    state: StateGuard<'a>,
    /// Fields are dropped in order, so this one is dropped outside the lock.
    released: Released<'a>,
}

struct Released<'a> {
    shared: &'a Shared,
    has_wakers: bool,
}

impl Locked<'_> {
    #[inline(always)]
    pub(super) fn wake_watchers(&mut self) {
        if self.state.may_need_wake_ups() {
            self.released.has_wakers |= self.state.tell_watchers(self.released.shared);
        }
    }
}

impl State {
    #[inline(always)]
    pub(super) fn may_need_wake_ups(&self) -> bool {
        self.core.ops().is_urgent()
    }

    /// Returns whether it left wakers to run.
    #[inline(never)]
    fn tell_watchers(&mut self, shared: &Shared) -> bool {
        self.core.ops_mut().take_urgency();
        self.stay_alert();
        let ops = self.core.ops_mut();
        if ops.take_service_wish() {
            shared.runner.kick();
        }
        if std::mem::replace(&mut self.told, ops.changes()) == ops.changes() && !ops.has_finished()
        {
            return false;
        }
        let (mut wake_threads, mut has_wakers) = (self.curious_sleepers > 0, false);
        let mut wake = |waker| {
            hold(&shared.wakers).push(waker);
            has_wakers = true;
        };
        while let Some(op) = self.core.ops_mut().next_finished() {
            match self.watchers.remove(&op) {
                Some(Watcher::Abandoned { buffer, counter }) => {
                    if let (Some(result), Some(tally)) = (
                        self.core.ops_mut().collect(op),
                        counter.and_then(|id| self.tallies.get_mut(id)),
                    ) {
                        tally.add(result);
                    }
                    drop_under_lock(buffer).into_iter().for_each(&mut wake);
                }
                Some(Watcher::Copy(buffer)) => {
                    if let Some(Err(error)) = self.core.ops_mut().collect(op) {
                        note!(Warn, "a reply or an injected message was dropped: {error}");
                    }
                    self.core.recycle(buffer);
                }
                Some(Watcher::Future(waker)) => {
                    self.futures -= 1;
                    wake(waker);
                    wake_threads = true;
                }
                None => wake_threads = true,
            }
        }
        // Awaiting is waiting, so one of the futures runs the handlers.
        let mut needs_runner = self.futures > 0 && self.has_handlers_to_run();
        if needs_runner {
            let future = self.watchers.extract_if(|_, it| matches!(it, Watcher::Future(_))).next();
            if let Some((_, Watcher::Future(waker))) = future {
                self.futures -= 1;
                wake(waker);
                needs_runner = false;
            }
        }
        if self.has_waiters() {
            self.wake_waiters(needs_runner, wake);
        }
        if wake_threads && self.sleepers > 0 {
            shared.alarm.wake_sleepers();
        }
        self.listeners.ring();
        has_wakers
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.wake_watchers();
    }
}

impl Drop for Released<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_wakers || crate::notes::any() {
            self.shared.run_wakers();
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
