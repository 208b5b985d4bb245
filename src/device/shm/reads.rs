//! Reads of a peer's exposed memory, with both processors at work. `tests/loom` compiles this file too.
//!
//! The sender's polls copy a read's bytes into [the pipe](super::pipe), from the front. Whenever
//! that is empty, the receiver reads from the back with `process_vm_readv`, so it waits for the
//! sender only where that call is forbidden. The read is done when the two meet. Up to
//! [`ALONE`] a message takes one of the two ways, by their [contest](super::contest).
//!
//! If it must wait, neither side sleeps through the other's step. The sender fills, fences, and
//! looks whether the receiver sleeps. The receiver hurries the sender after each of its own steps.

use std::ptr;

use super::contest::comes_soon;
use super::pipe::{CHUNK, Request};
use super::single_copy::Unread;
use super::{Link, Shm};
use crate::device::{Busy, Event, LinkId, Loss, Remote, SHORT_READ};
use crate::memory::{Loan, Span};
use crate::sync::atomic::{Ordering, fence};

/// The longest read. Closing takes each that ends for progress.
const LONGEST: usize = 16 << 20;
/// Up to here a message fits a core's cache, and either way alone is quicker than both at once.
const ALONE: usize = 15 * SHORT_READ;
/// Bytes read between two polls. The endpoint is locked meanwhile, and small messages wait.
const BYTES_PER_POLL: usize = 16 * SHORT_READ;
/// For how many times [`SHORT_READ`] after the last such message that is the limit instead.
const SHORT_READS: usize = 16;
/// What the receiver reads when it first finds the pipe empty, and how that grows while it stays so.
const FIRST_PIECE: usize = SHORT_READ / 2;
const GROWTH: usize = 4;

/// A link's one read.
pub(super) struct Read {
    into: Loan,
    token: u64,
    /// Its length is where the bytes begin that were read from the back.
    request: Request,
    help: Help,
    /// The bytes that have come through the pipe.
    front: usize,
    piece: usize,
}

/// What a read expects of its sender.
#[derive(Clone, Copy, PartialEq)]
enum Help {
    Unasked,
    Asked,
    /// Asked, and given a moment to fill an empty pipe.
    Awaited,
}

/// What the reads of all links share.
#[derive(Default)]
pub(super) struct Reads {
    /// Links with a read under way, in either direction.
    flowing: Vec<LinkId>,
    /// Bytes read since the last poll, and how many more are read in short runs.
    pub bytes: usize,
    short_bytes: usize,
}

impl Link {
    /// Whether its read is left to the peer's processor.
    pub(super) fn awaits_pipe(&self) -> bool {
        self.read.as_ref().is_some_and(|read| read.request.is_needed)
    }

    /// Whether the peer wants more than we have piped.
    pub(super) fn is_asked(&self) -> bool {
        let request = self.inbound.request();
        request.from.len > 0 && request.from.len > self.outbound.filled(request.number)
    }
}

impl Reads {
    pub fn join(&mut self, id: LinkId) {
        if !self.flowing.contains(&id) {
            self.flowing.push(id);
        }
    }
}

impl Shm {
    pub(super) fn start_read(
        &mut self,
        id: LinkId,
        into: Loan,
        from: Remote,
        token: u64,
        is_short: bool,
    ) -> Result<usize, Busy> {
        let link = &mut self.links[id];
        if link.lost || link.read.is_some() {
            return Err(Busy::Link);
        }
        if is_short {
            self.reads.short_bytes = SHORT_READS * SHORT_READ;
        }
        assert!(into.is_writable());
        let len = into.span().len.min(from.len).min(LONGEST);
        link.requests = link.requests.wrapping_add(1);
        let is_needed = !link.process.is_readable();
        let request = Request { number: link.requests, from: Remote { len, ..from }, is_needed };
        // A sleeper would come too late to help.
        let may_help = !is_needed && !link.bell.is_asleep();
        let way = (may_help && len <= ALONE).then(|| link.contests.choose(len));
        link.read = Some(Read { into, token, request, help: Help::Unasked, front: 0, piece: len });
        if way.as_ref().is_some_and(|way| way.is_piped) {
            self.ask(id, Help::Awaited);
        } else if is_needed || may_help && len > ALONE {
            self.ask(id, Help::Asked);
        }
        let moved = self.advance(id);
        if let Some(way) = way {
            self.links[id].contests.record(way, moved);
        }
        if self.links[id].read.is_some() {
            self.reads.join(id);
        }
        self.next_attention = 0;
        self.sound_alarm();
        Ok(len)
    }

    fn ask(&mut self, id: LinkId, help: Help) {
        let link = &mut self.links[id];
        let read = link.read.as_mut().expect("there is a read");
        (read.help, read.piece) = (help, FIRST_PIECE);
        link.outbound.ask(read.request);
        if link.awaits_pipe() {
            self.hurry_peer(id);
        }
        self.ring_bell(id);
    }

    /// Goes on with every read, and says whether any bytes moved.
    pub(super) fn flow(&mut self) -> bool {
        if self.reads.flowing.is_empty() {
            return false;
        }
        let mut flowing = std::mem::take(&mut self.reads.flowing);
        flowing.retain(|&id| self.links.get(id).is_some_and(|link| !link.lost));
        let has_own = |link: &Link| link.read.is_some() && !link.awaits_pipe();
        let is_reading = flowing.iter().any(|&id| has_own(&self.links[id]));
        let mut has_moved = false;
        flowing.retain(|&id| {
            let served = self.serve(id, is_reading);
            has_moved |= (served == Some(true)) | (self.advance(id) > 0);
            served.is_some() || self.links[id].read.is_some()
        });
        // The first may have used up this poll's bytes.
        if !flowing.is_empty() {
            flowing.rotate_left(1);
            self.next_attention = 0;
        }
        self.reads.flowing = flowing;
        has_moved
    }

    /// The receiver's step. Returns how many bytes moved.
    fn advance(&mut self, id: LinkId) -> usize {
        let Link { read: Some(read), inbound, outbound, process, .. } = &mut *self.links[id] else {
            return 0;
        };
        let (start, Request { number, from, is_needed }) =
            (read.into.span().start, &mut read.request);
        let most = if self.reads.short_bytes > 0 { SHORT_READ } else { BYTES_PER_POLL };
        let (before, mut filled, mut failure) = (self.reads.bytes, 0, None);
        while read.front < from.len && self.reads.bytes < most {
            if read.help != Help::Unasked && filled <= read.front {
                filled = inbound.filled(*number);
            }
            if filled > read.front {
                let (start, end) = (ptr::with_exposed_provenance_mut(start), filled.min(from.len));
                // SAFETY: the memory is on loan for writing, and as long as the request.
                let len = unsafe { outbound.drain(inbound, *number, start, (read.front, end)) };
                (read.front, read.piece) = (read.front + len, FIRST_PIECE);
                self.reads.bytes += len;
                self.counters.shm_bytes_piped += len as u64;
                continue;
            }
            if *is_needed {
                break;
            }
            if read.help == Help::Awaited {
                if comes_soon(|| inbound.filled(*number) > read.front) {
                    continue;
                }
                (read.help, read.piece) = (Help::Asked, from.len);
            }
            let len = read.piece.min(from.len - read.front).min(most);
            let at = from.len - len;
            let (into, address) = (Span { start: start + at, len }, from.address + at as u64);
            // SAFETY: as above.
            failure = unsafe { process.read(into, address, inbound) }.err();
            if failure.is_some() {
                *is_needed = true;
                outbound.set_reads(process.is_readable());
                break;
            }
            (from.len, read.piece) = (at, GROWTH * len);
            if read.help != Help::Unasked {
                outbound.want(*number, at);
            }
            self.reads.bytes += len;
            self.counters.shm_reads += 1;
        }
        let moved = self.reads.bytes - before;
        self.reads.short_bytes = self.reads.short_bytes.saturating_sub(moved);
        match failure {
            Some(Unread::Stale) => self.lose(id, Loss::Disconnected),
            Some(_) => self.ask(id, Help::Asked),
            None if read.front == from.len => {
                let token = read.token;
                self.links[id].read = None;
                self.events.push_back(Event::Done { link: id, token });
            }
            None if moved > 0 && *is_needed => self.hurry_peer(id),
            None => {}
        }
        moved
    }

    /// The sender's step. Returns whether any bytes moved, or `None` if nothing exposed is wanted.
    ///
    /// While it `is_reading` by itself, its processor is better spent on that.
    fn serve(&mut self, id: LinkId, is_reading: bool) -> Option<bool> {
        let Link { inbound, outbound, bell, .. } = &*self.links[id];
        let Request { number, from, is_needed } = inbound.request();
        let first = Some(outbound.filled(number)).filter(|&filled| filled < from.len)?;
        let (_, memory) = self.exposed.get(from.key as usize).filter(|(link, _)| *link == id)?;
        let Span { start, len } = memory.span();
        let offset = (from.address as usize).checked_sub(start)?;
        (from.len <= len.checked_sub(offset)?).then_some(())?;
        let end = from.len.min(inbound.room(number)).min(first + 4 * CHUNK);
        if first >= end || is_reading && !is_needed {
            return Some(false);
        }
        let (start, mut at) = (ptr::with_exposed_provenance(start + offset), first);
        while at < end {
            // SAFETY: the request lies within memory that is on loan.
            at += unsafe { outbound.fill(number, start, (at, end)) };
        }
        self.counters.shm_bytes_piped += (end - first) as u64;
        fence(Ordering::SeqCst);
        if bell.is_asleep() {
            self.ring_bell(id);
        }
        Some(true)
    }
}
