//! Which side links to open, and when to try again.
//!
//! Each end lists its ports once either wants side links, and again after each outage. Only the end
//! that dialed the frames' link dials them, so no requests cross, and it has any secret.

use std::time::Duration;

use super::{RailLink, Rails};
use crate::device::{Device, Port, TransportAddress};
use crate::protocol::env::Env;
use crate::protocol::wire::RailRecord;
use crate::time::Time;

/// The most of a peer's ports that are kept, which also bounds a connection's links.
pub(super) const MOST_PORTS: usize = 32;
/// The pause between attempts. It doubles for a port that has never worked.
const PAUSE: Duration = Duration::from_millis(500);
/// Each failure with work in flight costs an outage. So an adapter whose links keep failing sooner than
/// this rests, for twice as long each time.
const FLAPPING: Duration = Duration::from_secs(5);
const MOST_DOUBLINGS: u32 = 8;

struct Theirs {
    port: Port,
    attempts: u32,
    next_attempt: Time,
    /// The adapter of ours that the last attempt went from, and its deadline.
    dialing: (u8, Time),
}

/// An adapter of ours whose links have failed early, so many times in a row.
struct Rest {
    rail: u8,
    strikes: u32,
    until: Time,
}

#[derive(Default)]
pub(super) struct Ports {
    theirs: Vec<Theirs>,
    /// A bit for each adapter of the peer's that has had a link.
    worked: u64,
    rests: Vec<Rest>,
    /// The side links that either end wants, and the number that the peer has had from us on this link.
    wanted: u8,
    told: u8,
    dials: bool,
}

fn bit(rail: u8) -> u64 {
    1 << (rail % 64)
}

impl Ports {
    pub fn want(&mut self, count: u8) {
        self.wanted = self.wanted.max(count);
    }

    pub fn add<D: Device>(&mut self, env: &Env<D>, port: Port, rest_millis: u32) {
        let is_new = self.theirs.iter().all(|it| it.port.socket != port.socket);
        if is_new && self.theirs.len() < MOST_PORTS {
            let next_attempt = env.device.now() + Duration::from_millis(rest_millis.into());
            self.theirs.push(Theirs { port, attempts: 0, next_attempt, dialing: (0, Time(0)) });
        }
    }

    pub fn strike(&mut self, rail: u8, lived: Duration, now: Time) {
        let earlier = self.rests.extract_if(.., |it| it.rail == rail).map(|it| it.strikes).max();
        let strikes = earlier.filter(|_| lived < FLAPPING).map_or(0, |it| it + 1);
        self.rests.push(Rest {
            rail,
            strikes,
            until: now + PAUSE * (1 << strikes.min(MOST_DOUBLINGS)),
        });
    }

    fn rest(&self, rail: u8, now: Time) -> Duration {
        self.rests
            .iter()
            .find(|it| it.rail == rail)
            .map_or(Duration::ZERO, |it| it.until.since(now))
    }

    fn on(&self, rail: u8) -> impl Iterator<Item = Port> {
        self.theirs.iter().map(|it| it.port).filter(move |port| port.rail == rail)
    }

    pub fn way_of<D: Device>(&self, env: &Env<D>, link: &RailLink) -> Option<TransportAddress> {
        let way = |port: Port| env.device.way_to(port.socket, &|ours| ours == link.ours);
        self.on(link.theirs).find_map(way).map(|(way, _)| way)
    }
}

impl Rails {
    /// The frames have a new link. Add that next.
    pub fn restart(&mut self, has_dialed: bool) {
        self.ports.theirs.clear();
        (self.ports.told, self.ports.dials) = (0, has_dialed);
    }

    pub(super) fn on_linked<D: Device>(&mut self, env: &Env<D>, theirs: u8) {
        self.ports.worked |= bit(theirs);
        for it in self.ports.theirs.iter_mut().filter(|it| it.port.rail == theirs) {
            it.dialing.1 = Time(0);
        }
        if self.links.len() > 1 {
            self.rate_links(env);
        }
    }

    pub(super) fn on_wish<D: Device>(&mut self, env: &Env<D>, count: u8) {
        self.ports.want(count);
        self.load.moves += u64::from(self.ports.dials);
        self.load.watched = self.load.watched.max(1);
        self.rate_links(env);
    }

    fn rate_links<D: Device>(&mut self, env: &Env<D>) {
        let own = env.device.ports();
        for it in &mut self.links {
            let ours = own.iter().find(|port| port.rail == it.ours).copied();
            let ends = ours.into_iter().chain(self.ports.on(it.theirs));
            it.nominal = ends.map(|port| port.rate).min().unwrap_or(0).max(1) as f32 / 8000.0;
        }
    }

    pub(super) fn tell_ports<D: Device>(&mut self, env: &Env<D>) {
        let Ports { wanted, told, .. } = self.ports;
        if told == wanted {
            return;
        }
        for port in env.device.ports().into_iter().filter(|_| told == 0) {
            let rest_millis = self.ports.rest(port.rail, env.device.now()).as_millis() as u32;
            self.outbox.push(RailRecord::Port { port, rest_millis });
        }
        self.outbox.push(RailRecord::Want { count: wanted });
        self.ports.told = wanted;
    }

    /// The end that dials does so only under load, and may be the mere target of our accesses.
    pub(super) fn remind(&mut self) {
        let Ports { theirs, wanted, dials, .. } = &self.ports;
        let is_missing = |it: &Theirs| self.links.iter().all(|link| link.theirs != it.port.rail);
        if !dials && self.links.len() <= usize::from(*wanted) && theirs.iter().any(is_missing) {
            self.outbox.push(RailRecord::Want { count: *wanted });
        }
    }

    /// Whether it wants no more than a spare link.
    pub fn wants_spare(&self) -> bool {
        self.ports.wanted == 1
    }

    /// The way for another side link, if one is wanted and due. Its attempt may take `limit`.
    pub fn next_way<D: Device>(
        &mut self,
        env: &Env<D>,
        limit: Duration,
    ) -> Option<TransportAddress> {
        (self.ports.dials && self.is_loaded() && !self.links.is_empty()).then_some(())?;
        let (now, ports) = (env.device.now(), &mut self.ports);
        let dialing = ports.theirs.iter().filter(|it| now < it.dialing.1);
        let taken: Vec<_> = (self.links.iter().map(|it| (it.ours, it.theirs)))
            .chain(dialing.map(|it| (it.dialing.0, it.port.rail)))
            .collect();
        (taken.len() <= ports.wanted.into()).then_some(())?;
        for index in 0..ports.theirs.len() {
            let Theirs { port, next_attempt, .. } = ports.theirs[index];
            if now < next_attempt || taken.iter().any(|it| it.1 == port.rail) {
                continue;
            }
            let is_free =
                |ours| taken.iter().all(|it| it.0 != ours) && ports.rest(ours, now).is_zero();
            let way = env.device.way_to(port.socket, &is_free);
            let it = &mut ports.theirs[index];
            it.attempts += u32::from(ports.worked & bit(port.rail) == 0);
            it.next_attempt = now + PAUSE * (1 << it.attempts.min(MOST_DOUBLINGS));
            if let Some((way, ours)) = way {
                (it.dialing, it.next_attempt) = ((ours, now + limit), it.next_attempt + limit);
                return Some(way);
            }
        }
        None
    }
}
