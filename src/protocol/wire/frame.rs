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
    /// The frames that it has taken on this link, modulo [`COUNT_CYCLE`](crate::device::COUNT_CYCLE).
    pub taken: u16,
}

impl Header {
    pub const SIZE: usize = 4;

    #[inline(always)]
    pub fn write(self, frame: &mut [u8]) {
        let flags = u16::from(self.wants_credits) + 2 * u16::from(self.full) + (self.taken << 2);
        frame[..2].copy_from_slice(&self.credits.to_le_bytes());
        frame[2..Self::SIZE].copy_from_slice(&flags.to_le_bytes());
    }

    /// A frame's header as a word, which the compiler need not pack into an `Option` and unpack again.
    #[inline(always)]
    pub fn split(frame: &[u8]) -> Option<(u32, Records<'_>)> {
        let (&header, records) = frame.split_first_chunk()?;
        Some((u32::from_le_bytes(header), Records(records)))
    }

    #[inline(always)]
    pub fn of(word: u32) -> Self {
        Self {
            credits: word as u16,
            wants_credits: word & 1 << 16 != 0,
            full: word & 1 << 17 != 0,
            taken: (word >> 18) as u16,
        }
    }

    pub fn parse(frame: &[u8]) -> Result<(Self, Records<'_>), Violation> {
        let (word, records) = Self::split(frame).ok_or("a frame without a valid header")?;
        Ok((Self::of(word), records))
    }
}
