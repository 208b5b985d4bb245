//! The protocol: handshake, credits, eager and zero-copy transfers, matching and closing.
//!
//! It does no I/O and reads no clock except through [`Device`]. [`Core`] holds all its state, and
//! each file adds the methods for one job.

#![forbid(unsafe_code)]

mod access;
mod awaited;
mod backlog;
mod batch;
mod close;
mod completions;
mod connect;
mod connection;
mod credits;
mod delivery;
#[cfg(any(test, feature = "__fuzzing"))]
pub(crate) mod fuzzing;
mod handshake;
#[cfg(feature = "__testing")]
mod hooks;
mod incoming;
mod inject;
#[cfg(test)]
pub(crate) mod inspection;
mod matching;
mod missed;
mod operations;
mod outgoing;
mod overdraft;
mod peers;
mod proof;
mod reads;
mod receive;
mod receivers;
mod regions;
mod relayed;
mod report;
mod sends;
mod shortcuts;
mod slots;
mod timers;
mod transmit;
mod window;
mod wire;

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};

use self::access::Accesses;
pub(crate) use self::access::Action;
use self::backlog::Backlog;
use self::batch::Batch;
use self::completions::Completions;
pub(crate) use self::connect::back_off;
use self::connect::{Attempt, LookupId};
use self::connection::Connection;
use self::delivery::Arrival;
pub(crate) use self::delivery::ClaimId;
#[cfg(feature = "__testing")]
pub use self::hooks::Recording;
use self::incoming::{Incoming, IncomingId};
pub(crate) use self::inject::Injection;
use self::matching::{Posted, Unexpected};
use self::outgoing::{Exposed, Outgoing, OutgoingId};
use self::peers::PeerState;
pub(crate) use self::peers::Unreached;
use self::proof::{JobKey, Transcript};
use self::receivers::Receiver;
use self::regions::Region;
use self::report::Stall;
use self::shortcuts::Shortcuts;
pub(crate) use self::slots::OpId;
use self::slots::Slots;
use self::timers::{Timer, Timers};
use crate::address::{Address, Name, Peer, PeerKey};
use crate::counters::Counters;
use crate::device::{Device, Event, LinkId};
use crate::settings::Settings;
use crate::time::Time;

/// How often an endpoint with connections is polled while its owner computes.
const TICK: Duration = Duration::from_millis(100);
/// The longest that a send waits to share a frame, if its owner makes no further call.
const HOLD_TICK: Duration = Duration::from_millis(2);
/// The fast tick goes on for this long after the last held send, so that a stream starts it once.
const HOLD_TICK_LASTS: Duration = Duration::from_millis(20);
/// Once a poll has ended this many operations, its caller should post more before it takes more
/// messages. They would be unexpected, and copied twice.
const ENOUGH_ENDED: u64 = 48;
/// Polls in one turn of the service, which then lets others have the endpoint.
const SERVICE_POLLS: usize = 16;

pub(crate) struct Core<D> {
    pub device: D,
    pub settings: Settings,
    address: Address,
    incarnation: u64,
    version: u8,
    random: fastrand::Rng,
    this: Peer,
    closed: bool,

    peers: SlotMap<PeerKey, PeerState>,
    names: FxHashMap<Name, PeerKey>,
    /// Links in their handshake, and how many handshakes have been answered.
    attempts: SecondaryMap<LinkId, (Attempt, Transcript)>,
    answered: u64,
    /// How many of those links others began.
    callers: usize,
    key: JobKey,
    lookups: SlotMap<LookupId, Option<Result<Name, Unreached>>>,
    connections: SecondaryMap<LinkId, Connection>,
    shortcuts: Shortcuts,
    /// How many connections are closing.
    closing: usize,
    timers: Timers,

    ops: Slots,
    pub completions: Completions,
    /// Boxed, since connections take and return them.
    #[allow(clippy::vec_box)]
    spare_batches: Vec<Box<Batch>>,
    /// How many operations have ended, and the watched ones that nobody has been told of.
    pub ended: u64,
    pub finished: VecDeque<OpId>,
    /// Whether anything has happened that a waiter may be waiting for.
    pub news: bool,
    /// Whether an active message has arrived since the endpoint last looked.
    pub active_arrived: bool,
    posted: Posted<Receiver>,
    unexpected: Unexpected<Arrival>,
    /// Whether a receive has found its message waiting since [`Core::is_catching_up`] last asked.
    catching_up: bool,
    claims: SlotMap<ClaimId, Arrival>,
    backlog: Backlog,
    outgoing: SlotMap<OutgoingId, Outgoing>,
    incoming: SlotMap<IncomingId, Incoming>,
    exposed: Exposed,
    reads: usize,
    /// The eager bytes sent and received when the last read was issued.
    copied_at_read: u64,
    accesses: Accesses,
    regions: FxHashMap<u64, Region>,

    /// Connections to pump before progress returns.
    dirty: Vec<LinkId>,
    /// Connections that wait their turn for a send buffer, or for a read.
    starved: VecDeque<LinkId>,
    readers: VecDeque<LinkId>,
    /// Connections whose next get waits for other transfers to unpin their memory.
    unpinned: Vec<LinkId>,
    /// Connections that have asked for a larger window, and all windows' buffers.
    hungry: Vec<LinkId>,
    receive_buffers: usize,

    /// Counts calls to progress. Each ends every burst of sends.
    round: u64,
    served_round: u64,
    /// Whether a send was held since the service last looked, and until when the fast tick runs.
    holding: bool,
    hold_tick_until: Option<Time>,
    next_tick: Time,
    /// Frames and one-sided pieces handed to the device, to tell whether a pump got anywhere.
    posts: u64,
    stall: Stall,
    #[cfg(feature = "__testing")]
    recording: Option<Recording>,
    #[cfg(feature = "__testing")]
    replaying: Option<Recording>,
    pub counters: Counters,
}

impl<D: Device> Core<D> {
    pub fn new(device: D, settings: Settings, address: Address, mut random: fastrand::Rng) -> Self {
        let mut peers = SlotMap::with_key();
        let key = peers.insert(PeerState::new(address.clone(), address.name()));
        let incarnation = random.u64(..);
        Self {
            device,
            key: JobKey::new(settings.key.bytes(), incarnation),
            settings,
            incarnation,
            version: wire::VERSION,
            this: Peer::new(key, random.u32(..)),
            random,
            closed: false,
            peers,
            names: FxHashMap::from_iter([(address.name(), key)]),
            address,
            attempts: SecondaryMap::new(),
            answered: 0,
            callers: 0,
            lookups: SlotMap::with_key(),
            connections: SecondaryMap::new(),
            shortcuts: Shortcuts::default(),
            closing: 0,
            timers: Timers::default(),
            ops: Slots::default(),
            completions: Completions::new(),
            spare_batches: Vec::new(),
            ended: 0,
            finished: VecDeque::with_capacity(64),
            news: false,
            active_arrived: false,
            posted: Posted::new(),
            unexpected: Unexpected::new(),
            catching_up: false,
            claims: SlotMap::with_key(),
            backlog: Backlog::default(),
            outgoing: SlotMap::with_key(),
            incoming: SlotMap::with_key(),
            exposed: Exposed::default(),
            reads: 0,
            copied_at_read: 0,
            accesses: Accesses::default(),
            regions: FxHashMap::default(),
            dirty: Vec::with_capacity(64),
            starved: VecDeque::with_capacity(64),
            readers: VecDeque::new(),
            unpinned: Vec::new(),
            hungry: Vec::new(),
            receive_buffers: 0,
            round: 1,
            served_round: 1,
            holding: false,
            hold_tick_until: None,
            next_tick: Time::default(),
            posts: 0,
            stall: Stall::default(),
            #[cfg(feature = "__testing")]
            recording: None,
            #[cfg(feature = "__testing")]
            replaying: None,
            counters: Counters::default(),
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    #[inline]
    pub fn this(&self) -> Peer {
        self.this
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.counters.clone();
        counters.unexpected_bytes = self.backlog.bytes as u64;
        counters.receive_buffers = self.receive_buffers as u64;
        self.device.add_counters(&mut counters);
        counters
    }

    /// Takes one batch of completions and sends what can be sent. Returns whether it did anything.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.round += 1;
        let busy = self.device.poll() || !self.dirty.is_empty();
        if busy {
            self.digest();
        }
        busy
    }

    #[inline(never)]
    fn digest(&mut self) {
        let enough = self.ended + ENOUGH_ENDED;
        loop {
            while let Some((link, frame)) = self.device.next_frame() {
                self.on_frame(link, frame);
                if self.ended >= enough {
                    self.device.shorten_batch();
                }
            }
            if self.device.has_events() {
                self.take_event();
                continue;
            }
            if self.readers.len() | self.unpinned.len() | self.starved.len() | self.dirty.len() == 0
            {
                return;
            }
            self.resume_waiters();
            self.pump_dirty();
            // Sending can raise events too, such as a region revoked at once.
            if !self.device.has_events() {
                return;
            }
        }
    }

    /// Gives freed reads, pinned memory and send buffers to the connections that wait for them.
    #[inline(always)]
    fn resume_waiters(&mut self) {
        self.issue_reads();
        self.retry_unpinned();
        self.pump_starved();
    }

    #[inline(never)]
    fn take_event(&mut self) {
        let Some(event) = self.device.next_event() else { return };
        match event {
            Event::Frame { .. } => unreachable!("frames are taken first"),
            Event::Room { link } => self.on_room(link),
            Event::Done { link, token } => match OpId::from_token(token) {
                Some(op) => self.on_piece_done(link, op),
                None => self.on_read_done(link, token),
            },
            Event::Fetched { link, token, address, frame } => {
                self.on_fetched(link, token, address, frame)
            }
            Event::Revoked { link, token } => self.on_revoked(link, token),
            Event::Request { link, greeting } => self.on_request(link, &greeting),
            Event::Accepted { link, greeting } => self.on_accepted(link, &greeting),
            Event::Denied { link, greeting } => self.on_denied(link, &greeting),
            Event::Confirmed { link } if self.connections.contains_key(link) => {
                self.on_goodbye_confirmed(link)
            }
            Event::Confirmed { link } => self.drop_attempt(link),
            Event::Lost { link, loss } if self.connections.contains_key(link) => {
                self.on_connection_lost(link, loss)
            }
            Event::Lost { link, loss } => self.on_attempt_lost(link, Unreached::Lost(loss)),
        }
    }

    /// The work that goes on while the owner computes. Returns when to call it next. It is
    /// `unprompted` if only the time has come.
    pub fn service(&mut self, unprompted: bool) -> Option<Time> {
        self.device.service();
        let now = self.device.now();
        // Taking frames from an owner who polls would only make its messages unexpected.
        let stands_back = unprompted
            && self.round != self.served_round
            && !self.device.has_events()
            && self.timers.next().is_none_or(|due| now < due);
        // A CACK or a goodbye may be waiting, so completions come before deadlines.
        if !stands_back {
            self.drain();
        }
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Redial(peer) => self.dial_if_needed(peer),
                Timer::GiveUp(peer) => self.give_up(peer),
                Timer::Awaited => self.dial_awaited(),
                Timer::Handshake(link) => self.on_handshake_timeout(link),
                Timer::Close(link) => self.on_close_timeout(link),
            }
        }
        // A connection that timed out has freed what others wait for.
        self.resume_waiters();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.shrink_quiet_windows();
        }
        self.pump_dirty();
        let drained = stands_back && !self.device.has_events() || self.drain();
        self.served_round = self.round;

        if std::mem::take(&mut self.holding) {
            self.hold_tick_until = Some(now + HOLD_TICK_LASTS);
        }
        self.hold_tick_until = self.hold_tick_until.filter(|&until| now < until);
        self.timers.service_due = false;
        let fast_tick = (self.hold_tick_until.is_some() || !drained).then(|| now + HOLD_TICK);
        let ticks = !self.connections.is_empty() || !self.settings.stall_report.is_zero();
        let tick = ticks.then_some(self.next_tick);
        [self.timers.next(), fast_tick, tick].into_iter().flatten().min()
    }

    /// Makes progress until there is none to make, within a bound, and says whether it got there.
    #[inline(never)]
    fn drain(&mut self) -> bool {
        (0..SERVICE_POLLS).any(|_| !self.progress())
    }

    /// Has the service woken by the next completion, and deals with those that came before.
    pub fn watch_device(&mut self) {
        self.device.arm();
        // What is left over will wake nobody.
        if !self.drain() {
            self.timers.wake_service();
        }
    }

    /// Whether the service must run sooner than it last planned. Clear it once that is seen to.
    #[inline(always)]
    pub fn service_due(&mut self) -> &mut bool {
        &mut self.timers.service_due
    }

    /// Whether a handshake or a goodbye is under way, which should not wait for a tick.
    pub fn is_unsettled(&self) -> bool {
        !self.attempts.is_empty() || self.closing > 0
    }
}
