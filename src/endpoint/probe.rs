//! Looking at a message before receiving it.

use std::sync::Arc;
use std::time::Duration;

use super::buffer::RecvBuffer;
use super::buffer::sealed::Sink;
use super::shared::{Shared, State, Watcher};
use super::wait::Interest;
use super::waiters::Wish;
use super::{Endpoint, Request};
use crate::error::{Error, Result};
use crate::memory::Layout;
use crate::message::Filter;
use crate::operations::{OpId, Reports};
use crate::peer::Peer;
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

    /// [`Endpoint::probe`] as a future.
    ///
    /// # Cancel safety
    ///
    /// It takes nothing, so it can be dropped at any time.
    pub async fn probe_async(&self, filter: impl Into<Filter>) -> Result<Status> {
        let filter = filter.into();
        self.look_async(filter, |state| state.core.probe(&filter)).await
    }

    /// Like [`Endpoint::probe`], but takes the message, so that no other receive or thread can.
    /// MPI calls this a matched probe.
    pub fn claim(
        &self,
        filter: impl Into<Filter>,
        timeout: Option<Duration>,
    ) -> Result<Option<Claim>> {
        let filter = filter.into();
        let found = self.look(&filter, timeout, |state| state.core.claim(&filter))?;
        Ok(found.map(|found| self.claimed(found)))
    }

    /// [`Endpoint::claim`] as a future.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it has claimed nothing.
    pub async fn claim_async(&self, filter: impl Into<Filter>) -> Result<Claim> {
        let filter = filter.into();
        Ok(self.claimed(self.look_async(filter, |state| state.core.claim(&filter)).await?))
    }

    /// Waits for a message of any size and returns it in a new buffer.
    pub fn recv_vec(&self, filter: impl Into<Filter>) -> Result<(Status, Vec<u8>)> {
        let filter = filter.into();
        let found = self.look(&filter, None, |state| state.claim_with_room(&filter))?;
        let (room, found) = found.expect("only a timeout ends a wait early");
        Unfilled::filled(self.claimed(found).irecv(room).wait())
    }

    /// [`Endpoint::recv_vec`] as a future. It is no posted receive, so any that is posted while it
    /// waits gets a message first.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, a message that it has begun to receive goes back to its place, as for a
    /// [`Request`](Request#cancel-safety).
    pub async fn recv_vec_async(&self, filter: impl Into<Filter>) -> Result<(Status, Vec<u8>)> {
        let filter = filter.into();
        let (room, found) = self.look_async(filter, |state| state.claim_with_room(&filter)).await?;
        Unfilled::filled(self.claimed(found).irecv(room).await)
    }

    /// Drops the message that a receive with `filter` would get, now or when it comes, such as the
    /// reply to a request that has timed out. Its send succeeds, and a large one's bytes never move.
    ///
    /// It waits as a posted receive does, until a message comes or a peer that `filter` names goes.
    pub fn discard(&self, filter: impl Into<Filter>) {
        let filter = filter.into();
        let mut state = self.shared.lock();
        let op = state.start_receive(filter, Reports::Nobody, |_| Ok(()));
        state.watch(op, Watcher::Abandoned { buffer: Box::new(()), counter: None });
    }

    fn claimed(&self, (id, status): (ArrivalId, Status)) -> Claim {
        Claim { shared: self.shared.clone(), id: Some(id), status }
    }

    /// Waits until `find` has a message for `filter`, or an error.
    fn look<T>(
        &self,
        filter: &Filter,
        timeout: Option<Duration>,
        mut find: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let awaited = filter.source.filter(|_| timeout != Some(Duration::ZERO));
        let (_probing, state) = (Probing::new(&self.shared, awaited), self.shared.lock());
        let found =
            self.shared.wait(state, timeout, Interest::Anything, |state| find(state).transpose());
        found.transpose()
    }

    async fn look_async<T>(
        &self,
        filter: Filter,
        mut find: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        let _probing = Probing::new(&self.shared, filter.source);
        self.shared.until(Wish::Message(filter), |state| find(state).transpose()).await
    }
}

/// Has a peer watched while a probe waits for it, so that its death is noticed.
struct Probing<'a>(&'a Shared, Peer);

impl<'a> Probing<'a> {
    fn new(shared: &'a Shared, source: Option<Peer>) -> Option<Self> {
        let source = source?;
        shared.lock().core.start_probing(source);
        Some(Self(shared, source))
    }
}

impl Drop for Probing<'_> {
    fn drop(&mut self) {
        if !self.0.origin.is_inherited() {
            self.0.lock().core.stop_probing(self.1);
        }
    }
}

/// An empty vector with the capacity for a message of `len` bytes.
struct Unfilled {
    bytes: Vec<u8>,
    len: usize,
}

impl Unfilled {
    fn new(len: usize) -> Result<Self> {
        const TOO_LONG: &str = "the message is too long to allocate: receive it into a shorter buffer to drop the rest";
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| Error::Argument(TOO_LONG))?;
        Ok(Self { bytes, len })
    }

    /// Takes the end of a receive into it.
    fn filled((outcome, mut room): (Result<Status>, Self)) -> Result<(Status, Vec<u8>)> {
        let status = outcome?;
        // SAFETY: a receive that succeeds has written every byte of its message, which has fitted.
        unsafe { room.bytes.set_len(status.len) };
        Ok((status, room.bytes))
    }
}

impl Sink for Unfilled {
    unsafe fn describe_mut(&mut self, layout: &mut Layout) -> Result<()> {
        // SAFETY: the vector has that capacity, which stays put while the caller keeps it.
        unsafe { layout.push(self.bytes.as_mut_ptr(), self.len) }
    }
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
    /// The message is claimed only once it has a buffer, so a failure leaves it to be received.
    fn claim_with_room(
        &mut self,
        filter: &Filter,
    ) -> Result<Option<(Unfilled, (ArrivalId, Status))>> {
        let Some(status) = self.core.probe(filter)? else { return Ok(None) };
        let room = Unfilled::new(status.len)?;
        Ok(self.core.claim(filter)?.map(|found| (room, found)))
    }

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
        let room = Unfilled::new(self.status.len)?;
        Unfilled::filled(self.irecv(room).wait())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.id.is_some() && !self.shared.origin.is_inherited() {
            // An empty receive lets the sender complete.
            let mut state = self.shared.lock();
            let op = state.start_claimed(&mut self.id, Reports::Nobody, |_| Ok(()));
            state.watch(op, Watcher::Abandoned { buffer: Box::new(()), counter: None });
        }
    }
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Claim").field(&self.status).finish()
    }
}
