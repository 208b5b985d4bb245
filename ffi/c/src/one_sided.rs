//! Puts, gets, atomics and flushes on a peer's region.

use std::ffi::{c_int, c_void};

use libc::iovec;
use verbline::Atomic;

use crate::argument::{bytes, flags, input, inputs, pieces};
use crate::endpoint::Endpoint;
use crate::error::{Outcome, VERBLINE_OK, boundary};
use crate::messages::Envelope;
use crate::peers::Peer;
use crate::regions::Key;

/// In a target: a put completes only once it has reached the peer.
pub const VERBLINE_DELIVERED: u32 = 4;
/// The most pages that a target may list.
pub const VERBLINE_MAX_PAGES: usize = 1048576;
const _: () = assert!(VERBLINE_MAX_PAGES <= verbline::Target::MAX_PAGES);

/// Where a one-sided operation goes. It may grow as an envelope does.
#[repr(C)]
pub struct Target {
    /// The region's key.
    pub key: *const Key,
    /// Where in the region the bytes start, or page 0 does.
    pub offset: usize,
    /// For a put or a get, the numbers of the pages that the bytes lie in, in their order.
    pub pages: *const usize,
    /// How many pages there are. With a `page_size` of 0 too, the bytes are contiguous.
    pub page_count: usize,
    /// The bytes in a page, and from one's start to the next's.
    pub page_size: usize,
    /// Null, or a message to follow a put. The peer can receive it only once the bytes are in place,
    /// and those of every put since the previous notice. It cannot be synchronous.
    pub notice: *const Envelope,
    /// That message's bytes.
    pub payload: *const c_void,
    /// Their number.
    pub payload_len: usize,
    /// 0 or VERBLINE_DELIVERED.
    pub flags: u32,
}

/// # Safety
/// The header's promise.
unsafe fn convert<'a>(target: *const Target) -> Outcome<verbline::Target<'a>> {
    // SAFETY: the caller's promise is the same one.
    unsafe {
        let Target {
            key, offset, pages, page_count, page_size, notice, payload, payload_len, ..
        } = *input(target, "target")?;
        let mut converted = input(key, "key")?.0.at(offset);
        if flags((*target).flags, VERBLINE_DELIVERED)? != 0 {
            converted = converted.delivered();
        }
        if (page_count, page_size) != (0, 0) {
            converted = converted.pages(page_size, inputs(pages, page_count, "pages")?);
        }
        if !notice.is_null() {
            converted = converted.notify(input(notice, "notice")?.convert()?);
        }
        Ok(converted.payload(bytes(payload, payload_len, "payload")?))
    }
}

/// Starts to write the `count` pieces of `iov`, back to back, to `target` in a region of `peer`.
///
/// After VERBLINE_OK, `verbline_poll` gives one completion with `user`. Until then the pieces'
/// memory must not change. The list, the target and all that it points to are copied.
///
/// One-sided operations to one peer complete in the order of their calls, and puts land in that
/// order. One that its key does not allow, or whose pieces are not as long as its pages together,
/// completes with an error and has sent nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_post_put(
    endpoint: *mut Endpoint,
    peer: Peer,
    target: *const Target,
    iov: *const iovec,
    count: usize,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the header's promise, and the caller keeps the memory until the completion.
    boundary(|| unsafe {
        let (endpoint, target) = (input(endpoint, "endpoint")?, convert(target)?);
        endpoint.inner.post_put(endpoint.peer(peer)?, target, pieces(iov, count)?, user as u64);
        Ok(VERBLINE_OK)
    })
}

/// Starts to fill the `count` pieces of `iov` from `target`, like `verbline_post_put`. Until the
/// completion nobody else may read or write their memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_post_get(
    endpoint: *mut Endpoint,
    peer: Peer,
    target: *const Target,
    iov: *const iovec,
    count: usize,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the header's promise, and the caller keeps the memory until the completion.
    boundary(|| unsafe {
        let (endpoint, target) = (input(endpoint, "endpoint")?, convert(target)?);
        endpoint.inner.post_get(endpoint.peer(peer)?, target, pieces(iov, count)?, user as u64);
        Ok(VERBLINE_OK)
    })
}

/// # Safety
/// The header's promise.
unsafe fn post_atomic(
    endpoint: *mut Endpoint,
    (peer, target): (Peer, *const Target),
    atomic: Atomic,
    user: *mut c_void,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise is the same one.
        let (endpoint, target) = unsafe { (input(endpoint, "endpoint")?, convert(target)?) };
        endpoint.inner.post_atomic(endpoint.peer(peer)?, target, atomic, user as u64);
        Ok(VERBLINE_OK)
    })
}

/// Starts to add `value` to the aligned 64-bit word at `target`. The completion's `status.data` is
/// the word's earlier value.
///
/// It is atomic against every other Verbline atomic on that word, and not against the owner's own
/// loads and stores. The owner passes `verbline_self`'s handle instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_post_fetch_add(
    endpoint: *mut Endpoint,
    peer: Peer,
    target: *const Target,
    value: u64,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the header's promise.
    unsafe { post_atomic(endpoint, (peer, target), Atomic::FetchAdd(value), user) }
}

/// Starts to store `value` in that word if it equals `expected`, like `verbline_post_fetch_add`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_post_compare_swap(
    endpoint: *mut Endpoint,
    peer: Peer,
    target: *const Target,
    expected: u64,
    value: u64,
    user: *mut c_void,
) -> c_int {
    let atomic = Atomic::CompareSwap { expected, new: value };
    // SAFETY: the header's promise.
    unsafe { post_atomic(endpoint, (peer, target), atomic, user) }
}

/// Gives a completion with `user` once every earlier one-sided operation to `peer` has ended, and
/// every put has reached it, ahead of anything that is sent later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_post_flush(
    endpoint: *mut Endpoint,
    peer: Peer,
    user: *mut c_void,
) -> c_int {
    boundary(|| {
        // SAFETY: the header's promise.
        let endpoint = unsafe { input(endpoint, "endpoint") }?;
        endpoint.inner.post_flush(endpoint.peer(peer)?, user as u64);
        Ok(VERBLINE_OK)
    })
}
