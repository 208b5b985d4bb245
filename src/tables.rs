//! Tables that find an entry in one step, and when a table that a burst has grown shrinks.

use std::ops::{Index, IndexMut};

/// Entries that any table keeps room for, so that steady traffic never allocates.
const KEPT: usize = 4096;

pub(crate) fn is_oversized(len: usize, capacity: usize) -> bool {
    capacity > KEPT && len < capacity / 4
}

/// Shrinks each of these collections that is oversized.
macro_rules! shrink {
    ($($table:expr),+) => {$(
        if $crate::tables::is_oversized($table.len(), $table.capacity()) {
            let room = 2 * $table.len();
            $table.shrink_to(room);
        }
    )+};
}

/// A key with a small number, its place, that no other live key has.
pub(crate) trait Id: Copy + Eq {
    fn place(self) -> usize;
}

/// A map from ids that something else hands out.
pub(crate) struct Table<K, T>(Vec<Option<(K, T)>>);

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Id, T> Table<K, T> {
    pub fn insert(&mut self, key: K, value: T) -> &mut T {
        self.0.resize_with(self.0.len().max(key.place() + 1), || None);
        &mut self.0[key.place()].insert((key, value)).1
    }

    pub fn remove(&mut self, key: K) -> Option<T> {
        let entry = self.0.get_mut(key.place())?.take_if(|(its, _)| *its == key);
        entry.map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn get(&self, key: K) -> Option<&T> {
        let (its, value) = self.0.get(key.place())?.as_ref()?;
        (*its == key).then_some(value)
    }

    /// [`Table::get`] for a key that its issuer holds live, so that no other can have its place.
    #[inline(always)]
    pub fn get_live(&self, key: K) -> Option<&T> {
        let (its, value) = self.0.get(key.place())?.as_ref()?;
        debug_assert!(*its == key);
        Some(value)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: K) -> Option<&mut T> {
        let (its, value) = self.0.get_mut(key.place())?.as_mut()?;
        (*its == key).then_some(value)
    }

    pub fn contains(&self, key: K) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        self.0.iter().flatten().map(|(key, value)| (*key, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut T)> {
        self.0.iter_mut().flatten().map(|(key, value)| (*key, value))
    }

    pub fn keys(&self) -> Vec<K> {
        self.iter().map(|(key, _)| key).collect()
    }
}

/// For a key that is known to be live.
impl<K: Id, T> Index<K> for Table<K, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: K) -> &T {
        self.get_live(key).expect("the entry is live")
    }
}

impl<K: Id, T> IndexMut<K> for Table<K, T> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut T {
        let (its, value) = self.0[key.place()].as_mut().expect("the entry is live");
        debug_assert!(*its == key);
        value
    }
}
