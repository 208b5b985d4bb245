//! The library's counters by name, so that two ends can exchange and add them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use verbline::Counters;

/// The counters that give a present amount and not a running total.
const LEVELS: [&str; 4] = ["unexpected_bytes", "cache_entries", "receive_buffers", "pinned_bytes"];

#[derive(Default, Serialize, Deserialize)]
pub struct Tally(BTreeMap<String, u64>);

impl Tally {
    /// What happened between two snapshots. A server must not charge a client for earlier ones.
    pub fn between(before: &Counters, after: &Counters) -> Self {
        let change = |((name, before), (_, after)): ((&str, u64), (&str, u64))| {
            (name.into(), if LEVELS.contains(&name) { after } else { after.saturating_sub(before) })
        };
        Self(before.iter().zip(after.iter()).map(change).collect())
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Adds the other end's figures to this end's counters.
    pub fn plus(&self, ours: &Counters) -> Self {
        let sum = |(name, value): (&str, u64)| (name.into(), value.saturating_add(self.get(name)));
        Self(ours.iter().map(sum).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_are_differences_and_levels_are_not() {
        let (mut before, mut after) = (Counters::default(), Counters::default());
        (before.frames_sent, after.frames_sent) = (10, 17);
        (before.pinned_bytes, after.pinned_bytes) = (4096, 8192);
        let Tally(sum) = Tally::between(&before, &after).plus(&before);
        assert_eq!((sum["frames_sent"], sum["pinned_bytes"]), (7 + 10, 8192 + 4096));
        assert!(LEVELS.iter().all(|&level| sum.contains_key(level)));
    }
}
