//! What one provider sends another, beside the program's messages.
//!
//! A control message is empty, and the low byte of its tag is its kind.

use verbline::{Envelope, Status};

/// The core's contexts, which keep the kinds of message apart.
pub const TAGGED: u32 = 0;
pub const UNTAGGED: u32 = 1;
pub const CONTROL: u32 = 2;

const CONFIRMATION: u64 = 0;
const WRITTEN: u64 = 2;

/// Sent behind a message, so that its end shows the message to have arrived.
pub fn confirmation() -> Envelope {
    Envelope::new(CONFIRMATION).context(CONTROL).synchronous()
}

/// Follows a write, with its length and its remote CQ data.
pub fn written(len: usize, data: u64) -> Envelope {
    Envelope::new((len as u64) << 8 | WRITTEN).context(CONTROL).data(data)
}

/// The length of the write that a control message follows. It is `None` for a confirmation, which
/// need only be received, and for a later release's kinds.
pub fn written_len(status: &Status) -> Option<usize> {
    (status.tag & 0xff == WRITTEN && status.data.is_some()).then_some((status.tag >> 8) as usize)
}
