//! Making connections: requests, LACK and LNAK, CACK and CNAK, retries and deadlines.

use std::time::Duration;

use slotmap::new_key_type;

use super::Core;
use super::connection::{Connection, Control};
use super::credits::MIN_WINDOW;
use super::handshake::{Answer, Session};
use super::missed::{MISSED, Unseen};
use super::operations::State;
use super::peers::{Dialing, Unreached};
use super::proof::Transcript;
use super::timers::Timer;
use super::wire::{Header, Hello, Purpose, Record, Unreadable, Violation, Writer};
use crate::address::{Address, Name, PeerKey};
use crate::device::{Device, Door, Greeting, Lane, LinkId, Loss};
use crate::error::{Error, PeerError};
use crate::time::Time;

new_key_type! {
    pub(crate) struct LookupId;
}

/// How long to leave it to the other side after an LACK or an LNAK.
const PATIENCE: Duration = Duration::from_millis(250);
/// The least time that a connector gets to send its CACK or CNAK.
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// A link in its handshake.
#[derive(Clone, Copy)]
pub(super) enum Attempt {
    /// Our request. It is an orphan unless the peer's handshake names it.
    Dialing(PeerKey),
    Lookup(LookupId),
    /// We sent LACK, as the endpoint's answer number `order`.
    Accepted {
        name: Name,
        session: Session,
        order: u64,
    },
    /// We sent LNAK.
    Refused,
    /// We sent LNAK, with the news that this peer has missed messages.
    Warned(PeerKey),
    /// We sent CNAK.
    Withdrawn,
}

impl Attempt {
    fn is_callers(self) -> bool {
        matches!(self, Self::Refused | Self::Warned(_) | Self::Accepted { .. })
    }
}

/// The pause after `failures` attempts: from 5 ms to half a second, less up to half for jitter.
pub(crate) fn back_off(failures: u32, random: &mut fastrand::Rng) -> Duration {
    let ceiling = (5000 << failures.min(7)).min(500_000);
    Duration::from_micros(random.u64(ceiling / 2..=ceiling))
}

impl<D: Device> Core<D> {
    /// Who we are, with the fields that depend on the link still zero.
    pub(super) fn hello(&self, purpose: Purpose) -> Hello {
        Hello {
            purpose,
            rail: 0,
            name: self.address.name(),
            incarnation: self.incarnation,
            epoch: 0,
            expects: 0,
        }
    }

    /// Starts an attempt of ours.
    pub(super) fn request(
        &mut self,
        door: Door,
        request: Greeting,
        attempt: Attempt,
        limit: Duration,
    ) -> Result<LinkId, Loss> {
        let request = self.key.seal_request(request);
        let link = self.device.connect(door, &request)?;
        self.track(link, attempt, Transcript { request, answer: [0; _] }, limit);
        Ok(link)
    }

    pub(super) fn track(
        &mut self,
        link: LinkId,
        attempt: Attempt,
        said: Transcript,
        limit: Duration,
    ) {
        self.callers += usize::from(attempt.is_callers());
        self.attempts.insert(link, (attempt, said));
        self.timers.set(Timer::Handshake(link), self.device.now() + limit);
    }

    fn untrack(&mut self, link: LinkId) -> Option<Attempt> {
        self.timers.clear(Timer::Handshake(link));
        let (attempt, _) = self.attempts.remove(link)?;
        self.callers -= usize::from(attempt.is_callers());
        Some(attempt)
    }

    pub(super) fn drop_attempt(&mut self, link: LinkId) {
        self.untrack(link);
        self.device.close(link);
    }

    /// Starts an attempt if one is wanted and nothing else is under way.
    pub(super) fn dial_if_needed(&mut self, key: PeerKey) {
        let (now, timeout) = (self.device.now(), self.settings.connect_timeout);
        let peer = &mut self.peers[key];
        let has_sends = !peer.waiting.is_empty();
        if !has_sends && (!peer.awaited || peer.leaving) {
            return;
        }
        let dialing =
            peer.dialing.get_or_insert(Dialing { started: now, attempts: 0, doors: 1, last: None });
        // A receive has no deadline until an attempt has failed. A peer that is stopped in a
        // debugger gives no answer either, and only the device can tell that from a dead one.
        let is_patient = !has_sends && dialing.last.is_none();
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
        let share = if is_patient { Duration::MAX } else { timeout / dialing.doors };
        let (epoch, expects) = (peer.handshake.epoch(), Hello::digest(peer.address.name()));
        self.counters.connect_attempts += 1;
        let request = Hello { epoch, expects, ..self.hello(Purpose::Connect) };
        let (door, request) = (doors[turn % doors.len()], request.encode(self.version));
        match self.request(door, request, Attempt::Dialing(key), share) {
            Ok(link) => self.peers[key].handshake.dial(link),
            Err(loss) => self.retry(key, Unreached::Lost(loss)),
        }
    }

    /// Gives our attempt the usual deadline if it has none, so that it cannot keep the peer's other
    /// addresses, or the peer's own attempts, from their turn.
    fn limit_attempt(&mut self, key: PeerKey) {
        let peer = &self.peers[key];
        let (Some(link), Some(dialing)) = (peer.handshake.dialing(), &peer.dialing) else { return };
        let deadline = self.device.now() + self.settings.connect_timeout / dialing.doors.max(2);
        if self.timers.get(Timer::Handshake(link)) == Some(Time::NEVER) {
            self.timers.set(Timer::Handshake(link), deadline);
        }
    }

    fn retry(&mut self, key: PeerKey, why: Unreached) {
        let peer = &mut self.peers[key];
        let Some(dialing) = &mut peer.dialing else { return };
        let rounds = dialing.attempts / dialing.doors;
        let why = why.or(dialing.last.take());
        let hopeless = why.is_final() && rounds > 0;
        dialing.last = Some(why);
        if hopeless {
            self.give_up(key);
        } else {
            self.timers
                .set(Timer::Redial(key), self.device.now() + back_off(rounds, &mut self.random));
        }
    }

    /// Leaves the next move to the peer, for a while.
    fn stand_by(&mut self, key: PeerKey) {
        let attempts = self.peers[key].dialing.as_ref().map_or(0, |dialing| dialing.attempts);
        self.timers.set(
            Timer::Redial(key),
            self.device.now() + PATIENCE + back_off(attempts, &mut self.random),
        );
    }

    pub(super) fn give_up(&mut self, key: PeerKey) {
        let is_wanted = !self.peers[key].waiting.is_empty() || self.is_awaited(key);
        let peer = &mut self.peers[key];
        let Some(Dialing { started, last, .. }) = peer.dialing.take() else { return };
        let why = last.unwrap_or(Unreached::Lost(Loss::NoAnswer));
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
        log::debug!("{error}");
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

    pub(super) fn on_request(&mut self, link: LinkId, request: &Greeting) {
        let hello = match Hello::decode(request, self.version) {
            Ok(hello @ Hello { purpose: Purpose::Connect | Purpose::Lookup, .. }) => hello,
            Err(Unreadable::Version(theirs)) => {
                log::warn!("a peer {}", PeerError::Version { ours: self.version, theirs });
                return self.device.deny(link, &Hello::denial().encode(self.version));
            }
            Ok(_) | Err(Unreadable::Stranger) => {
                log::info!("refused a connection that does not speak Verbline's protocol");
                self.counters.protocol_errors += 1;
                return self.device.close(link);
            }
        };
        if !self.key.admits_request(request) {
            log::warn!("refused a peer that does not share this endpoint's job key");
            self.counters.protocol_errors += 1;
            return self.device.deny(link, &Hello::denial().encode(self.version));
        }
        // A nonce is used once, so this is a recording. It must not take one place after another.
        let is_repeated =
            self.key.is_set() && self.attempts.values().any(|(_, said)| said.request == *request);
        if self.callers >= self.settings.max_handshakes || is_repeated {
            self.counters.handshakes_refused += 1;
            return self.device.close(link);
        }
        let decision = match hello.purpose {
            Purpose::Connect => self.answer(hello),
            _ => (!self.closed).then_some((Purpose::Identity, 0, Attempt::Refused)),
        };
        let Some((purpose, epoch, attempt)) = decision else { return self.device.close(link) };
        let answer = Hello { epoch, rail: self.device.rail(link), ..self.hello(purpose) };
        let answer = self.key.seal_answer(request, answer.encode(self.version));
        let said = Transcript { request: *request, answer };
        let limit = match attempt {
            Attempt::Refused | Attempt::Warned(_) => ANSWER_TIME,
            _ => self.settings.connect_timeout.max(ANSWER_TIME),
        };
        self.track(link, attempt, said, limit);
        if let Err(loss) = self.device.accept(link, &answer) {
            if let Loss::Local(error) = &loss {
                log::warn!("refused a connection: {error}");
            }
            self.on_attempt_lost(link, Unreached::Lost(loss));
        }
    }

    /// Decides on a request to connect. `None` refuses it without a word.
    fn answer(&mut self, hello: Hello) -> Option<(Purpose, u32, Attempt)> {
        if hello.expects != Hello::digest(self.address.name()) || hello.name == self.address.name()
        {
            return Some((Purpose::Identity, 0, Attempt::Refused));
        }
        let mut session = Session { incarnation: hello.incarnation, epoch: hello.epoch };
        // An unknown peer gets its record at CACK, so that a request alone leaves nothing behind.
        match self.names.get(&hello.name) {
            None if self.closed => return None,
            None => {}
            Some(&key) => {
                let peer = &mut self.peers[key];
                if peer.leaving && peer.waiting.is_empty() {
                    return None;
                }
                if peer.has_missed(session) {
                    self.counters.lnaks_sent += 1;
                    return Some((Purpose::Lnak, MISSED, Attempt::Warned(key)));
                }
                self.counters.head_to_head += u64::from(peer.handshake.dialing().is_some());
                let Answer::Lack { epoch } = peer.handshake.on_request(session) else {
                    self.counters.lnaks_sent += 1;
                    self.limit_attempt(key);
                    return Some((Purpose::Lnak, 0, Attempt::Refused));
                };
                session.epoch = epoch;
                self.stand_by(key);
            }
        }
        self.answered += 1;
        Some((
            Purpose::Lack,
            session.epoch,
            Attempt::Accepted { name: hello.name, session, order: self.answered },
        ))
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
        let Some(&(_, Transcript { request, .. })) = self.attempts.get(link) else { return };
        let said = Transcript { request, answer: *greeting };
        if !self.key.admits_answer(&said) {
            return self.on_attempt_lost(link, Unreached::Peer(PeerError::WrongKey));
        }
        match self.untrack(link) {
            Some(Attempt::Lookup(lookup)) => self.settle_lookup(lookup, Ok(hello.name)),
            Some(Attempt::Dialing(key)) if self.peers.contains_key(key) => {
                let peer = &mut self.peers[key];
                let expected =
                    hello.name == peer.address.name() && hello.purpose != Purpose::Identity;
                let session = Session { incarnation: hello.incarnation, epoch: hello.epoch };
                if expected
                    && hello.purpose == Purpose::Lack
                    && peer.handshake.on_lack(link, session, self.answered)
                {
                    let proof =
                        self.key.seal_cack(&said, self.device.rail(link), &self.address.to_bytes());
                    #[cfg(feature = "__testing")]
                    self.record_handshake(request, proof);
                    return self.open_connection(
                        link,
                        key,
                        session,
                        hello.rail,
                        Some(Control::Cack(proof)),
                    );
                }
                match (peer.handshake.on_end(link), expected) {
                    (_, true) if (hello.purpose, hello.epoch) == (Purpose::Lnak, MISSED) => {
                        self.on_missed(key)
                    }
                    (true, true) => self.stand_by(key),
                    (true, false) => self.retry(key, Unreached::Peer(PeerError::WrongPeer)),
                    (false, _) => {}
                }
                self.counters.cnaks_sent += 1;
            }
            _ => {}
        }
        self.send_cnak(link, said);
    }

    fn send_cnak(&mut self, link: LinkId, said: Transcript) {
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

    /// Handles the first record on a link that we answered. Returns whether it became a connection.
    #[cold]
    pub(super) fn on_first_record(
        &mut self,
        link: LinkId,
        record: Record<'_>,
    ) -> Result<bool, Violation> {
        let (rail, address, name, session, order) = match (record, self.attempts.get(link)) {
            (Record::Cnak, Some(&(Attempt::Warned(key), _))) => {
                self.on_missed_heard(key);
                return Ok(false);
            }
            (Record::Cnak, _) => return Ok(false),
            (
                Record::Cack { rail, proof, address },
                Some(&(Attempt::Accepted { name, session, order }, said)),
            ) => {
                if !self.key.admits_cack(&said, rail, address, &proof) {
                    return Err("a CACK without proof of the job key");
                }
                (rail, address, name, session, order)
            }
            _ => return Err("a frame before the handshake ended"),
        };
        let address = Address::from_bytes(address)
            .ok()
            .filter(|address| address.name() == name)
            .ok_or("a CACK with a bad address")?;
        let key = self.find_or_add(&address);
        // If it has missed messages since our LACK, the end of this connection will tell it so.
        if !self.peers[key].handshake.admits(session, order) || self.peers[key].has_missed(session)
        {
            return Ok(false);
        }
        if let Some(old) = self.peers[key].handshake.active() {
            self.end_connection(old, self.peers[key].error(PeerError::Replaced));
        }
        self.untrack(link);
        let peer = &mut self.peers[key];
        peer.handshake.activate(link, session, order);
        peer.address = address;
        peer.leaving |= self.closed;
        self.open_connection(link, key, session, rail, None);
        Ok(true)
    }

    fn open_connection(
        &mut self,
        link: LinkId,
        key: PeerKey,
        session: Session,
        peer_rail: u8,
        first: Option<Control>,
    ) {
        self.stop_dialing(key);
        let peer = &mut self.peers[key];
        log::debug!("connected to {}", peer.address);
        peer.failure = None;
        peer.unseen = if first.is_some() { Unseen::Connection(session) } else { Unseen::Nothing };
        peer.connections += 1;
        let waiting = std::mem::take(&mut peer.waiting).into_iter();
        let (queue, accesses) =
            waiting.partition(|&op| matches!(self.ops[op].state, State::Send { .. }));
        let mut connection = Connection {
            peer: key,
            incarnation: session.incarnation,
            peer_rail,
            queue,
            accesses,
            ..Connection::default()
        };
        connection.control.extend(first);
        self.connections.insert(link, connection);
        self.counters.connections += 1;
        self.receive_buffers += usize::from(MIN_WINDOW);
        // The service ticks only while there are connections.
        self.timers.wake_service();
        self.mark_dirty(link);
        if self.peers[key].leaving {
            self.start_draining(link);
        }
    }

    pub(super) fn on_handshake_timeout(&mut self, link: LinkId) {
        self.on_attempt_lost(link, Unreached::Lost(Loss::NoAnswer));
    }

    pub(super) fn on_attempt_lost(&mut self, link: LinkId, why: Unreached) {
        self.device.close(link);
        match self.untrack(link) {
            Some(Attempt::Lookup(lookup)) => self.settle_lookup(lookup, Err(why)),
            Some(Attempt::Dialing(key)) => {
                if self.peers.get_mut(key).is_some_and(|peer| peer.handshake.on_end(link)) {
                    self.retry(key, why);
                }
            }
            // The peer's own timer makes us connect afresh if we have to.
            Some(
                Attempt::Accepted { .. }
                | Attempt::Refused
                | Attempt::Warned(_)
                | Attempt::Withdrawn,
            )
            | None => {}
        }
    }

    /// Asks once who listens at `door`.
    pub fn start_lookup(&mut self, door: Door, limit: Duration) -> LookupId {
        let lookup = self.lookups.insert(None);
        let request = self.hello(Purpose::Lookup).encode(self.version);
        if let Err(loss) = self.request(door, request, Attempt::Lookup(lookup), limit) {
            self.settle_lookup(lookup, Err(Unreached::Lost(loss)));
        }
        lookup
    }

    fn settle_lookup(&mut self, lookup: LookupId, outcome: Result<Name, Unreached>) {
        self.lookups[lookup] = Some(outcome);
        self.news = true;
    }

    pub fn collect_lookup(&mut self, lookup: LookupId) -> Option<Result<Name, Unreached>> {
        self.lookups[lookup].as_ref()?;
        self.lookups.remove(lookup)?
    }
}
