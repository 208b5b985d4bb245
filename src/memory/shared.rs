//! Memory that peers may write at any moment. No reference ever points into it.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use super::Span;
use super::loan::Lender;
use crate::error::AccessError;
use crate::message::Atomic;

/// This process's own accesses are serialised by the endpoint's lock. An adapter's are outside the
/// language, like a device's registers, so every copy is volatile.
#[derive(Clone, Debug)]
pub struct SharedMemory {
    span: Span,
    writable: bool,
    lender: Lender,
}

impl SharedMemory {
    /// # Safety
    /// The memory stays readable, and writable if `writable`, for as long as this value is used,
    /// and until [`SharedMemory::insist_on_return`] if it has been cloned. No reference points into it while anyone may write it.
    pub unsafe fn new(start: *mut u8, len: usize, writable: bool) -> Self {
        Self { span: Span::new(start, len), writable, lender: Lender::default() }
    }

    /// Ends the process unless every clone is gone.
    pub fn insist_on_return(&mut self) {
        self.lender.insist_on_return();
    }

    pub fn span(&self) -> Span {
        self.span
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    pub fn read_only(self) -> Self {
        Self { writable: false, ..self }
    }

    /// The address of `len` bytes at `offset`, if they may be used.
    pub fn locate(&self, offset: usize, len: usize, writes: bool) -> Result<*mut u8, AccessError> {
        check_access(self.span.len, self.writable, offset, len, writes)?;
        Ok(ptr::with_exposed_provenance_mut(self.span.start + offset))
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), AccessError> {
        let start = self.locate(offset, into.len(), false)?;
        let (head, rest) = into.split_at_mut(start.align_offset(8).min(into.len()));
        let (words, tail) = rest.as_chunks_mut::<8>();
        // SAFETY: each access lies in the range just checked, and each word is aligned.
        unsafe {
            let (first_word, after_words) =
                (start.add(head.len()).cast::<u64>(), start.add(head.len() + 8 * words.len()));
            head.iter_mut()
                .enumerate()
                .for_each(|(index, byte)| *byte = start.add(index).read_volatile());
            words.iter_mut().enumerate().for_each(|(index, word)| {
                *word = first_word.add(index).read_volatile().to_ne_bytes()
            });
            tail.iter_mut()
                .enumerate()
                .for_each(|(index, byte)| *byte = after_words.add(index).read_volatile());
        }
        // What is read after a flag must be no older than the flag.
        fence(Ordering::Acquire);
        Ok(())
    }

    pub fn write(&self, offset: usize, from: &[u8]) -> Result<(), AccessError> {
        let start = self.locate(offset, from.len(), true)?;
        let (head, rest) = from.split_at(start.align_offset(8).min(from.len()));
        let (words, tail) = rest.as_chunks::<8>();
        fence(Ordering::Release);
        // SAFETY: each access lies in the range just checked, and each word is aligned.
        unsafe {
            let (first_word, after_words) =
                (start.add(head.len()).cast::<u64>(), start.add(head.len() + 8 * words.len()));
            head.iter()
                .enumerate()
                .for_each(|(index, &byte)| start.add(index).write_volatile(byte));
            words.iter().enumerate().for_each(|(index, &word)| {
                first_word.add(index).write_volatile(u64::from_ne_bytes(word))
            });
            tail.iter()
                .enumerate()
                .for_each(|(index, &byte)| after_words.add(index).write_volatile(byte));
        }
        Ok(())
    }

    /// The address of the word at `offset`, if an atomic may change it.
    pub fn word(&self, offset: usize) -> Result<*mut u64, AccessError> {
        let word = self.locate(offset, 8, true)?.cast::<u64>();
        if word.is_aligned() { Ok(word) } else { Err(AccessError::Misaligned) }
    }

    /// Returns the word's earlier value.
    pub fn atomic(&self, offset: usize, atomic: Atomic) -> Result<u64, AccessError> {
        let word = self.word(offset)?;
        // SAFETY: the word is in range, writable and aligned, and an atomic tolerates other writers.
        let word = unsafe { AtomicU64::from_ptr(word) };
        Ok(match atomic {
            Atomic::FetchAdd(value) => word.fetch_add(value, Ordering::SeqCst),
            Atomic::CompareSwap { expected, new } => word
                .compare_exchange(expected, new, Ordering::SeqCst, Ordering::SeqCst)
                .unwrap_or_else(|found| found),
        })
    }
}

/// Checks an access against a region of `size` bytes.
pub(crate) fn check_access(
    size: usize,
    writable: bool,
    offset: usize,
    len: usize,
    writes: bool,
) -> Result<(), AccessError> {
    if offset.checked_add(len).is_none_or(|end| end > size) {
        return Err(AccessError::OutOfRange { offset, len, size });
    }
    if writes && !writable { Err(AccessError::ReadOnly) } else { Ok(()) }
}
