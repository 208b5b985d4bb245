//! Buffers of which only some blocks are sent or received.

use super::buffer::sealed::{Contiguous, ContiguousMut, Sink, Source};
use crate::error::{Error, Result};
use crate::memory::Layout;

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
        let bytes = &raw mut *self.buffer.bytes_mut();
        // SAFETY: the buffer alone owns the bytes, which stay put while the caller keeps it.
        layout.push_elements(B::ELEMENT, |layout| unsafe { self.stride.describe(bytes, layout) })
    }
}

/// An owned buffer of which only some pages are sent or received, in the order of their list.
///
/// With [`Target::pages`](crate::Target::pages), one request moves pages that are scattered on both
/// sides. Over verbs each is registered by itself unless the buffer is [`Registered`](crate::Registered)
/// or a pool's, and pages below [`in_place_size`](crate::Builder::in_place_size) are copied.
#[derive(Debug)]
pub struct Paged<B> {
    buffer: B,
    size: usize,
    numbers: Vec<usize>,
}

impl<B> Paged<B> {
    /// The pages with these `numbers`, each of `size` bytes. An operation fails with [`Error::Argument`]
    /// if one lies outside `buffer`, or if it would fill one twice.
    pub fn new(buffer: B, size: usize, numbers: impl Into<Vec<usize>>) -> Self {
        Self { buffer, size, numbers: numbers.into() }
    }

    /// Gives the whole buffer back.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

/// # Safety
/// As for [`Layout::push`], for all of `buffer`.
unsafe fn describe_pages(
    buffer: *const [u8],
    (size, numbers): (usize, &[usize]),
    layout: &mut Layout,
) -> Result<()> {
    let pages = buffer.len().checked_div(size).unwrap_or(0);
    if numbers.iter().any(|&number| number >= pages) {
        return Err(Error::Argument(
            "a page of this list lies outside its buffer: check its number, and the pages' size",
        ));
    }
    // SAFETY: each page lies inside `buffer`.
    numbers
        .iter()
        .try_for_each(|it| unsafe { layout.push(buffer.cast::<u8>().add(it * size), size) })
}

fn has_repeats(numbers: &[usize]) -> bool {
    let mut seen = vec![0_u64; numbers.iter().max().map_or(0, |last| last / 64 + 1)];
    numbers.iter().any(|number| {
        let (word, bit) = (&mut seen[number / 64], 1 << (number % 64));
        std::mem::replace(word, *word | bit) & bit != 0
    })
}

impl<B: Contiguous> Source for Paged<B> {
    unsafe fn describe(&self, layout: &mut Layout) -> Result<()> {
        // SAFETY: the bytes stay put and unchanged while the caller keeps the buffer.
        unsafe { describe_pages(self.buffer.bytes(), (self.size, &self.numbers), layout) }
    }
}

impl<B: ContiguousMut> Sink for Paged<B> {
    unsafe fn describe_mut(&mut self, layout: &mut Layout) -> Result<()> {
        let (bytes, pages) = (&raw mut *self.buffer.bytes_mut(), (self.size, &*self.numbers));
        // SAFETY: the buffer alone owns the bytes, which stay put while the caller keeps it.
        let push = |layout: &mut Layout| unsafe { describe_pages(bytes, pages, layout) };
        layout.push_elements(B::ELEMENT, push)?;
        // The numbers are in range by now, which bounds the table.
        match has_repeats(&self.numbers) {
            true => Err(Error::Argument("this list would fill a page twice: name each page once")),
            false => Ok(()),
        }
    }
}
