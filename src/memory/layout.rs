//! Where a message's bytes lie, and copying them in and out.

use std::cell::{Cell, OnceCell};
use std::ptr;

use super::copy::copy_short;
use super::loan::{Lender, Loan};
use super::{Packer, Span};
use crate::error::{Error, Result};

/// A layout that is used again keeps the room for so many runs, and gives back that of a longer list.
const KEPT_RUNS: usize = 4096;

/// `count` blocks of `block` bytes, `stride` bytes apart. Neither `count` nor `block` is zero.
#[derive(Clone, Copy, Debug)]
struct Run {
    start: *mut u8,
    block: usize,
    stride: usize,
    count: usize,
    /// The size of the elements in its blocks.
    element: usize,
}

/// Where a message's bytes lie: one buffer, an IOV list, strided blocks, or behind a packer.
#[derive(Debug)]
pub struct Layout {
    /// The first byte, if there are no `runs`. One buffer is the usual case, and needs no list.
    start: *mut u8,
    runs: Vec<Run>,
    /// If there is one, the only run has a block for each byte, and no address.
    packer: Option<Box<Packer>>,
    len: usize,
    writable: bool,
    /// Made for the first loan, and kept like the list's allocation.
    lender: OnceCell<Lender>,
    /// Whether there are `runs`, or may be loans.
    is_intricate: Cell<bool>,
}

impl Default for Layout {
    fn default() -> Self {
        let (runs, lender, is_intricate) = Default::default();
        Self {
            start: ptr::null_mut(),
            runs,
            packer: None,
            len: 0,
            writable: false,
            lender,
            is_intricate,
        }
    }
}

// SAFETY: `push` makes its caller lend the memory to the layout alone, on whichever thread.
unsafe impl Send for Layout {}

/// One buffer to receive into: the commonest [`Layout`], in two words.
#[derive(Debug)]
pub struct Room {
    start: *mut u8,
    len: usize,
}

// SAFETY: `new` makes its caller lend the memory to the room alone, on whichever thread.
unsafe impl Send for Room {}

impl Room {
    /// # Safety
    /// Until the room is dropped, or the layout that took it is reset, the `len` bytes at `start`
    /// stay writable and nobody else reads or writes them.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    #[inline(always)]
    pub fn fits(&self, from: &[u8]) -> bool {
        from.len() <= self.len
    }

    /// Copies `from` to the start, if it fits.
    #[inline(always)]
    pub fn fill(&self, from: &[u8]) -> bool {
        let fits = self.fits(from);
        if fits {
            // SAFETY: `new` was promised that these bytes are writable and read by nobody else.
            unsafe { copy_short(from.as_ptr(), self.start, from.len()) }
        }
        fits
    }
}

/// A place in a [`Layout`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    run: usize,
    block: usize,
    offset: usize,
    position: usize,
}

impl Cursor {
    /// Bytes of the message before this place.
    pub fn position(&self) -> usize {
        self.position
    }
}

impl Layout {
    /// Forgets the memory, of which no device may have a loan.
    #[inline]
    pub(crate) fn reset(&mut self) {
        if self.is_intricate.get() {
            self.simplify();
        }
        self.len = 0;
    }

    #[cold]
    fn simplify(&mut self) {
        self.lender.get_mut().into_iter().for_each(Lender::insist_on_return);
        self.runs.clear();
        self.runs.shrink_to(KEPT_RUNS);
        self.packer = None;
        self.is_intricate.set(false);
    }

    /// Has `describe` lay out memory, which it promises to be writable if `writable`.
    #[inline]
    pub(crate) fn describe(
        &mut self,
        writable: bool,
        describe: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.reset();
        self.writable = writable;
        describe(self)
    }

    /// Stands for `room` and nothing else.
    #[inline]
    pub(crate) fn take(&mut self, room: Room) {
        self.reset();
        (self.start, self.len, self.writable) = (room.start, room.len, true);
    }

    /// Appends `len` bytes.
    ///
    /// # Safety
    /// As for [`Layout::push_strided`].
    #[inline(always)]
    pub unsafe fn push(&mut self, start: *const u8, len: usize) -> Result<()> {
        if self.len == 0 && len <= isize::MAX as usize {
            (self.start, self.len) = (start.cast_mut(), len);
            return Ok(());
        }
        // SAFETY: the caller's promise is the same one.
        unsafe { self.push_strided(start, len, len, 1) }
    }

    /// Appends `count` blocks of `block` bytes, `stride` bytes apart.
    ///
    /// # Safety
    /// Until the layout is reset or dropped, the blocks stay readable and nobody else writes them.
    /// If the layout is writable, they stay writable and nobody else reads them either.
    pub unsafe fn push_strided(
        &mut self,
        start: *const u8,
        block: usize,
        stride: usize,
        count: usize,
    ) -> Result<()> {
        let (start, len) = (start.cast_mut(), block * count);
        if len == 0 {
            return Ok(());
        }
        if len > isize::MAX as usize - self.len {
            return Err(Error::Argument(
                "the pieces add up to more than a message can hold: check their lengths",
            ));
        }
        self.list_runs();
        self.len += len;
        let (block, count) = if stride == block { (len, 1) } else { (block, count) };
        self.runs.push(Run { start, block, stride, count, element: 1 });
        Ok(())
    }

    fn list_runs(&mut self) {
        if self.runs.is_empty() {
            self.runs.extend(self.run(0));
            self.is_intricate.set(true);
        }
    }

    /// Has `push` append memory that holds elements of `size` bytes.
    #[inline(always)]
    pub fn push_elements(
        &mut self,
        size: usize,
        push: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if size <= 1 {
            return push(self);
        }
        self.list_runs();
        let first = self.runs.len();
        push(self)?;
        self.list_runs();
        self.runs[first..].iter_mut().for_each(|run| run.element = size);
        Ok(())
    }

    /// The size of the element inside which a message of `len` bytes ends, if there is one.
    #[inline(always)]
    pub(crate) fn element_cut_at(&self, len: usize) -> Option<usize> {
        #[cold]
        fn search(layout: &Layout, len: usize) -> Option<usize> {
            let at = layout.cursor_at(len);
            let element = layout.run(at.run)?.element;
            (!at.offset.is_multiple_of(element)).then_some(element)
        }
        (!self.runs.is_empty() && len < self.len).then(|| search(self, len))?
    }

    /// Stands for `packer`'s message. Nothing else may be appended, before or after.
    ///
    /// # Safety
    /// Until the layout is reset or dropped, `packer` may be called on any thread: to take pieces
    /// if the layout is writable, and otherwise to fill them.
    pub(crate) unsafe fn pack_with(&mut self, packer: Packer) -> Result<()> {
        // SAFETY: the packer keeps anything from going to these addresses.
        unsafe { self.push_strided(ptr::null(), 1, 0, packer.len) }?;
        self.packer = (packer.len > 0).then(|| packer.into());
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn is_writable(&self) -> bool {
        self.writable
    }

    #[inline(always)]
    pub(super) fn has_packer(&self) -> bool {
        self.packer.is_some()
    }

    #[inline(always)]
    fn run(&self, index: usize) -> Option<Run> {
        if !self.runs.is_empty() {
            return self.runs.get(index).copied();
        }
        let Self { start, len, .. } = *self;
        let run = Run { start, block: len, stride: len, count: 1, element: 1 };
        (index == 0 && len > 0).then_some(run)
    }

    fn runs_from(&self, index: usize) -> impl Iterator<Item = Run> {
        (index..).map_while(|index| self.run(index))
    }

    /// The bytes from `at` to the end of its block; none at the end of the layout.
    #[inline(always)]
    fn rest_of_block(&self, at: &Cursor) -> (*mut u8, usize) {
        match self.run(at.run) {
            Some(run) if at.block < run.count && at.offset < run.block => {
                (run.start.wrapping_add(at.block * run.stride + at.offset), run.block - at.offset)
            }
            _ => (ptr::null_mut(), 0),
        }
    }

    /// How many contiguous bytes start at `at`.
    pub(crate) fn block_at(&self, at: &Cursor) -> usize {
        self.rest_of_block(at).1
    }

    /// Lends those bytes to a device.
    pub(crate) fn lend(&self, at: &Cursor) -> Loan {
        assert!(self.packer.is_none(), "a packer's bytes have no address");
        let (start, len) = self.rest_of_block(at);
        self.is_intricate.set(true);
        let (before, lender) =
            (if len > 0 { at.offset } else { 0 }, self.lender.get_or_init(Lender::default));
        Loan::new(Span::new(start, len), before, self.writable, lender)
    }

    /// Moves `at` on by `len` bytes, or to the end.
    #[inline]
    pub(crate) fn skip(&self, at: &mut Cursor, mut len: usize) {
        while let Some(run) = self.run(at.run) {
            if len < run.block - at.offset {
                at.offset += len;
                at.position += len;
                return;
            }
            let left = (run.count - at.block) * run.block - at.offset;
            if len < left {
                let offset = at.offset + len;
                at.block += offset / run.block;
                at.offset = offset % run.block;
                at.position += len;
                return;
            }
            *at = Cursor { run: at.run + 1, block: 0, offset: 0, position: at.position + left };
            len -= left;
        }
    }

    /// The place `position` bytes into the message.
    pub(crate) fn cursor_at(&self, position: usize) -> Cursor {
        let mut at = Cursor::default();
        self.skip(&mut at, position);
        at
    }

    /// The bytes and the number of the blocks from `at` on that are all shorter than `limit`.
    /// It looks no further once it has `enough` bytes.
    pub(crate) fn short_blocks(&self, at: &Cursor, limit: usize, enough: usize) -> (usize, usize) {
        if self.packer.is_some() && at.position < self.len {
            return (self.len - at.position, usize::MAX);
        }
        let (mut bytes, mut blocks, mut from) = (0, 0, *at);
        for run in self.runs_from(at.run).take_while(|run| run.block < limit) {
            blocks += run.count - from.block;
            bytes += (run.count - from.block) * run.block - from.offset;
            from = Cursor::default();
            if bytes >= enough {
                break;
            }
        }
        (bytes, blocks)
    }

    /// Calls `copy(block, done, len)` for each block in the next `len` bytes, and moves `at` on.
    #[inline(always)]
    pub(super) fn walk(
        &self,
        at: &mut Cursor,
        len: usize,
        mut copy: impl FnMut(*mut u8, usize, usize),
    ) {
        let mut done = 0;
        while done < len {
            let (block, room) = self.rest_of_block(at);
            if room == 0 {
                break;
            }
            let step = room.min(len - done);
            copy(block, done, step);
            done += step;
            at.offset += step;
            if step == room {
                (at.block, at.offset) = (at.block + 1, 0);
                if self.runs.get(at.run).is_none_or(|run| at.block == run.count) {
                    (at.run, at.block) = (at.run + 1, 0);
                }
            }
        }
        at.position += done;
    }

    /// Packs the bytes from `at` on into `into`.
    #[inline(never)]
    pub(crate) fn gather(&self, at: &mut Cursor, into: &mut [u8]) {
        if let Some(packer) = &self.packer {
            assert!(!self.writable);
            // SAFETY: `pack_with` was promised that it fills pieces.
            return self.skip(at, unsafe { packer.copy_piece(at.position, into) });
        }
        let target = into.as_mut_ptr();
        // SAFETY: `walk` stays inside `into` and inside blocks that `push` promised are readable.
        // `into` is exclusive, so it is none of them.
        self.walk(at, into.len(), |block, done, len| unsafe {
            ptr::copy_nonoverlapping(block, target.add(done), len)
        });
    }

    /// Unpacks `from` at `at`. Bytes past the layout's end are dropped.
    #[inline(never)]
    pub(crate) fn scatter(&self, at: &mut Cursor, from: &[u8]) {
        assert!(self.writable);
        if let Some(packer) = &self.packer {
            let piece = ptr::from_ref(from).cast_mut();
            // SAFETY: `pack_with` was promised that it only reads pieces.
            return self.skip(at, unsafe { packer.copy_piece(at.position, piece) });
        }
        // SAFETY: `walk` stays inside `from` and inside blocks that `push` promised are writable
        // and read by nobody else, so `from` is none of them.
        self.walk(at, from.len(), |block, done, len| unsafe {
            ptr::copy_nonoverlapping(from.as_ptr().add(done), block, len)
        });
    }

    /// [`Layout::gather`] from the start.
    #[inline(always)]
    pub(crate) fn gather_all(&self, into: &mut [u8]) {
        if !self.runs.is_empty() || into.len() != self.len {
            return self.gather(&mut Cursor::default(), into);
        }
        // SAFETY: `push` promised that these bytes are readable, and `into` is exclusive.
        unsafe { copy_short(self.start, into.as_mut_ptr(), into.len()) }
    }

    /// [`Layout::scatter`] at the start.
    #[inline(always)]
    pub(crate) fn scatter_all(&self, from: &[u8]) {
        if !self.room().is_some_and(|room| room.fill(from)) {
            self.scatter(&mut Cursor::default(), from);
        }
    }

    #[inline(always)]
    fn room(&self) -> Option<Room> {
        let Self { start, len, writable, .. } = *self;
        (writable && !self.is_intricate.get()).then_some(Room { start, len })
    }

    /// Gives up the memory, if it is one buffer with room for `from`.
    #[inline(always)]
    pub(crate) fn give_room_for(&mut self, from: &[u8]) -> Option<Room> {
        self.room().filter(|room| room.fits(from)).inspect(|_| self.len = 0)
    }

    /// `copy_from_slice`, quicker for a few bytes.
    #[inline(always)]
    pub(crate) fn copy(from: &[u8], into: &mut [u8]) {
        assert!(from.len() == into.len());
        // SAFETY: the slices are equally long, and one is exclusive.
        unsafe { copy_short(from.as_ptr(), into.as_mut_ptr(), from.len()) }
    }

    /// Copies as much of `source` as fits.
    pub(crate) fn copy_from(&self, source: &Layout) {
        assert!(self.writable);
        let mut to = Cursor::default();
        if self.packer.is_some() || source.packer.is_some() {
            let (mut from, mut room) = (Cursor::default(), [0; 4096]);
            while let left @ 1.. = self.len.min(source.len) - to.position {
                let piece = &mut room[..left.min(4096)];
                source.gather(&mut from, piece);
                self.scatter(&mut to, piece);
            }
            return;
        }
        source.walk(&mut Cursor::default(), self.len, |from, _, len| {
            // SAFETY: each `walk` stays inside its own layout's blocks, and ours are writable.
            self.walk(&mut to, len, |block, done, len| unsafe {
                ptr::copy(from.add(done), block, len)
            });
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_layout_is_its_blocks_in_order(
            runs in prop::collection::vec((0..9usize, 0..4usize, 0..5usize), 0..6),
            steps in prop::collection::vec((any::<bool>(), 0..20usize), 0..12),
        ) {
            let mut memory: Vec<u8> = vec![0; 400];
            let (mut layout, mut places, mut start) = (Layout::default(), Vec::new(), 0);
            layout.writable = true;
            let base = memory.as_mut_ptr();
            for (block, gap, count) in runs {
                // SAFETY: the runs fit in `memory`, which is not used again until the layout's last use.
                unsafe { layout.push_strided(base.add(start), block, block + gap, count) }.unwrap();
                places.extend((0..count).flat_map(|index| (0..block).map(move |byte| start + index * (block + gap) + byte)));
                start += count * (block + gap);
            }
            prop_assert_eq!(layout.len(), places.len());

            let (mut at, mut position, mut expected) = (Cursor::default(), 0, vec![0; 400]);
            for (number, (skips, len)) in steps.into_iter().enumerate() {
                let end = places.len().min(position + len);
                if skips {
                    layout.skip(&mut at, len);
                } else {
                    let bytes: Vec<u8> = (0..len).map(|byte| (1 + number * 20 + byte) as u8).collect();
                    layout.scatter(&mut at, &bytes);
                    places[position..end].iter().zip(bytes).for_each(|(&place, byte)| expected[place] = byte);
                }
                position = end;
                prop_assert_eq!(at.position(), position);
            }
            let mut packed = vec![0; places.len()];
            layout.gather(&mut Cursor::default(), &mut packed);
            prop_assert_eq!(packed, places.iter().map(|&place| expected[place]).collect::<Vec<_>>());
            prop_assert_eq!(memory, expected);
        }
    }
}
