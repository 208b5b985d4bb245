//! Peers, and the handshake that gives each at most one connection.
//!
//! The listener answers a request with LACK (its acknowledgement) or LNAK, and the connector answers
//! that with CACK or CNAK. This part ends where a link becomes a connection, and hands that on as a
//! [`Change`].

mod attempts;
mod awaited;
mod dial;
mod handshake;
#[cfg(feature = "__testing")]
mod hooks;
#[cfg(feature = "__testing")]
mod inspection;
mod join;
mod listen;
mod lookup;
mod missed;
mod peers;
pub mod proof;
mod resume;
mod room;

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::{SecondaryMap, SlotMap};

use self::attempts::Attempt;
pub(crate) use self::dial::back_off;
use self::handshake::Session;
#[cfg(feature = "__testing")]
pub use self::hooks::Recording;
pub(super) use self::join::JOIN_TIME;
pub(crate) use self::lookup::LookupId;
pub(crate) use self::peers::Unreached;
use self::peers::{PeerState, Unseen};
use self::proof::{JobKey, Prover, Transcript};
use self::resume::{Circuit, Stage};
use self::room::Room;
use super::env::Env;
use super::timers::Timer;
use super::wire::VERSION;
use crate::address::Address;
use crate::device::{Device, LinkId};
use crate::error::{Error, Result};
use crate::peer::{Name, Peer};
use crate::settings::Settings;
use crate::tables::{Id, Table};
use crate::time::Time;

/// What the rest of the protocol must act on, right after the call that led to it.
pub(super) enum Change {
    /// Take any earlier link or connection from the peer, and then [`Connections::establish`] this one.
    Opened(Opening),
    /// Give the connection this side link, which ends on that `rail` of the peer's.
    Joined { peer: Peer, link: LinkId, rail: u8 },
    /// End the interrupted connection, which cannot go on. If it `has_parted`, the peer lacks nothing.
    Abandoned { peer: Peer, has_parted: bool },
    /// That `matters` if anything but a posted receive waits for the peer.
    Unreachable { peer: Peer, error: Error, matters: bool },
}

pub(super) struct Opening {
    pub peer: Peer,
    pub link: LinkId,
    session: Session,
    order: u64,
    /// Which of the peer's adapters the link ends on.
    pub rail: u8,
    /// The longest frame that the peer takes.
    pub frame_size: usize,
    pub beginning: Beginning,
}

/// How a link comes to its connection.
pub(super) enum Beginning {
    /// A new one, which must send this record first.
    Dialed {
        cack: Vec<u8>,
    },
    Called,
    /// A new one for us. The peer began it at that epoch, on a link that brought nothing.
    Adopted {
        epoch: u32,
    },
    /// The one that there is, of whose frames the peer has `taken` so many.
    Resumed {
        taken: u64,
        has_dialed: bool,
    },
}

impl Opening {
    /// The run of the peer.
    pub fn incarnation(&self) -> u64 {
        self.session.incarnation
    }
}

/// A `W` is an operation that waits for a connection.
pub(super) struct Connections<W> {
    address: Address,
    incarnation: u64,
    version: u8,
    frame_size: usize,
    key: JobKey,
    random: fastrand::Rng,

    peers: Table<Peer, PeerState<W>>,
    names: FxHashMap<Name, Peer>,
    /// The places of removed peers, and the stamp of the last handle.
    free_places: Vec<u32>,
    stamp: u32,
    /// The low bits of the incarnation of each removed peer that may insist on a connection.
    forgotten: FxHashSet<u16>,

    /// Links in their handshake, how many of them others began, and how many have ever been answered.
    attempts: SecondaryMap<LinkId, (Attempt, Transcript, Prover)>,
    callers: usize,
    answered: u64,
    /// Those of side links, which `callers` leaves out.
    joins: usize,
    room: Room,
    lookups: SlotMap<LookupId, Option<Result<Name, Unreached>>>,
    changes: VecDeque<Change>,
    #[cfg(feature = "__testing")]
    tape: hooks::Tape,
}

/// Peers.
impl<W> Connections<W> {
    pub fn new(
        address: Address,
        settings: &Settings,
        incarnation: u64,
        mut random: fastrand::Rng,
    ) -> Self {
        Self {
            address,
            incarnation,
            version: VERSION,
            frame_size: settings.frame_size,
            key: JobKey::new(settings.key.bytes(), incarnation),
            stamp: random.u32(..),
            random,
            peers: Table::default(),
            names: FxHashMap::default(),
            free_places: Vec::new(),
            forgotten: FxHashSet::default(),
            attempts: SecondaryMap::new(),
            callers: 0,
            answered: 0,
            joins: 0,
            room: Room::new(settings.max_connections),
            lookups: SlotMap::with_key(),
            changes: VecDeque::new(),
            #[cfg(feature = "__testing")]
            tape: hooks::Tape::default(),
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn find(&self, name: Name) -> Option<Peer> {
        self.names.get(&name).copied().filter(|&peer| !self.is_leaving(peer))
    }

    pub fn find_or_add(&mut self, address: &Address) -> Peer {
        let unused = self.names.len() as u32;
        *self.names.entry(address.name()).or_insert_with(|| {
            self.stamp = self.stamp.wrapping_add(2);
            let peer = Peer::new(self.free_places.pop().unwrap_or(unused), self.stamp);
            self.peers.insert(peer, PeerState::new(address.clone(), self.address.name()));
            peer
        })
    }

    /// Returns the handle, and whether this has lifted a failure.
    pub fn add(&mut self, env: &mut Env<impl Device>, address: &Address) -> Result<(Peer, bool)> {
        let key = self.find_or_add(address);
        let peer = &mut self.peers[key];
        if peer.leaving {
            return Err(Error::Argument(
                "this peer is being removed: add it again once `remove_peer` has returned",
            ));
        }
        if key == env.this {
            return Ok((key, false));
        }
        peer.address = address.clone();
        peer.note_added();
        let had_failed = peer.failure.take().is_some();
        if had_failed {
            (peer.unseen, peer.undrained) = (Unseen::Nothing, None);
            env.ops.take_broken_promise(key);
        }
        Ok((key, had_failed))
    }

    fn known(&self, peer: Peer) -> Result<&PeerState<W>> {
        self.peers.get(peer).filter(|state| !state.leaving).ok_or(Error::UnknownPeer)
    }

    /// All peers, those that are being removed too.
    pub fn peers(&self) -> Vec<Peer> {
        self.peers.keys()
    }

    pub fn is_removed(&self, peer: Peer) -> bool {
        !self.peers.contains(peer)
    }

    pub fn is_leaving(&self, peer: Peer) -> bool {
        self.peers[peer].leaving
    }

    pub fn known_address(&self, peer: Peer) -> Result<&Address> {
        Ok(&self.known(peer)?.address)
    }

    pub fn address_of(&self, peer: Peer) -> &Address {
        &self.peers[peer].address
    }

    /// Fails unless the peer is known and has not failed.
    pub fn check(&self, peer: Peer) -> Result<()> {
        self.known(peer)?.failure.clone().map_or(Ok(()), Err)
    }

    pub fn failed_peers(&self) -> Vec<(Peer, Error)> {
        let present = self.peers.iter().filter(|(_, state)| !state.leaving);
        present.filter_map(|(peer, state)| Some((peer, state.failure.clone()?))).collect()
    }

    /// `None` for a peer that is connected or has never been wanted.
    pub fn describe(&self, peer: Peer, now: Time) -> Option<String> {
        let PeerState { dialing, failure, waiting, address, .. } = &self.peers[peer];
        let Some(dialing) = dialing.as_ref().filter(|_| !self.peers[peer].is_connected()) else {
            return failure.as_ref().map(|error| format!("failed: {error}"));
        };
        let (tried, attempts, waiting) =
            (now.since(dialing.started), dialing.attempts, waiting.len());
        let last =
            dialing.last.clone().map(|why| why.into_error(None, address.sockets()[0], tried));
        let last = last.map(|error| format!("\n    so far: {error}")).unwrap_or_default();
        Some(format!(
            "connecting for {tried:.1?}, {attempts} attempts, {waiting} sends queued{last}"
        ))
    }
}

/// The life of a peer's connection.
impl<W> Connections<W> {
    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    /// Nothing waits for that of a side link, and one on a dead rail is nearly always under way.
    pub fn has_handshakes(&self) -> bool {
        self.attempts.len() > self.joins
    }

    /// The link that carries the peer's frames. One that awaits the answer to a claim does not yet.
    pub fn active_link(&self, peer: Peer) -> Option<LinkId> {
        self.peers[peer].handshake.active().filter(|&link| !self.attempts.contains_key(link))
    }

    pub fn waiting(&self, peer: Peer) -> &VecDeque<W> {
        &self.peers[peer].waiting
    }

    /// Keeps an operation until the peer, which has passed [`Connections::check`], is connected.
    pub fn wait(&mut self, env: &mut Env<impl Device>, peer: Peer, operation: W) {
        self.peers[peer].waiting.push_back(operation);
        if self.peers[peer].waiting.len() == 1 {
            self.dial_if_needed(env, peer);
        }
    }

    /// Takes back an operation that waits, and says whether it was one.
    pub fn stop_waiting(&mut self, peer: Peer, is_its: impl Fn(&W) -> bool) -> bool {
        let Some(PeerState { waiting, .. }) = self.peers.get_mut(peer) else { return false };
        waiting.iter().position(is_its).and_then(|place| waiting.remove(place)).is_some()
    }

    /// The next operation to wait is a send that its caller takes as complete.
    pub fn expect_injection(&mut self, peer: Peer) {
        self.peers[peer].unseen = Unseen::Injection;
    }

    /// Returns the operations that have waited.
    pub fn establish(&mut self, env: &mut Env<impl Device>, opening: &Opening) -> VecDeque<W> {
        self.stop_dialing(env, opening.peer);
        let peer = &mut self.peers[opening.peer];
        peer.handshake.activate(opening.link, opening.session, opening.order);
        let (epoch, has_dialed) = match opening.beginning {
            Beginning::Resumed { .. } => {
                peer.circuit.iter_mut().for_each(|circuit| circuit.stage = Stage::Carried);
                peer.unseen = Unseen::Nothing;
                return std::mem::take(&mut peer.waiting);
            }
            Beginning::Adopted { epoch } => (epoch, false),
            Beginning::Called => (opening.session.epoch, false),
            Beginning::Dialed { .. } => (opening.session.epoch, true),
        };
        note!(Debug, "connected to {}", peer.address.public());
        let id = Session { epoch, ..opening.session };
        peer.circuit = Some(Circuit { id, has_dialed, stage: Stage::Carried });
        (peer.failure, peer.detours) = (None, Box::default());
        peer.unseen = if has_dialed { Unseen::Connection(id) } else { Unseen::Nothing };
        peer.may_insist = if has_dialed { peer.may_insist } else { Some(id.incarnation) };
        if !peer.leaving {
            peer.undrained = None;
            env.ops.take_broken_promise(opening.peer);
        }
        env.counters.connections += 1;
        std::mem::take(&mut peer.waiting)
    }

    /// No new operation may use the peer's connection. Returns false if that was so already.
    pub fn on_end(&mut self, env: &mut Env<impl Device>, key: Peer, has_heard: bool) -> bool {
        let peer = &mut self.peers[key];
        let Some(circuit) = peer.circuit.filter(|_| peer.is_connected()) else { return false };
        peer.circuit = Some(Circuit { stage: Stage::Ended, ..circuit });
        if has_heard {
            peer.unseen = Unseen::Nothing;
        }
        self.drop_own_attempt(env, key);
        true
    }

    /// [`Connections::on_end`] for a connection whose peer has said goodbye.
    pub fn on_goodbye(&mut self, env: &mut Env<impl Device>, key: Peer) -> bool {
        let is_news = self.on_end(env, key, true);
        self.peers[key].circuit.iter_mut().for_each(|circuit| circuit.stage = Stage::Parted);
        is_news
    }

    /// The peer has our goodbye, so it knows that we saw the connection.
    pub fn on_closed(&mut self, peer: Peer) {
        self.peers[peer].may_insist = None;
    }

    pub fn on_undrained(&mut self, peer: Peer, error: &Error) {
        self.peers[peer].undrained = Some(error.clone());
    }

    /// Fails whatever is asked of the peer from now on, and returns the operations that have waited.
    pub fn fail(&mut self, env: &mut Env<impl Device>, peer: Peer, error: &Error) -> VecDeque<W> {
        self.stop_dialing(env, peer);
        self.peers[peer].failure = Some(error.clone());
        self.peers[peer].forget_idle();
        std::mem::take(&mut self.peers[peer].waiting)
    }

    fn stop_dialing(&mut self, env: &mut Env<impl Device>, peer: Peer) {
        (self.peers[peer].dialing, self.peers[peer].awaited) = (None, false);
        env.timers.clear(Timer::Redial(peer));
        env.timers.clear(Timer::GiveUp(peer));
    }

    /// Takes no more operations for the peer. Those that wait get `close_timeout` unless it `outwaits` them.
    pub fn leave(&mut self, env: &mut Env<impl Device>, peer: Peer, outwaits: bool) {
        self.peers[peer].leaving = true;
        let (now, timeout) = (env.device.now(), env.settings.close_timeout);
        let sooner = env.timers.get(Timer::GiveUp(peer)).filter(|_| !env.outwaits_silence());
        if !self.peers[peer].waiting.is_empty()
            && !outwaits
            && sooner.is_none_or(|due| due > now + timeout)
        {
            env.set_timer(Timer::GiveUp(peer), timeout);
        }
    }

    /// Why the peer could not be given all that was sent to it.
    pub fn take_undrained(&mut self, env: &mut Env<impl Device>, peer: Peer) -> Option<Error> {
        self.peers[peer].undrained.take().or(env.ops.take_broken_promise(peer))
    }

    /// Forgets a peer that has no connection and nothing waiting.
    pub fn remove(&mut self, env: &mut Env<impl Device>, peer: Peer) -> Address {
        self.stop_dialing(env, peer);
        let PeerState { address, may_insist, .. } =
            self.peers.remove(peer).expect("the peer is known");
        self.forgotten.extend(may_insist.map(|incarnation| incarnation as u16));
        self.names.remove(&address.name());
        self.free_places.push(peer.place() as u32);
        address
    }

    /// Ends every handshake, for an endpoint that is closing.
    pub fn drop_attempts(&mut self, env: &mut Env<impl Device>) {
        for link in self.attempts.keys().collect::<Vec<_>>() {
            self.on_attempt_lost(env, link, Unreached::Peer(crate::PeerError::Closed));
        }
    }
}
