//! Measuring one size: both ends prepare their queues, then the client times the traffic.

mod buffers;
mod one_sided;
mod pace;
mod pattern;
mod ping_pong;
mod queues;
mod stream;

use std::time::Duration;

use anyhow::Result;
use verbline::PoolBuffer;

use self::buffers::{Buffer, Supply};
pub use self::ping_pong::Latency;
use self::queues::{Inbox, Outbox};
use crate::link::{Link, Message};
use crate::plan::{Memory, Op, Plan, Test};

/// What the client found at one size.
pub struct Measurement {
    pub size: usize,
    /// Messages that the client sent.
    pub iterations: u64,
    /// Messages that arrived, at either end.
    pub messages: u64,
    pub elapsed: Duration,
    /// The most sends that the client had in flight.
    pub depth: usize,
    pub latency: Option<Latency>,
}

/// One end, ready to measure the sizes of a plan.
pub struct Bench<'a> {
    link: Link<'a>,
    plan: &'a Plan,
    supply: Supply<'a>,
}

impl<'a> Bench<'a> {
    pub fn new(link: Link<'a>, plan: &'a Plan) -> Result<Self> {
        Ok(Self { link, plan, supply: Supply::choose(link, plan)? })
    }

    pub fn memory(&self) -> Memory {
        self.supply.memory
    }

    /// The client's part.
    pub fn lead(&self, size: usize) -> Result<Measurement> {
        match self.memory() {
            Memory::Pool => self.lead_with::<PoolBuffer>(size),
            Memory::Heap => self.lead_with::<Vec<u8>>(size),
        }
    }

    /// The server's part, once the client has said `Next`.
    pub fn follow(&self, size: usize) -> Result<()> {
        if self.plan.op != Op::Send {
            let link = self.link.allowing_for(self.supply.bytes_unseen(size));
            return one_sided::follow(link, self.plan, size, self.supply.depths(size).receives);
        }
        match self.memory() {
            Memory::Pool => self.follow_with::<PoolBuffer>(size),
            Memory::Heap => self.follow_with::<Vec<u8>>(size),
        }
    }

    fn lead_with<B: Buffer>(&self, size: usize) -> Result<Measurement> {
        if self.plan.op != Op::Send {
            let depths = self.supply.depths(size);
            return one_sided::lead::<B>(
                self.link.allowing_for(depths.bytes_moving(size)),
                self.plan,
                size,
                &depths,
            );
        }
        let (link, mut outbox, mut inbox) = self.prepare::<B>(size)?;
        link.send(&Message::Next)?;
        let Message::Ready = link.receive()? else { return Err(link.confused()) };
        let (elapsed, latency) = match self.plan.test {
            Test::Bw => (stream::run(link, self.plan, size, &mut outbox, &mut inbox)?, None),
            Test::Lat => {
                let (elapsed, latency) =
                    ping_pong::ping(link, self.plan.limit, &mut outbox, &mut inbox)?;
                (elapsed, Some(latency))
            }
        };
        let iterations = outbox.sent();
        let depth = self.supply.depths(size).sends;
        Ok(Measurement {
            size,
            iterations,
            messages: iterations + inbox.received(),
            elapsed,
            depth,
            latency,
        })
    }

    fn follow_with<B: Buffer>(&self, size: usize) -> Result<()> {
        let (link, mut outbox, mut inbox) = self.prepare::<B>(size)?;
        link.send(&Message::Ready)?;
        match self.plan.test {
            Test::Bw => stream::run(link, self.plan, size, &mut outbox, &mut inbox).map(drop),
            Test::Lat => ping_pong::pong(&mut outbox, &mut inbox),
        }
    }

    /// Fills the buffers and posts the receives, before any clock runs.
    fn prepare<B: Buffer>(&self, size: usize) -> Result<(Link<'a>, Outbox<'a, B>, Inbox<'a, B>)> {
        let depths = self.supply.depths(size);
        let link = self.link.allowing_for(depths.bytes_moving(size));
        let outbox = Outbox::new(
            link,
            self.plan,
            size,
            B::allocate(link.endpoint, depths.send_buffers, size)?,
            depths.sends,
        );
        let inbox =
            Inbox::new(link, self.plan, size, B::allocate(link.endpoint, depths.receives, size)?);
        Ok((link, outbox, inbox))
    }
}
