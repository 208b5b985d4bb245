//! The general way out: sends that wait for their turn, in matching order.

use std::collections::VecDeque;

use crate::device::{Device, FRAME_SIZE, HEADROOM, PACKET};
use crate::error::Error;
use crate::operations::{OpId, Operations};
use crate::protocol::env::Env;
use crate::protocol::wire::{Header, Record};
use crate::status::Label;

#[derive(Clone, Copy)]
pub(in crate::protocol) struct Send {
    pub op: OpId,
    pub label: Label,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::protocol) enum Mode {
    Eager,
    /// Copied too, but it ends only once it is matched.
    Synchronous,
    /// Copied too, and it ends once the peer has all of it.
    Delivered,
    ZeroCopy,
    /// An empty message behind the put `op`, which it does not end.
    Notice,
}

/// What stopped the packing of whole messages.
pub(in crate::protocol) enum Next {
    /// The frame is full, or nothing is left.
    Nothing,
    /// This send has left the queue, and needs a rendezvous. The frame has room for its start.
    Rendezvous(Send),
    /// A notice has been packed.
    Noticed,
}

#[derive(Default)]
pub(super) struct Queue(VecDeque<Send>);

impl Queue {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, send: Send) {
        self.0.push_back(send);
    }

    pub fn ops(&self) -> impl Iterator<Item = OpId> {
        self.0.iter().map(|send| send.op)
    }

    /// Packs the first sends, for as long as each is one record.
    pub fn pack<D: Device>(
        &mut self,
        env: &mut Env<D>,
        peer_is_full: bool,
        frame_size: usize,
        used: &mut usize,
    ) -> Next {
        while let Some(&send @ Send { op, label, mode }) = self.0.front() {
            let len = if mode == Mode::Notice { 0 } else { env.ops.layout(op).len() };
            let size = Record::eager_overhead(&label) + len;
            // Only a message that fills a packet by itself may start another for its headers.
            let end = frame_size + if Header::SIZE + size > PACKET { HEADROOM } else { 0 };
            let fits = *used + size <= end;
            // A notice cannot wait for its match, since later accesses wait for it. A message that
            // is longer than a packet is cut, rather than leave the rest of the frame empty.
            let is_whole = mode == Mode::Notice
                || mode == Mode::Eager
                    && !peer_is_full
                    && (fits || Header::SIZE + size <= FRAME_SIZE);
            let has_room = if is_whole { fits } else { *used + Record::MAX_FIXED <= frame_size };
            if !has_room {
                break;
            }
            self.0.pop_front();
            if !is_whole {
                return Next::Rendezvous(send);
            }
            let payload = Record::write_eager(&mut env.device.frame()[*used..][..size], label);
            *used += size;
            if mode == Mode::Notice {
                env.counters.messages_sent += 1;
                return Next::Noticed;
            }
            env.ops.layout(op).gather_all(payload);
            env.counters.bytes_copied += len as u64;
            env.finish_send(op, label);
            if !env.settings.frame_sharing {
                break;
            }
        }
        Next::Nothing
    }

    pub fn fail(&mut self, ops: &mut Operations, error: &Error) {
        let sends = self.0.drain(..).filter(|send| send.mode != Mode::Notice);
        sends.for_each(|send| ops.fail(send.op, error.clone()));
    }

    /// Takes a send out, and says whether it was there.
    pub fn withdraw(&mut self, op: OpId) -> bool {
        let place = self.0.iter().position(|send| send.op == op && send.mode != Mode::Notice);
        place.and_then(|place| self.0.remove(place)).is_some()
    }

    pub fn drop_notices(&mut self) {
        self.0.retain(|send| send.mode != Mode::Notice);
    }

    pub fn trim(&mut self) {
        shrink!(self.0);
    }
}
