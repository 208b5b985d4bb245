//! Receives, probes and claims, from their calls to the matcher.

use super::Core;
use super::matching::{ArrivalId, Bytes};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::Layout;
use crate::message::Filter;
use crate::operations::{OpId, Receive};
use crate::peer::Peer;
use crate::status::Status;

impl<D: Device> Core<D> {
    #[inline(always)]
    pub fn receive(&mut self, filter: &Filter, receive: Receive) {
        self.cx.matcher.post(filter, receive);
        let can_only_wait = !self.cx.matcher.has_unexpected()
            && match filter.source {
                Some(source) => self.vcs.get(source).is_some_and(|vc| vc.is_open()),
                None => !self.cx.env.is_closed,
            };
        if !can_only_wait {
            self.match_newest();
        }
    }

    /// Looks for the message of the receive just posted, or a reason why none will come.
    #[inline(never)]
    fn match_newest(&mut self) {
        let (filter, receive) = self.cx.matcher.take_newest();
        match self.claim(&filter).transpose() {
            None => {
                self.cx.matcher.post(&filter, receive);
                filter
                    .source
                    .into_iter()
                    .for_each(|source| self.connections.expect(&mut self.cx.env, source));
            }
            Some(found) => {
                let op = self.cx.env.ops.adopt(receive);
                match found {
                    Ok((id, _)) => self.receive_claimed(op, id),
                    Err(error) => self.cx.env.ops.fail(op, error),
                }
            }
        }
    }

    /// What the matcher has `found`, or else the reason why no message will ever come. A peer's
    /// messages outlast its failure and its removal.
    fn explain<T>(&self, filter: &Filter, found: Option<T>) -> Result<Option<T>> {
        match (found, filter.source) {
            _ if self.cx.env.is_closed => Err(Error::Closed),
            (None, Some(source)) => self.connections.check(source).map(|()| None),
            (found, _) => Ok(found),
        }
    }

    pub fn probe(&mut self, filter: &Filter) -> Result<Option<Status>> {
        let found = self.cx.matcher.probe(filter);
        self.explain(filter, found)
    }

    pub fn claim(&mut self, filter: &Filter) -> Result<Option<(ArrivalId, Status)>> {
        let found = self.cx.matcher.claim(filter);
        self.explain(filter, found)
    }

    pub fn receive_claimed(&mut self, op: OpId, id: ArrivalId) {
        if let Some(matched) = self.cx.matcher.receive(&mut self.cx.env, id, op) {
            self.vcs[matched.source].on_match(&mut self.cx, matched);
            // The sender is waiting, and the caller may not make another call soon.
            self.issue_reads();
            self.flush_dirty();
        }
    }

    /// Takes back a receive whose result nobody will read. If it has ended, `describe` lays out its
    /// memory again. If it has not ended when this returns, it must be watched.
    pub fn give_back(&mut self, op: OpId, describe: impl FnOnce(&mut Layout) -> Result<()>) {
        if !self.cancel(op) && !self.cx.env.is_closed {
            self.cx.matcher.give_back(&mut self.cx.env, op, describe);
        }
    }

    /// Ends a receive that has no message yet, and says whether it was one.
    pub fn cancel(&mut self, op: OpId) -> bool {
        self.cx.matcher.cancel(&mut self.cx.env.ops, op)
    }

    pub fn cancel_raw(&mut self, user: u64) -> bool {
        self.cx.matcher.cancel_raw(&mut self.cx.env.ops, user)
    }

    pub fn start_probing(&mut self, source: Peer) {
        self.connections.start_probing(&mut self.cx.env, source);
    }

    pub fn stop_probing(&mut self, source: Peer) {
        self.connections.stop_probing(source);
    }
}

/// Active messages.
impl<D: Device> Core<D> {
    #[inline]
    pub fn has_active(&self) -> bool {
        self.cx.matcher.has_active()
    }

    pub fn claim_active(&mut self) -> Option<(ArrivalId, Status)> {
        self.cx.matcher.claim_active()
    }

    /// Receives a claimed message with no copy, if all of it is here.
    pub fn take_whole(&mut self, id: ArrivalId) -> Option<Bytes> {
        self.cx.matcher.take_whole(&mut self.cx.env, id)
    }

    /// A spare buffer, which need not have room for `len` bytes if that is large.
    pub fn buffer(&mut self, len: usize) -> Vec<u8> {
        self.cx.matcher.buffer(len)
    }

    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.cx.matcher.recycle(buffer);
    }

    /// How many handlers have run.
    pub fn handled(&mut self) -> &mut u64 {
        &mut self.cx.env.counters.active_messages
    }
}
