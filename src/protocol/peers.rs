//! The peers that an endpoint knows, and what happens to their operations when one goes.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use super::handshake::Handshake;
use super::missed::Unseen;
use super::notices::Notices;
use super::timers::Timer;
use super::{Core, OpId};
use crate::address::{Address, Name, Peer, PeerKey};
use crate::device::{Device, LinkId, Loss};
use crate::error::{Error, PeerError, Result};
use crate::route::Route;
use crate::time::Time;

pub(super) struct PeerState {
    pub address: Address,
    pub handshake: Handshake<LinkId>,
    /// Sends and one-sided operations that wait for a connection.
    pub waiting: VecDeque<OpId>,
    pub dialing: Option<Dialing>,
    /// Whether we connect even with nothing to send, because something waits for its messages.
    pub awaited: bool,
    /// Blocking probes that name it.
    pub probes: usize,
    /// Why operations fail. It stays until the peer is added again or connects to us, so that a
    /// new connection never hides the messages that an old one lost.
    pub failure: Option<Error>,
    pub unseen: Unseen,
    /// Set once the caller has begun to remove it.
    pub leaving: bool,
    /// Why sends that closing answers for could not be delivered.
    pub undrained: Option<Error>,
    /// Its connections, closing ones included.
    pub connections: usize,
    pub notices: Notices,
}

/// An effort to reach a peer, over any number of attempts.
pub(super) struct Dialing {
    pub started: Time,
    pub attempts: u32,
    /// How many ways there are to try.
    pub doors: u32,
    pub last: Option<Unreached>,
    /// Since when no attempt has found anyone there.
    pub absent_since: Option<Time>,
    /// The last run of attempts, by number, that each found nobody listening.
    pub vacant: Range<u32>,
}

impl Dialing {
    pub fn new(started: Time) -> Self {
        Self { started, attempts: 0, doors: 1, last: None, absent_since: None, vacant: 0..0 }
    }
}

/// Why one attempt failed.
#[derive(Clone, Debug)]
pub(crate) enum Unreached {
    Lost(Loss),
    Peer(PeerError),
}

impl Unreached {
    /// Whether trying the same address again is pointless.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Peer(_) | Self::Lost(Loss::Local(_) | Loss::NoPath))
    }

    /// Of two failures, the one that says more. An address with no route says least.
    pub fn or(self, earlier: Option<Self>) -> Self {
        match (&self, earlier) {
            (Self::Lost(Loss::NoRoute | Loss::NoAnswer), Some(earlier)) => earlier,
            _ => self,
        }
    }

    pub fn into_error(self, name: Option<Name>, socket: SocketAddr, tried: Duration) -> Error {
        let cause = match self {
            Self::Peer(cause) => cause,
            Self::Lost(Loss::Local(error)) => return error.into(),
            Self::Lost(Loss::NoPath) => PeerError::NoPath,
            Self::Lost(Loss::NoRoute) => PeerError::NoRoute,
            Self::Lost(Loss::Vacant | Loss::Refused | Loss::Disconnected | Loss::Corrupt) => {
                PeerError::Refused(tried)
            }
            Self::Lost(Loss::NoAnswer | Loss::AccessRefused | Loss::Work(_)) => {
                PeerError::NoAnswer(tried)
            }
        };
        Error::Peer { name, address: Some(socket.into()), cause }
    }
}

impl PeerState {
    pub fn new(address: Address, own_name: Name) -> Self {
        Self {
            handshake: Handshake::new(own_name < address.name()),
            address,
            waiting: VecDeque::new(),
            dialing: None,
            awaited: false,
            probes: 0,
            failure: None,
            unseen: Unseen::Nothing,
            leaving: false,
            undrained: None,
            connections: 0,
            notices: Notices::default(),
        }
    }

    pub fn error(&self, cause: PeerError) -> Error {
        Error::Peer {
            name: Some(self.address.name()),
            address: Some(self.address.sockets()[0].into()),
            cause,
        }
    }
}

impl<D: Device> Core<D> {
    #[inline]
    pub(super) fn handle(&self, key: PeerKey) -> Peer {
        Peer::new(key, self.this.owner())
    }

    #[inline(always)]
    pub(super) fn known(&self, peer: Peer) -> Option<&PeerState> {
        self.peers
            .get(peer.key())
            .filter(|state| peer.owner() == self.this.owner() && !state.leaving)
    }

    pub(super) fn peer(&self, peer: Peer) -> Result<&PeerState> {
        self.known(peer).ok_or(Error::UnknownPeer)
    }

    /// The link to a peer that is known and connected.
    #[inline(always)]
    pub(super) fn active_link(&self, peer: Peer) -> Option<LinkId> {
        self.known(peer)?.handshake.active()
    }

    pub(super) fn find_or_add(&mut self, address: &Address) -> PeerKey {
        let own_name = self.address.name();
        *self
            .names
            .entry(address.name())
            .or_insert_with(|| self.peers.insert(PeerState::new(address.clone(), own_name)))
    }

    pub fn add_peer(&mut self, address: &Address) -> Result<Peer> {
        let key = self.find_or_add(address);
        let peer = &mut self.peers[key];
        if peer.leaving {
            return Err(Error::Argument(
                "this peer is being removed: add it again once `remove_peer` has returned",
            ));
        }
        if key != self.this.key() {
            peer.address = address.clone();
            if peer.failure.take().is_some() {
                peer.unseen = Unseen::Nothing;
                peer.undrained = None;
                peer.notices.forgive();
            }
        }
        Ok(self.handle(key))
    }

    pub fn peer_address(&self, peer: Peer) -> Result<Address> {
        Ok(self.peer(peer)?.address.clone())
    }

    pub fn route(&self, peer: Peer) -> Option<Route> {
        self.device.route(self.active_link(peer)?)
    }

    /// Fails what waits for the peer, and whatever is asked of it from now on.
    pub(super) fn fail_peer(&mut self, key: PeerKey, error: &Error) {
        self.stop_dialing(key);
        let peer = &mut self.peers[key];
        peer.failure = Some(error.clone());
        let sends = std::mem::take(&mut peer.waiting);
        self.news = true;
        sends.into_iter().for_each(|op| self.fail_waiting(op, error));
        self.fail_receives(Some(key), error);
    }

    pub(super) fn stop_dialing(&mut self, key: PeerKey) {
        (self.peers[key].dialing, self.peers[key].awaited) = (None, false);
        self.timers.clear(Timer::Redial(key));
        self.timers.clear(Timer::GiveUp(key));
    }
}
