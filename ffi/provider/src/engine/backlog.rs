//! The RMA operations that have not ended. Each peer has a backlog, in which they wait for their
//! rkey to be looked up, and atomics for the atomic before them.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use verbline::raw::IoVec;
use verbline::{Atomic, Peer};

use crate::sys::*;
use crate::wire::Grant;

/// With this many operations under way, a call returns `-FI_EAGAIN`. A peer that has fewer than its
/// allowance is exempt, so that a target which computes stops no RMA to another.
const MOST_UNDER_WAY: usize = 4096;
const ALLOWANCE: usize = 16;

/// How a lookup names a peer's region.
#[derive(Clone, Copy)]
pub enum Question {
    Key(u64),
    Place { address: u64, len: usize },
}

#[derive(Clone, Copy)]
pub enum Action {
    Read,
    /// With its remote CQ data.
    Write(Option<u64>),
    /// With the place for the earlier value, or null.
    Atomic(Atomic, *mut u64),
}

/// What to do to which memory of whom.
#[derive(Clone, Copy)]
pub struct Rma {
    pub action: Action,
    pub to: fi_addr_t,
    pub address: u64,
    pub key: u64,
}

pub struct Pending {
    pub op: Rma,
    pub peer: Peer,
    pub iovs: SmallVec<[IoVec; 1]>,
    pub len: usize,
    /// Whether a write ends only once it is in place.
    pub flush: bool,
    /// Whether the program may take it as complete since its call.
    pub injected: bool,
}

#[derive(Default)]
pub struct Backlogs {
    pub peers: FxHashMap<Peer, Backlog>,
    pub grants: FxHashMap<(Peer, u64), Grant>,
    under_way: usize,
    injected: usize,
}

#[derive(Default)]
pub struct Backlog {
    pub waiting: VecDeque<usize>,
    /// Those that wait, and those that the core has.
    under_way: usize,
    pub asking: bool,
    /// The region for the first that waits, whose key was another's.
    pub found: Option<Grant>,
    /// The core orders one atomic's effect before another's only if the first has ended.
    pub atomic_under_way: bool,
}

impl Backlogs {
    pub fn under_way(&self) -> usize {
        self.under_way
    }

    pub fn has_unstarted(&self) -> bool {
        self.peers.values().any(|backlog| !backlog.waiting.is_empty())
    }

    pub fn has_injected(&self) -> bool {
        self.injected > 0
    }

    pub fn has_room_for(&self, peer: Peer) -> bool {
        self.under_way < MOST_UNDER_WAY
            || self.peers.get(&peer).is_none_or(|backlog| backlog.under_way < ALLOWANCE)
    }

    pub fn begin(&mut self, peer: Peer, job: usize, injected: bool) {
        let backlog = self.peers.entry(peer).or_default();
        backlog.waiting.push_back(job);
        backlog.under_way += 1;
        self.under_way += 1;
        self.injected += usize::from(injected);
    }

    pub fn end(&mut self, pending: &Pending) {
        let backlog = self.peers.entry(pending.peer).or_default();
        backlog.under_way -= 1;
        self.under_way -= 1;
        self.injected -= usize::from(pending.injected);
        if backlog.under_way == 0 {
            backlog.waiting.shrink_to(ALLOWANCE);
        }
    }
}

impl Pending {
    /// An atomic has no local pieces.
    pub fn remote_len(&self) -> usize {
        if matches!(self.op.action, Action::Atomic(..)) { size_of::<u64>() } else { self.len }
    }
}

impl Action {
    /// The flags of its completion, and the access that it needs.
    pub fn flags(self) -> (u64, u64) {
        match self {
            Self::Read => (FI_RMA | FI_READ, FI_REMOTE_READ),
            Self::Write(_) => (FI_RMA | FI_WRITE, FI_REMOTE_WRITE),
            Self::Atomic(_, result) if result.is_null() => (FI_ATOMIC | FI_WRITE, FI_REMOTE_WRITE),
            Self::Atomic(..) => (FI_ATOMIC | FI_READ, FI_REMOTE_READ | FI_REMOTE_WRITE),
        }
    }
}
