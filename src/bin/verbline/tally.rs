//! The library's counters by name, so that two ends can exchange and add them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use verbline::Endpoint;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally(BTreeMap<String, u64>);

impl Tally {
    /// The sum over this end's endpoints and the `other` end's figures.
    pub fn of<'a>(endpoints: impl Iterator<Item = &'a Endpoint>, other: &Self) -> Self {
        let mut sum = BTreeMap::new();
        for (name, value) in endpoints.flat_map(|endpoint| endpoint.counters().iter()) {
            let total = sum.entry(name.into()).or_insert(other.get(name));
            *total = total.saturating_add(value);
        }
        Self(sum)
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }
}
