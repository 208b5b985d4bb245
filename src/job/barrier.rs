//! A barrier on a binomial tree, which needs one connection for each rank of the job on average.
//!
//! The launcher has a barrier too, but it takes milliseconds, and no peer can be looked up while
//! it is under way.

use super::Job;
use crate::error::Result;
use crate::message::{Envelope, Filter};

const CONTEXT: u32 = u32::MAX;
const ARRIVED: u64 = 0;
const RELEASED: u64 = 1;

/// The rank without its lowest set bit.
fn parent(rank: u32) -> Option<u32> {
    Some(rank & rank.checked_sub(1)?)
}

/// The roots of the subtrees below `rank`, smallest first.
fn children(rank: u32, size: u32) -> impl DoubleEndedIterator<Item = u32> {
    (0..rank.trailing_zeros()).map(move |bit| rank | 1 << bit).filter(move |&child| child < size)
}

impl Job {
    /// Returns once every rank has called it. Transfers go on and handlers run meanwhile.
    ///
    /// It does not wait for earlier operations. Its messages travel in context `u32::MAX`, which
    /// the program must leave alone.
    pub fn barrier(&self) -> Result<()> {
        let tell = |rank, tag| {
            self.endpoint().send(self.peer(rank)?, Envelope::new(tag).context(CONTEXT), &[])
        };
        let hear = |rank, tag| {
            let filter = Filter::new(tag).context(CONTEXT).source(self.peer(rank)?);
            self.endpoint().recv(filter, &mut []).map(drop)
        };
        children(self.rank(), self.size()).try_for_each(|child| hear(child, ARRIVED))?;
        if let Some(parent) = parent(self.rank()) {
            tell(parent, ARRIVED)?;
            hear(parent, RELEASED)?;
        }
        children(self.rank(), self.size()).rev().try_for_each(|child| tell(child, RELEASED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_but_the_first_is_the_child_of_its_parent_alone() {
        for size in (1..70).chain([100_000]) {
            let mut edges: Vec<_> = (0..size)
                .flat_map(|rank| children(rank, size).map(move |child| (child, Some(rank))))
                .collect();
            edges.sort_unstable();
            assert!(edges.into_iter().eq((1..size).map(|rank| (rank, parent(rank)))), "{size}");
        }
        assert_eq!((parent(0), children(0, 100_000).count()), (None, 17));
    }
}
