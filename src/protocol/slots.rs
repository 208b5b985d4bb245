//! Where operations are kept. A slot is used again in place, where a slot map would move each
//! operation in and out, and it keeps its layout's allocation.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::operations::{Op, Reports, State};

/// A slot's place, and above that how often it has been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OpId(u64);

impl OpId {
    pub const NONE: Self = Self(u64::MAX);
    /// Marks a device's token as an operation's. No place, and no index of a key, reaches this bit.
    const TOKEN: u64 = 1 << 31;

    /// No two operations under way have the same.
    #[inline(always)]
    pub(super) fn place(self) -> usize {
        self.0 as u32 as usize
    }

    pub(super) fn token(self) -> u64 {
        self.0 | Self::TOKEN
    }

    pub(super) fn from_token(token: u64) -> Option<Self> {
        (token & Self::TOKEN != 0).then_some(Self(token & !Self::TOKEN))
    }
}

#[derive(Default)]
pub(super) struct Slots {
    /// Each with the id that it has, or will have when it is next taken.
    slots: Vec<(OpId, Op)>,
    free: Vec<OpId>,
    /// Slots that were in use when the list was cut short of them, by place.
    strays: FxHashMap<usize, (OpId, Op)>,
    /// The first id of a new slot, above its place. No slot that was cut off has had it.
    fresh: u64,
}

impl Slots {
    /// An operation that is busy, reports to nobody and has an empty layout.
    #[inline(always)]
    pub fn take(&mut self) -> (OpId, &mut Op) {
        let id = self.free.pop().unwrap_or_else(|| self.grow());
        let op = &mut self[id];
        (op.state, op.reports, op.arrival) = (State::Busy, Reports::Nobody, None);
        (id, op)
    }

    #[cold]
    fn grow(&mut self) -> OpId {
        while let Some(stray) = self.strays.remove(&self.slots.len()) {
            self.slots.push(stray);
        }
        let id = OpId(self.fresh | self.slots.len() as u64);
        self.slots.push((id, Op::new()));
        self.free.reserve(self.slots.len());
        id
    }

    /// Frees a finished operation's slot, and lends it one last time.
    #[inline(always)]
    pub fn release(&mut self, id: OpId) -> &mut Op {
        let next = OpId(id.0.wrapping_add(1 << 32));
        self.free.push(next);
        let (current, op) = self.slot_mut(id);
        *current = next;
        op
    }

    #[inline(always)]
    fn slot(&self, id: OpId) -> Option<&(OpId, Op)> {
        #[cold]
        fn stray(slots: &Slots, id: OpId) -> Option<&(OpId, Op)> {
            slots.strays.get(&id.place())
        }
        self.slots.get(id.place()).or_else(|| stray(self, id))
    }

    #[inline(always)]
    fn slot_mut(&mut self, id: OpId) -> &mut (OpId, Op) {
        #[cold]
        fn stray(strays: &mut FxHashMap<usize, (OpId, Op)>, id: OpId) -> &mut (OpId, Op) {
            strays.get_mut(&id.place()).expect("the operation is under way")
        }
        self.slots.get_mut(id.place()).unwrap_or_else(|| stray(&mut self.strays, id))
    }

    fn is_oversized(&self) -> bool {
        let all = self.slots.len() + self.strays.len();
        crate::tables::is_oversized(all - self.free.len(), all)
    }

    /// Drops the free slots after a burst. An id names its place, so the others cannot move up.
    pub fn trim(&mut self) {
        if !self.is_oversized() {
            return;
        }
        let mut slots: Vec<_> = std::mem::take(&mut self.slots).into_iter().map(Some).collect();
        for id in std::mem::take(&mut self.free) {
            self.fresh = self.fresh.max(id.0 >> 32 << 32);
            match slots.get_mut(id.place()) {
                Some(slot) => *slot = None,
                None => drop(self.strays.remove(&id.place())),
            }
        }
        self.strays.extend(slots.into_iter().flatten().map(|slot| (slot.0.place(), slot)));
        shrink!(self.strays);
    }

    /// `None` once the operation has been released.
    #[inline(always)]
    pub fn get(&self, id: OpId) -> Option<&Op> {
        self.slot(id).filter(|(current, _)| *current == id).map(|(_, op)| op)
    }

    /// Every slot. One that is free still looks finished.
    pub fn iter(&self) -> impl Iterator<Item = (OpId, &Op)> {
        self.slots.iter().chain(self.strays.values()).map(|(id, op)| (*id, op))
    }
}

impl Index<OpId> for Slots {
    type Output = Op;

    #[inline(always)]
    fn index(&self, id: OpId) -> &Op {
        let (current, op) = self.slot(id).expect("the operation is under way");
        debug_assert_eq!(*current, id);
        op
    }
}

impl IndexMut<OpId> for Slots {
    #[inline(always)]
    fn index_mut(&mut self, id: OpId) -> &mut Op {
        let (current, op) = self.slot_mut(id);
        debug_assert_eq!(*current, id);
        op
    }
}
