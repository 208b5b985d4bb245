//! What posted work does when its time comes.
//!
//! Memory is touched as late as a real adapter might: a send's buffer on delivery, and a read's
//! source after later sends and writes have already arrived.

use std::ptr;
use std::time::Duration;

use verbline::Atomic;
use verbline::testing::internals::Span;
use verbline::testing::internals::device::adapter::{ACCESS_REFUSED, UNANSWERED, Verb, Wake};

use super::connection::{Role, Stage};
use super::fabric::{Action, End, Fabric};
use super::memory::Use;

const RETRY_AFTER: Duration = Duration::from_millis(67);
const RETRIES: u8 = 7;
/// About 100 Gbit/s.
const BYTES_PER_NANOSECOND: usize = 12;

/// An iWARP write that has left its sender.
pub(super) struct Unplaced {
    bytes: Vec<u8>,
    address: u64,
    key: u32,
}

fn time_on_wire(len: usize) -> Duration {
    Duration::from_nanos((len / BYTES_PER_NANOSECOND) as u64)
}

impl Fabric {
    /// Schedules the link's next work request, if it has one.
    pub(super) fn start_next(&mut self, end: End) {
        let (now, is_modelled) = (self.now, self.model.is_some());
        let Some(queue) = self.working(end).filter(|queue| queue.started < queue.posted()) else {
            return;
        };
        let slot = queue.slot(queue.started);
        let len = match slot.work.verb {
            Verb::Send { from, .. } | Verb::Write { from, .. } if !is_modelled => from.span.len,
            _ => 0,
        };
        let at = slot.due.max(now + time_on_wire(len));
        // Its owner waits for a loopback link while the clock stands still.
        if self.link(end).role == Role::Loopback {
            self.transmit(end);
        } else {
            self.schedule(at, Action::Transmit(end));
        }
    }

    pub(super) fn transmit(&mut self, end: End) {
        let Some(queue) = self.working(end) else { return };
        let sequence = queue.started;
        let work = queue.slot(sequence).work;
        let process = &mut self.processes[end.process];
        let is_loopback = process.links[end.link].role == Role::Loopback;
        let mut done = true;
        match work.verb {
            Verb::Bind { window, .. }
                if !process.abilities.windows_work && process.memory.is_type2(window) =>
            {
                return self.fail(end, Some("memory bind operation error"));
            }
            Verb::Bind { window, region, span, key, write } => {
                process.memory.bind((end.link, is_loopback), window, region, (span, write), key);
            }
            Verb::Invalidate { window, key, .. } => {
                let reach = process.memory.invalidate(end.link, window, key);
                self.queue_pair(end).slot(sequence).reach = reach;
            }
            Verb::SolicitedSend { .. } => unreachable!("it was made a plain one"),
            Verb::Probe { .. } => {
                if self.reach_peer(end, sequence, Action::Transmit(end)).is_none() {
                    return;
                }
                let at = self.acknowledgement();
                self.schedule(at, Action::Acknowledge(end, sequence));
                done = false;
            }
            Verb::Send { from, inline } | Verb::Write { from, inline, .. } => {
                let Some(peer) = self.reach_peer(end, sequence, Action::Transmit(end)) else {
                    return;
                };
                let mut span = from.span;
                if inline {
                    let copies = self.queue_pair(end).inline.make_contiguous();
                    span = Span::new(copies[..span.len].as_ptr(), span.len);
                }
                let early = self.processes[end.process].abilities.iwarp;
                match work.verb {
                    Verb::Write { address, key, .. } if early => {
                        self.write_later(peer, span, address, key);
                    }
                    Verb::Write { address, key, .. } => {
                        if !self.write(peer, span, address, key) {
                            return self.refuse(end, sequence, peer);
                        }
                    }
                    _ if self.place_all(peer) => {
                        self.receive(peer, span);
                        if self.queue_pair(end).slot(sequence).solicited {
                            self.notify(peer, Wake::Solicited);
                        }
                    }
                    _ => return,
                }
                if inline {
                    self.queue_pair(end).inline.drain(..span.len);
                }
                if work.signalled && peer != end {
                    let at = self.acknowledgement();
                    self.schedule(at, Action::Acknowledge(end, sequence));
                    done = false;
                }
            }
            Verb::Read { into, address, key } | Verb::Atomic { into, address, key, .. } => {
                let peer = self.reach_peer(end, sequence, Action::Transmit(end));
                let Some(peer) = peer.filter(|&peer| self.place_all(peer)) else { return };
                let wish = if let Verb::Read { .. } = work.verb { Use::Read } else { Use::Atomic };
                let Some(remote) = self.admitted(peer, address, into.span.len, key, wish) else {
                    return self.refuse(end, sequence, peer);
                };
                if let Verb::Atomic { atomic, .. } = work.verb {
                    // SAFETY: the word is still exposed for writing, and the post checked that it
                    // is aligned.
                    self.queue_pair(end).slot(sequence).found = unsafe { apply(atomic, remote) };
                }
                if peer == end {
                    self.queue_pair(end).started += 1;
                    self.answer(end);
                    return self.start_next(end);
                }
                let at = (self.arrival(peer, into.span.len))
                    .unwrap_or_else(|| self.now + self.delay(3_000) + time_on_wire(into.span.len));
                self.schedule(at, Action::Answer(end));
                done = false;
            }
        }
        self.queue_pair(end).started += 1;
        if done {
            self.finish(end, sequence);
        }
        self.start_next(end);
    }

    pub(super) fn answer(&mut self, end: End) {
        let Some(queue) = self.working(end) else { return };
        let unanswered = (queue.completed..queue.started).find(|&sequence| {
            let slot = queue.slot(sequence);
            !slot.done && matches!(slot.work.verb, Verb::Read { .. } | Verb::Atomic { .. })
        });
        let sequence = unanswered.expect("each read has one answer");
        let Some(peer) = self.reach_peer(end, sequence, Action::Answer(end)) else { return };
        self.conclude(end, sequence, peer);
    }

    /// Brings back the data of work that has reached the peer, if it has any, and finishes it.
    fn conclude(&mut self, end: End, sequence: u64, peer: End) {
        let slot = self.queue_pair(end).slot(sequence);
        match slot.work.verb {
            Verb::Read { into, address, key } => {
                let Some(from) = self.admitted(peer, address, into.span.len, key, Use::Read) else {
                    return self.refuse(end, sequence, peer);
                };
                // SAFETY: the source is still exposed, and the read that names the target is
                // unfinished.
                unsafe { copy(from, into.span) };
            }
            // SAFETY: the source is the slot's, and the atomic that names the target is unfinished.
            Verb::Atomic { into, .. } => unsafe {
                copy(Span::new((&raw const slot.found).cast(), 8), into.span);
            },
            _ => {}
        }
        self.finish(end, sequence);
    }

    /// The peer's adapter refuses this work, after answering what came before it.
    fn refuse(&mut self, end: End, sequence: u64, peer: End) {
        while let Some(queue) = self.working(end).filter(|queue| queue.completed < sequence) {
            let earlier = queue.completed;
            self.conclude(end, earlier, peer);
        }
        self.fail(end, Some(ACCESS_REFUSED));
        self.fail(peer, None);
    }

    fn admitted(
        &mut self,
        owner: End,
        address: u64,
        len: usize,
        key: u32,
        wish: Use,
    ) -> Option<Span> {
        let (span, nic) = (Span { start: address as usize, len }, self.link(owner).nic);
        let memory = &self.processes[owner.process].memory;
        let is_dud = !self.processes[owner.process].abilities.windows_work && memory.is_window(key);
        let trespasses = is_dud || self.expects_trespass && !memory.opens(key);
        (!trespasses && memory.admits(nic, owner.link, span, key, wish)).then_some(span)
    }

    /// Returns false if the write is refused.
    fn write(&mut self, owner: End, from: Span, address: u64, key: u32) -> bool {
        let Some(into) = self.admitted(owner, address, from.len, key, Use::Write) else {
            return false;
        };
        self.queue_pair(owner).has_received = true;
        // SAFETY: the source is an unfinished write's or our own copy, and the target is exposed.
        unsafe { copy(from, into) };
        true
    }

    fn write_later(&mut self, owner: End, from: Span, address: u64, key: u32) {
        let mut bytes = vec![0; from.len];
        // SAFETY: the write is unfinished, and the copy is ours and long enough.
        unsafe { copy(from, Span::new(bytes.as_mut_ptr(), from.len)) };
        self.queue_pair(owner).unplaced.push_back(Unplaced { bytes, address, key });
        let at = self.now + self.delay(50_000);
        self.schedule(at, Action::Place(owner));
    }

    pub(super) fn place_oldest(&mut self, owner: End) {
        let oldest = self.working(owner).and_then(|queue| queue.unplaced.pop_front());
        let Some(Unplaced { bytes, address, key }) = oldest else { return };
        if !self.write(owner, Span::new(bytes.as_ptr(), bytes.len()), address, key) {
            // The write has completed, so the blame falls on whatever came after it.
            if let Some(writer) = self.link(owner).peer.filter(|&end| self.working(end).is_some()) {
                self.fail(writer, Some(ACCESS_REFUSED));
            }
            self.fail(owner, None);
        }
    }

    /// Nothing passes a write. Returns false if one was refused.
    fn place_all(&mut self, owner: End) -> bool {
        (0..self.queue_pair(owner).unplaced.len()).for_each(|_| self.place_oldest(owner));
        self.working(owner).is_some()
    }

    fn receive(&mut self, end: End, from: Span) {
        let queue = self.queue_pair(end);
        let into = queue.receives.front().expect("a send finds no receive posted").span;
        assert!(from.len <= into.len, "a send is longer than its receive buffer");
        queue.has_received = true;
        // SAFETY: the send and the receive are both unfinished, so their memory is valid.
        unsafe { copy(from, into) };
        self.finish_receive(end, Ok(from.len as u32));
    }

    /// The other end, if it can answer. If not, this schedules `retry` or fails the link.
    fn reach_peer(&mut self, end: End, sequence: u64, retry: Action) -> Option<End> {
        let peer = self.link(end).peer.expect("an established link has a peer");
        let len = match self.queue_pair(end).slot(sequence).work.verb {
            Verb::Send { from, .. } | Verb::Write { from, .. } => from.span.len,
            Verb::Read { into, .. } => into.span.len,
            _ => 0,
        };
        if self.working(peer).is_some()
            && self.link(peer).stage == Stage::Ready
            && (peer == end || self.path(end).is_some_and(|path| self.passes(path, len)))
        {
            return Some(peer);
        }
        let (now, counts) = (self.now, !self.never_gives_up);
        let slot = self.queue_pair(end).slot(sequence);
        if counts && now >= slot.next_retry {
            (slot.retries, slot.next_retry) = (slot.retries + 1, now + RETRY_AFTER);
        }
        if slot.retries > RETRIES {
            self.fail(end, Some(UNANSWERED));
        } else {
            self.schedule(self.now + RETRY_AFTER, retry);
        }
        None
    }
}

/// # Safety
/// `from` is readable, and as many bytes of `into` are writable.
unsafe fn copy(from: Span, into: Span) {
    let source = ptr::with_exposed_provenance::<u8>(from.start);
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(source, ptr::with_exposed_provenance_mut(into.start), from.len) }
}

/// Returns the word's earlier value.
///
/// # Safety
/// `word` is 8 writable and aligned bytes.
unsafe fn apply(atomic: Atomic, word: Span) -> u64 {
    let word = ptr::with_exposed_provenance_mut::<u64>(word.start);
    // SAFETY: the caller's promise.
    unsafe {
        let found = word.read();
        word.write(match atomic {
            Atomic::FetchAdd(value) => found.wrapping_add(value),
            Atomic::CompareSwap { expected, new } if found == expected => new,
            Atomic::CompareSwap { .. } => found,
            _ => unimplemented!("the simulator lacks {atomic:?}"),
        });
        found
    }
}
