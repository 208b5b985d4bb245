//! One put, get, atomic or flush, from its checks to its end.
//!
//! An adapter that refuses an access fails its whole queue pair, so everything that the key can
//! tell is checked first.

use super::ids::{Grant, Question};
use super::notices::{Group, Notices};
use crate::device::Device;
use crate::error::{AccessError, Error, Result};
use crate::key::{Options, Place, RemoteKey, Target};
use crate::memory::{Cursor, check_access};
use crate::message::Atomic;
use crate::operations::OpId;
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::status::{Label, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Put,
    Get,
    Atomic(Atomic),
    Flush,
}

impl Action {
    /// The bytes that it touches in the region, if it has `len` of the caller's.
    fn reach(self, len: usize) -> usize {
        if matches!(self, Self::Atomic(_)) { 8 } else { len }
    }

    fn check(self, key: &RemoteKey, offset: usize, len: usize) -> Result<(), AccessError> {
        let writes = !matches!(self, Self::Get | Self::Flush);
        check_access(key.len, key.writable, offset, self.reach(len), writes)?;
        if matches!(self, Self::Atomic(_)) && !(key.address + offset as u64).is_multiple_of(8) {
            return Err(AccessError::Misaligned);
        }
        Ok(())
    }
}

pub(in crate::protocol) struct Access {
    pub op: OpId,
    pub(super) peer: Peer,
    pub(super) action: Action,
    pub options: Options,
    /// The id and the address that it was given, if any.
    pub(super) named: Option<(u64, u64)>,
    /// Whether the next two are known.
    pub(super) is_resolved: bool,
    pub(super) key: RemoteKey,
    pub(super) offset: usize,
    notice: Option<Label>,
    group: Group,
    /// The next byte to issue, and where the next fetched bytes go.
    pub(super) cursor: Cursor,
    pub(super) landing: Cursor,
    /// Pieces in flight, replies awaited and the notice.
    pub(super) pending: usize,
    /// Whether the last piece went through a bounce buffer.
    pub(super) is_bouncing: bool,
    /// With an atomic's earlier value.
    pub(super) outcome: Result<Option<u64>, Box<Error>>,
}

impl Access {
    pub(super) fn new(
        notices: &mut Notices,
        op: OpId,
        peer: Peer,
        action: Action,
        target: Target<'_>,
    ) -> Self {
        let notice = target.notify.map(|envelope| envelope.label);
        let group = if action == Action::Put {
            notices.join(peer, target.options.vouches)
        } else {
            Group::default()
        };
        let (key, offset, named) = match target.place {
            Place::Key(key, offset) => (key.clone(), offset, None),
            Place::Id { id, address } => (RemoteKey::none(), 0, Some((id, address))),
        };
        let (cursor, landing) = Default::default();
        Self {
            op,
            peer,
            action,
            options: target.options,
            named,
            is_resolved: named.is_none(),
            key,
            offset,
            notice,
            group,
            cursor,
            landing,
            pending: 0,
            is_bouncing: false,
            outcome: Ok(None),
        }
    }

    pub fn check(
        action: Action,
        Target { place, notify, .. }: Target<'_>,
        len: usize,
    ) -> Result<()> {
        if notify.is_some() && action != Action::Put {
            return Err(Error::Argument(
                "only a put can notify: send a message after this operation instead",
            ));
        }
        if notify.is_some_and(|envelope| envelope.is_acknowledged()) {
            return Err(Error::Argument(
                "a notification cannot be synchronous or `delivered`: drop that from its envelope",
            ));
        }
        match place {
            Place::Key(key, offset) => Ok(action.check(key, offset, len)?),
            Place::Id { .. } => Ok(()),
        }
    }

    /// What it must find out before it can start.
    pub(super) fn question<D: Device>(&self, env: &Env<D>) -> Option<Question> {
        let (id, address) = self.named.filter(|_| !self.is_resolved)?;
        Some(Question { id, address, len: self.action.reach(env.ops.layout(self.op).len()) })
    }

    /// Takes the key that answers its question, if that allows the access.
    pub(super) fn resolve(
        &mut self,
        asked: Question,
        grant: Option<&Grant>,
    ) -> Result<(), AccessError> {
        let grant = grant.ok_or(AccessError::UnknownId(asked.id))?;
        let offset = grant.offset(asked.address)?;
        self.action.check(&grant.key, offset, asked.len)?;
        let reads = match self.action {
            Action::Atomic(_) => !self.options.without_fetch,
            action => action == Action::Get,
        };
        if reads && grant.listing.write_only {
            return Err(AccessError::WriteOnly);
        }
        (self.key, self.offset, self.is_resolved) = (grant.key.clone(), offset, true);
        Ok(())
    }

    /// Writes down that it has failed. It ends in its turn.
    pub(super) fn spoil(&mut self, notices: &mut Notices, error: Error) {
        self.outcome = Err(error.into());
        if self.action == Action::Put {
            notices.on_failure(self.peer, self.group, self.options.vouches);
        }
    }

    /// The notice to send now, if it has one and all that this vouches for is written.
    pub(super) fn take_notice(&mut self, notices: &mut Notices) -> Option<Label> {
        let notice = self.notice.take().filter(|_| self.outcome.is_ok())?;
        if !self.options.vouches || notices.admits(self.peer, self.group) {
            return Some(notice);
        }
        self.outcome = Err(Box::new(AccessError::NoticeWithheld.into()));
        None
    }

    pub fn finish<D: Device>(self, env: &mut Env<D>) {
        let data = match self.outcome {
            Ok(data) => data.map(|value| if self.options.without_fetch { 0 } else { value }),
            Err(error) => return env.ops.fail(self.op, *error),
        };
        env.counters.puts += u64::from(self.action == Action::Put);
        env.counters.gets += u64::from(self.action == Action::Get);
        let len = env.ops.layout(self.op).len();
        env.ops.succeed(self.op, Status::new(self.peer, Label { data, ..Label::default() }, len));
    }
}
