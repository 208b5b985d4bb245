//! Reading a queue or a counter polls the engines that are bound to it. Waiting polls, then sleeps.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Engine;
use crate::boundary::Result;
use crate::objects::domain::Domain;
use crate::objects::progress::Progress;
use crate::sys::*;

/// Polls that find nothing before one yields. A software device needs the processor, and so do
/// ranks that outnumber the cores, but an MPI never gives it up by itself.
const IDLE_POLLS: u32 = 64;
/// How long a wait polls before it sleeps.
const SPIN_TIME: Duration = Duration::from_millis(1);

impl Progress<Engine> {
    /// Polls each endpoint once. Returns whether the caller should yield, once it has left the domain.
    #[inline(always)]
    pub fn drive(&self) -> bool {
        let mut busy = false;
        self.each(
            #[inline(always)]
            |engine| busy |= engine.borrow_mut().progress(),
        );
        let idle = if busy { 0 } else { self.idle.get() + 1 };
        self.idle.set(idle % IDLE_POLLS);
        idle == IDLE_POLLS
    }

    /// Drives the endpoints until `ready` has a value, or for `timeout` milliseconds if that is not negative.
    pub fn wait<T>(
        &self,
        domain: &Domain,
        timeout: c_int,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        let bell = self.bell.as_ref().ok_or(FI_ENOSYS)?;
        let mut awake_since = Instant::now();
        let deadline =
            u64::try_from(timeout).ok().map(|ms| awake_since + Duration::from_millis(ms));
        loop {
            let entered = domain.enter();
            let now = Instant::now();
            let sleepy = now - awake_since >= SPIN_TIME;
            let mut descriptors = SmallVec::<[RawFd; 4]>::new();
            if sleepy {
                descriptors.push(bell.as_raw_fd());
                self.each(|engine| descriptors.push(engine.borrow().arm()));
            }
            let should_yield = self.drive();
            // A busy endpoint may have more completions than one poll takes.
            let busy = !should_yield && self.idle.get() == 0;
            if sleepy && busy {
                // Arming has cleared the descriptor that other threads sleep on, whichever queue or
                // counter they wait for, and this thread may leave before it has taken the rest.
                self.each(|engine| engine.borrow().reports.each_source(Self::wake));
            }
            if let Some(value) = ready() {
                return Ok(Some(value));
            }
            if deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(None);
            }
            if busy {
                awake_since = now;
            } else if sleepy {
                self.sleepers.set(self.sleepers.get() + 1);
                drop(entered);
                sleep(&descriptors, deadline.map(|deadline| deadline - now));
                let _entered = domain.enter();
                self.sleepers.set(self.sleepers.get() - 1);
                // The bell stays readable until every sleeper has heard it.
                if self.sleepers.get() == 0 {
                    let _ = bell.read();
                }
                awake_since = Instant::now();
            } else if should_yield {
                drop(entered);
                std::thread::yield_now();
            }
        }
    }
}

impl Engine {
    /// Returns a descriptor that becomes readable when there is something to poll for.
    fn arm(&self) -> RawFd {
        self.core.arm();
        self.core.event_fd().as_raw_fd()
    }
}

fn sleep(descriptors: &[RawFd], limit: Option<Duration>) {
    let mut watched: SmallVec<[_; 4]> = descriptors
        .iter()
        .map(|&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 })
        .collect();
    let timeout = limit.map_or(-1, |limit| limit.as_micros().div_ceil(1000) as c_int);
    // SAFETY: the list is as long as it is said to be. An endpoint that closes meanwhile rings the bell.
    unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, timeout) };
}
