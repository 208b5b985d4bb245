//! Bringing messages and receives together, whichever comes first.

use slotmap::{SlotMap, new_key_type};

use super::backlog::MESSAGE_COST;
use super::incoming::{Incoming, IncomingId};
use super::matching::{Heading, Serial};
use super::operations::{Op, State};
use super::receivers::Receiver;
use super::wire::{Records, Violation};
use super::{Core, OpId};
use crate::address::PeerKey;
use crate::device::{Device, LinkId};
use crate::error::{Error, Result};
use crate::message::{Filter, Label, Status};

/// One poll in this many is made even while catching up, so that other peers are not held up.
const SKIPPED_POLLS: u64 = 1024;

new_key_type! {
    /// A message that a matched probe has taken out of matching.
    pub(crate) struct ClaimId;
}

/// A message that has no receive yet.
pub(super) struct Arrival {
    pub status: Status,
    pub serial: Serial,
    pub body: Body,
}

impl Arrival {
    pub fn len(&self) -> usize {
        self.status.len
    }

    /// Whether it only keeps the place of a message that failed on its way.
    fn is_marker(&self, incoming: &SlotMap<IncomingId, Incoming>) -> bool {
        matches!(self.body, Body::Transfer(id) if incoming[id].has_failed())
    }
}

pub(super) enum Body {
    Whole(Vec<u8>),
    Transfer(IncomingId),
    /// A send to ourselves that keeps its data until it is matched.
    Local(OpId),
    /// A dropped receive gave it back. This is the receive that took it first.
    Returned(OpId),
}

impl<D: Device> Core<D> {
    /// Takes the receive for a new message.
    #[inline(always)]
    pub(super) fn match_message(
        &mut self,
        source: PeerKey,
        label: Label,
        len: usize,
    ) -> Option<OpId> {
        let heading = Heading { source, context: label.context, tag: label.tag };
        let id = self.posted.take(heading).map(|receiver| self.operation_for(receiver))?;
        let source = self.handle(source);
        self.ops[id].set_status(source, label, len);
        self.ops[id].arrival = Some(self.unexpected.draw_serial());
        Some(id)
    }

    #[inline]
    pub(super) fn keep_unexpected(
        &mut self,
        source: PeerKey,
        label: Label,
        len: usize,
        body: Body,
    ) {
        self.counters.unexpected_messages += 1;
        self.news = true;
        self.active_arrived |= label.context.active;
        let (status, serial) =
            (Status::new(self.handle(source), label, len), self.unexpected.draw_serial());
        let heading = Heading { source, context: label.context, tag: label.tag };
        self.unexpected.insert(heading, serial, Arrival { status, serial, body });
    }

    /// Delivers whole messages for as long as each is for the next receive, and returns the rest.
    #[inline(never)]
    pub(super) fn deliver_in_order<'a>(
        &mut self,
        from: PeerKey,
        mut records: Records<'a>,
    ) -> Records<'a> {
        let (source, mut bytes) = (self.handle(from), 0);
        let delivered = self.posted.serve_line(
            #[inline(always)]
            |turn, receiver| {
                let mut rest = records;
                let Some((label, payload)) = rest.take_eager() else { return false };
                let heading = Heading { source: from, context: label.context, tag: label.tag };
                if !turn.accepts(heading) {
                    return false;
                }
                match *receiver {
                    Receiver::Word(ref room, word) => {
                        if !room.fill(payload) {
                            return false;
                        }
                        self.completions.succeed(word, Status::new(source, label, payload.len()));
                    }
                    Receiver::Op(id) => {
                        let op = &mut self.ops[id];
                        if !op.receive_quietly(source, label, payload) {
                            return false;
                        }
                        #[cfg(feature = "__testing")]
                        op.layout.extents().for_each(|span| self.device.audit(span, false));
                        op.layout.reset(false);
                        op.arrival = Some(self.unexpected.draw_serial());
                    }
                }
                (records, bytes) = (rest, bytes + payload.len() as u64);
                true
            },
        ) as u64;
        self.counters.messages_received += delivered;
        self.counters.bytes_received += bytes;
        self.counters.bytes_copied += bytes;
        self.ended += delivered;
        self.news |= delivered > 0;
        records
    }

    pub(super) fn on_eager(
        &mut self,
        link: LinkId,
        label: Label,
        payload: &[u8],
    ) -> Result<(), Violation> {
        let source = self.connections[link].peer;
        self.counters.bytes_copied += payload.len() as u64;
        if let Some(op) = self.match_message(source, label, payload.len()) {
            self.ops[op].layout.scatter_all(payload);
            self.finish_receive(op, Status::new(self.handle(source), label, payload.len()));
            return Ok(());
        }
        self.admit_unexpected(link, payload.len())?;
        let mut copy = self.backlog.open(payload.len());
        self.backlog.append(&mut copy, payload);
        self.keep_unexpected(source, label, payload.len(), Body::Whole(copy));
        Ok(())
    }

    pub(super) fn send_to_self(&mut self, op: OpId) {
        let Op { state: State::Send { synchronous, .. }, label, .. } = self.ops[op] else {
            unreachable!("it was just made a send")
        };
        let (this, len) = (self.this.key(), self.ops[op].layout.len());
        if let Some(receive) = self.match_message(this, label, len) {
            self.deliver_local(op, receive);
        } else if synchronous || self.backlog.charged() + len > self.settings.unexpected_budget {
            self.keep_unexpected(this, label, len, Body::Local(op));
        } else {
            let copy = self.backlog.copy(&self.ops[op].layout, len);
            self.counters.bytes_copied += len as u64;
            self.keep_unexpected(this, label, len, Body::Whole(copy));
            self.finish_send(op);
        }
    }

    /// The place of the first message for `filter`, or the reason why none will ever come.
    #[inline(always)]
    fn find(&mut self, filter: &Filter) -> Result<Option<u32>> {
        if self.closed {
            return Err(Error::Closed);
        }
        // A peer's messages outlast its failure and its removal.
        let is_ours = filter.source.is_none_or(|source| source.owner() == self.this.owner());
        match (is_ours.then(|| self.unexpected.find(filter)).flatten(), filter.source) {
            (None, Some(source)) => self.peer(source)?.failure.clone().map_or(Ok(None), Err),
            (place, _) => Ok(place),
        }
    }

    /// Whether a new receive can only wait, so that it need not look for a message or a failure.
    #[inline(always)]
    pub(super) fn must_wait(&mut self, filter: &Filter) -> bool {
        self.unexpected.is_empty()
            && match filter.source {
                Some(source) => self.has_link(source),
                None => !self.closed,
            }
    }

    #[inline(always)]
    pub fn receive(&mut self, op: OpId, filter: &Filter) {
        if self.must_wait(filter) {
            self.post(op, filter)
        } else {
            self.receive_waiting(op, *filter)
        }
    }

    /// Looks for a message that is waiting, or a reason why none will come.
    #[inline(never)]
    fn receive_waiting(&mut self, op: OpId, filter: Filter) {
        match self.find(&filter) {
            Ok(None) => {
                self.post(op, &filter);
                filter.source.into_iter().for_each(|source| self.expect(source.key()));
            }
            Ok(Some(place)) => {
                let arrival = self.unexpected.remove(place);
                self.catching_up |= arrival.status.source != self.this;
                self.deliver(arrival, op);
            }
            Err(error) => self.fail(op, error),
        }
    }

    /// Whether a poll for completions should leave the device alone. A receiver that has fallen
    /// behind would otherwise take in messages faster than it receives them, and never catch up.
    #[inline(always)]
    pub fn is_catching_up(&mut self) -> bool {
        self.catching_up && self.skips_poll()
    }

    #[inline(never)]
    fn skips_poll(&mut self) -> bool {
        self.catching_up = false;
        let is_behind = !self.unexpected.is_empty() && !self.completions.is_empty();
        let skips = is_behind && self.dirty.is_empty() && !self.round.is_multiple_of(SKIPPED_POLLS);
        // Even a skipped poll ends every burst.
        self.round += u64::from(skips);
        skips
    }

    pub fn probe(&mut self, filter: &Filter) -> Result<Option<Status>> {
        Ok(self.find(filter)?.map(|place| self.unexpected.get(place).status))
    }

    pub fn claim(&mut self, filter: &Filter) -> Result<Option<(ClaimId, Status)>> {
        let Some(place) = self.find(filter)? else { return Ok(None) };
        let arrival = self.unexpected.remove(place);
        let status = arrival.status;
        Ok(Some((self.claims.insert(arrival), status)))
    }

    pub fn receive_claimed(&mut self, op: OpId, claim: ClaimId) {
        match self.claims.remove(claim) {
            Some(arrival) => self.deliver(arrival, op),
            None => self.fail(op, Error::Closed),
        }
    }

    #[inline(never)]
    pub(super) fn deliver(&mut self, Arrival { status, serial, body }: Arrival, op: OpId) {
        self.ops[op].set_status(status.source, status.label(), status.len);
        self.ops[op].arrival = Some(serial);
        match body {
            Body::Whole(payload) => {
                self.ops[op].layout.scatter_all(&payload);
                self.backlog.close(payload);
                self.finish_receive(op, status);
            }
            Body::Transfer(id) => {
                self.match_incoming(id, op);
                // The sender is waiting, and the caller may not make another call soon.
                self.issue_reads();
                self.pump_dirty();
            }
            Body::Local(send) => self.deliver_local(send, op),
            Body::Returned(first) => self.deliver_returned(first, op),
        }
    }

    fn deliver_local(&mut self, send: OpId, receive: OpId) {
        let status = self.ops[receive].status();
        self.ops[receive].layout.copy_from(&self.ops[send].layout);
        self.counters.bytes_copied += status.len.min(self.ops[receive].layout.len()) as u64;
        self.finish_send(send);
        self.finish_receive(receive, status);
    }

    /// Drops the markers of a peer that is being removed, so that they fail no other peer's receive.
    pub(super) fn drop_markers(&mut self, source: PeerKey) {
        let markers = self
            .unexpected
            .drain(|heading, it| heading.source == source && it.is_marker(&self.incoming));
        self.discard(markers);
    }

    /// Drops the messages of a peer that was just removed if all such take too much room, since
    /// nobody may ever ask for them. Returns how many it dropped.
    pub(super) fn limit_orphans(&mut self, source: PeerKey) -> usize {
        let orphans = self.unexpected.iter().filter(|(it, _)| !self.peers.contains_key(it.source));
        let charged: usize = orphans.map(|(_, arrival)| MESSAGE_COST + arrival.len()).sum();
        if charged <= self.settings.unexpected_budget / 4 {
            return 0;
        }
        let arrivals = self.unexpected.drain(|heading, _| heading.source == source);
        self.discard(arrivals)
    }

    /// Fails every receive and drops every message. The connections must be draining already.
    pub(super) fn abandon_receives(&mut self) {
        // A probe may be waiting for the same messages.
        self.news = true;
        self.fail_receives(None, &Error::Closed);
        let mut arrivals = self.unexpected.drain(|_, _| true);
        arrivals.extend(self.claims.drain().map(|(_, arrival)| arrival));
        self.discarded += self.discard(arrivals);
    }

    /// Returns how many of them their senders take as delivered.
    fn discard(&mut self, arrivals: Vec<Arrival>) -> usize {
        let mut delivered = 0;
        for arrival in arrivals {
            delivered += usize::from(
                !arrival.is_marker(&self.incoming) && !matches!(arrival.body, Body::Local(_)),
            );
            match arrival.body {
                Body::Whole(payload) => self.backlog.close(payload),
                Body::Transfer(id) => self.discard_incoming(id),
                Body::Local(send) => self.fail(send, Error::Closed),
                Body::Returned(first) => self.discard_returned(first),
            }
        }
        delivered
    }
}
