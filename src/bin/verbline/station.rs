//! An endpoint, with the memory that it may still be using after a run went wrong.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use verbline::{Builder, Endpoint};

/// Two endpoints have one connection, so a run with several has a station for each.
pub struct Station {
    pub endpoint: Endpoint,
    /// After the endpoint, so that it is dropped later.
    orphans: Mutex<Vec<Box<dyn Send>>>,
}

impl Station {
    pub fn open(builder: Builder) -> Result<Self> {
        Ok(Self { endpoint: builder.open()?, orphans: Mutex::default() })
    }

    pub fn open_many(builder: &Builder, count: usize) -> Result<Vec<Self>> {
        (0..count).map(|_| Self::open(builder.clone())).collect()
    }

    /// Keeps `memory` until the endpoint has closed.
    pub fn adopt(&self, memory: Box<dyn Send>) {
        self.orphans().push(memory);
    }

    /// Whether operations that nobody waits for may still be posted.
    pub fn has_orphans(&self) -> bool {
        !self.orphans().is_empty()
    }

    fn orphans(&self) -> MutexGuard<'_, Vec<Box<dyn Send>>> {
        self.orphans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn close(self) -> Result<()> {
        Ok(self.endpoint.close()?)
    }
}
