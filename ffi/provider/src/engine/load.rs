//! How many reads, writes and atomics are under way, so that a burst of them takes bounded memory.

use rustc_hash::FxHashMap;
use verbline::Peer;

/// With this many under way, a call returns `-FI_EAGAIN`. A peer that has fewer than its allowance
/// is exempt, so that a target which is stopped holds up no RMA to another.
const MOST: usize = 4096;
const ALLOWANCE: usize = 16;

#[derive(Default)]
pub struct Load {
    peers: FxHashMap<Peer, usize>,
    total: usize,
}

impl Load {
    pub fn has_room_for(&self, peer: Peer) -> bool {
        self.total < MOST || self.peers.get(&peer).is_none_or(|&count| count < ALLOWANCE)
    }

    pub fn begin(&mut self, peer: Peer) {
        *self.peers.entry(peer).or_default() += 1;
        self.total += 1;
    }

    pub fn end(&mut self, peer: Peer) {
        self.peers.entry(peer).and_modify(|count| *count -= 1);
        self.total -= 1;
    }
}
