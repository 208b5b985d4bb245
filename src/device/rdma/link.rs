//! One queue pair's accounts: which slots are taken, by what, and when to ask for a completion.

use std::collections::VecDeque;

use slotmap::{Key, KeyData};

use super::bounce::Bounce;
use super::canary::Canaries;
use super::fence::Fence;
use super::liveness::Pulse;
use super::pacing::Pacing;
use super::pins::Pin;
use crate::device::adapter::{NicId, QueueSizes, Segment, Verb, Work};
use crate::device::{ExposureId, FRAME_SIZE, Lane, LinkId, Remote};

/// Send-queue slots that only control frames may take.
const CONTROL_SLOTS: usize = 2;

/// Marks a receive in a work id. The rest is the link's key, whose index never reaches this bit.
/// Each queue completes in order, so the id need not say which request it was.
const RECEIVE: u64 = 1 << 31;

/// The link that a completion belongs to, and whether it is a receive's.
pub(super) fn decode(id: u64) -> (LinkId, bool) {
    (KeyData::from_ffi(id & !RECEIVE).into(), id & RECEIVE != 0)
}

/// What to do when a send-queue slot comes free.
pub(super) enum Held {
    Nothing,
    Frame { buffer: Option<Bounce>, confirm: bool },
    Read { pin: Pin, token: u64 },
    Write { pin: Option<Pin>, buffer: Option<Bounce>, token: u64 },
    Fetch { buffer: Bounce, from: Remote, token: u64 },
    Invalidation { exposure: ExposureId, token: u64 },
    Probe { read: bool },
}

struct Slot {
    held: Held,
    signalled: bool,
    bare_before: usize,
}

pub(super) struct Link {
    id: u64,
    pub nic: NicId,
    /// Its completion queue, and the entries reserved there.
    pub queue: usize,
    pub reserved: u32,
    pub inline_size: usize,
    pub max_reads: usize,
    pub reads: usize,
    pub pacing: Pacing,
    /// Whether our request is still unanswered.
    pub dialing: bool,
    /// No more work is posted once it has failed.
    pub lost: bool,
    pub pulse: Pulse,
    pub fence: Option<Fence>,
    pub canaries: Option<Box<Canaries>>,

    depth: usize,
    /// The slots that may be filled: `depth`, or none while its port is down.
    room: usize,
    /// Posted or staged work, oldest first. Work that is *bare*, unsignalled and holding nothing, is
    /// only counted: in the next entry, or here until there is one.
    slots: VecDeque<Slot>,
    bare: usize,
    used: usize,
    pub staged: Vec<Work>,
    /// Buffers of staged inline frames, which are free again after the post.
    pub inlined: Vec<Bounce>,
    unsignalled: usize,
    /// Whether unsignalled work holds something that must come back.
    owes_signal: bool,
    /// Invalidations that wait for a slot.
    pub revocations: VecDeque<(ExposureId, u64)>,
    /// Whether someone was refused and waits for [`Event::Room`](crate::device::Event::Room).
    pub refused: bool,

    /// Posted or staged receive buffers, oldest first.
    pub receives: VecDeque<Bounce>,
    pub staged_receives: Vec<(u64, Segment)>,
    /// Receive buffers that belong to the link, posted or lent out.
    pub credit_limit: usize,
    pub max_credits: usize,
    /// Its own buffers that were retired. Each takes the place of the next spare one.
    pub resting: Vec<Bounce>,
}

impl Link {
    pub fn new(id: LinkId, nic: NicId, queue: usize, sizes: QueueSizes) -> Self {
        let depth = sizes.sends as usize;
        Self {
            id: id.data().as_ffi(),
            nic,
            queue,
            reserved: 0,
            inline_size: 0,
            max_reads: 0,
            reads: 0,
            pacing: Pacing::default(),
            dialing: false,
            lost: false,
            pulse: Pulse::default(),
            fence: None,
            canaries: None,
            depth,
            room: depth,
            slots: VecDeque::with_capacity(depth),
            bare: 0,
            used: 0,
            staged: Vec::with_capacity(depth),
            inlined: Vec::with_capacity(depth),
            unsignalled: 0,
            owes_signal: false,
            revocations: VecDeque::new(),
            refused: false,
            receives: VecDeque::with_capacity(sizes.receives as usize),
            staged_receives: Vec::with_capacity(sizes.receives as usize),
            credit_limit: 0,
            resting: Vec::with_capacity(4),
            max_credits: sizes.receives as usize,
        }
    }

    /// Whether `count` more requests fit. If not, the link will report when it has room.
    #[inline(always)]
    pub fn admits(&mut self, lane: Lane, count: usize) -> bool {
        let kept = if lane == Lane::Control { 0 } else { CONTROL_SLOTS };
        let fits = !self.lost && self.used + count + kept <= self.room;
        if !fits {
            self.refused = true;
        }
        fits
    }

    /// Whether all its work is known to have completed.
    pub fn is_drained(&self) -> bool {
        self.used == 0
    }

    /// Admits no work, or admits it again. Returns whether it does.
    pub fn set_cut_off(&mut self, cut_off: bool) -> bool {
        self.room = if cut_off { 0 } else { self.depth };
        !cut_off
    }

    /// Whether another read fits. If not, the link will report when it has room.
    pub fn admits_read(&mut self) -> bool {
        let fits = self.reads < self.max_reads && self.pacing.admits(self.reads);
        self.refused |= !fits;
        fits && self.admits(Lane::Data, 1)
    }

    #[inline(always)]
    pub fn stage(&mut self, verb: Verb, held: Held) {
        match verb {
            Verb::Read { into, .. } | Verb::Atomic { into, .. } => {
                self.stage_guarded(verb, into, held)
            }
            _ => self.stage_unguarded(verb, held),
        }
    }

    /// Makes the newest staged work, which holds nothing, report the end of `held`.
    pub fn hand_to_newest(&mut self, held: Held) {
        if let Some(newest) = self.slots.back_mut() {
            newest.held = held;
        }
        self.signal_last();
    }

    pub fn ends_with_fetch(&self) -> bool {
        self.bare == 0 && matches!(self.slots.back(), Some(Slot { held: Held::Fetch { .. }, .. }))
    }

    #[inline(always)]
    pub fn stage_unguarded(&mut self, verb: Verb, held: Held) {
        // A read is signalled by itself, so that the pipeline refills without waiting for the next.
        let urgent = matches!(held, Held::Read { .. } | Held::Fetch { .. });
        self.owes_signal |=
            !matches!(held, Held::Nothing | Held::Frame { buffer: None, confirm: false });
        self.unsignalled += 1;
        self.used += 1;
        self.push_slot(held, false);
        self.staged.push(Work { id: self.id, signalled: false, verb });
        // Unsignalled work keeps its slots, so half a queue of it is the most that leaves room.
        if urgent || self.unsignalled >= self.depth / 2 {
            self.signal_last();
        }
    }

    /// Whether nothing is staged.
    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        (self.staged.len() | self.staged_receives.len()) == 0
    }

    /// Takes a slot for work that holds nothing, and that the caller posts by itself.
    #[inline(always)]
    pub fn account(&mut self, verb: Verb) -> Work {
        (self.unsignalled, self.used) = (self.unsignalled + 1, self.used + 1);
        let signalled = self.unsignalled >= self.depth / 2;
        if signalled {
            self.unsignalled = 0;
            self.push_slot(Held::Nothing, true);
        } else {
            self.bare += 1;
        }
        Work { id: self.id, signalled, verb }
    }

    fn push_slot(&mut self, held: Held, signalled: bool) {
        self.slots.push_back(Slot { held, signalled, bare_before: std::mem::take(&mut self.bare) });
    }

    /// Ends a chain. The link may go idle next, so nothing may stay held behind unsignalled work.
    #[inline(always)]
    pub fn seal(&mut self) {
        if self.owes_signal {
            self.signal_last();
        }
    }

    fn signal_last(&mut self) {
        if let (Some(work), Some(slot)) = (self.staged.last_mut(), self.slots.back_mut()) {
            (work.signalled, slot.signalled) = (true, true);
            (self.unsignalled, self.owes_signal) = (0, false);
        }
    }

    /// Frees the oldest slot. A completion frees every slot up to the first signalled one.
    pub fn free_slot(&mut self) -> Option<(Held, bool)> {
        let Slot { held, signalled, bare_before } = self.slots.pop_front()?;
        self.used -= 1 + bare_before;
        Some((held, signalled))
    }

    #[inline(always)]
    pub fn stage_receive(&mut self, buffer: Bounce) {
        let receive = self.account_receive(buffer);
        self.staged_receives.push(receive);
    }

    /// Takes a buffer that the caller posts by itself.
    #[inline(always)]
    pub fn account_receive(&mut self, buffer: Bounce) -> (u64, Segment) {
        let segment = buffer.segment(FRAME_SIZE);
        self.receives.push_back(buffer);
        (self.id | RECEIVE, segment)
    }
}
