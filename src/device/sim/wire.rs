//! What posted work does when its time comes.
//!
//! Memory is touched as late as a real adapter might: a send's buffer on delivery, and a read's
//! source after later sends have already arrived.

use std::ptr;
use std::time::Duration;

use super::connection::{Role, Stage};
use super::fabric::{Action, End, Fabric};
use crate::device::rdma::adapter::Verb;
use crate::memory::Span;

const RETRY_AFTER: Duration = Duration::from_millis(67);
const RETRIES: u8 = 7;
/// About 100 Gbit/s.
const BYTES_PER_NANOSECOND: usize = 12;

fn time_on_wire(len: usize) -> Duration {
    Duration::from_nanos((len / BYTES_PER_NANOSECOND) as u64)
}

impl Fabric {
    /// Schedules the link's next work request, if it has one.
    pub(super) fn start_next(&mut self, end: End) {
        let now = self.now;
        let Some(queue) = self.working(end).filter(|queue| queue.started < queue.posted()) else {
            return;
        };
        let slot = queue.slot(queue.started);
        let len = if let Verb::Send { from, .. } = slot.work.verb { from.span.len } else { 0 };
        let at = slot.due.max(now + time_on_wire(len));
        // A bind is tried on a loopback link while the clock stands still.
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
        let mut done = true;
        match work.verb {
            Verb::Bind { .. } if !process.abilities.binds => {
                return self.fail(end, Some("memory bind operation error"));
            }
            Verb::Bind { window, region, span, key } => {
                process.memory.bind(end.link, window, region, span, key);
            }
            Verb::Invalidate { window, key, .. } => {
                let reach = process.memory.invalidate(end.link, window, key);
                self.queue_pair(end).slot(sequence).reach = reach;
            }
            Verb::Send { from, inline } => {
                let Some(peer) = self.reach_peer(end, sequence, Action::Transmit(end)) else {
                    return;
                };
                let mut span = from.span;
                if inline {
                    span = Span::new(self.queue_pair(end).inline_copy(sequence).as_ptr(), span.len);
                }
                self.receive(peer, span);
                if work.signalled && peer != end {
                    let at = self.now + self.delay(2_000);
                    self.schedule(at, Action::Acknowledge(end, sequence));
                    done = false;
                }
            }
            Verb::Read { into, address, key } => {
                let Some(peer) = self.reach_peer(end, sequence, Action::Transmit(end)) else {
                    return;
                };
                self.readable(peer, address, into.span.len, key);
                let at = self.now + self.delay(3_000) + time_on_wire(into.span.len);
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
        let unanswered = (queue.completed..queue.started).find_map(|sequence| {
            let slot = queue.slot(sequence);
            let Verb::Read { into, address, key } = slot.work.verb else { return None };
            (!slot.done).then_some((sequence, into.span, address, key))
        });
        let (sequence, into, address, key) = unanswered.expect("each read has one answer");
        let Some(peer) = self.reach_peer(end, sequence, Action::Answer(end)) else { return };
        let from = self.readable(peer, address, into.len, key);
        // SAFETY: the source is still exposed, and the read that names the target is unfinished.
        unsafe { copy(from, into) };
        self.finish(end, sequence);
    }

    fn readable(&mut self, owner: End, address: u64, len: usize, key: u32) -> Span {
        let (span, nic) = (Span { start: address as usize, len }, self.link(owner).nic);
        self.processes[owner.process].memory.check_remote_read(nic, owner.link, span, key);
        span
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
        if self.working(peer).is_some()
            && self.link(peer).stage == Stage::Ready
            && self.has_path(self.processes[end.process].host, self.processes[peer.process].host)
        {
            return Some(peer);
        }
        let slot = self.queue_pair(end).slot(sequence);
        slot.retries += 1;
        if slot.retries > RETRIES {
            self.fail(end, Some("transport retry counter exceeded"));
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
