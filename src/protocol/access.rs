//! One-sided operations on a peer's memory. Each connection issues and completes them in order.
//!
//! An adapter that refuses an access fails its whole queue pair, so everything that the key can
//! tell is checked here first.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::notices::Group;
use super::operations::{Path, Reports, State};
use super::reads::scattered;
use super::wire::Record;
use super::{Core, OpId};
use crate::address::Peer;
use crate::device::{Bounced, Busy, Device, Frame, Lane, LinkId, PACKET, Remote};
use crate::error::{AccessError, DeviceError, Error, Result};
use crate::key::{RemoteKey, Target};
use crate::memory::{Cursor, check_access};
use crate::message::{Atomic, Envelope, Label};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Put,
    Get,
    Atomic(Atomic),
    Flush,
}

/// The one-sided operations under way.
#[derive(Default)]
pub(super) struct Accesses(FxHashMap<OpId, Access>);

impl Accesses {
    pub fn trim(&mut self) {
        shrink!(self.0);
    }

    #[cfg(feature = "__testing")]
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl Index<OpId> for Accesses {
    type Output = Access;

    fn index(&self, op: OpId) -> &Access {
        &self.0[&op]
    }
}

impl IndexMut<OpId> for Accesses {
    fn index_mut(&mut self, op: OpId) -> &mut Access {
        self.0.get_mut(&op).expect("the access is under way")
    }
}

pub(super) struct Access {
    pub action: Action,
    peer: Peer,
    pub key: RemoteKey,
    pub offset: usize,
    notify: Option<Envelope>,
    group: Group,
    /// The next byte to issue, and where the next fetched bytes go.
    pub cursor: Cursor,
    pub landing: Cursor,
    /// Pieces in flight, replies awaited and the notification.
    pub pending: usize,
    /// Whether the last piece went through a bounce buffer.
    bouncing: bool,
    pub outcome: Result<Option<u64>>,
}

impl<D: Device> Core<D> {
    pub fn access(&mut self, op: OpId, peer: Peer, action: Action, target: Target<'_>) {
        let Target { key, offset, notify } = target;
        let link = match self.check(op, action, target).and_then(|()| self.peer(peer)) {
            Ok(state) => state.handshake.active(),
            Err(error) => {
                if action == Action::Put {
                    self.note_refused_put(peer, target);
                }
                return self.fail(op, error);
            }
        };
        let group = self.peers[peer.key()].notices.join(notify.is_some());
        let (cursor, landing) = Default::default();
        let access = Access {
            action,
            peer,
            key: key.clone(),
            offset,
            notify,
            group,
            cursor,
            landing,
            pending: 0,
            bouncing: false,
            outcome: Ok(None),
        };
        self.accesses.0.insert(op, access);
        let state = &self.peers[peer.key()];
        if let Some(link) = link {
            self.connections[link].accesses.push_back(op);
            self.pump(link);
        } else if action == Action::Flush && state.waiting.is_empty() && state.failure.is_none() {
            self.finish_access(op);
        } else if peer == self.this {
            match self.access_own(op, action, key, offset) {
                Ok(value) => self.accesses[op].outcome = Ok(value),
                Err(error) => self.spoil(op, error),
            }
            match self.notice_of(op) {
                Some(envelope) => {
                    let notification = self.begin_notification(LinkId::default(), op, envelope);
                    self.send_to_self(notification);
                }
                None => self.finish_access(op),
            }
        } else {
            self.await_connection(op, peer);
        }
    }

    /// A put has failed in its call.
    pub fn note_refused_put(&mut self, peer: Peer, Target { notify, .. }: Target<'_>) {
        if self.known(peer).is_some() {
            let notices = &mut self.peers[peer.key()].notices;
            let group = notices.join(notify.is_some());
            notices.on_failure(group, notify.is_some());
        }
    }

    /// Writes down that an access has failed. It ends in its turn.
    pub(super) fn spoil(&mut self, op: OpId, error: Error) {
        let access = &mut self.accesses[op];
        access.outcome = Err(error);
        if let (Action::Put, Some(peer)) = (access.action, self.peers.get_mut(access.peer.key())) {
            peer.notices.on_failure(access.group, access.notify.is_some());
        }
    }

    /// The notice to send behind a put, if it has one and all that it vouches for is written.
    fn notice_of(&mut self, put: OpId) -> Option<Envelope> {
        let access = &mut self.accesses[put];
        let notice = access.notify.filter(|_| access.outcome.is_ok())?;
        if self.peers[access.peer.key()].notices.admits(access.group) {
            return Some(notice);
        }
        access.outcome = Err(AccessError::NoticeWithheld.into());
        None
    }

    fn check(
        &self,
        op: OpId,
        action: Action,
        Target { key, offset, notify }: Target<'_>,
    ) -> Result<()> {
        match notify {
            Some(_) if action != Action::Put => {
                return Err(Error::Argument(
                    "only a put can notify: send a message after this operation instead",
                ));
            }
            Some(envelope) if envelope.synchronous => {
                return Err(Error::Argument(
                    "a notification cannot be synchronous: drop that from its envelope",
                ));
            }
            _ => {}
        }
        let len = if matches!(action, Action::Atomic(_)) { 8 } else { self.ops[op].layout.len() };
        check_access(
            key.len,
            key.writable,
            offset,
            len,
            !matches!(action, Action::Get | Action::Flush),
        )?;
        if matches!(action, Action::Atomic(_)) && !(key.address + offset as u64).is_multiple_of(8) {
            return Err(AccessError::Misaligned.into());
        }
        Ok(())
    }

    pub(super) fn issue_accesses(&mut self, link: LinkId) {
        if self.connections[link].farewell.is_some_and(|farewell| farewell.heard) {
            return;
        }
        while let connection = &self.connections[link]
            && let Some(&op) = connection.accesses.get(connection.issued)
        {
            match self.issue(link, op) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.spoil(op, error),
            }
            self.connections[link].issued += 1;
        }
        self.finish_accesses(link);
    }

    /// Issues what is left of `op`. Returns false if the rest must wait.
    fn issue(&mut self, link: LinkId, op: OpId) -> Result<bool> {
        let (connection, access, abilities) =
            (&self.connections[link], &self.accesses[op], self.device.capabilities(link));
        let Access { action, offset, ref key, .. } = *access;
        if action == Action::Flush {
            return Ok(abilities.confirms_writes || self.ask(link, op, Record::Flush));
        }
        if key.incarnation != connection.incarnation {
            return Err(AccessError::ForeignKey.into());
        }
        let direct = match action {
            Action::Atomic(_) => key.adapter_atomics && abilities.atomics,
            _ => abilities.one_sided,
        };
        if !direct {
            return Ok(self.relay(link, op));
        }
        if key.rails.is_empty() {
            return Err(AccessError::Unpinned { size: key.len }.into());
        }
        let rail_key = key.rails.iter().find(|&&(rail, _)| rail == connection.peer_rail);
        let &(_, rail_key) = rail_key.ok_or(AccessError::ForeignKey)?;
        let start = Remote { address: key.address + offset as u64, len: 8, key: rail_key };
        if let Action::Atomic(atomic) = action {
            return Ok(self.bounce(link, op, Bounced::Atomic(atomic), start));
        }
        let len = self.ops[op].layout.len();
        while let position = self.accesses[op].cursor.position()
            && position < len
        {
            let rest =
                Remote { address: start.address + position as u64, len: len - position, ..start };
            if !self.issue_piece(link, op, rest, abilities.fetches)? {
                return Ok(false);
            }
        }
        // A send cannot pass the writes before it.
        self.notify(link, op);
        Ok(true)
    }

    /// Moves a long block in place. Short ones, and those that cannot be pinned, are bounced.
    fn issue_piece(
        &mut self,
        link: LinkId,
        op: OpId,
        rest: Remote,
        may_fetch: bool,
    ) -> Result<bool> {
        let (layout, access) = (&self.ops[op].layout, &mut self.accesses[op]);
        let (is_put, span) = (access.action == Action::Put, layout.span_at(&access.cursor));
        let may_bounce = is_put || may_fetch;
        let short = span.len <= PACKET
            || scattered(layout, &access.cursor, self.settings.in_place_size).is_some();
        if !(short && may_bounce) {
            let token = op.token();
            match if is_put {
                self.device.write(link, span, rest, token)
            } else {
                self.device.read(link, span, rest, token)
            } {
                Ok(len) => {
                    layout.skip(&mut access.cursor, len);
                    (access.pending, access.bouncing) = (access.pending + 1, false);
                    self.posts += 1;
                    return Ok(true);
                }
                Err(Busy::Link) => return Ok(false),
                // Work in flight will unpin its memory.
                Err(Busy::Shared) if !access.bouncing && access.pending > 0 => return Ok(false),
                Err(Busy::Shared) if !may_bounce => return self.await_unpinning(link),
                Err(Busy::Shared) => self.note_fallback(),
            }
        }
        let piece = Remote { len: rest.len.min(PACKET), ..rest };
        Ok(self.bounce(link, op, if is_put { Bounced::Write } else { Bounced::Fetch }, piece))
    }

    /// Holds back a get that cannot be bounced, for as long as other work may yet unpin memory.
    #[cold]
    fn await_unpinning(&mut self, link: LinkId) -> Result<bool> {
        let under_way = self.reads > 0
            || self.accesses.0.values().any(|access| access.pending > 0)
            || self.connections.values().any(|connection| connection.returning > 0);
        if !under_way {
            return Err(DeviceError::CannotPin.into());
        }
        if !self.unpinned.contains(&link) {
            self.unpinned.push(link);
        }
        Ok(false)
    }

    #[inline]
    pub(super) fn retry_unpinned(&mut self) {
        while let Some(link) = self.unpinned.pop() {
            if self.connections.contains_key(link) {
                self.mark_dirty(link);
            }
        }
    }

    fn bounce(&mut self, link: LinkId, op: OpId, work: Bounced, remote: Remote) -> bool {
        if !self.open_frame(link, Lane::Data) {
            return false;
        }
        let (layout, access) = (&self.ops[op].layout, &mut self.accesses[op]);
        let mut next = access.cursor;
        match work {
            Bounced::Write => layout.gather(&mut next, &mut self.device.frame()[..remote.len]),
            Bounced::Fetch | Bounced::Atomic(_) => layout.skip(&mut next, remote.len),
        }
        if self.device.bounce(link, work, remote, op.token()).is_err() {
            return false;
        }
        self.counters.bytes_copied += (next.position() - access.cursor.position()) as u64;
        (access.cursor, access.pending, access.bouncing) = (next, access.pending + 1, true);
        self.posts += 1;
        true
    }

    /// Queues a put's notification, if it has one.
    pub(super) fn notify(&mut self, link: LinkId, put: OpId) {
        if let Some(envelope) = self.notice_of(put) {
            let notification = self.begin_notification(link, put, envelope);
            self.connections[link].queue.push_back(notification);
        }
    }

    fn begin_notification(&mut self, link: LinkId, put: OpId, envelope: Envelope) -> OpId {
        self.accesses[put].pending += 1;
        let (id, op) = self.ops.take();
        op.state = State::Send { path: Path::Eager, synchronous: false };
        (op.label, op.reports) = (envelope.label, Reports::Put(link, put));
        id
    }

    pub(super) fn on_notified(&mut self, link: LinkId, put: OpId, notification: OpId) {
        let outcome = self.collect(notification);
        if self.is_done(put) {
            return;
        }
        if let Some(Err(error)) = outcome {
            self.accesses[put].outcome = Err(error);
        }
        if self.accesses[put].peer == self.this {
            self.finish_access(put)
        } else {
            self.on_piece_done(link, put)
        }
    }

    pub(super) fn on_fetched(&mut self, link: LinkId, token: u64, address: u64, frame: Frame) {
        let op = OpId::from_token(token).expect("only an access fetches");
        let (layout, access) = (&self.ops[op].layout, &mut self.accesses[op]);
        match access.action {
            Action::Get => {
                let skipped = (address - access.key.address) as usize
                    - access.offset
                    - access.landing.position();
                layout.skip(&mut access.landing, skipped);
                layout.scatter(&mut access.landing, frame.bytes());
            }
            _ => access.outcome = Ok(frame.bytes().first_chunk().copied().map(u64::from_ne_bytes)),
        }
        self.device.release(frame);
        self.on_piece_done(link, op);
    }

    pub(super) fn on_piece_done(&mut self, link: LinkId, op: OpId) {
        self.accesses[op].pending -= 1;
        self.connections[link].lively = true;
        self.mark_dirty(link);
        self.finish_accesses(link);
    }

    fn finish_accesses(&mut self, link: LinkId) {
        while let connection = &mut self.connections[link]
            && let Some(&op) = connection.accesses.front().filter(|_| connection.issued > 0)
            && self.accesses[op].pending == 0
        {
            connection.accesses.pop_front();
            connection.issued -= 1;
            self.finish_access(op);
        }
    }

    fn finish_access(&mut self, op: OpId) {
        let Some(Access { action, peer, outcome, .. }) = self.accesses.0.remove(&op) else {
            return;
        };
        if outcome.is_ok() {
            self.counters.puts += u64::from(action == Action::Put);
            self.counters.gets += u64::from(action == Action::Get);
        }
        let len = self.ops[op].layout.len();
        match outcome {
            Ok(data) => self.succeed(op, peer, Label { data, ..Label::default() }, len),
            Err(error) => self.fail(op, error),
        }
    }

    /// Ends a send or an access that never got a connection.
    pub(super) fn fail_waiting(&mut self, op: OpId, error: &Error) {
        match self.accesses.0.contains_key(&op) {
            true => self.fail_access(op, error),
            false => self.fail(op, error.clone()),
        }
    }

    /// Ends an access whose link is closed.
    pub(super) fn fail_access(&mut self, op: OpId, error: &Error) {
        self.spoil(op, error.clone());
        self.finish_access(op);
    }
}
