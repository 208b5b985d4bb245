//! A received frame, lent in place.

use super::LinkId;
use super::rdma::Bounce;

/// Bytes that arrived in one bounce buffer. The buffer stays out of use until this is handed back.
#[derive(Debug)]
pub(crate) struct Frame {
    pub(super) link: LinkId,
    pub(super) buffer: Bounce,
    /// At most the buffer's size.
    pub(super) len: usize,
}

impl Frame {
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
