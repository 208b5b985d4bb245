//! What the models know of handshakes.

use std::hash::{Hash, Hasher};

use super::Connections;
use super::attempts::Attempt;
use super::handshake::Session;
use super::missed::CAUSE;
use super::peers::Unseen;
use crate::device::LinkId;
use crate::error::Error;
use crate::peer::{Name, Peer};

impl<W> Connections<W> {
    pub fn named(&self, name: Name) -> Option<Peer> {
        self.names.get(&name).copied()
    }

    /// Whether a peer has failed by saying that we missed messages.
    pub fn has_missed_messages(&self) -> bool {
        self.peers
            .iter()
            .any(|(_, peer)| matches!(peer.failure, Some(Error::Peer { cause: CAUSE, .. })))
    }

    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// Hashes what decides the next moves with one peer, which `has_heard` us on its connection.
    pub fn hash_state(
        &self,
        (peer, has_heard): (Option<Peer>, bool),
        links: impl Iterator<Item = LinkId>,
        incarnations: &[u64],
        into: &mut impl Hasher,
    ) {
        let peer = peer.map(|peer| &self.peers[peer]);
        // The handshake's memory of its last connection shows in what it would admit.
        let admitted = |epoch, order| {
            let admits = |&incarnation| {
                peer.map(|peer| peer.handshake.admits(Session { incarnation, epoch }, order))
            };
            incarnations.iter().map(admits).collect::<Vec<_>>()
        };
        (peer.is_some(), admitted(0, u64::MAX)).hash(into);
        incarnations.iter().for_each(|&it| self.forgotten.contains(&(it as u16)).hash(into));
        if let Some(peer) = peer {
            let dialing = peer.dialing.as_ref();
            dialing.map(|dialing| dialing.last.as_ref().map(|why| why.is_final())).hash(into);
            dialing.is_some_and(|dialing| dialing.may_give_way).hash(into);
            (peer.handshake.epoch(), peer.waiting.len(), peer.awaited, peer.leaving).hash(into);
            (peer.failure.is_some(), peer.undrained.is_some()).hash(into);
            (peer.circuit, peer.may_insist, peer.handshake.active().is_some()).hash(into);
            let has_heard = has_heard && peer.is_connected();
            (if has_heard { Unseen::Nothing } else { peer.unseen }).hash(into);
        }
        let orders = || {
            self.attempts.values().filter_map(|(attempt, ..)| match *attempt {
                Attempt::Accepted { order, .. } => Some(order),
                _ => None,
            })
        };
        for link in links {
            let attempt = self.attempts.get(link).map(|&(attempt, ..)| attempt);
            attempt.as_ref().map(std::mem::discriminant).hash(into);
            peer.map(|peer| {
                [peer.handshake.dialing(), peer.handshake.active()].map(|it| it == Some(link))
            })
            .hash(into);
            match attempt {
                Some(Attempt::Accepted { session, order, .. }) => {
                    let place = orders().filter(|&other| other < order).count();
                    (session, place, admitted(session.epoch, order)).hash(into);
                }
                Some(Attempt::Dialing(peer) | Attempt::Resuming { peer, .. }) => {
                    self.peers.contains(peer).hash(into)
                }
                _ => {}
            }
        }
    }
}
