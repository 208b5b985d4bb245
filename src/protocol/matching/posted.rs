//! Receives that wait for a message.
//!
//! Messages mostly come in the order of their receives. So a new receive joins a plain line, and
//! the line moves into a searchable queue only when a message does not match its front.

use std::collections::VecDeque;

use super::list::{Index, Queue};
use super::{Heading, Key, SCAN, Shape};
use crate::address::PeerKey;
use crate::message::Filter;

/// Contexts are counted in this many classes.
const CLASSES: usize = 8;

pub(in crate::protocol) trait Numbered {
    /// A small number that no other waiting receive has, if [`Posted::remove`] is to find it.
    fn number(&self) -> Option<usize>;
}

pub(in crate::protocol) struct Posted<T> {
    line: VecDeque<(Key, T)>,
    /// All of these are older than those in the line.
    queue: Queue<(Key, T)>,
    /// How many of the queue's receives are in each class of context. One that waits for long then
    /// does not slow the other contexts.
    classes: [u32; CLASSES],
    /// Places in the queue, by number.
    places: Vec<u32>,
    index: Index<Key>,
    /// The shapes in the index, and how many receives have each.
    shapes: Vec<(Shape, usize)>,
}

#[inline(always)]
fn class(context: crate::message::Context) -> usize {
    context.id as usize % CLASSES
}

impl<T: Numbered> Posted<T> {
    pub fn new() -> Self {
        Self {
            line: VecDeque::with_capacity(64),
            queue: Queue::default(),
            classes: [0; _],
            places: Vec::new(),
            index: Index::default(),
            shapes: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, filter: &Filter, receive: T) {
        self.line.push_back((Key::of(filter), receive));
    }

    /// [`Posted::take`], if that needs no search.
    #[inline(always)]
    pub fn take_next(&mut self, heading: Heading) -> Option<T> {
        if self.classes[class(heading.context)] > 0 { None } else { self.take_front(heading) }
    }

    #[inline(always)]
    fn take_front(&mut self, heading: Heading) -> Option<T> {
        self.line.front().filter(|(key, _)| key.matches(heading))?;
        self.line.pop_front().map(|(_, receive)| receive)
    }

    /// Takes the oldest receive that accepts the message.
    pub fn take(&mut self, heading: Heading) -> Option<T> {
        if let Some(place) = self.search(heading) {
            return Some(self.remove_at(place));
        }
        if self.line.is_empty() {
            return None;
        }
        self.take_front(heading).or_else(|| {
            self.queue_line();
            self.search(heading).map(|place| self.remove_at(place))
        })
    }

    fn queue_line(&mut self) {
        while let Some((key, receive)) = self.line.pop_front() {
            let number = receive.number();
            self.classes[class(key.context)] += 1;
            let place = self.queue.push((key, receive));
            if let Some(number) = number {
                if self.places.len() <= number {
                    self.places.resize(number + 1, 0);
                }
                self.places[number] = place;
            }
        }
    }

    fn search(&mut self, heading: Heading) -> Option<u32> {
        if self.classes[class(heading.context)] == 0 {
            return None;
        }
        let early = self.queue.iter().take(SCAN).find(|(_, (key, _))| key.matches(heading));
        let early = early.map(|(place, _)| place);
        early.or_else(|| if self.queue.len() > SCAN { self.look_up(heading) } else { None })
    }

    #[inline(never)]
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

    /// Takes the receive that has this number, which must be waiting.
    pub fn remove(&mut self, number: usize) -> T {
        self.queue_line();
        self.remove_at(self.places[number])
    }

    /// Takes the oldest receive that `wanted` accepts.
    pub fn remove_first(&mut self, wanted: impl Fn(&T) -> bool) -> Option<T> {
        self.queue_line();
        let (place, _) = self.queue.iter().find(|(_, (_, receive))| wanted(receive))?;
        Some(self.remove_at(place))
    }

    fn remove_at(&mut self, place: u32) -> T {
        let indexed = self.index.covers(self.queue.serial(place));
        let (key, receive) = self.queue.remove(place);
        self.classes[class(key.context)] -= 1;
        if indexed {
            self.index.remove(key, place);
            self.shapes.retain_mut(|(shape, count)| {
                *count -= usize::from(*shape == key.shape);
                *count > 0
            });
        }
        receive
    }

    /// What each receive asks for, the tag bits that it ignores, and the receive, oldest first. A
    /// wildcard's source is the null key.
    pub fn iter(&self) -> impl Iterator<Item = (Heading, u64, &T)> {
        let entries = self.queue.iter().map(|(_, entry)| entry).chain(&self.line);
        entries.map(|&(Key { shape, source, context, tag }, ref receive)| {
            (Heading { source, context, tag }, shape.ignore, receive)
        })
    }

    /// Takes the receives that name `source`, or all of them.
    pub fn drain(&mut self, source: Option<PeerKey>) -> Vec<T> {
        self.queue_line();
        let named = |key: &Key| source.is_none_or(|source| key.source == source);
        let places: Vec<u32> =
            self.queue.iter().filter(|(_, (key, _))| named(key)).map(|(place, _)| place).collect();
        places.into_iter().map(|place| self.remove_at(place)).collect()
    }
}
