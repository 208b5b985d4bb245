//! What all connections work with, and the turns that they take at what is scarce.

use std::collections::VecDeque;

use crate::device::{Device, LinkId};
use crate::peer::Peer;
use crate::protocol::eager::Pool;
use crate::protocol::env::Env;
use crate::protocol::matching::Matcher;
use crate::protocol::rendezvous::Budget;
use crate::protocol::rma::{Regions, Shared};
use crate::tables::Table;

pub(in crate::protocol) struct Context<D> {
    pub env: Env<D>,
    pub matcher: Matcher,
    pub pool: Pool,
    pub budget: Budget,
    pub rma: Shared,
    pub regions: Regions,
    pub turns: Turns,
    /// Whose connection each side link belongs to, and how many there are.
    pub sides: Table<LinkId, Peer>,
    pub side_count: usize,
}

impl<D: Device> Context<D> {
    pub fn add_side(&mut self, link: LinkId, peer: Peer) {
        self.sides.insert(link, peer);
        self.side_count += 1;
        self.env.counters.rails_joined += 1;
    }

    pub fn close_side(&mut self, link: LinkId) {
        self.sides.remove(link);
        self.side_count -= 1;
        self.env.device.close(link);
    }
}

/// An entry may outlive its connection.
pub(in crate::protocol) struct Turns {
    /// Connections to flush before progress returns.
    pub dirty: Vec<Peer>,
    /// Those that wait for a send buffer, for a read, or for others to unpin memory.
    pub starved: VecDeque<Peer>,
    pub readers: VecDeque<Peer>,
    pub unpinned: Vec<Peer>,
    /// Those whose peer has spoken of closing an idle link. Each is dirty too.
    pub idle: Vec<Peer>,
    /// Likewise, those whose peer has asked for side links.
    pub joining: Vec<Peer>,
    /// How many are closing.
    pub closing: usize,
    /// Counts polls. Each ends every burst of sends.
    pub round: u64,
    /// Whether a send has been held since the service last looked, and whether it will soon look.
    pub has_held: bool,
    pub is_ticking_fast: bool,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            dirty: Vec::with_capacity(64),
            starved: VecDeque::with_capacity(64),
            readers: VecDeque::new(),
            unpinned: Vec::new(),
            idle: Vec::new(),
            joining: Vec::new(),
            closing: 0,
            round: 1,
            has_held: false,
            is_ticking_fast: false,
        }
    }
}

impl Turns {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.readers.len() | self.unpinned.len() | self.starved.len() | self.dirty.len() == 0
    }
}
