//! Completion queues. They grow as needed, so none overruns. Errors keep their place in line.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU64;

use super::Class;
use super::progress::Progress;
use crate::boundary::Result;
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
}

#[derive(Default)]
pub struct Queue {
    line: VecDeque<(Entry, fi_addr_t)>,
    /// For each failed entry, why, and how many bytes were cut off.
    failures: VecDeque<(Failure, usize)>,
    /// The text of the last error that was read.
    pub text: Vec<u8>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    /// Takes the first entry if it is an error, with what [`Cq::push_error`] was given.
    pub fn pop_error(&mut self) -> Option<(Entry, fi_addr_t, Failure, usize)> {
        let &(entry, source) = self.line.front().filter(|it| it.0.flags & FAILED != 0)?;
        let (failure, cut) = self.failures.pop_front()?;
        self.line.pop_front();
        shrink!(self.line, self.failures);
        Some((Entry { flags: entry.flags & !FAILED, ..entry }, source, failure, cut))
    }
}

impl<E> Class for Cq<E> {
    type Face = fid_cq;
    const CLASS: u32 = FI_CLASS_CQ;
}

impl<E> Cq<E> {
    #[inline(always)]
    pub fn push(&self, entry: Entry, source: fi_addr_t) {
        self.queue.borrow_mut().line.push_back((entry, source));
        self.progress.waits.wake();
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
        let (room, mut taken) = (if into.is_null() { 0 } else { count }, 0);
        while taken < room
            && let Some((entry, source)) = line.front().filter(|it| it.0.flags & FAILED == 0)
        {
            // SAFETY: the caller's promise, and each format is a prefix of an entry.
            unsafe {
                match self.format {
                    FI_CQ_FORMAT_TAGGED => store::<Entry>(entry, into, taken),
                    FI_CQ_FORMAT_DATA => store::<fi_cq_data_entry>(entry, into, taken),
                    FI_CQ_FORMAT_MSG => store::<fi_cq_msg_entry>(entry, into, taken),
                    _ => store::<fi_cq_entry>(entry, into, taken),
                }
                if !sources.is_null() {
                    sources.add(taken).write(*source);
                }
            }
            line.pop_front();
            taken += 1;
        }
        if taken > 0 {
            shrink!(line);
            return Ok(taken);
        }
        match line.front() {
            None => Err(FI_EAGAIN),
            Some((entry, _)) if entry.flags & FAILED != 0 => Err(FI_EAVAIL as c_int),
            Some(_) if count > 0 => Err(FI_EINVAL),
            Some(_) => Ok(0),
        }
    }
}

/// # Safety
/// `T` is a prefix of [`Entry`], and `into` has room for one at `index`.
#[inline(always)]
unsafe fn store<T>(entry: *const Entry, into: *mut c_void, index: usize) {
    // SAFETY: the caller's promise.
    unsafe { into.cast::<T>().add(index).copy_from_nonoverlapping(entry.cast(), 1) }
}
