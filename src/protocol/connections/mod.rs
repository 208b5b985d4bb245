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
mod listen;
mod lookup;
mod missed;
mod peers;
pub mod proof;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};

use self::attempts::Attempt;
pub(crate) use self::dial::back_off;
use self::handshake::Session;
#[cfg(feature = "__testing")]
pub use self::hooks::Recording;
pub(crate) use self::lookup::LookupId;
pub(crate) use self::peers::Unreached;
use self::peers::{PeerState, Unseen};
use self::proof::{JobKey, Prover, Transcript};
use super::env::Env;
use super::timers::Timer;
use super::wire::VERSION;
use crate::address::Address;
use crate::device::{Device, LinkId};
use crate::error::{Error, Result};
use crate::peer::{Name, Peer};
use crate::tables::{Id, Table};
use crate::time::Time;

/// What the rest of the protocol must act on, right after the call that led to it.
pub(super) enum Change {
    /// End any earlier connection to the peer, and then [`Connections::establish`] this one.
    Opened(Opening),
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
    /// The record that the connector must send first.
    pub cack: Option<Vec<u8>>,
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
    key: JobKey,
    random: fastrand::Rng,

    peers: Table<Peer, PeerState<W>>,
    names: FxHashMap<Name, Peer>,
    /// The places of removed peers, and the stamp of the last handle.
    free_places: Vec<u32>,
    stamp: u32,

    /// Links in their handshake, how many of them others began, and how many have ever been answered.
    attempts: SecondaryMap<LinkId, (Attempt, Transcript, Prover)>,
    callers: usize,
    answered: u64,
    lookups: SlotMap<LookupId, Option<Result<Name, Unreached>>>,
    changes: VecDeque<Change>,
    #[cfg(feature = "__testing")]
    tape: hooks::Tape,
}

/// Peers.
impl<W> Connections<W> {
    pub fn new(
        address: Address,
        job_key: &[u8],
        incarnation: u64,
        mut random: fastrand::Rng,
    ) -> Self {
        Self {
            address,
            incarnation,
            version: VERSION,
            key: JobKey::new(job_key, incarnation),
            stamp: random.u32(..),
            random,
            peers: Table::default(),
            names: FxHashMap::default(),
            free_places: Vec::new(),
            attempts: SecondaryMap::new(),
            callers: 0,
            answered: 0,
            lookups: SlotMap::with_key(),
            changes: VecDeque::new(),
            #[cfg(feature = "__testing")]
            tape: hooks::Tape::default(),
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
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
        let Some(dialing) = dialing else {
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

    pub fn has_handshakes(&self) -> bool {
        !self.attempts.is_empty()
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

    /// The next operation to wait is a send that its caller takes as complete.
    pub fn expect_injection(&mut self, peer: Peer) {
        self.peers[peer].unseen = Unseen::Injection;
    }

    /// Returns the operations that have waited.
    pub fn establish(&mut self, env: &mut Env<impl Device>, opening: &Opening) -> VecDeque<W> {
        self.stop_dialing(env, opening.peer);
        let peer = &mut self.peers[opening.peer];
        note!(Debug, "connected to {}", peer.address.public());
        peer.handshake.activate(opening.link, opening.session, opening.order);
        peer.failure = None;
        peer.unseen = if opening.cack.is_some() {
            Unseen::Connection(opening.session)
        } else {
            Unseen::Nothing
        };
        if !peer.leaving {
            peer.undrained = None;
            env.ops.take_broken_promise(opening.peer);
        }
        env.counters.connections += 1;
        std::mem::take(&mut peer.waiting)
    }

    /// No new operation may use `link`. Returns false if that was so already.
    pub fn on_end(&mut self, peer: Peer, link: LinkId, has_heard: bool) -> bool {
        let peer = &mut self.peers[peer];
        let was_active = peer.handshake.on_end(link);
        if was_active && has_heard {
            peer.unseen = Unseen::Nothing;
        }
        was_active
    }

    pub fn on_undrained(&mut self, peer: Peer, error: &Error) {
        self.peers[peer].undrained = Some(error.clone());
    }

    /// Fails whatever is asked of the peer from now on, and returns the operations that have waited.
    pub fn fail(&mut self, env: &mut Env<impl Device>, peer: Peer, error: &Error) -> VecDeque<W> {
        self.stop_dialing(env, peer);
        self.peers[peer].failure = Some(error.clone());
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
        let PeerState { address, .. } = self.peers.remove(peer).expect("the peer is known");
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
