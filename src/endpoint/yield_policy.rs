//! When a waiter gives up its processor.
//!
//! A software device needs that processor, and so do ranks that outnumber the cores. But if nobody
//! does, a yield is a system call during which an answer goes unnoticed. So waiters yield early
//! only while the kernel reports that their yields let someone else run.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};

/// Polls between two looks at the clock, and between two early yields.
const POLLS: u32 = 64;
pub(super) const CROWDED_POLLS: u32 = 16;
/// Empty polls before any other yield. They outlast a round trip on a fabric several times.
const LONELY_POLLS: u32 = 1024;
/// Where polls are slow, a wait would be asleep or over by then, and would never find out.
const LONELY_TIME: Duration = Duration::from_micros(500);
/// One early yield in this many is checked, since that takes two more system calls.
const CHECKED: u32 = 8;
/// The early yields that a check earns if someone ran, so they go on while half the checks do.
const EARNED: u32 = 2 * CHECKED;
const MOST_EARNED: u32 = 4 * EARNED;

pub(super) struct YieldPolicy {
    /// Threads that race on it only move a yield.
    early_yields: AtomicU32,
    /// The polls of a round while yields are not early.
    polls: u32,
}

impl Default for YieldPolicy {
    fn default() -> Self {
        Self { early_yields: AtomicU32::new(0), polls: POLLS }
    }
}

impl YieldPolicy {
    /// A waiter sleeps as soon as a poll finds nothing, and so never yields.
    pub fn without_spinning() -> Self {
        Self { polls: 0, ..Self::default() }
    }

    /// The polls that a waiter makes before it thinks again, or 0 if it must not spin.
    #[inline(always)]
    pub fn polls(&self) -> u32 {
        if self.early_yields.load(Relaxed) > 0 { CROWDED_POLLS } else { self.polls }
    }

    /// Whether to yield after `empty_polls` in a row, in a wait that has been `idle` for so long and
    /// that polls for `at_most`.
    pub fn should_yield(&self, empty_polls: u32, idle: Duration, at_most: Duration) -> bool {
        self.early_yields.load(Relaxed) > 0
            || empty_polls >= LONELY_POLLS
            || idle >= LONELY_TIME
            || at_most <= 2 * LONELY_TIME
    }

    pub fn give_way(&self) {
        self.account(|checks| {
            let before = checks.then(switches);
            std::thread::yield_now();
            before.is_some_and(|before| switches() != before)
        });
    }

    /// `yield_now` is told whether to check, and returns whether it saw that someone ran.
    fn account(&self, yield_now: impl FnOnce(bool) -> bool) {
        let left = self.early_yields.load(Relaxed).saturating_sub(1);
        let earned = if yield_now(left.is_multiple_of(CHECKED)) { EARNED } else { 0 };
        self.early_yields.store(MOST_EARNED.min(left + earned), Relaxed);
    }
}

/// How often this thread has lost its processor while it could have run.
fn switches() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.involuntary_context_switches())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yields_after(yield_policy: &YieldPolicy, empty_polls: u32) -> bool {
        yield_policy.should_yield(empty_polls, Duration::ZERO, Duration::MAX)
    }

    #[test]
    fn a_waiter_with_a_core_to_itself_yields_late() {
        let yield_policy = YieldPolicy::default();
        yield_policy.account(|_| false);
        assert!(
            !yields_after(&yield_policy, LONELY_POLLS - 1)
                && yields_after(&yield_policy, LONELY_POLLS)
        );
    }

    #[test]
    fn a_slow_or_short_wait_yields_before_it_ends() {
        let (yield_policy, millisecond) = (YieldPolicy::default(), Duration::from_millis(1));
        assert!(yield_policy.should_yield(POLLS, millisecond, 2 * millisecond));
        assert!(yield_policy.should_yield(POLLS, Duration::ZERO, millisecond));
        assert!(!yield_policy.should_yield(POLLS, Duration::ZERO, 2 * millisecond));
    }

    #[test]
    fn yields_are_early_while_others_run_and_not_for_long_after() {
        let (yield_policy, mut checked) = (YieldPolicy::default(), 0);
        for _ in 0..100 * CHECKED {
            yield_policy.account(|checks| {
                checked += u32::from(checks);
                checks
            });
            assert!(yields_after(&yield_policy, yield_policy.polls()));
        }
        assert_eq!(checked, 100);
        (0..MOST_EARNED).for_each(|_| yield_policy.account(|_| false));
        assert!(!yields_after(&yield_policy, yield_policy.polls()));
    }
}
