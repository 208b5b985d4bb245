//! Receives that have no message yet: posting, cancelling and failing them.

use super::matching::Numbered;
use super::operations::{Op, Reports, State};
use super::{Core, OpId};
use crate::address::PeerKey;
use crate::device::Device;
use crate::error::Error;
use crate::memory::Room;
use crate::message::Filter;

pub(super) enum Receiver {
    Op(OpId),
    /// One buffer, posted with a word. It gets an operation only if its message is not one record.
    Word(Room, u64),
}

impl Default for Receiver {
    fn default() -> Self {
        Self::Op(OpId::NONE)
    }
}

impl Numbered for Receiver {
    fn number(&self) -> Option<usize> {
        if let Self::Op(op) = self { Some(op.place()) } else { None }
    }
}

impl<D: Device> Core<D> {
    #[inline(always)]
    pub(super) fn post(&mut self, op: OpId, filter: &Filter) {
        self.ops[op].state = State::Posted;
        self.posted.push(filter, Receiver::Op(op));
    }

    /// Posts a receive that has nothing to do but wait, or returns false. Nothing ends.
    #[inline(always)]
    pub fn post_room(&mut self, filter: &Filter, room: Room, word: u64) -> bool {
        let waits = self.must_wait(filter);
        if waits {
            self.posted.push(filter, Receiver::Word(room, word));
        }
        waits
    }

    /// Does the same with an operation in place of a word.
    #[inline(always)]
    pub fn post_as_op(&mut self, filter: &Filter, room: Room) -> Option<OpId> {
        self.must_wait(filter).then_some(())?;
        let id = self.begin_in(room, State::Posted, Reports::Nobody);
        self.posted.push(filter, Receiver::Op(id));
        Some(id)
    }

    #[inline(always)]
    fn begin_in(&mut self, room: Room, state: State, reports: Reports) -> OpId {
        let (id, op) = self.ops.take();
        op.layout.take(room);
        (op.state, op.reports) = (state, reports);
        #[cfg(feature = "__testing")]
        op.layout.extents().for_each(|span| self.device.audit(span, true));
        id
    }

    /// The operation for a receive that is no longer posted.
    pub(super) fn operation_for(&mut self, receiver: Receiver) -> OpId {
        match receiver {
            Receiver::Word(room, word) => self.begin_in(room, State::Busy, Reports::Word(word)),
            Receiver::Op(op) => {
                self.ops[op].state = State::Busy;
                op
            }
        }
    }

    fn fail_receiver(&mut self, receiver: Receiver, error: Error) {
        let op = self.operation_for(receiver);
        self.fail(op, error);
    }

    /// Fails the receives that name `source`, or all of them.
    pub(super) fn fail_receives(&mut self, source: Option<PeerKey>, error: &Error) {
        for receiver in self.posted.drain(source) {
            self.fail_receiver(receiver, error.clone());
        }
    }

    /// Ends a receive that has no message yet, and says whether it was one.
    pub fn cancel(&mut self, id: OpId) -> bool {
        let Some(Op { state: State::Posted, .. }) = self.ops.get(id) else { return false };
        let receiver = self.posted.remove(id.place());
        self.fail_receiver(receiver, Error::Cancelled);
        true
    }

    /// Cancels the oldest such receive that has this word.
    pub fn cancel_word(&mut self, word: u64) -> bool {
        let found = self.posted.remove_first(|receiver| match *receiver {
            Receiver::Word(_, its) => its == word,
            Receiver::Op(op) => matches!(self.ops[op].reports, Reports::Word(its) if its == word),
        });
        found.map(|receiver| self.fail_receiver(receiver, Error::Cancelled)).is_some()
    }
}
