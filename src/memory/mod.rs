//! The caller's memory as the layers below see it.
//!
//! Describing memory is `unsafe`, and using the description is not. A device gets memory only as a
//! [`Loan`] or a [`SharedMemory`], and the caller gets it back only once those are gone. So the
//! protocol, which has no `unsafe`, cannot leave an adapter with memory that is in use again.

mod copy;
mod layout;
mod loan;
mod packer;
mod shared;

pub(crate) use self::copy::copy_longer;
pub use self::layout::Layout;
pub(crate) use self::layout::{Cursor, Room};
pub use self::loan::Loan;
pub use self::packer::Packer;
pub(crate) use self::shared::check_access;
pub use self::shared::{SharedMemory, View};

/// A range of addresses to hand to a device. It cannot be dereferenced without `unsafe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub len: usize,
}

impl Span {
    pub fn new(start: *const u8, len: usize) -> Self {
        Self { start: start.expose_provenance(), len }
    }

    pub fn end(self) -> usize {
        self.start + self.len
    }

    pub fn contains(self, other: Span) -> bool {
        self.start <= other.start && other.end() <= self.end()
    }

    /// The first `len` bytes, or all of them.
    pub fn first(self, len: usize) -> Span {
        Span { len: self.len.min(len), ..self }
    }
}
