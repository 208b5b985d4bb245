//! A new send's way: into a frame of its own at once, held to share a frame, or into the queue.

use std::time::Duration;

use super::connection::Connection;
use super::operations::{Path, State};
use super::wire::{Header, Record, Writer};
use super::{Core, OpId};
use crate::address::Peer;
use crate::device::{Device, LinkId, PACKET};
use crate::memory::Layout;
use crate::message::{Envelope, Label};
use crate::settings::Protocol;
use crate::time::Time;

/// Room for the records that share a frame.
const RECORD_SPACE: usize = PACKET - Header::SIZE;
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

/// What a lone message is made of.
pub(super) enum Payload<'a> {
    Op(OpId),
    Bytes(&'a [u8]),
}

impl<D: Device> Core<D> {
    /// Sends `id`. If `may_hold`, it may wait for the next progress call to share a frame.
    #[inline(always)]
    pub fn send(&mut self, id: OpId, to: Peer, envelope: Envelope, may_hold: bool) {
        let Envelope { label, synchronous, protocol } = envelope;
        let op = &mut self.ops[id];
        let len = op.layout.len();
        let path = match protocol.unwrap_or(self.settings.protocol) {
            Protocol::Auto if len > self.settings.eager_limit => Path::ZeroCopy,
            Protocol::ZeroCopy if len > 0 => Path::ZeroCopy,
            _ => Path::Eager,
        };
        (op.state, op.label) = (State::Send { path, synchronous }, label);
        let Some(link) = self.active_link(to) else { return self.send_unconnected(id, to) };

        let size = Record::eager_overhead(&label) + len;
        if path != Path::Eager || size > RECORD_SPACE / 2 {
            return self.enqueue(link, id);
        }
        let may_hold = may_hold && self.settings.frame_sharing;
        let Connection { burst, held, .. } = &self.connections[link];
        if may_hold && burst.round == self.round && (*held > 0 || self.device.now() < burst.lands) {
            return self.hold(link, id, size);
        }
        if !synchronous && self.send_alone(link, label, Payload::Op(id)) {
            self.finish_send(id);
        } else {
            self.enqueue(link, id);
        }
        if may_hold {
            let burst = &mut self.connections[link].burst;
            let follows = std::mem::replace(&mut burst.round, self.round) == self.round;
            burst.lone = if follows { 0 } else { burst.lone.saturating_add(1) };
            let timed = burst.lone <= Burst::USUALLY_LONE;
            burst.lands = if timed { self.device.now() + FLIGHT_TIME } else { Time::default() };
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
            return self.fail(op, error);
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
    fn hold(&mut self, link: LinkId, op: OpId, size: usize) {
        let connection = &mut self.connections[link];
        if connection.held == 0 || connection.held + size > RECORD_SPACE {
            return self.start_holding(link, op, size);
        }
        connection.queue.push_back(op);
        connection.held += size;
    }

    /// Holds the first send of a frame.
    #[inline(never)]
    fn start_holding(&mut self, link: LinkId, op: OpId, size: usize) {
        if self.connections[link].held > 0 {
            self.pump(link);
        }
        let connection = &mut self.connections[link];
        connection.queue.push_back(op);
        (connection.held, connection.burst.lone) = (size, 0);
        self.mark_dirty(link);
        self.holding = true;
        if self.hold_tick_until.is_none() {
            self.hold_tick_until = Some(Time::default());
            self.timers.wake_service();
        }
    }

    /// The short way for a small message with nothing ahead of it. Returns false if it must queue.
    #[inline(always)]
    pub(super) fn send_alone(&mut self, link: LinkId, label: Label, payload: Payload<'_>) -> bool {
        let full = self.is_full();
        let connection = &mut self.connections[link];
        if !connection.is_idle() || connection.peer_full || !connection.credits.may_send() {
            return false;
        }
        let len = match payload {
            Payload::Op(op) => self.ops[op].layout.len(),
            Payload::Bytes(bytes) => bytes.len(),
        };
        let size = Header::SIZE + Record::eager_overhead(&label) + len;
        let sent = self.device.send_at_once(
            link,
            size,
            #[inline(always)]
            |frame| {
                let credits = connection.credits.spend();
                Header { credits, hungry: !connection.credits.may_send(), full }.write(frame);
                let writer = Writer { frame, used: &mut { Header::SIZE } };
                let room = writer.write_with_room(Record::Eager { label, payload: &[] }, len);
                match payload {
                    Payload::Op(op) => self.ops[op].layout.gather_all(room),
                    Payload::Bytes(bytes) => Layout::copy(bytes, room),
                }
            },
        );
        if sent {
            connection.reposts = 0;
            self.counters.frames_sent += 1;
            self.counters.bytes_copied += len as u64;
        }
        sent
    }
}
