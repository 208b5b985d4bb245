//! Active messages, and what a handler may do.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use libc::iovec;

use crate::argument::{bytes, input, piece, pieces};
use crate::endpoint::Endpoint;
use crate::error::{Failure, Outcome, VERBLINE_OK, boundary};
use crate::peers::Peer;

/// What a handler is given, until it returns. Later versions may add fields at the end.
#[repr(C)]
pub struct ActiveMessage {
    /// Who sent it.
    pub source: Peer,
    /// The header, with no promise of alignment.
    pub header: *const c_void,
    /// The header's length.
    pub header_len: usize,
    /// The payload in one piece, with no promise of alignment.
    pub payload: *const c_void,
    /// The payload's length.
    pub payload_len: usize,
}

/// Handlers run one at a time, in each sender's order, on a thread that is in `verbline_poll`,
/// `verbline_probe`, `verbline_lookup` or `verbline_remove_peer`.
///
/// Those four calls and `verbline_close` fail inside a handler. It must return: no `longjmp`, and
/// no C++ exception.
pub type Handler =
    Option<unsafe extern "C" fn(argument: *mut c_void, message: *const ActiveMessage)>;

thread_local! {
    /// The message whose handler this thread is in, as C and as Rust see it.
    static RUNNING: Cell<Option<(*const ActiveMessage, *const c_void)>> = const { Cell::new(None) };
}

/// A wait inside a handler could wait for the handler itself.
#[inline]
pub(crate) fn forbid_in_handler() -> Outcome<()> {
    match RUNNING.get() {
        None => Ok(()),
        Some(_) => {
            Err(Failure::argument("a handler cannot poll, wait or close: do that after it returns"))
        }
    }
}

/// Has `handler` called with `argument` for each active message with this id, in place of any
/// earlier one. Messages that came before it are kept for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_set_handler(
    endpoint: *mut Endpoint,
    id: u32,
    handler: Handler,
    argument: *mut c_void,
) -> c_int {
    boundary(|| {
        // SAFETY: the header's promise.
        let endpoint = unsafe { input(endpoint, "endpoint") }?;
        let handler =
            handler.ok_or_else(|| Failure::argument("`handler` is null: pass a function"))?;
        let argument = argument as usize;
        endpoint.inner.set_handler(id, move |inner| {
            let message = ActiveMessage {
                source: inner.source().to_bits(),
                header: inner.header().as_ptr().cast(),
                header_len: inner.header().len(),
                payload: inner.payload().as_ptr().cast(),
                payload_len: inner.payload().len(),
            };
            RUNNING.set(Some((&raw const message, ptr::from_ref(inner).cast())));
            // SAFETY: the caller gave a function of this type, which returns.
            unsafe { handler(argument as *mut c_void, &raw const message) };
            RUNNING.set(None);
        });
        Ok(VERBLINE_OK)
    })
}

/// Starts to send a header and the payload in `iov`, each of any size, to the peer's handler with
/// this id. It completes like `verbline_post_send`, and keeps the header's memory as long.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_post_active(
    endpoint: *mut Endpoint,
    to: Peer,
    id: u32,
    header: *const c_void,
    header_len: usize,
    iov: *const iovec,
    count: usize,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the header's promise, and the caller keeps the memory until the completion.
    boundary(|| unsafe {
        let endpoint = input(endpoint, "endpoint")?;
        let (header, payload) = (piece(header, header_len, "header")?, pieces(iov, count)?);
        endpoint.inner.post_active(endpoint.peer(to)?, id, &[header], payload, user as u64);
        Ok(VERBLINE_OK)
    })
}

/// From the handler of `message`, sends an active message back. This copies the header and the
/// payload, never blocks and has no completion. If the sender has gone, the reply is dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_reply(
    message: *const ActiveMessage,
    id: u32,
    header: *const c_void,
    header_len: usize,
    payload: *const c_void,
    payload_len: usize,
) -> c_int {
    boundary(|| {
        let Some((_, inner)) = RUNNING.get().filter(|&(running, _)| running == message) else {
            return Err(Failure::argument(
                "`message` is not the one being handled: reply inside its handler, or use `verbline_post_active`",
            ));
        };
        // SAFETY: the header's promise, and the message lives while its handler runs.
        unsafe {
            let inner = &*inner.cast::<verbline::ActiveMessage<'_>>();
            inner.reply(
                id,
                bytes(header, header_len, "header")?,
                bytes(payload, payload_len, "payload")?,
            );
        }
        Ok(VERBLINE_OK)
    })
}
