//! Queue pairs and completion queues: posting, completing in order, flushing and polling.
//!
//! A work request keeps its slot, its region and its memory until the owner has polled its
//! completion or a later one, since the owner cannot know any sooner that it has finished.

use std::collections::VecDeque;
use std::ptr;

use nix::errno::Errno;
use verbline::testing::internals::device::LinkId;
use verbline::testing::internals::device::adapter::{
    Access, Completion, CqId, NicId, POLL_BATCH, QueueSizes, RegionId, Segment, Verb, Wake, Work,
};
use verbline::testing::internals::{Span, Time};

use super::connection::{Role, Stage};
use super::fabric::{End, Fabric, ProcessId};
use super::loans::ReachId;
use super::memory::Memory;
use super::wire::Unplaced;

const FLUSHED: &str = "Work Request Flushed Error";
const WRITABLE: &[Access] = &[Access::Local, Access::Bindable, Access::RemoteWrite];
const READABLE: &[Access] =
    &[Access::LocalRead, Access::Local, Access::Bindable, Access::RemoteRead, Access::RemoteWrite];

pub(super) struct Cq {
    pub nic: NicId,
    pub capacity: u32,
    pub armed: Option<Wake>,
    pub entries: VecDeque<Entry>,
}

pub(super) struct Entry {
    completion: Completion,
    link: LinkId,
    frees: Frees,
}

/// What the owner knows to be free once it has polled an entry.
#[derive(Clone, Copy)]
enum Frees {
    Receive,
    /// The work requests up to this sequence number.
    Work(u64),
    /// It has overtaken a read, whose entry will speak for both.
    Nothing,
}

pub(super) struct Slot {
    /// A solicited send is kept as a plain one, with this mark.
    pub work: Work,
    pub solicited: bool,
    /// When it reaches the peer, if nothing ahead of it is slower.
    pub due: Time,
    pub done: bool,
    /// Whether its completion has overtaken a read's.
    is_early: bool,
    /// Its retries, and when the next counts. The reads behind it are sent again with it.
    pub retries: u8,
    pub next_retry: Time,
    /// What an atomic found, until its answer arrives.
    pub found: u64,
    pub reach: Option<ReachId>,
    region: Option<RegionId>,
}

pub(super) struct Receive {
    id: u64,
    pub span: Span,
    region: RegionId,
}

/// Work requests are numbered as they are posted: `retired <= completed <= started <= posted()`.
pub(super) struct QueuePair {
    pub cq: CqId,
    sizes: QueueSizes,
    slots: VecDeque<Slot>,
    retired: u64,
    pub completed: u64,
    pub started: u64,
    /// The copies of the inline sends and writes that have not left, end to end.
    pub inline: VecDeque<u8>,
    reads: u8,
    pub receives: VecDeque<Receive>,
    /// Posted receives, and those whose completion has not been polled.
    receive_slots: u32,
    /// The peer's writes that have completed there and not arrived here.
    pub unplaced: VecDeque<Unplaced>,
    pub has_received: bool,
    pub failed: bool,
}

/// A queue has room for a `few` until it needs more, and then for the `most` that it can hold. So
/// a million quiet links fit in memory, and a busy one soon stops allocating.
fn make_room<T>(queue: &mut VecDeque<T>, more: usize, few: usize, most: u32) {
    let needed = queue.len() + more;
    if needed > queue.capacity() {
        queue.reserve_exact(if needed <= few { few } else { most as usize } - queue.len());
    }
}

impl QueuePair {
    /// A send slot has room for a bind's 192 bytes and the inline data, and a receive's for one segment.
    pub fn memory(&self) -> usize {
        let QueueSizes { sends, receives, inline } = self.sizes;
        let slot = (192 + (4 + inline).next_multiple_of(16)).next_multiple_of(64);
        let bytes = (sends * slot).next_power_of_two() + 16 * receives.next_power_of_two();
        (bytes as usize).next_multiple_of(4096)
    }

    pub fn posted(&self) -> u64 {
        self.retired + self.slots.len() as u64
    }

    pub fn slot(&mut self, sequence: u64) -> &mut Slot {
        &mut self.slots[(sequence - self.retired) as usize]
    }

    fn retire_before(&mut self, sequence: u64, memory: &mut Memory) {
        for slot in self.slots.drain(..(sequence - self.retired) as usize) {
            self.reads -=
                u8::from(matches!(slot.work.verb, Verb::Read { .. } | Verb::Atomic { .. }));
            memory.loans.end_reach(slot.reach);
            slot.region.into_iter().for_each(|region| memory.release(region));
        }
        self.retired = sequence;
    }

    pub fn destroy(mut self, memory: &mut Memory) {
        self.retire_before(self.posted(), memory);
        self.receives.iter().for_each(|receive| memory.release(receive.region));
    }
}

impl Fabric {
    pub(super) fn queue_pair(&mut self, end: End) -> &mut QueuePair {
        self.link(end).queue_pair.as_mut().expect("a link has no queue pair")
    }

    pub(super) fn create_queue_pair(
        &mut self,
        end: End,
        cq: CqId,
        mut sizes: QueueSizes,
    ) -> Result<u32, Errno> {
        let process = &self.processes[end.process];
        let (abilities, nic) = (process.abilities, process.cqs[cq].nic);
        let link = self.link(end);
        assert!(link.queue_pair.is_none(), "a link gets a second queue pair");
        assert!(!matches!(link.stage, Stage::Resolving(_)), "a queue pair comes before its route");
        assert!(link.nic == nic, "a queue pair uses the completion queue of another adapter");
        if sizes.sends.max(sizes.receives) > abilities.max_queue_depth {
            return Err(Errno::EINVAL);
        }
        sizes.inline = sizes.inline.min(abilities.max_inline);
        link.queue_pair = Some(QueuePair {
            cq,
            sizes,
            slots: VecDeque::new(),
            retired: 0,
            completed: 0,
            started: 0,
            inline: VecDeque::new(),
            reads: 0,
            receives: VecDeque::new(),
            receive_slots: 0,
            unplaced: VecDeque::new(),
            has_received: false,
            failed: false,
        });
        Ok(sizes.inline)
    }

    /// # Safety
    /// As for [`Adapter::post`](verbline::testing::internals::device::adapter::Adapter::post).
    pub(super) unsafe fn post(&mut self, end: End, mut work: Work) {
        let mut solicited = false;
        if let Verb::SolicitedSend { from, inline } = work.verb {
            (work.verb, solicited) = (Verb::Send { from, inline }, true);
        }
        let due = self.due(end, work.verb);
        self.only_probing = matches!(work.verb, Verb::Probe { .. });
        let process = &mut self.processes[end.process];
        let (abilities, memory) = (process.abilities, &mut process.memory);
        let link = process.links.get_mut(end.link).expect("a post to a destroyed link");
        assert!(link.stage == Stage::Ready, "work is posted before the link is established");
        let queue = link.queue_pair.as_mut().expect("a link has no queue pair");
        assert!(queue.slots.len() < queue.sizes.sends as usize, "the send queue is full");
        if let Verb::Send { from: segment, .. }
        | Verb::Write { from: segment, .. }
        | Verb::Read { into: segment, .. } = work.verb
        {
            assert!(segment.span.len <= abilities.max_transfer, "a transfer is above the largest");
            let first = link.role == Role::Listener && !queue.has_received && !queue.failed;
            assert!(!(abilities.iwarp && first), "the listener sends first on iWARP");
        }
        let (region, reach) = match work.verb {
            Verb::Send { from: Segment { span, .. }, inline: true }
            | Verb::Write { from: Segment { span, .. }, inline: true, .. } => {
                let QueueSizes { sends, inline, .. } = queue.sizes;
                assert!(span.len <= inline as usize, "an inline send is above the granted size");
                make_room(&mut queue.inline, span.len, 128, sends * inline);
                let from = ptr::with_exposed_provenance::<u8>(span.start);
                // SAFETY: the caller keeps the span valid during the call.
                queue.inline.extend(unsafe { std::slice::from_raw_parts(from, span.len) });
                (None, None)
            }
            Verb::Send { from, inline: false } => {
                (Some(memory.check_local(link.nic, from, READABLE)), Some((from.span, "a send")))
            }
            Verb::Write { from, inline: false, .. } => {
                (Some(memory.check_local(link.nic, from, READABLE)), Some((from.span, "a write")))
            }
            Verb::Read { into, address, .. } | Verb::Atomic { into, address, .. } => {
                if matches!(work.verb, Verb::Atomic { .. }) {
                    assert!(abilities.atomics, "the adapter has no atomics");
                    let whole = into.span.len == 8 && address.is_multiple_of(8);
                    assert!(whole, "an atomic is not on one aligned word");
                }
                assert!(queue.reads < link.reads, "more reads are in flight than agreed");
                queue.reads += 1;
                let rights = if abilities.iwarp { &[Access::RemoteWrite] } else { WRITABLE };
                (Some(memory.check_local(link.nic, into, rights)), Some((into.span, "a read")))
            }
            Verb::Bind { region, span, .. } => {
                memory.check_region(link.nic, region, span, &[Access::Bindable]);
                let lent = link.role == Role::Loopback || memory.loans.covers(span);
                assert!(lent, "a window exposes memory that is not on loan");
                (Some(region), Some((span, "a bind")))
            }
            Verb::Invalidate { region, .. } => (Some(region), None),
            Verb::SolicitedSend { .. } => unreachable!("it was made a plain one"),
            Verb::Probe { read } => {
                assert!(read || !abilities.iwarp, "a write proves nothing on iWARP");
                assert!(!read || queue.reads < link.reads, "more reads are in flight than agreed");
                (None, None)
            }
        };
        region.into_iter().for_each(|region| memory.hold(region));
        let reach = reach.map(|(span, through)| memory.loans.reach(span, through));
        let idle = queue.started == queue.posted();
        make_room(&mut queue.slots, 1, 4, queue.sizes.sends);
        queue.slots.push_back(Slot {
            work,
            solicited,
            due,
            done: false,
            is_early: false,
            retries: 0,
            next_retry: due,
            found: 0,
            reach,
            region,
        });
        if queue.failed {
            self.fail(end, None);
        } else if idle {
            self.start_next(end);
        }
    }

    pub(super) fn post_receive(&mut self, end: End, id: u64, segment: Segment) {
        let nic = self.link(end).nic;
        let memory = &mut self.processes[end.process].memory;
        let region = memory.check_local(nic, segment, WRITABLE);
        memory.hold(region);
        let queue = self.queue_pair(end);
        assert!(queue.receive_slots < queue.sizes.receives, "the receive queue is full");
        queue.receive_slots += 1;
        make_room(&mut queue.receives, 1, 4, queue.sizes.receives);
        queue.receives.push_back(Receive { id, span: segment.span, region });
        if queue.failed {
            self.fail(end, None);
        }
    }

    /// Marks work as done, and completes all that is no longer behind unfinished work.
    pub(super) fn finish(&mut self, end: End, sequence: u64) {
        let Some(queue) = self.working(end) else { return };
        queue.slot(sequence).done = true;
        if self.processes[end.process].abilities.iwarp {
            self.overtake_reads(end, sequence);
        }
        loop {
            let queue = self.queue_pair(end);
            let sequence = queue.completed;
            if sequence == queue.posted() || !queue.slot(sequence).done {
                return;
            }
            queue.completed += 1;
            let cq = queue.cq;
            let Slot { work: Work { id, signalled, .. }, is_early, .. } = *queue.slot(sequence);
            if is_early {
                let read = self.processes[end.process].cqs[cq].entries.back_mut();
                read.expect("a read has just completed").frees = Frees::Work(sequence);
            } else if signalled {
                self.complete(end, Frees::Work(sequence), Completion { id, outcome: Ok(0) });
            }
        }
    }

    /// Soft iWARP completes a send or a write once it has left, whatever reads are ahead of it.
    fn overtake_reads(&mut self, end: End, sequence: u64) {
        let is_read =
            |slot: &Slot| matches!(slot.work.verb, Verb::Read { .. } | Verb::Probe { .. });
        let queue = self.queue_pair(end);
        let only_reads_are_ahead = (queue.completed..sequence).all(|earlier| {
            let slot = queue.slot(earlier);
            is_read(slot) || slot.is_early || !slot.work.signalled
        });
        let is_behind = queue.completed < sequence;
        let slot = queue.slot(sequence);
        if is_behind && only_reads_are_ahead && slot.work.signalled && !is_read(slot) {
            slot.is_early = true;
            let id = slot.work.id;
            self.complete(end, Frees::Nothing, Completion { id, outcome: Ok(0) });
        }
    }

    pub(super) fn finish_receive(&mut self, end: End, outcome: Result<u32, &'static str>) {
        let Receive { id, region, .. } = self.queue_pair(end).receives.pop_front().expect("posted");
        self.processes[end.process].memory.release(region);
        self.complete(end, Frees::Receive, Completion { id, outcome });
    }

    /// Fails the queue pair and flushes all its work, signalled or not. The oldest gets `cause`.
    pub(super) fn fail(&mut self, end: End, mut cause: Option<&'static str>) {
        let Some(queue) = self.link(end).queue_pair.as_mut() else { return };
        let (unfinished, receives) = (queue.completed..queue.posted(), queue.receives.len());
        (queue.failed, queue.completed, queue.started) = (true, unfinished.end, unfinished.end);
        queue.inline.clear();
        for sequence in unfinished {
            let Slot { work: Work { id, .. }, is_early, .. } = *self.queue_pair(end).slot(sequence);
            if !is_early {
                let outcome = Err(cause.take().unwrap_or(FLUSHED));
                self.complete(end, Frees::Work(sequence), Completion { id, outcome });
            }
        }
        (0..receives).for_each(|_| self.finish_receive(end, Err(FLUSHED)));
    }

    /// The link's queue pair, unless it has failed or is gone.
    pub(super) fn working(&mut self, end: End) -> Option<&mut QueuePair> {
        self.find(end)?.queue_pair.as_mut().filter(|queue| !queue.failed)
    }

    fn complete(&mut self, end: End, frees: Frees, completion: Completion) {
        let cq = self.queue_pair(end).cq;
        let cq = &mut self.processes[end.process].cqs[cq];
        assert!(cq.entries.len() < cq.capacity as usize, "the completion queue is full");
        cq.entries.push_back(Entry { completion, link: end.link, frees });
        self.notify(end, if completion.outcome.is_err() { Wake::Solicited } else { Wake::Any });
    }

    /// Wakes the owner of the link's completion queue, if that is armed for `least` or more.
    pub(super) fn notify(&mut self, end: End, least: Wake) {
        let cq = self.queue_pair(end).cq;
        if self.processes[end.process].cqs[cq].armed.take_if(|wake| *wake >= least).is_some() {
            self.wake(end.process);
        }
    }

    pub(super) fn poll(&mut self, process: ProcessId, cq: CqId, into: &mut Vec<Completion>) {
        let process = &mut self.processes[process];
        let entries = &mut process.cqs[cq].entries;
        for entry in entries.drain(..entries.len().min(POLL_BATCH)) {
            into.push(entry.completion);
            let queue = process.links.get_mut(entry.link).and_then(|link| link.queue_pair.as_mut());
            match (queue, entry.frees) {
                (Some(queue), Frees::Work(sequence)) => {
                    queue.retire_before(sequence + 1, &mut process.memory)
                }
                (Some(queue), Frees::Receive) => queue.receive_slots -= 1,
                (None, _) | (_, Frees::Nothing) => {}
            }
        }
    }
}
