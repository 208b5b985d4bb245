//! Locks and wake-ups, as every part makes them.
//!
//! The files that `tests/loom` compiles take their locks and atomics from here, and get loom's there.

use std::os::fd::OwnedFd;
use std::sync::PoisonError;
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard, atomic};

use nix::sys::epoll::{Epoll, EpollCreateFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::error::DeviceError;

/// Locks a mutex whose data no panic can leave half changed.
pub(crate) fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An eventfd that never blocks.
pub(crate) fn event_fd() -> Result<EventFd, DeviceError> {
    EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
        .map_err(|errno| DeviceError::system("create an eventfd", errno))
}

pub(crate) fn epoll() -> Result<Epoll, DeviceError> {
    Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
        .map_err(|errno| DeviceError::system("create an epoll set", errno))
}

/// A descriptor that is readable when one in `epoll` is, for another thread to sleep on.
pub(crate) fn wake_fd(epoll: &Epoll) -> Result<OwnedFd, DeviceError> {
    epoll.0.try_clone().map_err(|error| DeviceError::io("duplicate a descriptor", &error))
}
