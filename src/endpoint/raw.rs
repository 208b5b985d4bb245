//! The unsafe base layer, for language bindings: post IOVs with user data of your own, and poll for
//! a batch of completions.

use std::time::Duration;

use super::shared::{Held, Shared, State};
use super::wait::Interest;
use super::{Claim, Endpoint};
use crate::error::{Error, Result};
use crate::key::Target;
pub use crate::memory::Packer;
use crate::memory::{Layout, Room};
pub use crate::message::Completion;
use crate::message::{Atomic, Envelope, Filter};
use crate::operations::{Completions, Copied, Receive, Reports, UserData};
use crate::peer::Peer;
use crate::protocol::{Action, Injection};
use crate::settings::Protocol;
#[cfg(doc)]
use crate::status::Status;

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

/// # Safety
/// As for [`UserData::new`].
#[inline]
unsafe fn completion(user: u64) -> Reports {
    // SAFETY: the caller's promise is the same one.
    Reports::Completion(unsafe { UserData::new(user) })
}

impl Endpoint {
    /// Starts a send, like [`Endpoint::isend`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// The memory that `iovs` names stays readable and unchanged until `poll` has returned the
    /// completion, or the endpoint has been closed or dropped. The list itself is copied.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn post_send(
        &self,
        to: Peer,
        envelope: impl Into<Envelope>,
        iovs: &[IoVec],
        user: u64,
    ) {
        let envelope = envelope.into();
        let copied = self.shared.try_with(
            #[inline(always)]
            |state| {
                let [IoVec { base, len }] = *iovs else { return None };
                (!base.is_null() && state.core.is_short(&envelope, len)).then_some(())?;
                // SAFETY: the caller keeps the memory readable and unchanged.
                let bytes = unsafe { std::slice::from_raw_parts(base, len) };
                // SAFETY: the bytes have been copied.
                state
                    .core
                    .try_eager(to, envelope.label, bytes, true)?
                    .complete(unsafe { UserData::new(user) });
                Some(())
            },
        );
        if let Err(state) = copied {
            // SAFETY: the caller's promise is the same one.
            unsafe { self.shared.post_send(state, to, envelope, iovs, user) }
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
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn inject(&self, to: Peer, envelope: impl Into<Envelope>, data: &[u8]) -> Result<bool> {
        let envelope = envelope.into();
        if data.len() > INJECT_LIMIT || envelope.is_acknowledged() {
            return Err(Error::Argument(
                "an injected message cannot be synchronous, `delivered` or longer than INJECT_LIMIT: use `post_send`",
            ));
        }
        let sent = self.shared.quietly(
            #[inline(always)]
            |state| state.core.try_eager(to, envelope.label, data, false).is_some(),
        );
        if sent { Ok(true) } else { self.shared.inject(to, envelope, data) }
    }

    /// Copies a small message into a frame if that takes no more than a copy, and says whether it
    /// did. It then has no completion. Otherwise nothing has happened: use [`Endpoint::post_send`].
    ///
    /// If it `may_share`, it may wait to share a frame as a posted send does, until the next poll or
    /// for a few milliseconds. If it is lost, the peer has failed, and the next operation on it says so.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[must_use]
    pub fn try_send(
        &self,
        to: Peer,
        envelope: impl Into<Envelope>,
        data: &[u8],
        may_share: bool,
    ) -> bool {
        let envelope = envelope.into();
        let is_copied = self.shared.quietly(
            #[inline(always)]
            |state| state.try_send(to, &envelope, data, may_share),
        );
        is_copied || may_share && self.shared.try_send_in_new_batch(to, envelope, data)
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
            state.start_active(
                (to, id),
                completion(user),
                |into| describe(header, into),
                |into| describe(payload, into),
            );
        })
    }

    /// Starts a receive, like [`Endpoint::irecv`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// The memory that `iovs` names stays writable, and nobody else reads or writes it, until
    /// `poll` has returned the completion, or the endpoint has been closed or dropped. The list
    /// itself is copied.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn post_recv(&self, filter: impl Into<Filter>, iovs: &[IoVec], user: u64) {
        let filter = filter.into();
        match *iovs {
            [IoVec { base, len }] if !base.is_null() && len <= isize::MAX as usize => {
                // SAFETY: the caller lends the memory until the receive has ended.
                let receive = unsafe { Receive::raw(Room::new(base, len), UserData::new(user)) };
                self.shared.with(
                    #[inline(always)]
                    |state| state.core.receive(&filter, receive),
                )
            }
            // SAFETY: likewise.
            _ => unsafe {
                self.shared
                    .lock()
                    .start_receive(filter, completion(user), |layout| describe(iovs, layout));
            },
        }
    }

    /// Like [`Endpoint::post_send`], for a message that `packer` gives piece by piece.
    ///
    /// # Safety
    /// `packer` may be called, and gives the same bytes, until `poll` has returned the completion,
    /// or the endpoint has been closed or dropped.
    pub unsafe fn post_send_packed(
        &self,
        to: Peer,
        envelope: impl Into<Envelope>,
        packer: Packer,
        user: u64,
    ) {
        let message = (to, envelope.into());
        // SAFETY: the caller keeps the packer until the send has ended.
        self.shared.with(|state| unsafe {
            state.start_send(message, true, completion(user), |layout| layout.pack_with(packer));
        })
    }

    /// Like [`Endpoint::post_recv`], for a message that `packer` takes piece by piece.
    ///
    /// # Safety
    /// `packer` writes no piece. It may be called until `poll` has returned the completion, or the
    /// endpoint has been closed or dropped.
    pub unsafe fn post_recv_packed(&self, filter: impl Into<Filter>, packer: Packer, user: u64) {
        let filter = filter.into();
        // SAFETY: the caller keeps the packer until the receive has ended.
        self.shared.with(|state| unsafe {
            state.start_receive(filter, completion(user), |layout| layout.pack_with(packer));
        })
    }

    /// Starts a put, like [`Endpoint::iput`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// As for [`Endpoint::post_send`].
    pub unsafe fn post_put(&self, peer: Peer, target: Target<'_>, iovs: &[IoVec], user: u64) {
        self.shared.with(|state| {
            // SAFETY: the caller keeps the memory until the operation has ended.
            unsafe {
                state.start_access(peer, (Action::Put, target), completion(user), |layout| {
                    describe(iovs, layout)
                })
            };
        })
    }

    /// Starts a get, like [`Endpoint::iget`]. Its end, or any error, comes from [`Endpoint::poll`].
    ///
    /// # Safety
    /// As for [`Endpoint::post_recv`].
    pub unsafe fn post_get(&self, peer: Peer, target: Target<'_>, iovs: &[IoVec], user: u64) {
        self.shared.with(|state| {
            // SAFETY: the caller keeps the memory until the operation has ended.
            unsafe {
                state.start_access(peer, (Action::Get, target), completion(user), |layout| {
                    describe(iovs, layout)
                })
            };
        })
    }

    /// Starts an atomic, like [`Endpoint::iatomic`]. Its end, or any error, comes from
    /// [`Endpoint::poll`], with the earlier value in [`Status::data`].
    pub fn post_atomic(&self, peer: Peer, target: Target<'_>, atomic: Atomic, user: u64) {
        self.shared.with(|state| {
            // SAFETY: it has no memory.
            state.start_access(
                peer,
                (Action::Atomic(atomic), target),
                unsafe { completion(user) },
                |_| Ok(()),
            );
        })
    }

    /// Starts a flush, like [`Endpoint::iflush`]. Its end, or any error, comes from [`Endpoint::poll`].
    pub fn post_flush(&self, peer: Peer, user: u64) {
        self.shared.with(|state| {
            // SAFETY: it has no memory.
            state.start_flush(peer, unsafe { completion(user) });
        })
    }

    /// Cancels one receive that was posted with `user` and that no message has matched, and says
    /// whether there was one. It then ends with [`Error::Cancelled`], through [`Endpoint::poll`].
    ///
    /// This searches all posted receives.
    pub fn cancel(&self, user: u64) -> bool {
        self.shared.lock().core.cancel_raw(user)
    }

    /// Polls once, appends at most `max` completions of posted operations to `into`, and returns
    /// how many. It is quickest if `into` is empty and kept from one call to the next: the
    /// endpoint then exchanges it for a vector of its own, whose capacity may differ.
    ///
    /// If completions are waiting already, it may return those and leave the device for the next call.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll(&self, into: &mut Vec<Completion>, max: usize) -> usize {
        self.shared.poll(
            max,
            #[inline(always)]
            |completions| completions.take(into, max),
        )
    }

    /// Like [`Endpoint::poll`], but first waits until there is a completion, a handler has run or
    /// `timeout` has passed.
    pub fn poll_timeout(
        &self,
        into: &mut Vec<Completion>,
        max: usize,
        timeout: Option<Duration>,
    ) -> usize {
        self.shared.poll_timeout(timeout, |completions| completions.take(into, max))
    }

    /// Like [`Endpoint::poll_timeout`], but lends each completion to `visit`, which saves copying it.
    /// With [`Duration::ZERO`] it polls as [`Endpoint::poll`] does.
    ///
    /// The endpoint is locked meanwhile, so `visit` must be brief. If it calls the endpoint, or drops
    /// anything of the endpoint's, it never returns.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll_each(
        &self,
        max: usize,
        timeout: Option<Duration>,
        mut visit: impl FnMut(&Completion),
    ) -> usize {
        match timeout {
            Some(Duration::ZERO) => self.shared.poll(
                max,
                #[inline(always)]
                |completions| completions.visit(max, &mut visit),
            ),
            _ => {
                self.shared.poll_timeout(timeout, |completions| completions.visit(max, &mut visit))
            }
        }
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
            unsafe {
                state.start_claimed(&mut self.id, completion(user), |layout| describe(iovs, layout))
            };
        })
    }

    /// Like [`Claim::post_recv`], for a message that `packer` takes piece by piece.
    ///
    /// # Safety
    /// As for [`Endpoint::post_recv_packed`].
    pub unsafe fn post_recv_packed(mut self, packer: Packer, user: u64) {
        // SAFETY: the caller keeps the packer until the receive has ended.
        self.shared.with(|state| unsafe {
            state.start_claimed(&mut self.id, completion(user), |layout| layout.pack_with(packer));
        })
    }
}

impl State {
    #[inline(always)]
    fn try_send(&mut self, to: Peer, envelope: &Envelope, data: &[u8], may_share: bool) -> bool {
        self.core.is_short(envelope, data.len())
            && self
                .core
                .try_eager(to, envelope.label, data, may_share)
                .map(Copied::forget)
                .is_some()
    }
}

impl Shared {
    #[inline(never)]
    fn try_send_in_new_batch(&self, to: Peer, envelope: Envelope, data: &[u8]) -> bool {
        self.with(|state| {
            if state.core.is_short(&envelope, data.len()) {
                state.core.open_batch(to);
            }
            state.try_send(to, &envelope, data, true)
        })
    }

    /// The general way of [`Endpoint::post_send`].
    ///
    /// # Safety
    /// As for that.
    #[inline(never)]
    unsafe fn post_send(
        &self,
        state: Held<'_>,
        to: Peer,
        envelope: Envelope,
        iovs: &[IoVec],
        user: u64,
    ) {
        // SAFETY: the caller keeps the memory until the send has ended.
        unsafe {
            self.resume(state)
                .start_send((to, envelope), true, completion(user), |layout| describe(iovs, layout))
        };
    }

    /// The general way of [`Endpoint::inject`].
    #[inline(never)]
    fn inject(&self, to: Peer, envelope: Envelope, data: &[u8]) -> Result<bool> {
        let mut state = self.lock();
        let injection = state.core.inject(to, envelope.label, data)?;
        if injection == Injection::NeedsCopy {
            state.send_copy(to, envelope.protocol(Protocol::Eager), &[data]);
        }
        Ok(injection != Injection::Busy)
    }

    #[inline(never)]
    fn poll_timeout(
        &self,
        timeout: Option<Duration>,
        mut take: impl FnMut(&mut Completions) -> usize,
    ) -> usize {
        let mut state = self.lock();
        let handled = *state.core.handled();
        let taken = self.wait(self.progress(state).0, timeout, Interest::Anything, |state| {
            let is_ready =
                !state.core.ops_mut().completions().is_empty() || *state.core.handled() != handled;
            is_ready.then(|| take(state.core.ops_mut().completions()))
        });
        taken.unwrap_or(0)
    }

    #[inline(always)]
    fn poll(&self, max: usize, mut take: impl FnMut(&mut Completions) -> usize) -> usize {
        #[cold]
        fn after_handlers(
            shared: &Shared,
            state: Held<'_>,
            take: impl FnOnce(&mut Completions) -> usize,
        ) -> usize {
            take(shared.run_any_handlers(shared.resume(state)).0.core.ops_mut().completions())
        }
        let taken = self.try_with(
            #[inline(always)]
            |state| {
                state.core.progress_unless_completed(max);
                (!state.may_need_wake_ups()).then(
                    #[inline(always)]
                    || take(state.core.ops_mut().completions()),
                )
            },
        );
        taken.unwrap_or_else(|state| after_handlers(self, state, take))
    }
}
