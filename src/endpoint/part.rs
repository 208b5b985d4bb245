//! Bytes of a region that nobody else may write, as slices and as buffers.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use super::buffer::StableBuffer;
use super::claims::Use;
use super::store::Store;
use crate::error::{Error, Result};
use crate::fork::Origin;
use crate::memory::Span;

/// Bytes of a region that nobody can write while this exists, from [`Region::part`](super::Region::part).
///
/// It is a slice, and any non-blocking call can send from it with no copy. It may outlive its region.
pub struct Part {
    store: Arc<Store>,
    range: Range<usize>,
    span: Span,
    origin: Origin,
}

/// A [`Part`] that its holder alone can write or receive into, from
/// [`Region::part_mut`](super::Region::part_mut). A peer that reads it meanwhile sees any mix of old and
/// new bytes.
#[derive(Debug)]
pub struct PartMut(Part);

impl Part {
    /// # Safety
    /// `range` lies in the store's memory.
    pub(super) unsafe fn new(store: &Arc<Store>, range: Range<usize>, wanted: Use) -> Result<Self> {
        let start = store.start().ok_or(Error::Argument(
            "a region from `expose_raw` lends no parts: use the memory itself, or `expose`",
        ))?;
        store.borrow(&range, wanted)?;
        let span = Span::new(start.wrapping_add(range.start), range.len());
        Ok(Self { store: store.clone(), range, span, origin: Origin::here() })
    }

    fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(
            std::ptr::with_exposed_provenance_mut(self.span.start),
            self.span.len,
        )
    }
}

impl PartMut {
    /// # Safety
    /// `range` lies in the store's memory.
    pub(super) unsafe fn new(store: &Arc<Store>, range: Range<usize>) -> Result<Self> {
        // SAFETY: the caller's promise is the same one.
        unsafe { Part::new(store, range, Use::BorrowedMutably) }.map(Self)
    }
}

// SAFETY: the bytes lie in the store's mapping, which it keeps, and nobody writes them.
unsafe impl StableBuffer for Part {}
// SAFETY: likewise, and it alone writes them.
unsafe impl StableBuffer for PartMut {}

impl Deref for Part {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the store keeps the bytes mapped, and lets nobody else write them until `drop`.
        unsafe { &*self.bytes() }
    }
}

impl Deref for PartMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for PartMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the store lends no other reference to the bytes. Whoever else reads them does so
        // from outside the language, as an adapter does.
        unsafe { &mut *self.0.bytes() }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            self.store.give_back(&self.range);
        }
    }
}

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Part").field(&self.range).finish()
    }
}
