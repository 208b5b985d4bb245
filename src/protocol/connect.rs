//! Making connections: requests, LACK and LNAK, CACK and CNAK, retries and deadlines.

use std::time::Duration;

use slotmap::new_key_type;

use super::Core;
use super::connection::{Connection, Control};
use super::credits::MIN_WINDOW;
use super::handshake::{Answer, Session};
use super::operations::State;
use super::peers::{Dialing, Unreached};
use super::timers::Timer;
use super::wire::{Header, Hello, Purpose, Record, Unreadable, Violation, Writer};
use crate::address::{Address, Name, PeerKey};
use crate::device::{Device, Door, Greeting, Lane, LinkId, Loss};
use crate::error::PeerError;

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
    /// We sent LNAK or CNAK.
    Refused,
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

    pub(super) fn track(&mut self, link: LinkId, attempt: Attempt, limit: Duration) {
        self.attempts.insert(link, attempt);
        self.timers.set(Timer::Handshake(link), self.device.now() + limit);
    }

    fn untrack(&mut self, link: LinkId) -> Option<Attempt> {
        self.timers.clear(Timer::Handshake(link));
        self.attempts.remove(link)
    }

    pub(super) fn drop_attempt(&mut self, link: LinkId) {
        self.untrack(link);
        self.device.close(link);
    }

    /// Starts an attempt if sends are waiting and nothing else is under way.
    pub(super) fn dial_if_needed(&mut self, key: PeerKey) {
        let (now, timeout) = (self.device.now(), self.settings.connect_timeout);
        let peer = &mut self.peers[key];
        if peer.waiting.is_empty() {
            return;
        }
        let dialing = peer.dialing.get_or_insert_with(|| {
            self.timers.set(Timer::GiveUp(key), now + timeout);
            Dialing { started: now, attempts: 0, doors: 1, last: None }
        });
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
        let share = timeout / dialing.doors;
        let (epoch, expects) = (peer.handshake.epoch(), Hello::digest(peer.address.name()));
        self.counters.connect_attempts += 1;
        let request = Hello { epoch, expects, ..self.hello(Purpose::Connect) };
        match self.device.connect(doors[turn % doors.len()], &request.encode(self.version)) {
            Ok(link) => {
                self.peers[key].handshake.dial(link);
                self.track(link, Attempt::Dialing(key), share);
            }
            Err(loss) => self.retry(key, Unreached::Lost(loss)),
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
        let peer = &mut self.peers[key];
        let Some(Dialing { started, last, .. }) = peer.dialing.take() else { return };
        let why = last.unwrap_or(Unreached::Lost(Loss::NoAnswer));
        let error = why.into_error(
            Some(peer.address.name()),
            peer.address.sockets()[0],
            self.device.now().since(started),
        );
        if peer.leaving {
            peer.undrained = Some(error.clone());
        }
        if let Some(link) = peer.handshake.dialing() {
            peer.handshake.on_end(link);
            self.drop_attempt(link);
        }
        log::debug!("{error}");
        self.fail_peer(key, &error);
    }

    pub(super) fn on_request(&mut self, link: LinkId, greeting: &Greeting) {
        let (purpose, epoch, attempt) = match Hello::decode(greeting, self.version) {
            Ok(hello @ Hello { purpose: Purpose::Connect, .. }) => match self.answer(hello) {
                Some(answer) => answer,
                None => return self.device.close(link),
            },
            Ok(Hello { purpose: Purpose::Lookup, .. }) if self.closed => {
                return self.device.close(link);
            }
            Ok(Hello { purpose: Purpose::Lookup, .. }) => (Purpose::Identity, 0, Attempt::Refused),
            Err(Unreadable::Version(theirs)) => {
                log::warn!("a peer {}", PeerError::Version { ours: self.version, theirs });
                (Purpose::Identity, 0, Attempt::Refused)
            }
            Ok(_) | Err(Unreadable::Stranger) => {
                log::info!("refused a connection that does not speak Verbline's protocol");
                self.counters.protocol_errors += 1;
                return self.device.close(link);
            }
        };
        self.track(link, attempt, self.settings.connect_timeout.max(ANSWER_TIME));
        let answer = Hello { epoch, rail: self.device.rail(link), ..self.hello(purpose) };
        if let Err(loss) = self.device.accept(link, &answer.encode(self.version)) {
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
                self.counters.head_to_head += u64::from(peer.handshake.dialing().is_some());
                let Answer::Lack { epoch } = peer.handshake.on_request(session) else {
                    self.counters.lnaks_sent += 1;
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

    pub(super) fn on_unusable(&mut self, link: LinkId, greeting: &Greeting) {
        let cause = match Hello::decode(greeting, self.version) {
            Err(Unreadable::Version(theirs)) => PeerError::Version { ours: self.version, theirs },
            _ => PeerError::NotVerbline,
        };
        self.on_attempt_lost(link, Unreached::Peer(cause));
    }

    pub(super) fn on_accepted(&mut self, link: LinkId, greeting: &Greeting) {
        let Ok(hello) = Hello::decode(greeting, self.version) else {
            return self.on_unusable(link, greeting);
        };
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
                    return self.open_connection(
                        link,
                        key,
                        session,
                        hello.rail,
                        Some(Control::Cack),
                    );
                }
                match (peer.handshake.on_end(link), expected) {
                    (true, true) => self.stand_by(key),
                    (true, false) => self.retry(key, Unreached::Peer(PeerError::WrongPeer)),
                    (false, _) => {}
                }
                self.counters.cnaks_sent += 1;
            }
            _ => {}
        }
        self.send_cnak(link);
    }

    fn send_cnak(&mut self, link: LinkId) {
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
        self.track(link, Attempt::Refused, ANSWER_TIME);
    }

    /// Handles the first record on a link that we answered. Returns whether it became a connection.
    #[cold]
    pub(super) fn on_first_record(
        &mut self,
        link: LinkId,
        record: Record<'_>,
    ) -> Result<bool, Violation> {
        let (rail, address, name, session, order) = match (record, self.attempts.get(link)) {
            (Record::Cnak, _) => return Ok(false),
            (Record::Cack { rail, address }, Some(&Attempt::Accepted { name, session, order })) => {
                (rail, address, name, session, order)
            }
            _ => return Err("a frame before the handshake ended"),
        };
        let address = Address::from_bytes(address)
            .ok()
            .filter(|address| address.name() == name)
            .ok_or("a CACK with a bad address")?;
        let key = self.find_or_add(&address);
        if !self.peers[key].handshake.admits(session, order) {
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
            Some(Attempt::Accepted { .. } | Attempt::Refused) | None => {}
        }
    }

    /// Asks once who listens at `door`.
    pub fn start_lookup(&mut self, door: Door, limit: Duration) -> LookupId {
        let lookup = self.lookups.insert(None);
        match self.device.connect(door, &self.hello(Purpose::Lookup).encode(self.version)) {
            Ok(link) => self.track(link, Attempt::Lookup(lookup), limit),
            Err(loss) => self.settle_lookup(lookup, Err(Unreached::Lost(loss))),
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
