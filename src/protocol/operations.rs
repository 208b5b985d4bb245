//! The life of an operation: it borrows the caller's memory, finishes once, and is collected.

use super::matching::Serial;
use super::{Core, OpId};
use crate::address::Peer;
use crate::device::{Device, LinkId};
use crate::error::{Error, Result};
use crate::memory::Layout;
use crate::message::{Label, Status};

pub(super) struct Op {
    pub layout: Layout,
    pub state: State,
    pub reports: Reports,
    /// A send's from the start, and any other operation's once it has succeeded.
    pub label: Label,
    source: Peer,
    len: usize,
    pub error: Option<Box<Error>>,
    /// For a receive that has matched, its message's place in the order of arrival.
    pub arrival: Option<Serial>,
}

/// Who is told when an operation ends.
#[derive(Clone, Copy)]
pub(super) enum Reports {
    Nobody,
    /// It is put in [`Core::finished`].
    Endpoint,
    /// Likewise, and it is a send that its caller takes as complete already.
    Promised,
    /// It is put in [`Core::completions`] with this word.
    Word(u64),
    /// It is the notification of this put.
    Put(LinkId, OpId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Not handed over yet, a receive that has its message, or a one-sided operation.
    Busy,
    Send {
        path: Path,
        synchronous: bool,
    },
    /// A receive that has no message yet.
    Posted,
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    Eager,
    ZeroCopy,
}

impl Op {
    pub fn new() -> Self {
        Self {
            layout: Layout::default(),
            state: State::Done,
            reports: Reports::Nobody,
            label: Label::default(),
            source: Peer::new(Default::default(), 0),
            len: 0,
            error: None,
            arrival: None,
        }
    }

    /// Whether it is a send that one EAGER record can stand for, if it fits.
    #[inline(always)]
    pub fn is_plain_send(&self) -> bool {
        matches!(self.state, State::Send { path: Path::Eager, synchronous: false })
    }

    /// Writes down what it will report if it succeeds.
    #[inline(always)]
    pub fn set_status(&mut self, source: Peer, label: Label, len: usize) {
        (self.source, self.label, self.len) = (source, label, len);
    }

    /// Ends a receive with `payload`, if that fits and there is nobody to tell. The caller counts it.
    #[inline(always)]
    pub fn receive_quietly(&mut self, source: Peer, label: Label, payload: &[u8]) -> bool {
        let received = matches!(self.reports, Reports::Nobody) && self.layout.fill(payload);
        if received {
            self.set_status(source, label, payload.len());
            self.state = State::Done;
        }
        received
    }

    #[inline(always)]
    pub fn status(&self) -> Status {
        Status::new(self.source, self.label, self.len)
    }

    #[inline(always)]
    fn take_outcome(&mut self) -> Result<Status> {
        match self.error.take() {
            None => Ok(self.status()),
            Some(error) => Err(*error),
        }
    }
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
        let (id, Op { layout, .. }) = self.ops.take();
        layout.reset(writable);
        let described = if self.closed { Err(Error::Closed) } else { describe(layout) };
        #[cfg(feature = "__testing")]
        layout.extents().for_each(|span| self.device.audit(span, true));
        match described {
            Ok(()) => start(self, id),
            Err(error) => self.fail(id, error),
        }
        id
    }

    /// Ends an operation whose outcome is written. The device must be done with its memory.
    #[inline(always)]
    pub(super) fn end(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        debug_assert!(op.state != State::Done);
        #[cfg(feature = "__testing")]
        op.layout.extents().for_each(|span| self.device.audit(span, false));
        op.state = State::Done;
        self.ended += 1;
        self.news = true;
        match op.reports {
            Reports::Nobody => op.layout.reset(false),
            _ => self.report_end(id),
        }
    }

    #[inline(never)]
    fn report_end(&mut self, id: OpId) {
        if self.returned.contains_key(&id) {
            self.on_returned_end(id);
        }
        self.ops[id].layout.reset(false);
        match self.ops[id].reports {
            Reports::Put(link, put) => self.on_notified(link, put, id),
            Reports::Word(word) => self.completions.push(word, self.ops.release(id).take_outcome()),
            _ => self.finished.push_back(id),
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, id: OpId, error: Error) {
        self.ops[id].error = Some(error.into());
        self.end(id);
    }

    #[inline(always)]
    pub(super) fn succeed(&mut self, id: OpId, source: Peer, label: Label, len: usize) {
        self.ops[id].set_status(source, label, len);
        self.end(id);
    }

    #[inline(always)]
    pub(super) fn finish_send(&mut self, id: OpId) {
        self.counters.messages_sent += 1;
        self.counters.bytes_sent += self.ops[id].layout.len() as u64;
        self.succeed_as_sent(id);
    }

    #[inline(always)]
    pub(super) fn succeed_as_sent(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        (op.source, op.len) = (self.this, op.layout.len());
        self.end(id);
    }

    /// Ends a send or receive that has no operation.
    #[inline(always)]
    pub(super) fn complete(&mut self, word: u64, status: Status) {
        self.completions.succeed(word, status);
        self.ended += 1;
        self.news = true;
    }

    #[inline(always)]
    pub(super) fn finish_receive(&mut self, id: OpId, status: Status) {
        let capacity = self.ops[id].layout.len();
        self.counters.messages_received += 1;
        if status.len > capacity {
            self.counters.bytes_received += capacity as u64;
            return self.fail(id, Error::Truncated { status, capacity });
        }
        self.counters.bytes_received += status.len as u64;
        self.succeed(id, status.source, status.label(), status.len);
    }

    /// Whether the operation has ended, collected or not.
    #[inline(always)]
    pub fn is_done(&self, id: OpId) -> bool {
        self.ops.get(id).is_none_or(|op| matches!(op.state, State::Done))
    }

    /// Forgets a finished operation and returns its outcome.
    #[inline(always)]
    pub fn collect(&mut self, id: OpId) -> Option<Result<Status>> {
        matches!(self.ops.get(id)?.state, State::Done).then(|| self.ops.release(id).take_outcome())
    }

    /// [`Core::collect`] for one that has succeeded. Its result is small enough for registers.
    #[inline(always)]
    pub fn collect_success(&mut self, id: OpId) -> Option<Status> {
        let op = self.ops.get(id)?;
        let status =
            (matches!(op.state, State::Done) && op.error.is_none()).then(|| op.status())?;
        self.ops.release(id);
        Some(status)
    }

    /// Has the operation put in [`Core::finished`] when it ends, or now if it has.
    pub fn watch(&mut self, id: OpId) {
        let Some(op) = self.ops.get(id) else { return };
        if op.state == State::Done {
            self.finished.push_back(id);
            self.news = true;
        }
        self.ops[id].reports = Reports::Endpoint;
    }

    /// Notes that the caller of a watched send takes it as complete, so closing must not drop it.
    pub fn promise(&mut self, id: OpId) {
        self.ops[id].reports = Reports::Promised;
    }

    pub(super) fn is_promised(&self, id: OpId) -> bool {
        matches!(self.ops[id].reports, Reports::Promised)
    }

    /// Has an operation that was just begun put in [`Core::completions`] with `word` when it ends.
    #[inline(always)]
    pub fn complete_with(&mut self, id: OpId, word: u64) {
        let op = &mut self.ops[id];
        op.reports = Reports::Word(word);
        if matches!(op.state, State::Done) {
            self.report_end(id);
        }
    }
}
