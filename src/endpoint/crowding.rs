//! When a waiter gives up its processor.
//!
//! A software device needs that processor, and so do ranks that outnumber the cores. But if nobody
//! does, a yield is a system call during which an answer goes unnoticed. So waiters yield early
//! only while the kernel reports that their yields let someone else run.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::resource::{UsageWho, getrusage};

/// Polls between two looks at the clock, and between two early yields.
const POLLS: u32 = 64;
const CROWDED_POLLS: u32 = 16;
/// Empty polls before any other yield. They outlast a round trip on a fabric several times.
const LONELY_POLLS: u32 = 1024;
/// One early yield in this many is checked, since that takes two more system calls.
const CHECKED: u32 = 8;
/// The early yields that a check earns if someone ran, so they go on while half the checks do.
const EARNED: u32 = 2 * CHECKED;
const MOST_EARNED: u32 = 4 * EARNED;

#[derive(Default)]
pub(super) struct Crowding {
    /// Threads that race on it only move a yield.
    early_yields: AtomicU32,
}

impl Crowding {
    /// The polls that a waiter makes before it thinks again.
    #[inline(always)]
    pub fn polls(&self) -> u32 {
        if self.early_yields.load(Relaxed) > 0 { CROWDED_POLLS } else { POLLS }
    }

    /// Whether to yield, after so many empty polls in a row.
    pub fn should_yield(&self, empty_polls: u32) -> bool {
        self.early_yields.load(Relaxed) > 0 || empty_polls >= LONELY_POLLS
    }

    pub fn give_way(&self) {
        let left = self.early_yields.load(Relaxed).saturating_sub(1);
        let before = left.is_multiple_of(CHECKED).then(switches);
        std::thread::yield_now();
        let was_taken = before.is_some_and(|before| switches() != before);
        let earned = if was_taken { EARNED } else { 0 };
        self.early_yields.store(MOST_EARNED.min(left + earned), Relaxed);
    }
}

/// How often this thread has lost its processor while it could have run.
fn switches() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.involuntary_context_switches())
}
