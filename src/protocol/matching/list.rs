//! A queue in arrival order, and hash indexes over it that are filled only when asked.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// No entry has this place. In a queue it holds the links to the last and the first entries.
const NONE: u32 = 0;

/// The neighbours of an entry, or the last and first entries of a list.
#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

const UNLINKED: Links = Links { previous: NONE, next: NONE };

struct Node<T> {
    value: Option<T>,
    serial: u64,
    links: Links,
}

/// Any entry can be removed in constant time by its place.
pub(super) struct Queue<T> {
    nodes: Vec<Node<T>>,
    /// The first node without a value, which links to the next.
    free: u32,
    len: usize,
    serials: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let mut queue = Self { nodes: Vec::new(), free: NONE, len: 0, serials: 1 };
        queue.grow();
        queue
    }
}

impl<T> Queue<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, place: u32) -> &T {
        self.nodes[place as usize].value.as_ref().expect("an entry has this place")
    }

    /// Earlier entries have lower serials.
    #[inline]
    pub fn serial(&self, place: u32) -> u64 {
        self.nodes[place as usize].serial
    }

    #[cold]
    fn grow(&mut self) {
        self.free = self.nodes.len() as u32;
        self.nodes.push(Node { value: None, serial: 0, links: UNLINKED });
    }

    pub fn push(&mut self, value: T) -> u32 {
        self.link(value, self.serials, NONE)
    }

    /// Adds an entry in its place by `serial`. That is quick at either end.
    pub fn insert(&mut self, value: T, serial: u64) -> u32 {
        let is_later = |&place: &u32| self.serial(place) > serial;
        let last = self.nodes[NONE as usize].links.previous;
        let next = is_later(&last).then(|| self.iter().map(|(place, _)| place).find(is_later));
        self.link(value, serial, next.flatten().unwrap_or(NONE))
    }

    pub fn is_oversized(&self) -> bool {
        crate::tables::is_oversized(self.len, self.nodes.capacity())
    }

    /// Takes every entry with its serial, oldest first, and gives up the memory.
    pub fn take_all(&mut self) -> Vec<(u64, T)> {
        let places: Vec<u32> = self.iter().map(|(place, _)| place).collect();
        let all =
            places.into_iter().map(|place| (self.serial(place), self.remove(place))).collect();
        *self = Self { serials: self.serials, ..Self::default() };
        all
    }

    #[inline]
    fn link(&mut self, value: T, serial: u64, next: u32) -> u32 {
        if self.free == NONE {
            self.grow();
        }
        let (place, nodes) = (self.free, &mut self.nodes[..]);
        let previous = std::mem::replace(&mut nodes[next as usize].links.previous, place);
        nodes[previous as usize].links.next = place;
        let node = &mut nodes[place as usize];
        self.free = node.links.next;
        *node = Node { value: Some(value), serial, links: Links { previous, next } };
        (self.len, self.serials) = (self.len + 1, self.serials.max(serial + 1));
        place
    }

    #[inline]
    pub fn remove(&mut self, place: u32) -> T {
        let nodes = &mut self.nodes[..];
        let node = &mut nodes[place as usize];
        let (value, Links { previous, next }) = (node.value.take(), node.links);
        node.links.next = std::mem::replace(&mut self.free, place);
        nodes[previous as usize].links.next = next;
        nodes[next as usize].links.previous = previous;
        self.len -= 1;
        value.expect("an entry has this place")
    }

    /// Places and entries, oldest first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.iter_from(self.nodes[NONE as usize].links.next)
    }

    #[inline]
    fn iter_from(&self, mut place: u32) -> impl Iterator<Item = (u32, &T)> {
        std::iter::from_fn(move || {
            let node = &self.nodes[place as usize];
            Some((std::mem::replace(&mut place, node.links.next), node.value.as_ref()?))
        })
    }

    /// The entries with this serial or a later one, oldest first.
    fn since(&self, serial: u64) -> impl Iterator<Item = (u32, &T)> {
        let (mut first, mut place) = (NONE, self.nodes[NONE as usize].links.previous);
        while place != NONE && self.serial(place) >= serial {
            (first, place) = (place, self.nodes[place as usize].links.previous);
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
            self.link(queue, key(value), place, NONE);
        }
        self.upto = queue.serials;
    }

    /// Adds an entry that was inserted among those that the index covers.
    pub fn insert<T>(&mut self, queue: &Queue<T>, key: K, place: u32) {
        let mut next = self.first(&key).unwrap_or(NONE);
        while next != NONE && queue.serial(next) < queue.serial(place) {
            next = self.links[next as usize].next;
        }
        self.link(queue, key, place, next);
    }

    fn link<T>(&mut self, queue: &Queue<T>, key: K, place: u32, next: u32) {
        if self.links.len() <= place as usize {
            self.links.resize(queue.nodes.capacity(), UNLINKED);
        }
        let ends = self.ends.entry(key).or_insert(UNLINKED);
        let previous = std::mem::replace(&mut entry(&mut self.links, next, ends).previous, place);
        entry(&mut self.links, previous, ends).next = place;
        self.links[place as usize] = Links { previous, next };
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
        entry(&mut self.links, previous, ends.get_mut()).next = next;
        entry(&mut self.links, next, ends.get_mut()).previous = previous;
        if ends.get().next == NONE {
            ends.remove();
        }
    }
}

/// The links of the entry at `place`, or of the list's ends if there is none.
fn entry<'a>(links: &'a mut [Links], place: u32, ends: &'a mut Links) -> &'a mut Links {
    if place == NONE { ends } else { &mut links[place as usize] }
}
