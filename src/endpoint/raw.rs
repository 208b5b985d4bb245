//! The unsafe base layer, for language bindings: post IOVs with a word of your own, and poll for
//! a batch of completions.

use super::Endpoint;
use super::shared::Watcher;
use crate::address::Peer;
use crate::error::{Error, Result};
use crate::key::Target;
use crate::memory::Layout;
use crate::message::{Envelope, Filter, Status};
use crate::protocol::Action;

/// A piece of memory, laid out like C's `struct iovec`. `base` may be null if `len` is zero.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct IoVec {
    /// The first byte.
    pub base: *mut u8,
    /// The number of bytes.
    pub len: usize,
}

/// The end of a posted operation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The word that it was posted with.
    pub user: u64,
    /// Its outcome.
    pub result: Result<Status>,
}

/// # Safety
/// As for [`Layout::push`], for each piece.
unsafe fn describe(iovs: &[IoVec], layout: &mut Layout) -> Result<()> {
    iovs.iter().try_for_each(|iov| {
        if iov.base.is_null() && iov.len > 0 {
            return Err(Error::Argument(
                "an IOV has a null pointer and a length: give it memory, or a length of zero",
            ));
        }
        // SAFETY: the caller's promise is the same one.
        unsafe { layout.push(iov.base, iov.len) }
    })
}

impl Endpoint {
    /// Starts a send, like [`Endpoint::isend`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// The memory that `iovs` names stays readable and unchanged until `poll` has returned the
    /// completion, or the endpoint has been closed or dropped. The list itself is copied.
    pub unsafe fn post_send(
        &self,
        to: Peer,
        envelope: impl Into<Envelope>,
        iovs: &[IoVec],
        user: u64,
    ) {
        let envelope = envelope.into();
        let mut state = self.shared.lock();
        // SAFETY: the caller keeps the memory until the operation has ended.
        let op = state.start_send(to, envelope, true, |layout| unsafe { describe(iovs, layout) });
        state.watch(op, Watcher::Raw(user));
    }

    /// Starts a receive, like [`Endpoint::irecv`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// The memory that `iovs` names stays writable, and nobody else reads or writes it, until
    /// `poll` has returned the completion, or the endpoint has been closed or dropped. The list
    /// itself is copied.
    pub unsafe fn post_recv(&self, filter: impl Into<Filter>, iovs: &[IoVec], user: u64) {
        let filter = filter.into();
        let mut state = self.shared.lock();
        // SAFETY: the caller keeps the memory until the operation has ended.
        let op = state.start_receive(&filter, |layout| unsafe { describe(iovs, layout) });
        state.watch(op, Watcher::Raw(user));
    }

    /// Starts a put, like [`Endpoint::iput`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// As for [`Endpoint::post_send`].
    pub unsafe fn post_put(&self, peer: Peer, target: Target<'_>, iovs: &[IoVec], user: u64) {
        let mut state = self.shared.lock();
        // SAFETY: the caller keeps the memory until the operation has ended.
        let op = state
            .start_access(peer, Action::Put, target, |layout| unsafe { describe(iovs, layout) });
        state.watch(op, Watcher::Raw(user));
    }

    /// Starts a get, like [`Endpoint::iget`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// As for [`Endpoint::post_recv`].
    pub unsafe fn post_get(&self, peer: Peer, target: Target<'_>, iovs: &[IoVec], user: u64) {
        let mut state = self.shared.lock();
        // SAFETY: the caller keeps the memory until the operation has ended.
        let op = state
            .start_access(peer, Action::Get, target, |layout| unsafe { describe(iovs, layout) });
        state.watch(op, Watcher::Raw(user));
    }

    /// Polls once, appends at most `max` completions of posted operations to `into`, and returns
    /// how many.
    pub fn poll(&self, into: &mut Vec<Completion>, max: usize) -> usize {
        let (mut state, _) = self.shared.progress(self.shared.lock());
        let count = max.min(state.completions.len());
        into.extend(state.completions.drain(..count));
        count
    }
}
