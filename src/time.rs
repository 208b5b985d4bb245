//! Points in time that a simulator can make up.

use std::ops::Add;
use std::time::Duration;

/// Nanoseconds since the clock's owner started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Time {
    /// Where any sum that is too large ends.
    pub const NEVER: Time = Time(u64::MAX);

    /// The time that is `span` earlier, or the start.
    pub fn before(self, span: Duration) -> Time {
        Time(self.0.saturating_sub((Time(0) + span).0))
    }

    /// The time from `earlier` to this one, or zero.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, later: Duration) -> Time {
        Time(self.0.saturating_add(u64::try_from(later.as_nanos()).unwrap_or(u64::MAX)))
    }
}
