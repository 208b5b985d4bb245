//! A frame: one header, then records back to back.

use super::{Records, Violation};

/// The first four bytes of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    /// Receive buffers that the frame's sender has posted since it last said so.
    pub credits: u16,
    /// The frame took its sender's last credit for data.
    pub hungry: bool,
    /// The frame's sender has no room for unexpected payload.
    pub full: bool,
}

impl Header {
    pub const SIZE: usize = 4;

    #[inline(always)]
    pub fn write(self, frame: &mut [u8]) {
        let [low, high] = self.credits.to_le_bytes();
        frame[..Self::SIZE].copy_from_slice(&[
            low,
            high,
            u8::from(self.hungry) | u8::from(self.full) << 1,
            0,
        ]);
    }

    #[inline]
    pub fn parse(frame: &[u8]) -> Result<(Self, Records<'_>), Violation> {
        let Some((&[low, high, flags @ 0..4, 0], records)) = frame.split_first_chunk() else {
            return Err("a frame without a valid header");
        };
        let header = Self {
            credits: u16::from_le_bytes([low, high]),
            hungry: flags & 1 != 0,
            full: flags & 2 != 0,
        };
        Ok((header, Records(records)))
    }
}
