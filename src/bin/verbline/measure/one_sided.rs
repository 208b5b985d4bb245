//! Puts, gets and atomics on a region of the server's, which only watches.
//!
//! The region is a row of slots of one message each. Under `--verify` the client stops after each
//! pass over them, for the server to check them or fill them afresh.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbline::{Atomic, Permission, Region, RemoteKey, Request};

use super::buffers::Buffer;
use super::noise::Marks;
use super::pace::Pace;
use super::pattern::Pattern;
use super::ping_pong::{Latency, Times};
use crate::connection::{Connection, Message};
use crate::plan::{Limit, Op, Plan, Side, Test};

/// The server sees none of the traffic, and must not take the client for dead.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

enum Pending<B: Buffer> {
    Put(Request<B::Shared>),
    Get(Request<B>),
    Atomic(Request<()>),
}

pub struct Initiator<'a, B: Buffer> {
    conn: Connection<'a>,
    op: Op,
    key: RemoteKey,
    size: usize,
    slots: u64,
    /// The slot of the next operation.
    slot: u64,
    pattern: Option<Pattern>,
    sources: Vec<B::Shared>,
    sinks: Vec<B>,
    in_flight: VecDeque<Pending<B>>,
    depth: usize,
    limit: Limit,
    /// For `lat`.
    times: Option<Times>,
    /// The end of the last operation that was timed, and when the server is next told.
    last_end: Instant,
    next_report: Duration,
    pub posted: u64,
    pub marks: Marks,
}

fn pattern(plan: &Plan, size: usize) -> Option<Pattern> {
    let sender = if plan.op == Op::Get { Side::Server } else { Side::Client };
    // An atomic's value is checked with or without `--verify`.
    (plan.verify && plan.op != Op::Atomic).then(|| Pattern::new(plan.seed, size, sender))
}

/// The client's part, for one thread's connections. Returns when the last byte was in place.
pub fn lead<B: Buffer>(initiators: &mut [Initiator<B>], start: Instant) -> Result<Instant> {
    let mut paces = Vec::new();
    for initiator in &mut *initiators {
        paces.push(Pace::new(initiator.limit, initiator.size, start));
        initiator.last_end = start;
    }
    let mut more = true;
    while std::mem::take(&mut more) {
        for (initiator, pace) in initiators.iter_mut().zip(&mut paces) {
            if pace.allowance(initiator.posted) > 0 {
                initiator.step(start, pace.elapsed())?;
                more = true;
            }
        }
    }
    initiators.iter_mut().try_for_each(Initiator::settle)?;
    let end = Instant::now();
    initiators.iter_mut().try_for_each(|initiator| initiator.report(true))?;
    initiators.iter_mut().zip(paces).for_each(|(initiator, pace)| initiator.marks = pace.marks);
    Ok(end)
}

impl<'a, B: Buffer> Initiator<'a, B> {
    /// Waits for the server's key.
    pub fn new(
        conn: Connection<'a>,
        plan: &Plan,
        size: usize,
        depth: usize,
        mut sinks: Vec<B>,
    ) -> Result<Self> {
        let mut sources = Vec::new();
        if plan.op == Op::Put {
            let shared: Vec<_> = sinks.drain(..).map(B::share).collect();
            sources.extend(shared.iter().cycle().take(depth).cloned());
        }
        let Message::Exposed { key, slots: slots @ 1.. } = conn.receive()? else {
            return Err(conn.confused());
        };
        Ok(Self {
            conn,
            op: plan.op,
            key: RemoteKey::from_bytes(&key)?,
            size,
            slots,
            slot: 0,
            pattern: pattern(plan, size),
            sources,
            sinks,
            in_flight: VecDeque::with_capacity(depth),
            depth,
            limit: plan.limit,
            times: (plan.test == Test::Lat).then(Times::whole),
            last_end: Instant::now(),
            next_report: REPORT_INTERVAL,
            posted: 0,
            marks: Marks::new(),
        })
    }

    pub fn latency(&self) -> Option<Latency> {
        self.times.as_ref().map(Times::latency)
    }

    /// Starts one operation, and makes room for the next.
    fn step(&mut self, start: Instant, elapsed: Duration) -> Result<()> {
        self.post();
        if self.in_flight.len() == self.depth {
            self.finish_oldest()?;
        }
        if let Some(times) = &mut self.times {
            let before = std::mem::replace(&mut self.last_end, Instant::now());
            times.record(self.last_end - before);
        }
        let due = if self.pattern.is_some() { self.slot == 0 } else { elapsed > self.next_report };
        if due {
            self.report(false)?;
            self.last_end = Instant::now();
            self.next_report = self.last_end - start + REPORT_INTERVAL;
        }
        Ok(())
    }

    fn post(&mut self) {
        let (endpoint, peer) = (self.conn.endpoint(), self.conn.peer);
        let target = self.key.at(self.slot as usize * self.size);
        self.slot = if self.slot + 1 == self.slots { 0 } else { self.slot + 1 };
        let pending = if let Some(mut source) = self.sources.pop() {
            if let Some(pattern) = self.pattern {
                pattern.fill(
                    self.posted,
                    B::unshared(&mut source).expect("each verified put has its own buffer"),
                );
            }
            Pending::Put(endpoint.iput(peer, target, source))
        } else if self.op == Op::Atomic {
            Pending::Atomic(endpoint.iatomic(peer, target, Atomic::FetchAdd(1)))
        } else {
            Pending::Get(endpoint.iget(
                peer,
                target,
                self.sinks.pop().expect("each get has a buffer"),
            ))
        };
        self.in_flight.push_back(pending);
        self.posted += 1;
    }

    fn finish_oldest(&mut self) -> Result<()> {
        let number = self.posted - self.in_flight.len() as u64;
        match self.in_flight.pop_front() {
            Some(Pending::Put(request)) => self.sources.push(self.conn.reclaim(request)?.1),
            Some(Pending::Get(request)) => {
                let (_, sink) = self.conn.reclaim(request)?;
                self.pattern.map_or(Ok(()), |pattern| pattern.check(number, &sink))?;
                self.sinks.push(sink);
            }
            Some(Pending::Atomic(request)) => {
                let found = self.conn.complete(request)?.data.unwrap_or_default();
                ensure!(
                    found == number,
                    "fetch-add number {number} found {found}: check the adapters' error counters"
                );
            }
            None => {}
        }
        Ok(())
    }

    /// Returns once every byte is where it was going.
    fn settle(&mut self) -> Result<()> {
        (0..self.in_flight.len()).try_for_each(|_| self.finish_oldest())?;
        self.conn.complete(self.conn.endpoint().iflush(self.conn.peer)).map(drop)
    }

    fn report(&mut self, last: bool) -> Result<()> {
        self.conn.watch.check()?;
        let awaits_server = last || self.pattern.is_some();
        if awaits_server {
            self.settle()?;
        }
        self.conn.send(&Message::Accessed { count: self.posted, last })?;
        ensure!(
            !awaits_server || matches!(self.conn.receive()?, Message::Ready),
            self.conn.confused()
        );
        Ok(())
    }
}

/// The server's part.
pub fn follow(conn: Connection, plan: &Plan, size: usize, slots: usize) -> Result<()> {
    let permission = if plan.op == Op::Get { Permission::ReadOnly } else { Permission::ReadWrite };
    let region = conn.endpoint().expose((slots * size).max(1), permission)?;
    let mut target = Slots {
        region,
        size,
        count: slots as u64,
        op: plan.op,
        pattern: pattern(plan, size),
        copy: Vec::new(),
    };
    let outcome = watch(conn, &mut target);
    if outcome.is_err() {
        // Revoking it now would fail the client before it has heard why.
        conn.station.adopt(Box::new(target.region));
    }
    outcome
}

fn watch(conn: Connection, target: &mut Slots) -> Result<()> {
    target.prepare(0, 0)?;
    conn.send(&Message::Exposed { key: target.region.key().to_bytes(), slots: target.count })?;
    let mut done = 0;
    loop {
        let Message::Accessed { count, last } = conn.receive()? else {
            return Err(conn.confused());
        };
        if target.pattern.is_some() {
            ensure!(
                count.checked_sub(done).is_some_and(|new| new <= target.count),
                conn.confused()
            );
            target.prepare(std::mem::replace(&mut done, count), count)?;
        }
        if last || target.pattern.is_some() {
            conn.send(&Message::Ready)?;
        }
        if last {
            return Ok(());
        }
    }
}

struct Slots {
    region: Region,
    size: usize,
    count: u64,
    op: Op,
    pattern: Option<Pattern>,
    copy: Vec<u8>,
}

impl Slots {
    /// Checks the puts from `first` up to `next`, or fills the slots for the gets from `next` on.
    fn prepare(&mut self, first: u64, next: u64) -> Result<()> {
        let Some(pattern) = self.pattern else { return Ok(()) };
        self.copy.resize(self.size, 0);
        for number in if self.op == Op::Put { first..next } else { next..next + self.count } {
            let offset = (number % self.count) as usize * self.size;
            if self.op == Op::Put {
                self.region.read(offset, &mut self.copy)?;
                pattern.check(number, &self.copy)?;
            } else {
                pattern.fill(number, &mut self.copy);
                self.region.write(offset, &self.copy)?;
            }
        }
        Ok(())
    }
}
