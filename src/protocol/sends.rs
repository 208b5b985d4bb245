//! A new send's way: into a frame of its own at once, held to share a frame, or into the queue.

use std::time::Duration;

use super::batch::RECORD_SPACE;
use super::operations::{Path, State};
use super::slots::Slots;
use super::wire::{Header, Record};
use super::{Core, OpId};
use crate::address::Peer;
use crate::device::{Device, LinkId};
use crate::memory::Layout;
use crate::message::{Envelope, Label, Status};
use crate::settings::Protocol;
use crate::time::Time;

/// The longest message that may share a frame: any two of these fit in one.
const SMALL: usize = RECORD_SPACE / 2 - Record::MAX_EAGER_OVERHEAD;
/// How long a frame counts as in flight. Most are unsignalled, so nothing says when one has landed.
const FLIGHT_TIME: Duration = Duration::from_micros(20);

/// The small non-blocking sends to one peer since the last poll.
#[derive(Default)]
pub(super) struct Burst {
    round: u64,
    /// Until when its last frame counts as in flight.
    lands: Time,
    /// How many bursts in a row have had one send only.
    lone: u8,
}

impl Burst {
    /// After this many, the first send of a burst saves itself the look at the clock.
    const USUALLY_LONE: u8 = 8;
}

/// A send that is one record.
#[derive(Clone, Copy)]
pub(super) enum Small<'a> {
    Op(OpId),
    /// It is copied before its call returns, so it needs no operation. It ends with this word.
    Bytes(&'a [u8], u64),
}

impl Small<'_> {
    #[inline(always)]
    pub fn len(self, ops: &Slots) -> usize {
        match self {
            Self::Op(op) => ops[op].layout.len(),
            Self::Bytes(bytes, _) => bytes.len(),
        }
    }

    #[inline(always)]
    pub fn copy(self, ops: &Slots, into: &mut [u8]) {
        match self {
            Self::Op(op) => ops[op].layout.gather_all(into),
            Self::Bytes(bytes, _) => Layout::copy(bytes, into),
        }
    }
}

impl<D: Device> Core<D> {
    #[inline(always)]
    fn path(&self, envelope: &Envelope, len: usize) -> Path {
        match envelope.protocol.unwrap_or(self.settings.protocol) {
            Protocol::Auto if len > self.settings.eager_limit => Path::ZeroCopy,
            Protocol::ZeroCopy if len > 0 => Path::ZeroCopy,
            _ => Path::Eager,
        }
    }

    /// Whether such a message may share a frame.
    #[inline(always)]
    pub fn is_small(&self, envelope: &Envelope, len: usize) -> bool {
        len <= SMALL && !envelope.synchronous && self.path(envelope, len) == Path::Eager
    }

    /// Sends a small message that [`Core::join_bytes`] has refused. Returns false if it needs an
    /// operation.
    #[inline(always)]
    pub fn lead_with_bytes(&mut self, to: Peer, label: Label, bytes: &[u8], word: u64) -> bool {
        self.link(to).is_some_and(|link| self.lead(link, label, Small::Bytes(bytes, word)))
    }

    /// Sends `id`. If `may_hold`, it may wait for the next progress call to share a frame.
    #[inline(always)]
    pub fn send(&mut self, id: OpId, to: Peer, envelope: Envelope, may_hold: bool) {
        let Envelope { label, synchronous, .. } = envelope;
        let len = self.ops[id].layout.len();
        let (path, is_small) = (self.path(&envelope, len), self.is_small(&envelope, len));
        let op = &mut self.ops[id];
        (op.state, op.label) = (State::Send { path, synchronous }, label);
        let Some(link) = self.link(to) else { return self.send_unconnected(id, to) };
        let taken = is_small
            && match may_hold {
                true => self.join_batch(link, label, Small::Op(id)) || self.lead_with_op(link, id),
                false => self.send_and_end(link, label, Small::Op(id)),
            };
        if !taken {
            self.enqueue(link, id);
        }
    }

    #[inline(never)]
    fn lead_with_op(&mut self, link: LinkId, op: OpId) -> bool {
        self.lead(link, self.ops[op].label, Small::Op(op))
    }

    /// Sends the first message of a frame: alone, unless it follows another or cannot leave yet.
    /// Returns false if it must queue.
    #[inline(always)]
    fn lead(&mut self, link: LinkId, label: Label, send: Small<'_>) -> bool {
        let connection = &self.connections[link];
        let follows = connection.burst.round == self.round
            && (connection.batch.is_some() || self.device.now() < connection.burst.lands);
        let taken = !follows && self.send_and_end(link, label, send)
            || self.start_batch(link, label, send, follows);
        if !follows && self.settings.frame_sharing {
            let burst = &mut self.connections[link].burst;
            let is_second = std::mem::replace(&mut burst.round, self.round) == self.round;
            burst.lone = if is_second { 0 } else { burst.lone.saturating_add(1) };
            let timed = burst.lone <= Burst::USUALLY_LONE;
            burst.lands = if timed { self.device.now() + FLIGHT_TIME } else { Time::default() };
        }
        taken
    }

    #[inline(never)]
    fn start_batch(&mut self, link: LinkId, label: Label, send: Small<'_>, holds: bool) -> bool {
        if self.connections[link].batch.is_some() {
            self.pump(link);
        }
        let connection = &mut self.connections[link];
        if connection.has_messages() || connection.peer_full || !self.settings.frame_sharing {
            return false;
        }
        self.open_batch(link);
        let joined = self.join_batch(link, label, send);
        debug_assert!(joined);
        if holds {
            self.hold(link)
        } else {
            self.pump(link)
        }
        true
    }

    /// Leaves the batch for the next progress call, or the service.
    fn hold(&mut self, link: LinkId) {
        self.connections[link].burst.lone = 0;
        self.mark_dirty(link);
        self.holding = true;
        if self.hold_tick_until.is_none() {
            self.hold_tick_until = Some(Time::default());
            self.timers.wake_service();
        }
    }

    #[inline(never)]
    fn send_unconnected(&mut self, op: OpId, to: Peer) {
        match self.peer(to) {
            Ok(_) if to == self.this => self.send_to_self(op),
            Ok(_) => self.await_connection(op, to),
            Err(error) => self.fail(op, error),
        }
    }

    /// Keeps `op` until the peer is connected, unless it has failed.
    pub(super) fn await_connection(&mut self, op: OpId, to: Peer) {
        let peer = &mut self.peers[to.key()];
        if let Some(error) = peer.failure.clone() {
            return self.fail_waiting(op, &error);
        }
        peer.waiting.push_back(op);
        if peer.waiting.len() == 1 {
            self.dial_if_needed(to.key());
        }
    }

    #[inline(never)]
    fn enqueue(&mut self, link: LinkId, op: OpId) {
        self.connections[link].queue.push_back(op);
        self.pump(link);
    }

    #[inline(always)]
    fn send_and_end(&mut self, link: LinkId, label: Label, send: Small<'_>) -> bool {
        let sent = self.send_alone(link, label, send);
        match send {
            _ if !sent => {}
            Small::Op(op) => self.succeed_as_sent(op),
            Small::Bytes(bytes, word) => {
                self.complete(word, Status::new(self.this, label, bytes.len()))
            }
        }
        sent
    }

    /// The short way for a small message with nothing ahead of it. Returns false if it must wait.
    #[inline(always)]
    pub(super) fn send_alone(&mut self, link: LinkId, label: Label, send: Small<'_>) -> bool {
        let full = self.is_full();
        let connection = &mut self.connections[link];
        if !connection.is_idle() || connection.peer_full || !connection.credits.may_send() {
            return false;
        }
        let len = send.len(&self.ops);
        let size = Header::SIZE + Record::eager_overhead(&label) + len;
        let sent = self.device.send_at_once(
            link,
            size,
            #[inline(always)]
            |frame| {
                let credits = connection.credits.spend();
                Header { credits, hungry: !connection.credits.may_send(), full }.write(frame);
                send.copy(&self.ops, Record::write_eager(&mut frame[Header::SIZE..], label));
            },
        );
        if sent {
            connection.reposts = 0;
            self.counters.frames_sent += 1;
            self.count_sent(1, len);
        }
        sent
    }

    /// Counts messages that were copied whole into frames.
    #[inline(always)]
    pub(super) fn count_sent(&mut self, messages: usize, bytes: usize) {
        self.counters.messages_sent += messages as u64;
        self.counters.bytes_sent += bytes as u64;
        self.counters.bytes_copied += bytes as u64;
    }
}
