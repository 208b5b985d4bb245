//! Counting the ends of operations instead of waiting for each.

use std::sync::Arc;
use std::time::Duration;

use slotmap::new_key_type;

use super::Endpoint;
use super::shared::{Shared, State};
use super::wait::Interest;
use super::waiters::Wish;
use crate::error::{Error, Result};
use crate::status::Status;

new_key_type! {
    pub(super) struct CounterId;
}

/// Counts the requests that [`Request::count_on`](super::Request::count_on) has handed to it, as
/// they end.
pub struct Counter {
    pub(super) shared: Arc<Shared>,
    pub(super) id: CounterId,
}

#[derive(Default)]
pub(super) struct Tally {
    succeeded: u64,
    failed: u64,
    /// The first failure that no wait has reported.
    unreported: Option<Error>,
}

impl Tally {
    /// Whether a wait for `total` is over, which a failure also makes it.
    pub fn has_reached(&self, total: u64) -> bool {
        self.unreported.is_some() || self.succeeded + self.failed >= total
    }

    pub fn add(&mut self, result: Result<Status>) {
        match result {
            Ok(_) => self.succeeded += 1,
            Err(error) => {
                self.failed += 1;
                self.unreported.get_or_insert(error);
            }
        }
    }
}

impl Endpoint {
    /// A new completion counter, at zero.
    pub fn counter(&self) -> Counter {
        Counter {
            shared: self.shared.clone(),
            id: self.shared.lock().tallies.insert(Tally::default()),
        }
    }
}

impl Counter {
    /// How many have succeeded. This does not poll.
    pub fn succeeded(&self) -> u64 {
        self.shared.lock().tallies[self.id].succeeded
    }

    /// How many have failed. This does not poll.
    pub fn failed(&self) -> u64 {
        self.shared.lock().tallies[self.id].failed
    }

    /// Waits until `total` have ended, either way, or `timeout` has passed, and says whether they
    /// have. It returns early with the first failure since it last did so.
    pub fn wait(&self, total: u64, timeout: Option<Duration>) -> Result<bool> {
        let outcome = |state: &mut State| self.outcome(state, total);
        let reached = self.shared.wait(self.shared.lock(), timeout, Interest::Anything, outcome);
        Ok(reached.transpose()?.is_some())
    }

    /// [`Counter::wait`] as a future.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, a failure stays for the next wait to report.
    pub async fn wait_async(&self, total: u64) -> Result<()> {
        self.shared.until(Wish::Count(self.id, total), |state| self.outcome(state, total)).await
    }

    fn outcome(&self, state: &mut State, total: u64) -> Option<Result<()>> {
        let tally = &mut state.tallies[self.id];
        match tally.has_reached(total) {
            true => Some(tally.unreported.take().map_or(Ok(()), Err)),
            false => state.stopped.then_some(Err(Error::Closed)),
        }
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        if !self.shared.origin.is_inherited() {
            self.shared.lock().tallies.remove(self.id);
        }
    }
}

impl std::fmt::Debug for Counter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Counter")
            .field("succeeded", &self.succeeded())
            .field("failed", &self.failed())
            .finish()
    }
}
