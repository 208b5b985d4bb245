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
mod slots;
mod stream;
mod turns;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbline::PoolBuffer;

pub use self::buffers::server_bytes;
use self::buffers::{Buffer, Supply};
use self::crew::{Crew, Timing};
use self::flow::Flow;
pub use self::noise::Marks;
use self::one_sided::Accesses;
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
    /// The bytes that each of the client's adapters moved in place, if it had a choice.
    pub rails: BTreeMap<String, u64>,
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
        let before = self.rails();
        let Part { timing, sent, received, latency, noise_percent } = self.play(size)?;
        let mut rails = self.rails();
        rails.iter_mut().for_each(|(name, bytes)| {
            *bytes = bytes.saturating_sub(*before.get(name).unwrap_or(&0))
        });
        let conn = self.conns[0].allowing_for(size * self.conns.len());
        let Message::Done { cpu_percent: server_cpu_percent } = conn.receive()? else {
            return Err(conn.confused());
        };
        Ok(Measurement {
            size,
            iterations: sent,
            messages: sent.saturating_add(received),
            elapsed: timing.elapsed,
            depth: self.supply.depths(size).sends,
            latency,
            noise_percent,
            cpu_percent: timing.cpu_percent,
            server_cpu_percent,
            rails,
        })
    }

    fn rails(&self) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        for rail in self.conns.iter().flat_map(|conn| conn.endpoint().rails(conn.peer)) {
            *sums.entry(rail.device).or_default() += rail.bytes;
        }
        sums
    }

    /// The server's part, once the client has said `Next`. Returns its use of the processors.
    pub fn follow(&self, size: usize) -> Result<f64> {
        Ok(self.play(size)?.timing.cpu_percent)
    }

    fn play(&self, size: usize) -> Result<Part> {
        match (self.plan.op, self.memory()) {
            (Op::Send, Memory::Pool) => self.exchange::<PoolBuffer>(size),
            (Op::Send, Memory::Heap) => self.exchange::<Vec<u8>>(size),
            (_, Memory::Pool) => self.access::<PoolBuffer>(size),
            (_, Memory::Heap) => self.access::<Vec<u8>>(size),
        }
    }

    /// No byte may move before the client's clock runs, or it would be counted and not timed.
    fn await_start(&self, conn: Connection) -> Result<()> {
        if conn.side == Side::Server && self.plan.bidirectional {
            conn.complete(conn.expect_signal(tag::START))?;
        }
        Ok(())
    }

    fn signal_start(&self, conn: Connection) -> Result<()> {
        if conn.side == Side::Client && self.plan.bidirectional {
            conn.complete(conn.signal(tag::START))?;
        }
        Ok(())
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
            self.await_start(conn)
        };
        let release = || self.signal_start(conn);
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

    /// Either end's part in a one-sided test.
    fn access<B: Buffer>(&self, size: usize) -> Result<Part> {
        let (plan, depths) = (self.plan, self.supply.depths(size));
        let bytes = depths.bytes_moving(size) + self.supply.bytes_unseen(size);
        let all = self.conns(bytes).map(|conn| Accesses::new::<B>(conn, plan, size, &depths));
        let mut all: Vec<_> = all.collect::<Result<_>>()?;
        let conn = self.conns(bytes).next().expect("a plan has a connection");
        if conn.side == Side::Client {
            conn.send(&Message::Next)?;
            all.iter_mut().try_for_each(Accesses::await_key)?;
            all.iter().try_for_each(Accesses::offer_key)?;
        } else {
            all.iter().try_for_each(Accesses::offer_key)?;
            all.iter_mut().try_for_each(Accesses::await_key)?;
        }
        // The threads of a mere target mostly sleep, so each connection has one.
        let crew = self.crew(if plan.sends(conn.side) { plan.threads } else { all.len() });
        let work = |all: &mut [Accesses], start| one_sided::run(all, plan, size, start);
        let timing =
            crew.run(&mut all, || self.await_start(conn), || self.signal_start(conn), work)?;
        Ok(Part {
            timing,
            sent: all.iter().map(|it| it.posted).sum(),
            received: all.iter().map(Accesses::peer_count).fold(0, u64::saturating_add),
            latency: all[0].latency(),
            noise_percent: median(all.iter().filter_map(|it| it.pace.marks.noise_percent())),
        })
    }
}
