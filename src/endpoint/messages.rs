//! Tagged sends and receives: blocking on borrowed memory, non-blocking on owned buffers.

use std::io::{IoSlice, IoSliceMut};

use super::blocks::Stride;
use super::buffer::{RecvBuffer, SendBuffer};
use super::shared::{Shared, State, Watcher};
use super::{Endpoint, Request};
use crate::error::Result;
use crate::memory::{Layout, Room};
use crate::message::{Envelope, Filter};
use crate::operations::{OpId, Reports};
use crate::peer::Peer;
use crate::protocol::Payload;
use crate::status::Status;

impl State {
    #[inline]
    pub(super) fn start_send(
        &mut self,
        (to, envelope): (Peer, Envelope),
        may_hold: bool,
        reports: Reports,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> OpId {
        self.core.begin(false, reports, describe, |core, op| core.send(op, to, &envelope, may_hold))
    }

    /// For a buffer of several pieces.
    #[inline(never)]
    pub(super) fn start_receive(
        &mut self,
        filter: Filter,
        reports: Reports,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> OpId {
        self.core.begin(true, reports, describe, |core, op| {
            let receive = core.ops_mut().post(op);
            core.receive(&filter, receive);
        })
    }

    #[inline(always)]
    fn receive_into(&mut self, filter: &Filter, room: Room) -> OpId {
        let (op, receive) = self.core.ops_mut().begin_receive(room);
        self.core.receive(filter, receive);
        op
    }

    /// Sends a copy of `parts`, for a caller who takes the send as complete.
    #[cold]
    pub(super) fn send_copy(&mut self, to: Peer, envelope: Envelope, parts: &[&[u8]]) {
        let mut copy = self.core.buffer(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| copy.extend_from_slice(part));
        // SAFETY: the watcher keeps the copy, untouched, until the operation ends.
        let describe = |layout: &mut Layout| unsafe { layout.push(copy.as_ptr(), copy.len()) };
        let op = self.start_send((to, envelope), false, Reports::Nobody, describe);
        self.watch(op, Watcher::Copy(copy));
        self.core.ops_mut().promise(op, to);
    }

    /// Sends a message that needs no operation, if it can leave at once.
    #[inline(always)]
    pub(super) fn send_at_once(
        &mut self,
        to: Peer,
        envelope: &Envelope,
        payload: impl Payload,
    ) -> bool {
        self.core.is_short(envelope, payload.len(self.core.ops()))
            && self.core.try_eager(to, envelope.label, payload, false).is_some()
    }
}

impl Shared {
    /// The general way of a blocking send.
    #[inline(never)]
    fn send(
        &self,
        to: Peer,
        envelope: Envelope,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> Result<()> {
        self.complete(|state| state.start_send((to, envelope), false, Reports::Nobody, describe))
            .map(drop)
    }
}

impl Endpoint {
    /// Sends `data`, and returns once it may be reused.
    ///
    /// A small message has then left, and arrives with no further call as long as this process
    /// and the link live. A large or synchronous one has been matched by a receive.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn send(&self, to: Peer, envelope: impl Into<Envelope>, data: &[u8]) -> Result<()> {
        let envelope = envelope.into();
        if self.shared.quietly(
            #[inline(always)]
            |state| state.send_at_once(to, &envelope, data),
        ) {
            return Ok(());
        }
        // SAFETY: `data` is borrowed until `complete` returns, which ends the operation.
        let describe = |layout: &mut Layout| unsafe { layout.push(data.as_ptr(), data.len()) };
        self.shared.send(to, envelope, describe)
    }

    /// Sends `parts` as one message. The receiver may cut it differently.
    pub fn send_vectored(
        &self,
        to: Peer,
        envelope: impl Into<Envelope>,
        parts: &[IoSlice<'_>],
    ) -> Result<()> {
        // SAFETY: the slices are borrowed until `complete` returns, which ends the operation.
        let describe = |layout: &mut Layout| unsafe {
            parts.iter().try_for_each(|part| layout.push(part.as_ptr(), part.len()))
        };
        self.shared.send(to, envelope.into(), describe)
    }

    /// Sends the blocks of `data` that `stride` picks, as one message.
    pub fn send_strided(
        &self,
        to: Peer,
        envelope: impl Into<Envelope>,
        data: &[u8],
        stride: Stride,
    ) -> Result<()> {
        // SAFETY: `data` is borrowed until `complete` returns, which ends the operation.
        let describe = |layout: &mut Layout| unsafe { stride.describe(data, layout) };
        self.shared.send(to, envelope.into(), describe)
    }

    /// Waits for a message that `filter` accepts and puts it at the start of `buffer`.
    ///
    /// A longer message fills the buffer and gives [`Error::Truncated`](crate::Error::Truncated).
    pub fn recv(&self, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        // SAFETY: `buffer` is borrowed exclusively until `complete` returns, which ends the operation.
        let (filter, room) =
            (filter.into(), unsafe { Room::new(buffer.as_mut_ptr(), buffer.len()) });
        self.shared.complete(
            #[inline(always)]
            |state| state.receive_into(&filter, room),
        )
    }

    /// Receives one message into `parts`, filling each in turn.
    pub fn recv_vectored(
        &self,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        // SAFETY: the slices are borrowed exclusively until `complete` returns, which ends the operation.
        let describe = |layout: &mut Layout| unsafe {
            parts.iter_mut().try_for_each(|part| layout.push(part.as_mut_ptr(), part.len()))
        };
        let filter = filter.into();
        self.shared.complete(|state| state.start_receive(filter, Reports::Nobody, describe))
    }

    /// Receives one message into the blocks of `buffer` that `stride` picks.
    pub fn recv_strided(
        &self,
        filter: impl Into<Filter>,
        buffer: &mut [u8],
        stride: Stride,
    ) -> Result<Status> {
        // SAFETY: `buffer` is borrowed exclusively until `complete` returns, which ends the operation.
        let describe = |layout: &mut Layout| unsafe { stride.describe(&raw mut *buffer, layout) };
        let filter = filter.into();
        self.shared.complete(|state| state.start_receive(filter, Reports::Nobody, describe))
    }

    /// Starts to send `buffer`, which the request hands back when it ends. This never blocks.
    ///
    /// In a burst of small sends to one peer, those behind the first wait to share a frame. They
    /// leave at the next call that polls, or within a few milliseconds.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn isend<B: SendBuffer>(
        &self,
        to: Peer,
        envelope: impl Into<Envelope>,
        buffer: B,
    ) -> Request<B> {
        let envelope = envelope.into();
        Request::start_quickly(
            &self.shared,
            buffer,
            #[inline(always)]
            |state, buffer| {
                let bytes =
                    buffer.whole().filter(|bytes| state.core.is_short(&envelope, bytes.len()))?;
                Some(state.core.try_eager(to, envelope.label, bytes, true)?.into_op())
            },
            move |state, buffer| {
                // SAFETY: the request keeps the buffer, untouched, until the operation ends.
                state.start_send((to, envelope), true, Reports::Nobody, |layout| unsafe {
                    buffer.describe(layout)
                })
            },
        )
    }

    /// Starts to receive into `buffer`, which the request hands back when it ends.
    ///
    /// The buffer's length is the room for the message, and stays as it is. Dropping the request
    /// [loses no message](Request#cancel-safety).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn irecv<B: RecvBuffer>(&self, filter: impl Into<Filter>, buffer: B) -> Request<B> {
        let filter = filter.into();
        Request::start_quickly(
            &self.shared,
            buffer,
            #[inline(always)]
            |state, buffer| {
                let bytes = buffer.whole_mut()?;
                // SAFETY: the request keeps the buffer, untouched, until the operation ends.
                let room = unsafe { Room::new(bytes.as_mut_ptr(), bytes.len()) };
                Some(state.receive_into(&filter, room))
            },
            move |state, buffer| {
                // SAFETY: the request keeps the buffer, untouched, until the operation ends.
                state.start_receive(filter, Reports::Nobody, |layout| unsafe {
                    buffer.describe_mut(layout)
                })
            },
        )
        .receiving()
    }
}
