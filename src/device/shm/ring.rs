//! The frames of one link: each side writes its own segment, and maps the other's read-only.
//!
//! A segment is a few words of state, a ring of cells, some buffers and the pipe. Each frame takes one cell.
//! A short frame lies in the cell itself, so that it costs the receiver one cache miss. A longer
//! one lies in a buffer that the cell names. A credit stands for a cell and a buffer, so neither
//! runs out.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::segment::{Segment, Writers};
use crate::device::{HEADROOM, LOCAL_FRAME_SIZE, PACKET};
use crate::error::DeviceError;
use crate::memory::copy_longer;
use crate::sync::atomic::{AtomicU64, compiler_fence, fence};

/// The most credits that a link may grant.
pub(super) const MAX_LIMIT: u16 = CELLS as u16 - 1;
/// The longest frame that lies in its cell.
pub(super) const INLINE_SIZE: usize = CELL - STAMP;
/// How far frames are filled.
pub(super) const FULL: usize = LOCAL_FRAME_SIZE - HEADROOM;

/// Credits come back when half are used, so a burst of 64 frames never waits for them.
const CELLS: usize = 128;
const LINE: usize = 64;
const CELL: usize = 2 * LINE;
/// A cell starts with the frame's number (32 bits), its buffer (16) and its length (16).
const STAMP: usize = 8;
/// Buffers that are used before the peer is asked which have come free, which costs a cache miss.
const WARM_BUFFERS: usize = 4;

/// Random, and zero once the link is closed. Memory that was exposed is valid while it stands.
const GENERATION: usize = 0;
/// Whether this side polls the peer's ring, so that the peer need not ring the bell.
const WATCHING: usize = 8;
/// Whether this side may read the peer's ordinary memory.
const READS: usize = 16;
/// The frames that this side has taken. It changes often, so it has its cache lines to itself.
const TAKEN: usize = CELL;
const FIRST_CELL: usize = 2 * CELL;
const FIRST_BUFFER: usize = FIRST_CELL + CELLS * CELL;
/// The pipe's bytes. Its two counts follow them, and the request lies in the second line of the state.
pub(super) const PIPE: usize = (FIRST_BUFFER + CELLS * LOCAL_FRAME_SIZE).next_multiple_of(PACKET);
pub(super) const PIPE_SIZE: usize = 64 * PACKET;
const SIZE: usize = PIPE + PIPE_SIZE + 2 * CELL;

#[inline(always)]
fn cell(number: u32) -> usize {
    FIRST_CELL + number as usize % CELLS * CELL
}

#[inline(always)]
fn buffer(index: u8) -> usize {
    FIRST_BUFFER + usize::from(index) % CELLS * LOCAL_FRAME_SIZE
}

#[inline(always)]
fn stamp(number: u32, buffer: u8, len: usize) -> u64 {
    u64::from(number) | u64::from(buffer) << 32 | (len as u64) << 48
}

/// Our segment.
pub struct Outbound {
    pub(super) segment: Segment<SIZE>,
    /// The next frame's number.
    next: u32,
    last_len: usize,
    /// The buffer that the next frame is built in. A short frame leaves it free.
    current: Option<u8>,
    /// Last in, first out, so that a quiet link touches few pages.
    free: Vec<u8>,
    /// Buffers that the peer may be reading, each with its frame's number.
    lent: VecDeque<(u32, u8)>,
}

/// The peer's segment. Nothing in it is trusted.
pub struct Inbound {
    pub(super) segment: Segment<SIZE>,
    /// The next frame's number.
    next: u32,
}

/// Where an [`Inbound`]'s next frame will be stamped, so that a poll need not look its link up.
#[derive(Clone, Copy)]
pub struct NextCell {
    word: *const AtomicU64,
    number: u32,
}

// SAFETY: it only loads an atomic.
unsafe impl Send for NextCell {}

impl NextCell {
    /// The frame's stamp, if that has come.
    ///
    /// # Safety
    /// The ring is still mapped.
    #[inline(always)]
    pub unsafe fn peek(self) -> Option<u64> {
        // SAFETY: the caller's promise.
        Some(acquire(unsafe { &*self.word })).filter(|&stamp| stamp as u32 == self.number)
    }
}

/// An acquiring load, in the form that read-only memory allows.
#[inline(always)]
fn acquire(word: &AtomicU64) -> u64 {
    let value = word.load(Relaxed);
    fence(Acquire);
    value
}

/// The peer's segment holds what no sender writes.
pub struct Corrupt;

impl Outbound {
    pub fn create(generation: u64) -> Result<(Self, OwnedFd), DeviceError> {
        let (segment, file) = Segment::create(Writers::Creator)?;
        segment.word(GENERATION).store(generation, Relaxed);
        let (free, lent) = (Vec::with_capacity(CELLS), VecDeque::with_capacity(CELLS));
        Ok((Self { segment, next: 1, last_len: 0, current: None, free, lent }, file))
    }

    /// Where this process has the generation.
    pub fn generation_address(&self) -> u64 {
        self.segment.bytes(GENERATION, 8).addr() as u64
    }

    pub fn set_watching(&self, watching: bool) {
        self.segment.word(WATCHING).store(watching.into(), Relaxed);
    }

    pub fn set_reads(&self, reads: bool) {
        self.segment.word(READS).store(reads.into(), Release);
    }

    /// The [`LOCAL_FRAME_SIZE`] bytes to build the next frame in, which the peer is not reading. Fails if
    /// the peer has granted credits for frames that it has not taken.
    #[inline(always)]
    pub fn open(&mut self, inbound: &Inbound) -> Result<*mut u8, Corrupt> {
        let index = match self.current {
            Some(index) => index,
            None => self.next_buffer(inbound)?,
        };
        Ok(self.segment.bytes(buffer(index), LOCAL_FRAME_SIZE))
    }

    fn next_buffer(&mut self, inbound: &Inbound) -> Result<u8, Corrupt> {
        if self.free.is_empty() && self.lent.len() >= WARM_BUFFERS {
            let unread = self.unread(inbound);
            while let Some(&(number, index)) = self.lent.front()
                && self.next.wrapping_sub(number) > unread
            {
                self.lent.pop_front();
                self.free.push(index);
            }
        }
        let unused = (self.lent.len() < CELLS).then_some(self.lent.len() as u8);
        self.current = self.free.pop().or(unused);
        self.current.ok_or(Corrupt)
    }

    /// Starts to take the next cell out of the peer's cache, ahead of the frame that it will hold.
    /// That is taken to be as long as the peer's frame with this `stamp`.
    #[inline(always)]
    pub fn prepare_cell(&self, stamp: u64) {
        self.segment.prefetch_for_writing(cell(self.next));
        if (LINE - STAMP + 1..=INLINE_SIZE).contains(&((stamp >> 48) as usize)) {
            self.segment.prefetch_for_writing(cell(self.next) + LINE);
        }
    }

    /// Does the same for the next buffer, if the last frame took one, and as far as that reached.
    #[inline(never)]
    pub fn prepare_buffer(&mut self, inbound: &Inbound) {
        if self.current.is_none()
            && let Ok(index) = self.next_buffer(inbound)
        {
            let lines = (0..self.last_len).step_by(LINE);
            lines.for_each(|line| self.segment.prefetch_for_writing(buffer(index) + line));
        }
    }

    /// How many of our frames the peer says that it has not taken.
    pub fn unread(&self, inbound: &Inbound) -> u32 {
        self.next.wrapping_sub(1).wrapping_sub(inbound.load(TAKEN) as u32)
    }

    /// Hands the peer the first `len` bytes of the open frame.
    #[inline]
    pub fn publish(&mut self, len: usize) {
        let (number, index) = (self.next, self.current.expect("a frame is open"));
        if len <= INLINE_SIZE {
            let from = self.segment.bytes(buffer(index), INLINE_SIZE);
            // SAFETY: both ranges lie in the segment and apart, and nobody else writes it.
            unsafe {
                copy_inline(from, self.segment.bytes(cell(number) + STAMP, INLINE_SIZE), len)
            };
        } else {
            self.lent.push_back((number, index));
            (self.current, self.last_len) = (None, len);
        }
        self.segment.word(cell(number)).store(stamp(number, index, len), Release);
        self.next = number.wrapping_add(1);
    }

    /// Has `fill` build a frame of `len` bytes where the peer will read it, and hands that over.
    #[inline(always)]
    pub fn send(
        &mut self,
        len: usize,
        inbound: &Inbound,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Corrupt> {
        // SAFETY: the bytes lie in the segment, which nobody else can write, and the peer reads them
        // only once they are stamped.
        let bytes = |start: *mut u8| unsafe { std::slice::from_raw_parts_mut(start, len) };
        if len <= INLINE_SIZE {
            let (number, cell) = (self.next, self.segment.bytes(cell(self.next), CELL));
            fill(bytes(cell.wrapping_add(STAMP)));
            // SAFETY: a cell starts with an aligned word, which is only ever used as an atomic.
            unsafe { AtomicU64::from_ptr(cell.cast()) }.store(stamp(number, 0, len), Release);
            self.next = number.wrapping_add(1);
        } else {
            assert!(len <= LOCAL_FRAME_SIZE);
            fill(bytes(self.open(inbound)?));
            self.publish(len);
        }
        Ok(())
    }
}

/// Whoever reads our memory looks at the generation afterwards, and then drops what it read.
impl Drop for Outbound {
    fn drop(&mut self) {
        self.segment.word(GENERATION).store(0, Relaxed);
        fence(SeqCst);
    }
}

impl Inbound {
    pub fn attach(file: OwnedFd) -> Result<Option<Self>, DeviceError> {
        Ok(Segment::attach(file, Writers::Creator)?.map(|segment| Self { segment, next: 1 }))
    }

    #[inline(always)]
    pub(super) fn load(&self, offset: usize) -> u64 {
        acquire(self.segment.word(offset))
    }

    #[inline(always)]
    pub fn generation(&self) -> u64 {
        self.load(GENERATION)
    }

    #[inline(always)]
    pub fn is_watching(&self) -> bool {
        self.segment.word(WATCHING).load(Relaxed) != 0
    }

    pub fn reads(&self) -> bool {
        self.load(READS) != 0
    }

    #[inline(always)]
    pub fn next_cell(&self) -> NextCell {
        NextCell { word: self.segment.word(cell(self.next)), number: self.next }
    }

    /// The stamp of the next frame, if that has come.
    pub fn peek(&self) -> Option<u64> {
        // SAFETY: `self` keeps the ring mapped.
        unsafe { self.next_cell().peek() }
    }

    /// Checks that the next cell is unused, or holds the next frame or the one of a lap ago.
    pub fn check(&self) -> Result<(), Corrupt> {
        let (next, stamp) = (self.next, self.load(cell(self.next)));
        let behind = next.wrapping_sub(stamp as u32) as usize;
        let unused = stamp == 0 && next as usize <= CELLS;
        if unused || behind == 0 || behind == CELLS { Ok(()) } else { Err(Corrupt) }
    }

    /// A full frame is often a piece of a longer message. Starts to fetch the next, if that has come.
    #[inline(never)]
    fn prepare_next(&self, len: usize) {
        let number = self.next.wrapping_add(1);
        let stamp = (len == FULL).then(|| self.load(cell(number)));
        if let Some(stamp) = stamp.filter(|&stamp| stamp as u32 == number) {
            let lines = (0..FULL.min((stamp >> 48) as usize)).step_by(LINE);
            lines.for_each(|line| self.segment.prefetch(buffer((stamp >> 32) as u8) + line));
            self.segment.prefetch(cell(number.wrapping_add(1)));
        }
    }

    /// Copies out the frame that [`Inbound::peek`] found, so that it cannot change while it is
    /// checked, and returns its length.
    ///
    /// # Safety
    /// `into` is valid for writing [`LOCAL_FRAME_SIZE`] bytes.
    #[inline(always)]
    pub unsafe fn take(
        &mut self,
        stamp: u64,
        into: *mut u8,
        outbound: &Outbound,
    ) -> Result<usize, Corrupt> {
        let (number, len) = (self.next, (stamp >> 48) as usize);
        // SAFETY: each source lies in the segment. A peer that writes it meanwhile only garbles
        // the copy, and the fence keeps the compiler from reading the source again later.
        unsafe {
            if len <= INLINE_SIZE {
                copy_inline(self.segment.bytes(cell(self.next) + STAMP, INLINE_SIZE), into, len);
            } else if len <= LOCAL_FRAME_SIZE {
                copy_longer(self.segment.bytes(buffer((stamp >> 32) as u8), len), into, len);
                self.prepare_next(len);
            } else {
                return Err(Corrupt);
            }
        }
        compiler_fence(SeqCst);
        self.next = number.wrapping_add(1);
        outbound.segment.word(TAKEN).store(number.into(), Release);
        Ok(len)
    }
}

/// Copies at least `len` bytes with no call, and touches a cell's second line only if it must.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`] of [`INLINE_SIZE`] bytes.
#[inline(always)]
unsafe fn copy_inline(from: *const u8, to: *mut u8, len: usize) {
    const FIRST: usize = LINE - STAMP;
    // SAFETY: both copies stay within the bytes that the caller vouches for.
    unsafe {
        if len > FIRST {
            ptr::copy_nonoverlapping(from.add(FIRST), to.add(FIRST), INLINE_SIZE - FIRST);
        }
        ptr::copy_nonoverlapping(from, to, FIRST);
    }
}
