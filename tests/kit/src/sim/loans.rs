//! Which of the caller's memory is on loan to operations, and which the adapter can still reach.

use rustc_hash::FxHashMap;
use slotmap::{DenseSlotMap, new_key_type};
use verbline::testing::internals::Span;

new_key_type! {
    pub(super) struct ReachId;
}

#[derive(Default)]
pub(super) struct Loans {
    /// How often each (start, length) is lent. Loans are many, so the usual lookup is exact.
    lent: FxHashMap<(usize, usize), usize>,
    /// What the adapter may touch, and through what. Queue sizes keep this short.
    reachable: DenseSlotMap<ReachId, (Span, &'static str)>,
}

impl Loans {
    pub fn count(&self) -> usize {
        self.lent.values().sum()
    }

    pub fn lend(&mut self, span: Span) {
        *self.lent.entry((span.start, span.len)).or_default() += 1;
    }

    pub fn give_back(&mut self, span: Span) {
        let key = (span.start, span.len);
        let count = self.lent.get_mut(&key).expect("a buffer is given back that was not lent");
        *count -= 1;
        if *count > 0 {
            return;
        }
        self.lent.remove(&key);
        for &(reach, through) in self.reachable.values() {
            let overlaps = reach.start < span.end() && span.start < reach.end();
            assert!(
                !overlaps || self.covers(reach),
                "a buffer of {} bytes is given back while {through} can still reach it",
                span.len
            );
        }
    }

    /// Whether one loan holds all of `span`.
    pub fn covers(&self, span: Span) -> bool {
        self.lent.contains_key(&(span.start, span.len))
            || self.lent.keys().any(|&(start, len)| Span { start, len }.contains(span))
    }

    pub fn reach(&mut self, span: Span, through: &'static str) -> ReachId {
        self.reachable.insert((span, through))
    }

    /// Does nothing if the reach has ended already.
    pub fn end_reach(&mut self, reach: Option<ReachId>) {
        if let Some(reach) = reach {
            self.reachable.remove(reach);
        }
    }
}
