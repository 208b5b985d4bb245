//! Telling a forked child from the process that made an endpoint, without a system call.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which this value was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static HOOK: Once = Once::new();
        // SAFETY: the handler only adds to an atomic, which is allowed after a fork.
        HOOK.call_once(|| _ = unsafe { nix::libc::pthread_atfork(None, None, Some(in_child)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this is a child of that process. It shares the parent's queue pairs and regions and
    /// may have inherited a held lock, so it must leave all of them alone.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}
