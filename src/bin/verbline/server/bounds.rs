//! What a server gives its clients, and how much of that they hold now.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::measure::server_bytes;
use crate::plan::{Limit, Plan};
use crate::size;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub clients: usize,
    /// Buffers, for all clients together.
    pub memory: usize,
    /// For each client, from its request on.
    pub duration: Option<Duration>,
}

impl Bounds {
    /// For a server whose only client is the process that started it.
    pub const NONE: Self = Self { clients: 1, memory: usize::MAX, duration: None };
}

#[derive(Clone, Copy, Default)]
struct Load {
    clients: usize,
    memory: usize,
    threads: usize,
}

pub struct Seats {
    pub bounds: Bounds,
    load: Mutex<Load>,
}

/// One client's share, which is free again when this is dropped.
pub struct Seat<'a> {
    seats: &'a Seats,
    memory: usize,
    threads: usize,
    /// The threads that were serving others when it came.
    pub threads_before: usize,
}

impl Seats {
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, load: Mutex::default() }
    }

    fn load(&self) -> MutexGuard<'_, Load> {
        self.load.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Admits a plan or says why not, before anything is allocated for it.
    pub fn take(&self, plan: &Plan) -> Result<Seat<'_>> {
        plan.check()?;
        let bounds = self.bounds;
        if let (Limit::Duration(each), Some(most)) = (plan.limit, bounds.duration) {
            let asked = each * plan.sizes.len() as u32;
            ensure!(
                asked < most,
                "the run would take {asked:?}, and a client gets less than {most:?}: lower -D, or raise the server's --max-duration"
            );
        }
        let memory = server_bytes(plan);
        ensure!(
            memory <= bounds.memory,
            "the run needs {} of buffers, and the server gives {}: lower -s or -q, or raise the server's --max-memory",
            size::show(memory),
            size::show(bounds.memory)
        );
        let mut load = self.load();
        ensure!(
            load.clients < bounds.clients,
            "it already serves as many clients as it may ({}): try again later, or raise the server's --max-clients",
            bounds.clients
        );
        ensure!(
            memory <= bounds.memory - load.memory,
            "the run needs {} of buffers, and other clients leave {}: try again later, or raise the server's --max-memory",
            size::show(memory),
            size::show(bounds.memory - load.memory)
        );
        let seat =
            Seat { seats: self, memory, threads: plan.threads, threads_before: load.threads };
        load.clients += 1;
        load.memory += memory;
        load.threads += plan.threads;
        Ok(seat)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut load = self.seats.load();
        load.clients -= 1;
        load.memory -= self.memory;
        load.threads -= self.threads;
    }
}
