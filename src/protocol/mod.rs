//! The protocol. It does no I/O and reads no clock except through [`Device`].
//!
//! Each folder is a part that owns its state. [`Core`] only wires them together, and each file
//! beside this one has its calls for one job.

#![forbid(unsafe_code)]

mod connections;
mod eager;
mod env;
mod matching;
mod rails;
mod rendezvous;
mod rma;
mod timers;
mod vc;
pub mod wire;

mod cap;
#[cfg(feature = "__testing")]
mod hooks;
#[cfg(feature = "__testing")]
pub mod inspection;
mod one_sided;
mod outages;
mod peers;
mod progress;
mod receive;
mod report;
mod send;
mod sides;

use self::cap::Cap;
use self::connections::Connections;
#[cfg(feature = "__testing")]
pub use self::connections::{Recording, proof};
pub(crate) use self::connections::{Unreached, back_off};
pub(crate) use self::eager::Payload;
use self::env::Env;
use self::matching::Matcher;
pub(crate) use self::matching::{ArrivalId, Bytes};
use self::progress::Ticks;
use self::report::Stall;
pub use self::rma::Action;
use self::rma::Regions;
pub(crate) use self::send::Injection;
use self::send::Waiting;
use self::vc::{Context, Vc};
use crate::address::Address;
use crate::counters::Counters;
use crate::device::{Device, LinkId};
use crate::error::{Error, Result};
use crate::memory::Layout;
use crate::operations::{OpId, Operations, Reports};
use crate::peer::Peer;
use crate::settings::Settings;
use crate::tables::Table;

pub struct Core<D> {
    cx: Context<D>,
    connections: Connections<Waiting>,
    vcs: Table<Peer, Box<Vc>>,
    /// Whose connection each link carries.
    links: Table<LinkId, Peer>,
    /// The longest message that may take the short way.
    short_limit: usize,
    cap: Cap,
    ticks: Ticks,
    stall: Stall,
}

impl<D: Device> Core<D> {
    pub fn new(device: D, settings: Settings, address: Address, mut random: fastrand::Rng) -> Self {
        let incarnation = random.u64(..);
        let mut connections =
            Connections::new(address.clone(), &settings, incarnation, random.fork());
        let (matcher, short_limit) = (
            Matcher::new(settings.unexpected_budget, settings.credit_size()),
            send::short_limit(&settings, settings.protocol),
        );
        let (ops, timers, counters, eager, pool, budget, rma, turns) = Default::default();
        let this = connections.find_or_add(&address);
        let env = Env { device, settings, ops, timers, this, is_closed: false, counters, eager };
        let cx = Context {
            env,
            matcher,
            pool,
            budget,
            rma,
            regions: Regions::new(incarnation, random),
            turns,
            sides: Table::default(),
            side_count: 0,
        };
        let (vcs, links, cap, ticks, stall) = Default::default();
        Self { cx, connections, vcs, links, short_limit, cap, ticks, stall }
    }

    pub fn address(&self) -> &Address {
        self.connections.address()
    }

    pub fn this(&self) -> Peer {
        self.cx.env.this
    }

    pub fn settings(&self) -> &Settings {
        &self.cx.env.settings
    }

    pub fn device(&self) -> &D {
        &self.cx.env.device
    }

    pub fn device_mut(&mut self) -> &mut D {
        &mut self.cx.env.device
    }

    #[inline]
    pub fn ops(&self) -> &Operations {
        &self.cx.env.ops
    }

    #[inline]
    pub fn ops_mut(&mut self) -> &mut Operations {
        &mut self.cx.env.ops
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.cx.env.counters();
        counters.unexpected_bytes = self.cx.matcher.held_bytes() as u64;
        counters.receive_buffers = self.cx.pool.credits() as u64;
        self.device().add_counters(&mut counters);
        counters
    }

    /// Makes an operation on the memory that `describe` lays out, and has `start` set it going.
    /// If `describe` fails, the operation ends with that error instead.
    #[inline]
    pub fn begin(
        &mut self,
        writable: bool,
        reports: Reports,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
        start: impl FnOnce(&mut Self, OpId),
    ) -> OpId {
        let Env { ops, is_closed, .. } = &mut self.cx.env;
        let begun = ops.begin(writable, reports, |layout| {
            if *is_closed { Err(Error::Closed) } else { describe(layout) }
        });
        begun.inspect(|&op| start(self, op)).unwrap_or_else(|op| op)
    }
}
