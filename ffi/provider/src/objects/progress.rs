//! What queues and counters share: the endpoints that reading one must drive, and the threads
//! that sleep on it.
//!
//! An endpoint writes to its queues and a queue drives its endpoints. `E` stands for the endpoint's
//! engine, so that the queue can lie below it.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::ptr::NonNull;

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::boundary::Result;
use crate::sys::*;

/// Whether a queue or counter with this wait object offers the calls that block.
pub fn may_block(wait_object: fi_wait_obj) -> Result<bool> {
    match wait_object {
        FI_WAIT_NONE => Ok(false),
        FI_WAIT_UNSPEC | FI_WAIT_YIELD => Ok(true),
        _ => Err(FI_ENOSYS),
    }
}

/// Used only inside `Domain::enter`, apart from [`Progress::ring`].
pub struct Progress<E> {
    /// An endpoint takes itself out before it closes.
    endpoints: RefCell<Vec<NonNull<RefCell<E>>>>,
    pub idle: Cell<u32>,
    pub sleepers: Cell<usize>,
    /// Present if waiting is allowed.
    pub bell: Option<EventFd>,
}

impl<E> Progress<E> {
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
    pub unsafe fn add(&self, endpoint: &RefCell<E>) {
        self.remove(endpoint);
        self.endpoints.borrow_mut().push(endpoint.into());
    }

    pub fn remove(&self, endpoint: &RefCell<E>) {
        self.endpoints.borrow_mut().retain(|known| *known != endpoint.into());
        self.wake();
    }

    #[inline(always)]
    pub fn each(&self, mut visit: impl FnMut(&RefCell<E>)) {
        for endpoint in self.endpoints.borrow().iter() {
            // SAFETY: `add` was promised that these are alive.
            visit(unsafe { endpoint.as_ref() });
        }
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
}
