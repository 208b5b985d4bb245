//! A message whose bytes only the caller can find.

use std::ffi::c_void;

/// Stands for memory that is too finely cut for an IOV list, as an MPI datatype can be. The endpoint
/// has it copy a frame's worth at a time, so the message is never copied whole.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Packer {
    /// For a send, fills the `len` bytes at `piece` with the message's from `position` on. For a
    /// receive, reads them and puts them in place. Pieces mostly come in order, and may come again.
    ///
    /// It runs on any thread, with the endpoint locked. If it calls the endpoint it never returns.
    pub copy:
        unsafe extern "C" fn(context: *mut c_void, position: usize, piece: *mut u8, len: usize),
    /// Passed to `copy`.
    pub context: *mut c_void,
    /// The message's length, or a receive's room.
    pub len: usize,
}

impl Packer {
    /// Has as much of `piece` copied as the message has from `position` on, and returns that length.
    ///
    /// # Safety
    /// `copy` may be called with `context`, and may use `piece` as its direction requires.
    pub(super) unsafe fn copy_piece(&self, position: usize, piece: *mut [u8]) -> usize {
        let len = piece.len().min(self.len - position);
        if len > 0 {
            // SAFETY: the caller's promise, and the bytes lie within the message.
            unsafe { (self.copy)(self.context, position, piece.cast(), len) }
        }
        len
    }
}
