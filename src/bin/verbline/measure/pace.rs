//! When a stream ends. A clock read costs as much as a small message, so many share one.

use std::time::{Duration, Instant};

use super::noise::Marks;
use crate::plan::Limit;
use crate::terminal;

/// The most that is sent between two clock reads, unless one message is larger.
const STEP_MESSAGES: usize = 256;
const STEP_BYTES: usize = 1 << 20;

pub struct Pace {
    limit: Limit,
    start: Instant,
    step: u64,
    /// Messages up to this count need no new look at the clock.
    allowed: u64,
    /// Messages that the progress line knows of.
    counted: u64,
    elapsed: Duration,
    pub marks: Marks,
}

impl Pace {
    pub fn new(limit: Limit, size: usize, start: Instant) -> Self {
        let step = (STEP_BYTES / size.max(1)).clamp(1, STEP_MESSAGES) as u64;
        Self {
            limit,
            start,
            step,
            allowed: 0,
            counted: 0,
            elapsed: Duration::ZERO,
            marks: Marks::new(),
        }
    }

    /// How many messages may follow those `sent` before it must be asked again. The first always may.
    #[inline]
    pub fn allowance(&mut self, sent: u64) -> u64 {
        if sent >= self.allowed {
            self.look(sent);
        }
        self.allowed.saturating_sub(sent)
    }

    /// The time since the start, as of the last look.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    #[inline(never)]
    fn look(&mut self, sent: u64) {
        self.elapsed = self.start.elapsed();
        if sent > self.counted {
            terminal::count(sent - std::mem::replace(&mut self.counted, sent));
            self.marks.offer(sent, self.elapsed);
        }
        self.allowed = match self.limit {
            _ if sent > 0 && terminal::is_interrupted() => sent,
            Limit::Iterations(count) => count.min(sent + self.step),
            limit if limit.allows_more(sent, self.elapsed) => sent + self.step,
            Limit::Duration(_) => sent,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(limit: Limit, size: usize) -> u64 {
        let mut pace = Pace::new(limit, size, Instant::now());
        (0..).find(|&sent| pace.allowance(sent) == 0).unwrap()
    }

    #[test]
    fn a_count_is_kept_exactly_across_steps() {
        for count in [1, 255, 256, 257, 1000] {
            assert_eq!(messages(Limit::Iterations(count), 8), count);
        }
    }

    #[test]
    fn a_time_is_overrun_by_one_step_at_most() {
        let overrun = |size| messages(Limit::Duration(Duration::ZERO), size);
        assert_eq!([0, 8, 256 << 10, 8 << 20].map(overrun), [256, 256, 4, 1]);
    }
}
