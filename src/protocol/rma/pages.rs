//! Where an access's bytes lie in a region, if they lie in a list of pages.

use std::collections::VecDeque;

use crate::error::{Error, Result};
use crate::key::{PageList, Target};

impl PageList<'_> {
    /// Checks the list against the `len` bytes of the caller's buffer.
    pub(super) fn check(self, len: usize) -> Result<()> {
        if self.numbers.len() > Target::MAX_PAGES {
            return Err(Error::Argument(
                "this list has more than `Target::MAX_PAGES` pages: split it over several requests",
            ));
        }
        if self.size == 0 {
            return Err(Error::Argument("the pages have no bytes: give their size"));
        }
        if self.size.checked_mul(self.numbers.len()) != Some(len) {
            return Err(Error::Argument(
                "the buffer is not as long as the target's pages together: give both sides the same number of pages, of the same size",
            ));
        }
        Ok(())
    }

    /// Where the furthest page starts, from the target's offset on.
    pub(super) fn last_start(self) -> Option<usize> {
        self.numbers.iter().max().map(|number| number.saturating_mul(self.size))
    }
}

pub(super) struct Pages {
    size: usize,
    numbers: Vec<usize>,
    /// The bytes from the target's offset to the end of the furthest page.
    reach: usize,
    /// Where in the caller's buffer each bounced read belongs. They end in order, and their address
    /// would not tell, since a list may name a page twice.
    pub fetches: VecDeque<usize>,
    /// Once it has filled the link, the pieces that may still be in flight when it goes on.
    pub goes_on_at: usize,
}

impl Pages {
    /// `None` for an empty list, which is an access of no bytes.
    pub fn new(list: PageList<'_>) -> Option<Box<Self>> {
        let (size, reach) = (list.size, list.last_start()?.saturating_add(list.size));
        Some(Box::new(Self {
            size,
            numbers: list.numbers.into(),
            reach,
            fetches: VecDeque::new(),
            goes_on_at: usize::MAX,
        }))
    }

    pub fn reach(&self) -> usize {
        self.reach
    }

    /// How far from the target's offset the byte at `position` lies, and what is left of its page.
    pub fn locate(&self, position: usize) -> (usize, usize) {
        let (index, within) = (position / self.size, position % self.size);
        self.numbers.get(index).map_or((0, 0), |it| (it * self.size + within, self.size - within))
    }
}
