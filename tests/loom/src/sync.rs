//! Loom's locks and atomics, in the shapes that the library uses.

use std::time::Duration;

pub use loom::sync::{Mutex, MutexGuard};

pub fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

#[derive(Default)]
pub struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    /// It never times out, so a lost wake-up is a deadlock.
    pub fn wait_timeout_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        _: Duration,
        mut waits: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        while waits(&mut guard) {
            guard = self.0.wait(guard).unwrap();
        }
        guard
    }
}

pub mod atomic {
    pub use std::sync::atomic::{Ordering, compiler_fence};

    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};

    #[derive(Default)]
    pub struct AtomicU64(loom::sync::atomic::AtomicU64);

    impl AtomicU64 {
        /// # Safety
        /// `word` starts a line of a segment, and still holds the address that was put there.
        pub unsafe fn from_ptr<'a>(word: *mut u64) -> &'a Self {
            // SAFETY: that is the address of the line's atomic, which lasts as long as the segment.
            unsafe { &*word.cast::<*const Self>().read() }
        }

        /// Loom takes a `SeqCst` access for a merely acquiring or releasing one. The fence puts a
        /// load behind the thread's earlier stores, and leaves weaker loads as they are.
        pub fn load(&self, order: Ordering) -> u64 {
            if order == Ordering::SeqCst {
                fence(order);
            }
            self.0.load(order)
        }
    }

    impl std::ops::Deref for AtomicU64 {
        type Target = loom::sync::atomic::AtomicU64;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
}
