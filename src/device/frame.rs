//! A received frame, lent in place.

use super::rdma::{Bounce, NicId};

/// Bytes that arrived in one bounce buffer. The buffer stays out of use until this is handed back.
#[derive(Debug)]
pub(crate) struct Frame {
    pub(super) nic: NicId,
    pub(super) buffer: Bounce,
    /// At most the buffer's size.
    pub(super) len: usize,
}

impl Frame {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: its work has completed and a `Frame` cannot be copied, so nothing writes the
        // buffer. Its mapping lasts as long as the device, and the protocol that owns the device
        // keeps no frame between calls.
        unsafe { std::slice::from_raw_parts(self.buffer.start(), self.len) }
    }
}
