//! Reads, writes and atomics. A key is the id under which its region is published.

use std::ffi::c_void;
use std::slice;

use verbline::raw::IoVec;
use verbline::{Atomic, Envelope, Error, Filter, Status, Target};

use super::reports::Receipt;
use super::{Earlier, Engine, WRITTEN, user_data};
use crate::boundary::Result;
use crate::objects::cq::Entry;
use crate::sys::*;

#[derive(Clone, Copy)]
pub enum Action {
    Read,
    /// With its remote CQ data.
    Write(Option<u64>),
    Atomic(Atomic, Earlier),
}

/// What to do to which memory of whom.
#[derive(Clone, Copy)]
pub struct Rma {
    pub action: Action,
    pub to: fi_addr_t,
    pub address: u64,
    pub key: u64,
}

/// The empty message that follows a write, with its length and its remote CQ data.
fn written(len: usize, data: u64) -> Envelope {
    Envelope::new(len as u64).context(WRITTEN).data(data)
}

impl Engine {
    /// `flags` is `None` for a call that takes none.
    ///
    /// # Safety
    /// The memory that `iovs` and `op` name is the provider's until the operation ends. With
    /// `FI_INJECT`, a write's memory need only last for this call.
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

    /// Like [`Engine::rma`], with exactly these flags.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn start_rma(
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
        let unwanted = Earlier { place: std::ptr::null_mut(), size: 0 };
        let (kind, earlier) = match op.action {
            Action::Read => (FI_RMA | FI_READ, unwanted),
            Action::Write(_) => (FI_RMA | FI_WRITE, unwanted),
            Action::Atomic(_, earlier) if earlier.place.is_null() => {
                (FI_ATOMIC | FI_WRITE, earlier)
            }
            Action::Atomic(_, earlier) => (FI_ATOMIC | FI_READ, earlier),
        };
        let mut target = Target::by_id(op.key, op.address);
        if flags & FI_INJECT != 0 {
            target = target.promised();
        }
        if flags & crate::info::LEVELS != FI_INJECT_COMPLETE {
            target = target.delivered();
        }
        if earlier.place.is_null() {
            target = target.without_fetch();
        }
        let injects = flags & FI_INJECT != 0 && matches!(op.action, Action::Write(_));
        let receipt = Receipt::new(context, kind, flags);
        // SAFETY: the caller's promise.
        let (user, copy) =
            unsafe { self.start_job(receipt, Some((peer, earlier)), iovs, injects) }?;
        let (core, iovs) = (&self.core, copy.as_ref().map_or(iovs, slice::from_ref));
        self.load.begin(peer);
        // SAFETY: the memory is the caller's or the job's, and either lasts until the job ends.
        unsafe {
            match (op.action, len) {
                (Action::Atomic(atomic, _), _) => core.post_atomic(peer, target, atomic, user),
                // An empty operation touches no region, and an empty region is not published.
                (Action::Write(Some(data)), 0) => core.post_send(peer, written(0, data), &[], user),
                (_, 0) => core.post_flush(peer, user),
                (Action::Read, _) => core.post_get(peer, target, iovs, user),
                (Action::Write(None), _) => core.post_put(peer, target, iovs, user),
                (Action::Write(Some(data)), _) => {
                    core.post_put(peer, target.notify_alone(written(len, data)), iovs, user)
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
        self.describe(entry, &status);
    }
}
