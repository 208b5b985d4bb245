//! The unsafe base layer, for language bindings: post IOVs with a word of your own, and poll for
//! a batch of completions.

use std::time::Duration;

use slotmap::{Key, KeyData};

use super::shared::{Quiet, State, Watcher};
use super::wait::Interest;
use super::{Claim, Endpoint};
use crate::address::Peer;
use crate::error::{Error, Result};
use crate::key::Target;
use crate::memory::{Layout, Room};
pub use crate::message::Completion;
#[cfg(doc)]
use crate::message::Status;
use crate::message::{Atomic, Envelope, Filter};
use crate::protocol::{Action, Injection};
use crate::settings::Protocol;

/// The longest message that [`Endpoint::inject`] takes.
pub const INJECT_LIMIT: usize = 2048;

/// A piece of memory, laid out like C's `struct iovec`. `base` may be null if `len` is zero.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct IoVec {
    /// The first byte.
    pub base: *mut u8,
    /// The number of bytes.
    pub len: usize,
}

/// # Safety
/// As for [`Layout::push`], for each piece.
#[inline(always)]
unsafe fn describe(iovs: &[IoVec], layout: &mut Layout) -> Result<()> {
    match *iovs {
        // SAFETY: the caller's promise is the same one.
        [IoVec { base, len }] if !base.is_null() => unsafe { layout.push(base, len) },
        // SAFETY: likewise.
        _ => unsafe { describe_list(iovs, layout) },
    }
}

/// # Safety
/// As for [`describe`].
#[inline(never)]
unsafe fn describe_list(iovs: &[IoVec], layout: &mut Layout) -> Result<()> {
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
    #[inline(always)]
    pub unsafe fn post_send(
        &self,
        to: Peer,
        envelope: impl Into<Envelope>,
        iovs: &[IoVec],
        user: u64,
    ) {
        let envelope = envelope.into();
        let joined = self.shared.try_quietly(
            #[inline(always)]
            |state| {
                // SAFETY: the caller keeps the memory readable and unchanged.
                let bytes = unsafe { state.small(&envelope, iovs) }?;
                state.core.join_bytes(to, envelope.label, bytes, user).then_some(())
            },
        );
        if let Err(state) = joined {
            // SAFETY: the caller's promise is the same one.
            unsafe { post_any_send(state, to, envelope, iovs, user) }
        }
    }

    /// Sends a small message that has no completion, and never holds it to share a frame. `data`
    /// may be reused at once.
    ///
    /// `Ok(false)` means that nothing was sent, for lack of a credit or a connection: poll and
    /// call again. That never depends on the peer posting a receive. Once 65536 messages wait for
    /// theirs, it goes at the peer's pace, or pauses for 100 ms each time that their number doubles.
    ///
    /// After `Ok(true)` the message arrives with no further call. It has left, or else a copy waits
    /// for a new connection or for a peer past its `unexpected_budget`. If that copy is lost, the
    /// peer has failed, and the next operation on it says so.
    #[inline(always)]
    pub fn inject(&self, to: Peer, envelope: impl Into<Envelope>, data: &[u8]) -> Result<bool> {
        let envelope = envelope.into();
        if data.len() > INJECT_LIMIT || envelope.synchronous {
            return Err(Error::Argument(
                "an injected message cannot be synchronous or longer than INJECT_LIMIT: use `post_send`",
            ));
        }
        let sent = self.shared.try_quietly(
            #[inline(always)]
            |state| state.core.inject_alone(to, envelope.label, data).then_some(()),
        );
        sent.map_or_else(|state| inject_behind(state, to, envelope, data), |()| Ok(true))
    }

    /// Starts an active message, like [`Endpoint::isend_active`]. Its end, or any error, comes from
    /// [`Endpoint::poll`].
    ///
    /// # Safety
    /// As for [`Endpoint::post_send`], for both lists.
    pub unsafe fn post_active(
        &self,
        to: Peer,
        id: u32,
        header: &[IoVec],
        payload: &[IoVec],
        user: u64,
    ) {
        // SAFETY: the caller keeps the memory until the operation has ended.
        self.shared.with(|state| unsafe {
            let op = state.start_active(
                to,
                id,
                |into| describe(header, into),
                |into| describe(payload, into),
            );
            state.core.complete_with(op, user);
        })
    }

    /// Starts a receive, like [`Endpoint::irecv`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// The memory that `iovs` names stays writable, and nobody else reads or writes it, until
    /// `poll` has returned the completion, or the endpoint has been closed or dropped. The list
    /// itself is copied.
    #[inline(always)]
    pub unsafe fn post_recv(&self, filter: impl Into<Filter>, iovs: &[IoVec], user: u64) {
        let filter = filter.into();
        let posted = self.shared.try_quietly(
            #[inline(always)]
            |state| match *iovs {
                [IoVec { base, len }] if !base.is_null() && len <= isize::MAX as usize => {
                    // SAFETY: the caller lends the memory until the receive has ended.
                    let room = unsafe { Room::new(base, len) };
                    state.core.post_room(&filter, room, user).then_some(())
                }
                _ => None,
            },
        );
        if let Err(state) = posted {
            // SAFETY: the caller's promise is the same one.
            unsafe { post_any_receive(state, filter, iovs, user) }
        }
    }

    /// Starts a put, like [`Endpoint::iput`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// As for [`Endpoint::post_send`].
    pub unsafe fn post_put(&self, peer: Peer, target: Target<'_>, iovs: &[IoVec], user: u64) {
        self.shared.with(|state| {
            // SAFETY: the caller keeps the memory until the operation has ended.
            let op = state.start_access(peer, Action::Put, target, |layout| unsafe {
                describe(iovs, layout)
            });
            state.core.complete_with(op, user);
        })
    }

    /// Starts a get, like [`Endpoint::iget`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// As for [`Endpoint::post_recv`].
    pub unsafe fn post_get(&self, peer: Peer, target: Target<'_>, iovs: &[IoVec], user: u64) {
        self.shared.with(|state| {
            // SAFETY: the caller keeps the memory until the operation has ended.
            let op = state.start_access(peer, Action::Get, target, |layout| unsafe {
                describe(iovs, layout)
            });
            state.core.complete_with(op, user);
        })
    }

    /// Starts an atomic, like [`Endpoint::iatomic`]. Its end, or any error, comes from
    /// [`Endpoint::poll`], with the earlier value in [`Status::data`].
    pub fn post_atomic(&self, peer: Peer, target: Target<'_>, atomic: Atomic, user: u64) {
        self.shared.with(|state| {
            let op = state.start_access(peer, Action::Atomic(atomic), target, |_| Ok(()));
            state.core.complete_with(op, user);
        })
    }

    /// Starts a flush, like [`Endpoint::iflush`]. Its end, or any error, comes from [`Endpoint::poll`].
    pub fn post_flush(&self, peer: Peer, user: u64) {
        self.shared.with(|state| {
            let op = state.start_flush(peer);
            state.core.complete_with(op, user);
        })
    }

    /// Cancels one receive that was posted with `user` and that no message has matched, and says
    /// whether there was one. It then ends with [`Error::Cancelled`], through [`Endpoint::poll`].
    ///
    /// This searches all posted receives.
    pub fn cancel(&self, user: u64) -> bool {
        self.shared.lock().core.cancel_word(user)
    }

    /// Polls once, appends at most `max` completions of posted operations to `into`, and returns
    /// how many. It is quickest if `into` is empty and kept from one call to the next: the
    /// endpoint then exchanges it for a vector of its own, whose capacity may differ.
    ///
    /// While new receives find their messages waiting, it returns those and takes in no more.
    #[inline(always)]
    pub fn poll(&self, into: &mut Vec<Completion>, max: usize) -> usize {
        let taken = self.shared.with(
            #[inline(always)]
            |state| {
                if !state.core.is_catching_up() {
                    state.core.progress();
                }
                (!state.has_active_work()).then(|| state.core.completions.take(into, max))
            },
        );
        taken.unwrap_or_else(|| self.poll_after_handlers(into, max))
    }

    #[inline(never)]
    fn poll_after_handlers(&self, into: &mut Vec<Completion>, max: usize) -> usize {
        self.shared.run_handlers(self.shared.lock()).0.core.completions.take(into, max)
    }

    /// Like [`Endpoint::poll`], but first waits until there is a completion, a handler has run or
    /// `timeout` has passed.
    pub fn poll_timeout(
        &self,
        into: &mut Vec<Completion>,
        max: usize,
        timeout: Option<Duration>,
    ) -> usize {
        let state = self.shared.lock();
        let handled = state.core.counters.active_messages;
        let (state, _) = self.shared.progress(state);
        let take = |state: &mut State| {
            let has_news = !state.core.completions.is_empty()
                || state.core.counters.active_messages != handled;
            has_news.then(|| state.core.completions.take(into, max))
        };
        self.shared.wait(state, timeout, Interest::Anything, take).unwrap_or(0)
    }
}

impl Peer {
    /// The handle as a number, which is never 0.
    #[inline]
    pub fn to_bits(self) -> u64 {
        // Bit 32 is the lowest of the slot's version, which is odd.
        self.key().data().as_ffi() ^ u64::from(self.owner()) << 33
    }

    /// The handle that gave `bits`, where `self` is any handle of the same endpoint. Other numbers
    /// give one that fails with [`Error::UnknownPeer`], but for one chance in 2³¹.
    #[inline]
    pub fn with_bits(self, bits: u64) -> Self {
        let key = KeyData::from_ffi(bits ^ u64::from(self.owner()) << 33).into();
        Self::new(key, if bits >> 32 & 1 == 1 { self.owner() } else { !self.owner() })
    }
}

impl Claim {
    /// Starts to receive the message, like [`Claim::irecv`]. Its end, or any error, comes from
    /// [`Endpoint::poll`].
    ///
    /// # Safety
    /// As for [`Endpoint::post_recv`].
    pub unsafe fn post_recv(mut self, iovs: &[IoVec], user: u64) {
        self.shared.with(|state| {
            // SAFETY: the caller keeps the memory until the operation has ended.
            let op = state.start_claimed(&mut self.id, |layout| unsafe { describe(iovs, layout) });
            state.core.complete_with(op, user);
        })
    }
}

/// # Safety
/// As for [`Endpoint::post_send`].
#[inline(never)]
unsafe fn post_any_send(state: Quiet<'_>, to: Peer, envelope: Envelope, iovs: &[IoVec], user: u64) {
    // SAFETY: the caller keeps the memory until the send has ended.
    state.then(|state| unsafe {
        let small = state.small(&envelope, iovs);
        if !small.is_some_and(|bytes| state.core.lead_with_bytes(to, envelope.label, bytes, user)) {
            let op = state.start_send(to, envelope, true, |layout| describe(iovs, layout));
            state.core.complete_with(op, user);
        }
    })
}

/// # Safety
/// As for [`Endpoint::post_recv`].
#[inline(never)]
unsafe fn post_any_receive(state: Quiet<'_>, filter: Filter, iovs: &[IoVec], user: u64) {
    state.then(|state| {
        // SAFETY: the caller keeps the memory until the operation has ended.
        let op = state.start_receive(&filter, |layout| unsafe { describe(iovs, layout) });
        state.core.complete_with(op, user);
    })
}

#[inline(never)]
fn inject_behind(state: Quiet<'_>, to: Peer, envelope: Envelope, data: &[u8]) -> Result<bool> {
    state.then(|state| {
        let injection = state.core.inject_behind(to, envelope.label, data)?;
        if injection == Injection::NeedsCopy {
            state.send_copy(to, envelope, data);
        }
        Ok(injection != Injection::Busy)
    })
}

impl State {
    /// The bytes of a message that is one piece, and small enough to be copied at once.
    ///
    /// # Safety
    /// The memory that `iovs` names is readable and unchanged for as long as that is borrowed.
    #[inline(always)]
    unsafe fn small<'a>(&self, envelope: &Envelope, iovs: &'a [IoVec]) -> Option<&'a [u8]> {
        let [IoVec { base, len }] = *iovs else { return None };
        // SAFETY: the caller's promise.
        (!base.is_null() && self.core.is_small(envelope, len))
            .then(|| unsafe { std::slice::from_raw_parts(base, len) })
    }

    #[cold]
    fn send_copy(&mut self, to: Peer, envelope: Envelope, data: &[u8]) {
        let copy = data.to_vec();
        // SAFETY: the watcher keeps the copy, untouched, until the operation ends.
        let describe = |layout: &mut Layout| unsafe { layout.push(copy.as_ptr(), copy.len()) };
        let op = self.start_send(to, envelope.protocol(Protocol::Eager), false, describe);
        self.watch(op, Watcher::Abandoned { _buffer: Box::new(copy), counter: None });
        self.core.promise(op);
    }
}
