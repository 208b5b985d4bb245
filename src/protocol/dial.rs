//! The connector's side of a handshake: requests, CACK and CNAK, retries and deadlines.

use std::time::Duration;

use super::Core;
use super::connect::{ANSWER_TIME, Attempt};
use super::connection::Control;
use super::handshake::Session;
use super::missed::{MISSED, Unseen};
use super::peers::{Dialing, Unreached};
use super::proof::{Prover, Transcript};
use super::timers::Timer;
use super::wire::{Header, Hello, Purpose, Record, Unreadable, Writer};
use crate::address::{PeerKey, Secret};
use crate::device::{Device, Door, Greeting, Lane, LinkId, Loss};
use crate::error::{Error, PeerError};
use crate::time::Time;

/// How long to leave it to the other side after an LACK or an LNAK.
const PATIENCE: Duration = Duration::from_millis(250);

/// The pause after `failures` attempts: from 5 ms to half a second, less up to half for jitter.
pub(crate) fn back_off(failures: u32, random: &mut fastrand::Rng) -> Duration {
    let ceiling = (5000 << failures.min(7)).min(500_000);
    Duration::from_micros(random.u64(ceiling / 2..=ceiling))
}

impl<D: Device> Core<D> {
    /// Starts an attempt of ours.
    pub(super) fn request(
        &mut self,
        door: Door,
        secret: Option<Secret>,
        request: Greeting,
        attempt: Attempt,
        limit: Duration,
    ) -> Result<LinkId, Loss> {
        let prover = self.key.prover(secret);
        let request = prover.seal_request(request);
        let link = self.device.connect(door, &request)?;
        self.track(link, attempt, (Transcript { request, answer: [0; _] }, prover), limit);
        Ok(link)
    }

    /// Whether a peer that may be only stopped or busy has no deadline, since its death would end us.
    pub(super) fn outwaits_silence(&self) -> bool {
        self.settings.supervised && !self.settings.has_connect_deadline
    }

    /// Starts an attempt if one is wanted and nothing else is under way.
    pub(super) fn dial_if_needed(&mut self, key: PeerKey) {
        let (now, timeout) = (self.device.now(), self.settings.connect_timeout);
        let outwaits = self.outwaits_silence();
        let peer = &mut self.peers[key];
        let has_sends = !peer.waiting.is_empty();
        if !has_sends && (!peer.awaited || peer.leaving) {
            return;
        }
        let dialing = peer.dialing.get_or_insert(Dialing::new(now));
        // A receive, or a send that was reported complete, has no deadline until an attempt has
        // failed. A peer that is stopped in a debugger gives no answer either, and only the device
        // can tell that from a dead one.
        let is_promised = peer.unseen == Unseen::Injection && !self.settings.has_connect_deadline;
        let is_patient = (!has_sends || is_promised && !outwaits) && dialing.last.is_none();
        if !is_patient && self.timers.get(Timer::GiveUp(key)).is_none() {
            dialing.started = now;
            self.timers.set(Timer::GiveUp(key), now + timeout);
            self.limit_attempt(key);
        }
        let peer = &mut self.peers[key];
        let Some(dialing) = &mut peer.dialing else { return };
        if !peer.handshake.is_idle() || self.timers.get(Timer::Redial(key)).is_some() {
            return;
        }
        let turn = dialing.attempts as usize;
        dialing.attempts += 1;
        let doors = match self.device.doors(&peer.address) {
            Ok(doors) => doors,
            Err(loss) => return self.retry(key, Unreached::Lost(loss)),
        };
        dialing.doors = doors.len() as u32;
        let is_endless = is_patient || outwaits && dialing.doors == 1;
        let share = if is_endless { Duration::MAX } else { timeout / dialing.doors };
        let secret = peer.address.secret();
        let (epoch, expects) = (peer.handshake.epoch(), Hello::digest(peer.address.name()));
        self.counters.connect_attempts += 1;
        let request = Hello { epoch, expects, ..self.hello(Purpose::Connect) };
        let (door, request) = (doors[turn % doors.len()], request.encode(self.version));
        match self.request(door, secret, request, Attempt::Dialing(key), share) {
            Ok(link) => self.peers[key].handshake.dial(link),
            Err(loss) => self.retry(key, Unreached::Lost(loss)),
        }
    }

    /// Gives our attempt the usual deadline if it has none, so that it cannot keep the peer's other
    /// addresses, or the peer's own attempts, from their turn.
    pub(super) fn limit_attempt(&mut self, key: PeerKey) {
        let peer = &self.peers[key];
        let (Some(link), Some(dialing)) = (peer.handshake.dialing(), &peer.dialing) else { return };
        let deadline = self.device.now() + self.settings.connect_timeout / dialing.doors.max(2);
        if self.timers.get(Timer::Handshake(link)) == Some(Time::NEVER) {
            self.timers.set(Timer::Handshake(link), deadline);
        }
    }

    pub(super) fn retry(&mut self, key: PeerKey, why: Unreached) {
        let (now, outwaits) = (self.device.now(), self.outwaits_silence());
        let peer = &mut self.peers[key];
        let Some(dialing) = &mut peer.dialing else { return };
        let rounds = dialing.attempts / dialing.doors;
        let is_absent = matches!(why, Unreached::Lost(Loss::Vacant | Loss::NoRoute));
        dialing.absent_since = is_absent.then(|| dialing.absent_since.unwrap_or(now));
        let is_gone = |since| outwaits && now.since(since) >= self.settings.connect_timeout;
        if matches!(why, Unreached::Lost(Loss::Vacant)) {
            let (run, this) = (&dialing.vacant, dialing.attempts.saturating_sub(1));
            dialing.vacant = if run.end == this { run.start } else { this }..dialing.attempts;
        }
        // A secret is drawn by an endpoint that already listens, and no later one has the same.
        let has_left =
            peer.address.secret().is_some() && dialing.vacant.len() >= dialing.doors as usize;
        let why = why.or(dialing.last.take());
        let hopeless =
            has_left || why.is_final() && rounds > 0 || dialing.absent_since.is_some_and(is_gone);
        dialing.last = Some(why);
        if hopeless {
            self.give_up(key);
        } else {
            self.timers.set(Timer::Redial(key), now + back_off(rounds, &mut self.random));
        }
    }

    /// Leaves the next move to the peer, for a while.
    pub(super) fn stand_by(&mut self, key: PeerKey) {
        let attempts = self.peers[key].dialing.as_ref().map_or(0, |dialing| dialing.attempts);
        self.timers.set(
            Timer::Redial(key),
            self.device.now() + PATIENCE + back_off(attempts, &mut self.random),
        );
    }

    pub(super) fn on_connect_timeout(&mut self, key: PeerKey) {
        let peer = &self.peers[key];
        if !self.outwaits_silence() || peer.leaving && self.settings.has_close_deadline {
            return self.give_up(key);
        }
        if peer.dialing.as_ref().is_some_and(|dialing| dialing.absent_since.is_none()) {
            let silence = peer.error(PeerError::NoAnswer(self.settings.connect_timeout));
            note!(Warn, "still waiting: {silence}");
        }
        self.timers.set(Timer::GiveUp(key), Time::NEVER);
    }

    fn give_up(&mut self, key: PeerKey) {
        let is_wanted = !self.peers[key].waiting.is_empty() || self.is_awaited(key);
        let outwaits = self.outwaits_silence();
        let peer = &mut self.peers[key];
        let Some(Dialing { started, last, .. }) = peer.dialing.take() else { return };
        let why = match last {
            // It has left in good order, or the launcher would have ended us.
            Some(Unreached::Lost(Loss::Vacant)) if outwaits && peer.waiting.is_empty() => {
                Unreached::Peer(PeerError::Closed)
            }
            last => last.unwrap_or(Unreached::Lost(Loss::NoAnswer)),
        };
        let error = why.into_error(
            Some(peer.address.name()),
            peer.address.sockets()[0],
            self.device.now().since(started),
        );
        if is_wanted {
            self.fail_unconnected(key, &error);
        } else {
            self.drop_own_attempt(key);
            self.stop_dialing(key);
        }
    }

    pub(super) fn fail_unconnected(&mut self, key: PeerKey, error: &Error) {
        note!(Debug, "{error}");
        let peer = &mut self.peers[key];
        if peer.leaving && !peer.waiting.is_empty() {
            peer.undrained = Some(error.clone());
        }
        self.drop_own_attempt(key);
        self.fail_peer(key, error);
    }

    fn drop_own_attempt(&mut self, key: PeerKey) {
        let handshake = &mut self.peers[key].handshake;
        if let Some(link) = handshake.dialing() {
            handshake.on_end(link);
            self.drop_attempt(link);
        }
    }

    pub(super) fn on_denied(&mut self, link: LinkId, greeting: &Greeting) {
        let cause = match Hello::decode(greeting, self.version) {
            Err(Unreadable::Version(theirs)) => PeerError::Version { ours: self.version, theirs },
            Ok(Hello { purpose: Purpose::Denied, .. }) => PeerError::WrongKey,
            _ => PeerError::NotVerbline,
        };
        self.on_attempt_lost(link, Unreached::Peer(cause));
    }

    pub(super) fn on_accepted(&mut self, link: LinkId, greeting: &Greeting) {
        #[cfg(feature = "__testing")]
        if self.go_on_replaying(link) {
            return;
        }
        let Ok(hello) = Hello::decode(greeting, self.version) else {
            return self.on_denied(link, greeting);
        };
        let Some((_, asked, prover)) = self.attempts.get(link).cloned() else { return };
        let said = Transcript { answer: *greeting, ..asked };
        if !prover.admits_answer(&said) {
            return self.on_attempt_lost(link, Unreached::Peer(PeerError::WrongKey));
        }
        match self.untrack(link) {
            Some(Attempt::Lookup(lookup)) => self.settle_lookup(lookup, Ok(hello.name)),
            Some(Attempt::Dialing(key)) if self.peers.contains_key(key) => {
                if self.on_answer(link, key, hello, (&said, &prover)) {
                    return;
                }
                self.counters.cnaks_sent += 1;
            }
            _ => {}
        }
        self.send_cnak(link, (said, prover));
    }

    /// Acts on the answer to a request to connect. Returns whether the link became a connection.
    fn on_answer(
        &mut self,
        link: LinkId,
        key: PeerKey,
        hello: Hello,
        (said, prover): (&Transcript, &Prover),
    ) -> bool {
        let peer = &mut self.peers[key];
        let expected = hello.name == peer.address.name() && hello.purpose != Purpose::Identity;
        let is_lack = expected && hello.purpose == Purpose::Lack;
        let session = Session { incarnation: hello.incarnation, epoch: hello.epoch };
        if is_lack && peer.handshake.must_ask_again(link, hello.incarnation) {
            // That was no failure, so the same door is next.
            peer.dialing.iter_mut().for_each(|it| it.attempts = it.attempts.saturating_sub(1));
            self.timers.set(Timer::Redial(key), self.device.now());
            return false;
        }
        if is_lack && peer.handshake.on_lack(link, session, self.answered) {
            let proof =
                prover.seal_cack(said, self.device.rail(link), &self.address.public().to_bytes());
            #[cfg(feature = "__testing")]
            self.record_handshake(said.request, proof);
            self.open_connection(link, key, session, hello.rail, Some(Control::Cack(proof)));
            return true;
        }
        match (peer.handshake.on_end(link), expected) {
            (_, true) if (hello.purpose, hello.epoch) == (Purpose::Lnak, MISSED) => {
                self.on_missed(key)
            }
            (true, true) => self.stand_by(key),
            (true, false) => self.retry(key, Unreached::Peer(PeerError::WrongPeer)),
            (false, _) => {}
        }
        false
    }

    fn send_cnak(&mut self, link: LinkId, said: (Transcript, Prover)) {
        // The listener takes a disconnect for a CNAK as well.
        if self.device.open_frame(link, Lane::Control).is_err() {
            return self.drop_attempt(link);
        }
        let mut used = Header::SIZE;
        Header::default().write(self.device.frame());
        Writer { frame: self.device.frame(), used: &mut used }.write(Record::Cnak);
        self.device.send_frame(link, used, true);
        self.device.flush(link);
        self.counters.frames_sent += 1;
        self.track(link, Attempt::Withdrawn, said, ANSWER_TIME);
    }
}
