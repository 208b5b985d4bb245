//! One endpoint's operations, from the call to the completion.
//!
//! Matching, credits and transfers are the core's. What is here is the bookkeeping that libfabric
//! adds, and each file has the methods for one part of it.

mod access;
mod close;
mod control;
mod jobs;
mod multi;
mod peers;
mod receive;
mod reports;
mod send;

use std::ffi::c_int;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;
use verbline::raw::Completion;
use verbline::{Claim, Endpoint, Name, Status};

use self::access::Accesses;
pub use self::access::{Access, Action};
use self::close::Drain;
use self::jobs::Job;
use self::multi::Untagged;
use self::peers::Peers;
pub use self::receive::Wanted;
use self::reports::{Receipt, Reports};
pub use self::send::Message;
use crate::boundary::Result;
use crate::burst::{BURST, is_spent};
use crate::objects::Object;
use crate::objects::domain::Domain;
use crate::sys::*;

/// Completions taken from the core at once, and how often one call goes back for more.
const BATCH: usize = 256;
const ROUNDS: usize = 32;

/// What a completion from the core belongs to. It is posted as the low bits of the user word,
/// under an index.
mod word {
    pub const BITS: u32 = 3;
    /// An entry of `receipts`: a plain send or receive.
    pub const PLAIN: u64 = 0;
    /// One part of an entry of `jobs`.
    pub const PART: u64 = 1;
    /// The part of a job that asks whether a send has arrived.
    pub const CONFIRMATION: u64 = 2;
    /// The receive into the first multi-receive buffer.
    pub const MULTI: u64 = 3;
    /// The receive that is always posted for control messages.
    pub const CONTROL: u64 = 4;
    /// A send whose failure something else reports.
    pub const IGNORED: u64 = 5;

    #[inline(always)]
    pub fn of(kind: u64, index: usize) -> u64 {
        (index as u64) << BITS | kind
    }

    #[inline(always)]
    pub fn split(word: u64) -> (u64, usize) {
        (word & ((1 << BITS) - 1), (word >> BITS) as usize)
    }
}

pub struct Engine {
    /// It comes first so that it closes before the buffers of `jobs` are freed.
    core: Arc<Endpoint>,
    name: Name,
    enabled: bool,
    pub peers: Peers,
    pub reports: Reports,
    completions: Vec<Completion>,
    receipts: Slab<Receipt>,
    /// Receives that name a peer which has said goodbye. Only a cancellation ends them.
    stranded: Vec<Receipt>,
    /// Messages that a peek has claimed, by the address of its context.
    claims: FxHashMap<usize, Claim>,
    pub untagged: Untagged,
    jobs: Slab<Job>,
    spare_buffers: Vec<Vec<u8>>,
    accesses: Accesses,
    drain: Drain,
    domain: Arc<Object<Domain>>,
}

impl Engine {
    pub fn new(
        core: Arc<Endpoint>,
        domain: Arc<Object<Domain>>,
        caps: u64,
        tx_flags: u64,
        rx_flags: u64,
        supervised: bool,
    ) -> Self {
        Self {
            name: core.address().name(),
            drain: Drain::new(&core, supervised),
            core,
            enabled: false,
            peers: Peers::new(caps),
            reports: Reports::new(tx_flags, rx_flags),
            completions: Vec::with_capacity(BATCH),
            receipts: Slab::new(),
            stranded: Vec::new(),
            claims: FxHashMap::default(),
            untagged: Untagged::default(),
            jobs: Slab::new(),
            spare_buffers: Vec::new(),
            accesses: Accesses::default(),
            domain,
        }
    }

    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub fn enable(&mut self, caps: u64) -> Result {
        if !self.peers.is_bound() {
            return Err(FI_ENOAV as c_int);
        }
        self.reports.check_bound(caps)?;
        self.enabled = true;
        self.await_control();
        Ok(())
    }

    /// Polls the core and reports what has ended. Returns whether anything has.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let busy = self.core.poll(&mut self.completions, BATCH) > 0;
        if busy {
            self.handle_completions();
        }
        busy
    }

    #[inline(always)]
    fn handle_completions(&mut self) {
        let mut completions = std::mem::take(&mut self.completions);
        for round in 1.. {
            // Receives that are posted one at a time may find their next message waiting.
            let mut reposted = false;
            for Completion { user, result, .. } in &completions {
                match (word::split(*user), result) {
                    ((word::PLAIN, index), Ok(status)) => {
                        let receipt = self.receipts.remove(index);
                        self.on_success(receipt, status);
                    }
                    ((kind, index), _) => reposted |= self.on_other(kind, index, result),
                }
            }
            completions.clear();
            if !reposted || round == ROUNDS || !self.poll_again(&mut completions) {
                break;
            }
        }
        self.completions = completions;
        if self.receipts.capacity() | self.jobs.capacity() >= BURST {
            self.shrink();
        }
    }

    /// A slab cannot move its entries, so it shrinks only as far as the last one in use.
    #[cold]
    fn shrink(&mut self) {
        if is_spent(self.receipts.len(), self.receipts.capacity()) {
            self.receipts.shrink_to_fit();
        }
        if is_spent(self.jobs.len(), self.jobs.capacity()) {
            self.jobs.shrink_to_fit();
        }
    }

    #[inline(never)]
    fn poll_again(&self, into: &mut Vec<Completion>) -> bool {
        self.core.poll(into, BATCH) > 0
    }

    /// Returns whether a receive has been posted again.
    #[inline(never)]
    fn on_other(&mut self, kind: u64, index: usize, result: &verbline::Result<Status>) -> bool {
        match (kind, result.clone()) {
            (word::PLAIN, result) => {
                let receipt = self.receipts.remove(index);
                self.on_plain(receipt, result);
            }
            (word::PART, result) => self.on_part(index, result),
            (word::CONFIRMATION, result) => self.on_confirmation(index, result),
            (word::MULTI, result) => self.on_multi(result),
            (word::CONTROL, result) => self.on_control(result),
            _ => {}
        }
        matches!(kind, word::MULTI | word::CONTROL)
    }

    /// Returns a descriptor that becomes readable when there is something to poll for.
    pub fn arm(&self) -> RawFd {
        self.core.arm();
        self.core.event_fd().as_raw_fd()
    }
}
