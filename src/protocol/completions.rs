//! The ends of operations that were posted with a word, until a poll takes them.

use std::collections::VecDeque;

use crate::error::Result;
use crate::message::{Completion, Status};

pub(crate) struct Completions {
    /// What a poll had no room for. These come first.
    left: VecDeque<Completion>,
    /// A poll usually takes all of these at once.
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
    pub(super) fn succeed(&mut self, user: u64, status: Status) {
        push_with(&mut self.new, || Completion { user, result: Ok(status) });
    }

    #[inline(always)]
    pub(super) fn push(&mut self, user: u64, result: Result<Status>) {
        push_with(&mut self.new, || Completion { user, result });
    }

    pub(super) fn trim(&mut self) {
        shrink!(self.left, self.new);
    }

    pub(super) fn append(&mut self, completions: &mut Vec<Completion>) {
        if !completions.is_empty() {
            move_all(completions, &mut self.new);
        }
    }

    /// Moves the oldest to `into`, at most `max` of them, and returns how many.
    #[inline(always)]
    pub fn take(&mut self, into: &mut Vec<Completion>, max: usize) -> usize {
        let count = self.new.len();
        if count > max || !self.left.is_empty() {
            return self.take_some(into, max);
        }
        if count > 0 {
            move_all(&mut self.new, into);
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

/// `Vec::push` builds a value that needs dropping on the stack, in case growing fails, and then
/// copies it. This builds it in place.
#[inline(always)]
pub(super) fn push_with<T>(list: &mut Vec<T>, make: impl FnOnce() -> T) {
    #[cold]
    fn grow<T>(list: &mut Vec<T>) {
        list.reserve(1);
    }
    while list.len() == list.capacity() {
        grow(list);
    }
    list.push(make());
}

#[inline(always)]
fn move_all<T>(from: &mut Vec<T>, into: &mut Vec<T>) {
    if into.is_empty() && into.capacity() >= from.len() {
        std::mem::swap(from, into);
    } else {
        into.append(from);
    }
}
