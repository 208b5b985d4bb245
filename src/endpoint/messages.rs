//! Tagged sends and receives: blocking on borrowed memory, non-blocking on owned buffers.

use std::io::{IoSlice, IoSliceMut};

use super::buffer::{RecvBuffer, SendBuffer, Stride};
use super::shared::State;
use super::{Endpoint, Request};
use crate::address::Peer;
use crate::error::Result;
use crate::memory::{Layout, Room};
use crate::message::{Envelope, Filter, Status};
use crate::protocol::OpId;

impl State {
    #[inline(always)]
    pub(super) fn start_send(
        &mut self,
        to: Peer,
        envelope: Envelope,
        may_hold: bool,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> OpId {
        self.core.begin(false, describe, |core, op| core.send(op, to, envelope, may_hold))
    }

    #[inline(always)]
    pub(super) fn start_receive(
        &mut self,
        filter: &Filter,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> OpId {
        self.core.begin(true, describe, |core, op| core.receive(op, filter))
    }
}

impl Endpoint {
    /// Sends `data`, and returns once it may be reused.
    ///
    /// A small message has then left, and arrives with no further call as long as this process
    /// and the link live. A large or synchronous one has been matched by a receive.
    pub fn send(&self, to: Peer, envelope: impl Into<Envelope>, data: &[u8]) -> Result<()> {
        // SAFETY: `data` is borrowed until `complete` returns, which ends the operation.
        let describe = |layout: &mut Layout| unsafe { layout.push(data.as_ptr(), data.len()) };
        let envelope = envelope.into();
        self.shared.complete(|state| state.start_send(to, envelope, false, describe)).map(drop)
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
        let envelope = envelope.into();
        self.shared.complete(|state| state.start_send(to, envelope, false, describe)).map(drop)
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
        let envelope = envelope.into();
        self.shared.complete(|state| state.start_send(to, envelope, false, describe)).map(drop)
    }

    /// Waits for a message that `filter` accepts and puts it at the start of `buffer`.
    ///
    /// A longer message fills the buffer and gives [`Error::Truncated`](crate::Error::Truncated).
    pub fn recv(&self, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        self.recv_vectored(filter, &mut [IoSliceMut::new(buffer)])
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
        self.shared.complete(|state| state.start_receive(&filter, describe))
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
        self.shared.complete(|state| state.start_receive(&filter, describe))
    }

    /// Starts to send `buffer`, which the request hands back when it ends. This never blocks.
    ///
    /// In a burst of small sends to one peer, those behind the first wait to share a frame. They
    /// leave at the next call that polls, or within a few milliseconds.
    #[inline(always)]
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
                    buffer.whole().filter(|bytes| state.core.is_small(&envelope, bytes.len()))?;
                state.core.join_as_op(to, envelope.label, bytes)
            },
            move |state, buffer| {
                // SAFETY: the request keeps the buffer, untouched, until the operation ends.
                state.start_send(to, envelope, true, |layout| unsafe { buffer.describe(layout) })
            },
        )
    }

    /// Starts to receive into `buffer`, which the request hands back when it ends.
    ///
    /// The buffer's length is the room for the message, and stays as it is. Dropping the request
    /// [loses no message](Request#cancel-safety).
    #[inline(always)]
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
                state.core.post_as_op(&filter, room)
            },
            move |state, buffer| {
                // SAFETY: the request keeps the buffer, untouched, until the operation ends.
                state.start_receive(&filter, |layout| unsafe { buffer.describe_mut(layout) })
            },
        )
        .receiving()
    }
}
