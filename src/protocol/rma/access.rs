//! One put, get, atomic or flush, from its checks to its end.
//!
//! An adapter that refuses an access fails its whole queue pair, so everything that the key can
//! tell is checked first.

use super::notices::{Group, Notices};
use crate::device::Device;
use crate::error::{AccessError, Error, Result};
use crate::key::{RemoteKey, Target};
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

pub(in crate::protocol) struct Access {
    pub op: OpId,
    pub(super) peer: Peer,
    pub(super) action: Action,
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
            notices.join(peer, notice.is_some())
        } else {
            Group::default()
        };
        let (key, offset, (cursor, landing)) =
            (target.key.clone(), target.offset, Default::default());
        Self {
            op,
            peer,
            action,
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
        Target { key, offset, notify }: Target<'_>,
        len: usize,
    ) -> Result<()> {
        if notify.is_some() && action != Action::Put {
            return Err(Error::Argument(
                "only a put can notify: send a message after this operation instead",
            ));
        }
        if notify.is_some_and(|envelope| envelope.synchronous) {
            return Err(Error::Argument(
                "a notification cannot be synchronous: drop that from its envelope",
            ));
        }
        let (is_atomic, writes) =
            (matches!(action, Action::Atomic(_)), !matches!(action, Action::Get | Action::Flush));
        check_access(key.len, key.writable, offset, if is_atomic { 8 } else { len }, writes)?;
        if is_atomic && !(key.address + offset as u64).is_multiple_of(8) {
            return Err(AccessError::Misaligned.into());
        }
        Ok(())
    }

    /// Writes down that it has failed. It ends in its turn.
    pub(super) fn spoil(&mut self, notices: &mut Notices, error: Error) {
        self.outcome = Err(error.into());
        if self.action == Action::Put {
            notices.on_failure(self.peer, self.group, self.notice.is_some());
        }
    }

    /// The notice to send now, if it has one and all that this vouches for is written.
    pub(super) fn take_notice(&mut self, notices: &mut Notices) -> Option<Label> {
        let notice = self.notice.filter(|_| self.outcome.is_ok())?;
        if notices.admits(self.peer, self.group) {
            return Some(notice);
        }
        self.outcome = Err(Box::new(AccessError::NoticeWithheld.into()));
        None
    }

    pub fn finish<D: Device>(self, env: &mut Env<D>) {
        let data = match self.outcome {
            Ok(data) => data,
            Err(error) => return env.ops.fail(self.op, *error),
        };
        env.counters.puts += u64::from(self.action == Action::Put);
        env.counters.gets += u64::from(self.action == Action::Get);
        let len = env.ops.layout(self.op).len();
        env.ops.succeed(self.op, Status::new(self.peer, Label { data, ..Label::default() }, len));
    }
}
