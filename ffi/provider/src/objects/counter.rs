//! Counters of the operations that have ended.

use std::cell::Cell;

use super::Class;
use super::progress::Progress;
use crate::sys::*;

pub struct Counter<E> {
    pub successes: Cell<u64>,
    pub errors: Cell<u64>,
    /// Both, as they were at the last `fi_trywait`.
    pub tried: Cell<(u64, u64)>,
    pub progress: Progress<E>,
}

impl<E> Class for Counter<E> {
    type Face = fid_cntr;
    const CLASS: u32 = FI_CLASS_CNTR;
}

impl<E> Counter<E> {
    #[inline]
    pub fn count(&self, succeeded: bool) {
        let tally = if succeeded { &self.successes } else { &self.errors };
        tally.set(tally.get().wrapping_add(1));
        self.progress.waits.wake();
    }
}
