//! The ends of operations that were posted with a word, until a poll takes them.

use std::collections::VecDeque;

use crate::error::Result;
use crate::message::{Completion, Status};

pub(crate) struct Completions {
    /// What a poll had no room for. These come first.
    left: VecDeque<Completion>,
    /// A poll usually takes all of these, with one copy.
    new: Vec<Completion>,
}

impl Completions {
    pub(super) fn new() -> Self {
        Self { left: VecDeque::new(), new: Vec::with_capacity(64) }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        (self.new.len() | self.left.len()) == 0
    }

    #[inline(always)]
    pub(super) fn push(&mut self, user: u64, result: Result<Status>) {
        // Unlike `push`, this builds the value in place.
        self.new.extend([Completion { user, result }]);
    }

    pub(super) fn append(&mut self, completions: &mut Vec<Completion>) {
        self.new.append(completions);
    }

    /// Moves the oldest to `into`, at most `max` of them, and returns how many.
    #[inline(always)]
    pub fn take(&mut self, into: &mut Vec<Completion>, max: usize) -> usize {
        let count = self.new.len();
        if count > max || !self.left.is_empty() {
            return self.take_some(into, max);
        }
        if count > 0 {
            into.append(&mut self.new);
        }
        count
    }

    #[inline(never)]
    fn take_some(&mut self, into: &mut Vec<Completion>, max: usize) -> usize {
        self.left.extend(self.new.drain(..));
        let count = max.min(self.left.len());
        into.extend(self.left.drain(..count));
        count
    }
}
