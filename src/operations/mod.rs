//! Operations, from the call that lends the caller's memory to the report that gives it back.
//!
//! The protocol decides when one ends. This module makes sure that its memory is then out of every
//! device's reach, whatever the protocol has done.

mod completions;
mod peer_events;
mod slots;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

pub(crate) use self::completions::Completions;
use self::completions::push_with;
use self::peer_events::Subscriptions;
pub use self::peer_events::{PeerEvent, Subscription};
pub use self::slots::OpId;
use self::slots::Slots;
use crate::error::{Error, Result};
use crate::memory::{Layout, Room};
use crate::message::Completion;
use crate::peer::Peer;
use crate::status::{Label, Status};

/// What a raw operation was posted with. It cannot be copied, so it completes once.
pub struct UserData(u64);

impl UserData {
    /// # Safety
    /// It goes with the memory that its completion gives back, or that memory is no longer in use.
    #[inline]
    pub unsafe fn new(user: u64) -> Self {
        Self(user)
    }
}

/// Who is told when an operation ends.
pub enum Reports {
    Nobody,
    /// It is put among the [`Operations::next_finished`].
    Watcher,
    /// Likewise, and it is a send to this peer that its caller takes as complete already.
    Promised(Peer),
    Completion(UserData),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Busy,
    /// A receive that has no message yet.
    Posted,
    Done,
}

struct Op {
    layout: Layout,
    state: State,
    reports: Reports,
    /// What it reports if it succeeds. A receive has it from its match on.
    status: Status,
    error: Option<Box<Error>>,
    /// For a receive that has matched, its message's place in the order of arrival. Otherwise 0.
    arrival: u64,
}

impl Default for Op {
    fn default() -> Self {
        let (layout, status) = (Layout::default(), Status::new(Peer::NONE, Label::default(), 0));
        Self {
            layout,
            state: State::Done,
            reports: Reports::Nobody,
            status,
            error: None,
            arrival: 0,
        }
    }
}

/// A receive that has no message yet.
pub struct Receive(Target);

enum Target {
    /// It gets an operation only if its message is not one record that fits.
    Raw(Room, UserData),
    Op(OpId),
    Taken,
}

impl Receive {
    /// It only fills the place of one that was taken.
    pub const NONE: Self = Self(Target::Taken);

    #[inline]
    pub fn raw(room: Room, user: UserData) -> Self {
        Self(Target::Raw(room, user))
    }

    pub fn op(&self) -> Option<OpId> {
        if let Target::Op(op) = self.0 { Some(op) } else { None }
    }
}

/// Sends whose bytes have been copied, and that end together.
#[derive(Default)]
pub struct Deferred {
    ops: Vec<OpId>,
    completions: Vec<Completion>,
    /// Those that report nothing.
    silent: usize,
}

impl Deferred {
    pub fn len(&self) -> usize {
        self.ops.len() + self.raw_len()
    }

    /// How many of them have no operation.
    pub fn raw_len(&self) -> usize {
        self.completions.len() + self.silent
    }
}

/// A send whose bytes have been copied. It has left, or else it ends with some [`Deferred`] ones.
pub struct Copied<'a> {
    pub ops: &'a mut Operations,
    pub deferred: Option<&'a mut Deferred>,
    pub status: Status,
}

impl Copied<'_> {
    #[inline(always)]
    pub fn complete(self, UserData(user): UserData) {
        let completion = || Completion { user, result: Ok(self.status) };
        match self.deferred {
            Some(deferred) => push_with(&mut deferred.completions, completion),
            None => self.ops.complete(completion),
        }
    }

    #[inline(always)]
    pub fn forget(self) {
        self.deferred.into_iter().for_each(|deferred| deferred.silent += 1);
    }

    #[inline(always)]
    pub fn into_op(self) -> OpId {
        let state = if self.deferred.is_some() { State::Busy } else { State::Done };
        let (id, op) = self.ops.take(state, Reports::Nobody);
        op.status = self.status;
        match self.deferred {
            Some(deferred) => deferred.ops.push(id),
            None => self.ops.ended += 1,
        }
        id
    }

    pub fn end(self, id: OpId) {
        let op = &mut self.ops.slots[id];
        op.status = self.status;
        match (self.deferred, &op.reports) {
            (None, _) => self.ops.end(id),
            // Completions keep the order of their sends.
            (Some(deferred), &Reports::Completion(UserData(user))) => {
                op.layout.reset();
                self.ops.slots.release(id).state = State::Done;
                deferred.completions.push(Completion { user, result: Ok(self.status) });
            }
            (Some(deferred), _) => deferred.ops.push(id),
        }
    }
}

#[derive(Default)]
pub struct Operations {
    slots: Slots<Op>,
    completions: Completions,
    finished: VecDeque<OpId>,
    /// For each peer, why a promised send to it has failed.
    broken_promises: FxHashMap<Peer, Error>,
    /// The bytes of the promised sends that have no caller to keep them.
    kept: FxHashMap<OpId, Vec<u8>>,
    peer_events: Subscriptions,
    ended: u64,
    /// Other things that have happened, and that a waiter may be waiting for.
    signals: u64,
    /// Whether whoever releases the endpoint's lock has something to do, even if nobody waits.
    is_urgent: bool,
    wakes_service: bool,
}

/// Beginning and ending.
impl Operations {
    #[inline(always)]
    fn take(&mut self, state: State, reports: Reports) -> (OpId, &mut Op) {
        let (id, op) = self.slots.take();
        (op.state, op.reports, op.arrival) = (state, reports, 0);
        (id, op)
    }

    /// A new operation on the memory that `describe` lays out. If that fails, so has the operation.
    #[inline]
    pub fn begin(
        &mut self,
        writable: bool,
        reports: Reports,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> Result<OpId, OpId> {
        let (id, op) = self.take(State::Busy, reports);
        let described = op.layout.describe(writable, describe);
        described.map(|()| id).map_err(|error| {
            self.fail(id, error);
            id
        })
    }

    /// A send of `bytes` to `peer` that counts as complete already. Nobody collects it.
    pub fn begin_promised(&mut self, peer: Peer, bytes: Vec<u8>) -> OpId {
        let (id, op) = self.take(State::Busy, Reports::Promised(peer));
        // SAFETY: `kept` has the bytes, untouched, until the operation has ended.
        let pushed =
            op.layout.describe(false, |it| unsafe { it.push(bytes.as_ptr(), bytes.len()) });
        pushed.expect("one buffer is a message");
        self.kept.insert(id, bytes);
        id
    }

    #[inline]
    pub fn layout(&self, id: OpId) -> &Layout {
        &self.slots[id].layout
    }

    /// Notes where a send goes that has to wait, so that it can be found again.
    pub fn set_destination(&mut self, id: OpId, to: Peer) {
        self.slots[id].status.source = to;
    }

    /// That, if the operation is under way. For one that is no such send it may be any peer.
    pub fn destination(&self, id: OpId) -> Option<Peer> {
        self.slots.get(id).filter(|op| op.state == State::Busy).map(|op| op.status.source)
    }

    #[inline(always)]
    fn complete(&mut self, completion: impl FnOnce() -> Completion) {
        self.completions.push(completion);
        self.ended += 1;
    }

    /// A receive fails all the same if its message ends inside an element of its buffer.
    #[inline]
    pub fn succeed(&mut self, id: OpId, status: Status) {
        let op = &mut self.slots[id];
        op.status = status;
        match op.layout.element_cut_at(status.len) {
            Some(element) => self.fail(id, Error::PartialElement { status, element }),
            None => self.end(id),
        }
    }

    #[cold]
    pub fn fail(&mut self, id: OpId, error: Error) {
        if let Reports::Promised(peer) = self.slots[id].reports {
            self.broken_promises.insert(peer, error.clone());
        }
        self.slots[id].error = Some(error.into());
        self.end(id);
    }

    #[inline(always)]
    fn end(&mut self, id: OpId) {
        self.ended += 1;
        let op = &mut self.slots[id];
        debug_assert!(op.state != State::Done);
        op.layout.reset();
        op.state = State::Done;
        if !matches!(op.reports, Reports::Nobody) {
            self.report(id);
        }
    }

    #[inline(never)]
    fn report(&mut self, id: OpId) {
        if let Reports::Completion(UserData(user)) = self.slots[id].reports {
            let result = self.slots.release(id).take_outcome();
            self.completions.push(|| Completion { user, result });
        } else if self.is_promised(id) && self.kept.remove(&id).is_some() {
            self.slots.release(id).error = None;
        } else {
            self.finished.push_back(id);
            self.is_urgent = true;
        }
    }

    /// Ends sends that were deferred, each with its own status or all with `error`.
    pub fn settle(&mut self, deferred: &mut Deferred, error: Option<&Error>) {
        if let Some(error) = error {
            deferred.ops.drain(..).for_each(|id| self.fail(id, error.clone()));
            deferred.completions.iter_mut().for_each(|it| it.result = Err(error.clone()));
        }
        deferred.ops.iter().for_each(|&id| self.end(id));
        deferred.ops.clear();
        self.ended += deferred.raw_len() as u64;
        deferred.silent = 0;
        self.completions.append(&mut deferred.completions);
    }
}

impl Op {
    #[inline]
    fn take_outcome(&mut self) -> Result<Status> {
        self.error.take().map_or(Ok(self.status), |error| Err(*error))
    }
}

/// Receives.
impl Operations {
    #[inline(always)]
    pub fn begin_receive(&mut self, room: Room) -> (OpId, Receive) {
        let (id, op) = self.take(State::Posted, Reports::Nobody);
        op.layout.take(room);
        (id, Receive(Target::Op(id)))
    }

    pub fn post(&mut self, id: OpId) -> Receive {
        self.slots[id].state = State::Posted;
        Receive(Target::Op(id))
    }

    /// Ends a receive with a message, if that fits in one piece and no table must grow or be
    /// searched: a call before the copy would cost every message its registers. The receive is then
    /// [`Receive::NONE`].
    #[inline(always)]
    pub fn fill(&mut self, receive: &mut Receive, status: Status, payload: &[u8]) -> bool {
        match receive.0 {
            Target::Raw(ref room, UserData(user))
                if room.fits(payload) && self.completions.has_room() =>
            {
                self.complete(|| Completion { user, result: Ok(status) });
                if let Target::Raw(room, _) = std::mem::replace(&mut receive.0, Target::Taken) {
                    room.fill(payload);
                }
            }
            Target::Op(id) => {
                let Some(op) = self.slots.in_place(id) else { return false };
                let Some(room) = op.layout.give_room_for(payload) else { return false };
                self.ended += 1;
                (op.status, op.arrival) = (status, self.ended + self.signals);
                (op.state, receive.0) = (State::Done, Target::Taken);
                let reports = !matches!(op.reports, Reports::Nobody);
                room.fill(payload);
                if reports {
                    self.report(id);
                }
            }
            _ => return false,
        }
        true
    }

    /// The operation for a receive that is no longer posted.
    pub fn adopt(&mut self, Receive(target): Receive) -> OpId {
        match target {
            Target::Raw(room, user) => {
                let (id, op) = self.take(State::Busy, Reports::Completion(user));
                op.layout.take(room);
                id
            }
            Target::Op(id) => {
                self.slots[id].state = State::Busy;
                id
            }
            Target::Taken => unreachable!("a receive is taken once"),
        }
    }

    pub fn set_message(&mut self, id: OpId, status: Status, arrival: u64) {
        (self.slots[id].status, self.slots[id].arrival) = (status, arrival);
    }

    /// The message that a receive has matched, and its place in the order of arrival.
    pub fn message(&self, id: OpId) -> Option<(Status, u64)> {
        let op = &self.slots[id];
        (op.arrival != 0).then_some((op.status, op.arrival))
    }

    pub fn is_posted(&self, id: OpId) -> bool {
        self.slots.get(id).is_some_and(|op| op.state == State::Posted)
    }

    pub fn has_user_data(&self, receive: &Receive, user: u64) -> bool {
        match &receive.0 {
            Target::Raw(_, its) => its.0 == user,
            Target::Taken => false,
            Target::Op(id) => {
                matches!(&self.slots[*id].reports, Reports::Completion(its) if its.0 == user)
            }
        }
    }

    /// Shows `read` the error and the memory of an operation that has ended, as `describe` lays
    /// that out again.
    pub fn review<T>(
        &mut self,
        id: OpId,
        describe: impl FnOnce(&mut Layout) -> Result<()>,
        read: impl FnOnce(&Layout, Option<Error>) -> T,
    ) -> T {
        let op = &mut self.slots[id];
        // If this fails it did so before, and then the operation never began.
        let _ = op.layout.describe(true, describe);
        let value = read(&op.layout, op.error.as_deref().cloned());
        op.layout.reset();
        value
    }
}

/// What the endpoint asks.
impl Operations {
    /// Whether the operation has ended, collected or not.
    #[inline]
    pub fn is_done(&self, id: OpId) -> bool {
        self.slots.get(id).is_none_or(|op| op.state == State::Done)
    }

    /// Forgets a finished operation and returns its outcome.
    #[inline]
    pub fn collect(&mut self, id: OpId) -> Option<Result<Status>> {
        self.slots.release_if(id, |op| op.state == State::Done).map(Op::take_outcome)
    }

    /// [`Operations::collect`] for one that has succeeded. Its result needs no dropping.
    #[inline(always)]
    pub fn collect_success(&mut self, id: OpId) -> Option<Status> {
        let has_succeeded = |op: &Op| op.state == State::Done && op.error.is_none();
        self.slots.release_if(id, has_succeeded).map(|op| op.status)
    }

    /// Has the operation put among the finished ones when it ends, or now if it has.
    pub fn watch(&mut self, id: OpId) {
        let Some(op) = self.slots.get(id) else { return };
        let is_done = op.state == State::Done;
        if matches!(op.reports, Reports::Nobody) {
            self.slots[id].reports = Reports::Watcher;
        }
        if is_done {
            self.report(id);
        }
    }

    pub fn has_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    pub fn next_finished(&mut self) -> Option<OpId> {
        self.finished.pop_front()
    }

    #[inline]
    pub fn completions(&mut self) -> &mut Completions {
        &mut self.completions
    }

    /// The caller of a watched send takes it as complete, so closing must not drop it.
    pub fn promise(&mut self, id: OpId, to: Peer) {
        self.slots[id].reports = Reports::Promised(to);
    }

    pub fn is_promised(&self, id: OpId) -> bool {
        matches!(self.slots[id].reports, Reports::Promised(_))
    }

    pub fn take_broken_promise(&mut self, peer: Peer) -> Option<Error> {
        self.broken_promises.remove(&peer)
    }

    pub fn under_way(&self) -> usize {
        self.slots.iter().filter(|op| op.state != State::Done).count()
    }

    #[inline]
    pub fn ended(&self) -> u64 {
        self.ended
    }

    /// Counts all that a waiter may be waiting for. Each message that arrives raises it.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.ended + self.signals
    }

    /// Raises [`Operations::changes`], and returns it.
    pub fn signal(&mut self) -> u64 {
        self.signals += 1;
        self.changes()
    }

    pub fn announce(&mut self, event: PeerEvent) {
        self.signals += u64::from(self.peer_events.push(&event));
    }

    pub fn peer_events(&self) -> &Subscriptions {
        &self.peer_events
    }

    pub fn peer_events_mut(&mut self) -> &mut Subscriptions {
        &mut self.peer_events
    }

    /// Has the lock's holder look for log lines, finished operations and a wish to wake the service.
    pub fn alert(&mut self) {
        self.is_urgent = true;
    }

    /// The service must run sooner than it last planned.
    pub fn wake_service(&mut self) {
        (self.wakes_service, self.is_urgent) = (true, true);
    }

    #[inline]
    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub fn take_urgency(&mut self) -> bool {
        std::mem::take(&mut self.is_urgent)
    }

    pub fn take_service_wish(&mut self) -> bool {
        std::mem::take(&mut self.wakes_service)
    }

    pub fn trim(&mut self) {
        self.slots.trim();
        self.completions.trim();
        shrink!(self.finished, self.kept);
    }
}
