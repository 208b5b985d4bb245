//! Waiting on several endpoints at once, for something that only the caller can test.

use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::eventfd::EventFd;

use super::Endpoint;
use super::shared::{Listeners, Shared};
use super::yield_policy::{CROWDED_POLLS, YieldPolicy};
use crate::error::Result;
use crate::sync::{event_fd, hold};

/// The unit of `poll`'s timeout, and how long a thread naps that can get no descriptor to sleep on.
const NAP: Duration = Duration::from_millis(1);

/// Endpoints that threads wait on together, as a binding does whose queues several endpoints feed.
///
/// Any number of threads may wait on a set, and an endpoint may be in several sets. Each sleeper
/// has a wake-up of its own, so none can take another's.
#[derive(Default)]
pub struct WaitSet {
    /// The endpoints, and the longest of their spin times.
    members: Mutex<(Vec<Weak<Shared>>, Duration)>,
    sleepers: Mutex<Listeners>,
    /// For the caller's own event loop.
    event_fd: OnceLock<Arc<EventFd>>,
    yield_policy: YieldPolicy,
    /// Threads that race on it only move a yield.
    empty_polls: AtomicU32,
}

impl WaitSet {
    /// Adds an endpoint, until it closes.
    pub fn add(&self, endpoint: &Endpoint) {
        let spin_time = endpoint.shared.lock().core.settings().spin_time;
        let (member, (members, longest)) =
            (Arc::downgrade(&endpoint.shared), &mut *hold(&self.members));
        members.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&member));
        members.push(member);
        *longest = spin_time.max(*longest);
        self.wake();
    }

    /// Calls `poll` until it breaks or `timeout` has passed, and at least once.
    ///
    /// `poll` polls each endpoint, and then tests what is waited for. If that has not come, it
    /// continues with whether the polls found anything. Once they have found nothing for
    /// [`spin_time`](crate::Builder::spin_time), the thread sleeps until an operation ends or a
    /// message arrives on any of the endpoints, or until [`WaitSet::wake`].
    pub fn wait<T>(
        &self,
        timeout: Option<Duration>,
        mut poll: impl FnMut() -> ControlFlow<T, bool>,
    ) -> Option<T> {
        let (started, spin_time) = (Instant::now(), hold(&self.members).1);
        let mut busy_at = Duration::ZERO;
        loop {
            let now = started.elapsed();
            let bell = (now - busy_at >= spin_time)
                .then(|| event_fd().ok().map(Arc::new).inspect(|bell| self.listen(bell)));
            let is_busy = match poll() {
                ControlFlow::Break(value) => return Some(value),
                ControlFlow::Continue(is_busy) => is_busy,
            };
            let left = timeout.map(|timeout| timeout.saturating_sub(now));
            match bell {
                _ if left == Some(Duration::ZERO) => return None,
                Some(bell) if !is_busy => {
                    sleep(bell.as_deref(), left);
                    busy_at = started.elapsed();
                }
                _ if is_busy => busy_at = now,
                _ => {
                    self.count_poll(false, now - busy_at, spin_time.min(left.unwrap_or(spin_time)))
                }
            }
        }
    }

    /// Has every thread that sleeps in [`WaitSet::wait`], or is about to, call its `poll` again.
    /// Call it after changing what they test by any other means than polling.
    pub fn wake(&self) {
        hold(&self.sleepers).ring();
    }

    /// A descriptor for `epoll` or `poll`, which is made at the first call. See [`WaitSet::arm`].
    pub fn event_fd(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.own_fd()?.as_fd())
    }

    /// Makes [`WaitSet::event_fd`] unreadable until whatever would wake a sleeper in [`WaitSet::wait`].
    ///
    /// Call this, then poll and test what you wait for, and only then sleep on the descriptor.
    pub fn arm(&self) -> Result<()> {
        let fd = self.own_fd()?;
        let _ = fd.read();
        self.listen(fd);
        Ok(())
    }

    /// For a loop that polls and never waits. Call it after each poll, with no lock held. It yields
    /// the processor as a wait would: rarely, unless that lets others run.
    #[inline(always)]
    pub fn pace(&self, is_busy: bool) {
        self.count_poll(is_busy, Duration::ZERO, Duration::MAX);
    }

    #[inline(always)]
    fn count_poll(&self, is_busy: bool, idle: Duration, at_most: Duration) {
        let empty_polls = if is_busy { 0 } else { self.empty_polls.load(Relaxed) + 1 };
        self.empty_polls.store(empty_polls, Relaxed);
        if !is_busy && empty_polls.is_multiple_of(CROWDED_POLLS) {
            self.consider_yielding(empty_polls, idle, at_most);
        }
    }

    #[cold]
    fn consider_yielding(&self, empty_polls: u32, idle: Duration, at_most: Duration) {
        if self.yield_policy.should_yield(empty_polls, idle, at_most) {
            self.yield_policy.give_way();
            self.empty_polls.store(0, Relaxed);
        }
    }

    fn own_fd(&self) -> Result<&Arc<EventFd>> {
        let fresh = self.event_fd.get().is_none().then(event_fd).transpose()?;
        Ok(self.event_fd.get_or_init(|| fresh.expect("there was none").into()))
    }

    /// Has the next change make `bell` readable.
    fn listen(&self, bell: &Arc<EventFd>) {
        hold(&self.sleepers).add(bell);
        // Releasing an endpoint can run the caller's code, so the list is not held meanwhile.
        let members = hold(&self.members).0.clone();
        members.iter().filter_map(Weak::upgrade).for_each(|shared| shared.arm(bell));
    }
}

fn sleep(bell: Option<&EventFd>, limit: Option<Duration>) {
    let Some(bell) = bell else { return std::thread::sleep(NAP) };
    let limit = limit.map_or(PollTimeout::NONE, |limit| {
        limit.saturating_add(NAP).try_into().unwrap_or(PollTimeout::MAX)
    });
    let _ = nix::poll::poll(&mut [PollFd::new(bell.as_fd(), PollFlags::POLLIN)], limit);
}

impl std::fmt::Debug for WaitSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WaitSet").finish_non_exhaustive()
    }
}
