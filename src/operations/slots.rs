//! Where operations are kept. A slot is used again in place, where a slot map would move each
//! operation in and out, and it keeps its layout's allocation.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

/// A slot's place, and above that how often it has been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpId(u64);

impl OpId {
    /// No two operations under way have the same.
    #[inline]
    pub fn place(self) -> usize {
        self.0 as u32 as usize
    }
}

struct Slot<T> {
    /// The id that it has, or will have when it is next taken.
    id: OpId,
    /// While it is free, the place of the next such slot.
    next: usize,
    value: T,
}

pub(super) struct Slots<T> {
    slots: Vec<Slot<T>>,
    /// The place of the first free slot, or [`END`].
    free: usize,
    used: usize,
    /// Slots that were in use when the list was cut short of them, by place.
    strays: FxHashMap<usize, Slot<T>>,
    /// The first id of a new slot, above its place. No slot that was cut off has had it.
    fresh: u64,
}

const END: usize = usize::MAX;

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: END, used: 0, strays: FxHashMap::default(), fresh: 0 }
    }
}

impl<T: Default> Slots<T> {
    /// The value is as its last user left it.
    #[inline(always)]
    pub fn take(&mut self) -> (OpId, &mut T) {
        while self.free >= self.slots.len() {
            self.grow();
        }
        let slot = &mut self.slots[self.free];
        self.free = slot.next;
        self.used += 1;
        (slot.id, &mut slot.value)
    }

    /// Drops a stray at the head of the free list, or else adds a slot.
    #[cold]
    fn grow(&mut self) {
        if let Some(stray) = self.strays.remove(&self.free) {
            self.fresh = self.fresh.max(stray.id.0 >> 32 << 32);
            self.free = stray.next;
            return;
        }
        while let Some(stray) = self.strays.remove(&self.slots.len()) {
            self.slots.push(stray);
        }
        self.free = self.slots.len();
        self.slots.push(Slot {
            id: OpId(self.fresh | self.free as u64),
            next: END,
            value: T::default(),
        });
    }

    /// Frees a slot, if `id` is current and `is_over` says so, and lends its value one last time.
    #[inline(always)]
    pub fn release_if(&mut self, id: OpId, is_over: impl FnOnce(&T) -> bool) -> Option<&mut T> {
        let slot = find_mut(&mut self.slots, &mut self.strays, id)?;
        (slot.id == id && is_over(&slot.value)).then_some(())?;
        slot.id = OpId(id.0.wrapping_add(1 << 32));
        slot.next = std::mem::replace(&mut self.free, id.place());
        self.used -= 1;
        Some(&mut slot.value)
    }

    pub fn release(&mut self, id: OpId) -> &mut T {
        self.release_if(id, |_| true).expect("the operation is under way")
    }

    /// `None` once the operation has been released.
    #[inline]
    pub fn get(&self, id: OpId) -> Option<&T> {
        #[cold]
        fn stray<T>(slots: &Slots<T>, id: OpId) -> Option<&Slot<T>> {
            slots.strays.get(&id.place())
        }
        let slot = self.slots.get(id.place()).or_else(|| stray(self, id))?;
        (slot.id == id).then_some(&slot.value)
    }

    /// The value of an operation that is under way, unless it is a stray.
    #[inline(always)]
    pub fn in_place(&mut self, id: OpId) -> Option<&mut T> {
        self.slots.get_mut(id.place()).map(|slot| &mut slot.value)
    }

    /// The values of all slots, free ones too.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().chain(self.strays.values()).map(|slot| &slot.value)
    }

    fn is_oversized(&self) -> bool {
        crate::tables::is_oversized(self.used, self.slots.len() + self.strays.len())
    }

    /// Drops the free slots after a burst. An id names its place, so the others cannot move up.
    pub fn trim(&mut self) {
        if !self.is_oversized() {
            return;
        }
        let mut slots: Vec<_> = std::mem::take(&mut self.slots).into_iter().map(Some).collect();
        while let Some(free) = match slots.get_mut(self.free) {
            Some(slot) => slot.take(),
            None => self.strays.remove(&self.free),
        } {
            (self.fresh, self.free) = (self.fresh.max(free.id.0 >> 32 << 32), free.next);
        }
        self.strays.extend(slots.into_iter().flatten().map(|slot| (slot.id.place(), slot)));
        shrink!(self.strays);
    }
}

#[inline(always)]
fn find_mut<'a, T>(
    slots: &'a mut [Slot<T>],
    strays: &'a mut FxHashMap<usize, Slot<T>>,
    id: OpId,
) -> Option<&'a mut Slot<T>> {
    #[cold]
    fn stray<T>(strays: &mut FxHashMap<usize, Slot<T>>, id: OpId) -> Option<&mut Slot<T>> {
        strays.get_mut(&id.place())
    }
    slots.get_mut(id.place()).or_else(|| stray(strays, id))
}

impl<T: Default> Index<OpId> for Slots<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: OpId) -> &T {
        self.get(id).expect("the operation is under way")
    }
}

impl<T: Default> IndexMut<OpId> for Slots<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: OpId) -> &mut T {
        let slot =
            find_mut(&mut self.slots, &mut self.strays, id).expect("the operation is under way");
        debug_assert_eq!(slot.id, id);
        &mut slot.value
    }
}
