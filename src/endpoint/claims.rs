//! Who has which bytes of a region: any number of writers, any number of borrowers, or one who does both.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    /// Through a key, or by a copy.
    Written,
    Borrowed,
    BorrowedMutably,
}

/// A use, and how many have it.
type Held = Option<(Use, usize)>;

/// What holds from each offset to the next. No entry repeats the one before.
#[derive(Default)]
pub(super) struct Claims(BTreeMap<usize, Held>);

impl Claims {
    fn before(&self, offset: usize) -> Held {
        self.0.range(..offset).next_back().and_then(|(_, held)| *held)
    }

    pub fn allow(&self, range: &Range<usize>, wanted: Use) -> bool {
        let fits =
            |held: Held| held.is_none_or(|(its, _)| its == wanted && its != Use::BorrowedMutably);
        range.is_empty()
            || fits(self.before(range.start + 1))
                && self.0.range(range.clone()).all(|(_, held)| fits(*held))
    }

    /// They must [allow](Claims::allow) it.
    pub fn add(&mut self, range: &Range<usize>, wanted: Use) {
        self.change(range, |held| Some((wanted, held.map_or(1, |(_, count)| count + 1))));
    }

    pub fn remove(&mut self, range: &Range<usize>) {
        self.change(range, |held| held.filter(|it| it.1 > 1).map(|(its, count)| (its, count - 1)));
    }

    fn change(&mut self, range: &Range<usize>, change: impl Fn(Held) -> Held) {
        for edge in [range.start, range.end] {
            self.0.insert(edge, self.before(edge + 1));
        }
        self.0.range_mut(range.clone()).for_each(|(_, held)| *held = change(*held));
        for edge in [range.start, range.end] {
            if self.0.get(&edge) == Some(&self.before(edge)) {
                self.0.remove(&edge);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_claim_is_allowed_unless_one_that_it_overlaps_forbids_it(
            steps in prop::collection::vec((0..12usize, 0..5usize, 0..4usize), 0..40),
        ) {
            let (mut claims, mut held) = (Claims::default(), Vec::<(Range<usize>, Use)>::new());
            for (start, len, kind) in steps {
                let Some(&wanted) = [Use::Written, Use::Borrowed, Use::BorrowedMutably].get(kind) else {
                    if !held.is_empty() {
                        claims.remove(&held.swap_remove(start % held.len()).0);
                    }
                    continue;
                };
                let range = start..start + len;
                let is_forbidden = held.iter().any(|(other, its)| {
                    range.clone().any(|at| other.contains(&at)) && (*its != wanted || wanted == Use::BorrowedMutably)
                });
                prop_assert_eq!(claims.allow(&range, wanted), !is_forbidden);
                if !is_forbidden {
                    claims.add(&range, wanted);
                    held.push((range, wanted));
                }
            }
            held.iter().for_each(|(range, _)| claims.remove(range));
            prop_assert!(claims.0.is_empty());
        }
    }
}
