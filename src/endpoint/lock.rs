//! The lock that guards an endpoint. `tests/loom` compiles this file too.
//!
//! Two busy threads that took turns call by call would spend their time fetching the state from each
//! other's caches. So the one that comes second lets the other make a run of calls.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sync::{FutexGuard, FutexMutex};

/// Pauses of a thread that finds the lock taken: a few microseconds.
const STAND_ASIDE: u32 = 256;
/// It naps instead while the endpoint streams, since a turn must then outlast the move between caches.
const NAP: Duration = Duration::from_micros(100);

pub(super) trait Load {
    /// Whether operations have lately been ending in bulk, so that rate matters more than latency.
    /// `None` if too little has happened since the last answer.
    fn is_streaming(&mut self) -> Option<bool>;
}

pub(super) struct Lock<T> {
    /// The standard mutex's checks for poisoning would be a tenth of a small send.
    mutex: FutexMutex<T>,
    is_streaming: AtomicBool,
}

impl<T: Load> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { mutex: FutexMutex::new(value), is_streaming: AtomicBool::new(false) }
    }

    #[inline(always)]
    pub fn acquire(&self) -> FutexGuard<'_, T> {
        self.mutex.try_lock().unwrap_or_else(|| self.acquire_later())
    }

    #[cold]
    fn acquire_later(&self) -> FutexGuard<'_, T> {
        if self.is_streaming.load(Relaxed) {
            std::thread::sleep(NAP);
        } else {
            (0..STAND_ASIDE).for_each(|_| std::hint::spin_loop());
        }
        let mut guard = self.mutex.lock();
        if let Some(is_streaming) = guard.is_streaming() {
            self.is_streaming.store(is_streaming, Relaxed);
        }
        guard
    }
}
