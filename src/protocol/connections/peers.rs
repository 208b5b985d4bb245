//! What an endpoint knows of one peer, apart from its connection.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use super::handshake::{Handshake, Session};
use super::resume::Circuit;
use crate::address::Address;
use crate::device::{LinkId, Loss, TransportAddress};
use crate::error::{Error, PeerError};
use crate::peer::Name;
use crate::time::Time;

pub(super) struct PeerState<W> {
    pub address: Address,
    pub handshake: Handshake<LinkId>,
    pub circuit: Option<Circuit>,
    /// The ways of the links that it had on several rails, the likeliest to work first.
    pub detours: Box<[TransportAddress]>,
    /// A run of it that began a connection, and may not know that we saw that.
    pub may_insist: Option<u64>,
    /// Operations that wait for a connection.
    pub waiting: VecDeque<W>,
    pub dialing: Option<Dialing>,
    /// Whether we connect even with nothing to send, because something waits for its messages.
    pub awaited: bool,
    /// Whether it is in line for a handshake.
    pub awaits_room: bool,
    /// Blocking probes that name it.
    pub probes: usize,
    /// Why operations fail. It stays until the peer is added again or connects to us, so that a
    /// new connection never hides the messages that an old one lost.
    pub failure: Option<Error>,
    pub unseen: Unseen,
    /// Set once the caller has begun to remove it.
    pub leaving: bool,
    /// Why closing could not deliver all that was sent.
    pub undrained: Option<Error>,
}

/// What a peer cannot know to be lost, should it fail now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Unseen {
    Nothing,
    /// A message that the caller takes as sent waits for a connection.
    Injection,
    /// We have sent CACK, and may not have heard from the peer since.
    Connection(Session),
}

/// An effort to reach a peer, over any number of attempts.
pub(super) struct Dialing {
    pub started: Time,
    pub attempts: u32,
    /// How many ways there are to try.
    pub addresses: u32,
    pub last: Option<Unreached>,
    /// Whether an attempt has failed since we last gave way to the peer's.
    pub may_give_way: bool,
    /// Since when no attempt has found anyone there.
    pub absent_since: Option<Time>,
    /// The last run of attempts, by number, that each found nobody listening.
    vacant: Range<u32>,
    /// Whether the last attempt went to where an interrupted connection's link had ended.
    pub is_at_last_ip: bool,
}

impl Dialing {
    pub fn new(started: Time) -> Self {
        Self {
            started,
            attempts: 0,
            addresses: 1,
            last: None,
            may_give_way: false,
            absent_since: None,
            vacant: 0..0,
            is_at_last_ip: false,
        }
    }

    /// The last attempt was no failure, so the same address is next.
    pub fn repeat(&mut self) {
        self.attempts = self.attempts.saturating_sub(1);
    }

    /// The last attempt found nobody.
    pub fn note_vacancy(&mut self) {
        let this = self.attempts.saturating_sub(1);
        self.vacant = if self.vacant.end >= this { self.vacant.start } else { this }..self.attempts;
    }

    pub fn vacancies(&self) -> usize {
        self.vacant.len()
    }

    pub fn is_all_vacant(&self) -> bool {
        self.vacant.len() >= self.addresses as usize
    }
}

/// Why one attempt failed.
#[derive(Clone, Debug)]
pub enum Unreached {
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
            Self::Lost(
                Loss::Vacant
                | Loss::Refused
                | Loss::Disconnected
                | Loss::Corrupt
                | Loss::Unacknowledged,
            ) => PeerError::Refused(tried),
            Self::Lost(Loss::NoAnswer | Loss::AccessRefused | Loss::Work(_)) => {
                PeerError::NoAnswer(tried)
            }
        };
        Error::Peer { name, address: Some(socket.into()), cause }
    }
}

impl<W> PeerState<W> {
    pub fn new(address: Address, own_name: Name) -> Self {
        Self {
            handshake: Handshake::new(own_name < address.name()),
            address,
            circuit: None,
            detours: Box::default(),
            may_insist: None,
            waiting: VecDeque::new(),
            dialing: None,
            awaited: false,
            awaits_room: false,
            probes: 0,
            failure: None,
            unseen: Unseen::Nothing,
            leaving: false,
            undrained: None,
        }
    }
}
