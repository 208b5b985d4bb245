//! Measuring one size: both ends prepare their connections, then the client times the traffic.

mod buffers;
mod crew;
mod flow;
mod noise;
mod one_sided;
mod pace;
mod pattern;
mod pieces;
mod ping_pong;
mod stream;

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbline::PoolBuffer;

pub use self::buffers::server_bytes;
use self::buffers::{Buffer, Supply};
use self::crew::{Crew, Timing};
use self::flow::Flow;
use self::one_sided::Initiator;
pub use self::ping_pong::Latency;
use crate::connection::{Connection, Message, tag};
use crate::cpu::Cpus;
use crate::plan::{Memory, Op, Plan, Side, Test};
use crate::statistics::median;

/// What the client found at one size.
pub struct Measurement {
    pub size: usize,
    /// Messages that the client sent.
    pub iterations: u64,
    /// Messages that arrived, at either end.
    pub messages: u64,
    pub elapsed: Duration,
    /// The most sends that the client had in flight on one connection.
    pub depth: usize,
    pub latency: Option<Latency>,
    /// How much the rate varied, on the middle connection.
    pub noise_percent: Option<f64>,
    pub cpu_percent: f64,
    pub server_cpu_percent: f64,
}

/// What one end did at one size.
struct Part {
    timing: Timing,
    sent: u64,
    received: u64,
    latency: Option<Latency>,
    noise_percent: Option<f64>,
}

/// One end, ready to measure the sizes of a plan.
pub struct Bench<'a> {
    /// The first also carries the conversation.
    conns: &'a [Connection<'a>],
    plan: &'a Plan,
    cpus: Cpus,
    supply: Supply<'a>,
}

impl<'a> Bench<'a> {
    pub fn new(conns: &'a [Connection<'a>], plan: &'a Plan, cpus: Cpus) -> Result<Self> {
        Ok(Self { conns, plan, cpus, supply: Supply::choose(conns[0], plan)? })
    }

    pub fn memory(&self) -> Memory {
        self.supply.memory
    }

    /// The client's part.
    pub fn lead(&self, size: usize) -> Result<Measurement> {
        let Part { timing, sent, received, latency, noise_percent } =
            match (self.plan.op, self.memory()) {
                (Op::Send, Memory::Pool) => self.exchange::<PoolBuffer>(size),
                (Op::Send, Memory::Heap) => self.exchange::<Vec<u8>>(size),
                (_, Memory::Pool) => self.access::<PoolBuffer>(size),
                (_, Memory::Heap) => self.access::<Vec<u8>>(size),
            }?;
        let conn = self.conns[0].allowing_for(size * self.conns.len());
        let Message::Done { cpu_percent: server_cpu_percent } = conn.receive()? else {
            return Err(conn.confused());
        };
        Ok(Measurement {
            size,
            iterations: sent,
            messages: sent + received,
            elapsed: timing.elapsed,
            depth: self.supply.depths(size).sends,
            latency,
            noise_percent,
            cpu_percent: timing.cpu_percent,
            server_cpu_percent,
        })
    }

    /// The server's part, once the client has said `Next`. Returns its use of the processors.
    pub fn follow(&self, size: usize) -> Result<f64> {
        let timing = match (self.plan.op, self.memory()) {
            (Op::Send, Memory::Pool) => self.exchange::<PoolBuffer>(size)?.timing,
            (Op::Send, Memory::Heap) => self.exchange::<Vec<u8>>(size)?.timing,
            _ => self.expose(size)?,
        };
        Ok(timing.cpu_percent)
    }

    fn crew(&self, threads: usize) -> Crew<'_> {
        Crew { threads, cpus: &self.cpus, watch: self.conns[0].watch }
    }

    /// The connections, each with time for this many bytes to move on all of them.
    fn conns(&self, bytes: usize) -> impl Iterator<Item = Connection<'a>> {
        self.conns.iter().map(move |conn| conn.allowing_for(bytes * self.conns.len()))
    }

    /// Either end's part in a test of messages.
    fn exchange<B: Buffer>(&self, size: usize) -> Result<Part> {
        let (plan, depths) = (self.plan, self.supply.depths(size));
        let flows = self.conns(depths.bytes_moving(size));
        let mut flows: Vec<_> =
            flows.map(|conn| Flow::new::<B>(conn, plan, size, &depths)).collect::<Result<_>>()?;
        let conn = flows[0].conn;
        let agree = || {
            if conn.side == Side::Client {
                conn.send(&Message::Next)?;
                ensure!(matches!(conn.receive()?, Message::Ready), conn.confused());
                return Ok(());
            }
            conn.send(&Message::Ready)?;
            // No byte may move before the client's clock runs, or it would be counted and not timed.
            if plan.bidirectional {
                conn.complete(conn.expect_signal(tag::START))?;
            }
            Ok(())
        };
        let release = || match conn.side {
            Side::Client if plan.bidirectional => conn.complete(conn.signal(tag::START)).map(drop),
            _ => Ok(()),
        };
        let times = OnceLock::new();
        let work = |flows: &mut [Flow], start| {
            match (plan.test, conn.side) {
                (Test::Bw, _) => stream::run(flows, plan, size, start)?,
                (Test::Lat, Side::Server) => ping_pong::pong(&mut flows[0])?,
                (Test::Lat, Side::Client) => {
                    let (elapsed, trips) = ping_pong::ping(&mut flows[0], plan.limit)?;
                    let _ = times.set(trips);
                    return Ok(start + elapsed);
                }
            }
            Ok(Instant::now())
        };
        let timing = self.crew(plan.threads).run(&mut flows, agree, release, work)?;
        let sent = flows.iter().map(|flow| flow.sent).sum();
        let received = flows.iter().map(|flow| flow.received).sum();
        let noise_percent = median(flows.iter().filter_map(|flow| flow.marks.noise_percent()));
        flows.into_iter().try_for_each(Flow::finish)?;
        Ok(Part {
            timing,
            sent,
            received,
            noise_percent,
            latency: times.get().map(|times| times.latency()),
        })
    }

    /// The client's part in a one-sided test.
    fn access<B: Buffer>(&self, size: usize) -> Result<Part> {
        let (plan, depths) = (self.plan, self.supply.depths(size));
        let allocate = |conn: Connection| B::allocate(conn.endpoint(), depths.send_buffers, size);
        let buffers: Vec<_> = self.conns(0).map(allocate).collect::<Result<_>>()?;
        self.conns[0].send(&Message::Next)?;
        let mut initiators: Vec<_> = (self.conns(depths.bytes_moving(size)).zip(buffers))
            .map(|(conn, buffers)| Initiator::new(conn, plan, size, depths.sends, buffers))
            .collect::<Result<_>>()?;
        let timing =
            self.crew(plan.threads).run(&mut initiators, || Ok(()), || Ok(()), one_sided::lead)?;
        let sent = initiators.iter().map(|initiator| initiator.posted).sum();
        let noise_percent = median(initiators.iter().filter_map(|it| it.marks.noise_percent()));
        Ok(Part { timing, sent, received: 0, noise_percent, latency: initiators[0].latency() })
    }

    /// The server's part in a one-sided test. Its threads mostly sleep, so each connection has one.
    fn expose(&self, size: usize) -> Result<Timing> {
        let mut conns: Vec<_> = self.conns(self.supply.bytes_unseen(size)).collect();
        let (plan, slots) = (self.plan, self.supply.depths(size).receives);
        let work = |conns: &mut [Connection], _| {
            one_sided::follow(conns[0], plan, size, slots).map(|()| Instant::now())
        };
        self.crew(conns.len()).run(&mut conns, || Ok(()), || Ok(()), work)
    }
}
