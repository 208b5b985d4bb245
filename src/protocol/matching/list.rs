//! A queue in arrival order, and hash indexes over it that are filled only when asked.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use slab::Slab;

const NONE: u32 = u32::MAX;

/// The neighbours of an entry, or the last and first entries of a list.
#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

const UNLINKED: Links = Links { previous: NONE, next: NONE };

struct Node<T> {
    value: T,
    serial: u64,
    links: Links,
}

/// Any entry can be removed in constant time by its place.
pub(super) struct Queue<T> {
    nodes: Slab<Node<T>>,
    ends: Links,
    serials: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { nodes: Slab::new(), ends: UNLINKED, serials: 0 }
    }
}

impl<T> Queue<T> {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn get(&self, place: u32) -> &T {
        &self.nodes[place as usize].value
    }

    /// Earlier entries have lower serials.
    pub fn serial(&self, place: u32) -> u64 {
        self.nodes[place as usize].serial
    }

    fn links(&mut self, place: u32) -> &mut Links {
        if place == NONE { &mut self.ends } else { &mut self.nodes[place as usize].links }
    }

    #[inline]
    pub fn push(&mut self, value: T) -> u32 {
        let links = Links { previous: self.ends.previous, next: NONE };
        let place = self.nodes.insert(Node { value, serial: self.serials, links }) as u32;
        self.serials += 1;
        self.links(links.previous).next = place;
        self.ends.previous = place;
        place
    }

    #[inline]
    pub fn remove(&mut self, place: u32) -> T {
        let Node { value, links, .. } = self.nodes.remove(place as usize);
        self.links(links.previous).next = links.next;
        self.links(links.next).previous = links.previous;
        value
    }

    /// Places and entries, oldest first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.iter_from(self.ends.next)
    }

    #[inline]
    fn iter_from(&self, mut place: u32) -> impl Iterator<Item = (u32, &T)> {
        std::iter::from_fn(move || {
            let node = self.nodes.get(place as usize)?;
            Some((std::mem::replace(&mut place, node.links.next), &node.value))
        })
    }

    /// The entries with this serial or a later one, oldest first.
    fn since(&self, serial: u64) -> impl Iterator<Item = (u32, &T)> {
        let (mut first, mut place) = (NONE, self.ends.previous);
        while let Some(node) = self.nodes.get(place as usize).filter(|node| node.serial >= serial) {
            (first, place) = (place, node.links.previous);
        }
        self.iter_from(first)
    }
}

/// For each key, the queue's entries that have it, oldest first.
pub(super) struct Index<K> {
    ends: FxHashMap<K, Links>,
    links: Vec<Links>,
    /// Entries from this serial on are not in the index yet.
    upto: u64,
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { ends: FxHashMap::default(), links: Vec::new(), upto: 0 }
    }
}

impl<K: Hash + Eq> Index<K> {
    /// Adds the entries that came since the last call.
    pub fn catch_up<T>(&mut self, queue: &Queue<T>, mut key: impl FnMut(&T) -> K) {
        for (place, value) in queue.since(self.upto) {
            if self.links.len() <= place as usize {
                self.links.resize(queue.nodes.capacity(), UNLINKED);
            }
            let ends = self.ends.entry(key(value)).or_insert(UNLINKED);
            self.links[place as usize] = Links { previous: ends.previous, next: NONE };
            self.links.get_mut(ends.previous as usize).unwrap_or(ends).next = place;
            ends.previous = place;
        }
        self.upto = queue.serials;
    }

    pub fn first(&self, key: &K) -> Option<u32> {
        self.ends.get(key).map(|ends| ends.next)
    }

    #[inline]
    pub fn covers(&self, serial: u64) -> bool {
        serial < self.upto
    }

    /// Removes an entry that the index covers.
    pub fn remove(&mut self, key: K, place: u32) {
        let Entry::Occupied(mut ends) = self.ends.entry(key) else { return };
        let Links { previous, next } = self.links[place as usize];
        self.links.get_mut(previous as usize).unwrap_or(ends.get_mut()).next = next;
        self.links.get_mut(next as usize).unwrap_or(ends.get_mut()).previous = previous;
        if ends.get().next == NONE {
            ends.remove();
        }
    }
}
