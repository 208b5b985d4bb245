//! The frames that a failed link may not have delivered, until the next link has sent them.
//!
//! Frames with records are numbered from zero, over all of a connection's links.

use std::collections::VecDeque;

use crate::protocol::wire::{Violation, for_repeating};

/// Where a record was sent: the number of its frame, and where it ends among that one's records.
#[derive(Clone, Copy)]
pub(in crate::protocol) struct Spot {
    pub frame: u64,
    pub(super) end: usize,
}

#[derive(Default, Hash)]
pub(super) struct Replay {
    /// The records of each.
    frames: VecDeque<Vec<u8>>,
    /// How many of the first the peer may have taken. The last link never got to the others.
    doubtful: usize,
}

impl Replay {
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// Takes the frames that a link has left unacknowledged.
    pub fn take_back(&mut self, frames: Vec<Vec<u8>>) {
        let frames = frames.into_iter().map(for_repeating).filter(|records| !records.is_empty());
        for records in frames.rev() {
            self.frames.push_front(records);
            self.doubtful += 1;
        }
    }

    /// Drops those that the peer has, which is `taken` of all the `sent`.
    pub fn start_at(&mut self, taken: u64, sent: u64) -> Result<(), Violation> {
        let lost = sent.checked_sub(taken).ok_or("a count of more frames than were sent")?;
        let arrived = (std::mem::take(&mut self.doubtful) as u64).checked_sub(lost);
        self.frames
            .drain(..arrived.ok_or("a count of fewer frames than it had acknowledged")? as usize);
        Ok(())
    }

    /// Cuts a record of `len` bytes out, where the first frame has the number `first`. Later ones must
    /// be cut before earlier ones.
    pub fn withdraw(&mut self, spot: Spot, len: usize, first: u64) {
        let index = (spot.frame - first) as usize;
        self.frames[index].drain(spot.end - len..spot.end);
        if self.frames[index].is_empty() {
            self.frames.remove(index);
        }
    }

    pub fn pop(&mut self) -> Option<Vec<u8>> {
        self.frames.pop_front()
    }
}
