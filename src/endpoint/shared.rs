//! The endpoint's one lock, and the duties of whoever releases it.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::panic::catch_unwind;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use nix::sys::eventfd::EventFd;
use slotmap::{SecondaryMap, SlotMap};

use super::active::Inbox;
use super::counter::{CounterId, Tally};
use super::raw::Completion;
use super::service::{Runner, event_fd};
use crate::device::Paths;
use crate::error::Result;
use crate::fork::Origin;
use crate::protocol::{Core, OpId};

pub(crate) struct Shared {
    state: Mutex<State>,
    pub(super) woken: Condvar,
    pub(super) runner: Runner,
    pub(super) origin: Origin,
    /// For the caller's own event loop.
    pub(super) event_fd: EventFd,
}

pub(crate) struct State {
    pub core: Core<Paths>,
    pub(super) watchers: SecondaryMap<OpId, Watcher>,
    pub(super) completions: VecDeque<Completion>,
    pub(super) tallies: SlotMap<CounterId, Tally>,
    pub(super) inbox: Inbox,
    /// Threads asleep in a wait, and those of them that any news should wake.
    pub(super) sleepers: usize,
    pub(super) curious_sleepers: usize,
    /// Pending futures, and the wakers to run once the lock is released.
    pub(super) futures: usize,
    wakers: Vec<Waker>,
    /// Whether the next news must make the event descriptor readable.
    pub(super) fd_armed: bool,
    pub(super) stopped: bool,
    #[cfg(feature = "__testing")]
    pub paused: bool,
}

/// Who cares that an operation has ended, apart from sleeping threads.
pub(super) enum Watcher {
    /// It goes to [`Endpoint::poll`](super::Endpoint::poll) with this word.
    Raw(u64),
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
            watchers: SecondaryMap::new(),
            completions: VecDeque::new(),
            tallies: SlotMap::with_key(),
            inbox: Inbox::default(),
            sleepers: 0,
            curious_sleepers: 0,
            futures: 0,
            wakers: Vec::new(),
            fd_armed: false,
            stopped: false,
            #[cfg(feature = "__testing")]
            paused: false,
        };
        Ok(Self {
            state: Mutex::new(state),
            woken: Condvar::new(),
            runner,
            origin: Origin::here(),
            event_fd: event_fd()?,
        })
    }

    #[inline(always)]
    pub fn lock(&self) -> Locked<'_> {
        Locked {
            shared: self,
            state: Some(self.state.lock().unwrap_or_else(PoisonError::into_inner)),
        }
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
        self.watchers.remove(op).inspect(|_| self.futures -= 1)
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

/// The lock, held. Releasing it tells everyone concerned what has happened.
pub(crate) struct Locked<'a> {
    shared: &'a Shared,
    /// Taken only to release or to sleep.
    pub(super) state: Option<MutexGuard<'a, State>>,
}

impl Locked<'_> {
    #[inline(always)]
    pub(super) fn spread_news(&mut self) {
        if std::mem::take(&mut self.core.news)
            && (self.curious_sleepers > 0 || self.fd_armed || !self.core.finished.is_empty())
        {
            self.tell_watchers();
        }
        if self.core.take_service_request() {
            self.shared.runner.kick();
        }
    }

    #[inline(never)]
    fn tell_watchers(&mut self) {
        let mut wake_threads = self.curious_sleepers > 0;
        while let Some(op) = self.core.finished.pop_front() {
            match self.watchers.remove(op) {
                Some(Watcher::Raw(user)) => {
                    let completion =
                        self.core.collect(op).map(|result| Completion { user, result });
                    self.completions.extend(completion);
                }
                Some(Watcher::Abandoned { counter, .. }) => {
                    if let (Some(result), Some(tally)) =
                        (self.core.collect(op), counter.and_then(|id| self.tallies.get_mut(id)))
                    {
                        tally.add(result);
                    }
                }
                Some(Watcher::Reply(buffer)) => {
                    if let Some(Err(error)) = self.core.collect(op) {
                        log::warn!("a reply was dropped: {error}");
                    }
                    self.inbox.recycle(buffer);
                }
                Some(Watcher::Future(waker)) => {
                    self.futures -= 1;
                    self.wakers.push(waker);
                    wake_threads = true;
                }
                None => wake_threads = true,
            }
        }
        if wake_threads && self.sleepers > 0 {
            self.shared.woken.notify_all();
        }
        if std::mem::take(&mut self.fd_armed) {
            let _ = self.shared.event_fd.write(1);
        }
    }

    /// Whether releasing the lock would run wakers.
    pub(super) fn has_wakers(&self) -> bool {
        !self.wakers.is_empty()
    }

    /// Wakers are the caller's code and may use the endpoint, so they run outside the lock.
    #[cold]
    fn release_and_wake(&mut self) {
        let wakers: smallvec::SmallVec<[Waker; 16]> = self.wakers.drain(..).collect();
        self.state = None;
        // One that panics has said so, and must not cost the others their wake-up.
        wakers.into_iter().for_each(|waker| _ = catch_unwind(|| waker.wake()));
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.spread_news();
        if self.has_wakers() {
            self.release_and_wake();
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.state.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("the lock is held")
    }
}
