//! One page on which every local peer says that its ring has news, so that a poll need not look
//! at the rings of idle peers.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::segment::{Segment, Writers};
use crate::error::DeviceError;

/// Links whose numbers differ by this share a bit.
pub(super) const BITS: usize = 64 * 64;

/// One bit for each of the words that has a bit set.
const SUMMARY: usize = 0;
/// Whether the owner wants a wake-up at the next ring.
const ASLEEP: usize = 8;
const WORDS: usize = 128;

pub struct Bell(Segment<4096>);

impl Bell {
    pub fn create() -> Result<(Self, OwnedFd), DeviceError> {
        Segment::create(Writers::Everyone).map(|(segment, file)| (Self(segment), file))
    }

    pub fn attach(file: OwnedFd) -> Result<Option<Self>, DeviceError> {
        Ok(Segment::attach(file, Writers::Everyone)?.map(Self))
    }

    /// Returns whether the owner must be woken.
    pub fn ring(&self, number: usize) -> bool {
        let (word, bit) = (number % BITS / 64, number % 64);
        self.0.word(WORDS + 8 * word).fetch_or(1 << bit, SeqCst);
        self.0.word(SUMMARY).fetch_or(1 << word, SeqCst);
        self.take_sleeper()
    }

    /// Returns true to one caller for each [`Bell::fall_asleep`].
    pub fn take_sleeper(&self) -> bool {
        self.is_asleep() && self.0.word(ASLEEP).swap(0, SeqCst) != 0
    }

    pub fn fall_asleep(&self) {
        self.0.word(ASLEEP).store(1, SeqCst);
    }

    #[inline(always)]
    pub fn is_asleep(&self) -> bool {
        self.0.word(ASLEEP).load(SeqCst) != 0
    }

    #[inline(always)]
    pub fn has_rung(&self) -> bool {
        self.0.word(SUMMARY).load(Relaxed) != 0
    }

    /// Clears the bits that are set, and yields their numbers.
    pub fn answer(&self) -> impl Iterator<Item = usize> {
        ones(self.0.word(SUMMARY).swap(0, SeqCst)).flat_map(|word| {
            ones(self.0.word(WORDS + 8 * word).swap(0, SeqCst)).map(move |bit| 64 * word + bit)
        })
    }
}

fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    })
}
