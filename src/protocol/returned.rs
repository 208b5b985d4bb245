//! Messages whose receive was dropped. Each goes back to its place among the unexpected ones.
//!
//! One that is still arriving goes on into the dropped receive's buffer, and is copied from there.

use super::delivery::{Arrival, Body};
use super::matching::Heading;
use super::{Core, OpId};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::Layout;

pub(super) enum Returned {
    /// With the receive that has matched it since.
    Arriving(Option<OpId>),
    /// What there is of it, and why that is not all.
    Arrived(Vec<u8>, Option<Error>),
}

impl<D: Device> Core<D> {
    /// Takes back a receive whose result nobody will read. If it has ended, `describe` lays out its
    /// memory again. If it has not ended when this returns, it must be watched.
    pub fn give_back(&mut self, id: OpId, describe: impl FnOnce(&mut Layout) -> Result<()>) {
        if self.cancel(id) || self.closed {
            return;
        }
        let Some(serial) = self.ops[id].arrival else { return };
        let (status, label) = (self.ops[id].status(), self.ops[id].label);
        let awaits =
            |returned: &Returned| matches!(*returned, Returned::Arriving(Some(next)) if next == id);
        let first = self.returned.iter().find(|(_, it)| awaits(it)).map_or(id, |(&first, _)| first);
        self.returned.insert(first, Returned::Arriving(None));
        if first != id {
            self.fail(id, Error::Cancelled);
        } else if self.is_done(id) {
            // If this fails it did so before, when the receive could have matched nothing.
            let _ = describe(&mut self.ops[id].layout);
            self.on_returned_end(id);
            self.ops[id].layout.reset(false);
        }
        let arrival = Arrival { status, serial, body: Body::Returned(first) };
        let heading =
            Heading { source: status.source.key(), context: label.context, tag: label.tag };
        self.news = true;
        match self.posted.take(heading).map(|receiver| self.operation_for(receiver)) {
            Some(next) => self.deliver(arrival, next),
            None => self.unexpected.insert(heading, serial, arrival),
        }
    }

    /// Copies the message out of the dropped receive `first`, which has ended and has its layout.
    #[cold]
    pub(super) fn on_returned_end(&mut self, first: OpId) {
        let op = &self.ops[first];
        let error = op.error.as_deref().cloned();
        let len = match error {
            None => op.status().len,
            Some(Error::Truncated { capacity, .. }) => capacity,
            Some(_) => 0,
        };
        let arrived = Returned::Arrived(self.backlog.copy(&op.layout, len), error);
        self.counters.bytes_copied += len as u64;
        if let Some(Returned::Arriving(Some(next))) = self.returned.insert(first, arrived) {
            self.deliver_returned(first, next);
        }
    }

    /// The message was counted when `first` took it.
    pub(super) fn deliver_returned(&mut self, first: OpId, op: OpId) {
        let Some(Returned::Arrived(bytes, error)) = self.returned.remove(&first) else {
            self.returned.insert(first, Returned::Arriving(Some(op)));
            return;
        };
        let (status, layout) = (self.ops[op].status(), &self.ops[op].layout);
        let capacity = bytes.len().min(layout.len());
        layout.scatter_all(&bytes);
        self.backlog.close(bytes);
        match error {
            None if capacity == status.len => self.end(op),
            None | Some(Error::Truncated { .. }) => {
                self.fail(op, Error::Truncated { status, capacity })
            }
            Some(error) => self.fail(op, error),
        }
    }

    pub(super) fn discard_returned(&mut self, first: OpId) {
        if let Some(Returned::Arrived(bytes, _)) = self.returned.remove(&first) {
            self.backlog.close(bytes);
        }
    }
}
