//! Receives that wait for a message.
//!
//! Messages mostly come in the order of their receives. So a new receive joins a plain line, and
//! the line moves into a searchable queue only when a message does not match its front.

use super::list::{Index, Queue};
use super::{Heading, Key, SCAN, Shape};
use crate::message::Filter;
use crate::peer::Peer;

/// The queue's receives are counted in this many classes, by context and tag.
const CLASSES: u32 = u64::BITS;

pub(super) trait Numbered {
    /// It only fills the place of one that was taken.
    const NONE: Self;

    /// A small number that no other waiting receive has, if [`Posted::remove`] is to find it.
    fn number(&self) -> Option<usize>;
}

pub(super) struct Posted<T> {
    /// It starts at `front`.
    line: Vec<(Key, T)>,
    front: usize,
    /// All of these are older than those in the line.
    queue: Queue<(Key, T)>,
    /// How many of the queue's receives are in each class. One that waits for long then does not
    /// slow the messages of other contexts and tags.
    classes: [u32; CLASSES as usize],
    /// A bit for each class that has any.
    queued_classes: u64,
    /// Places in the queue, by number.
    places: Vec<u32>,
    index: Index<Key>,
    /// The shapes in the index, and how many receives have each.
    shapes: Vec<(Shape, usize)>,
}

/// The two classes in which receives can accept a message: that of those which ignore bits of the
/// tag, and that of those which name it.
#[inline(always)]
fn classes(context: u32, tag: u64) -> [u32; 2] {
    const HALF: u32 = CLASSES / 2;
    [context % HALF, HALF + context.wrapping_add(tag as u32) % HALF]
}

fn class(key: &Key) -> usize {
    classes(key.context as u32, key.tag)[usize::from(key.mask == u64::MAX)] as usize
}

impl<T: Numbered> Posted<T> {
    pub fn new() -> Self {
        Self {
            line: Vec::with_capacity(64),
            front: 0,
            queue: Queue::default(),
            classes: [0; _],
            queued_classes: 0,
            places: Vec::new(),
            index: Index::default(),
            shapes: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, filter: &Filter, receive: T) {
        while self.line.len() == self.line.capacity() {
            self.make_room();
        }
        self.line.push((Key::of(filter), receive));
    }

    /// Undoes [`Posted::push`].
    pub fn pop(&mut self) -> (Filter, T) {
        self.line.pop().map(|(key, receive)| (key.filter(), receive)).expect("one was just pushed")
    }

    /// Moves the line up, and leaves room for several times as many, so that this is rare.
    #[cold]
    fn make_room(&mut self) {
        self.line.drain(..std::mem::take(&mut self.front));
        self.line.reserve(self.line.len().clamp(16, 1024) * 3 + self.line.len());
    }

    /// Offers `serve` the front of the line, if that is sure to be the oldest receive that accepts
    /// the message, and takes it if `serve` returns true.
    #[inline(always)]
    pub fn serve_front(&mut self, heading: Heading, serve: impl FnOnce(&mut T) -> bool) -> bool {
        let may_be_queued = self.may_be_queued(heading);
        let Some((key, receive)) = self.line.get_mut(self.front) else { return false };
        let is_served = !may_be_queued && key.matches(heading) && serve(receive);
        self.front += usize::from(is_served);
        is_served
    }

    #[inline(always)]
    fn may_be_queued(&self, heading: Heading) -> bool {
        let is_queued = |class: u32| self.queued_classes >> class & 1 != 0;
        self.queued_classes != 0
            && classes(heading.context.id, heading.tag).into_iter().any(is_queued)
    }

    /// Takes the oldest receive that accepts the message.
    pub fn take(&mut self, heading: Heading) -> Option<T> {
        // The line stays while the queue has the match, or it would never be served again.
        if let Some(place) = self.search(heading) {
            return Some(self.remove_at(place));
        }
        let (key, receive) = self.line.get_mut(self.front)?;
        if key.matches(heading) {
            self.front += 1;
            return Some(std::mem::replace(receive, T::NONE));
        }
        self.queue_line();
        self.search(heading).map(|place| self.remove_at(place))
    }

    /// Gives up the memory of a burst. What is left in the queue goes back to the head of the line.
    pub fn trim(&mut self) {
        if self.queue.is_oversized()
            || crate::tables::is_oversized(self.queue.len(), self.places.len())
        {
            let queued = self.queue.take_all().into_iter().map(|(_, entry)| entry);
            let line = queued.chain(self.line.drain(self.front..)).collect();
            *self = Self { line, ..Self::new() };
        }
        self.line.drain(..std::mem::take(&mut self.front));
        shrink!(self.line);
    }

    fn queue_line(&mut self) {
        for (key, receive) in self.line.drain(..).skip(std::mem::take(&mut self.front)) {
            let number = receive.number();
            let class = class(&key);
            self.classes[class] += 1;
            self.queued_classes |= 1 << class;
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
        if !self.may_be_queued(heading) {
            return None;
        }
        let early = self.queue.iter().take(SCAN).find(|(_, (key, _))| key.matches(heading));
        let early = early.map(|(place, _)| place);
        early.or_else(|| if self.queue.len() > SCAN { self.look_up(heading) } else { None })
    }

    #[inline(never)]
    fn look_up(&mut self, heading: Heading) -> Option<u32> {
        self.index.catch_up(&self.queue, |&(key, _)| {
            match self.shapes.iter_mut().find(|(shape, _)| *shape == key.shape()) {
                Some((_, count)) => *count += 1,
                None => self.shapes.push((key.shape(), 1)),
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
        let class = class(&key);
        self.classes[class] -= 1;
        self.queued_classes &= !(u64::from(self.classes[class] == 0) << class);
        if indexed {
            self.index.remove(key, place);
            self.shapes.retain_mut(|(shape, count)| {
                *count -= usize::from(*shape == key.shape());
                *count > 0
            });
        }
        receive
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Filter, &T)> {
        let entries = self.queue.iter().map(|(_, entry)| entry).chain(&self.line[self.front..]);
        entries.map(|(key, receive)| (key.filter(), receive))
    }

    /// Takes the receives that name `source`, or all of them.
    pub fn drain(&mut self, source: Option<Peer>) -> Vec<T> {
        self.queue_line();
        let named = |key: &Key| source.is_none() || key.source == source;
        let places: Vec<u32> =
            self.queue.iter().filter(|(_, (key, _))| named(key)).map(|(place, _)| place).collect();
        places.into_iter().map(|place| self.remove_at(place)).collect()
    }
}
