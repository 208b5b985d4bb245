//! Messages that wait for a receive.

use super::list::{Index, Queue};
use super::{Heading, Key, SCAN, Shape};
use crate::message::Filter;

/// The most shapes that are indexed at once.
const MAX_INDEXES: usize = 16;

pub(super) struct Unexpected<T> {
    queue: Queue<(Heading, T)>,
    /// The most recently used comes last.
    indexes: Vec<(Shape, Index<Key>)>,
}

impl<T> Unexpected<T> {
    pub fn new() -> Self {
        Self { queue: Queue::default(), indexes: Vec::new() }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queue.len() == 0
    }

    /// `serial` is its place in the order of arrival. Only a message that is given back is not the last.
    pub fn insert(&mut self, heading: Heading, serial: u64, message: T) {
        let place = self.queue.insert((heading, message), serial);
        for (shape, index) in self.indexes.iter_mut().filter(|(_, it)| it.covers(serial)) {
            index.insert(&self.queue, shape.key(heading), place);
        }
    }

    pub fn trim(&mut self) {
        if self.queue.is_oversized() {
            self.indexes.clear();
            for (serial, entry) in self.queue.take_all() {
                self.queue.insert(entry, serial);
            }
        }
    }

    pub fn get(&self, place: u32) -> &T {
        &self.queue.get(place).1
    }

    /// The place of the oldest message that `filter` accepts.
    #[inline]
    pub fn find(&mut self, filter: &Filter) -> Option<u32> {
        let key = Key::of(filter);
        let early = self
            .queue
            .iter()
            .take(SCAN)
            .find(|(_, (heading, _))| key.matches(*heading))
            .map(|(place, _)| place);
        early.or_else(|| if self.queue.len() > SCAN { self.look_up(key) } else { None })
    }

    #[inline(never)]
    fn look_up(&mut self, key: Key) -> Option<u32> {
        match self.indexes.iter().position(|(shape, _)| *shape == key.shape()) {
            Some(found) => self.indexes[found..].rotate_left(1),
            None => {
                if self.indexes.len() == MAX_INDEXES {
                    self.indexes.remove(0);
                }
                self.indexes.push((key.shape(), Index::default()));
            }
        }
        let (shape, index) = self.indexes.last_mut()?;
        index.catch_up(&self.queue, |&(heading, _)| shape.key(heading));
        index.first(&key)
    }

    pub fn remove(&mut self, place: u32) -> T {
        let serial = self.queue.serial(place);
        let (heading, message) = self.queue.remove(place);
        for (shape, index) in self.indexes.iter_mut().filter(|(_, index)| index.covers(serial)) {
            index.remove(shape.key(heading), place);
        }
        message
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &(Heading, T)> {
        self.queue.iter().map(|(_, entry)| entry)
    }

    /// Takes the oldest message that is `wanted`.
    pub fn take(&mut self, wanted: impl Fn(&T) -> bool) -> Option<T> {
        let (place, _) = self.queue.iter().find(|(_, (_, message))| wanted(message))?;
        Some(self.remove(place))
    }

    /// Takes the messages that are `wanted`.
    pub fn drain(&mut self, wanted: impl Fn(&Heading, &T) -> bool) -> Vec<T> {
        let places: Vec<u32> = self
            .queue
            .iter()
            .filter(|(_, (heading, message))| wanted(heading, message))
            .map(|(place, _)| place)
            .collect();
        places.into_iter().map(|place| self.remove(place)).collect()
    }
}
