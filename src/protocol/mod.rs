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
mod dial;
#[cfg(any(test, feature = "__fuzzing"))]
pub(crate) mod fuzzing;
mod handshake;
#[cfg(feature = "__testing")]
mod hooks;
mod incoming;
mod inject;
#[cfg(test)]
pub(crate) mod inspection;
mod listen;
mod lookup;
mod matching;
mod missed;
mod notices;
mod operations;
mod outgoing;
mod overdraft;
mod peers;
mod progress;
mod proof;
mod reads;
mod receive;
mod receivers;
mod regions;
mod relayed;
mod report;
mod returned;
mod sends;
mod shortcuts;
mod slots;
mod timers;
mod transmit;
mod trim;
mod window;
mod wire;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};

use self::access::Accesses;
pub(crate) use self::access::Action;
use self::backlog::Backlog;
use self::batch::Batch;
use self::completions::Completions;
use self::connect::Attempt;
use self::connection::Connection;
use self::delivery::Arrival;
pub(crate) use self::delivery::ClaimId;
pub(crate) use self::dial::back_off;
#[cfg(feature = "__testing")]
pub use self::hooks::Recording;
use self::incoming::{Incoming, IncomingId};
pub(crate) use self::inject::Injection;
use self::lookup::LookupId;
use self::matching::{Posted, Unexpected};
use self::outgoing::{Exposed, Outgoing, OutgoingId};
use self::peers::PeerState;
pub(crate) use self::peers::Unreached;
use self::proof::{JobKey, Prover, Transcript};
use self::receivers::Receiver;
use self::regions::Region;
use self::report::Stall;
use self::returned::Returned;
use self::shortcuts::Shortcuts;
pub(crate) use self::slots::OpId;
use self::slots::Slots;
use self::timers::Timers;
use crate::address::{Address, Name, Peer, PeerKey};
use crate::counters::Counters;
use crate::device::{Device, LinkId};
use crate::settings::Settings;
use crate::time::Time;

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
    attempts: SecondaryMap<LinkId, (Attempt, Transcript, Prover)>,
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
    /// Messages that dropped receives gave back, by the receive that took them first.
    returned: FxHashMap<OpId, Returned>,
    /// Messages that closing has dropped.
    discarded: usize,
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
    next_trim: Time,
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
            returned: FxHashMap::default(),
            discarded: 0,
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
            next_trim: Time::default(),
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
}
