//! The virtual clock, and the agenda of what happens next.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use slotmap::{SlotMap, new_key_type};
use verbline::testing::internals::device::LinkId;
use verbline::testing::internals::device::adapter::NicId;
use verbline::testing::internals::{Span, Time};

use super::connection::{Letter, Link};
use super::host::{Host, Machine, Process};
use super::timing::LinkModel;

new_key_type! {
    /// The owner of one [`SimAdapter`](super::SimAdapter).
    pub(crate) struct ProcessId;
}

/// One side of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct End {
    pub process: ProcessId,
    pub link: LinkId,
}

pub(super) type Path = [(Host, NicId); 2];

pub(super) enum Action {
    /// A connection manager's message arrives.
    Deliver(Box<Letter>),
    /// The link's next work request reaches the peer, or takes effect locally.
    Transmit(End),
    /// The data of the link's oldest unanswered read or atomic moves.
    Answer(End),
    /// The oldest of the iWARP writes that are on their way to this end is placed.
    Place(End),
    /// The acknowledgement of the send or write with this sequence number arrives.
    Acknowledge(End, u64),
}

struct Entry {
    /// The time, then the order of scheduling.
    key: Reverse<(Time, u64)>,
    action: Action,
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.cmp(&other.key)
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Entry {}

/// What one step did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stepped {
    /// Something happened on the fabric.
    Fabric,
    /// This process's service is due. The caller runs it, with the fabric unlocked.
    Service(ProcessId),
    /// Nothing was due.
    Nothing,
}

pub(crate) struct Fabric {
    pub now: Time,
    pub random: fastrand::Rng,
    /// Memory that cannot be registered for writing.
    pub read_only: Vec<Span>,
    /// Whether the last work posted was a probe. Those go on for ever, and are no sign of progress.
    pub only_probing: bool,
    /// Whether adapters retry for ever, as one on TCP all but does.
    pub never_gives_up: bool,
    pub largest_packet: Option<usize>,
    /// Whether a read through a key that opens nothing is refused, as on hardware, or is a bug.
    pub expects_trespass: bool,
    pub model: Option<LinkModel>,
    pub(super) machines: Vec<Machine>,
    pub(super) processes: SlotMap<ProcessId, Process>,
    pub(super) wakes: BTreeSet<(Time, ProcessId)>,
    /// Keys are unique across the fabric, so one that reaches the wrong process opens nothing.
    pub(super) keys_issued: u32,
    agenda: BinaryHeap<Entry>,
    scheduled: u64,
    partitions: BTreeSet<(Host, Host)>,
}

#[derive(Clone)]
pub(crate) struct SharedFabric(Arc<Mutex<Fabric>>);

impl SharedFabric {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Fabric {
            now: Time(1_000_000_000),
            random: fastrand::Rng::with_seed(seed),
            read_only: Vec::new(),
            only_probing: false,
            never_gives_up: false,
            largest_packet: None,
            expects_trespass: false,
            model: None,
            machines: Vec::new(),
            processes: SlotMap::with_key(),
            wakes: BTreeSet::new(),
            keys_issued: 0,
            agenda: BinaryHeap::with_capacity(1024),
            scheduled: 0,
            partitions: BTreeSet::new(),
        })))
    }

    /// A failed check poisons the lock, and the endpoints must still be dropped.
    pub fn lock(&self) -> MutexGuard<'_, Fabric> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Fabric {
    /// Does the next thing that is due by `until`. If there is none, the clock moves to `until`.
    pub fn step(&mut self, until: Option<Time>) -> Stepped {
        let action_at = self.agenda.peek().map_or(Time::NEVER, |entry| entry.key.0.0);
        let wake = self.wakes.first().copied().filter(|&(at, _)| at < action_at);
        let at = wake.map_or(action_at, |(at, _)| at);
        if at == Time::NEVER || until.is_some_and(|until| until < at) {
            self.now =
                self.now.max(until.filter(|&until| until != Time::NEVER).unwrap_or(self.now));
            return Stepped::Nothing;
        }
        self.now = self.now.max(at);
        if let Some((_, process)) = wake {
            self.wakes.pop_first();
            self.processes[process].wake_at = Time::NEVER;
            return Stepped::Service(process);
        }
        match self.agenda.pop().expect("it was just seen").action {
            Action::Deliver(letter) => self.deliver(letter),
            Action::Transmit(end) => self.transmit(end),
            Action::Answer(end) => self.answer(end),
            Action::Place(end) => self.place_oldest(end),
            Action::Acknowledge(end, sequence) => self.finish(end, sequence),
        }
        Stepped::Fabric
    }

    pub(super) fn schedule(&mut self, at: Time, action: Action) {
        self.scheduled += 1;
        self.agenda.push(Entry { key: Reverse((at, self.scheduled)), action });
    }

    /// A delay of about `typical` nanoseconds. One in 32 is far longer, which is what reorders
    /// links against each other and completions against events.
    pub(super) fn delay(&mut self, typical: u64) -> Duration {
        let longest = if self.random.u8(..32) == 0 { 20 * typical } else { 2 * typical };
        Duration::from_nanos(self.random.u64(typical / 2..=longest))
    }

    /// Runs a process's service once a sleeping thread would have woken.
    pub fn wake(&mut self, process: ProcessId) {
        self.wake_at(process, self.now);
    }

    /// Runs a process's service a little after `due`, unless it runs sooner anyway.
    pub fn wake_at(&mut self, id: ProcessId, due: Time) {
        let at = due.max(self.now) + self.delay(10_000);
        if let Some(process) = self.processes.get_mut(id).filter(|process| at < process.wake_at) {
            self.wakes.remove(&(process.wake_at, id));
            self.wakes.insert((at, id));
            process.wake_at = at;
        }
    }

    pub fn set_partition(&mut self, a: Host, b: Host, cut: bool) {
        let pair = (a.min(b), a.max(b));
        if cut {
            self.partitions.insert(pair);
        } else {
            self.partitions.remove(&pair);
        }
    }

    /// The adapters at the two ends of a link, unless it has no other end.
    pub(super) fn path(&mut self, end: End) -> Option<Path> {
        let (here, link) = (self.processes[end.process].host, self.link(end));
        let (nic, (there, network)) = (link.nic, Host::at(link.peer_ip?)?);
        let ports = &self.machines.get(usize::from(there.0))?.ports;
        Some([(here, nic), (there, ports.iter().position(|port| port.network == network)?)])
    }

    /// Whether so many bytes get through.
    pub(super) fn passes(&self, path @ [(a, _), (b, _)]: Path, len: usize) -> bool {
        let is_open = |(host, nic): (Host, NicId)| {
            let Machine { down, cables, .. } = &self.machines[usize::from(host.0)];
            let largest = cables[nic].largest_packet.or(self.largest_packet);
            !down && !cables[nic].is_cut && largest.is_none_or(|largest| len <= largest)
        };
        path.into_iter().all(is_open) && !self.partitions.contains(&(a.min(b), a.max(b)))
    }

    /// The link, unless it has been destroyed.
    pub(super) fn find(&mut self, end: End) -> Option<&mut Link> {
        self.processes.get_mut(end.process)?.links.get_mut(end.link)
    }

    /// The link that a call names.
    pub(super) fn link(&mut self, end: End) -> &mut Link {
        self.find(end).expect("a link is used after it was destroyed")
    }
}
