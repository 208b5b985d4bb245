//! All that the models know of the core's insides: its timers, and what tells two states apart.

use std::hash::{Hash, Hasher};

use super::Core;
use super::timers::Timer;
use crate::device::{Device, LinkId};
use crate::peer::Name;
use crate::time::Time;

/// A timer of an endpoint that has one peer. `Port` is the model's name for a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Alarm<Port> {
    Redial,
    Awaited,
    GiveUp,
    Handshake(Port),
    Close,
    Outage,
}

impl<D: Device> Core<D> {
    fn timers_for<P: Copy>(
        &self,
        peer: Name,
        ports: &[(P, LinkId)],
    ) -> impl Iterator<Item = (Alarm<P>, Timer)> {
        let of_peer = self.connections.named(peer).into_iter().flat_map(|key| {
            [
                (Alarm::Redial, Timer::Redial(key)),
                (Alarm::GiveUp, Timer::GiveUp(key)),
                (Alarm::Close, Timer::Close(key)),
                (Alarm::Outage, Timer::Outage(key)),
            ]
        });
        let of_links =
            ports.iter().map(|&(port, link)| (Alarm::Handshake(port), Timer::Handshake(link)));
        (of_peer.chain(of_links).chain([(Alarm::Awaited, Timer::Awaited)])).filter(|&(_, timer)| {
            self.cx.env.timers.get(timer).is_some_and(|due| due != Time::NEVER)
        })
    }

    /// Empties the timers, and returns those that would have gone off.
    pub fn take_alarms<P: Copy>(&mut self, peer: Name, ports: &[(P, LinkId)]) -> Vec<Alarm<P>> {
        let alarms: Vec<_> = self.timers_for(peer, ports).map(|(alarm, _)| alarm).collect();
        let all: Vec<_> =
            std::iter::from_fn(|| self.cx.env.timers.pop_due(Time(u64::MAX - 1))).collect();
        assert!(
            all.len() == alarms.len(),
            "one of {all:?} has outlived its link, or is no `Alarm`"
        );
        alarms
    }

    /// Makes one timer due. The clock stands still, so they can go off in any order.
    pub fn ring<P: Copy + Eq>(&mut self, peer: Name, ports: &[(P, LinkId)], alarm: Alarm<P>) {
        let (_, timer) =
            self.timers_for(peer, ports).find(|&(its, _)| its == alarm).expect("it is set");
        self.cx.env.timers.set(timer, self.cx.env.device.now());
        self.service(false);
    }

    pub fn tick(&mut self) {
        self.ticks.plan(self.cx.env.device.now());
        self.service(false);
    }

    /// The port of the connection to `peer`.
    pub fn active_port<P: Copy>(&self, peer: Name, ports: &[(P, LinkId)]) -> Option<P> {
        let active = self.connections.active_link(self.connections.named(peer)?)?;
        ports.iter().find(|(_, link)| *link == active).map(|&(port, _)| port)
    }

    /// Whether there is a connection to `peer`, with a link or without.
    pub fn has_connection(&self, peer: Name) -> bool {
        self.connections.named(peer).is_some_and(|peer| self.vcs.contains(peer))
    }

    pub fn credits_held(&self, peer: Name) -> u16 {
        let vc = self.connections.named(peer).and_then(|peer| self.vcs.get(peer));
        vc.map_or(0, |vc| vc.credits_held())
    }

    pub fn has_missed_messages(&self) -> bool {
        self.connections.has_missed_messages()
    }

    pub fn incarnation(&self) -> u64 {
        self.connections.incarnation()
    }

    /// Hashes what decides the core's next moves and cannot be seen from outside. Counters, times
    /// and the ids of links are left out, since they differ between states that behave alike.
    pub fn hash_insides<P>(
        &self,
        peer: Name,
        ports: &[(P, LinkId)],
        incarnations: &[u64],
        into: &mut impl Hasher,
    ) {
        let peer = self.connections.named(peer);
        let has_heard = peer.and_then(|peer| self.vcs.get(peer)).is_some_and(|vc| vc.has_heard());
        let links = || ports.iter().map(|&(_, link)| link);
        self.cx.env.is_closed.hash(into);
        self.connections.hash_state((peer, has_heard), links(), incarnations, into);
        peer.and_then(|peer| self.vcs.get(peer)).map(|vc| vc.state()).hash(into);
        links().for_each(|link| self.links.contains(link).hash(into));
    }
}
