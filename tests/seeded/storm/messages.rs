//! The calls that send and receive, and the checks on what each returns.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use verbline::{Claim, Endpoint, Envelope, Error, Peer, Protocol, Result, Status};

use super::Storm;
use super::buffers::{BLANK, LONGEST, Shape, bytes, payload, random_len, start, waiting, whole};
use super::census::Op;
use super::ledger::{ACTIVE, Fate, Message, NOTICES, REPLIES, Wish};
use super::rounds::Work;
use crate::cluster::pick;
use crate::pattern::assert_same;

/// A frame's worth of payload.
const FRAME: usize = 4096;
/// No message has this tag.
const UNUSED_TAG: u64 = 0xff;

/// A handler's run.
pub struct Call {
    at: usize,
    source: Peer,
    /// The active message that this is, or that it answers.
    id: usize,
    is_reply: bool,
    len: usize,
}

pub type Calls = Arc<Mutex<Vec<Call>>>;

/// A message that is claimed and not yet received.
pub struct Held {
    wish: Wish,
    id: usize,
    claim: Claim,
}

/// One active message in three is answered, with its own payload.
fn is_answered(id: usize) -> bool {
    id.is_multiple_of(3)
}

pub fn set_handlers(endpoint: &Endpoint, at: usize, calls: &Calls) {
    for handler in [ACTIVE, REPLIES] {
        let (calls, is_reply) = (calls.clone(), handler == REPLIES);
        endpoint.set_handler(handler, move |message| {
            let id = usize::from_le_bytes(message.header().try_into().unwrap());
            let (source, len) = (message.source(), message.payload().len());
            assert_same(message.payload(), bytes(id, len));
            calls.lock().unwrap().push(Call { at, source, id, is_reply, len });
            if !is_reply && is_answered(id) {
                message.reply(REPLIES, message.header(), message.payload());
            }
        });
    }
}

impl Storm<'_> {
    pub(super) fn send(&mut self, from: usize, to: usize) {
        let random = &mut self.random;
        let len = random_len(random);
        let (shape, len) = Shape::random(random, len);
        let protocol = pick(random, &[Protocol::Auto, Protocol::Eager, Protocol::ZeroCopy]);
        let (synchronous, dropped) = (random.u8(..8) == 0, random.u8(..8) == 0);
        let in_place = match protocol {
            Protocol::Auto => len > self.ranks[from].eager_limit,
            _ => protocol == Protocol::ZeroCopy && len > 0,
        };
        let op = match () {
            () if dropped => Op::DroppedSend,
            () if synchronous => Op::Synchronous,
            () if in_place => Op::ZeroCopy,
            () if len > FRAME => Op::MultiFrame,
            () => Op::Eager,
        };
        let context = random.u32(..NOTICES);
        let id = self.enter(from, to, context, len, op);
        let message = &mut self.ledger.messages[id];
        message.confirmed = synchronous || in_place && from != to;
        let envelope = message.envelope().protocol(protocol);
        let envelope = if synchronous { envelope.synchronous() } else { envelope };
        if !dropped && self.random.u8(..4) == 0 {
            return self.send_raw(id, envelope);
        }
        let (at, peer) = self.route(from, to);
        let request =
            start!(from at, shape, bytes(id, len), |data| at.isend(peer, envelope, data), whole);
        if !dropped {
            self.watch(from, Some(to), Work::Send(id), shape, request);
        }
    }

    fn send_raw(&mut self, id: usize, envelope: Envelope) {
        let Message { from, to, len, .. } = self.ledger.messages[id];
        let peer = self.ranks[from].peers[to];
        // SAFETY: the request is watched until it is done or its endpoint has gone.
        let request = self.post_raw(from, bytes(id, len), |at, iovs, word| unsafe {
            at.post_send(peer, envelope, iovs, word)
        });
        self.watch(from, Some(to), Work::Send(id), Shape::Raw, request);
    }

    /// Small sends with no poll between them, which share frames and run out of credit. Half the
    /// time a line of receives is waiting for them.
    pub(super) fn send_burst(&mut self, from: usize, to: usize) {
        let count = self.random.usize(2..8);
        if self.is_up(to) && self.random.bool() {
            let source = self.random.bool().then_some(from);
            for _ in 0..count {
                let wish = Wish { source, ..self.ledger.wish(to, 0) };
                self.post(wish, 1500, None);
            }
        }
        for _ in 0..count {
            let len = pick(&mut self.random, &[0, 8, 200, 1500]);
            let id = self.enter(from, to, 0, len, Op::Eager);
            let envelope = self.ledger.messages[id].envelope();
            if self.random.bool() {
                self.send_raw(id, envelope);
            } else {
                let (at, peer) = self.route(from, to);
                let request = waiting(at.isend(peer, envelope, bytes(id, len).to_vec()), whole);
                self.watch(from, Some(to), Work::Send(id), Shape::Plain, request);
            }
        }
    }

    /// Nobody else can post a receive while this blocks, so one is posted first.
    pub(super) fn send_blocking(&mut self, from: usize, to: usize) {
        let len = random_len(&mut self.random);
        let id = self.enter(from, to, 0, len, Op::BlockingSend);
        let message = &mut self.ledger.messages[id];
        (message.tag, message.data) = ((id as u64 + 1) << 8, None);
        let (tag, envelope) = (message.tag, message.envelope());
        if self.is_up(to) {
            let wish = Wish { tag, ignore: 0, ..self.ledger.wish(to, 0) };
            self.post(wish, len, None);
        }
        let (at, peer) = self.route(from, to);
        let outcome = at.send(peer, envelope, bytes(id, len));
        self.sent(id, outcome);
    }

    pub(super) fn inject(&mut self, from: usize, to: usize) {
        let len = random_len(&mut self.random) % verbline::raw::INJECT_LIMIT;
        let id = self.enter(from, to, 0, len, Op::Inject);
        let (at, peer) = self.route(from, to);
        match at.inject(peer, self.ledger.messages[id].envelope(), bytes(id, len)) {
            Ok(false) => drop(self.ledger.messages.pop()),
            outcome => self.sent(id, outcome.map(drop)),
        }
    }

    pub(super) fn send_active(&mut self, from: usize, to: usize) {
        let len = random_len(&mut self.random);
        let (shape, len) = Shape::random(&mut self.random, len);
        let id = self.enter(from, to, ACTIVE, len, Op::Active);
        let ((at, peer), header) = (self.route(from, to), id.to_le_bytes().to_vec());
        let request = start!(
            from at, shape, bytes(id, len), |data| at.isend_active(peer, ACTIVE, header, data), payload
        );
        self.watch(from, Some(to), Work::Send(id), shape, request);
    }

    pub(super) fn sent(&mut self, id: usize, outcome: Result<()>) {
        let message = &mut self.ledger.messages[id];
        message.fate = if outcome.is_ok() { Fate::Sent } else { Fate::Failed };
        let (from, to) = (message.from, message.to);
        outcome.unwrap_or_else(|error| self.excuse(from, Some(to), &error));
    }

    /// Enters what the handlers have seen and sent.
    pub(super) fn note_calls(&mut self) {
        let calls = std::mem::take(&mut *self.calls.lock().unwrap());
        for Call { at, source, id, is_reply, len } in calls {
            let from = self.ranks[at].rank_of(source);
            let answers = |m: &Message| (m.context, m.tag) == (REPLIES, id as u64);
            let taken = match is_reply {
                true => self.ledger.messages.iter().position(answers).expect("a reply was sent"),
                false => id,
            };
            let sent = self.ledger.messages[taken];
            assert_eq!((from, len), (sent.from, sent.len), "{sent:?}");
            let wish = self.ledger.wish(at, if is_reply { REPLIES } else { ACTIVE });
            self.ledger.take(taken, wish);
            if !is_reply && is_answered(id) {
                let reply = self.enter(at, from, REPLIES, len, Op::Reply);
                self.ledger.messages[reply].tag = id as u64;
            }
        }
    }

    fn random_wish(&mut self, at: usize, from: usize) -> Wish {
        let random = &mut self.random;
        let wish = self.ledger.wish(at, pick(random, &[0, 0, 0, 1, 1, NOTICES]));
        let ignore = pick(random, &[0, !0xff, u64::MAX, u64::MAX]);
        Wish { source: random.bool().then_some(from), tag: random.u64(..2), ignore, ..wish }
    }

    fn random_capacity(&mut self, usual: usize) -> (Shape, usize) {
        let capacity = if self.random.u8(..5) == 0 { random_len(&mut self.random) } else { usual };
        match Shape::random(&mut self.random, capacity.min(LONGEST)) {
            (Shape::Constant, capacity) => (Shape::Plain, capacity),
            shaped => shaped,
        }
    }

    /// `probed` is the message that the receive must get.
    fn post(&mut self, wish: Wish, usual: usize, probed: Option<usize>) {
        self.trace(format_args!("{wish:?} is posted"));
        let (shape, capacity) = self.random_capacity(usual);
        let (filter, work) = (self.filter(wish), Work::Receive { wish, probed });
        if self.random.u8(..4) == 0 {
            // SAFETY: the request is watched until it is done or its endpoint has gone.
            let request = self.post_raw(wish.at, &BLANK[..capacity], |at, iovs, word| unsafe {
                at.post_recv(filter, iovs, word)
            });
            return self.watch(wish.at, wish.source, work, Shape::Raw, request);
        }
        let at = self.at(wish.at);
        let request =
            start!(into at, shape, &BLANK[..capacity], |room| at.irecv(filter, room), whole);
        self.watch(wish.at, wish.source, work, shape, request);
    }

    pub(super) fn receive(&mut self, at: usize, from: usize) {
        let wish = self.random_wish(at, from);
        self.post(wish, 20_000, None);
    }

    /// Looks for a message, and if there is one takes it in one of the ways that there are.
    pub(super) fn probe(&mut self, at: usize, from: usize) {
        let wish = self.random_wish(at, from);
        let timeout = Some(Duration::from_micros(pick(&mut self.random, &[0, 0, 300])));
        let (filter, way) = (self.filter(wish), self.random.u8(..8));
        if way < 4 {
            return self.claim(wish, timeout, way == 0);
        }
        let status = match self.at(at).probe(filter, timeout) {
            Ok(Some(status)) => status,
            Ok(None) => return drop(self.at(at).irecv(UNUSED_TAG, vec![0u8; 8])),
            Err(error) => return self.excuse(at, wish.source, &error),
        };
        let id = self.identify(wish, status);
        self.census.ran(Op::Probe);
        match way {
            4 => {
                for _ in 0..self.random.u8(1..3) {
                    drop(self.at(at).irecv(filter, vec![0u8; status.len]));
                }
                // It has been matched, whether or not any receive takes it for good.
                self.ledger.messages[id].confirmed = false;
                self.census.ran(Op::DroppedReceive);
                if self.random.bool() {
                    self.post(wish, status.len, Some(id));
                }
            }
            5 => {
                let mut room = BLANK[..status.len].to_vec();
                let outcome = self.at(at).recv(filter, &mut room);
                outcome.is_ok().then(|| self.census.ran(Op::BlockingReceive));
                self.received(wish, Some(id), outcome, &room);
            }
            _ => self.post(wish, status.len, Some(id)),
        }
    }

    pub(super) fn claim(&mut self, wish: Wish, timeout: Option<Duration>, dropped: bool) {
        match self.at(wish.at).claim(self.filter(wish), timeout) {
            Ok(Some(claim)) => {
                let id = self.identify(wish, claim.status());
                self.take(id, wish);
                match dropped {
                    true => self.census.ran(Op::DroppedClaim),
                    false => self.held.push(Held { wish, id, claim }),
                }
            }
            Ok(None) => {}
            Err(error) => self.excuse(wish.at, wish.source, &error),
        }
    }

    /// Receives a message that was claimed some time ago. Its endpoint may have gone since.
    pub(super) fn redeem(&mut self) {
        let Some(Held { wish, id, claim }) = self.held.pop() else { return };
        let (shape, capacity) = self.random_capacity(claim.status().len);
        let (at, blank) = (self.at(wish.at), &BLANK[..capacity]);
        let request = start!(into at, shape, blank, |room| claim.irecv(room), whole);
        self.watch(wish.at, Some(self.ledger.messages[id].from), Work::Claimed(id), shape, request);
    }

    /// The claims of a rank that has gone can only fail.
    pub(super) fn forfeit_claims(&mut self, at: usize) {
        for Held { claim, .. } in self.held.extract_if(.., |held| held.wish.at == at) {
            assert_eq!(claim.recv(&mut []), Err(Error::Closed));
        }
    }

    fn take(&mut self, id: usize, wish: Wish) {
        self.trace(format_args!("{} takes message {id}", wish.at));
        self.ledger.take(id, wish);
        if wish.context == NOTICES {
            self.check_notice(id);
        }
    }

    pub(super) fn received(
        &mut self,
        wish: Wish,
        probed: Option<usize>,
        outcome: Result<Status>,
        room: &[u8],
    ) {
        let (Ok(status) | Err(Error::Truncated { status, .. })) = outcome else {
            return self.excuse(wish.at, wish.source, &outcome.unwrap_err());
        };
        let id = self.identify(wish, status);
        assert!(probed.is_none_or(|probed| probed == id), "{wish:?} got {id} and not {probed:?}");
        self.take(id, wish);
        self.check_bytes(id, outcome, room, Op::Receive);
    }

    pub(super) fn check_bytes(&mut self, id: usize, outcome: Result<Status>, room: &[u8], op: Op) {
        let sent = self.ledger.messages[id];
        let (Ok(status) | Err(Error::Truncated { status, .. })) = outcome else {
            return self.excuse(sent.to, Some(sent.from), &outcome.unwrap_err());
        };
        assert_eq!((status.len, outcome.is_err()), (sent.len, sent.len > room.len()), "{sent:?}");
        let (filled, rest) = room.split_at(sent.len.min(room.len()));
        assert_same(filled, bytes(id, filled.len()));
        assert_same(rest, &BLANK[..rest.len()]);
        self.census.ran(if outcome.is_ok() { op } else { Op::Truncated });
    }
}
