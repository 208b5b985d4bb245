//! The endpoint's one lock, and the duties of whoever releases it.

use std::ops::{Deref, DerefMut};
use std::panic::catch_unwind;
use std::sync::{Condvar, Mutex};
use std::task::Waker;
use std::time::Duration;

use nix::sys::eventfd::EventFd;
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::active::Inbox;
use super::counter::{CounterId, Tally};
use super::crowding::Crowding;
use super::service::Runner;
use crate::device::Paths;
use crate::error::Result;
use crate::fork::Origin;
use crate::protocol::{Core, OpId};
use crate::sync::{event_fd, hold};

/// Pauses of a thread that finds the lock taken: a few microseconds.
const STAND_ASIDE: u32 = 256;

pub(crate) struct Shared {
    /// The standard mutex's checks for poisoning would be a tenth of a small send.
    state: rustix_futex_sync::Mutex<State>,
    /// Counts the calls to wake sleeping threads.
    alarms: Mutex<u64>,
    woken: Condvar,
    /// Those to run once the lock is released.
    wakers: Mutex<Vec<Waker>>,
    pub(super) runner: Runner,
    pub(super) crowding: Crowding,
    pub(super) origin: Origin,
    /// For the caller's own event loop.
    pub(super) event_fd: EventFd,
}

type StateGuard<'a> = rustix_futex_sync::MutexGuard<'a, State>;

pub(crate) struct State {
    pub core: Core<Paths>,
    pub(super) watchers: FxHashMap<OpId, Watcher>,
    pub(super) tallies: SlotMap<CounterId, Tally>,
    pub(super) inbox: Inbox,
    /// Threads asleep in a wait, and those of them that any news should wake.
    pub(super) sleepers: usize,
    pub(super) curious_sleepers: usize,
    /// Pending futures.
    pub(super) futures: usize,
    /// Whether the next news must make the event descriptor readable.
    pub(super) fd_armed: bool,
    pub(super) stopped: bool,
    #[cfg(feature = "__testing")]
    pub paused: bool,
}

/// Who cares that an operation has ended, apart from sleeping threads.
pub(super) enum Watcher {
    Future(Waker),
    /// Its request was given up. The buffer must last until now.
    Abandoned {
        _buffer: Box<dyn Send>,
        counter: Option<CounterId>,
    },
    /// A handler's reply, with its bytes.
    Reply(Vec<u8>),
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
            futures: 0,
            fd_armed: false,
            stopped: false,
            #[cfg(feature = "__testing")]
            paused: false,
        };
        Ok(Self {
            state: rustix_futex_sync::Mutex::new(state),
            alarms: Mutex::default(),
            woken: Condvar::new(),
            wakers: Mutex::default(),
            runner,
            crowding: Crowding::default(),
            origin: Origin::here(),
            event_fd: event_fd()?,
        })
    }

    #[inline(always)]
    fn acquire(&self) -> StateGuard<'_> {
        self.state.try_lock().unwrap_or_else(|| self.acquire_later())
    }

    /// Two busy threads that took turns call by call would spend their time fetching the state
    /// from each other's caches. So the one that comes second lets the other make a run of calls.
    #[cold]
    fn acquire_later(&self) -> StateGuard<'_> {
        (0..STAND_ASIDE).for_each(|_| std::hint::spin_loop());
        self.state.lock()
    }

    #[inline(always)]
    pub fn lock(&self) -> Locked<'_> {
        Locked { state: self.acquire(), released: Released { shared: self, has_wakers: false } }
    }

    /// Runs `action` under the lock. Unlike dropping a [`Locked`], the release is always inlined.
    #[inline(always)]
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        Quiet { state: self.acquire(), shared: self }.then(action)
    }

    /// Runs `action`, which makes no news, under the lock.
    #[inline(always)]
    pub(super) fn quietly<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        action(&mut self.acquire())
    }

    /// Does the same, but keeps the lock if `action` has no value.
    #[inline(always)]
    pub(super) fn try_quietly<T>(
        &self,
        action: impl FnOnce(&mut State) -> Option<T>,
    ) -> Result<T, Quiet<'_>> {
        let mut state = self.acquire();
        action(&mut state).ok_or(Quiet { state, shared: self })
    }

    pub(super) fn wake_sleepers(&self) {
        *hold(&self.alarms) += 1;
        self.woken.notify_all();
    }

    /// Releases the lock until [`Shared::wake_sleepers`] or `timeout`.
    pub(super) fn doze(&self, state: Locked<'_>, timeout: Duration) {
        let seen = *hold(&self.alarms);
        drop(state);
        drop(self.woken.wait_timeout_while(hold(&self.alarms), timeout, |alarms| *alarms == seen));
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
        self.core.watch(op);
        self.futures += usize::from(matches!(watcher, Watcher::Future(_)));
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

    /// Whether someone relies on the service thread to move data.
    pub(super) fn needs_wake_ups(&self) -> bool {
        self.sleepers > 0
            || self.futures > 0
            || self.fd_armed
            || self.core.settings.progress_thread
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

/// The lock, held, with no news made yet.
pub(super) struct Quiet<'a> {
    state: StateGuard<'a>,
    shared: &'a Shared,
}

impl Quiet<'_> {
    /// Runs `action`, releases the lock, and tells everyone concerned what has happened.
    #[inline(always)]
    pub fn then<T>(self, action: impl FnOnce(&mut State) -> T) -> T {
        let Self { mut state, shared } = self;
        let value = action(&mut state);
        let has_wakers = state.has_news_to_spread() && state.tell_watchers(shared);
        drop(state);
        if has_wakers || crate::notes::any() {
            shared.run_wakers();
        }
        value
    }
}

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
    pub(super) fn spread_news(&mut self) {
        if self.state.has_news_to_spread() {
            self.released.has_wakers |= self.state.tell_watchers(self.released.shared);
        }
    }
}

impl State {
    /// While nobody is listening, `core.news` is left as it is.
    #[inline(always)]
    fn has_news_to_spread(&mut self) -> bool {
        (self.curious_sleepers | self.futures | self.core.finished.len()) != 0
            || self.fd_armed
            || *self.core.service_due()
    }

    /// Returns whether it left wakers to run.
    #[inline(never)]
    fn tell_watchers(&mut self, shared: &Shared) -> bool {
        if std::mem::take(self.core.service_due()) {
            shared.runner.kick();
        }
        if !std::mem::take(&mut self.core.news) && self.core.finished.is_empty() {
            return false;
        }
        let (mut wake_threads, mut has_wakers) = (self.curious_sleepers > 0, false);
        while let Some(op) = self.core.finished.pop_front() {
            match self.watchers.remove(&op) {
                Some(Watcher::Abandoned { counter, .. }) => {
                    if let (Some(result), Some(tally)) =
                        (self.core.collect(op), counter.and_then(|id| self.tallies.get_mut(id)))
                    {
                        tally.add(result);
                    }
                }
                Some(Watcher::Reply(buffer)) => {
                    if let Some(Err(error)) = self.core.collect(op) {
                        note!(Warn, "a reply was dropped: {error}");
                    }
                    self.inbox.recycle(buffer);
                }
                Some(Watcher::Future(waker)) => {
                    self.futures -= 1;
                    hold(&shared.wakers).push(waker);
                    (wake_threads, has_wakers) = (true, true);
                }
                None => wake_threads = true,
            }
        }
        // Awaiting is waiting, so one of the futures runs the handlers.
        if self.futures > 0 && self.has_handlers_to_run() {
            let future = self.watchers.extract_if(|_, it| matches!(it, Watcher::Future(_))).next();
            if let Some((_, Watcher::Future(waker))) = future {
                self.futures -= 1;
                hold(&shared.wakers).push(waker);
                has_wakers = true;
            }
        }
        if wake_threads && self.sleepers > 0 {
            shared.wake_sleepers();
        }
        if std::mem::take(&mut self.fd_armed) {
            let _ = shared.event_fd.write(1);
        }
        has_wakers
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.spread_news();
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
