//! The connector's side of a handshake: requests, CACK and CNAK, retries and deadlines.

use std::time::Duration;

use super::attempts::{ANSWER_TIME, Attempt};
use super::handshake::Session;
use super::missed::MISSED;
use super::peers::{Dialing, Unreached, Unseen};
use super::proof::{Prover, Transcript};
use super::{Change, Connections, Opening};
use crate::address::Secret;
use crate::device::{Device, Lane, LinkId, Loss, PrivateData, TransportAddress};
use crate::error::{Error, PeerError};
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::protocol::timers::Timer;
use crate::protocol::wire::{Header, Hello, Purpose, Record, Unreadable, Writer};
use crate::time::Time;

/// How long to leave it to the other side after an LACK or an LNAK.
const PATIENCE: Duration = Duration::from_millis(250);

/// The pause after `failures` attempts: from 5 ms to half a second, less up to half for jitter.
pub(crate) fn back_off(failures: u32, random: &mut fastrand::Rng) -> Duration {
    let ceiling = (5000 << failures.min(7)).min(500_000);
    Duration::from_micros(random.u64(ceiling / 2..=ceiling))
}

impl<W> Connections<W> {
    /// Starts an attempt of ours.
    pub(super) fn request(
        &mut self,
        env: &mut Env<impl Device>,
        address: TransportAddress,
        secret: Option<Secret>,
        request: PrivateData,
        attempt: Attempt,
        limit: Duration,
    ) -> Result<LinkId, Loss> {
        let prover = self.key.prover(secret);
        let request = prover.seal_request(request);
        let link = env.device.connect(address, &request)?;
        self.track(env, link, attempt, (Transcript { request, answer: [0; _] }, prover), limit);
        Ok(link)
    }

    /// Starts an attempt if one is wanted and nothing else is under way.
    pub fn dial_if_needed(&mut self, env: &mut Env<impl Device>, key: Peer) {
        let (now, timeout) = (env.device.now(), env.settings.connect_timeout);
        let outwaits = env.outwaits_silence();
        let peer = &mut self.peers[key];
        let has_sends = !peer.waiting.is_empty();
        if !has_sends && (!peer.awaited || peer.leaving) {
            return;
        }
        let dialing = peer.dialing.get_or_insert(Dialing::new(now));
        // A receive, or a send that was reported complete, has no deadline until an attempt has
        // failed. A peer that is stopped in a debugger gives no answer either, and only the device
        // can tell that from a dead one.
        let is_promised = peer.unseen == Unseen::Injection && !env.settings.has_connect_deadline;
        let is_patient = (!has_sends || is_promised && !outwaits) && dialing.last.is_none();
        if !is_patient && env.timers.get(Timer::GiveUp(key)).is_none() {
            dialing.started = now;
            env.set_timer(Timer::GiveUp(key), timeout);
            self.limit_attempt(env, key);
        }
        let peer = &mut self.peers[key];
        let Some(dialing) = &mut peer.dialing else { return };
        if !peer.handshake.is_idle() || env.timers.get(Timer::Redial(key)).is_some() {
            return;
        }
        let turn = dialing.attempts as usize;
        dialing.attempts += 1;
        let addresses = match env.device.addresses(&peer.address) {
            Ok(addresses) => addresses,
            Err(loss) => return self.retry(env, key, Unreached::Lost(loss)),
        };
        dialing.addresses = addresses.len() as u32;
        let is_endless = is_patient || outwaits && dialing.addresses == 1;
        let share = if is_endless { Duration::MAX } else { timeout / dialing.addresses };
        let secret = peer.address.secret();
        let (epoch, expects) = (peer.handshake.epoch(), Hello::digest(peer.address.name()));
        env.counters.connect_attempts += 1;
        let request = Hello { epoch, expects, ..self.hello(Purpose::Connect) };
        let (address, request) = (addresses[turn % addresses.len()], request.encode(self.version));
        match self.request(env, address, secret, request, Attempt::Dialing(key), share) {
            Ok(link) => self.peers[key].handshake.dial(link),
            Err(loss) => self.retry(env, key, Unreached::Lost(loss)),
        }
    }

    /// Gives our attempt the usual deadline if it has none, so that it cannot keep the peer's other
    /// addresses, or the peer's own attempts, from their turn.
    pub(super) fn limit_attempt(&mut self, env: &mut Env<impl Device>, key: Peer) {
        let peer = &self.peers[key];
        let (Some(link), Some(dialing)) = (peer.handshake.dialing(), &peer.dialing) else { return };
        let limit = env.settings.connect_timeout / dialing.addresses.max(2);
        if env.timers.get(Timer::Handshake(link)) == Some(Time::NEVER) {
            env.set_timer(Timer::Handshake(link), limit);
        }
    }

    pub(super) fn retry(&mut self, env: &mut Env<impl Device>, key: Peer, why: Unreached) {
        let (now, outwaits) = (env.device.now(), env.outwaits_silence());
        let peer = &mut self.peers[key];
        let Some(dialing) = &mut peer.dialing else { return };
        let rounds = dialing.attempts / dialing.addresses;
        let is_absent = matches!(why, Unreached::Lost(Loss::Vacant | Loss::NoRoute));
        dialing.absent_since = is_absent.then(|| dialing.absent_since.unwrap_or(now));
        let is_gone = |since| outwaits && now.since(since) >= env.settings.connect_timeout;
        if matches!(why, Unreached::Lost(Loss::Vacant)) {
            let (run, this) = (&dialing.vacant, dialing.attempts.saturating_sub(1));
            dialing.vacant = if run.end == this { run.start } else { this }..dialing.attempts;
        }
        // A secret is drawn by an endpoint that already listens, and no later one has the same.
        let has_left =
            peer.address.secret().is_some() && dialing.vacant.len() >= dialing.addresses as usize;
        let why = why.or(dialing.last.take());
        let hopeless =
            has_left || why.is_final() && rounds > 0 || dialing.absent_since.is_some_and(is_gone);
        dialing.last = Some(why);
        if hopeless {
            self.give_up(env, key);
        } else {
            env.set_timer(Timer::Redial(key), back_off(rounds, &mut self.random));
        }
    }

    /// Leaves the next move to the peer, for a while.
    pub(super) fn stand_by(&mut self, env: &mut Env<impl Device>, key: Peer) {
        let attempts = self.peers[key].dialing.as_ref().map_or(0, |dialing| dialing.attempts);
        env.set_timer(Timer::Redial(key), PATIENCE + back_off(attempts, &mut self.random));
    }

    pub fn on_connect_timeout(&mut self, env: &mut Env<impl Device>, key: Peer) {
        let peer = &self.peers[key];
        if !env.outwaits_silence() || peer.leaving && env.settings.has_close_deadline {
            return self.give_up(env, key);
        }
        if peer.dialing.as_ref().is_some_and(|dialing| dialing.absent_since.is_none()) {
            let silence = peer.address.error(PeerError::NoAnswer(env.settings.connect_timeout));
            note!(Warn, "still waiting: {silence}");
        }
        env.timers.set(Timer::GiveUp(key), Time::NEVER);
    }

    fn give_up(&mut self, env: &mut Env<impl Device>, key: Peer) {
        let outwaits = env.outwaits_silence();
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
            env.device.now().since(started),
        );
        let matters = !peer.waiting.is_empty() || peer.probes > 0;
        self.fail_unconnected(env, key, error, matters);
    }

    pub(super) fn fail_unconnected(
        &mut self,
        env: &mut Env<impl Device>,
        key: Peer,
        error: Error,
        matters: bool,
    ) {
        let peer = &mut self.peers[key];
        if peer.leaving && !peer.waiting.is_empty() {
            peer.undrained = Some(error.clone());
        }
        if let Some(link) = peer.handshake.dialing() {
            peer.handshake.on_end(link);
            self.drop_attempt(env, link);
        }
        self.stop_dialing(env, key);
        self.changes.push_back(Change::Unreachable { peer: key, error, matters });
    }

    pub fn on_denied(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        private_data: &PrivateData,
    ) {
        let cause = match Hello::decode(private_data, self.version) {
            Err(Unreadable::Version(theirs)) => PeerError::Version { ours: self.version, theirs },
            Ok(Hello { purpose: Purpose::Denied, .. }) => PeerError::WrongKey,
            _ => PeerError::NotVerbline,
        };
        self.on_attempt_lost(env, link, Unreached::Peer(cause));
    }

    pub fn on_accepted(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        private_data: &PrivateData,
    ) {
        #[cfg(feature = "__testing")]
        if self.go_on_replaying(env, link) {
            return;
        }
        let Ok(hello) = Hello::decode(private_data, self.version) else {
            return self.on_denied(env, link, private_data);
        };
        let Some((_, asked, prover)) = self.attempts.get(link).cloned() else { return };
        let said = Transcript { answer: *private_data, ..asked };
        if !prover.admits_answer(&said) {
            return self.on_attempt_lost(env, link, Unreached::Peer(PeerError::WrongKey));
        }
        match self.untrack(env, link) {
            Some(Attempt::Lookup(lookup)) => self.settle_lookup(env, lookup, Ok(hello.name)),
            Some(Attempt::Dialing(key)) if self.peers.contains(key) => {
                if self.on_answer(env, link, key, hello, (&said, &prover)) {
                    return;
                }
                env.counters.cnaks_sent += 1;
            }
            _ => {}
        }
        self.send_cnak(env, link, (said, prover));
    }

    /// Acts on the answer to a request to connect. Returns whether the link became a connection.
    fn on_answer(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        key: Peer,
        hello: Hello,
        (said, prover): (&Transcript, &Prover),
    ) -> bool {
        let peer = &mut self.peers[key];
        let expected = hello.name == peer.address.name() && hello.purpose != Purpose::Identity;
        let is_lack = expected && hello.purpose == Purpose::Lack;
        let session = Session { incarnation: hello.incarnation, epoch: hello.epoch };
        if is_lack && peer.handshake.must_ask_again(link, hello.incarnation) {
            // That was no failure, so the same address is next.
            peer.dialing.iter_mut().for_each(|it| it.attempts = it.attempts.saturating_sub(1));
            env.set_timer(Timer::Redial(key), Duration::ZERO);
            return false;
        }
        if is_lack && peer.handshake.on_lack(link, session, self.answered) {
            let (rail, address) =
                (env.device.capabilities(link).rail, self.address.public().to_bytes());
            let proof = prover.seal_cack(said, rail, &address);
            #[cfg(feature = "__testing")]
            self.record_handshake(said.request, proof);
            let (mut cack, mut used) = (vec![0; Record::MAX_FIXED + address.len()], 0);
            Writer { frame: &mut cack, used: &mut used }.write(Record::Cack {
                rail,
                proof,
                address: &address,
            });
            cack.truncate(used);
            let opening = Opening {
                peer: key,
                link,
                session,
                order: self.answered,
                rail: hello.rail,
                cack: Some(cack),
            };
            self.changes.push_back(Change::Opened(opening));
            return true;
        }
        match (peer.handshake.on_end(link), expected) {
            (_, true) if (hello.purpose, hello.epoch) == (Purpose::Lnak, MISSED) => {
                self.on_missed(env, key)
            }
            (true, true) => self.stand_by(env, key),
            (true, false) => self.retry(env, key, Unreached::Peer(PeerError::WrongPeer)),
            (false, _) => {}
        }
        false
    }

    fn send_cnak(&mut self, env: &mut Env<impl Device>, link: LinkId, said: (Transcript, Prover)) {
        // The listener takes a disconnect for a CNAK as well.
        if env.device.open_frame(link, Lane::Control).is_err() {
            return self.drop_attempt(env, link);
        }
        let mut used = Header::SIZE;
        Header::default().write(env.device.frame());
        Writer { frame: env.device.frame(), used: &mut used }.write(Record::Cnak);
        env.device.send_frame(link, used, true);
        env.device.flush(link);
        env.counters.frames_sent += 1;
        self.track(env, link, Attempt::Withdrawn, said, ANSWER_TIME);
    }
}
