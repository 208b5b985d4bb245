//! Reads, writes and atomics. A key is the id under which its region is published.

use std::ffi::c_void;

use verbline::raw::IoVec;
use verbline::{Atomic, Error, Filter, Status, Target};

use super::jobs::{Job, Work};
use super::reports::Receipt;
use super::{Engine, user_data};
use crate::boundary::Result;
use crate::objects::cq::Entry;
use crate::sys::*;
use crate::wire::{self, WRITTEN};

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
        unsafe { self.start_rma(op, iovs, context, self.reports.tx.flags(flags)) }
    }

    /// Starts a write or an atomic that makes an entry only if it fails.
    ///
    /// # Safety
    /// The memory that `iovs` names is readable.
    pub unsafe fn inject_rma(&mut self, op: Rma, iovs: &[IoVec]) -> Result {
        // SAFETY: with this flag the memory is copied.
        unsafe { self.start_rma(op, iovs, std::ptr::null_mut(), FI_INJECT) }
    }

    /// # Safety
    /// As for [`Engine::rma`]. With `FI_INJECT`, a write's memory need only last for this call.
    unsafe fn start_rma(
        &mut self,
        op: Rma,
        iovs: &[IoVec],
        context: *mut c_void,
        flags: u64,
    ) -> Result {
        let peer = self.peers.resolve(&self.core, op.to)?;
        if !self.load.has_room_for(peer) {
            return Err(self.on_refusal(None));
        }
        let len =
            iovs.iter().try_fold(0usize, |len, iov| len.checked_add(iov.len)).ok_or(FI_EMSGSIZE)?;
        let (kind, place) = match op.action {
            Action::Read => (FI_RMA | FI_READ, std::ptr::null_mut()),
            Action::Write(_) => (FI_RMA | FI_WRITE, std::ptr::null_mut()),
            Action::Atomic(_, place) if place.is_null() => (FI_ATOMIC | FI_WRITE, place),
            Action::Atomic(_, place) => (FI_ATOMIC | FI_READ, place),
        };
        let mut job = Job::new(Receipt::new(context, kind, flags), Work::Rma(peer, place));
        let copy;
        let (mut target, mut iovs) = (Target::by_id(op.key, op.address), iovs);
        if flags & FI_INJECT != 0 {
            target = target.promised();
            if let Action::Write(_) = op.action {
                // SAFETY: the caller's promise.
                copy = [unsafe { self.copy_into(&mut job, iovs) }?];
                iovs = &copy;
            }
        }
        if flags & crate::info::LEVELS != FI_INJECT_COMPLETE {
            target = target.delivered();
        }
        if place.is_null() {
            target = target.without_fetch();
        }
        self.load.begin(peer);
        let (core, user) = (&self.core, user_data::of(user_data::JOB, self.jobs.insert(job)));
        // SAFETY: the memory is the caller's or the job's, and either lasts until the job ends.
        unsafe {
            match (op.action, len) {
                (Action::Atomic(atomic, _), _) => core.post_atomic(peer, target, atomic, user),
                // An empty operation touches no region, and an empty region is not published.
                (Action::Write(Some(data)), 0) => {
                    core.post_send(peer, wire::written(0, data), &[], user)
                }
                (_, 0) => core.post_flush(peer, user),
                (Action::Read, _) => core.post_get(peer, target, iovs, user),
                (Action::Write(None), _) => core.post_put(peer, target, iovs, user),
                (Action::Write(Some(data)), _) => {
                    core.post_put(peer, target.notify_alone(wire::written(len, data)), iovs, user)
                }
            }
        }
        Ok(())
    }

    pub(super) fn await_written(&mut self) {
        // SAFETY: no memory is named.
        unsafe { self.core.post_recv(Filter::any().context(WRITTEN), &[], user_data::WRITTEN) };
    }

    /// A peer's write with CQ data is in place.
    pub(super) fn on_written(&mut self, result: verbline::Result<Status>) {
        if result == Err(Error::Closed) {
            return;
        }
        self.await_written();
        let Ok(status) = result else { return };
        let receipt = Receipt::new(std::ptr::null_mut(), FI_RMA | FI_REMOTE_WRITE, 0);
        let entry = Entry { len: status.tag as usize, tag: 0, ..receipt.entry_for(&status) };
        let source = self.peers.source(&self.core, status.source);
        self.reports.rx.queue.iter().for_each(|queue| queue.push(entry, source));
    }
}
