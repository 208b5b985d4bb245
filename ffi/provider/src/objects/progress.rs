//! What queues and counters share: reading one drives the endpoints that are bound to it, and
//! waiting on one polls and then sleeps.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};
use smallvec::SmallVec;

use super::domain::Domain;
use super::endpoint::Ep;
use crate::boundary::Result;
use crate::sys::*;

/// Polls that find nothing before one yields. A software device needs the processor, and so do
/// ranks that outnumber the cores, but an MPI never gives it up by itself.
const IDLE_POLLS: u32 = 64;
/// How long a wait polls before it sleeps.
const SPIN_TIME: Duration = Duration::from_millis(1);

/// Whether a queue or counter with this wait object offers the calls that block.
pub fn may_block(wait_object: fi_wait_obj) -> Result<bool> {
    match wait_object {
        FI_WAIT_NONE => Ok(false),
        FI_WAIT_UNSPEC | FI_WAIT_YIELD => Ok(true),
        _ => Err(FI_ENOSYS),
    }
}

/// Used only inside [`Domain::enter`], apart from [`Progress::ring`].
pub struct Progress {
    /// An endpoint takes itself out before it closes.
    endpoints: RefCell<Vec<NonNull<Ep>>>,
    idle: Cell<u32>,
    sleepers: Cell<usize>,
    /// Present if waiting is allowed.
    bell: Option<EventFd>,
}

impl Progress {
    pub fn new(wait_object: fi_wait_obj) -> Result<Self> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let bell = may_block(wait_object)?
            .then(|| EventFd::from_flags(flags))
            .transpose()
            .map_err(|errno| errno as c_int)?;
        Ok(Self { endpoints: RefCell::default(), idle: Cell::new(0), sleepers: Cell::new(0), bell })
    }

    /// # Safety
    /// `endpoint` stays where it is until [`Progress::remove`].
    pub unsafe fn add(&self, endpoint: &Ep) {
        self.remove(endpoint);
        self.endpoints.borrow_mut().push(endpoint.into());
    }

    pub fn remove(&self, endpoint: &Ep) {
        self.endpoints.borrow_mut().retain(|known| *known != endpoint.into());
        self.wake();
    }

    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(&Ep)) {
        for endpoint in self.endpoints.borrow().iter() {
            // SAFETY: `add` was promised that these are alive.
            visit(unsafe { endpoint.as_ref() });
        }
    }

    /// Polls each endpoint once. Returns whether the caller should yield, once it has left the domain.
    #[inline(always)]
    pub fn drive(&self) -> bool {
        let mut busy = false;
        self.each(
            #[inline(always)]
            |endpoint| busy |= endpoint.engine.borrow_mut().progress(),
        );
        let idle = if busy { 0 } else { self.idle.get() + 1 };
        self.idle.set(idle % IDLE_POLLS);
        idle == IDLE_POLLS
    }

    /// Tells sleeping threads that there is something new.
    #[inline(always)]
    pub fn wake(&self) {
        if self.sleepers.get() > 0 {
            self.ring();
        }
    }

    /// Ends the current sleep, or else the next. Any thread may call it.
    #[cold]
    pub fn ring(&self) {
        self.bell.iter().for_each(|bell| _ = bell.write(1));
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
                self.each(|endpoint| descriptors.push(endpoint.engine.borrow().arm()));
            }
            let should_yield = self.drive();
            // A busy endpoint may have more completions than one poll takes.
            let busy = !should_yield && self.idle.get() == 0;
            if sleepy && busy {
                // Arming has cleared the descriptor that other threads sleep on, whichever queue or
                // counter they wait for, and this thread may leave before it has taken the rest.
                self.each(|endpoint| endpoint.engine.borrow().reports.each_source(Self::wake));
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

fn sleep(descriptors: &[RawFd], limit: Option<Duration>) {
    let mut watched: SmallVec<[_; 4]> = descriptors
        .iter()
        .map(|&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 })
        .collect();
    let timeout = limit.map_or(-1, |limit| limit.as_micros().div_ceil(1000) as c_int);
    // SAFETY: the list is as long as it is said to be. An endpoint that closes meanwhile rings the bell.
    unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, timeout) };
}
