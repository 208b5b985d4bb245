//! A connection's links on several adapters. One carries its frames, and the *side* links only reads
//! and writes.
//!
//! They stand and fall together: if one fails with work on it, all are closed and the connection
//! resumes as after any outage. `stripes.rs` shares bytes out among them, and `ports.rs` decides
//! which to open.

mod ports;
mod stripes;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use self::ports::{MOST_PORTS, Ports};
pub(super) use self::stripes::Work;
use self::stripes::{Flow, Piece};
use super::env::Env;
use super::timers::TICK;
use super::wire::{RailRecord, Stripe};
use crate::device::{Device, LinkId, Loss, TransportAddresses};
use crate::route::Rail;
use crate::time::Time;

/// The ticks of silence after which a link is left, if another answers.
const STALLED: u8 = 12;
/// While none has answered for this many, none gets older, so the last is never left early.
const ALL_SILENT: u8 = 5;
/// The links are watched for this many ticks after any traffic.
const WATCHED: u8 = 30;
/// Traffic in this many ticks in a row earns a spare link.
const STEADY: u8 = 5;
/// Once in this many, rates and the wish for a missing link are told again.
const REMINDER: u32 = 10;

pub(super) struct RailLink {
    pub link: LinkId,
    /// The adapter at each end.
    pub theirs: u8,
    ours: u8,
    /// The slower port's, in bytes a nanosecond.
    nominal: f32,
    /// To this end, and from it.
    flows: [Flow; 2],
    /// Reads and writes in flight, which end in order, and when the last did.
    pieces: VecDeque<Piece>,
    last_done: Time,
    exposures: usize,
    /// In ticks.
    silence: u8,
    joined: Time,
}

#[derive(Default)]
pub(super) struct Rails {
    /// That of the frames comes first. There is none during an outage.
    links: Vec<RailLink>,
    ports: Ports,
    /// Records for the peer.
    outbox: Vec<RailRecord>,
    /// Our binds on side links, which are numbered from one.
    binds: u64,
    /// The latest bind that has completed on each adapter of the peer's. It may have a link before we do.
    bound: Vec<Stripe>,
    /// Each adapter of ours that it has used.
    used: Vec<(u8, Rail)>,
    load: Load,
}

#[derive(Default)]
struct Load {
    /// Changes with each attempt to move bytes in place.
    moves: u64,
    /// All traffic at the last tick, and the part of it that the peer may not see at the last reminder.
    traffic: u64,
    unseen: u64,
    ticks: u32,
    watched: u8,
    steady: u8,
}

/// Links that come and go.
impl Rails {
    /// The link ends on that adapter of the peer's. Returns false if another has one of its two.
    pub fn add<D: Device>(&mut self, env: &Env<D>, link: LinkId, theirs: u8) -> bool {
        let ours = env.device.capabilities(link).rail;
        let is_taken = self.links.iter().any(|it| it.ours == ours || it.theirs == theirs);
        if is_taken || self.links.len() == MOST_PORTS {
            return false;
        }
        self.links.push(RailLink {
            link,
            theirs,
            ours,
            nominal: 1.0,
            flows: Default::default(),
            pieces: VecDeque::new(),
            last_done: Time::default(),
            exposures: 0,
            silence: 0,
            joined: env.device.now(),
        });
        if self.used.iter().all(|&(used, _)| used != ours) {
            let device = env.device.route(link).map(|route| route.device).unwrap_or_default();
            self.used.push((ours, Rail { device, is_up: true, bytes: 0 }));
        }
        self.on_linked(env, theirs);
        true
    }

    pub fn sides(&self) -> impl Iterator<Item = LinkId> {
        self.links.iter().skip(1).map(|it| it.link)
    }

    fn get(&mut self, link: LinkId) -> &mut RailLink {
        self.links.iter_mut().find(|it| it.link == link).expect("the link is the connection's")
    }

    /// Takes note of a link's failure, and returns for how long it had been silent.
    pub fn blame(&mut self, link: LinkId, loss: &Loss, now: Time) -> Duration {
        let it = self.get(link);
        let (silence, ours, lived) = (TICK * it.silence.into(), it.ours, now.since(it.joined));
        if !matches!(loss, Loss::Disconnected | Loss::AccessRefused) {
            it.silence = u8::MAX;
            self.ports.strike(ours, lived, now);
        }
        silence
    }

    /// Forgets a side link, unless this end has work or a window on it.
    pub fn remove_if_unused(&mut self, link: LinkId) -> bool {
        let is_unused = |it: &RailLink| it.link == link && it.pieces.len() + it.exposures == 0;
        let place = self.links.iter().skip(1).position(is_unused);
        place.map(|place| self.links.remove(place + 1)).is_some()
    }

    /// The ways of its links, the likeliest to work first and then the fastest.
    pub fn ways<D: Device>(&self, env: &Env<D>) -> TransportAddresses {
        let mut links: Vec<_> = self.links.iter().collect();
        links.sort_by_key(|it| (it.silence / 3, Reverse(it.nominal.to_bits())));
        links.into_iter().filter_map(|it| self.ports.way_of(env, it)).collect()
    }

    /// All its links have been closed.
    pub fn clear(&mut self) {
        self.links.clear();
        self.outbox.clear();
        self.bound.clear();
    }

    pub fn usage(&self) -> Vec<Rail> {
        let is_up = |ours| self.links.iter().any(|it| it.ours == ours);
        self.used.iter().map(|(ours, rail)| Rail { is_up: is_up(*ours), ..rail.clone() }).collect()
    }

    /// Call this at each tick, with numbers that all traffic changes and that each access does. Returns
    /// a link that has stalled while another answers. An adapter would take seconds to give it up.
    pub fn watch<D: Device>(
        &mut self,
        env: &mut Env<D>,
        traffic: u64,
        accesses: u64,
    ) -> Option<LinkId> {
        let load = &mut self.load;
        let is_busy = std::mem::replace(&mut load.traffic, traffic + load.moves) != load.traffic;
        load.watched = if is_busy { WATCHED } else { load.watched.saturating_sub(1) };
        load.steady = if is_busy { load.steady.saturating_add(1) } else { 0 };
        load.ticks = load.ticks.wrapping_add(1);
        if load.steady >= STEADY {
            self.ports.want(1);
        }
        if load.ticks.is_multiple_of(REMINDER) {
            self.links.iter_mut().flat_map(|it| &mut it.flows).for_each(Flow::age);
            if std::mem::replace(&mut load.unseen, accesses + load.moves) != load.unseen {
                self.remind();
            }
        }
        let probes = self.is_loaded() && self.links.len() > 1;
        let probes = probes && !env.settings.peer_timeout.is_zero();
        for it in &mut self.links {
            let is_silent = probes && !env.device.take_pulse(it.link);
            it.silence = if is_silent { it.silence.saturating_add(1) } else { 0 };
        }
        if self.links.iter().all(|it| it.silence >= ALL_SILENT) {
            self.links.iter_mut().for_each(|it| it.silence = ALL_SILENT);
        }
        self.links.iter().find(|it| it.silence >= STALLED).map(|it| it.link)
    }

    fn is_loaded(&self) -> bool {
        self.load.watched > 0
    }
}

/// Records.
impl Rails {
    /// Those to send now.
    pub fn take_records<D: Device>(&mut self, env: &Env<D>) -> impl Iterator<Item = RailRecord> {
        self.tell_ports(env);
        self.outbox.drain(..)
    }

    /// Any of these may be a repetition from an earlier link, and none can then do harm.
    pub fn on_record<D: Device>(&mut self, env: &Env<D>, record: RailRecord) {
        match record {
            RailRecord::Port { port, rest_millis } => self.ports.add(env, port, rest_millis),
            RailRecord::Want { count } => self.on_wish(env, count),
            RailRecord::Bound(stripe) => {
                self.bound.retain(|it| it.rail != stripe.rail);
                self.bound.push(stripe);
            }
            RailRecord::Rate { rail, kilobytes } => {
                let on_it = self.links.iter_mut().filter(|it| it.theirs == rail);
                on_it.for_each(|it| it.on_rate(kilobytes))
            }
        }
    }
}

/// Windows.
impl Rails {
    /// The window just made on that side link gets a number, if its bind is yet to complete.
    pub fn stripe(&mut self, device: &mut impl Device, link: LinkId) -> Stripe {
        self.binds += 1;
        let bind = if device.confirm_bind(link, self.binds) { self.binds } else { 0 };
        Stripe { rail: self.get(link).ours, bind }
    }

    pub fn on_bound(&mut self, link: LinkId, bind: u64) {
        let rail = self.get(link).ours;
        self.outbox.retain(|it| !matches!(it, RailRecord::Bound(older) if older.rail == rail));
        self.outbox.push(RailRecord::Bound(Stripe { rail, bind }));
    }

    /// The link through which to read a stripe of the peer's.
    pub fn link_of(&self, stripe: Stripe) -> Option<LinkId> {
        self.links.iter().find(|it| it.theirs == stripe.rail).map(|it| it.link)
    }

    pub fn is_bound(&self, stripe: Stripe) -> bool {
        stripe.bind == 0
            || self.bound.iter().any(|it| it.rail == stripe.rail && it.bind >= stripe.bind)
    }
}
