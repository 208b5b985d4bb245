//! What ends every wait of one run, on whichever thread: its deadline, or a failure elsewhere in it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub struct Watch {
    /// When it began, and how long it may take.
    limit: Option<(Instant, Duration)>,
    stopped: AtomicBool,
}

impl Watch {
    pub fn new(limit: Option<Duration>) -> Self {
        Self { limit: limit.map(|limit| (Instant::now(), limit)), stopped: AtomicBool::new(false) }
    }

    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.stopped.load(Relaxed), "another connection of this run failed");
        if let Some((start, limit)) = self.limit {
            ensure!(
                start.elapsed() < limit,
                "the run has taken the {limit:?} that a client gets: shorten it, or raise the server's --max-duration"
            );
        }
        Ok(())
    }
}
