//! The core's contexts, which keep the kinds of message apart.

use verbline::Envelope;

pub const TAGGED: u32 = 0;
pub const UNTAGGED: u32 = 1;
pub const WRITTEN: u32 = 2;

/// The empty message that follows a write, with its length and its remote CQ data.
pub fn written(len: usize, data: u64) -> Envelope {
    Envelope::new(len as u64).context(WRITTEN).data(data)
}
