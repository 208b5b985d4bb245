//! The life of an operation: it borrows the caller's memory, finishes once, and is collected.

use slotmap::new_key_type;

use super::Core;
use crate::device::{Device, LinkId};
use crate::error::{Error, Result};
use crate::memory::Layout;
use crate::message::{Label, Status};

new_key_type! {
    pub(crate) struct OpId;
}

const MAX_SPARE_LAYOUTS: usize = 4096;

pub(super) struct Op {
    pub layout: Layout,
    pub state: State,
    pub reports: Reports,
}

/// Who is told when an operation ends.
#[derive(Clone, Copy)]
pub(super) enum Reports {
    Nobody,
    /// It is put in [`Core::finished`].
    Endpoint,
    /// It is the notification of this put.
    Put(LinkId, OpId),
}

pub(super) enum State {
    /// Not handed over yet, a receive that has its message, or a one-sided operation.
    Busy,
    Send {
        label: Label,
        path: Path,
        synchronous: bool,
    },
    /// A receive at this place among the posted ones.
    Posted(u32),
    Done(Result<Status>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    Eager,
    ZeroCopy,
}

impl<D: Device> Core<D> {
    /// Makes an operation on the memory that `describe` lays out, and has `start` set it going.
    /// If `describe` fails, the operation ends with that error instead.
    #[inline(always)]
    pub fn begin(
        &mut self,
        writable: bool,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
        start: impl FnOnce(&mut Self, OpId),
    ) -> OpId {
        let mut layout = self.spare_layouts.pop().unwrap_or_default();
        layout.reset(writable);
        let described = if self.closed { Err(Error::Closed) } else { describe(&mut layout) };
        #[cfg(feature = "__testing")]
        layout.extents().for_each(|span| self.device.audit(span, true));
        let op = self.ops.insert(Op { layout, state: State::Busy, reports: Reports::Nobody });
        match described {
            Ok(()) => start(self, op),
            Err(error) => self.finish(op, Err(error)),
        }
        op
    }

    /// Ends the operation. The device must be done with its memory.
    #[inline]
    pub(super) fn finish(&mut self, id: OpId, outcome: Result<Status>) {
        let op = &mut self.ops[id];
        debug_assert!(!matches!(op.state, State::Done(_)));
        #[cfg(feature = "__testing")]
        op.layout.extents().for_each(|span| self.device.audit(span, false));
        op.layout.reset(false);
        op.state = State::Done(outcome);
        self.ended += 1;
        self.news = true;
        match op.reports {
            Reports::Nobody => {}
            Reports::Endpoint => self.finished.push_back(id),
            Reports::Put(link, put) => self.on_notified(link, put, id),
        }
    }

    #[inline(always)]
    pub(super) fn finish_send(&mut self, id: OpId, label: Label) {
        let len = self.ops[id].layout.len();
        self.counters.messages_sent += 1;
        self.counters.bytes_sent += len as u64;
        self.finish(id, Ok(Status::new(self.this(), label, len)));
    }

    #[inline(always)]
    pub(super) fn finish_receive(&mut self, id: OpId, status: Status) {
        let capacity = self.ops[id].layout.len();
        self.counters.messages_received += 1;
        self.counters.bytes_received += status.len.min(capacity) as u64;
        self.finish(
            id,
            if status.len <= capacity {
                Ok(status)
            } else {
                Err(Error::Truncated { status, capacity })
            },
        );
    }

    /// Whether the operation has ended, collected or not.
    #[inline(always)]
    pub fn is_done(&self, id: OpId) -> bool {
        self.ops.get(id).is_none_or(|op| matches!(op.state, State::Done(_)))
    }

    /// Forgets a finished operation and returns its outcome.
    #[inline(always)]
    pub fn collect(&mut self, id: OpId) -> Option<Result<Status>> {
        if !self.is_done(id) {
            return None;
        }
        let Op { layout, state: State::Done(outcome), .. } = self.ops.remove(id)? else {
            return None;
        };
        if layout.has_allocation() && self.spare_layouts.len() < MAX_SPARE_LAYOUTS {
            self.spare_layouts.push(layout);
        }
        Some(outcome)
    }

    /// Has the operation put in [`Core::finished`] when it ends, or now if it has.
    pub fn watch(&mut self, id: OpId) {
        let Some(op) = self.ops.get_mut(id) else { return };
        op.reports = Reports::Endpoint;
        if matches!(op.state, State::Done(_)) {
            self.finished.push_back(id);
            self.news = true;
        }
    }

    /// Ends a receive that has no message yet, and says whether it was one.
    pub fn cancel(&mut self, id: OpId) -> bool {
        let Some(&Op { state: State::Posted(place), .. }) = self.ops.get(id) else { return false };
        self.posted.remove(place);
        self.finish(id, Err(Error::Cancelled));
        true
    }
}
