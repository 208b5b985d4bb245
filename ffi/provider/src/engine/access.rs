//! Reads, writes and atomics. Each peer has a line, in which they wait for their key to be looked
//! up, and atomics for the atomic before them.

use std::collections::VecDeque;
use std::ffi::c_void;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use verbline::raw::IoVec;
use verbline::{Atomic, Peer, Status};

use super::control::Question;
use super::jobs::{Job, Work};
use super::reports::Receipt;
use super::{Engine, word};
use crate::boundary::Result;
use crate::failure::Failure;
use crate::sys::*;
use crate::wire::{self, Grant};

/// Owners do not say when a key dies, so at this many the cache starts afresh.
const CACHED_GRANTS: usize = 16384;

/// With this many accesses under way, a call returns `-FI_EAGAIN`. A peer that has fewer than its
/// allowance is exempt, so that a target which computes stops no access to another.
const MOST_UNDER_WAY: usize = 4096;
const ALLOWANCE: usize = 16;

const UNKNOWN_KEY: Failure = Failure::new(
    FI_EKEYREJECTED,
    "the peer has no region with this key that is open to remote access: pass on what `fi_mr_key` gave, and keep the region open",
);
const FORBIDDEN: Failure = Failure::new(
    FI_EACCES,
    "the region does not allow this: register it with FI_REMOTE_READ for reads and fetches, and FI_REMOTE_WRITE for writes and atomics",
);
const BELOW_REGION: Failure = Failure::new(
    FI_EACCES,
    "the address lies before the region: under FI_MR_VIRT_ADDR, give an address of the target and not an offset",
);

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
pub struct Access {
    pub action: Action,
    pub to: fi_addr_t,
    pub address: u64,
    pub key: u64,
}

pub struct Pending {
    access: Access,
    peer: Peer,
    iovs: SmallVec<[IoVec; 1]>,
    len: usize,
    /// Whether a write ends only once it is in place.
    flush: bool,
    /// Whether the program may take it as complete since its call.
    injected: bool,
}

#[derive(Default)]
pub struct Accesses {
    lines: FxHashMap<Peer, Line>,
    grants: FxHashMap<(Peer, u64), Grant>,
    under_way: usize,
    injected: usize,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<usize>,
    /// Those that wait, and those that the core has.
    under_way: usize,
    asking: bool,
    /// The region for the first in line, whose key was another's.
    found: Option<Grant>,
    /// The core orders one atomic's effect before another's only if the first has ended.
    atomic_under_way: bool,
}

impl Accesses {
    pub fn under_way(&self) -> usize {
        self.under_way
    }

    pub fn has_unstarted(&self) -> bool {
        self.lines.values().any(|line| !line.waiting.is_empty())
    }

    pub fn has_injected(&self) -> bool {
        self.injected > 0
    }

    fn has_room_for(&self, peer: Peer) -> bool {
        self.under_way < MOST_UNDER_WAY
            || self.lines.get(&peer).is_none_or(|line| line.under_way < ALLOWANCE)
    }

    fn begin(&mut self, peer: Peer, job: usize, injected: bool) {
        let line = self.lines.entry(peer).or_default();
        line.waiting.push_back(job);
        line.under_way += 1;
        self.under_way += 1;
        self.injected += usize::from(injected);
    }

    fn end(&mut self, pending: &Pending) {
        let line = self.lines.entry(pending.peer).or_default();
        line.under_way -= 1;
        self.under_way -= 1;
        self.injected -= usize::from(pending.injected);
        if line.under_way == 0 {
            line.waiting.shrink_to(ALLOWANCE);
        }
    }
}

impl Pending {
    /// An atomic has no local pieces.
    fn remote_len(&self) -> usize {
        if matches!(self.access.action, Action::Atomic(..)) { size_of::<u64>() } else { self.len }
    }
}

impl Action {
    /// The flags of its completion, and the access that it needs.
    fn flags(self) -> (u64, u64) {
        match self {
            Self::Read => (FI_RMA | FI_READ, FI_REMOTE_READ),
            Self::Write(_) => (FI_RMA | FI_WRITE, FI_REMOTE_WRITE),
            Self::Atomic(_, result) if result.is_null() => (FI_ATOMIC | FI_WRITE, FI_REMOTE_WRITE),
            Self::Atomic(..) => (FI_ATOMIC | FI_READ, FI_REMOTE_READ | FI_REMOTE_WRITE),
        }
    }
}

impl Engine {
    /// `flags` is `None` for a call that takes none.
    ///
    /// # Safety
    /// The memory that `iovs` and `access` name is the provider's until the operation ends.
    pub unsafe fn access(
        &mut self,
        access: Access,
        iovs: &[IoVec],
        context: *mut c_void,
        flags: Option<u64>,
    ) -> Result {
        // SAFETY: the caller's promise is the same one.
        unsafe { self.enqueue(access, iovs, context, self.reports.tx.flags(flags)) }
    }

    /// Starts a write or an atomic that makes an entry only if it fails.
    ///
    /// # Safety
    /// The memory that `iovs` names is readable.
    pub unsafe fn inject_access(&mut self, access: Access, iovs: &[IoVec]) -> Result {
        // SAFETY: with this flag the memory is copied.
        unsafe { self.enqueue(access, iovs, std::ptr::null_mut(), FI_INJECT) }
    }

    /// # Safety
    /// As for [`Engine::access`]. With `FI_INJECT`, a write's memory need only last for this call.
    unsafe fn enqueue(
        &mut self,
        access: Access,
        iovs: &[IoVec],
        context: *mut c_void,
        flags: u64,
    ) -> Result {
        let peer = self.peers.resolve(&self.core, access.to)?;
        if !self.accesses.has_room_for(peer) {
            return Err(self.on_refusal(None));
        }
        let len =
            iovs.iter().try_fold(0usize, |len, iov| len.checked_add(iov.len)).ok_or(FI_EMSGSIZE)?;
        let mut job = Job::new(Receipt::new(context, access.action.flags().0, flags), Work::Send);
        let is_write = matches!(access.action, Action::Write(_));
        let injected = flags & FI_INJECT != 0;
        let iovs = match is_write && injected {
            // SAFETY: the caller's promise.
            true => smallvec![unsafe { self.copy_into(&mut job, iovs) }?],
            false => SmallVec::from_slice(iovs),
        };
        let flush = is_write && flags & crate::info::LEVELS != FI_INJECT_COMPLETE;
        job.work = Work::Access(Pending { access, peer, iovs, len, flush, injected });
        let index = self.jobs.insert(job);
        self.accesses.begin(peer, index, injected);
        self.advance(peer);
        Ok(())
    }

    /// Starts what can start in the line for `peer`.
    fn advance(&mut self, peer: Peer) {
        while let Some(line) = self.accesses.lines.get_mut(&peer)
            && let Some(&index) = line.waiting.front().filter(|_| !line.asking)
            && let Job { work: Work::Access(pending), parts, .. } = &mut self.jobs[index]
        {
            let Access { action, address, key, .. } = pending.access;
            let (user, is_atomic) =
                (word::of(word::PART, index), matches!(action, Action::Atomic(..)));
            if is_atomic && line.atomic_under_way {
                return;
            }
            // An empty access touches no region, and an empty region has no grant.
            if pending.len == 0 && !is_atomic {
                line.waiting.pop_front();
                match action {
                    // SAFETY: no memory is named.
                    Action::Write(Some(data)) => unsafe {
                        self.core.post_send(peer, wire::written(0, data), &[], user)
                    },
                    _ => self.core.post_flush(peer, user),
                }
                continue;
            }
            let found = line.found.take();
            let Some(grant) = found.as_ref().or(self.accesses.grants.get(&(peer, key))) else {
                line.asking = true;
                return self.ask(peer, Question::Key(key));
            };
            let len = pending.remote_len();
            if self.domain.mends_keys && found.is_none() && !grant.covers(address, len) {
                line.asking = true;
                return self.ask(peer, Question::Place { address, len });
            }
            let needed = action.flags().1;
            if grant.access & needed != needed || address < grant.base {
                let failure = if address < grant.base { BELOW_REGION } else { FORBIDDEN };
                self.refuse_first(peer, failure);
                continue;
            }
            line.waiting.pop_front();
            line.atomic_under_way |= is_atomic;
            let target = grant.key.at((address - grant.base) as usize);
            // SAFETY: the memory is the job's, or `access` was promised it.
            unsafe {
                match action {
                    Action::Read => self.core.post_get(peer, target, &pending.iovs, user),
                    Action::Write(None) => self.core.post_put(peer, target, &pending.iovs, user),
                    Action::Write(Some(data)) => self.core.post_put(
                        peer,
                        target.notify(wire::written(pending.len, data)),
                        &pending.iovs,
                        user,
                    ),
                    Action::Atomic(atomic, _) => self.core.post_atomic(peer, target, atomic, user),
                }
            }
            if pending.flush {
                *parts += 1;
                self.core.post_flush(peer, user);
            }
        }
    }

    /// The core's notice vouches for earlier writes too, so it sends none after one has failed. CQ
    /// data vouches only for its own write, which has succeeded. This send takes that part's place.
    #[cold]
    pub(super) fn send_withheld_data(&mut self, index: usize) {
        if let Work::Access(Pending { access, peer, len, .. }) = &self.jobs[index].work
            && let Action::Write(Some(data)) = access.action
        {
            let user = word::of(word::PART, index);
            // SAFETY: no memory is named.
            unsafe { self.core.post_send(*peer, wire::written(*len, data), &[], user) };
        }
    }

    #[cold]
    fn refuse_first(&mut self, peer: Peer, failure: Failure) {
        if let Some(index) =
            self.accesses.lines.get_mut(&peer).and_then(|line| line.waiting.pop_front())
            && let Job { receipt, work: Work::Access(pending), .. } = self.jobs.remove(index)
        {
            self.accesses.end(&pending);
            self.reports.fail(receipt, failure);
        }
    }

    pub(super) fn on_answer(
        &mut self,
        peer: Peer,
        question: Question,
        answer: std::result::Result<&[u8], Failure>,
    ) {
        let line = self.accesses.lines.entry(peer).or_default();
        match (answer.map(Grant::decode), question) {
            (Ok(Some(grant)), Question::Key(key)) => {
                if self.accesses.grants.len() == CACHED_GRANTS {
                    self.accesses.grants.clear();
                }
                self.accesses.grants.insert((peer, key), grant);
            }
            (Ok(Some(grant)), Question::Place { .. }) => line.found = Some(grant),
            (Ok(None), Question::Key(_)) if self.domain.mends_keys => {
                if let Some(&first) = line.waiting.front()
                    && let Work::Access(pending) = &self.jobs[first].work
                {
                    let (address, len) = (pending.access.address, pending.remote_len());
                    return self.ask(peer, Question::Place { address, len });
                }
            }
            (answer, _) => self.refuse_first(peer, answer.err().unwrap_or(UNKNOWN_KEY)),
        }
        self.accesses.lines.entry(peer).or_default().asking = false;
        self.advance(peer);
    }

    pub(super) fn on_access_end(
        &mut self,
        receipt: Receipt,
        pending: Pending,
        failure: Option<Failure>,
        status: Option<Status>,
    ) {
        self.accesses.end(&pending);
        let Pending { access: Access { action, key, .. }, peer, .. } = pending;
        if failure.is_some() {
            self.accesses.grants.remove(&(peer, key));
        }
        let Action::Atomic(_, result) = action else { return self.report(receipt, failure) };
        if let Some(earlier) = status.and_then(|status| status.data).filter(|_| !result.is_null()) {
            // SAFETY: `access` was promised this place.
            unsafe { result.write_unaligned(earlier) };
        }
        self.report(receipt, failure);
        self.accesses.lines.entry(peer).or_default().atomic_under_way = false;
        self.advance(peer);
    }
}
