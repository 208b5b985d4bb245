//! All that the models know of the core's insides: its timers, and what tells two states apart.

use std::hash::{Hash, Hasher};

use super::Core;
use super::connect::Attempt;
use super::handshake::Session;
use super::missed::{CAUSE, Unseen};
use super::timers::Timer;
use super::wire::Header;
use crate::address::Name;
use crate::device::puppet::{Port, Puppet};
use crate::error::Error;
use crate::time::Time;

/// A timer of an endpoint that has one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Alarm {
    Redial,
    Awaited,
    GiveUp,
    Handshake(Port),
    Close(Port),
}

/// A frame without its header.
pub(crate) fn records_of(frame: &[u8]) -> &[u8] {
    &frame[Header::SIZE..]
}

impl Core<Puppet> {
    fn timers_for(&self, peer: Name) -> impl Iterator<Item = (Alarm, Timer)> {
        let of_peer = (self.names.get(&peer).into_iter()).flat_map(|&key| {
            [(Alarm::Redial, Timer::Redial(key)), (Alarm::GiveUp, Timer::GiveUp(key))]
        });
        let of_links = self.device.ports().into_iter().flat_map(|(port, link, _)| {
            [
                (Alarm::Handshake(port), Timer::Handshake(link)),
                (Alarm::Close(port), Timer::Close(link)),
            ]
        });
        (of_peer.chain(of_links).chain([(Alarm::Awaited, Timer::Awaited)]))
            .filter(|&(_, timer)| self.timers.get(timer).is_some_and(|due| due != Time::NEVER))
    }

    /// Empties the timers, and returns those that would have gone off.
    pub fn take_alarms(&mut self, peer: Name) -> Vec<Alarm> {
        let alarms: Vec<_> = self.timers_for(peer).map(|(alarm, _)| alarm).collect();
        let all: Vec<_> = std::iter::from_fn(|| self.timers.pop_due(Time(u64::MAX - 1))).collect();
        assert!(
            all.len() == alarms.len(),
            "one of {all:?} has outlived its link, or is no `Alarm`"
        );
        alarms
    }

    /// Makes one timer due. The clock stands still, so they can go off in any order.
    pub fn ring(&mut self, peer: Name, alarm: Alarm) {
        let (_, timer) = self.timers_for(peer).find(|&(its, _)| its == alarm).expect("it is set");
        self.timers.set(timer, self.device.now);
        self.service(false);
    }

    pub fn tick(&mut self) {
        self.next_tick = self.device.now;
        self.service(false);
    }

    /// The port of the connection to `peer`.
    pub fn active_port(&self, peer: Name) -> Option<Port> {
        let active = self.peers[*self.names.get(&peer)?].handshake.active()?;
        self.device.ports().iter().find(|(_, link, _)| *link == active).map(|&(port, ..)| port)
    }

    /// Whether the peer has failed by saying that we missed messages.
    pub fn has_missed_messages(&self) -> bool {
        self.peers
            .values()
            .any(|peer| matches!(peer.failure, Some(Error::Peer { cause: CAUSE, .. })))
    }

    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// Hashes what decides the core's next moves and cannot be seen from outside. Counters, times
    /// and the ids of links are left out, since they differ between states that behave alike.
    pub fn hash_insides(&self, peer: Name, incarnations: &[u64], into: &mut impl Hasher) {
        let peer = self.names.get(&peer).map(|&key| &self.peers[key]);
        // The handshake's memory of its last connection shows in what it would admit.
        let admitted = |epoch, order| {
            let admits = |&incarnation| {
                peer.map(|peer| peer.handshake.admits(Session { incarnation, epoch }, order))
            };
            incarnations.iter().map(admits).collect::<Vec<_>>()
        };
        (self.closed, peer.is_some(), admitted(0, u64::MAX)).hash(into);
        if let Some(peer) = peer {
            let dialing = peer.dialing.as_ref();
            dialing.map(|dialing| dialing.last.as_ref().map(|why| why.is_final())).hash(into);
            (peer.handshake.epoch(), peer.waiting.len(), peer.awaited, peer.leaving).hash(into);
            (peer.failure.is_some(), peer.undrained.is_some()).hash(into);
            let heard = peer.handshake.active().is_some_and(|link| self.connections[link].heard);
            (if heard { Unseen::Nothing } else { peer.unseen }).hash(into);
        }
        let orders = || {
            self.attempts.values().filter_map(|(attempt, ..)| match *attempt {
                Attempt::Accepted { order, .. } => Some(order),
                _ => None,
            })
        };
        for (_, link, _) in self.device.ports() {
            let attempt = self.attempts.get(link).map(|&(attempt, ..)| attempt);
            attempt.as_ref().map(std::mem::discriminant).hash(into);
            peer.map(|peer| peer.handshake.dialing() == Some(link)).hash(into);
            match attempt {
                Some(Attempt::Accepted { session, order, .. }) => {
                    let place = orders().filter(|&other| other < order).count();
                    (session, place, admitted(session.epoch, order)).hash(into);
                }
                Some(Attempt::Dialing(key)) => self.peers.contains_key(key).hash(into),
                _ => {}
            }
            if let Some(connection) = self.connections.get(link) {
                let farewell = connection.farewell.map(|its| [its.said, its.confirmed, its.heard]);
                (&connection.credits, connection.owed_frames, connection.control.len()).hash(into);
                (connection.incarnation, connection.peer_full, farewell).hash(into);
                (connection.hungry, connection.lively, connection.has_data()).hash(into);
            }
        }
    }
}
