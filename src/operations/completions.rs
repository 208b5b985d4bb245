//! The ends of raw operations, until a poll takes them.

use crate::message::Completion;
use crate::tables::is_oversized;

pub struct Completions {
    list: Vec<Completion>,
    /// How many of the first ones a poll has taken that had no room for all.
    taken: usize,
}

impl Default for Completions {
    fn default() -> Self {
        Self { list: Vec::with_capacity(64), taken: 0 }
    }
}

impl Completions {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.list.len() != self.list.capacity()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, make: impl FnOnce() -> Completion) {
        push_with(&mut self.list, make);
    }

    pub(super) fn append(&mut self, completions: &mut Vec<Completion>) {
        // A batch must not be left with a burst's vector, where no trim would find it.
        if is_oversized(0, self.list.capacity()) {
            self.list.append(completions);
        } else if !completions.is_empty() {
            move_all(completions, &mut self.list);
        }
    }

    pub(super) fn trim(&mut self) {
        shrink!(self.list);
    }

    /// Moves the oldest to `into`, at most `max` of them, and returns how many.
    #[inline(always)]
    pub fn take(&mut self, into: &mut Vec<Completion>, max: usize) -> usize {
        let count = self.list.len();
        if count > max || self.taken > 0 {
            return self.take_some(into, max);
        }
        if count > 0 {
            move_all(&mut self.list, into);
        }
        count
    }

    #[inline(never)]
    fn take_some(&mut self, into: &mut Vec<Completion>, max: usize) -> usize {
        let count = self.visit(max, |completion| into.push(completion.clone()));
        // The next poll may give this vector to its caller, where no trim would find it.
        if self.list.len() <= max {
            self.trim();
        }
        count
    }

    /// Shows `visit` the oldest, at most `max` of them, forgets those, and returns how many.
    #[inline(always)]
    pub fn visit(&mut self, max: usize, mut visit: impl FnMut(&Completion)) -> usize {
        let left = &self.list[self.taken..];
        let count = left.len().min(max);
        self.taken += count;
        for completion in &left[..count] {
            visit(completion);
        }
        if self.taken == self.list.len() {
            self.taken = 0;
            self.list.clear();
        } else {
            self.move_up();
        }
        count
    }

    #[cold]
    fn move_up(&mut self) {
        if self.taken > self.list.len() / 2 {
            self.list.drain(..std::mem::take(&mut self.taken));
        }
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
    if list.len() == list.capacity() {
        grow(list);
    }
    // SAFETY: there is room for one more, which is written before it counts.
    unsafe {
        list.as_mut_ptr().add(list.len()).write(make());
        list.set_len(list.len() + 1);
    }
}

#[inline(always)]
fn move_all<T>(from: &mut Vec<T>, into: &mut Vec<T>) {
    if into.is_empty() && into.capacity() >= from.len() {
        std::mem::swap(from, into);
    } else {
        into.append(from);
    }
}
