//! Bringing messages and receives together, whichever comes first.

use rustc_hash::FxHashMap;
use slotmap::{SlotMap, new_key_type};

use super::Heading;
use super::backlog::{Backlog, Bytes, MESSAGE_COST};
use super::posted::{Numbered, Posted};
use super::unexpected::Unexpected;
use crate::device::Device;
use crate::error::Error;
use crate::message::Filter;
use crate::operations::{OpId, Operations, Receive};
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::protocol::wire::Records;
use crate::status::{Label, Status};

new_key_type! {
    /// A message that has no receive yet. A claim is one that has been taken out of matching.
    pub struct ArrivalId;
}

pub(super) struct Arrival {
    pub status: Status,
    /// Its place in the order of arrival.
    pub serial: u64,
    pub bytes: Bytes,
    pub body: Body,
    /// Whether a receive that was dropped has had it, and so counted it.
    pub is_returned: bool,
}

pub(super) enum Body {
    Whole,
    /// The rendezvous with this number brings the rest.
    Transfer(u32),
    /// A send to ourselves that keeps its data until it is matched.
    Local(OpId, Label),
    /// It keeps its place, so that its receive fails and does not take the next message instead.
    Failed(Box<Error>),
    /// It is arriving in a receive that was dropped. This one has matched it since.
    Returning(Option<OpId>),
}

/// Where the bytes of a transfer go.
#[derive(Clone, Copy)]
pub(in crate::protocol) enum Sink {
    Receive(OpId),
    Unexpected(ArrivalId),
}

/// A receive has matched a transfer, of which `early` had come. Hand those to [`Matcher::release`].
#[must_use]
pub(in crate::protocol) struct Matched {
    pub source: Peer,
    pub transfer: u32,
    pub op: OpId,
    pub early: Bytes,
}

impl Numbered for Receive {
    const NONE: Self = Self::NONE;

    fn number(&self) -> Option<usize> {
        self.op().map(OpId::place)
    }
}

pub(in crate::protocol) struct Matcher {
    pub(super) posted: Posted<Receive>,
    pub(super) unexpected: Unexpected<ArrivalId>,
    pub(super) arrivals: SlotMap<ArrivalId, Arrival>,
    pub(super) backlog: Backlog,
    /// The [`Body::Returning`] messages, by the dropped receive that each is arriving in.
    pub(super) returning: FxHashMap<OpId, ArrivalId>,
    /// Whether an active message may be among the unexpected ones.
    has_active: bool,
    /// Messages that closing has dropped.
    dropped: usize,
}

/// Messages as they arrive.
impl Matcher {
    pub fn new(budget: usize, credit_size: usize) -> Self {
        Self {
            posted: Posted::new(),
            unexpected: Unexpected::new(),
            arrivals: SlotMap::with_key(),
            backlog: Backlog::new(budget, credit_size),
            returning: FxHashMap::default(),
            has_active: false,
            dropped: 0,
        }
    }

    /// The short way in: delivers whole messages for as long as each is the next receive's and fits
    /// it. Returns the other records.
    #[inline(never)]
    pub fn deliver_in_order<'a, D>(
        &mut self,
        env: &mut Env<D>,
        source: Peer,
        mut records: Records<'a>,
    ) -> Records<'a> {
        let mut rest = records;
        while let Some((label, payload)) = rest.take_eager()
            && self.posted.serve_front(
                Heading::new(source, label),
                #[inline(always)]
                |receive| env.ops.fill(receive, Status::new(source, label, payload.len()), payload),
            )
        {
            env.eager.bytes_received += payload.len() as u64;
            env.counters.messages_received += 1;
            records = rest;
        }
        records
    }

    /// Gives a whole message to its receive. Returns false if it has none.
    pub fn deliver<D: Device>(
        &mut self,
        env: &mut Env<D>,
        source: Peer,
        label: Label,
        payload: &[u8],
    ) -> bool {
        let Some(receive) = self.posted.take(Heading::new(source, label)) else { return false };
        let op = adopt(&mut env.ops, receive, Status::new(source, label, payload.len()));
        env.ops.layout(op).scatter_all(payload);
        env.counters.bytes_copied += payload.len() as u64;
        self.finish(env, op);
        true
    }

    /// Keeps a whole message that [`Matcher::deliver`] has refused.
    pub fn keep<D: Device>(
        &mut self,
        env: &mut Env<D>,
        source: Peer,
        label: Label,
        payload: &[u8],
    ) {
        let mut bytes = self.backlog.open(label, payload.len());
        self.backlog.append(&mut bytes, payload);
        env.counters.bytes_copied += payload.len() as u64;
        self.add(env, (source, label, payload.len()), bytes, Body::Whole);
    }

    fn add<D: Device>(
        &mut self,
        env: &mut Env<D>,
        (source, label, len): (Peer, Label, usize),
        bytes: Bytes,
        body: Body,
    ) -> ArrivalId {
        env.counters.unexpected_messages += 1;
        if label.context.active {
            self.has_active = true;
            env.ops.alert();
        }
        let (status, serial) = (Status::new(source, label, len), env.ops.signal());
        let id = self.arrivals.insert(Arrival { status, serial, bytes, body, is_returned: false });
        self.unexpected.insert(Heading::new(source, label), serial, id);
        id
    }

    /// Matches a transfer of `len` bytes. If it has no receive, `expected` of them come all the same.
    pub fn on_start<D: Device>(
        &mut self,
        env: &mut Env<D>,
        (source, label, len): (Peer, Label, usize),
        transfer: u32,
        expected: usize,
    ) -> Sink {
        if let Some(receive) = self.posted.take(Heading::new(source, label)) {
            return Sink::Receive(adopt(&mut env.ops, receive, Status::new(source, label, len)));
        }
        let bytes = self.backlog.open(label, expected);
        Sink::Unexpected(self.add(env, (source, label, len), bytes, Body::Transfer(transfer)))
    }

    pub fn append(&mut self, id: ArrivalId, payload: &[u8]) {
        self.backlog.append(&mut self.arrivals[id].bytes, payload);
    }

    /// A transfer that has no receive brings no more bytes by itself.
    pub fn on_pause(&mut self, id: ArrivalId, is_whole: bool) {
        match is_whole {
            true => self.arrivals[id].body = Body::Whole,
            false => Backlog::fit(&mut self.arrivals[id].bytes),
        }
    }

    /// Ends a receive whose message is in place, as far as it fits.
    pub fn finish<D: Device>(&mut self, env: &mut Env<D>, op: OpId) {
        let (status, _) = env.ops.message(op).expect("the receive has matched");
        let capacity = env.ops.layout(op).len();
        env.counters.messages_received += 1;
        env.counters.bytes_received += status.len.min(capacity) as u64;
        let error = (status.len > capacity).then_some(Error::Truncated { status, capacity });
        self.end(env, op, status, error);
    }

    pub fn fail<D: Device>(&mut self, env: &mut Env<D>, sink: Sink, error: &Error) {
        match sink {
            Sink::Receive(op) => {
                let (status, _) = env.ops.message(op).expect("the receive has matched");
                self.end(env, op, status, Some(error.clone()));
            }
            Sink::Unexpected(id) => {
                let empty = self.backlog.open(Label::default(), 0);
                self.arrivals[id].body = Body::Failed(error.clone().into());
                self.backlog.close(std::mem::replace(&mut self.arrivals[id].bytes, empty));
            }
        }
    }

    fn end<D: Device>(&mut self, env: &mut Env<D>, op: OpId, status: Status, error: Option<Error>) {
        if let Some(id) = self.returning.remove(&op) {
            self.on_returned(env, id, op, error.clone());
        }
        match error {
            Some(error) => env.ops.fail(op, error),
            None => env.ops.succeed(op, status),
        }
    }

    /// A send to ourselves. Unless it `may_copy`, it ends only once it is matched.
    pub fn send_local<D: Device>(
        &mut self,
        env: &mut Env<D>,
        send: OpId,
        label: Label,
        may_copy: bool,
    ) {
        let (this, len) = (env.this, env.ops.layout(send).len());
        if let Some(receive) = self.posted.take(Heading::new(this, label)) {
            let op = adopt(&mut env.ops, receive, Status::new(this, label, len));
            return self.copy_local(env, send, label, op);
        }
        let copies = may_copy && self.backlog.has_room_for(len);
        let mut bytes = self.backlog.open(label, if copies { len } else { 0 });
        if copies {
            self.backlog.copy(&mut bytes, env.ops.layout(send), len);
            env.counters.bytes_copied += len as u64;
            env.finish_send(send, label);
        }
        let body = if copies { Body::Whole } else { Body::Local(send, label) };
        self.add(env, (this, label, len), bytes, body);
    }

    fn copy_local<D: Device>(&mut self, env: &mut Env<D>, send: OpId, label: Label, receive: OpId) {
        let (from, into) = (env.ops.layout(send), env.ops.layout(receive));
        into.copy_from(from);
        env.counters.bytes_copied += from.len().min(into.len()) as u64;
        env.finish_send(send, label);
        self.finish(env, receive);
    }
}

/// Receives, probes and claims.
impl Matcher {
    #[inline]
    pub fn has_unexpected(&self) -> bool {
        !self.unexpected.is_empty()
    }

    /// Takes back the receive that was just posted.
    pub fn take_newest(&mut self) -> (Filter, Receive) {
        self.posted.pop()
    }

    /// If an unexpected message matches it, it must be taken back at once.
    #[inline(always)]
    pub fn post(&mut self, filter: &Filter, receive: Receive) {
        self.posted.push(filter, receive);
    }

    pub fn probe(&mut self, filter: &Filter) -> Option<Status> {
        self.unexpected.find(filter).map(|place| self.arrivals[*self.unexpected.get(place)].status)
    }

    pub fn claim(&mut self, filter: &Filter) -> Option<(ArrivalId, Status)> {
        let id = self.unexpected.find(filter).map(|place| self.unexpected.remove(place))?;
        Some((id, self.arrivals[id].status))
    }

    #[inline]
    pub fn has_active(&self) -> bool {
        self.has_active
    }

    pub fn claim_active(&mut self) -> Option<(ArrivalId, Status)> {
        let mut filter = Filter::any();
        filter.context.active = true;
        let found = self.has_active.then(|| self.claim(&filter)).flatten();
        self.has_active = found.is_some();
        found
    }

    /// Receives a claimed message with no copy, if all of it is here.
    pub fn take_whole<D: Device>(&mut self, env: &mut Env<D>, id: ArrivalId) -> Option<Bytes> {
        matches!(self.arrivals.get(id)?.body, Body::Whole).then_some(())?;
        let Arrival { status, bytes, .. } = self.arrivals.remove(id)?;
        env.counters.messages_received += 1;
        env.counters.bytes_received += status.len as u64;
        self.backlog.discharge(&bytes);
        Some(bytes)
    }

    /// Receives a claimed message.
    pub fn receive<D: Device>(
        &mut self,
        env: &mut Env<D>,
        id: ArrivalId,
        op: OpId,
    ) -> Option<Matched> {
        let Some(arrival) = self.arrivals.get_mut(id) else {
            env.ops.fail(op, Error::Closed);
            return None;
        };
        env.ops.set_message(op, arrival.status, arrival.serial);
        if let Body::Returning(next) = &mut arrival.body {
            *next = Some(op);
            return None;
        }
        let Arrival { status, bytes, body, is_returned, .. } = self.arrivals.remove(id)?;
        let layout = env.ops.layout(op);
        if let Body::Transfer(transfer) = body {
            return Some(Matched { source: status.source, transfer, op, early: bytes });
        }
        let capacity = bytes.as_slice().len().min(layout.len());
        layout.scatter_all(bytes.as_slice());
        self.backlog.close(bytes);
        match body {
            Body::Local(send, label) => self.copy_local(env, send, label, op),
            Body::Failed(error) => env.ops.fail(op, *error),
            _ if !is_returned => self.finish(env, op),
            _ if capacity < status.len => env.ops.fail(op, Error::Truncated { status, capacity }),
            _ => env.ops.succeed(op, status),
        }
        None
    }

    pub fn release(&mut self, early: Bytes) {
        self.backlog.close(early);
    }

    /// Ends a receive that has no message yet, and says whether it was one.
    pub fn cancel(&mut self, ops: &mut Operations, id: OpId) -> bool {
        let receive = ops.is_posted(id).then(|| self.posted.remove(id.place()));
        receive.map(|receive| fail(ops, receive, Error::Cancelled)).is_some()
    }

    /// Cancels the oldest such receive that was posted with `user`.
    pub fn cancel_raw(&mut self, ops: &mut Operations, user: u64) -> bool {
        let receive = self.posted.remove_first(|receive| ops.has_user_data(receive, user));
        receive.map(|receive| fail(ops, receive, Error::Cancelled)).is_some()
    }

    /// Forgets a message whose send is cancelled. Returns false if it has been claimed.
    pub fn withdraw(&mut self, id: ArrivalId) -> bool {
        let arrival =
            self.unexpected.take(|&its| its == id).and_then(|id| self.arrivals.remove(id));
        arrival.map(|arrival| self.backlog.close(arrival.bytes)).is_some()
    }

    /// Likewise for a send to ourselves.
    pub fn withdraw_local(&mut self, send: OpId) -> bool {
        let is_its =
            |id: &ArrivalId| matches!(self.arrivals[*id].body, Body::Local(op, _) if op == send);
        let found = self.unexpected.iter().map(|&(_, id)| id).find(is_its);
        found.is_some_and(|id| self.withdraw(id))
    }

    /// Fails the receives that name `source`, or all of them.
    pub fn fail_receives(&mut self, ops: &mut Operations, source: Option<Peer>, error: &Error) {
        // A probe may be waiting too.
        ops.signal();
        self.posted.drain(source).into_iter().for_each(|receive| fail(ops, receive, error.clone()));
    }

    /// What each receive asks for, oldest first, and whether it has an operation.
    pub fn receives(&self) -> impl Iterator<Item = (Filter, bool)> {
        self.posted.iter().map(|(filter, receive)| (filter, receive.op().is_some()))
    }

    /// Each unexpected message, oldest first, and whether it is an active one.
    pub fn messages(&self) -> impl Iterator<Item = (Status, bool)> {
        self.unexpected
            .iter()
            .map(|(heading, id)| (self.arrivals[*id].status, heading.context.active))
    }
}

/// The budget, and dropping messages.
impl Matcher {
    /// Whether senders must keep their payload.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.backlog.is_full()
    }

    /// Peers hold this many credits in all.
    pub fn reserve(&mut self, credits: usize) {
        self.backlog.reserve(credits);
    }

    /// `None` if there is room in the budget. Otherwise a number, which changes if there has been some.
    pub fn spell(&mut self) -> Option<u64> {
        self.backlog.spell()
    }

    pub fn held_bytes(&self) -> usize {
        self.backlog.payload()
    }

    /// A spare buffer, which need not have room for `len` bytes if that is large.
    pub fn buffer(&mut self, len: usize) -> Vec<u8> {
        self.backlog.buffer(len)
    }

    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.backlog.recycle(buffer);
    }

    /// Drops the failed messages of a peer that is being removed, so that they fail no wildcard.
    pub fn drop_failed(&mut self, ops: &mut Operations, source: Peer) {
        let has_failed = |id: &ArrivalId| matches!(self.arrivals[*id].body, Body::Failed(_));
        let failed =
            self.unexpected.drain(|heading, id| heading.source == source && has_failed(id));
        self.discard(ops, failed);
    }

    /// Drops the messages of a peer that was just removed if all such take more than `room`, since
    /// nobody may ever ask for them. Returns how many it dropped.
    pub fn limit_orphans(
        &mut self,
        ops: &mut Operations,
        source: Peer,
        room: usize,
        is_removed: impl Fn(Peer) -> bool,
    ) -> usize {
        let orphans = self.messages().filter(|(status, _)| is_removed(status.source));
        if orphans.map(|(status, _)| MESSAGE_COST + status.len).sum::<usize>() <= room {
            return 0;
        }
        let ids = self.unexpected.drain(|heading, _| heading.source == source);
        self.discard(ops, ids)
    }

    /// Fails every receive and drops every message. No transfer may lack a receive any more.
    pub fn close(&mut self, ops: &mut Operations) {
        self.fail_receives(ops, None, &Error::Closed);
        self.unexpected = Unexpected::new();
        let is_unmatched = |arrival: &Arrival| !matches!(arrival.body, Body::Returning(Some(_)));
        let ids =
            self.arrivals.iter().filter(|(_, it)| is_unmatched(it)).map(|(id, _)| id).collect();
        self.dropped += self.discard(ops, ids);
    }

    /// A message has come after [`Matcher::close`].
    pub fn drop_late(&mut self) {
        self.dropped += 1;
    }

    pub fn take_dropped(&mut self) -> usize {
        std::mem::take(&mut self.dropped)
    }

    fn discard(&mut self, ops: &mut Operations, ids: Vec<ArrivalId>) -> usize {
        let mut arrived = 0;
        for Arrival { bytes, body, .. } in ids.into_iter().filter_map(|id| self.arrivals.remove(id))
        {
            self.backlog.close(bytes);
            match body {
                Body::Local(send, _) => ops.fail(send, Error::Closed),
                Body::Failed(_) => {}
                _ => arrived += 1,
            }
        }
        self.returning.retain(|_, id| self.arrivals.contains_key(*id));
        arrived
    }

    pub fn trim(&mut self) {
        self.posted.trim();
        self.unexpected.trim();
        // A slot map cannot shrink, and starts its keys afresh when it is replaced.
        if self.arrivals.is_empty() && crate::tables::is_oversized(0, self.arrivals.capacity()) {
            self.arrivals = SlotMap::with_key();
        }
    }

    #[cfg(feature = "__testing")]
    pub fn held_messages(&self) -> usize {
        self.arrivals.len()
    }
}

/// The operation for a receive that has matched a new message.
fn adopt(ops: &mut Operations, receive: Receive, status: Status) -> OpId {
    let (op, serial) = (ops.adopt(receive), ops.signal());
    ops.set_message(op, status, serial);
    op
}

fn fail(ops: &mut Operations, receive: Receive, error: Error) {
    let op = ops.adopt(receive);
    ops.fail(op, error);
}
