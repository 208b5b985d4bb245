//! RMA: starts the reads, writes and atomics of a peer's backlog in turn, and ends them.

use std::ffi::c_void;

use smallvec::{SmallVec, smallvec};
use verbline::raw::IoVec;
use verbline::{Peer, Status};

use super::backlog::{Action, Pending, Question, Rma};
use super::jobs::{Job, Work};
use super::reports::Receipt;
use super::{Engine, user_data};
use crate::boundary::Result;
use crate::failure::Failure;
use crate::sys::*;
use crate::wire::{self, Grant};

/// Owners do not say when a key dies, so at this many the cache starts afresh.
const CACHED_GRANTS: usize = 16384;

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

impl Engine {
    /// `flags` is `None` for a call that takes none.
    ///
    /// # Safety
    /// The memory that `iovs` and `op` name is the provider's until the operation ends.
    pub unsafe fn rma(
        &mut self,
        op: Rma,
        iovs: &[IoVec],
        context: *mut c_void,
        flags: Option<u64>,
    ) -> Result {
        // SAFETY: the caller's promise is the same one.
        unsafe { self.enqueue(op, iovs, context, self.reports.tx.flags(flags)) }
    }

    /// Starts a write or an atomic that makes an entry only if it fails.
    ///
    /// # Safety
    /// The memory that `iovs` names is readable.
    pub unsafe fn inject_rma(&mut self, op: Rma, iovs: &[IoVec]) -> Result {
        // SAFETY: with this flag the memory is copied.
        unsafe { self.enqueue(op, iovs, std::ptr::null_mut(), FI_INJECT) }
    }

    /// # Safety
    /// As for [`Engine::rma`]. With `FI_INJECT`, a write's memory need only last for this call.
    unsafe fn enqueue(
        &mut self,
        op: Rma,
        iovs: &[IoVec],
        context: *mut c_void,
        flags: u64,
    ) -> Result {
        let peer = self.peers.resolve(&self.core, op.to)?;
        if !self.backlogs.has_room_for(peer) {
            return Err(self.on_refusal(None));
        }
        let len =
            iovs.iter().try_fold(0usize, |len, iov| len.checked_add(iov.len)).ok_or(FI_EMSGSIZE)?;
        let mut job = Job::new(Receipt::new(context, op.action.flags().0, flags), Work::Send);
        let is_write = matches!(op.action, Action::Write(_));
        let injected = flags & FI_INJECT != 0;
        let iovs = match is_write && injected {
            // SAFETY: the caller's promise.
            true => smallvec![unsafe { self.copy_into(&mut job, iovs) }?],
            false => SmallVec::from_slice(iovs),
        };
        let flush = is_write && flags & crate::info::LEVELS != FI_INJECT_COMPLETE;
        job.work = Work::Rma(Pending { op, peer, iovs, len, flush, injected });
        let index = self.jobs.insert(job);
        self.backlogs.begin(peer, index, injected);
        self.advance(peer);
        Ok(())
    }

    /// Starts what can start in the backlog for `peer`.
    fn advance(&mut self, peer: Peer) {
        while let Some(backlog) = self.backlogs.peers.get_mut(&peer)
            && let Some(&index) = backlog.waiting.front().filter(|_| !backlog.asking)
            && let Job { work: Work::Rma(pending), parts, .. } = &mut self.jobs[index]
        {
            let Rma { action, address, key, .. } = pending.op;
            let (user, is_atomic) = (user_data::part(index), matches!(action, Action::Atomic(..)));
            if is_atomic && backlog.atomic_under_way {
                return;
            }
            // An empty operation touches no region, and an empty region has no grant.
            if pending.len == 0 && !is_atomic {
                backlog.waiting.pop_front();
                match action {
                    // SAFETY: no memory is named.
                    Action::Write(Some(data)) => unsafe {
                        self.core.post_send(peer, wire::written(0, data), &[], user)
                    },
                    _ => self.core.post_flush(peer, user),
                }
                continue;
            }
            let found = backlog.found.take();
            let Some(grant) = found.as_ref().or(self.backlogs.grants.get(&(peer, key))) else {
                backlog.asking = true;
                return self.ask(peer, Question::Key(key));
            };
            let len = pending.remote_len();
            if self.domain.mends_keys && found.is_none() && !grant.covers(address, len) {
                backlog.asking = true;
                return self.ask(peer, Question::Place { address, len });
            }
            let needed = action.flags().1;
            if grant.access & needed != needed || address < grant.base {
                let failure = if address < grant.base { BELOW_REGION } else { FORBIDDEN };
                self.refuse_first(peer, failure);
                continue;
            }
            backlog.waiting.pop_front();
            backlog.atomic_under_way |= is_atomic;
            let target = grant.key.at((address - grant.base) as usize);
            // SAFETY: the memory is the job's, or `rma` was promised it.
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
        if let Work::Rma(Pending { op, peer, len, .. }) = &self.jobs[index].work
            && let Action::Write(Some(data)) = op.action
        {
            let user = user_data::part(index);
            // SAFETY: no memory is named.
            unsafe { self.core.post_send(*peer, wire::written(*len, data), &[], user) };
        }
    }

    #[cold]
    fn refuse_first(&mut self, peer: Peer, failure: Failure) {
        if let Some(index) =
            self.backlogs.peers.get_mut(&peer).and_then(|backlog| backlog.waiting.pop_front())
            && let Job { receipt, work: Work::Rma(pending), .. } = self.jobs.remove(index)
        {
            self.backlogs.end(&pending);
            self.reports.fail(receipt, failure);
        }
    }

    pub(super) fn on_answer(
        &mut self,
        peer: Peer,
        question: Question,
        answer: std::result::Result<&[u8], Failure>,
    ) {
        let backlog = self.backlogs.peers.entry(peer).or_default();
        match (answer.map(Grant::decode), question) {
            (Ok(Some(grant)), Question::Key(key)) => {
                if self.backlogs.grants.len() == CACHED_GRANTS {
                    self.backlogs.grants.clear();
                }
                self.backlogs.grants.insert((peer, key), grant);
            }
            (Ok(Some(grant)), Question::Place { .. }) => backlog.found = Some(grant),
            (Ok(None), Question::Key(_)) if self.domain.mends_keys => {
                if let Some(&first) = backlog.waiting.front()
                    && let Work::Rma(pending) = &self.jobs[first].work
                {
                    let (address, len) = (pending.op.address, pending.remote_len());
                    return self.ask(peer, Question::Place { address, len });
                }
            }
            (answer, _) => self.refuse_first(peer, answer.err().unwrap_or(UNKNOWN_KEY)),
        }
        self.backlogs.peers.entry(peer).or_default().asking = false;
        self.advance(peer);
    }

    pub(super) fn on_rma_end(
        &mut self,
        receipt: Receipt,
        pending: Pending,
        failure: Option<Failure>,
        status: Option<Status>,
    ) {
        self.backlogs.end(&pending);
        let Pending { op: Rma { action, key, .. }, peer, .. } = pending;
        if failure.is_some() {
            self.backlogs.grants.remove(&(peer, key));
        }
        let Action::Atomic(_, result) = action else { return self.report(receipt, failure) };
        if let Some(earlier) = status.and_then(|status| status.data).filter(|_| !result.is_null()) {
            // SAFETY: `rma` was promised this place.
            unsafe { result.write_unaligned(earlier) };
        }
        self.report(receipt, failure);
        self.backlogs.peers.entry(peer).or_default().atomic_under_way = false;
        self.advance(peer);
    }
}
