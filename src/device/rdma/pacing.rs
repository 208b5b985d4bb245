//! Keeping a link's reads short while a conversation waits behind them.
//!
//! A frame waits for the reads ahead of it, since the peer's adapter answers those first. But short
//! reads move only while the program polls. So they begin only when it has taken a frame and then
//! sent a small message, all while reads were in flight.

use std::ops::Range;

use crate::device::SHORT_READ;
use crate::memory::Span;

/// The reads that are kept short after each such message, and how many may be in flight.
const SHORT_READS: u32 = 64;
const IN_FLIGHT: usize = 4;

/// Each method's `reads` are the link's reads in flight.
#[derive(Default)]
pub(super) struct Pacing {
    has_heard: bool,
    short_reads: u32,
    /// What the last read left of the piece that was registered for it.
    unread: Range<usize>,
}

impl Pacing {
    #[inline(always)]
    pub fn on_frame(&mut self, reads: usize) {
        if reads > 0 {
            self.has_heard = true;
        }
    }

    #[inline(always)]
    pub fn on_small_send(&mut self, reads: usize) {
        if reads > 0 && self.has_heard {
            self.short_reads = SHORT_READS;
        }
    }

    pub fn admits(&self, reads: usize) -> bool {
        self.short_reads == 0 || reads < IN_FLIGHT
    }

    /// How much of `into` lies in the piece that the last read began, if it starts there.
    pub fn rest_of_piece(&self, into: Span) -> Option<usize> {
        self.unread.contains(&into.start).then(|| self.unread.end - into.start)
    }

    /// The part of `piece` to read now. It is all of it if the rest would be registered again.
    pub fn cut(&mut self, piece: Span, stays_registered: bool, reads: usize) -> Span {
        let is_short = self.short_reads > 0 && stays_registered;
        let span = if is_short { piece.first(SHORT_READ) } else { piece };
        self.short_reads = self.short_reads.saturating_sub(1);
        self.has_heard &= reads > 0;
        self.unread = span.end()..piece.end();
        span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_reads_stay_within_the_piece_that_was_registered() {
        let mut pacing = Pacing::default();
        pacing.on_frame(1);
        pacing.on_small_send(1);
        let piece = Span { start: 4096, len: SHORT_READ + 5 };
        assert_eq!(pacing.cut(piece, false, 1).len, piece.len);
        let read = pacing.cut(piece, true, 1);
        assert_eq!(read.len, SHORT_READ);
        assert_eq!(pacing.rest_of_piece(Span { start: read.end(), len: 1 << 20 }), Some(5));
        assert_eq!(pacing.rest_of_piece(piece), None);
        assert!(pacing.admits(IN_FLIGHT - 1) && !pacing.admits(IN_FLIGHT));
    }
}
