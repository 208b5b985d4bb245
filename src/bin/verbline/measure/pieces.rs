//! Buffers of one size as the library's raw layer takes them, each cut into the same number of pieces.

use std::ops::Range;
use std::{mem, slice};

use anyhow::Result;
use verbline::Endpoint;
use verbline::raw::IoVec;

use super::buffers::Buffer;
use crate::station::Station;

/// The pieces of a buffer, in the order in which they travel. It is backwards, so that the library
/// cannot join neighbours. Both ends keep to it, so each byte arrives at the offset that it left.
pub fn cuts(size: usize, count: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let count = count.min(size).max(1);
    (0..count).rev().map(move |piece| piece * size / count..(piece + 1) * size / count)
}

pub struct Buffers {
    pub size: usize,
    pub starts: Vec<*mut u8>,
    pieces: Vec<IoVec>,
    pub per_buffer: usize,
    owner: Box<dyn Send>,
}

// SAFETY: the pointers lead only into `owner`, which moves with them.
unsafe impl Send for Buffers {}

impl Buffers {
    pub fn new<B: Buffer>(
        endpoint: &Endpoint,
        count: usize,
        size: usize,
        pieces: usize,
    ) -> Result<Self> {
        let mut buffers = B::allocate(endpoint, count, size)?;
        let starts: Vec<_> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr()).collect();
        let per_buffer = cuts(size, pieces).len();
        let cut = |&start: &*mut u8| {
            cuts(size, pieces)
                .map(move |cut| IoVec { base: start.wrapping_add(cut.start), len: cut.len() })
        };
        let pieces = starts.iter().flat_map(cut).collect();
        Ok(Self { size, starts, pieces, per_buffer, owner: Box::new(buffers) })
    }

    #[inline(always)]
    pub fn pieces(&self, index: usize) -> &[IoVec] {
        &self.pieces[index * self.per_buffer..][..self.per_buffer]
    }

    /// Keeps the memory until the endpoint has closed, since operations on it may still be posted.
    pub fn leave_to(&mut self, station: &Station) {
        station.adopt(mem::replace(&mut self.owner, Box::new(())));
    }

    /// # Safety
    /// No operation that uses this buffer is posted.
    pub unsafe fn bytes(&mut self, index: usize) -> &mut [u8] {
        // SAFETY: `owner` holds that many bytes there, and the caller vouches that they are ours.
        unsafe { slice::from_raw_parts_mut(self.starts[index], self.size) }
    }
}
