//! One connection's frames: whether one may leave, what goes into it, and the account of those that come.

mod links;

use std::collections::VecDeque;

use super::batch::{Batch, Burst};
use super::credits::{Buffer, Credits, MIN_LIMIT};
use super::overdraft::{Overdraft, Throttle};
use super::pool::Pool;
use super::queue::{Next, Queue, Send};
use super::replay::{Replay, Spot};
use crate::device::{Busy, Device, Frame, HEADROOM, Lane, LinkId, PACKET};
use crate::error::Error;
use crate::memory::Layout;
use crate::operations::{Deferred, OpId, Operations};
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::protocol::rails::Rails;
use crate::protocol::wire::{Header, RailRecord, Record, Violation, Writer};
use crate::status::Label;
use crate::time::Time;

/// The bytes of a message that is one record.
pub trait Payload: Copy {
    fn len(self, ops: &Operations) -> usize;
    fn copy(self, ops: &Operations, into: &mut [u8]);
}

impl Payload for &[u8] {
    #[inline(always)]
    fn len(self, _: &Operations) -> usize {
        self.len()
    }

    #[inline(always)]
    fn copy(self, _: &Operations, into: &mut [u8]) {
        Layout::copy(self, into);
    }
}

/// An active message's header and payload.
impl Payload for [&[u8]; 2] {
    #[inline(always)]
    fn len(self, _: &Operations) -> usize {
        self[0].len() + self[1].len()
    }

    #[inline(always)]
    fn copy(self, _: &Operations, into: &mut [u8]) {
        let (header, payload) = into.split_at_mut(self[0].len());
        Layout::copy(self[0], header);
        Layout::copy(self[1], payload);
    }
}

impl Payload for OpId {
    fn len(self, ops: &Operations) -> usize {
        ops.layout(self).len()
    }

    fn copy(self, ops: &Operations, into: &mut [u8]) {
        ops.layout(self).gather_all(into);
    }
}

// What stands in a new message's way, as bits, so that the short path tests one byte. Whatever
// queues work sets one, and only `Channel::settle` clears those.

/// There is a batch.
const HELD: u8 = 1;
/// A message is queued, or half sent.
const QUEUED: u8 = 2;
/// Records wait that belong to no new message.
const RECORDS: u8 = 4;
/// One-sided operations wait. They hold up no message.
const ACCESSES: u8 = 8;
const CLOSING: u8 = 16;
/// The peer has no room for unexpected payload.
const PEER_FULL: u8 = 32;

pub(in crate::protocol) struct Channel {
    /// Null while it has none, and then it has no credits either.
    link: LinkId,
    /// How far frames are filled, as the two ends have agreed.
    frame_size: usize,
    flags: u8,
    credits: Credits,
    burst: Burst,
    /// Sends in matching order: those of the batch, and then those of the queue.
    batch: Option<Box<Batch>>,
    queue: Queue,
    /// The record that opens a link goes ahead of all, and then come these two, ahead of data.
    greeting: Option<Vec<u8>>,
    replay: Replay,
    control: VecDeque<Record<'static>>,
    /// The greeting's bytes in the open frame.
    greeting_len: usize,
    /// Frames with records, on all links. A greeting does not count as one.
    sent: u64,
    /// Those that it has taken, less `arrived` and wrapping, so that the usual frame is counted once.
    taken_otherwise: u64,
    /// Frames of any kind that this link has brought, and whether an earlier link brought any.
    arrived: u64,
    had_heard: bool,
    /// Frames on this link whose confirmation is to come.
    unconfirmed: u8,
    /// Empty frames that the peer has asked for.
    owed_frames: u16,
    /// The credit limit that it started with, and never goes below.
    first_limit: u16,
    /// Whether the peer is among the pool's `wanting`.
    wants_credits: bool,
    /// What `taken` was when the limit was last reviewed, unless work has ended since.
    reviewed_at: Option<u64>,
    /// Whether its lack of credit has been counted.
    is_stalled: bool,
    /// Whether it has found no send buffer since this was last asked.
    is_starved: bool,
    overdraft: Overdraft,
    throttle: Throttle,
    /// Where the endpoint has several adapters.
    pub rails: Option<Box<Rails>>,
}

/// The short way out.
impl Channel {
    #[inline(always)]
    pub fn can_join_batch(&self, label: &Label, len: usize) -> bool {
        self.flags & (QUEUED | CLOSING | PEER_FULL) == 0
            && self.batch.as_ref().is_some_and(|batch| batch.has_room(label, len))
    }

    #[inline(always)]
    pub fn join_batch(
        &mut self,
        ops: &Operations,
        label: Label,
        payload: impl Payload,
    ) -> &mut Deferred {
        let batch = self.batch.as_mut().expect("there is a batch to join");
        let (room, sends) = batch.add(label, payload.len(ops));
        payload.copy(ops, room);
        sends
    }

    /// Sends a message in a frame of its own, unless anything is in its way.
    #[inline(always)]
    pub fn send_alone<D: Device>(
        &mut self,
        env: &mut Env<D>,
        full: bool,
        label: Label,
        payload: impl Payload,
    ) -> bool {
        if self.flags & !ACCESSES != 0 || !self.credits.may_send() {
            return false;
        }
        let len = payload.len(&env.ops);
        let sent = env.device.send_at_once(
            self.link,
            Header::SIZE + Record::eager_overhead(&label) + len,
            #[inline(always)]
            |frame| {
                let (credits, taken) = (self.credits.spend(), self.arrived as u16);
                Header { credits, wants_credits: !self.credits.may_send(), full, taken }
                    .write(frame);
                payload.copy(&env.ops, Record::write_eager(&mut frame[Header::SIZE..], label));
            },
        );
        if sent {
            self.sent += 1;
            env.eager.sent_alone += 1;
            env.eager.bytes_sent += len as u64;
        }
        sent
    }

    #[inline]
    pub fn has_begun_burst(&self, round: u64) -> bool {
        self.burst.has_begun(round)
    }

    #[inline(always)]
    pub fn begin_burst(&mut self, round: u64, device: &impl Device) {
        self.burst.begin(round, device);
    }

    /// Later sends of this round may join the batch.
    pub fn continue_burst(&mut self, round: u64) {
        self.burst.resume(round);
    }

    /// Whether a send that may wait to share a frame should.
    pub fn is_in_burst(&mut self, round: u64, device: &impl Device) -> bool {
        self.burst.goes_on(round, self.batch.is_some(), device)
    }

    /// Returns false if a message could not join it.
    pub fn open_batch(&mut self, pool: &mut Pool) -> bool {
        let opens = self.flags & (HELD | QUEUED | CLOSING | PEER_FULL) == 0;
        if opens {
            self.batch = Some(pool.batches.pop().unwrap_or_else(Batch::new));
            self.flags |= HELD;
        }
        opens
    }
}

/// Queueing, and building frames of what is queued.
impl Channel {
    /// It has no link yet.
    pub fn new(frame_size: usize) -> Self {
        Self {
            link: LinkId::default(),
            frame_size,
            flags: RECORDS,
            first_limit: 0,
            credits: Credits::NONE,
            burst: Burst::new(),
            batch: None,
            queue: Queue::default(),
            greeting: None,
            replay: Replay::default(),
            control: VecDeque::new(),
            greeting_len: 0,
            sent: 0,
            taken_otherwise: 0,
            arrived: 0,
            had_heard: false,
            unconfirmed: 0,
            owed_frames: 0,
            wants_credits: false,
            reviewed_at: Some(0),
            is_stalled: false,
            is_starved: false,
            overdraft: Overdraft::default(),
            throttle: Throttle::default(),
            rails: None,
        }
    }

    #[inline]
    pub fn link(&self) -> LinkId {
        self.link
    }

    pub fn frame_size(&self) -> usize {
        self.frame_size
    }

    pub fn enqueue(&mut self, send: Send) {
        self.queue.push(send);
        self.flags |= QUEUED;
    }

    /// Takes back a send that has not begun, and says whether it was one.
    pub fn withdraw(&mut self, op: OpId) -> bool {
        self.queue.withdraw(op)
    }

    pub fn send_control(&mut self, record: Record<'static>) {
        self.control.push_back(record);
        self.flags |= RECORDS;
    }

    /// Keeps new messages behind whatever another part may have to send.
    pub fn expect_records(&mut self) {
        self.flags |= RECORDS;
    }

    /// Takes no new message the short way, ever again.
    pub fn start_closing(&mut self) {
        self.flags |= CLOSING;
    }

    fn is_closing(&self) -> bool {
        self.flags & CLOSING != 0
    }

    pub fn has_batch(&self) -> bool {
        self.batch.is_some()
    }

    pub fn has_messages(&self) -> bool {
        self.batch.is_some() || !self.queue.is_empty()
    }

    pub fn has_control(&self) -> bool {
        self.greeting.is_some() || self.has_replay() || !self.control.is_empty()
    }

    pub fn asks_for_rails(&self) -> bool {
        matches!(self.control.back(), Some(Record::Rail(RailRecord::Want { .. })))
    }

    #[inline]
    pub fn is_peer_full(&self) -> bool {
        self.flags & PEER_FULL != 0
    }

    pub fn may_send(&self) -> bool {
        self.credits.may_send()
    }

    /// Whether an injected message may wait as a copy, beside so many `waiting` for their receives.
    pub fn admits_copy(&mut self, waiting: usize, now: Time) -> bool {
        self.is_peer_full() && self.queue.is_empty() && self.throttle.admits(waiting, now)
    }

    /// Whether a frame must go even with nothing in it.
    pub fn owes_frame(&self) -> bool {
        self.credits.must_return() || self.credits.may_send() && self.owed_frames > 0
    }

    /// Records wait, and there is no credit for them.
    pub fn stall<D: Device>(&mut self, env: &mut Env<D>) {
        env.counters.credit_stalls += u64::from(!std::mem::replace(&mut self.is_stalled, true));
    }

    pub fn open_frame<D: Device>(&mut self, env: &mut Env<D>, lane: Lane) -> bool {
        let opened = env.device.open_frame(self.link, lane);
        self.is_starved |= opened == Err(Busy::Shared);
        opened.is_ok()
    }

    pub fn take_starvation(&mut self) -> bool {
        std::mem::take(&mut self.is_starved)
    }

    pub fn pack_control<D: Device>(&mut self, env: &mut Env<D>, used: &mut usize) {
        let frame = env.device.frame();
        self.pack_greeting(frame, used);
        while *used + Record::MAX_FIXED <= PACKET
            && let Some(record) = self.control.pop_front()
        {
            Writer { frame, used }.write(record);
        }
    }

    /// Moves the batch into the open frame, if there is one. Returns false if it does not fit.
    pub fn pack_batch<D: Device>(
        &mut self,
        env: &mut Env<D>,
        pool: &mut Pool,
        used: &mut usize,
    ) -> bool {
        let Some(mut batch) =
            self.batch.take_if(|it| *used + it.records().len() <= self.frame_size)
        else {
            return self.batch.is_none();
        };
        Layout::copy(batch.records(), &mut env.device.frame()[*used..][..batch.records().len()]);
        *used += batch.records().len();
        let (payload, sends) = batch.clear();
        env.counters.messages_sent += sends.len() as u64;
        env.eager.bytes_sent += payload as u64;
        env.ops.settle(sends, None);
        pool.batches.push(batch);
        true
    }

    pub fn pack_queue<D: Device>(&mut self, env: &mut Env<D>, used: &mut usize) -> Next {
        self.queue.pack(env, self.flags & PEER_FULL != 0, self.frame_size, used)
    }

    /// Spends a credit on the open frame and hands it to the device.
    pub fn seal<D: Device>(
        &mut self,
        env: &mut Env<D>,
        full: bool,
        len: usize,
        lane: Lane,
        confirm: bool,
    ) {
        let is_empty = len == Header::SIZE;
        self.sent += u64::from(len > Header::SIZE + std::mem::take(&mut self.greeting_len));
        self.unconfirmed += u8::from(confirm);
        env.counters.frames_sent += 1;
        env.counters.credit_frames += u64::from(is_empty && self.credits.must_return());
        self.owed_frames = self.owed_frames.saturating_sub(1);
        self.is_stalled &= is_empty;
        let credits = self.credits.spend();
        // Only data counts, or two quiet peers could keep each other's limits growing with SHRINKs.
        let wants_credits = lane == Lane::Data && !self.credits.may_send();
        Header { credits, wants_credits, full, taken: self.arrived as u16 }
            .write(env.device.frame());
        env.device.send_frame(self.link, len, confirm);
    }

    /// All that could be sent has been. The arguments say what the other parts have left.
    pub fn settle(&mut self, is_announcing: bool, has_records: bool, has_accesses: bool) {
        let bit = |is_set: bool, bit: u8| u8::from(is_set) * bit;
        self.flags = self.flags & (CLOSING | PEER_FULL)
            | bit(self.batch.is_some(), HELD)
            | bit(is_announcing || !self.queue.is_empty(), QUEUED)
            | bit(has_records || self.has_control() || self.owed_frames > 0, RECORDS)
            | bit(has_accesses, ACCESSES);
    }

    /// Fails the sends that have not begun, and drops the control records.
    pub fn fail_unsent(&mut self, ops: &mut Operations, pool: &mut Pool, error: &Error) {
        if let Some(mut batch) = self.batch.take() {
            ops.settle(batch.clear().1, Some(error));
            pool.batches.push(batch);
        }
        self.queue.fail(ops, error);
        self.control.clear();
    }

    /// Where the record lies that has just been packed into the open frame.
    pub fn spot(&self, used: usize) -> Spot {
        Spot { frame: self.sent, end: used - Header::SIZE - self.greeting_len }
    }
}

/// Frames that come.
impl Channel {
    #[inline(always)]
    pub fn on_header(&mut self, header: Header, has_records: bool) -> Result<(), Violation> {
        self.credits.receive(header.credits)?;
        self.arrived += 1;
        if !has_records {
            self.discount_frame();
        }
        Ok(())
    }

    #[cold]
    fn discount_frame(&mut self) {
        self.taken_otherwise = self.taken_otherwise.wrapping_sub(1);
    }

    pub fn set_peer_full(&mut self, is_full: bool) {
        self.flags = self.flags & !PEER_FULL | (u8::from(is_full) * PEER_FULL);
    }

    /// Gives back the buffer of a frame that has been read. Returns whether it was retired.
    #[inline(always)]
    pub fn recycle<D: Device>(&mut self, env: &mut Env<D>, pool: &mut Pool, frame: Frame) -> bool {
        let is_retired = self.credits.recycle() == Buffer::Retire;
        // Reading the header again costs less than carrying it here.
        let acknowledged =
            Header::split(frame.bytes()).map_or(0, |(word, _)| Header::of(word).taken);
        if is_retired {
            pool.credits -= 1;
            env.device.retire(frame, acknowledged);
        } else {
            env.device.repost(frame, acknowledged);
        }
        is_retired
    }

    #[inline]
    pub fn must_return_credits(&self) -> bool {
        self.credits.must_return()
    }

    /// Whether anything may be waiting for credits.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.flags & !PEER_FULL != 0
    }

    /// Call this before keeping a record's `len` bytes for a message that has no receive.
    pub fn admit_unexpected(&mut self, spell: Option<u64>, len: usize) -> Result<(), Violation> {
        self.overdraft.admit(spell, self.credits.limit(), self.frame_size + HEADROOM, len)
    }

    pub fn on_shrink(&mut self, frames: u16) {
        self.owed_frames = frames;
    }

    /// Doubles the limit of a peer that ran out of credits, up to its share. A limit above its share
    /// shrinks, so that early senders cannot keep the pool from later ones.
    pub fn raise_limit<D: Device>(&mut self, env: &mut Env<D>, pool: &mut Pool, peer: Peer) {
        if self.first_limit > MIN_LIMIT || self.is_closing() {
            return;
        }
        if !std::mem::replace(&mut self.wants_credits, true) {
            pool.wanting.push(peer);
        }
        let (limit, all) = (usize::from(self.credits.limit()), env.settings.spare_credits);
        let spare = all.saturating_sub(pool.credits - pool.first_credits);
        let share = usize::from(MIN_LIMIT) + all.div_ceil(pool.wanting.len());
        let target = (2 * limit).min(share).min(env.settings.max_credits);
        self.credits.aim_at(target as u16);
        let added =
            env.device.add_receives(self.link, target.saturating_sub(limit).min(spare) as u16);
        self.credits.grow(added);
        pool.credits += usize::from(added);
        self.flags |= RECORDS;
    }

    /// Lowers the limit if no records have come since the last call, and says whether none have.
    pub fn lower_limit_if_quiet(&mut self) -> bool {
        if self.is_closing() || self.reviewed_at.replace(self.taken()) != Some(self.taken()) {
            return false;
        }
        self.wants_credits = false;
        // A posted buffer cannot be taken back, so the peer is asked to fill them. Those that stay
        // are cycled too, so that the device can exchange them.
        if self.credits.aim_at(MIN_LIMIT) > 0 {
            self.send_control(Record::Shrink { frames: self.credits.limit() });
        }
        true
    }

    /// One-sided work keeps a limit up as records do.
    pub fn stay_lively(&mut self) {
        self.reviewed_at = None;
    }
}

/// What it holds.
impl Channel {
    pub fn has_heard(&self) -> bool {
        self.had_heard || self.arrived > 0
    }

    pub fn queued_ops(&self) -> impl Iterator<Item = OpId> {
        self.queue.ops()
    }

    /// Held sends that have no operation.
    pub fn raw_sends(&self) -> usize {
        self.batch.as_ref().map_or(0, |batch| batch.sends().raw_len())
    }

    pub fn describe(&self) -> String {
        let sends = self.queue.len() + self.batch.as_ref().map_or(0, |batch| batch.sends().len());
        let (held, limit) = (self.credits.held(), self.credits.limit());
        format!("{held} credits held, a credit limit of {limit}, {sends} sends queued")
    }

    pub fn trim(&mut self) {
        self.queue.trim();
        shrink!(self.control);
    }

    #[cfg(feature = "__testing")]
    pub fn credits_held(&self) -> u16 {
        self.credits.held()
    }

    /// What decides its next moves, for the models.
    #[cfg(feature = "__testing")]
    pub fn state(&self) -> impl std::hash::Hash {
        let is_lively = self.reviewed_at != Some(self.taken());
        let flags = [self.is_peer_full(), self.wants_credits, is_lively, self.has_messages()];
        let records = (&self.greeting, &self.replay, self.control.len());
        let counts = (self.sent, self.taken(), self.arrived, self.has_heard(), self.unconfirmed);
        (&self.credits, self.owed_frames, records, counts, flags)
    }
}
