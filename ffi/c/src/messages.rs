//! Tagged and vectored sends and receives, probes and claims.

use std::ffi::{c_int, c_void};

use libc::iovec;

use crate::active::forbid_in_handler;
use crate::argument::{bytes, flags, input, output, pieces, timeout};
use crate::endpoint::Endpoint;
use crate::error::{Failure, Outcome, VERBLINE_OK, boundary};
use crate::peers::Peer;

/// In an envelope or a status: the message has a data word.
pub const VERBLINE_HAS_DATA: u32 = 1;
/// In an envelope: the send completes only once a receive has matched it.
pub const VERBLINE_SYNCHRONOUS: u32 = 2;
/// The longest message that `verbline_inject` takes.
pub const VERBLINE_INJECT_LIMIT: usize = 2048;
const _: () = assert!(VERBLINE_INJECT_LIMIT <= verbline::raw::INJECT_LIMIT);

/// The label on a message. Later versions may add fields at the end, read only if a flag says so.
#[repr(C)]
pub struct Envelope {
    /// What receives match.
    pub tag: u64,
    /// With VERBLINE_HAS_DATA, a word that takes no part in matching.
    pub data: u64,
    /// A separate space of tags, like an MPI communicator.
    pub context: u32,
    /// Any of VERBLINE_HAS_DATA and VERBLINE_SYNCHRONOUS.
    pub flags: u32,
}

/// Which messages a receive accepts. Of one sender's, it takes the first sent. It may grow as an
/// envelope does.
#[repr(C)]
pub struct Filter {
    /// The sender, or 0 for any.
    pub source: Peer,
    /// The tag.
    pub tag: u64,
    /// The bits of the tag that need not match.
    pub ignore: u64,
    /// The context.
    pub context: u32,
    /// 0.
    pub flags: u32,
}

/// The message that an operation sent, received or found.
#[derive(Default)]
#[repr(C)]
pub struct Status {
    /// Who sent it.
    pub source: Peer,
    /// Its tag.
    pub tag: u64,
    /// Its data word, or 0.
    pub data: u64,
    /// Its length in bytes, even if it was truncated.
    pub len: usize,
    /// Its context.
    pub context: u32,
    /// VERBLINE_HAS_DATA if it has a data word. Later versions may set other bits.
    pub flags: u32,
}

/// A message that `verbline_probe` has taken, so that no other receive can.
pub struct Claim(verbline::Claim);

impl Envelope {
    #[inline]
    pub(crate) fn convert(&self) -> Outcome<verbline::Envelope> {
        let flags = flags(self.flags, VERBLINE_HAS_DATA | VERBLINE_SYNCHRONOUS)?;
        let mut envelope = verbline::Envelope::new(self.tag).context(self.context);
        if flags & VERBLINE_HAS_DATA != 0 {
            envelope = envelope.data(self.data);
        }
        Ok(if flags & VERBLINE_SYNCHRONOUS != 0 { envelope.synchronous() } else { envelope })
    }
}

impl Filter {
    #[inline]
    fn convert(&self, endpoint: &Endpoint) -> Outcome<verbline::Filter> {
        flags(self.flags, 0)?;
        let filter = verbline::Filter::new(self.tag).ignore(self.ignore).context(self.context);
        Ok(if self.source == 0 { filter } else { filter.source(endpoint.peer(self.source)?) })
    }
}

impl From<verbline::Status> for Status {
    #[inline]
    fn from(status: verbline::Status) -> Self {
        Self {
            source: status.source.to_bits(),
            tag: status.tag,
            data: status.data.unwrap_or(0),
            len: status.len,
            context: status.context,
            flags: status.data.map_or(0, |_| VERBLINE_HAS_DATA),
        }
    }
}

/// Starts to send the `count` pieces of `iov` as one message. This never blocks.
///
/// After VERBLINE_OK, `verbline_poll` gives one completion with `user`. Until then the pieces'
/// memory must not change. The envelope and the list itself are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_post_send(
    endpoint: *mut Endpoint,
    to: Peer,
    envelope: *const Envelope,
    iov: *const iovec,
    count: usize,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the header's promise, and the caller keeps the memory until the completion.
    boundary(|| unsafe {
        let endpoint = input(endpoint, "endpoint")?;
        let envelope = input(envelope, "envelope")?.convert()?;
        endpoint.inner.post_send(endpoint.peer(to)?, envelope, pieces(iov, count)?, user as u64);
        Ok(VERBLINE_OK)
    })
}

/// Sends a small message that has no completion and cannot be synchronous. `data` is free at once.
///
/// Returns 1 if it is sent, or 0 if there is no credit or connection yet: poll, and call again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_inject(
    endpoint: *mut Endpoint,
    to: Peer,
    envelope: *const Envelope,
    data: *const c_void,
    len: usize,
) -> c_int {
    boundary(|| {
        // SAFETY: the header's promise.
        let (endpoint, envelope) =
            unsafe { (input(endpoint, "endpoint")?, input(envelope, "envelope")?) };
        if len > VERBLINE_INJECT_LIMIT || envelope.flags & VERBLINE_SYNCHRONOUS != 0 {
            return Err(Failure::argument(
                "an injected message cannot be synchronous or longer than VERBLINE_INJECT_LIMIT: use `verbline_post_send`",
            ));
        }
        // SAFETY: the header's promise.
        let data = unsafe { bytes(data, len, "data") }?;
        Ok(endpoint.inner.inject(endpoint.peer(to)?, envelope.convert()?, data)?.into())
    })
}

/// Starts to receive one message into the `count` pieces of `iov`, each filled in turn. A longer
/// message fills them and completes with VERBLINE_ERROR_TRUNCATED.
///
/// After VERBLINE_OK, `verbline_poll` gives one completion with `user`. Until then nobody else may
/// read or write the pieces' memory. The filter and the list itself are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_post_recv(
    endpoint: *mut Endpoint,
    filter: *const Filter,
    iov: *const iovec,
    count: usize,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the header's promise, and the caller keeps the memory until the completion.
    boundary(|| unsafe {
        let endpoint = input(endpoint, "endpoint")?;
        let filter = input(filter, "filter")?.convert(endpoint)?;
        endpoint.inner.post_recv(filter, pieces(iov, count)?, user as u64);
        Ok(VERBLINE_OK)
    })
}

/// Cancels one receive that was posted with `user` and that no message has matched.
///
/// Returns 1 if there was one, which completes with VERBLINE_ERROR_CANCELLED, or else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_cancel(endpoint: *mut Endpoint, user: *mut c_void) -> c_int {
    // SAFETY: the header's promise.
    boundary(|| Ok(unsafe { input(endpoint, "endpoint") }?.inner.cancel(user as u64).into()))
}

/// Describes the message that a receive with `filter` would get. It waits for one as
/// `verbline_poll` does, and returns 1 if there is one, or else 0.
///
/// If `claim` is null the message stays. If not, it is taken: pass `*claim` to
/// `verbline_post_claimed` before the endpoint is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_probe(
    endpoint: *mut Endpoint,
    filter: *const Filter,
    timeout_ms: c_int,
    status: *mut Status,
    claim: *mut *mut Claim,
) -> c_int {
    // SAFETY: the header's promise.
    boundary(|| unsafe {
        forbid_in_handler()?;
        let (endpoint, status) = (input(endpoint, "endpoint")?, output(status, "status")?);
        let (filter, timeout) = (input(filter, "filter")?.convert(endpoint)?, timeout(timeout_ms)?);
        let found = if claim.is_null() {
            endpoint.inner.probe(filter, timeout)?
        } else {
            let claim = output(claim, "claim")?.write(std::ptr::null_mut());
            endpoint.inner.claim(filter, timeout)?.map(|taken| {
                let status = taken.status();
                *claim = Box::into_raw(Box::new(Claim(taken)));
                status
            })
        };
        Ok(found.map(|found| status.write(found.into())).is_some().into())
    })
}

/// Starts to receive a claimed message, like `verbline_post_recv`. VERBLINE_OK frees the claim.
/// To discard the message, give no pieces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_post_claimed(
    claim: *mut Claim,
    iov: *const iovec,
    count: usize,
    user: *mut c_void,
) -> c_int {
    // SAFETY: as for `verbline_post_recv`. The box is `verbline_probe`'s, and is passed once.
    boundary(|| unsafe {
        input(claim, "claim")?;
        let pieces = pieces(iov, count)?;
        Box::from_raw(claim).0.post_recv(pieces, user as u64);
        Ok(VERBLINE_OK)
    })
}
