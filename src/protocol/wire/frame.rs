//! A frame: one header, then records back to back.

use super::{Records, Violation};

/// The first four bytes of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Receive buffers that the frame's sender has posted since it last said so.
    pub credits: u16,
    /// The frame took its sender's last credit for data.
    pub wants_credits: bool,
    /// The frame's sender has no room for unexpected payload.
    pub full: bool,
}

impl Header {
    pub const SIZE: usize = 4;

    #[inline(always)]
    pub fn write(self, frame: &mut [u8]) {
        let flags = u16::from(self.wants_credits) + 2 * u16::from(self.full);
        frame[..2].copy_from_slice(&self.credits.to_le_bytes());
        frame[2..Self::SIZE].copy_from_slice(&flags.to_le_bytes());
    }

    #[inline]
    pub fn parse(frame: &[u8]) -> Result<(Self, Records<'_>), Violation> {
        let invalid = "a frame without a valid header";
        let (&header, records) = frame.split_first_chunk().ok_or(invalid)?;
        let word @ ..0x4_0000 = u32::from_le_bytes(header) else { return Err(invalid) };
        let header = Self {
            credits: word as u16,
            wants_credits: word & 1 << 16 != 0,
            full: word >> 17 != 0,
        };
        Ok((header, Records(records)))
    }
}
