//! The connector's side of a handshake: requests, CACK and CNAK, retries and deadlines.

use std::time::Duration;

use super::attempts::{Attempt, send_first_frame};
use super::handshake::Session;
use super::missed::{CAUSE, CLOSED, MISSED};
use super::peers::{Dialing, Unreached, Unseen};
use super::proof::{Prover, Transcript};
use super::resume::attempt_time;
use super::{Beginning, Change, Connections, Opening};
use crate::address::Secret;
use crate::device::{Device, LinkId, Loss, PrivateData, TransportAddress};
use crate::error::{Error, PeerError};
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::protocol::timers::Timer;
use crate::protocol::wire::{Header, Hello, Purpose, Record, Unreadable};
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
        let (has_sends, resumes) = (!peer.waiting.is_empty(), peer.is_interrupted());
        if !resumes && !has_sends && (!peer.awaited || peer.leaving) {
            return;
        }
        if !resumes && peer.dialing.is_none() && !self.has_room_for(key) {
            return;
        }
        let peer = &mut self.peers[key];
        let dialing = peer.dialing.get_or_insert(Dialing::new(now));
        // A receive, or a send that was reported complete, has no deadline until an attempt has
        // failed. A peer that is stopped in a debugger gives no answer either, and only the device
        // can tell that from a dead one.
        let is_promised = peer.unseen == Unseen::Injection && !env.settings.has_connect_deadline;
        let is_patient = (!has_sends || is_promised && !outwaits) && dialing.last.is_none();
        if !resumes && !is_patient && env.timers.get(Timer::GiveUp(key)).is_none() {
            dialing.started = now;
            env.set_timer(Timer::GiveUp(key), timeout);
            self.limit_attempt(env, key);
        }
        let is_free = self.peers[key].handshake.is_idle();
        if is_free && env.timers.get(Timer::Redial(key)).is_none() {
            self.dial(env, key, is_patient);
        }
    }

    /// Tries the peer's next address.
    fn dial(&mut self, env: &mut Env<impl Device>, key: Peer, is_patient: bool) {
        let peer = &mut self.peers[key];
        let (resumes, is_interrupted, last_ip) =
            (peer.claim().is_some(), peer.is_interrupted(), peer.last_ip());
        let addresses = env.device.addresses(&peer.address).and_then(|mut addresses| {
            if resumes {
                peer.narrow(&mut addresses);
            }
            if addresses.is_empty() { Err(Loss::NoPath) } else { Ok(addresses) }
        });
        let Some(dialing) = &mut peer.dialing else { return };
        let turn = dialing.attempts;
        (dialing.attempts, dialing.is_at_last_ip) = (turn + 1, false);
        let addresses = match addresses {
            Ok(addresses) => addresses,
            Err(loss) => return self.retry(env, key, Unreached::Lost(loss)),
        };
        dialing.addresses = addresses.len() as u32;
        let address = addresses[turn as usize % addresses.len()];
        dialing.is_at_last_ip = Some(address.socket().ip()) == last_ip;
        let share = match is_patient || env.outwaits_silence() && dialing.addresses == 1 {
            _ if is_interrupted => attempt_time(env, turn / dialing.addresses),
            true => Duration::MAX,
            false => env.settings.connect_timeout / dialing.addresses,
        };
        let secret = peer.address.secret();
        let (epoch, expects) = (peer.handshake.epoch(), Hello::digest(peer.address.name()));
        env.counters.connect_attempts += 1;
        let purpose = if resumes { Purpose::Resume } else { Purpose::Connect };
        let request = Hello { epoch, expects, ..self.hello(purpose) }.encode(self.version);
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
        if self.peers[key].claim().is_some() && self.is_beyond_resuming(key, &why) {
            return self.abandon(env, key, why);
        }
        let (now, outwaits) = (env.device.now(), env.outwaits_silence());
        let peer = &mut self.peers[key];
        let is_interrupted = peer.is_interrupted();
        let Some(dialing) = &mut peer.dialing else { return };
        let rounds = dialing.attempts / dialing.addresses;
        let is_absent = matches!(why, Unreached::Lost(Loss::Vacant | Loss::NoRoute));
        dialing.absent_since = is_absent.then(|| dialing.absent_since.unwrap_or(now));
        let is_gone = |since| outwaits && now.since(since) >= env.settings.connect_timeout;
        if matches!(why, Unreached::Lost(Loss::Vacant)) {
            dialing.note_vacancy();
        }
        // A secret is drawn by an endpoint that already listens, and no later one has the same.
        let has_left = peer.address.secret().is_some() && dialing.is_all_vacant();
        let why = why.or(dialing.last.take());
        let hopeless =
            has_left || why.is_final() && rounds > 0 || dialing.absent_since.is_some_and(is_gone);
        (dialing.last, dialing.may_give_way) = (Some(why), true);
        // An interrupted connection has a deadline of its own.
        if hopeless && !is_interrupted {
            self.give_up(env, key);
        } else {
            env.set_timer(Timer::Redial(key), back_off(rounds, &mut self.random));
        }
    }

    /// Leaves the next move to the peer, for a while.
    pub fn stand_by(&mut self, env: &mut Env<impl Device>, key: Peer) {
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
        self.drop_own_attempt(env, key);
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

    /// `is_full` is for the header of a frame.
    pub fn on_accepted(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        private_data: &PrivateData,
        is_full: bool,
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
            Some(Attempt::Joining { peer, .. }) => {
                return self.on_join_answer(env, (link, peer), hello, (said, prover));
            }
            Some(Attempt::Dialing(key)) if self.peers.contains(key) => {
                if self.on_answer(env, link, key, hello, (&said, &prover), is_full) {
                    return;
                }
                env.counters.cnaks_sent += 1;
            }
            _ => {}
        }
        self.withdraw(env, link, (said, prover), Record::Cnak);
    }

    /// Acts on the answer to a request to connect. Returns whether the link got our CACK.
    fn on_answer(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        key: Peer,
        hello: Hello,
        (said, prover): (&Transcript, &Prover),
        is_full: bool,
    ) -> bool {
        let peer = &mut self.peers[key];
        let expected = hello.name == peer.address.name() && hello.purpose != Purpose::Identity;
        let is_lack = expected && hello.purpose == Purpose::Lack;
        let session = Session { incarnation: hello.incarnation, epoch: hello.epoch };
        let resumes = peer.claim().filter(|_| peer.handshake.dialing() == Some(link));
        let has_restarted = peer.circuit.is_some_and(|it| it.id.incarnation != hello.incarnation);
        let is_missed = (hello.purpose, hello.epoch) == (Purpose::Lnak, MISSED);
        if resumes.is_some() && expected && (has_restarted || is_missed) {
            peer.handshake.on_end(link);
            let cause = if has_restarted { PeerError::Replaced } else { CAUSE };
            self.abandon(env, key, Unreached::Peer(cause));
            return false;
        }
        if is_lack && peer.handshake.must_ask_again(link, hello.incarnation) {
            peer.dialing.iter_mut().for_each(Dialing::repeat);
            env.set_timer(Timer::Redial(key), Duration::ZERO);
            return false;
        }
        if is_lack && peer.handshake.on_lack(link, session, self.answered) {
            let (rail, address) =
                (env.device.capabilities(link).rail, &self.address.public().to_bytes());
            let cack =
                prover.seal_cack(said, Record::Cack { rail, proof: [0; _], address, resumes });
            #[cfg(feature = "__testing")]
            self.record_handshake(said.request, cack);
            let (peer, order, Hello { rail, frame_size, .. }) = (key, self.answered, hello);
            if resumes.is_none() {
                let beginning = Beginning::Dialed { cack: cack.to_bytes() };
                let opening = Opening { peer, link, session, order, rail, frame_size, beginning };
                self.changes.push_back(Change::Opened(opening));
                return true;
            }
            let attempt = Attempt::Resuming { peer, session, order, rail, frame_size };
            self.track(env, link, attempt, (*said, prover.clone()), attempt_time(env, u32::MAX));
            let header = Header { full: is_full, ..Header::default() };
            if !send_first_frame(env, link, header, cack, false) {
                self.on_attempt_lost(env, link, Unreached::Lost(Loss::NoAnswer));
            }
            return true;
        }
        let counted = peer.handshake.on_end(link);
        let is_closed = (hello.purpose, hello.epoch) == (Purpose::Lnak, CLOSED);
        if expected && !is_closed && peer.claim().is_some() && peer.handshake.is_idle() {
            peer.dialing.iter_mut().for_each(Dialing::repeat);
        }
        match (counted, expected) {
            (_, true) if is_missed => self.on_missed(env, key),
            (true, true) if is_closed => self.retry(env, key, Unreached::Peer(PeerError::Closed)),
            (true, true) => self.stand_by(env, key),
            (true, false) => self.retry(env, key, Unreached::Peer(PeerError::WrongPeer)),
            (false, _) => {}
        }
        false
    }
}
