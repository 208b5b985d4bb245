//! What queues and counters share: the endpoints that reading one must drive, and waiting for those.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use verbline::{Endpoint, WaitSet};

use super::Object;
use super::domain::Domain;
use crate::boundary::{Result, given_mut};
use crate::failure::refuse;
use crate::sys::*;

/// An endpoint writes to its queues and a queue drives its endpoints. This stands for an endpoint's
/// engine, so that the queue can lie below it.
pub trait Source {
    /// Polls, and reports what has ended. Returns whether anything has.
    fn progress(&mut self) -> bool;
}

/// How a program may wait on a queue or a counter.
pub struct Waits {
    set: WaitSet,
    may_block: bool,
}

impl Waits {
    pub fn new(wait_object: fi_wait_obj) -> Result<Self> {
        if !matches!(wait_object, FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD | FI_WAIT_FD) {
            return Err(FI_ENOSYS);
        }
        Ok(Self { set: WaitSet::default(), may_block: wait_object != FI_WAIT_NONE })
    }

    fn set(&self) -> Result<&WaitSet> {
        self.may_block.then_some(&self.set).ok_or(FI_ENOSYS)
    }

    /// Tells sleeping threads that there is something new. Any thread may call it.
    #[inline(always)]
    pub fn wake(&self) {
        if self.may_block {
            self.set.wake();
        }
    }

    /// `timeout` is in milliseconds, and there is none if it is negative.
    pub fn wait<T>(
        &self,
        timeout: c_int,
        poll: impl FnMut() -> ControlFlow<T, bool>,
    ) -> Result<Option<T>> {
        Ok(self.set()?.wait(u64::try_from(timeout).ok().map(Duration::from_millis), poll))
    }

    #[inline(always)]
    pub fn pace(&self, is_busy: bool) {
        self.set.pace(is_busy);
    }

    pub fn arm(&self) -> Result {
        self.set()?.arm().map_err(refuse)
    }

    /// # Safety
    /// As for `fi_control`.
    pub unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result {
        let answer = match command as u32 {
            FI_GETWAIT => self.set()?.event_fd().map_err(refuse)?.as_raw_fd(),
            FI_GETWAITOBJ if self.may_block => FI_WAIT_FD as c_int,
            FI_GETWAITOBJ => FI_WAIT_NONE as c_int,
            _ => return Err(FI_ENOSYS),
        };
        // SAFETY: either command is given room for an integer.
        *unsafe { given_mut(argument.cast()) }? = answer;
        Ok(())
    }
}

pub struct Progress<E> {
    /// Used only inside `Domain::enter`. An endpoint takes itself out before it closes.
    sources: RefCell<Vec<NonNull<RefCell<E>>>>,
    pub waits: Waits,
    pub domain: Arc<Object<Domain>>,
}

impl<E> Progress<E> {
    pub fn new(domain: Arc<Object<Domain>>, wait_object: fi_wait_obj) -> Result<Self> {
        Ok(Self { sources: RefCell::default(), waits: Waits::new(wait_object)?, domain })
    }

    /// # Safety
    /// `source` stays where it is until [`Progress::remove`].
    pub unsafe fn add(&self, source: &RefCell<E>, core: &Endpoint) {
        self.remove(source);
        self.sources.borrow_mut().push(source.into());
        self.waits.set.add(core);
    }

    pub fn remove(&self, source: &RefCell<E>) {
        self.sources.borrow_mut().retain(|known| *known != source.into());
    }
}

impl<E: Source> Progress<E> {
    /// Polls each endpoint once, and then looks. Also says whether any was busy.
    #[inline(always)]
    fn drive<T>(&self, look: impl FnOnce() -> T) -> (T, bool) {
        let (_entered, mut is_busy) = (self.domain.enter(), false);
        // SAFETY: the list changes only inside the domain, and by no call that a poll makes.
        for source in unsafe { &*self.sources.as_ptr() } {
            // SAFETY: `add` was promised that these are alive.
            is_busy |= unsafe { source.as_ref() }.borrow_mut().progress();
        }
        (look(), is_busy)
    }

    /// For the calls that do not block. A software device needs the processor, and so do ranks that
    /// outnumber the cores, but an MPI never gives it up by itself. A program that is `taking`
    /// entries is not idle, though the endpoints may be.
    #[inline(always)]
    pub fn poll<T>(&self, look: impl FnOnce() -> T, taking: impl FnOnce(&T) -> bool) -> T {
        let (value, is_busy) = self.drive(look);
        self.waits.pace(is_busy || taking(&value));
        value
    }

    /// Drives the endpoints until `ready` has a value, or for `timeout` milliseconds if that is not negative.
    pub fn wait<T>(
        &self,
        timeout: c_int,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        self.waits.wait(timeout, || match self.drive(&mut ready) {
            (Some(value), _) => ControlFlow::Break(value),
            (None, is_busy) => ControlFlow::Continue(is_busy),
        })
    }

    /// Succeeds if the program may sleep on the descriptor, since nothing `has_news` for it.
    pub fn try_wait(&self, has_news: impl FnOnce() -> bool) -> Result {
        self.waits.arm()?;
        (self.drive(has_news) == (false, false)).then_some(()).ok_or(FI_EAGAIN)
    }
}
