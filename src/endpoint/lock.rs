//! The lock that guards an endpoint. `tests/loom` compiles this file too.

use crate::sync::{FutexGuard, FutexMutex};

/// Pauses of a thread that finds the lock taken: a few microseconds.
const STAND_ASIDE: u32 = 256;

/// The standard mutex's checks for poisoning would be a tenth of a small send.
pub(super) struct Lock<T>(FutexMutex<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self(FutexMutex::new(value))
    }

    #[inline(always)]
    pub fn acquire(&self) -> FutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.acquire_later())
    }

    /// Two busy threads that took turns call by call would spend their time fetching the state
    /// from each other's caches. So the one that comes second lets the other make a run of calls.
    #[cold]
    fn acquire_later(&self) -> FutexGuard<'_, T> {
        (0..STAND_ASIDE).for_each(|_| std::hint::spin_loop());
        self.0.lock()
    }
}
