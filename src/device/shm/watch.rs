//! Which rings a poll looks at, and who wakes whom.
//!
//! A poll looks at the bell and at the *listed* rings. A ring is listed when its peer rings the
//! bell. While frames keep coming we tell the peer that we are *watching*, and it stops ringing.
//! We stop watching when the ring goes quiet, and before we sleep.
//!
//! No frame is missed. The sender publishes, fences, and reads whether we watch. We stop watching,
//! fence, and look at the ring once more. So either it rings or we find the frame.

use super::bell::BITS;
use super::ring::NextCell;
use super::{Link, Shm};
use crate::device::{Bounce, Event, Frame, LinkId, Loss};
use crate::sync::atomic::{Ordering, fence};

/// Frames that one poll takes from one ring.
const BATCH: u32 = 32;
/// Polls between two rounds of chores: some microseconds of a busy wait.
const CHORE_POLLS: u64 = 256;
/// Empty polls in a row that show a caller who waits.
const WAITING_POLLS: u64 = 2;
/// Quiet rings that stay watched, since a bell costs more than looking at so few.
const KEPT: usize = 2;
/// Frames on other rings after which a quiet one is not worth even that.
const OVERTAKEN: u32 = 64;

impl Shm {
    /// Starts a pass over the listed rings at the first that has a frame. Returns whether one has,
    /// or there is an event.
    #[inline(always)]
    pub(super) fn start_pass(&mut self) -> bool {
        self.polls += 1;
        if (self.polls >= self.next_attention || self.bell.has_rung()) && self.attend() {
            return true;
        }
        // SAFETY: a listed ring is mapped.
        let turn = self.listed.iter().position(|(_, cell)| unsafe { cell.peek() }.is_some());
        turn.map(|turn| (self.turn, self.batch) = (turn, BATCH)).is_some()
    }

    /// Does all that most polls can leave out, and says whether there is an event or a read moved.
    #[inline(never)]
    fn attend(&mut self) -> bool {
        (self.reads.bytes, self.turn, self.batch) = (0, 0, BATCH);
        if self.bell.has_rung() {
            let numbered = &self.numbered;
            for &id in self.bell.answer().flat_map(|bit| numbered.iter().skip(bit).step_by(BITS)) {
                if let Some(link) = self.links.get_mut(id) {
                    link.join(&mut self.listed, id);
                    if !self.exposed.is_empty() && link.is_asked() {
                        self.reads.join(id);
                    }
                }
            }
        }
        if self.polls >= self.next_chores {
            self.next_chores = self.polls + CHORE_POLLS;
            self.ignore_quiet_rings();
            // A pass that is cut short gives the first ring more than the others.
            let first = self.listed.len().min(1);
            self.listed.rotate_left(first);
            self.knock_for_hurried(false);
        }
        self.next_attention = self.next_chores;
        let has_moved = self.flow();
        self.dismiss_idle_rings();
        has_moved || !self.events.is_empty()
    }

    /// Takes the empty rings off the list whose peer will ring the bell, or has gone.
    fn dismiss_idle_rings(&mut self) {
        self.listed.retain(|&(id, _)| {
            let link = &mut self.links[id];
            link.listed = link.watching && !link.lost || link.inbound.peek().is_some();
            match &self.channels[id].loss {
                Some(_) if link.listed => self.next_attention = 0,
                Some(loss) => self.events.push_back(Event::Lost { link: id, loss: loss.clone() }),
                None => {}
            }
            link.listed
        });
    }

    pub fn list(&mut self, id: LinkId) {
        self.links[id].join(&mut self.listed, id);
    }

    pub(super) fn unlist(&mut self, id: LinkId) {
        let Some(place) = self.listed.iter().position(|&(its, _)| its == id) else { return };
        self.listed.remove(place);
        self.turn -= usize::from(place < self.turn);
    }

    fn ignore_quiet_rings(&mut self) {
        let since_chores =
            self.frames.wrapping_sub(std::mem::replace(&mut self.frames_at_chores, self.frames));
        let (mut surplus, mut ignores) = (self.listed.len().saturating_sub(KEPT), false);
        for &(id, _) in &self.listed {
            let link = &mut self.links[id];
            let passed = self.frames.wrapping_sub(link.last_frame);
            if link.watching && passed >= since_chores && (surplus > 0 || passed >= OVERTAKEN) {
                link.set_watching(false);
                (surplus, ignores) = (surplus.saturating_sub(1), true);
            }
        }
        if ignores {
            fence(Ordering::SeqCst);
        }
    }

    /// Goes on to the next ring, if this one has had a frame taken.
    #[inline(always)]
    pub(super) fn end_turn(&mut self) {
        self.turn += usize::from(self.batch < BATCH);
        self.batch = BATCH;
    }

    /// The next frame of the pass, unless an event must come first.
    #[inline(always)]
    pub fn take_frame(&mut self) -> Option<Frame> {
        self.events.is_empty().then_some(())?;
        let (id, cell, stamp) = loop {
            let (id, cell) = self.listed.get_mut(self.turn)?;
            // SAFETY: a listed ring is mapped.
            match unsafe { cell.peek() } {
                Some(stamp) => break (*id, cell, stamp),
                None => (self.turn, self.batch) = (self.turn + 1, BATCH),
            }
        };
        let link: &mut Link = &mut self.links[id];
        assert!(!self.landing_lent, "one frame is read at a time");
        let start = self.landing.as_mut_ptr();
        // An answer that we were waiting for is likely to be alone, and to be answered in turn.
        // Looking at the next cell, and fetching ours, would each cost a cache miss on the way.
        let has_asked = std::mem::take(&mut link.has_asked);
        let is_answer = self.polls - self.busy_poll > WAITING_POLLS && has_asked;
        if is_answer {
            link.outbound.prepare_cell(stamp);
        }
        // SAFETY: the landing holds a frame, and nobody has it.
        let Ok(len) = (unsafe { link.inbound.take(stamp, start, &link.outbound) }) else {
            self.events.push_back(Event::Lost { link: id, loss: Loss::Corrupt });
            return None;
        };
        *cell = link.inbound.next_cell();
        self.frames = self.frames.wrapping_add(1);
        link.last_frame = self.frames;
        if !link.watching && !self.bell.is_asleep() {
            link.set_watching(true);
        }
        (self.busy_poll, self.batch, self.landing_lent) = (self.polls, self.batch - 1, true);
        if is_answer || self.batch == 0 {
            self.end_turn();
        }
        // SAFETY: the landing is lent, and stays mapped, until this frame comes back.
        Some(Frame { link: id, buffer: unsafe { Bounce::unregistered(start) }, len })
    }

    #[inline(never)]
    pub(super) fn ring_bell(&mut self, id: LinkId) {
        let link = &self.links[id];
        if link.bell.ring(link.number) {
            self.knock(id);
        }
    }

    fn knock(&mut self, id: LinkId) {
        self.counters.shm_wake_ups += 1;
        self.channels[id].socket.knock();
    }

    pub(super) fn hurry_peer(&mut self, id: LinkId) {
        if self.links[id].hurried.replace(false).is_none() {
            self.hurried.push(id);
        }
        // Whoever sleeps on this endpoint will not poll, so the service must knock.
        self.sound_alarm();
    }

    /// Wakes the service thread of each peer that has left urgent frames or a read waiting since the last
    /// round, or at all if `now`. Its program is computing.
    fn knock_for_hurried(&mut self, now: bool) {
        let mut hurried = std::mem::take(&mut self.hurried);
        hurried.retain(|&id| {
            let Some(link) = self.links.get_mut(id) else { return false };
            let unread = link.outbound.unread(&link.inbound) > 0 || link.awaits_pipe();
            let overdue = link.hurried.replace(true) == Some(true) || now;
            if unread && !overdue {
                return true;
            }
            link.hurried = None;
            if unread {
                self.knock(id);
            }
            false
        });
        self.hurried = hurried;
    }

    pub(super) fn prepare_to_sleep(&mut self) {
        self.listed.iter().for_each(|&(id, _)| self.links[id].set_watching(false));
        self.bell.fall_asleep();
        self.next_attention = 0;
        fence(Ordering::SeqCst);
        self.knock_for_hurried(true);
    }

    pub(super) fn push_event(&mut self, event: Event) {
        self.events.push_back(event);
        self.next_attention = 0;
    }

    /// Queues an event that may arise outside a poll and outside the service.
    pub(super) fn raise(&mut self, event: Event) {
        self.push_event(event);
        self.sound_alarm();
    }

    /// Wakes our own service thread, if someone relies on it.
    pub(super) fn sound_alarm(&self) {
        if self.bell.take_sleeper() {
            let _ = self.alarm.write(1);
        }
    }
}

impl Link {
    /// Whether the peer would miss the frames just published.
    #[inline(always)]
    pub(super) fn must_ring(&self) -> bool {
        fence(Ordering::SeqCst);
        !self.inbound.is_watching()
    }

    fn join(&mut self, listed: &mut Vec<(LinkId, NextCell)>, id: LinkId) {
        if !std::mem::replace(&mut self.listed, true) {
            listed.push((id, self.inbound.next_cell()));
        }
    }

    fn set_watching(&mut self, watching: bool) {
        self.watching = watching;
        self.outbound.set_watching(watching);
    }
}
