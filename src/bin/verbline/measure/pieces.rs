//! Buffers of one size as the library's raw layer takes them, each cut into the same number of pieces.

use std::slice;

use anyhow::Result;
use verbline::Endpoint;
use verbline::raw::IoVec;

use super::buffers::Buffer;

pub struct Buffers {
    pub size: usize,
    pub starts: Vec<*mut u8>,
    pieces: Vec<IoVec>,
    pub per_buffer: usize,
    pub owner: Box<dyn Send>,
}

// SAFETY: the pointers lead only into `owner`, which moves with them.
unsafe impl Send for Buffers {}

impl Buffers {
    pub fn new<B: Buffer>(
        endpoint: &Endpoint,
        count: usize,
        size: usize,
        cuts: usize,
    ) -> Result<Self> {
        let mut buffers = B::allocate(endpoint, count, size)?;
        let starts: Vec<_> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr()).collect();
        let per_buffer = cuts.min(size).max(1);
        let edge = move |piece: usize| piece * size / per_buffer;
        // Backwards, so that the library cannot join neighbours. Both ends do it, so each byte
        // still arrives at the offset that it left.
        let cut = |&start: &*mut u8| {
            (0..per_buffer).rev().map(move |piece| IoVec {
                base: start.wrapping_add(edge(piece)),
                len: edge(piece + 1) - edge(piece),
            })
        };
        let pieces = starts.iter().flat_map(cut).collect();
        Ok(Self { size, starts, pieces, per_buffer, owner: Box::new(buffers) })
    }

    #[inline(always)]
    pub fn pieces(&self, index: usize) -> &[IoVec] {
        &self.pieces[index * self.per_buffer..][..self.per_buffer]
    }

    /// # Safety
    /// No operation that uses this buffer is posted.
    pub unsafe fn bytes(&mut self, index: usize) -> &mut [u8] {
        // SAFETY: `owner` holds that many bytes there, and the caller vouches that they are ours.
        unsafe { slice::from_raw_parts_mut(self.starts[index], self.size) }
    }
}
