//! One put, get, atomic or flush, from its checks to its end.
//!
//! An adapter that refuses an access fails its whole queue pair, so everything that the key can
//! tell is checked first.

use super::ids::{Grant, Question};
use super::notices::{Group, Notices};
use super::pages::Pages;
use crate::device::{Device, Visit};
use crate::error::{AccessError, Error, Result};
use crate::key::{Options, Place, RemoteKey, Target};
use crate::memory::{Cursor, Layout, View, check_access};
use crate::message::Atomic;
use crate::operations::OpId;
use crate::peer::{Name, Peer};
use crate::protocol::eager::{Channel, Mode, Send, Spot};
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
        if let Self::Atomic(atomic) = self { atomic.size() } else { len }
    }

    #[inline(always)]
    pub(in crate::protocol) fn visit(self) -> Visit {
        match self {
            Self::Get | Self::Flush => Visit::Read,
            Self::Atomic(atomic) if atomic.size() == 8 => Visit::Atomic,
            Self::Put | Self::Atomic(_) => Visit::Write,
        }
    }

    fn check(self, key: &RemoteKey, offset: usize, len: usize) -> Result<(), AccessError> {
        let writes = !matches!(self, Self::Get | Self::Flush);
        check_access(key.len, key.writable, offset, self.reach(len), writes)?;
        if let Self::Atomic(atomic) = self
            && !(key.address + offset as u64).is_multiple_of(atomic.size() as u64)
        {
            return Err(AccessError::Misaligned);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Issuing,
    /// A get that a link has failed under. The peer's processor does it again.
    Repeating,
    /// Such a put or atomic, which asks whether the cause was that its region is gone.
    Asking,
    Issued,
}

pub(in crate::protocol) struct Access {
    pub op: OpId,
    pub(super) peer: Peer,
    pub(super) action: Action,
    pub options: Options,
    /// The id and the address that it was given, if any.
    pub(super) named: Option<(u64, u64)>,
    pub(super) pages: Option<Box<Pages>>,
    /// The notice's bytes.
    pub(super) payload: Vec<u8>,
    /// Whether the next two are known.
    pub(super) is_resolved: bool,
    pub(super) key: RemoteKey,
    pub(super) offset: usize,
    pub(super) notice: Option<Label>,
    /// The notice once it is queued, and its place once it has left.
    pub(super) noticed: Option<(Label, Option<Spot>)>,
    pub(super) group: Group,
    pub(super) stage: Stage,
    /// The next byte to issue, and where the next fetched bytes go.
    pub(super) cursor: Cursor,
    pub(super) landing: Cursor,
    /// Pieces in flight, replies awaited and the notice.
    pub(super) pending: usize,
    /// The pieces among those, and whether a link has failed with any.
    pub(super) pieces: usize,
    pub(super) is_cut_short: bool,
    /// The number of the first frame behind its last piece on this link. If the peer has that, it has them all.
    pub(super) ahead_of: Option<u64>,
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
            pages: target.pages.and_then(Pages::new),
            payload: target.payload.into(),
            is_resolved: named.is_none(),
            key,
            offset,
            notice,
            noticed: None,
            group,
            stage: Stage::Issuing,
            cursor,
            landing,
            pending: 0,
            pieces: 0,
            is_cut_short: false,
            ahead_of: None,
            is_bouncing: false,
            outcome: Ok(None),
        }
    }

    pub fn check(
        action: Action,
        Target { place, pages, notify, payload, .. }: Target<'_>,
        len: usize,
        initiator: Name,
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
        if notify.is_none() && !payload.is_empty() {
            return Err(Error::Argument(
                "a payload needs a notice: call `notify` on the target too",
            ));
        }
        if pages.is_some() && !matches!(action, Action::Put | Action::Get) {
            return Err(Error::Argument(
                "only a put or a get takes pages: give an atomic an offset",
            ));
        }
        pages.map_or(Ok(()), |pages| pages.check(len))?;
        // If the furthest page fits, they all do.
        let furthest = pages.and_then(|pages| Some((pages.last_start()?, pages.size)));
        let (start, len) = furthest.unwrap_or((0, len));
        match place {
            Place::Key(key, _) if !key.is_for(initiator) => Err(AccessError::NotGranted.into()),
            Place::Key(key, offset) => Ok(action.check(key, offset.saturating_add(start), len)?),
            Place::Id { .. } => Ok(()),
        }
    }

    /// What it must find out before it can start.
    pub(super) fn question<D: Device>(&self, env: &Env<D>) -> Option<Question> {
        let (id, address) = self.named.filter(|_| !self.is_resolved)?;
        let len = self.pages.as_ref().map_or(env.ops.layout(self.op).len(), |pages| pages.reach());
        Some(Question { id, address, len: self.action.reach(len) })
    }

    /// The offset in the region of the caller's byte at `position`, and how many of the `len` from
    /// there on lie with it.
    pub(super) fn locate(&self, position: usize, len: usize) -> (usize, usize) {
        let (start, room) = self.pages.as_ref().map_or((position, len), |it| it.locate(position));
        (self.offset + start, len.min(room))
    }

    /// The link takes no more pieces. A list goes on once a doorbell's worth of them has ended.
    pub(super) fn on_full(&mut self) {
        const PER_DOORBELL: usize = 16;
        if let Some(pages) = &mut self.pages {
            // Many adapters allow only 16 reads in flight, and the link must not run dry.
            let most = if self.action == Action::Get { self.pieces / 2 } else { usize::MAX };
            let left =
                self.pieces.checked_sub(PER_DOORBELL.min(most)).filter(|_| !self.is_bouncing);
            pages.goes_on_at = left.unwrap_or(usize::MAX);
        }
    }

    pub(super) fn awaits_room(&self) -> bool {
        self.pages.as_ref().is_some_and(|pages| self.pieces > pages.goes_on_at)
    }

    /// Has this processor do up to `most` more bytes of a put or a get on `region`.
    pub(super) fn copy(
        &mut self,
        region: &View,
        layout: &Layout,
        most: usize,
    ) -> Result<(), AccessError> {
        let end = layout.len().min(self.cursor.position().saturating_add(most));
        while let position = self.cursor.position()
            && position < end
        {
            region.exchange(self.locate(position, end - position), layout, &mut self.cursor)?;
        }
        self.landing = self.cursor;
        Ok(())
    }

    /// The position of the bytes that a bounced read has fetched from `address`.
    pub(super) fn take_fetch(&mut self, address: u64) -> usize {
        let listed = self.pages.as_mut().and_then(|pages| pages.fetches.pop_front());
        listed.unwrap_or_else(|| (address - self.key.address) as usize - self.offset)
    }

    /// Whether it has a notice still to send.
    pub(super) fn has_notice(&self) -> bool {
        self.notice.is_some() && self.outcome.is_ok()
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

    /// Queues the notice as a message of its own, which the put does not wait for.
    pub(super) fn send_notice<D>(
        &mut self,
        env: &mut Env<D>,
        notices: &mut Notices,
        channel: &mut Channel,
    ) {
        if let Some(label) = self.take_notice(notices) {
            let op = env.ops.begin_promised(self.peer, std::mem::take(&mut self.payload));
            channel.enqueue(Send { op, label, mode: Mode::Eager });
        }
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
