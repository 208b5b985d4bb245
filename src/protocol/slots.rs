//! Where operations are kept. A slot is used again in place, where a slot map would move each
//! operation in and out, and it keeps its layout's allocation.

use std::ops::{Index, IndexMut};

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
}

impl Slots {
    /// An operation that is busy, reports to nobody and has an empty layout.
    #[inline(always)]
    pub fn take(&mut self) -> (OpId, &mut Op) {
        let id = self.free.pop().unwrap_or_else(|| self.grow());
        let op = &mut self[id];
        (op.state, op.reports) = (State::Busy, Reports::Nobody);
        (id, op)
    }

    #[cold]
    fn grow(&mut self) -> OpId {
        let id = OpId(self.slots.len() as u64);
        self.slots.push((id, Op::new()));
        self.free.reserve(self.slots.len());
        id
    }

    /// Frees a finished operation's slot, and lends it one last time.
    #[inline(always)]
    pub fn release(&mut self, id: OpId) -> &mut Op {
        let (current, op) = &mut self.slots[id.place()];
        *current = OpId(id.0.wrapping_add(1 << 32));
        self.free.push(*current);
        op
    }

    /// `None` once the operation has been released.
    #[inline(always)]
    pub fn get(&self, id: OpId) -> Option<&Op> {
        self.slots.get(id.place()).filter(|(current, _)| *current == id).map(|(_, op)| op)
    }

    /// Every slot. One that is free still looks finished.
    pub fn iter(&self) -> impl Iterator<Item = (OpId, &Op)> {
        self.slots.iter().map(|(id, op)| (*id, op))
    }
}

impl Index<OpId> for Slots {
    type Output = Op;

    #[inline(always)]
    fn index(&self, id: OpId) -> &Op {
        let (current, op) = &self.slots[id.place()];
        debug_assert_eq!(*current, id);
        op
    }
}

impl IndexMut<OpId> for Slots {
    #[inline(always)]
    fn index_mut(&mut self, id: OpId) -> &mut Op {
        let (current, op) = &mut self.slots[id.place()];
        debug_assert_eq!(*current, id);
        op
    }
}
