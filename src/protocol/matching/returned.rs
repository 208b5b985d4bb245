//! Messages whose receive was dropped. Each goes back to its place among the unexpected ones.
//!
//! One that is still arriving goes on into the dropped receive's buffer, and is copied from there.

use super::Heading;
use super::backlog::Backlog;
use super::matcher::{Arrival, ArrivalId, Body, Matcher};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::Layout;
use crate::operations::OpId;
use crate::protocol::env::Env;

impl Arrival {
    /// Takes what a receive that ended with `error` has of it, and returns the body that it had.
    fn copy_from(&mut self, layout: &Layout, error: Option<Error>, backlog: &mut Backlog) -> Body {
        let (len, body) = match error {
            None | Some(Error::PartialElement { .. }) => (self.status.len, Body::Whole),
            Some(Error::Truncated { capacity, .. }) => (capacity, Body::Whole),
            Some(error) => (0, Body::Failed(error.into())),
        };
        backlog.copy(&mut self.bytes, layout, len);
        std::mem::replace(&mut self.body, body)
    }
}

impl Matcher {
    /// Takes back a receive whose result nobody will read. If it has ended, `describe` lays out its
    /// memory again. If it has not ended when this returns, it must be watched.
    pub fn give_back<D: Device>(
        &mut self,
        env: &mut Env<D>,
        op: OpId,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) {
        let Some((status, serial)) = env.ops.message(op) else { return };
        let awaits = |id: &ArrivalId| matches!(self.arrivals[*id].body, Body::Returning(Some(its)) if its == op);
        let id = if let Some(id) = self.returning.values().copied().find(awaits) {
            self.arrivals[id].body = Body::Returning(None);
            env.ops.fail(op, Error::Cancelled);
            id
        } else {
            let (bytes, body) = (self.backlog.open(status.label(), 0), Body::Returning(None));
            let id =
                self.arrivals.insert(Arrival { status, serial, bytes, body, is_returned: true });
            if env.ops.is_done(op) {
                let (arrival, backlog) = (&mut self.arrivals[id], &mut self.backlog);
                env.ops.review(op, describe, |layout, error| {
                    arrival.copy_from(layout, error, backlog)
                });
            } else {
                self.returning.insert(op, id);
            }
            id
        };
        env.ops.signal();
        let heading = Heading::new(status.source, status.label());
        match self.posted.take(heading) {
            Some(receive) => {
                let next = env.ops.adopt(receive);
                self.receive(env, id, next);
            }
            None => self.unexpected.insert(heading, serial, id),
        }
    }

    /// The dropped receive `op` is about to end.
    #[cold]
    pub(super) fn on_returned<D: Device>(
        &mut self,
        env: &mut Env<D>,
        id: ArrivalId,
        op: OpId,
        error: Option<Error>,
    ) {
        let earlier = self.arrivals[id].copy_from(env.ops.layout(op), error, &mut self.backlog);
        if let Body::Returning(Some(next)) = earlier {
            self.receive(env, id, next);
        }
    }
}
