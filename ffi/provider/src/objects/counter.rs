//! Counters of the operations that have ended.

use std::cell::Cell;
use std::sync::Arc;

use super::domain::Domain;
use super::progress::Progress;
use super::{Class, Object};
use crate::sys::*;

pub struct Counter<E> {
    pub successes: Cell<u64>,
    pub errors: Cell<u64>,
    pub progress: Progress<E>,
    pub domain: Arc<Object<Domain>>,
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
        self.progress.wake();
    }
}
