//! Where buffers come from, and how many of them each size gets.

use std::ops::DerefMut;

use anyhow::{Context, Result};
use verbline::raw::IoVec;
use verbline::{Endpoint, PoolBuffer};

use crate::connection::{Connection, is_shared_memory};
use crate::plan::{Limit, Memory, Op, Plan, Protocol, Side, Test};
use crate::size;

const MIB: usize = 1 << 20;
/// perftest's default.
const DEFAULT_DEPTH: usize = 128;
/// The buffer bytes for one direction, most wanted first. Even the last covers the bandwidth-delay
/// product of a fast fabric.
const BUDGETS: [usize; 5] = [16 * MIB, 8 * MIB, 4 * MIB, 2 * MIB, MIB];
/// What a stream without `--verify` writes to, in turn. More would measure cache misses, which
/// perftest and its like avoid by aiming every transfer at one buffer. An adapter needs enough to
/// stay busy while a buffer is posted again, and shared memory only what one poll can deliver.
const ADAPTER_TARGET: usize = 2 * MIB;
const LOCAL_TARGET: usize = MIB / 2;
/// Lockable memory to leave to the library, whose credit limits grow during a run.
const HEADROOM: usize = 2 * MIB;
/// Messages above this size get one buffer per direction, where others get two at least.
const HUGE: usize = 256 * MIB;

/// A kind of buffer.
pub trait Buffer: DerefMut<Target = [u8]> + Send + Sized + 'static {
    /// Buffers whose pages have been touched, so that no page fault is timed.
    fn allocate(endpoint: &Endpoint, count: usize, size: usize) -> Result<Vec<Self>>;
}

/// Not zero, which the allocator could supply without touching a page.
const FILLER: u8 = 0x5a;

impl Buffer for PoolBuffer {
    fn allocate(endpoint: &Endpoint, count: usize, size: usize) -> Result<Vec<Self>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let pool = endpoint.pool(count, size.max(1))?;
        let prepare = |mut buffer: PoolBuffer| {
            buffer.set_len(size)?;
            buffer.fill(FILLER);
            Ok(buffer)
        };
        std::iter::from_fn(|| pool.take()).map(prepare).collect()
    }
}

impl Buffer for Vec<u8> {
    fn allocate(_: &Endpoint, count: usize, size: usize) -> Result<Vec<Self>> {
        let allocate = |_| {
            let mut buffer = Vec::new();
            buffer.try_reserve_exact(size).ok().with_context(|| {
                format!("no memory for a buffer of {}: use a smaller size", size::show(size))
            })?;
            buffer.resize(size, FILLER);
            Ok(buffer)
        };
        (0..count).map(allocate).collect()
    }
}

/// How many of everything one end has at one size.
#[derive(Debug, PartialEq, Eq)]
pub struct Depths {
    pub sends: usize,
    /// One that all sends share, or one for each.
    pub send_buffers: usize,
    pub receives: usize,
}

impl Depths {
    fn buffer_bytes(&self, size: usize) -> usize {
        (self.send_buffers + self.receives) * size
    }

    /// The most that can move while nothing completes. However many sends are in flight, the peer
    /// reads only into the receives that it has posted.
    pub fn bytes_moving(&self, size: usize) -> usize {
        (self.sends.min(fitting(BUDGETS[0], size)) + self.receives) * size
    }
}

/// How many buffers of this size a budget gives.
fn fitting(budget: usize, size: usize) -> usize {
    (budget / size.max(1)).max(if size > HUGE { 1 } else { 2 })
}

/// The most that a server allocates for a plan, on either transport.
pub fn server_bytes(plan: &Plan) -> usize {
    /// What the library and the tool keep for a posted operation, rounded up.
    const OPERATION: usize = 512;
    let at = |local, size: usize| {
        let (memory, side, budget) = (Memory::Heap, Side::Server, BUDGETS[0]);
        let depths = Supply { memory, plan, side, local, budget }.depths(size);
        let lists = 3 * plan.pieces * size_of::<IoVec>();
        // A one-sided slot is checked in a copy.
        let copy = if plan.op != Op::Send && plan.verify { size } else { 0 };
        depths.buffer_bytes(size) + (depths.sends + depths.receives) * (OPERATION + lists) + copy
    };
    let peak = plan.sizes.iter().map(|&size| at(true, size).max(at(false, size))).max();
    (peak.unwrap_or(0) + HEADROOM).next_multiple_of(MIB) * plan.connections
}

/// One end's source of buffers, the same for a whole plan so that its rows can be compared.
pub struct Supply<'a> {
    pub memory: Memory,
    plan: &'a Plan,
    side: Side,
    /// Whether the peer is reached over shared memory.
    local: bool,
    budget: usize,
}

impl<'a> Supply<'a> {
    /// Takes the largest pool that can be locked, else the heap, unless the plan says which.
    pub fn choose(conn: Connection, plan: &'a Plan) -> Result<Self> {
        let (endpoint, Connection { peer, side, .. }) = (conn.endpoint(), conn);
        let local = endpoint.route(peer).as_ref().is_some_and(is_shared_memory);
        let heap = Self { memory: Memory::Heap, plan, side, local, budget: BUDGETS[0] };
        if plan.memory == Some(Memory::Heap) {
            return Ok(heap);
        }
        // Trying is the only sure test: privilege lifts the limit, and a control group lowers it.
        let try_pool = |budget| {
            let supply = Self { memory: Memory::Pool, budget, ..heap };
            endpoint.pool(1, (supply.peak_bytes() + HEADROOM) * plan.connections).map(|_| supply)
        };
        let smaller = |found: verbline::Result<Self>, &budget| found.or_else(|_| try_pool(budget));
        match BUDGETS[1..].iter().fold(try_pool(BUDGETS[0]), smaller) {
            Err(_) if plan.memory.is_none() => Ok(heap),
            found => found.context("--memory pool does not fit, though --memory heap may"),
        }
    }

    /// The most that the peer's one-sided operations can move between two of its messages.
    pub fn bytes_unseen(&self, size: usize) -> usize {
        Self { side: self.side.other(), budget: BUDGETS[0], ..*self }.depths(size).sends * size
    }

    fn peak_bytes(&self) -> usize {
        self.plan.sizes.iter().map(|&size| self.depths(size).buffer_bytes(size)).max().unwrap_or(0)
    }

    /// The most buffers that a stream's receives, or its gets, take turns with.
    fn targets(&self, size: usize) -> usize {
        let Plan { op, verify, depth, protocol, .. } = *self.plan;
        match (verify, self.local && op == Op::Send, depth) {
            // The receiver fetches a large message itself, so a second buffer would only wait.
            (false, true, _) if protocol != Protocol::Eager => (LOCAL_TARGET / size.max(1)).max(1),
            (false, true, _) => fitting(LOCAL_TARGET, size),
            (false, false, None) => fitting(ADAPTER_TARGET, size),
            _ => usize::MAX,
        }
    }

    pub fn depths(&self, size: usize) -> Depths {
        let plan = self.plan;
        let affordable = fitting(self.budget, size);
        let (sends, receives) = match plan.test {
            // A second receive stays posted while the first is handled.
            Test::Lat => (1, 2),
            Test::Bw => {
                let sends = plan.depth.unwrap_or(DEFAULT_DEPTH.min(fitting(BUDGETS[0], size)));
                // Small messages share frames, so one poll can deliver thousands of them.
                let burst = (MIB / 2 / size.max(1)).min(4096 / plan.pieces);
                let receives = (2 * sends).max(match plan.limit {
                    Limit::Iterations(count) => count.min(burst as u64) as usize,
                    Limit::Duration(_) => burst,
                });
                (sends, receives.min(self.targets(size)))
            }
        };
        if plan.op != Op::Send {
            // Every get has its own buffer. So does every put, and its slot, under `--verify`.
            let own = plan.op == Op::Get || plan.op == Op::Put && plan.verify;
            let sends = if own { sends.min(affordable).min(self.targets(size)) } else { sends };
            let (buffers, slots) =
                (if own { sends } else { 1 }, if own && plan.verify { sends } else { 1 });
            let (sends, send_buffers) =
                if plan.sends(self.side) { (sends, buffers) } else { (0, 0) };
            let receives = if plan.receives(self.side) { slots } else { 0 };
            return Depths { sends, send_buffers, receives };
        }
        let sends = match (plan.sends(self.side), plan.verify) {
            (false, _) => 0,
            (true, false) => sends,
            (true, true) => sends.min(affordable),
        };
        Depths {
            sends,
            send_buffers: if plan.verify { sends } else { sends.min(1) },
            receives: if plan.receives(self.side) { receives.min(affordable) } else { 0 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::{self, Task};

    fn depths(flags: &str, side: Side) -> Depths {
        let (line, local) = (format!("verbline bw {flags}"), flags.contains("shm"));
        let words: Vec<_> = line.split(' ').map(Into::into).collect();
        let Ok(Task::Measure(invocation)) = flags::parse(&words) else {
            panic!("`{line}` starts no measurement");
        };
        let plan = invocation.plan(&[]);
        Supply { memory: Memory::Heap, plan: &plan, side, local, budget: BUDGETS[0] }
            .depths(plan.sizes[0])
    }

    #[test]
    fn a_chosen_depth_is_kept_by_sharing_one_buffer() {
        assert_eq!(
            depths("-s 8M -t 500", Side::Client),
            Depths { sends: 500, send_buffers: 1, receives: 0 }
        );
    }

    #[test]
    fn an_unverified_stream_writes_to_few_large_buffers() {
        let receives = |flags| depths(flags, Side::Server).receives;
        assert_eq!(["-s 64k", "-s 1M", "-s 1M -t 8"].map(receives), [32, 2, 16]);
        assert_eq!(["-s 64k --transport shm", "-s 1M -t 8 --transport shm"].map(receives), [8, 1]);
        assert_eq!(depths("-s 1M --op get", Side::Client).send_buffers, 2);
    }

    #[test]
    fn verified_sends_have_a_buffer_each_within_the_budget() {
        assert_eq!(
            depths("-s 1M -t 500 --verify", Side::Client),
            Depths { sends: 16, send_buffers: 16, receives: 0 }
        );
    }

    #[test]
    fn the_largest_request_costs_a_server_one_buffer_each_way() {
        assert_eq!(
            depths("-s 1G -t 16384 -b --verify", Side::Server),
            Depths { sends: 1, send_buffers: 1, receives: 1 }
        );
    }
}
