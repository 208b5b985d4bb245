//! Looking at a message before receiving it.

use std::sync::Arc;
use std::time::Duration;

use super::buffer::RecvBuffer;
use super::shared::{Shared, State, Watcher};
use super::wait::Interest;
use super::{Endpoint, Request};
use crate::error::{Error, Result};
use crate::memory::Layout;
use crate::message::Filter;
use crate::operations::{OpId, Reports};
use crate::protocol::ArrivalId;
use crate::status::Status;

impl Endpoint {
    /// Describes the message that a receive with `filter` would get, and leaves it there.
    ///
    /// It waits for one until `timeout`, or for ever if that is `None`. With
    /// [`Duration::ZERO`] it polls once.
    pub fn probe(
        &self,
        filter: impl Into<Filter>,
        timeout: Option<Duration>,
    ) -> Result<Option<Status>> {
        let filter = filter.into();
        self.look(&filter, timeout, |state| state.core.probe(&filter))
    }

    /// Like [`Endpoint::probe`], but takes the message, so that no other receive or thread can.
    /// MPI calls this a matched probe.
    pub fn claim(
        &self,
        filter: impl Into<Filter>,
        timeout: Option<Duration>,
    ) -> Result<Option<Claim>> {
        let filter = filter.into();
        let found = self.look(&filter, timeout, |state| state.core.claim(&filter));
        Ok(found?.map(|(id, status)| Claim { shared: self.shared.clone(), id: Some(id), status }))
    }

    /// Waits for a message of any size and returns it in a new buffer.
    pub fn recv_vec(&self, filter: impl Into<Filter>) -> Result<(Status, Vec<u8>)> {
        let filter = filter.into();
        // The message is claimed only once it has a buffer, so a failure leaves it to be received.
        let found = self.look(&filter, None, |state| {
            let Some(status) = state.core.probe(&filter)? else { return Ok(None) };
            Ok(Some((
                allocate(status.len)?,
                state.core.claim(&filter)?.expect("the probe found it"),
            )))
        });
        let (buffer, (id, status)) = found?.expect("only a timeout ends a wait early");
        Claim { shared: self.shared.clone(), id: Some(id), status }.fill(buffer)
    }

    /// Waits until `find` has a message for `filter`, or an error.
    fn look<T>(
        &self,
        filter: &Filter,
        timeout: Option<Duration>,
        mut find: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let awaited = filter.source.filter(|_| timeout != Some(Duration::ZERO));
        let mut state = self.shared.lock();
        awaited.into_iter().for_each(|source| state.core.start_probing(source));
        let found =
            self.shared.wait(state, timeout, Interest::Anything, |state| find(state).transpose());
        awaited.into_iter().for_each(|source| self.shared.lock().core.stop_probing(source));
        found.transpose()
    }
}

fn allocate(len: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(len).map_err(|_| Error::Argument("the message is too long to allocate: receive it into a shorter buffer to drop the rest"))?;
    Ok(buffer)
}

/// A message that [`Endpoint::claim`] has taken. Dropping it discards the message.
#[must_use = "dropping a claim discards its message"]
pub struct Claim {
    pub(super) shared: Arc<Shared>,
    /// Gone once a receive has it.
    pub(super) id: Option<ArrivalId>,
    status: Status,
}

impl State {
    /// Leaves `id` if the buffer is refused, so that dropping the claim still answers the sender.
    pub(super) fn start_claimed(
        &mut self,
        id: &mut Option<ArrivalId>,
        reports: Reports,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> OpId {
        self.core.begin(true, reports, describe, |core, op| {
            core.receive_claimed(op, id.take().unwrap_or_default())
        })
    }
}

impl Claim {
    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives the message, like [`Endpoint::recv`].
    pub fn recv(mut self, buffer: &mut [u8]) -> Result<Status> {
        // SAFETY: `buffer` is borrowed exclusively until `complete` returns, which ends the operation.
        let describe =
            |layout: &mut Layout| unsafe { layout.push(buffer.as_mut_ptr(), buffer.len()) };
        self.shared.complete(|state| state.start_claimed(&mut self.id, Reports::Nobody, describe))
    }

    /// Starts to receive the message, like [`Endpoint::irecv`]. If the buffer is refused, the
    /// message is discarded.
    pub fn irecv<B: RecvBuffer>(mut self, buffer: B) -> Request<B> {
        Request::start(&self.shared, buffer, |state, buffer| {
            // SAFETY: the request keeps the buffer, untouched, until the operation ends.
            state.start_claimed(&mut self.id, Reports::Nobody, |layout| unsafe {
                buffer.describe_mut(layout)
            })
        })
        .receiving()
    }

    /// Receives the message into a new buffer.
    pub fn recv_vec(self) -> Result<(Status, Vec<u8>)> {
        let buffer = allocate(self.status.len)?;
        self.fill(buffer)
    }

    /// `buffer` is empty, with the capacity for the message.
    fn fill(mut self, mut buffer: Vec<u8>) -> Result<(Status, Vec<u8>)> {
        let room = &mut buffer.spare_capacity_mut()[..self.status.len];
        // SAFETY: `room` is borrowed exclusively until `complete` returns, which ends the operation.
        let describe =
            |layout: &mut Layout| unsafe { layout.push(room.as_mut_ptr().cast(), room.len()) };
        let status = self
            .shared
            .complete(|state| state.start_claimed(&mut self.id, Reports::Nobody, describe))?;
        // SAFETY: a receive that succeeds has written every byte of the message.
        unsafe { buffer.set_len(self.status.len) };
        Ok((status, buffer))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.id.is_some() && !self.shared.origin.is_inherited() {
            // An empty receive lets the sender complete.
            let mut state = self.shared.lock();
            let op = state.start_claimed(&mut self.id, Reports::Nobody, |_| Ok(()));
            state.watch(op, Watcher::Abandoned { _buffer: Box::new(()), counter: None });
        }
    }
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Claim").field(&self.status).finish()
    }
}
