//! The pipe, through which a sender copies exposed bytes while its receiver copies them out.
//! `tests/loom` compiles this file too.
//!
//! Each side writes only its own segment. The receiver has one request at a time, and each count is
//! stored beside that request's number. So a new request empties the pipe, and whatever the sender
//! still does for an old one is ignored. That includes a request which it read half old, half new.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::ring::{Inbound, Outbound, PIPE, PIPE_SIZE};
use crate::device::Remote;

/// The receiver's words: how many bytes it still wants from the start, and of what.
const WANTED: usize = 64;
const ADDRESS: usize = 72;
/// The exposure's key, and above it whether the receiver cannot read the bytes by itself.
const KEY: usize = 80;
/// The bytes that the receiver has copied out, and that the sender has copied in.
const DRAINED: usize = PIPE + PIPE_SIZE;
const FILLED: usize = DRAINED + 128;

/// The most that is copied before the other side is told.
pub(super) const CHUNK: usize = PIPE_SIZE / 16;

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub number: u32,
    pub from: Remote,
    pub is_needed: bool,
}

fn stamp(number: u32, count: usize) -> u64 {
    u64::from(number) << 32 | count as u64
}

fn count(stamp: u64, number: u32) -> usize {
    if (stamp >> 32) as u32 == number { stamp as u32 as usize } else { 0 }
}

/// How much of `at..end` is one step.
fn step(at: usize, end: usize) -> usize {
    (end - at).min(CHUNK - at % CHUNK)
}

/// The receiver's end.
impl Outbound {
    pub(super) fn ask(&self, Request { number, from, is_needed }: Request) {
        self.segment.word(ADDRESS).store(from.address, Relaxed);
        self.segment.word(KEY).store(u64::from(from.key) | u64::from(is_needed) << 32, Relaxed);
        self.want(number, from.len);
    }

    /// Lowers the request to its first `len` bytes.
    pub(super) fn want(&self, number: u32, len: usize) {
        self.segment.word(WANTED).store(stamp(number, len), Release);
    }

    /// Copies out a first part of the bytes `at..end`, and returns its length.
    ///
    /// # Safety
    /// `start` is valid for writing `end` bytes.
    pub(super) unsafe fn drain(
        &self,
        inbound: &Inbound,
        number: u32,
        start: *mut u8,
        (at, end): (usize, usize),
    ) -> usize {
        let len = step(at, end);
        let from = inbound.segment.bytes(PIPE + at % PIPE_SIZE, len);
        // SAFETY: the caller's promise. A peer that writes the source meanwhile only garbles its own message.
        unsafe { ptr::copy_nonoverlapping(from, start.add(at), len) };
        self.segment.word(DRAINED).store(stamp(number, at + len), Release);
        len
    }
}

impl Inbound {
    pub(super) fn filled(&self, number: u32) -> usize {
        count(self.load(FILLED), number)
    }
}

/// The sender's end.
impl Inbound {
    pub(super) fn request(&self) -> Request {
        let wanted = self.load(WANTED);
        let (address, key) = (self.load(ADDRESS), self.load(KEY));
        let from = Remote { address, len: wanted as u32 as usize, key: key as u32 };
        Request { number: (wanted >> 32) as u32, from, is_needed: key >> 32 != 0 }
    }

    /// How far the pipe has room.
    pub(super) fn room(&self, number: u32) -> usize {
        count(self.load(DRAINED), number) + PIPE_SIZE
    }
}

impl Outbound {
    pub(super) fn filled(&self, number: u32) -> usize {
        count(self.segment.word(FILLED).load(Relaxed), number)
    }

    /// Copies in a first part of the bytes `at..end`, and returns its length.
    ///
    /// # Safety
    /// `start` is valid for reading `end` bytes.
    pub(super) unsafe fn fill(
        &self,
        number: u32,
        start: *const u8,
        (at, end): (usize, usize),
    ) -> usize {
        let len = step(at, end);
        let into = self.segment.bytes(PIPE + at % PIPE_SIZE, len);
        // SAFETY: the caller's promise, and nobody else can write our segment.
        unsafe { ptr::copy_nonoverlapping(start.add(at), into, len) };
        self.segment.word(FILLED).store(stamp(number, at + len), Release);
        len
    }
}
