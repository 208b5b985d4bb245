//! A received frame, lent in place.

use super::LinkId;
use super::rdma::Bounce;

/// Bytes that arrived in one bounce buffer. The buffer stays out of use until this is handed back.
#[derive(Debug)]
pub struct Frame {
    pub(super) link: LinkId,
    pub(super) buffer: Bounce,
    /// At most the buffer's size.
    pub(super) len: usize,
}

impl Frame {
    /// A frame of a device that has no bounce buffers.
    ///
    /// # Safety
    /// The [`FRAME_SIZE`](super::FRAME_SIZE) bytes at `start` are its alone, and outlive it. The
    /// first `len` of them are initialised.
    #[cfg(feature = "__testing")]
    pub unsafe fn in_place(link: LinkId, start: *mut u8, len: usize) -> Self {
        // SAFETY: the caller's promise.
        Self { link, buffer: unsafe { Bounce::unregistered(start) }, len }
    }

    #[inline]
    pub fn link(&self) -> LinkId {
        self.link
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: its work has completed and a `Frame` cannot be copied, so nothing writes the
        // buffer. A device that is dropped with a buffer outstanding leaks its mapping.
        unsafe { std::slice::from_raw_parts(self.buffer.start(), self.len) }
    }
}
