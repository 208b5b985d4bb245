//! One queue pair's accounts: which slots are taken, by what, and when to ask for a completion.

use std::collections::VecDeque;

use slotmap::{Key, KeyData};

use super::bounce::Bounce;
use super::canary::Canaries;
use super::fence::Fence;
use super::kept::Kept;
use super::liveness::Pulse;
use super::pacing::Pacing;
use super::pins::Pin;
use crate::device::adapter::{NicId, QueueSizes, Segment, Verb, Work};
use crate::device::{ExposureId, Lane, LinkId, Remote, SHORT_READ};

/// Send-queue slots that only control frames may take.
const CONTROL_SLOTS: usize = 2;
/// The long reads in flight that a shallow queue allows.
const LONG_READS: usize = 12;

/// A deeper queue serves a link that it barely fills. There the slots of a long chain must come back
/// as its frames arrive, a short run at a time, and not all a round trip after its last.
const SHALLOW: usize = 32;
const LONGEST_RUN: usize = 4;

/// Marks a receive in a work id. The rest is the link's key, whose index never reaches this bit.
/// Each queue completes in order, so the id need not say which request it was.
const RECEIVE: u64 = 1 << 31;

/// Marks a read likewise. Soft iWARP completes a send ahead of the reads that were posted before it.
pub(super) const READ: u64 = 1 << 30;

/// The link that a completion belongs to, and whether it is a receive's.
pub(super) fn decode(id: u64) -> (LinkId, bool) {
    (KeyData::from_ffi(id & !(RECEIVE | READ)).into(), id & RECEIVE != 0)
}

/// What to do when a send-queue slot comes free.
pub(super) enum Held {
    Nothing,
    Frame { is_long: bool, confirm: bool },
    Read { pin: Pin, token: u64 },
    Write { pin: Option<Pin>, buffer: Option<Bounce>, token: u64 },
    Fetch { buffer: Bounce, from: Remote, token: u64 },
    Bind { token: u64 },
    Invalidation { exposure: ExposureId, token: u64 },
    Probe { read: bool },
}

struct Slot {
    held: Held,
    signalled: bool,
    is_read: bool,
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
    pub kept: Kept,

    depth: usize,
    /// The slots that may be filled: `depth`, or none while its port is down.
    room: usize,
    /// Posted or staged work, oldest first. Work that is *bare*, unsignalled and holding nothing, is
    /// only counted: in the next entry, or here until there is one.
    slots: VecDeque<Slot>,
    bare: usize,
    /// Completions that have overtaken a read, and wait for it.
    pub early: usize,
    used: usize,
    pub staged: Vec<Work>,
    /// Buffers of staged inline frames, which are free again after the post.
    pub inlined: Vec<Bounce>,
    unsignalled: usize,
    /// Whether unsignalled work holds something that must come back.
    owes_signal: bool,
    /// Such work is signalled at least once in so many requests.
    pub longest_run: usize,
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
            kept: Kept::default(),
            depth,
            room: depth,
            slots: VecDeque::with_capacity(depth),
            bare: 0,
            early: 0,
            used: 0,
            staged: Vec::with_capacity(depth),
            inlined: Vec::with_capacity(depth),
            unsignalled: 0,
            owes_signal: false,
            longest_run: if depth > SHALLOW { LONGEST_RUN } else { depth },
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

    /// The send buffers that its completions will free.
    pub fn buffers_in_flight(&self) -> usize {
        let has_buffer = |slot: &&Slot| {
            matches!(
                slot.held,
                Held::Frame { is_long: true, .. }
                    | Held::Write { buffer: Some(_), .. }
                    | Held::Fetch { .. }
            )
        };
        self.slots.iter().filter(has_buffer).count()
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

    /// Whether another read, of up to `len` bytes, fits. If not, the link will report when it has room.
    pub fn admits_read(&mut self, len: usize) -> bool {
        // A message takes three slots at its sender, whose next announcements wait behind the
        // answers to these reads. So if all that it has announced were read at once, the link would run dry.
        let most = if len < SHORT_READ { usize::MAX } else { (self.depth / 3).max(LONG_READS) };
        let fits = self.reads < self.max_reads.min(most) && self.pacing.admits(self.reads);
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

    /// The same, if that is a bind which reports nothing yet. Returns whether it is.
    pub fn hand_to_bind(&mut self, held: Held) -> bool {
        let is_bind = matches!(self.staged.last(), Some(Work { verb: Verb::Bind { .. }, .. }))
            && matches!(self.slots.back(), Some(Slot { held: Held::Nothing, .. }));
        if is_bind {
            self.hand_to_newest(held);
        }
        is_bind
    }

    pub fn ends_with_fetch(&self) -> bool {
        self.bare == 0 && matches!(self.slots.back(), Some(Slot { held: Held::Fetch { .. }, .. }))
    }

    #[inline(always)]
    pub fn stage_unguarded(&mut self, verb: Verb, held: Held) {
        // A read is signalled by itself, so that the pipeline refills without waiting for the next.
        let urgent = matches!(held, Held::Read { .. } | Held::Fetch { .. } | Held::Probe { .. });
        let is_read = matches!(verb, Verb::Read { .. } | Verb::Probe { read: true });
        self.owes_signal |=
            !matches!(held, Held::Nothing | Held::Frame { is_long: false, confirm: false });
        self.unsignalled += 1;
        self.used += 1;
        self.push_slot(held, false, is_read);
        self.staged.push(Work {
            id: self.id | if is_read { READ } else { 0 },
            signalled: false,
            verb,
        });
        // Unsignalled work keeps its slots, so half a queue of it is the most that leaves room.
        let is_due = self.owes_signal && self.unsignalled >= self.longest_run;
        if urgent || is_due || self.unsignalled >= self.depth / 2 {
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
            self.push_slot(Held::Nothing, true, false);
        } else {
            self.bare += 1;
        }
        Work { id: self.id, signalled, verb }
    }

    fn push_slot(&mut self, held: Held, signalled: bool, is_read: bool) {
        self.slots.push_back(Slot {
            held,
            signalled,
            is_read,
            bare_before: std::mem::take(&mut self.bare),
        });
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

    /// Whether the next completion in the order of posting is a read's.
    pub fn awaits_read(&self) -> bool {
        self.reads > 0 && self.slots.iter().find(|slot| slot.signalled).is_some_and(|it| it.is_read)
    }

    /// Frees the oldest slot. A completion frees every slot up to the first signalled one.
    pub fn free_slot(&mut self) -> Option<(Held, bool)> {
        let Slot { held, signalled, bare_before, .. } = self.slots.pop_front()?;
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
        let segment = buffer.segment(buffer.size());
        self.receives.push_back(buffer);
        (self.id | RECEIVE, segment)
    }
}
