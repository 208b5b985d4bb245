//! Completion queues. They grow as needed, so none overruns. Errors keep their place in line.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::domain::Domain;
use super::progress::Progress;
use super::{Class, Object};
use crate::boundary::Result;
use crate::burst::{BURST, is_spent};
use crate::failure::Failure;
use crate::sys::*;

/// The longest text that an error entry carries.
pub const ERROR_TEXT_SIZE: usize = 512;
/// Marks an entry that is an error. libfabric leaves this flag to providers.
const FAILED: u64 = 1 << 63;

/// Every other format is a prefix of this one.
pub type Entry = fi_cq_tagged_entry;

pub struct Cq<E> {
    pub queue: RefCell<Queue>,
    pub format: fi_cq_format,
    /// Calls of `fi_cq_signal`, and how many of them have ended a wait.
    pub signals: AtomicU64,
    pub heard: AtomicU64,
    pub progress: Progress<E>,
    pub domain: Arc<Object<Domain>>,
}

#[derive(Default)]
pub struct Queue {
    line: Line,
    /// For each failed entry, why, and how many bytes were cut off.
    failures: VecDeque<(Failure, usize)>,
    /// The text of the last error that was read.
    pub text: Vec<u8>,
}

impl Queue {
    /// Takes the first entry if it is an error, with what [`Cq::push_error`] was given.
    pub fn pop_error(&mut self) -> Option<(Entry, fi_addr_t, Failure, usize)> {
        let &(entry, source) = self.line.unread().first().filter(|it| it.0.flags & FAILED != 0)?;
        let (failure, cut) = self.failures.pop_front()?;
        if is_spent(self.failures.len(), self.failures.capacity()) {
            self.failures.shrink_to_fit();
        }
        self.line.advance(1);
        Some((Entry { flags: entry.flags & !FAILED, ..entry }, source, failure, cut))
    }
}

/// The entries in order. It is nearly always read to its end, so it need not be a ring.
#[derive(Default)]
struct Line {
    entries: Vec<(Entry, fi_addr_t)>,
    read: usize,
}

impl Line {
    #[inline(always)]
    fn unread(&self) -> &[(Entry, fi_addr_t)] {
        &self.entries[self.read..]
    }

    #[inline(always)]
    fn advance(&mut self, count: usize) {
        self.read += count;
        if self.read == self.entries.len() {
            self.entries.clear();
            self.read = 0;
            if self.entries.capacity() >= BURST {
                self.shrink();
            }
        } else if self.read > self.entries.len() / 2 {
            self.move_up();
        }
    }

    #[inline(never)]
    fn move_up(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.read));
        self.shrink();
    }

    #[cold]
    fn shrink(&mut self) {
        if is_spent(self.entries.len(), self.entries.capacity()) {
            self.entries.shrink_to_fit();
        }
    }
}

impl<E> Class for Cq<E> {
    type Face = fid_cq;
    const CLASS: u32 = FI_CLASS_CQ;
}

impl<E> Cq<E> {
    #[inline(always)]
    pub fn push(&self, entry: Entry, source: fi_addr_t) {
        self.queue.borrow_mut().line.entries.push((entry, source));
        self.progress.wake();
    }

    pub fn push_error(&self, entry: Entry, source: fi_addr_t, failure: Failure, cut: usize) {
        self.queue.borrow_mut().failures.push_back((failure, cut));
        self.push(Entry { flags: entry.flags | FAILED, ..entry }, source);
    }

    /// # Safety
    /// `into` has room for `count` entries of the queue's format. `sources` is null, or has room for as many.
    #[inline(always)]
    pub unsafe fn take(
        &self,
        into: *mut c_void,
        count: usize,
        sources: *mut fi_addr_t,
    ) -> Result<usize> {
        let line = &mut self.queue.borrow_mut().line;
        let entries = line.unread();
        match entries.first() {
            None => return Err(FI_EAGAIN),
            Some((entry, _)) if entry.flags & FAILED != 0 => return Err(FI_EAVAIL as c_int),
            Some(_) if into.is_null() && count > 0 => return Err(FI_EINVAL),
            Some(_) => {}
        }
        // SAFETY: the caller's promise.
        let taken = unsafe {
            match self.format {
                FI_CQ_FORMAT_TAGGED => copy::<Entry>(entries, into.cast(), count, sources),
                FI_CQ_FORMAT_DATA => copy::<fi_cq_data_entry>(entries, into.cast(), count, sources),
                FI_CQ_FORMAT_MSG => copy::<fi_cq_msg_entry>(entries, into.cast(), count, sources),
                _ => copy::<fi_cq_entry>(entries, into.cast(), count, sources),
            }
        };
        line.advance(taken);
        Ok(taken)
    }
}

/// # Safety
/// As for [`Cq::take`]. `T` is a prefix of [`Entry`].
#[inline(always)]
unsafe fn copy<T>(
    entries: &[(Entry, fi_addr_t)],
    into: *mut T,
    count: usize,
    sources: *mut fi_addr_t,
) -> usize {
    let mut taken = 0;
    for (entry, source) in entries.iter().take(count) {
        if entry.flags & FAILED != 0 {
            break;
        }
        // SAFETY: the caller's promise.
        unsafe {
            into.add(taken).copy_from_nonoverlapping(ptr::from_ref(entry).cast(), 1);
            if !sources.is_null() {
                sources.add(taken).write(*source);
            }
        }
        taken += 1;
    }
    taken
}
