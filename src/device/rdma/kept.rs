//! Keeping each frame until the peer has acknowledged it, so that another link can send it again.
//!
//! A send completion would not do. On iWARP it only means that TCP has the bytes, and a failing
//! adapter can lose the receiver's completion.
//!
//! Nothing is copied for this as a rule. A short frame is built in an unpinned ring and posted inline
//! from there, and a long one stays in its send buffer. Only when those run low is it copied out, so
//! that a quiet peer holds none that another needs.

use std::collections::VecDeque;

use super::Rdma;
use super::bounce::Bounce;
use super::rail::Rail;
use crate::device::adapter::NicId;
use crate::device::{COUNT_CYCLE, LinkId, MOST_RECEIVES};

/// The longest frame that the ring holds.
pub(super) const SHORT: usize = 252;
/// A link that carries next to nothing has the first number of slots, and any other at least the second.
const FIRST_SLOTS: usize = 4;
const LEAST_SLOTS: usize = 16;
/// Empty copies that a rail keeps for their memory.
const SPARE_COPIES: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
struct Slot {
    /// Zero for a long frame.
    len: u32,
    bytes: [u8; SHORT],
}

enum Long {
    Pinned(Bounce, usize),
    Copied(Vec<u8>),
}

impl Long {
    fn bytes(&self) -> &[u8] {
        match self {
            // SAFETY: the buffer is ours and holds a frame of this length, which an adapter only reads.
            Self::Pinned(buffer, len) => unsafe {
                std::slice::from_raw_parts(buffer.start(), *len)
            },
            Self::Copied(bytes) => bytes,
        }
    }
}

/// One link's frames, which are numbered from zero.
#[derive(Default)]
pub(super) struct Kept {
    /// Each frame has the slot of its number, modulo their count.
    slots: Vec<Slot>,
    /// The slots at the addresses `next..end` are free. An index would cost each frame more.
    next: usize,
    end: usize,
    /// The number of the frame that will have the slot at `end`.
    limit: u64,
    /// The peer's last word, which is looked at only when room is needed.
    pub acknowledged: u16,
    /// Frames before this one are forgotten, whatever the peer says later.
    forgotten: u64,
    /// With their numbers, oldest first. The adapter is done with the first `completed`.
    long: VecDeque<(u64, Long)>,
    completed: usize,
    /// Whether the link is among its rail's keepers.
    is_listed: bool,
}

/// What a rail needs to get its send buffers back.
#[derive(Default)]
pub(super) struct Keepers {
    /// Links that may hold one for nothing but an acknowledgement, the longest waiting first.
    links: VecDeque<LinkId>,
    copies: Vec<Vec<u8>>,
}

impl Kept {
    fn sent(&self) -> u64 {
        self.limit - ((self.end - self.next) / size_of::<Slot>()) as u64
    }

    fn first_unacknowledged(&self) -> u64 {
        let owed = (self.sent() as u16).wrapping_sub(self.acknowledged) % COUNT_CYCLE;
        self.sent().saturating_sub(owed.into()).max(self.forgotten)
    }

    /// Whether another frame can be kept. If not, the peer has granted credits for more frames than
    /// it can have buffers, and acknowledged none of them.
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.next < self.end || self.make_room()
    }

    #[cold]
    fn make_room(&mut self) -> bool {
        self.forgotten = self.first_unacknowledged();
        let (sent, kept) = (self.sent(), (self.sent() - self.forgotten) as usize);
        if kept > MOST_RECEIVES.into() {
            return false;
        }
        // A ring that is small or nearly full would bring every other frame here.
        if 4 * kept >= 3 * self.slots.len() || self.slots.len() < LEAST_SLOTS {
            self.grow();
        }
        let (first, count) = (self.place(sent), self.slots.len());
        let free = (count - first).min(count - kept);
        self.next = self.slots.as_mut_ptr().wrapping_add(first).expose_provenance();
        (self.end, self.limit) = (self.next + free * size_of::<Slot>(), sent + free as u64);
        true
    }

    fn place(&self, number: u64) -> usize {
        number as usize & (self.slots.len() - 1)
    }

    /// In copies of the ring, each frame is in the slot of its number again.
    #[cold]
    fn grow(&mut self) {
        self.slots = match self.slots.len() {
            0 => vec![Slot { len: 0, bytes: [0; _] }; FIRST_SLOTS],
            len => self.slots.repeat((LEAST_SLOTS / len).max(2)),
        };
    }

    /// Lends the next frame's bytes to fill, unless there is no room.
    #[inline(always)]
    pub fn add_short(&mut self, len: usize) -> Option<&mut [u8]> {
        self.has_room().then_some(())?;
        // SAFETY: there is room, so `next` is the address of one of the slots, which move only in `make_room`.
        let slot = unsafe { &mut *std::ptr::with_exposed_provenance_mut::<Slot>(self.next) };
        (slot.len, self.next) = (len as u32, self.next + size_of::<Slot>());
        Some(&mut slot.bytes[..len])
    }

    /// There must be room, and [`Rdma::on_long_frame_sent`] must follow its completion.
    pub fn add_long(&mut self, buffer: Bounce, len: usize) {
        self.long.push_back((self.sent(), Long::Pinned(buffer, len)));
        self.add_short(0).expect("an open frame has room");
    }

    /// Gives back what holds the long frames that are both completed and acknowledged.
    fn release(&mut self, rail: &mut Rail) {
        self.forgotten = self.first_unacknowledged();
        while self.completed > 0
            && self.long[0].0 < self.forgotten
            && let Some((_, frame)) = self.long.pop_front()
        {
            self.completed -= 1;
            rail.take_back(frame);
        }
    }

    /// Whether it holds a send buffer that the adapter is done with. Copies are made oldest first.
    fn is_keeper(&self) -> bool {
        self.completed > 0 && matches!(self.long[self.completed - 1].1, Long::Pinned(..))
    }

    /// Returns how many send buffers that has freed.
    fn copy_out(&mut self, rail: &mut Rail) -> u64 {
        let completed = self.long.range_mut(..self.completed).rev().map(|(_, frame)| frame);
        let mut freed = 0;
        for frame in completed.take_while(|frame| matches!(frame, Long::Pinned(..))) {
            let mut copy = rail.keepers.copies.pop().unwrap_or_default();
            copy.clear();
            copy.extend_from_slice(frame.bytes());
            rail.take_back(std::mem::replace(frame, Long::Copied(copy)));
            freed += 1;
        }
        freed
    }

    pub fn unacknowledged(&self) -> Vec<Vec<u8>> {
        let first = self.first_unacknowledged();
        let mut long = self.long.iter().skip_while(|(number, _)| *number < first);
        let bytes = |number| match &self.slots[self.place(number)] {
            Slot { len: 0, .. } => long.next().expect("a long frame is kept").1.bytes().to_vec(),
            Slot { len, bytes } => bytes[..*len as usize].to_vec(),
        };
        (first..self.sent()).map(bytes).collect()
    }

    /// For a link whose queue pair is gone.
    pub fn clear(&mut self, rail: &mut Rail) {
        self.long.drain(..).for_each(|(_, frame)| rail.take_back(frame));
    }
}

impl Rail {
    fn take_back(&mut self, frame: Long) {
        match frame {
            Long::Pinned(buffer, _) => self.send_buffers.give(buffer),
            Long::Copied(copy) if self.keepers.copies.len() < SPARE_COPIES => {
                self.keepers.copies.push(copy)
            }
            Long::Copied(_) => {}
        }
    }
}

impl Rdma {
    /// The adapter is done with the link's oldest long frame that it had.
    pub(super) fn on_long_frame_sent(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        let (kept, rail) = (&mut link.kept, &mut self.rails[link.nic]);
        kept.completed += 1;
        kept.release(rail);
        if kept.is_keeper() && !std::mem::replace(&mut kept.is_listed, true) {
            rail.keepers.links.push_back(id);
        }
    }

    /// Takes back the send buffers of acknowledged frames. If fewer than `wanted` are free then, it
    /// copies out other frames that the adapter is done with.
    #[inline(never)]
    pub(super) fn reclaim_send_buffers(&mut self, nic: NicId, wanted: usize) {
        let rail = &mut self.rails[nic];
        for may_copy in [false, true] {
            for _ in 0..rail.keepers.links.len() {
                let Some(id) = rail.keepers.links.pop_front() else { break };
                let Some(link) = self.links.get_mut(id) else { continue };
                link.kept.release(rail);
                if may_copy && rail.send_buffers.available() < wanted {
                    self.counters.kept_frames_copied += link.kept.copy_out(rail);
                }
                link.kept.is_listed = link.kept.is_keeper();
                rail.keepers.links.extend(link.kept.is_listed.then_some(id));
            }
            if rail.send_buffers.available() >= wanted {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(kept: &mut Kept, number: u64) -> bool {
        kept.add_short(8).map(|frame| frame.copy_from_slice(&number.to_le_bytes())).is_some()
    }

    #[test]
    fn frames_stay_until_they_are_acknowledged_while_the_ring_grows_and_the_count_wraps() {
        let (mut kept, mut random, mut taken) = (Kept::default(), fastrand::Rng::with_seed(1), 0);
        for sent in 1..=3 * u64::from(COUNT_CYCLE) {
            assert!(add(&mut kept, sent - 1));
            taken = taken.max(sent.saturating_sub(random.u64(..=sent / 200 + 3)));
            kept.acknowledged = taken as u16 % COUNT_CYCLE;
            let expected: Vec<_> = (taken..sent).map(|it| it.to_le_bytes().to_vec()).collect();
            assert_eq!(kept.unacknowledged(), expected);
        }
    }

    #[test]
    fn a_peer_that_never_acknowledges_is_refused_and_one_that_takes_it_back_gets_nothing_stale() {
        let mut kept = Kept::default();
        let added = (0..u64::from(COUNT_CYCLE)).take_while(|&it| add(&mut kept, it)).count();
        assert!((MOST_RECEIVES.into()..=2 * usize::from(MOST_RECEIVES)).contains(&added));

        let mut kept = Kept::default();
        for number in 0..100 {
            kept.acknowledged = number;
            assert!(add(&mut kept, number.into()));
        }
        kept.acknowledged = 0;
        let numbers = kept.unacknowledged().into_iter().map(|frame| frame[0]);
        assert!(numbers.rev().zip((0..100).rev()).all(|(found, number)| found == number));
    }
}
