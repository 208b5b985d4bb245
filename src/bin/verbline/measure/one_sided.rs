//! Puts, gets and atomics on a region of the server's, which only watches.
//!
//! The region is a row of slots of one message each. Under `--verify` the client stops after each
//! pass over them, for the server to check them or fill them afresh.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbline::{Atomic, Permission, Region, RemoteKey, Request};

use super::Measurement;
use super::buffers::{Buffer, Depths};
use super::pace::Pace;
use super::pattern::Pattern;
use super::ping_pong::Times;
use crate::link::{Link, Message};
use crate::plan::{Op, Plan, Side, Test};

/// The server sees none of the traffic, and must not take the client for dead.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

enum Pending<B: Buffer> {
    Put(Request<B::Shared>),
    Get(Request<B>),
    Atomic(Request<()>),
}

struct Initiator<'a, B: Buffer> {
    link: Link<'a>,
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
    posted: u64,
}

fn pattern(plan: &Plan, size: usize) -> Option<Pattern> {
    let sender = if plan.op == Op::Get { Side::Server } else { Side::Client };
    // An atomic's value is checked with or without `--verify`.
    (plan.verify && plan.op != Op::Atomic).then(|| Pattern::new(plan.seed, size, sender))
}

/// The client's part.
pub fn lead<B: Buffer>(
    link: Link,
    plan: &Plan,
    size: usize,
    depths: &Depths,
) -> Result<Measurement> {
    let (mut sources, mut sinks) =
        (Vec::new(), B::allocate(link.endpoint, depths.send_buffers, size)?);
    if plan.op == Op::Put {
        let shared: Vec<_> = sinks.drain(..).map(B::share).collect();
        sources.extend(shared.iter().cycle().take(depths.sends).cloned());
    }
    link.send(&Message::Next)?;
    let Message::Exposed { key, slots: slots @ 1.. } = link.receive()? else {
        return Err(link.confused());
    };
    let (key, pattern, in_flight) =
        (RemoteKey::from_bytes(&key)?, pattern(plan, size), VecDeque::with_capacity(depths.sends));
    let mut initiator = Initiator {
        link,
        op: plan.op,
        key,
        size,
        slots,
        slot: 0,
        pattern,
        sources,
        sinks,
        in_flight,
        posted: 0,
    };

    let mut times = Times::whole();
    let start = Instant::now();
    let mut pace = Pace::new(plan.limit, size, start);
    let (mut now, mut next_report) = (start, REPORT_INTERVAL);
    while pace.allows_more(initiator.posted) {
        initiator.post();
        if initiator.in_flight.len() == depths.sends {
            initiator.finish_oldest()?;
        }
        if plan.test == Test::Lat {
            let before = std::mem::replace(&mut now, Instant::now());
            times.record(now - before);
        }
        let due =
            if pattern.is_some() { initiator.slot == 0 } else { pace.elapsed() > next_report };
        if due {
            initiator.report(false)?;
            now = Instant::now();
            next_report = now - start + REPORT_INTERVAL;
        }
    }
    initiator.settle()?;
    let elapsed = start.elapsed();
    initiator.report(true)?;
    let (iterations, latency) =
        (initiator.posted, (plan.test == Test::Lat).then(|| times.latency()));
    Ok(Measurement {
        size,
        iterations,
        messages: iterations,
        elapsed,
        depth: depths.sends,
        latency,
    })
}

impl<B: Buffer> Initiator<'_, B> {
    fn post(&mut self) {
        let Link { endpoint, peer, .. } = self.link;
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
            Some(Pending::Put(request)) => self.sources.push(self.link.reclaim(request)?.1),
            Some(Pending::Get(request)) => {
                let (_, sink) = self.link.reclaim(request)?;
                self.pattern.map_or(Ok(()), |pattern| pattern.check(number, &sink))?;
                self.sinks.push(sink);
            }
            Some(Pending::Atomic(request)) => {
                let found = self.link.complete(request)?.data.unwrap_or_default();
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
        self.link.complete(self.link.endpoint.iflush(self.link.peer)).map(drop)
    }

    fn report(&mut self, last: bool) -> Result<()> {
        let awaits_server = last || self.pattern.is_some();
        if awaits_server {
            self.settle()?;
        }
        self.link.send(&Message::Accessed { count: self.posted, last })?;
        ensure!(
            !awaits_server || matches!(self.link.receive()?, Message::Ready),
            self.link.confused()
        );
        Ok(())
    }
}

/// The server's part.
pub fn follow(link: Link, plan: &Plan, size: usize, slots: usize) -> Result<()> {
    let permission = if plan.op == Op::Get { Permission::ReadOnly } else { Permission::ReadWrite };
    let region = link.endpoint.expose((slots * size).max(1), permission)?;
    let mut target = Slots {
        region,
        size,
        count: slots as u64,
        op: plan.op,
        pattern: pattern(plan, size),
        copy: Vec::new(),
    };
    target.prepare(0, 0)?;
    link.send(&Message::Exposed { key: target.region.key().to_bytes(), slots: target.count })?;
    let mut done = 0;
    loop {
        let Message::Accessed { count, last } = link.receive()? else {
            return Err(link.confused());
        };
        if target.pattern.is_some() {
            ensure!(
                count.checked_sub(done).is_some_and(|new| new <= target.count),
                link.confused()
            );
            target.prepare(std::mem::replace(&mut done, count), count)?;
        }
        if last || target.pattern.is_some() {
            link.send(&Message::Ready)?;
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
