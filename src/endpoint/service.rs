//! The service thread. It sleeps until a connection event, a timer or an armed completion queue
//! wakes it, and runs no handler of the caller's.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::EventFd;
use nix::sys::signal::SigSet;

use super::shared::{AbortOnPanic, Shared, State};
use super::yield_policy::YieldPolicy;
use crate::device::Device;
use crate::error::DeviceError;
use crate::sync::event_fd;
use crate::time::Time;

/// Who runs the service.
pub(super) enum Runner {
    /// A thread, which this descriptor wakes.
    Thread(EventFd),
    /// Every build has this, so that tests wait by the same code as users.
    #[cfg_attr(not(feature = "__testing"), expect(dead_code))]
    Simulated(Arc<dyn Scheduler>),
}

/// What a simulator offers in place of a thread.
pub trait Scheduler: Send + Sync {
    /// The service must run soon. The endpoint's lock may be held.
    fn kick(&self);
    /// A wait has nothing to do: advance the simulation by a step, not past `until`.
    fn idle(&self, until: Option<Time>);
}

impl Runner {
    pub fn thread() -> Result<Self, DeviceError> {
        event_fd().map(Self::Thread)
    }

    pub fn yield_policy(&self) -> YieldPolicy {
        match self {
            Self::Thread(_) => YieldPolicy::default(),
            // Only a sleep moves a simulation on.
            Self::Simulated(_) => YieldPolicy::without_spinning(),
        }
    }

    #[cold]
    pub fn kick(&self) {
        match self {
            Self::Thread(kick) => drop(kick.write(1)),
            Self::Simulated(scheduler) => scheduler.kick(),
        }
    }
}

impl State {
    /// One turn of the service. Returns when the next is due.
    pub(super) fn serve(&mut self, unprompted: bool) -> Option<Time> {
        if self.paused {
            return Some(self.core.device().now() + std::time::Duration::from_millis(1));
        }
        let mut next = self.core.service(unprompted);
        if self.needs_wake_ups() {
            self.core.watch_device();
        } else {
            next = next.into_iter().chain(self.core.watch_for_hurried()).min();
        }
        // The future that was woken to run them may not be polled for a long time.
        if self.futures > 0 {
            self.signal_handlers();
        }
        let deadline = self.waiters.next_deadline();
        if deadline.is_some_and(|due| due <= self.core.device().now()) {
            self.core.ops_mut().signal();
        }
        shrink!(self.watchers);
        next.into_iter().chain(deadline).min()
    }
}

pub(super) fn spawn(
    shared: Arc<Shared>,
    devices: Vec<OwnedFd>,
) -> Result<JoinHandle<()>, DeviceError> {
    let spawned = thread::Builder::new().name("verbline".into()).spawn(move || {
        // Without the service no deadline passes and no sleeper wakes.
        let guard = AbortOnPanic(&shared);
        run(&shared, &devices);
        std::mem::forget(guard);
    });
    spawned.map_err(|error| DeviceError::io("start the service thread", &error))
}

fn run(shared: &Shared, devices: &[OwnedFd]) {
    // Signals are for the program's own threads.
    let _ = SigSet::all().thread_block();
    let Runner::Thread(kick) = &shared.runner else { return };
    let fds = [kick.as_fd()].into_iter().chain(devices.iter().map(AsFd::as_fd));
    let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let mut unprompted = false;
    loop {
        let mut state = shared.lock();
        if state.stopped {
            return;
        }
        let timeout =
            state.serve(unprompted).map(|next| next.since(state.core.device().now()).into());
        let stall = state.core.take_stall_report();
        drop(state);
        if let Some(report) = stall {
            crate::say(format_args!("verbline: {report}"));
        }
        unprompted = ppoll(&mut fds, timeout, None) == Ok(0);
        if fds[0].any() == Some(true) {
            let _ = kick.read();
        }
    }
}
