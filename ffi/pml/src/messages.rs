//! Sends, receives and probes. Every call needs an open endpoint, and memory that the glue keeps
//! until [`vl_poll`] has reported the operation.

use std::ffi::{c_int, c_void};
use std::num::NonZeroU64;
use std::ptr::NonNull;
use std::slice;
use std::time::Duration;

use verbline::raw::{Completion, INJECT_LIMIT, IoVec, Packer};
use verbline::{Claim, Envelope, Filter, Peer, Protocol};

use crate::endpoint::{self, Open};
use crate::outcome::{self, Outcome};

/// The start of `struct vl_route`. Only that of a receive from any source has no peer.
#[repr(C)]
struct Route {
    peer: Option<NonZeroU64>,
    context: u32,
    tiny: u32,
}

/// `struct vl_memory`. It has the pieces, or else a packer.
#[repr(C)]
struct Memory<'a> {
    pieces: NonNull<IoVec>,
    count: usize,
    packer: Option<&'a Packer>,
}

impl Route {
    #[inline(always)]
    fn envelope(&self, tag: u64) -> Envelope {
        Envelope::new(tag).context(self.context)
    }

    fn envelope_for(&self, open: &Open, tag: u64, len: usize) -> Envelope {
        let is_read = self.tiny != 0 && len > open.local_eager_limit;
        if is_read { self.envelope(tag).protocol(Protocol::ZeroCopy) } else { self.envelope(tag) }
    }

    /// # Safety
    /// It has one.
    #[inline(always)]
    unsafe fn peer(&self, open: &Open) -> Peer {
        // SAFETY: the caller's promise.
        open.peer(unsafe { self.peer.unwrap_unchecked() }.get())
    }

    /// The tag has the sender's rank. Naming the peer as well has its failure noticed.
    #[inline(always)]
    fn filter(&self, open: &Open, tag: u64, ignore: u64) -> Filter {
        let filter = Filter::new(tag).ignore(ignore).context(self.context);
        self.peer.map_or(filter, |peer| filter.source(open.peer(peer.get())))
    }
}

impl Memory<'_> {
    /// # Safety
    /// There are so many pieces.
    unsafe fn pieces(&self) -> &[IoVec] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(self.pieces.as_ptr(), self.count) }
    }
}

/// An empty message often has no address, and needs one to take the short way.
#[inline(always)]
fn whole(base: *mut u8, len: usize) -> IoVec {
    IoVec { base: NonNull::new(base).unwrap_or(NonNull::dangling()).as_ptr(), len }
}

/// What the glue does with a message that cannot go at once. Going on from here saves the glue from
/// keeping its arguments.
type Otherwise = unsafe extern "C" fn(&Route, u64, *mut u8, usize, *mut c_void) -> c_int;

/// # Safety
/// The glue's promises.
#[inline(always)]
unsafe fn send_or(
    (route, tag, IoVec { base, len }): (&Route, u64, IoVec),
    (context, otherwise): (*mut c_void, Otherwise),
    may_share: bool,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let (open, bytes) = (endpoint::get(), slice::from_raw_parts(base, len));
        match open.endpoint.try_send(route.peer(open), route.envelope(tag), bytes, may_share) {
            true => 0,
            false => otherwise(route, tag, base, len, context),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vl_send_alone_or(
    route: &Route,
    tag: u64,
    base: *mut u8,
    len: usize,
    context: *mut c_void,
    otherwise: Otherwise,
) -> c_int {
    // SAFETY: the glue's promises.
    unsafe { send_or((route, tag, whole(base, len)), (context, otherwise), false) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vl_send_shared_or(
    route: &Route,
    tag: u64,
    base: *mut u8,
    len: usize,
    context: *mut c_void,
    otherwise: Otherwise,
) -> c_int {
    // SAFETY: the glue's promises.
    unsafe { send_or((route, tag, whole(base, len)), (context, otherwise), true) }
}

/// Returns `BUSY` if polling will let the message go, and `TOO_LONG` if it must be posted.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_inject(route: &Route, tag: u64, base: *mut u8, len: usize) -> c_int {
    const BUSY: c_int = -1;
    const TOO_LONG: c_int = -2;
    if len > INJECT_LIMIT {
        return TOO_LONG;
    }
    // SAFETY: the glue's promises.
    let sent = unsafe {
        let (open, bytes) = (endpoint::get(), slice::from_raw_parts(whole(base, len).base, len));
        open.endpoint.inject(route.peer(open), route.envelope(tag), bytes)
    };
    sent.map_or_else(|error| outcome::code(&error), |sent| if sent { 0 } else { BUSY })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vl_send(route: &Route, tag: u64, base: *mut u8, len: usize, user: u64) {
    // SAFETY: the glue's promises.
    unsafe {
        let open = endpoint::get();
        let envelope = route.envelope_for(open, tag, len);
        open.endpoint.post_send(route.peer(open), envelope, &[whole(base, len)], user);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vl_send_any(
    route: &Route,
    tag: u64,
    is_synchronous: bool,
    memory: &Memory<'_>,
    user: u64,
) {
    let envelope = route.envelope(tag);
    let envelope = if is_synchronous { envelope.synchronous() } else { envelope };
    // SAFETY: the glue's promises.
    unsafe {
        let open = endpoint::get();
        match memory.packer {
            Some(&packer) => {
                open.endpoint.post_send_packed(route.peer(open), envelope, packer, user)
            }
            None => open.endpoint.post_send(route.peer(open), envelope, memory.pieces(), user),
        }
    }
}

/// Its result is the glue's, which can so end with this call.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_recv(
    route: &Route,
    tag: u64,
    ignore: u64,
    base: *mut u8,
    len: usize,
    user: u64,
) -> c_int {
    // No memory is longer, and saying so spares the general way.
    let len = len & isize::MAX as usize;
    // SAFETY: the glue's promises.
    unsafe {
        let open = endpoint::get();
        open.endpoint.post_recv(route.filter(open, tag, ignore), &[whole(base, len)], user);
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vl_recv_any(
    route: &Route,
    tag: u64,
    ignore: u64,
    memory: &Memory<'_>,
    user: u64,
) {
    // SAFETY: the glue's promises.
    unsafe {
        let open = endpoint::get();
        let filter = route.filter(open, tag, ignore);
        match memory.packer {
            Some(&packer) => open.endpoint.post_recv_packed(filter, packer, user),
            None => open.endpoint.post_recv(filter, memory.pieces(), user),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vl_recv_claimed(claim: Box<Claim>, memory: &Memory<'_>, user: u64) {
    // SAFETY: the glue's promises.
    unsafe {
        match memory.packer {
            Some(&packer) => claim.post_recv_packed(packer, user),
            None => claim.post_recv(memory.pieces(), user),
        }
    }
}

/// Says whether it has written an outcome. If there is room for a `claim`, the message is taken.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_probe(
    route: &Route,
    tag: u64,
    ignore: u64,
    into: *mut Outcome,
    claim: Option<&mut *mut Claim>,
) -> bool {
    // SAFETY: the glue's promises.
    let open = unsafe { endpoint::get() };
    let (filter, at_once) = (route.filter(open, tag, ignore), Some(Duration::ZERO));
    let found = match claim {
        None => open.endpoint.probe(filter, at_once).transpose(),
        Some(claim) => open.endpoint.claim(filter, at_once).transpose().map(|found| {
            found.map(|taken| (taken.status(), *claim = Box::into_raw(taken.into())).0)
        }),
    };
    // SAFETY: the glue has room for one.
    found.map(|found| unsafe { into.write(Outcome::new(0, &found)) }).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vl_cancel(user: u64) {
    // SAFETY: the glue's promises.
    unsafe { endpoint::get() }.endpoint.cancel(user);
}

/// `struct vl_polled`.
#[repr(C)]
struct Polled {
    ended: usize,
    left: usize,
}

/// `end` runs under the endpoint's lock. The outcomes that it refuses, and all failures, are left in `into`.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_poll(
    end: extern "C" fn(u64, u64, usize) -> bool,
    into: *mut Outcome,
) -> Polled {
    /// `VL_BATCH`.
    const BATCH: usize = 64;
    let mut left = 0;
    // SAFETY: the glue's promises, and it has room for a batch of outcomes.
    let ended = unsafe {
        endpoint::get().endpoint.poll_each(
            BATCH,
            Some(Duration::ZERO),
            #[inline(always)]
            |Completion { user, result, .. }| {
                if !result.as_ref().is_ok_and(|status| end(*user, status.tag, status.len)) {
                    into.add(left).write(Outcome::new(*user, result));
                    left += 1;
                }
            },
        )
    };
    Polled { ended, left }
}

/// Sends what waits to share a frame, and reports nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_flush() {
    // SAFETY: the glue's promises.
    unsafe { endpoint::get() }.endpoint.progress();
}
