//! How much of a server's bounds its clients hold now.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};

use crate::flags::Bounds;
use crate::measure::server_bytes;
use crate::plan::{Limit, Plan};
use crate::size;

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

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::connection::Message;
    use crate::plan::{MAX_CONNECTIONS, MAX_DEPTH, MAX_PIECES, Op, Test};
    use crate::seeded;

    #[test]
    fn a_damaged_plan_is_admitted_only_within_every_bound() {
        let (memory, time) = (1 << 30, Duration::from_secs(60));
        let seats = Seats::new(Bounds { clients: 1, memory, duration: Some(time) });
        let small = Plan { seed: 1, ..Plan::round_trips(vec![8, 1 << 20]) };
        let limit = Limit::Duration(Duration::from_secs(1));
        let stream =
            Plan { test: Test::Bw, limit, depth: Some(8), connections: 2, ..small.clone() };
        let plans = [small, Plan { op: Op::Put, ..stream.clone() }, stream];
        let hellos = plans.map(|plan| json!(Message::Hello(plan)));
        let (admitted, refused) = (Cell::new(0), Cell::new(0));
        proptest!(seeded::config(), |(bytes in seeded::damaged(hellos.into()))| {
            let Some(Message::Hello(plan)) = Message::decode(&bytes) else { return Ok(()) };
            let is_admitted = seats.take(&plan).is_ok();
            let count = if is_admitted { &admitted } else { &refused };
            count.set(count.get() + 1);
            let Load { clients, memory: held, threads } = *seats.load();
            prop_assert_eq!((clients, held, threads), (0, 0, 0));
            if is_admitted {
                prop_assert!(!plan.sizes.is_empty() && plan.largest_size() <= size::MAX_SIZE);
                prop_assert!(plan.largest_size() * plan.connections <= memory);
                prop_assert!(0 < plan.threads && plan.threads <= plan.connections);
                prop_assert!(plan.connections <= MAX_CONNECTIONS && plan.pieces <= MAX_PIECES);
                prop_assert!(plan.depth.is_none_or(|depth| 0 < depth && depth <= MAX_DEPTH));
                prop_assert!(!plan.limit.allows_more(u64::MAX, time));
            }
        });
        assert!(admitted.get() > 50 && refused.get() > 50, "{admitted:?} and {refused:?}");
    }
}
