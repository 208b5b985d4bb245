//! What all channels share: batches, and the receive buffers that credit limits grow into.

use super::batch::Batch;
use crate::peer::Peer;

#[derive(Default)]
pub(in crate::protocol) struct Pool {
    /// Boxed, since channels take and return them.
    #[allow(clippy::vec_box)]
    pub(super) batches: Vec<Box<Batch>>,
    /// The peers that have asked for a higher limit and have not gone quiet since.
    pub(super) wanting: Vec<Peer>,
    /// The sum of all limits, and how much of that they started with.
    pub(super) credits: usize,
    pub(super) first_credits: usize,
}

impl Pool {
    pub fn credits(&self) -> usize {
        self.credits
    }

    /// Forgets each peer for which `is_quiet` says so.
    pub fn forget_quiet(&mut self, mut is_quiet: impl FnMut(Peer) -> bool) {
        self.wanting.retain(|&peer| !is_quiet(peer));
    }
}
