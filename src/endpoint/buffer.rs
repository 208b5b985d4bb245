//! The buffers that a non-blocking call can own. Each keeps its bytes in place when it is moved.

use std::sync::Arc;

use self::sealed::{Contiguous, ContiguousMut, Sink, Source};
use super::PoolBuffer;
use crate::error::{Error, Result};
use crate::memory::Layout;

/// A buffer that [`Endpoint::isend`](super::Endpoint::isend) can take.
///
/// These are `Vec<u8>`, `Box<[u8]>`, `Arc<[u8]>`, `&'static [u8]`, [`PoolBuffer`],
/// `Arc<PoolBuffer>`, a [`Strided`] one of those, and a `Vec` of send buffers, which is sent as
/// one message.
pub trait SendBuffer: Source + Send + 'static {}

/// A buffer that [`Endpoint::irecv`](super::Endpoint::irecv) can take.
///
/// These are `Vec<u8>`, `Box<[u8]>`, `&'static mut [u8]`, [`PoolBuffer`], a [`Strided`] one of
/// those, and a `Vec` of receive buffers, which are filled in turn.
pub trait RecvBuffer: Sink + Send + 'static {}

impl<B: Source + Send + 'static> SendBuffer for B {}
impl<B: Sink + Send + 'static> RecvBuffer for B {}

/// Nobody else may implement these, since soundness rests on the bytes staying put.
#[doc(hidden)]
pub(super) mod sealed {
    use super::{Layout, Result};

    pub trait Source {
        /// # Safety
        /// The buffer is kept, and not otherwise used, for as long as `layout` is.
        unsafe fn describe(&self, layout: &mut Layout) -> Result<()>;

        /// The message, if it is one piece.
        fn whole(&self) -> Option<&[u8]> {
            None
        }
    }

    pub trait Sink {
        /// # Safety
        /// The buffer is kept, and not otherwise used, for as long as `layout` is.
        unsafe fn describe_mut(&mut self, layout: &mut Layout) -> Result<()>;

        /// The room for the message, if it is one piece.
        fn whole_mut(&mut self) -> Option<&mut [u8]> {
            None
        }
    }

    pub trait Contiguous {
        fn bytes(&self) -> &[u8];
    }

    pub trait ContiguousMut {
        fn bytes_mut(&mut self) -> &mut [u8];
    }
}

macro_rules! readable {
    ($($type:ty),*) => {$(
        impl Contiguous for $type {
            fn bytes(&self) -> &[u8] {
                self
            }
        }

        impl Source for $type {
            #[inline]
            unsafe fn describe(&self, layout: &mut Layout) -> Result<()> {
                // SAFETY: the bytes stay put and unchanged while the caller keeps the buffer.
                unsafe { layout.push(self.as_ptr(), self.len()) }
            }

            #[inline(always)]
            fn whole(&self) -> Option<&[u8]> {
                Some(self)
            }
        }
    )*};
}

macro_rules! writable {
    ($($type:ty),*) => {$(
        impl ContiguousMut for $type {
            fn bytes_mut(&mut self) -> &mut [u8] {
                self
            }
        }

        impl Sink for $type {
            #[inline]
            unsafe fn describe_mut(&mut self, layout: &mut Layout) -> Result<()> {
                let bytes = self.bytes_mut();
                // SAFETY: the buffer alone owns the bytes, which stay put while the caller keeps it.
                unsafe { layout.push(bytes.as_mut_ptr(), bytes.len()) }
            }

            #[inline(always)]
            fn whole_mut(&mut self) -> Option<&mut [u8]> {
                Some(self)
            }
        }
    )*};
}

readable!(Vec<u8>, Box<[u8]>, Arc<[u8]>, &'static [u8], PoolBuffer, Arc<PoolBuffer>);
writable!(Vec<u8>, Box<[u8]>, &'static mut [u8], PoolBuffer);

impl<B: Source> Source for Vec<B> {
    unsafe fn describe(&self, layout: &mut Layout) -> Result<()> {
        // SAFETY: keeping the list keeps its buffers.
        self.iter().try_for_each(|buffer| unsafe { buffer.describe(layout) })
    }
}

impl<B: Sink> Sink for Vec<B> {
    unsafe fn describe_mut(&mut self, layout: &mut Layout) -> Result<()> {
        // SAFETY: keeping the list keeps its buffers.
        self.iter_mut().try_for_each(|buffer| unsafe { buffer.describe_mut(layout) })
    }
}

/// Equal blocks at equal distances, such as one column of a matrix. All figures are in bytes.
///
/// ```
/// // Column 3 of a 100 × 50 matrix of `f64` that is stored row by row.
/// let column = verbline::Stride::new(8, 50 * 8, 100).offset(3 * 8);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Stride {
    offset: usize,
    block: usize,
    stride: usize,
    count: usize,
}

impl Stride {
    /// `count` blocks of `block` bytes, whose starts are `stride` bytes apart.
    pub fn new(block: usize, stride: usize, count: usize) -> Self {
        Self { offset: 0, block, stride, count }
    }

    /// Starts the first block this far into the buffer.
    pub fn offset(mut self, offset: usize) -> Self {
        self.offset = offset;
        self
    }

    /// # Safety
    /// As for [`Layout::push`], for all of `buffer`.
    pub(super) unsafe fn describe(self, buffer: *const [u8], layout: &mut Layout) -> Result<()> {
        let Self { offset, block, stride, count } = self;
        if block == 0 || count == 0 {
            return Ok(());
        }
        if count > 1 && stride < block {
            return Err(Error::Argument(
                "the blocks of this stride overlap: make the stride at least as long as a block",
            ));
        }
        let end = stride
            .checked_mul(count - 1)
            .and_then(|last| last.checked_add(block)?.checked_add(offset));
        if end.is_none_or(|end| end > buffer.len()) {
            return Err(Error::Argument(
                "this stride reaches past the end of its buffer: lower its count or offset",
            ));
        }
        // SAFETY: the blocks lie inside `buffer`.
        unsafe { layout.push_strided(buffer.cast::<u8>().add(offset), block, stride, count) }
    }
}

/// An owned buffer of which only the blocks of a [`Stride`] are sent or received.
#[derive(Debug)]
pub struct Strided<B> {
    buffer: B,
    stride: Stride,
}

impl<B> Strided<B> {
    /// An operation fails with [`Error::Argument`] if `stride` does not fit `buffer`.
    pub fn new(buffer: B, stride: Stride) -> Self {
        Self { buffer, stride }
    }

    /// Gives the whole buffer back.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B: Contiguous> Source for Strided<B> {
    unsafe fn describe(&self, layout: &mut Layout) -> Result<()> {
        // SAFETY: the bytes stay put and unchanged while the caller keeps the buffer.
        unsafe { self.stride.describe(self.buffer.bytes(), layout) }
    }
}

impl<B: ContiguousMut> Sink for Strided<B> {
    unsafe fn describe_mut(&mut self, layout: &mut Layout) -> Result<()> {
        // SAFETY: the buffer alone owns the bytes, which stay put while the caller keeps it.
        unsafe { self.stride.describe(&raw mut *self.buffer.bytes_mut(), layout) }
    }
}
