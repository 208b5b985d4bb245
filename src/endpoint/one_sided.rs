//! Puts, gets and atomics on a peer's [`Region`](super::Region).

use super::buffer::{RecvBuffer, SendBuffer};
use super::shared::State;
use super::{Endpoint, Request};
use crate::error::Result;
use crate::key::{RemoteKey, Target};
use crate::memory::{Layout, View};
use crate::message::Atomic;
use crate::operations::{OpId, Reports};
use crate::peer::Peer;
use crate::protocol::Action;
use crate::status::Status;

impl State {
    pub(super) fn start_access(
        &mut self,
        peer: Peer,
        (action, target): (Action, Target<'_>),
        reports: Reports,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> OpId {
        let mut is_refused = true;
        let op = self.core.begin(action == Action::Get, reports, describe, |core, op| {
            is_refused = false;
            core.access(op, peer, action, target)
        });
        if is_refused {
            self.core.refuse_access(peer, action, target);
        }
        op
    }

    pub(super) fn start_flush(&mut self, peer: Peer, reports: Reports) -> OpId {
        self.start_access(peer, (Action::Flush, RemoteKey::none().at(0)), reports, |_| Ok(()))
    }
}

/// One-sided operations to one peer start and end in the order of their calls, and puts land in
/// that order. Atomics take effect in that order too, whichever regions they are on. Beyond that, one
/// sees another's effect for certain only after a [`flush`].
///
/// An access that the key does not allow fails with [`Error::Access`] and changes nothing. One to a
/// revoked region fails too. A put or an atomic that is under way when the link fails is never
/// repeated, and may end as [`InDoubt`](crate::AccessError::InDoubt). A put that fails holds back the
/// next [notice](Target::notify).
///
/// On a region that [`Endpoint::expose`] has made on this host, the call itself copies the bytes or
/// changes the word, and the owner takes no part. So even a non-blocking call takes as long as that copy.
///
/// [`flush`]: Endpoint::flush
/// [`Error::Access`]: crate::Error::Access
impl Endpoint {
    /// Writes `data` to `target`, in a region of `peer`, and returns once `data` may be reused.
    #[inline]
    pub fn put(&self, peer: Peer, target: Target<'_>, data: &[u8]) -> Result<()> {
        let write = |region: &View, offset, _: &_| region.write(offset, data);
        if self
            .shared
            .quietly(|it| it.core.try_access(peer, (Action::Put, &target), data.len(), write))
            .is_some()
        {
            return Ok(());
        }
        // SAFETY: `data` is borrowed until the wait returns, which ends the operation.
        let describe = |layout: &mut Layout| unsafe { layout.push(data.as_ptr(), data.len()) };
        self.await_access(peer, (Action::Put, target), describe).map(drop)
    }

    /// Fills `buffer` from `target`, in a region of `peer`.
    #[inline]
    pub fn get(&self, peer: Peer, target: Target<'_>, buffer: &mut [u8]) -> Result<()> {
        let (len, read) =
            (buffer.len(), |region: &View, offset, _: &_| region.read(offset, buffer));
        if self
            .shared
            .quietly(|it| it.core.try_access(peer, (Action::Get, &target), len, read))
            .is_some()
        {
            return Ok(());
        }
        // SAFETY: `buffer` is borrowed exclusively until the wait returns, which ends the operation.
        let describe =
            |layout: &mut Layout| unsafe { layout.push(buffer.as_mut_ptr(), buffer.len()) };
        self.await_access(peer, (Action::Get, target), describe).map(drop)
    }

    /// Changes the word at `target` and returns its earlier value.
    ///
    /// It is atomic against every other call of this on a word of that size, by any peer or by the region's own endpoint,
    /// and not against puts or [`Region::write`](super::Region::write). Where either adapter has no
    /// atomics, the region's endpoint does it when it next polls.
    #[inline]
    pub fn atomic(&self, peer: Peer, target: Target<'_>, atomic: Atomic) -> Result<u64> {
        let action = Action::Atomic(atomic);
        let earlier = self.shared.quietly(
            #[inline(always)]
            |state| {
                state.core.try_access(
                    peer,
                    (action, &target),
                    0,
                    #[inline(always)]
                    |region, offset, _| region.atomic(offset, atomic),
                )
            },
        );
        match earlier {
            Some(earlier) => Ok(earlier),
            None => Ok(self
                .await_access(peer, (action, target), |_| Ok(()))?
                .data
                .expect("an atomic that succeeds has a value")),
        }
    }

    /// The general way of those three.
    #[inline(never)]
    fn await_access(
        &self,
        peer: Peer,
        access: (Action, Target<'_>),
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> Result<Status> {
        self.shared.complete(|state| state.start_access(peer, access, Reports::Nobody, describe))
    }

    /// Waits until every earlier one-sided operation to `peer` has ended, and every put has reached
    /// its adapter, ahead of anything that we send later. It fails if the connection has; an
    /// operation's own error goes to that operation.
    pub fn flush(&self, peer: Peer) -> Result<()> {
        self.shared.complete(|state| state.start_flush(peer, Reports::Nobody)).map(drop)
    }

    /// Starts a [`put`](Endpoint::put). The pieces of `buffer` land back to back, or in the target's pages.
    pub fn iput<B: SendBuffer>(&self, peer: Peer, target: Target<'_>, buffer: B) -> Request<B> {
        Request::start(&self.shared, buffer, |state, buffer| {
            // SAFETY: the request keeps the buffer, untouched, until the operation ends.
            state.start_access(peer, (Action::Put, target), Reports::Nobody, |layout| unsafe {
                buffer.describe(layout)
            })
        })
    }

    /// Starts a [`get`](Endpoint::get).
    pub fn iget<B: RecvBuffer>(&self, peer: Peer, target: Target<'_>, buffer: B) -> Request<B> {
        Request::start(&self.shared, buffer, |state, buffer| {
            // SAFETY: the request keeps the buffer, untouched, until the operation ends.
            state.start_access(peer, (Action::Get, target), Reports::Nobody, |layout| unsafe {
                buffer.describe_mut(layout)
            })
        })
    }

    /// Starts an [`atomic`](Endpoint::atomic). The earlier value comes in [`Status::data`](crate::Status::data).
    pub fn iatomic(&self, peer: Peer, target: Target<'_>, atomic: Atomic) -> Request<()> {
        Request::start(&self.shared, (), |state, ()| {
            state.start_access(peer, (Action::Atomic(atomic), target), Reports::Nobody, |_| Ok(()))
        })
    }

    /// Starts a [`flush`](Endpoint::flush).
    pub fn iflush(&self, peer: Peer) -> Request<()> {
        Request::start(&self.shared, (), |state, ()| state.start_flush(peer, Reports::Nobody))
    }
}
