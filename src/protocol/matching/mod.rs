//! Pairs messages with receives in MPI's order, at a cost that does not grow with either queue.
//!
//! Most matches are among the oldest few entries, and need no hashing. Past those, entries are
//! looked up by *shape*: whether the source is named, and which tag bits are ignored. Filters of
//! one shape reduce to exact keys, and a program uses few shapes.

mod list;

use self::list::{Index, Queue};
use crate::address::PeerKey;
use crate::message::{Context, Filter};

/// How many of the oldest entries are tried before an index is.
const SCAN: usize = 4;
/// The most shapes for which unexpected messages are indexed at once.
const MAX_INDEXES: usize = 16;

/// What a filter looks at in a message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Heading {
    pub source: PeerKey,
    pub context: Context,
    pub tag: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    any_source: bool,
    ignore: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    shape: Shape,
    source: PeerKey,
    context: Context,
    tag: u64,
}

impl Shape {
    #[inline]
    fn key(self, heading: Heading) -> Key {
        let source = if self.any_source { PeerKey::default() } else { heading.source };
        Key { shape: self, source, context: heading.context, tag: heading.tag & !self.ignore }
    }
}

impl Key {
    #[inline]
    fn of(filter: &Filter) -> Self {
        let source = filter.source.map(|peer| peer.key()).unwrap_or_default();
        let shape = Shape { any_source: filter.source.is_none(), ignore: filter.ignore };
        shape.key(Heading { source, context: filter.context, tag: filter.tag })
    }

    #[inline]
    fn matches(&self, heading: Heading) -> bool {
        (heading.tag & !self.shape.ignore) == self.tag
            && heading.context == self.context
            && (self.shape.any_source || heading.source == self.source)
    }
}

/// Receives that wait for a message.
pub(super) struct Posted<T> {
    queue: Queue<(Key, T)>,
    index: Index<Key>,
    /// The shapes in the index, and how many receives have each.
    shapes: Vec<(Shape, usize)>,
}

impl<T> Posted<T> {
    pub fn new() -> Self {
        Self { queue: Queue::default(), index: Index::default(), shapes: Vec::new() }
    }

    /// Returns the receive's place, for [`Posted::remove`].
    #[inline(always)]
    pub fn push(&mut self, filter: &Filter, receive: T) -> u32 {
        self.queue.push((Key::of(filter), receive))
    }

    /// Takes the oldest receive that accepts the message.
    #[inline(always)]
    pub fn take(&mut self, heading: Heading) -> Option<T> {
        let (oldest, (key, _)) = self.queue.iter().next()?;
        let place = if key.matches(heading) { oldest } else { self.search(heading)? };
        Some(self.remove(place))
    }

    #[inline(never)]
    fn search(&mut self, heading: Heading) -> Option<u32> {
        let early = self.queue.iter().take(SCAN).find(|(_, (key, _))| key.matches(heading));
        let early = early.map(|(place, _)| place);
        early.or_else(|| if self.queue.len() > SCAN { self.look_up(heading) } else { None })
    }

    fn look_up(&mut self, heading: Heading) -> Option<u32> {
        self.index.catch_up(&self.queue, |&(key, _)| {
            match self.shapes.iter_mut().find(|(shape, _)| *shape == key.shape) {
                Some((_, count)) => *count += 1,
                None => self.shapes.push((key.shape, 1)),
            }
            key
        });
        let candidates =
            self.shapes.iter().filter_map(|(shape, _)| self.index.first(&shape.key(heading)));
        candidates.min_by_key(|&place| self.queue.serial(place))
    }

    #[inline(always)]
    pub fn remove(&mut self, place: u32) -> T {
        if self.index.covers(self.queue.serial(place)) {
            self.unindex(place);
        }
        self.queue.remove(place).1
    }

    #[inline(never)]
    fn unindex(&mut self, place: u32) {
        let key = self.queue.get(place).0;
        self.index.remove(key, place);
        self.shapes.retain_mut(|(shape, count)| {
            *count -= usize::from(*shape == key.shape);
            *count > 0
        });
    }

    /// What each receive asks for and the tag bits that it ignores, oldest first. A wildcard's
    /// source is the null key.
    pub fn iter(&self) -> impl Iterator<Item = (Heading, u64)> {
        self.queue.iter().map(|(_, &(Key { shape, source, context, tag }, _))| {
            (Heading { source, context, tag }, shape.ignore)
        })
    }

    /// Takes the receives that name `source`, or all of them.
    pub fn drain(&mut self, source: Option<PeerKey>) -> Vec<T> {
        let named = |key: &Key| source.is_none_or(|source| key.source == source);
        let places: Vec<u32> =
            self.queue.iter().filter(|(_, (key, _))| named(key)).map(|(place, _)| place).collect();
        places.into_iter().map(|place| self.remove(place)).collect()
    }
}

/// Messages that wait for a receive.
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

    pub fn push(&mut self, heading: Heading, message: T) {
        self.queue.push((heading, message));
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
        match self.indexes.iter().position(|(shape, _)| *shape == key.shape) {
            Some(found) => self.indexes[found..].rotate_left(1),
            None => {
                if self.indexes.len() == MAX_INDEXES {
                    self.indexes.remove(0);
                }
                self.indexes.push((key.shape, Index::default()));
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

    /// Takes the messages from `source`, or all of them.
    pub fn drain(&mut self, source: Option<PeerKey>) -> Vec<T> {
        let named = |heading: &Heading| source.is_none_or(|source| heading.source == source);
        let places: Vec<u32> = self
            .queue
            .iter()
            .filter(|(_, (heading, _))| named(heading))
            .map(|(place, _)| place)
            .collect();
        places.into_iter().map(|place| self.remove(place)).collect()
    }
}

#[cfg(test)]
mod tests;
