//! Memory that peers may read and write at any moment.

use std::ffi::c_void;
use std::ops::{Deref, Range};
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use super::loan::Lender;
use super::{Cursor, Layout, Span};
use crate::error::AccessError;
use crate::message::Atomic;

/// Such memory, for as long as this is borrowed. This process writes it under the endpoint's lock.
#[derive(Debug)]
pub struct View {
    span: Span,
    writable: bool,
}

/// A [`View`] that a device can keep.
#[derive(Debug)]
pub struct SharedMemory {
    view: View,
    lender: Lender,
}

impl SharedMemory {
    /// # Safety
    /// As for [`View::new`], and until [`SharedMemory::insist_on_return`] if it has been cloned.
    pub unsafe fn new(start: *mut u8, len: usize, writable: bool) -> Self {
        // SAFETY: the caller's promise is the same one.
        Self { view: unsafe { View::new(start, len, writable) }, lender: Lender::default() }
    }

    /// Ends the process unless every clone is gone.
    pub fn insist_on_return(&mut self) {
        self.lender.insist_on_return();
    }

    /// A clone that has only these bytes, and writes them only if it is `writable`.
    pub fn narrow(&self, range: Range<usize>, writable: bool) -> Result<Self, AccessError> {
        let span = Span::new(self.locate(range.start, range.len(), writable)?, range.len());
        Ok(Self { view: View { span, writable }, lender: self.lender.clone() })
    }
}

impl Clone for SharedMemory {
    fn clone(&self) -> Self {
        Self { view: View { ..self.view }, lender: self.lender.clone() }
    }
}

impl Deref for SharedMemory {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

/// To the compiler this copy is outside the language, as an adapter's is. So one that races with a
/// writer has any mix of old and new bytes, and is not undefined.
///
/// # Safety
/// As for [`ptr::copy`], but for races.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    type Move = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    unsafe extern "C" {
        fn memmove(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
    }
    static OPAQUE: Move = memmove;
    // SAFETY: the caller's promise is the same one. Miri lacks the function, and its tests have no race.
    unsafe {
        match cfg!(miri) {
            true => ptr::copy(from, to, len),
            false => _ = ptr::read_volatile(&OPAQUE)(to.cast(), from.cast(), len),
        }
    }
}

/// `memmove` stores a lone word twice, which could undo the owner's answer to a flag.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_in(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise is the same one, and the word is aligned.
    unsafe {
        if len == 8 && to.addr().is_multiple_of(8) {
            to.cast::<u64>().write_volatile(from.cast::<u64>().read_unaligned());
        } else {
            copy(from, to, len);
        }
    }
}

impl View {
    /// # Safety
    /// The memory stays readable, and writable if `writable`, for as long as this value is used. No
    /// reference points to bytes while they are written through it.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, len: usize, writable: bool) -> Self {
        Self { span: Span::new(start, len), writable }
    }

    pub fn span(&self) -> Span {
        self.span
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// The address of `len` bytes at `offset`, if they may be used.
    #[inline(always)]
    pub fn locate(&self, offset: usize, len: usize, writes: bool) -> Result<*mut u8, AccessError> {
        check_access(self.span.len, self.writable, offset, len, writes)?;
        Ok(ptr::with_exposed_provenance_mut(self.span.start + offset))
    }

    #[inline(always)]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), AccessError> {
        let start = self.locate(offset, into.len(), false)?;
        // SAFETY: the range has just been checked.
        unsafe { copy(start, into.as_mut_ptr(), into.len()) };
        // What is read after a flag must be no older than the flag.
        fence(Ordering::Acquire);
        Ok(())
    }

    #[inline(always)]
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<(), AccessError> {
        let start = self.locate(offset, from.len(), true)?;
        fence(Ordering::Release);
        // SAFETY: the range has just been checked.
        unsafe { copy_in(from.as_ptr(), start, from.len()) };
        Ok(())
    }

    /// Copies between the `len` bytes at `offset` and those at `at` in `layout`, and moves `at` on. A
    /// writable layout is filled, and any other is stored.
    #[inline]
    pub(crate) fn exchange(
        &self,
        (offset, len): (usize, usize),
        layout: &Layout,
        at: &mut Cursor,
    ) -> Result<(), AccessError> {
        let start = self.locate(offset, len, !layout.is_writable())?;
        assert!(!layout.has_packer(), "a packer's bytes have no address");
        fence(Ordering::Release);
        // SAFETY: the range has just been checked, and `walk` stays inside it and the layout's blocks.
        layout.walk(at, len, |block, done, len| unsafe {
            match layout.is_writable() {
                true => copy(start.add(done), block, len),
                false => copy_in(block, start.add(done), len),
            }
        });
        fence(Ordering::Acquire);
        Ok(())
    }

    /// The address of the word of `size` bytes at `offset`, if an atomic may change it.
    #[inline(always)]
    pub fn word(&self, offset: usize, size: usize) -> Result<*mut u8, AccessError> {
        let word = self.locate(offset, size, true)?;
        if word.addr() & (size - 1) == 0 { Ok(word) } else { Err(AccessError::Misaligned) }
    }

    /// Returns the word's earlier value.
    #[inline(always)]
    pub fn atomic(&self, offset: usize, atomic: Atomic) -> Result<u64, AccessError> {
        let (word, order) = (self.word(offset, atomic.size())?, Ordering::SeqCst);
        // SAFETY: the word is in range, writable and aligned, and an atomic tolerates other writers.
        let (Ok(earlier) | Err(earlier)) = unsafe {
            match (atomic, atomic.size()) {
                (Atomic::FetchAdd(value), _) => {
                    Ok(AtomicU64::from_ptr(word.cast()).fetch_add(value, order))
                }
                (_, 4) => AtomicU32::from_ptr(word.cast())
                    .fetch_update(order, order, |old| Some(atomic.apply(old.into()) as u32))
                    .map(u64::from)
                    .map_err(u64::from),
                _ => AtomicU64::from_ptr(word.cast())
                    .fetch_update(order, order, |old| Some(atomic.apply(old))),
            }
        };
        Ok(earlier)
    }
}

/// Checks an access against a region of `size` bytes.
#[inline(always)]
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
