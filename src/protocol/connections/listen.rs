//! The listener's side of a handshake: LACK or LNAK, and then the connector's CACK or CNAK.

use std::time::Duration;

use super::attempts::{ANSWER_TIME, Attempt, EARLY};
use super::handshake::{Answer, Session};
use super::missed::{CLOSED, MISSED};
use super::peers::{Dialing, PeerState, Unreached};
use super::proof::Transcript;
use super::{Beginning, Change, Connections, Opening};
use crate::address::Address;
use crate::device::{Device, LinkId, Loss, PrivateData};
use crate::error::PeerError;
use crate::protocol::env::Env;
use crate::protocol::timers::Timer;
use crate::protocol::wire::{Hello, Purpose, Record, Unreadable, Violation};

impl<W> Connections<W> {
    /// It `may_join` if there is room for another side link.
    pub fn on_request(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        rail: u8,
        request: &PrivateData,
        may_join: bool,
    ) {
        let hello = match Hello::decode(request, self.version) {
            Ok(
                hello @ Hello {
                    purpose: Purpose::Connect | Purpose::Resume | Purpose::Lookup | Purpose::Join,
                    ..
                },
            ) => hello,
            Err(Unreadable::Version(theirs)) => {
                note!(Warn, "a peer {}", PeerError::Version { ours: self.version, theirs });
                return env.device.deny(link, &Hello::denial().encode(self.version));
            }
            Ok(_) | Err(Unreadable::Stranger) => {
                note!(Info, "refused a connection that does not speak Verbline's protocol");
                env.counters.protocol_errors += 1;
                return env.device.close(link);
            }
        };
        let prover = self.key.prover(self.address.secret());
        if !prover.admits_request(request) {
            // A peer that we dialed may lack our secret, and is only finding out whether we live.
            let is_private = self.address.secret().is_some();
            let is_peer =
                self.names.get(&hello.name).is_some_and(|&key| self.peers[key].circuit.is_some());
            if !(is_private && is_peer && hello.purpose == Purpose::Resume) {
                let secret = if is_private { "address or job key" } else { "job key" };
                note!(Warn, "refused a peer that lacks this endpoint's {secret}");
                env.counters.protocol_errors += 1;
            }
            return env.device.deny(link, &Hello::denial().encode(self.version));
        }
        // A nonce is used once, so this is a recording. It must not take one place after another.
        let is_repeated = prover.is_keyed()
            && self.attempts.values().any(|(_, said, _)| said.request == *request);
        if self.callers >= env.settings.max_handshakes || is_repeated {
            env.counters.handshakes_refused += 1;
            return env.device.close(link);
        }
        let decision = match hello.purpose {
            Purpose::Connect | Purpose::Resume => self.answer(env, hello),
            Purpose::Join => self.answer_join(hello).filter(|_| may_join),
            _ => (!env.is_closed).then_some((Purpose::Identity, 0, Attempt::Refused)),
        };
        let Some((purpose, epoch, attempt)) = decision else { return env.device.close(link) };
        let answer = Hello { epoch, rail, ..self.hello(purpose) };
        let answer = prover.seal_answer(request, answer.encode(self.version));
        let said = Transcript { request: *request, answer };
        let limit = match attempt {
            Attempt::Refused | Attempt::Warned(_) => ANSWER_TIME,
            // A connector that is stopped now will take this link for its connection when it goes on.
            _ if prover.is_keyed() && env.outwaits_silence() => Duration::MAX,
            _ => env.settings.connect_timeout.max(ANSWER_TIME),
        };
        self.track(env, link, attempt, (said, prover), limit);
        if let Err(loss) = env.device.accept(link, &answer) {
            if let Loss::Local(error) = &loss {
                note!(Warn, "refused a connection: {error}");
            }
            self.on_attempt_lost(env, link, Unreached::Lost(loss));
        }
    }

    /// Decides on a request to connect. `None` refuses it without a word.
    fn answer(
        &mut self,
        env: &mut Env<impl Device>,
        hello: Hello,
    ) -> Option<(Purpose, u32, Attempt)> {
        if hello.expects != Hello::digest(self.address.name()) || hello.name == self.address.name()
        {
            return Some((Purpose::Identity, 0, Attempt::Refused));
        }
        // Closing endpoints that dialed each other in a ring would each wait for the next to go.
        // No later endpoint has this secret, so the answer is final.
        let peer = self.names.get(&hello.name).map(|&key| &self.peers[key]);
        if env.is_closed
            && self.address.secret().is_some()
            && peer.is_none_or(|it| it.waiting.is_empty() && !it.is_connected())
        {
            return Some((Purpose::Lnak, CLOSED, Attempt::Refused));
        }
        let mut session = Session { incarnation: hello.incarnation, epoch: hello.epoch };
        // An unknown peer gets its record at CACK, so that a request alone leaves nothing behind.
        match self.names.get(&hello.name) {
            None if env.is_closed => return None,
            None => {}
            Some(&key) => {
                let peer = &mut self.peers[key];
                let is_finishing = hello.purpose == Purpose::Resume && peer.is_connected();
                if peer.leaving && peer.waiting.is_empty() && !is_finishing {
                    return None;
                }
                if peer.has_missed(session) {
                    env.counters.lnaks_sent += 1;
                    return Some((Purpose::Lnak, MISSED, Attempt::Warned(key)));
                }
                env.counters.head_to_head += u64::from(peer.handshake.dialing().is_some());
                // A new connection would fail one that can go on, so its request gives way.
                if peer.has_not_seen_ours(session) {
                    env.counters.lnaks_sent += 1;
                    env.timers.clear(Timer::Redial(key));
                    self.dial_if_needed(env, key);
                    return Some((Purpose::Lnak, 0, Attempt::Refused));
                }
                // Its request has found a way, and ours may know only that of a dead rail. If both
                // give way at once, the names decide the next time.
                let has_failed = |it: &mut Dialing| std::mem::take(&mut it.may_give_way);
                if hello.purpose == Purpose::Resume
                    && (peer.claim().is_none() || peer.dialing.as_mut().is_some_and(has_failed))
                {
                    peer.handshake.give_way();
                }
                let Answer::Lack { epoch } = peer.handshake.on_request(session) else {
                    env.counters.lnaks_sent += 1;
                    self.limit_attempt(env, key);
                    return Some((Purpose::Lnak, 0, Attempt::Refused));
                };
                session.epoch = epoch;
                self.stand_by(env, key);
            }
        }
        self.answered += 1;
        let Hello { name, frame_size, .. } = hello;
        let attempt = Attempt::Accepted { name, session, order: self.answered, frame_size };
        Some((Purpose::Lack, session.epoch, attempt))
    }

    /// Handles the first record on a link. That becomes a connection's, or else ends.
    #[cold]
    pub fn on_first_record(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        record: Record<'_>,
    ) -> Result<(), Violation> {
        match (record, self.attempts.get(link).map(|&(attempt, ..)| attempt)) {
            (_, Some(Attempt::Resuming { .. })) => return self.on_verdict(env, link, record),
            (Record::Cnak, Some(Attempt::Warned(key))) => self.on_missed_heard(key),
            (Record::Cnak, _) => {}
            _ if self.on_cack(env, link, record)? => return Ok(()),
            _ => {}
        }
        self.on_attempt_lost(env, link, Unreached::Lost(Loss::Refused));
        Ok(())
    }

    /// Returns false if it is out of date.
    fn on_cack(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        cack: Record<'_>,
    ) -> Result<bool, Violation> {
        let (Record::Cack { rail, address, resumes, .. }, Some((attempt, said, prover))) =
            (cack, self.attempts.get(link).cloned())
        else {
            return Err(EARLY);
        };
        if !prover.admits_cack(&said, cack) {
            return Err("a CACK without proof of the job key");
        }
        if let Attempt::Admitting(peer) = attempt {
            self.untrack(env, link);
            self.changes.push_back(Change::Joined { peer, link, rail });
            return Ok(true);
        }
        let Attempt::Accepted { name, session, order, frame_size } = attempt else {
            return Err(EARLY);
        };
        let address = Address::from_bytes(address)
            .ok()
            .filter(|address| address.name() == name)
            .ok_or("a CACK with a bad address")?;
        let known = self.names.get(&name).copied();
        // If it has missed messages since our LACK, its next request will be told so.
        let is_stale =
            |it: &PeerState<W>| !it.handshake.admits(session, order) || it.has_missed(session);
        if known.is_some_and(|key| is_stale(&self.peers[key])) {
            return Ok(false);
        }
        let judged = resumes.map(|claim| self.judge(known, session.incarnation, claim));
        let beginning = match judged.unwrap_or(Ok(Beginning::Called)) {
            Ok(beginning) => beginning,
            Err(refusal) => {
                self.withdraw(env, link, (said, prover), refusal);
                return Ok(true);
            }
        };
        self.untrack(env, link);
        let peer = self.find_or_add(&address);
        let state = &mut self.peers[peer];
        state.address = address.with_secret(state.address.secret());
        state.leaving |= env.is_closed;
        let opening = Opening { peer, link, session, order, rail, frame_size, beginning };
        self.changes.push_back(Change::Opened(opening));
        Ok(true)
    }
}
