//! Peers' comings and goings, until those who asked for them take them.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::error::{Error, PeerError};
use crate::peer::Peer;

/// A change in a peer's connection, from [`PeerEvents`](crate::PeerEvents).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerEvent {
    /// Either side has connected to the other. This comes before any of that connection's messages.
    Connected(Peer),
    /// Its link has failed for this reason, and its operations wait for another. `Resumed`, `Closed`
    /// or `Failed` follows. Closing an idle link and opening it again are no events.
    Interrupted(Peer, Error),
    /// The connection goes on over a new link, and has lost no message.
    Resumed(Peer),
    /// It has closed its endpoint, or either side has removed the other.
    Closed(Peer),
    /// It has died, restarted or proved unreachable. Its operations give this error.
    Failed(Peer, Error),
}

impl PeerEvent {
    /// What it means that operations on `peer` fail with `error` from now on.
    pub(crate) fn of_failure(peer: Peer, error: &Error) -> Option<Self> {
        match error {
            // It is this endpoint that has gone.
            Error::Closed => None,
            Error::UnknownPeer | Error::Peer { cause: PeerError::Closed, .. } => {
                Some(Self::Closed(peer))
            }
            _ => Some(Self::Failed(peer, error.clone())),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Subscription(u64);

/// A queue for each subscription. With none, nothing is kept.
#[derive(Default)]
pub struct Subscriptions {
    queues: FxHashMap<Subscription, VecDeque<PeerEvent>>,
    made: u64,
}

impl Subscriptions {
    pub fn subscribe(&mut self) -> Subscription {
        self.made += 1;
        self.queues.insert(Subscription(self.made), VecDeque::new());
        Subscription(self.made)
    }

    pub fn unsubscribe(&mut self, subscription: Subscription) {
        self.queues.remove(&subscription);
    }

    /// Says whether anybody has asked for it.
    pub(super) fn push(&mut self, event: &PeerEvent) -> bool {
        self.queues.values_mut().for_each(|queue| queue.push_back(event.clone()));
        !self.queues.is_empty()
    }

    pub fn has_any(&self, subscription: Subscription) -> bool {
        self.queues.get(&subscription).is_some_and(|queue| !queue.is_empty())
    }

    pub fn take(&mut self, subscription: Subscription) -> Option<PeerEvent> {
        self.queues.get_mut(&subscription)?.pop_front()
    }
}
