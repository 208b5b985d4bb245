//! The service thread. It sleeps until a connection event, a timer or an armed completion queue
//! wakes it, and runs no handler of the caller's.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::EventFd;
use nix::sys::signal::SigSet;

use super::shared::{AbortOnPanic, Shared, State};
use crate::device::Device;
use crate::error::DeviceError;
use crate::sync::event_fd;
use crate::time::Time;

/// Who runs the service.
pub(super) enum Runner {
    /// A thread, which this descriptor wakes.
    Thread(EventFd),
    #[cfg(feature = "__testing")]
    Simulated(Arc<dyn Scheduler>),
}

impl Runner {
    pub fn thread() -> Result<Self, DeviceError> {
        event_fd().map(Self::Thread)
    }

    #[inline]
    pub fn is_simulated(&self) -> bool {
        !matches!(self, Self::Thread(_))
    }

    #[cold]
    pub fn kick(&self) {
        match self {
            Self::Thread(kick) => drop(kick.write(1)),
            #[cfg(feature = "__testing")]
            Self::Simulated(scheduler) => scheduler.kick(),
        }
    }
}

impl State {
    /// One turn of the service. Returns when the next is due.
    fn serve(&mut self, unprompted: bool) -> Option<Time> {
        #[cfg(feature = "__testing")]
        if self.paused {
            return Some(self.core.device().now() + std::time::Duration::from_millis(1));
        }
        let next = self.core.service(unprompted);
        if self.needs_wake_ups() {
            self.core.watch_device();
        }
        // The future that was woken to run them may not be polled for a long time.
        if self.futures > 0 {
            self.signal_handlers();
        }
        shrink!(self.watchers);
        next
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
    #[allow(irrefutable_let_patterns)]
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

#[cfg(feature = "__testing")]
pub(crate) use self::simulated::{Scheduler, Service};

/// The same service, run by a simulator in place of a thread.
#[cfg(feature = "__testing")]
mod simulated {
    use std::sync::{Arc, Weak};

    use super::{Runner, Shared, Time};
    use crate::device::rdma::Rdma;
    use crate::device::sim::SimAdapter;
    use crate::device::{Listening, Paths};
    use crate::{Builder, Endpoint, Result};

    pub(crate) trait Scheduler: Send + Sync {
        /// The service must run soon. The endpoint's lock may be held.
        fn kick(&self);
        /// A wait has nothing to do: advance the simulation by a step, not past `until`.
        fn idle(&self, until: Option<Time>);
    }

    #[derive(Clone)]
    pub(crate) struct Service(Weak<Shared>);

    impl Service {
        /// Runs one turn and returns when the next is due, or `None` once the endpoint is closed.
        pub fn turn(&self) -> Option<Time> {
            let shared = self.0.upgrade()?;
            let mut state = shared.lock();
            (!state.stopped).then(|| state.serve(false).unwrap_or(Time::NEVER))
        }
    }

    impl Builder {
        pub(crate) fn open_simulated(
            self,
            adapter: SimAdapter,
            seed: u64,
            scheduler: Arc<dyn Scheduler>,
        ) -> Result<(Endpoint, Service)> {
            let settings = self.simulated_settings()?;
            let (device, sockets) = Rdma::open(Box::new(adapter), self.listen, &settings)?;
            let endpoint = self.assemble(
                Paths::simulated(device),
                Listening { sockets, local: None },
                settings,
                seed,
                Runner::Simulated(scheduler),
            )?;
            let service = Service(Arc::downgrade(&endpoint.shared));
            Ok((endpoint, service))
        }
    }
}
