//! What verbs and the simulator have in common: adapters at the level of queue pairs and regions.
//!
//! An implementation keeps no accounts. Counting slots and choosing windows happen above it, where
//! the simulator tests them.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use slotmap::new_key_type;

use crate::device::{LinkId, Loss, PrivateData};
use crate::error::DeviceError;
use crate::memory::Span;
use crate::message::Atomic;
use crate::time::Time;

new_key_type! {
    pub struct CqId;
    pub struct RegionId;
    pub struct WindowId;
}

/// One of the host's adapters, numbered from zero.
pub type NicId = usize;

/// An IP address of this host, and the port that it is on.
#[derive(Clone, Copy, Debug)]
pub struct LocalAddress {
    pub ip: IpAddr,
    /// The bits of it that name its subnet.
    pub prefix: u32,
    pub nic: NicId,
    pub is_active: bool,
    /// In Mb/s.
    pub rate: u32,
    /// Whether this process may run on the adapter's NUMA node.
    pub is_near: bool,
}

/// The reads in flight that a peer allows.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadDepth {
    /// By the connection event. irdma and erdma leave it at 0 on iWARP.
    pub reported: u8,
    /// By the peer, in a byte behind the private data. Only iWARP has room for that.
    pub stated: Option<u8>,
}

impl ReadDepth {
    pub fn get(self) -> u8 {
        self.stated.unwrap_or(self.reported)
    }
}

/// What an adapter reports about itself.
#[derive(Clone, Debug)]
pub struct Limits {
    pub name: String,
    pub max_queue_depth: u32,
    pub max_cq_entries: u32,
    /// The longest single read.
    pub max_transfer: usize,
    /// Reads in flight on one queue pair, in each direction.
    pub max_reads: u8,
    /// The kinds of window that it claims. Only a real bind shows whether they work.
    pub windows: Vec<WindowKind>,
    pub max_windows: usize,
    /// iWARP places a read's answer as it would a write.
    pub read_needs_remote_write: bool,
    /// On iWARP a write completes before it has arrived.
    pub write_completion_means_placed: bool,
    /// Whether it has 64-bit atomics, and can be connected to itself to use them on its own memory.
    pub atomics: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    /// Open to every queue pair. Invalidated by a bind of length zero.
    Type1,
    /// Open to the queue pair that bound it.
    Type2,
}

/// What a region allows besides local reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing. Read-only memory is accepted.
    LocalRead,
    /// Local writes.
    Local,
    /// Local writes, and binding windows. Read-only memory is refused with `EFAULT`.
    Bindable,
    /// Remote reads only. Read-only memory is accepted.
    RemoteRead,
    /// Local and remote writes.
    RemoteWrite,
    /// For one-sided operations: remote reads, and if asked remote writes and atomics. It stays
    /// until its owner revokes it, whatever peers are doing.
    Shared { write: bool, atomic: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub id: RegionId,
    pub local_key: u32,
    pub remote_key: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueSizes {
    pub sends: u32,
    pub receives: u32,
    /// The inline size wished for. Less may be granted.
    pub inline: u32,
}

/// Registered memory that one work request reads or writes.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub span: Span,
    pub local_key: u32,
}

/// A request for the send queue.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub id: u64,
    pub signalled: bool,
    pub verb: Verb,
}

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    /// An inline send is copied during the post; any other is read until it completes.
    Send {
        from: Segment,
        inline: bool,
    },
    /// A send whose receive also wakes a peer that is armed for [`Wake::Solicited`].
    SolicitedSend {
        from: Segment,
        inline: bool,
    },
    Read {
        into: Segment,
        address: u64,
        key: u32,
    },
    Write {
        from: Segment,
        inline: bool,
        address: u64,
        key: u32,
    },
    /// Puts the word's earlier value in the 8 bytes of `into`. It counts as a read in flight.
    Atomic {
        into: Segment,
        address: u64,
        key: u32,
        atomic: Atomic,
    },
    /// A write, or a read, of nothing. It opens no memory.
    Probe {
        read: bool,
    },
    /// Opens `span` for remote reads, and if asked for writes. `key` is [`next_key`] of the window's present key.
    Bind {
        window: WindowId,
        region: RegionId,
        span: Span,
        key: u32,
        write: bool,
    },
    /// Closes a window bound with `key`. A type 1 window's key moves on to [`next_key`].
    Invalidate {
        window: WindowId,
        region: RegionId,
        key: u32,
    },
}

/// The key of a window's next bind: its low 8 bits count up.
pub fn next_key(key: u32) -> u32 {
    key & !0xff | key.wrapping_add(1) & 0xff
}

/// A completion. After a failure only `id` is valid.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub id: u64,
    /// The length of a received frame, or the adapter's words for the failure.
    pub outcome: Result<u32, &'static str>,
}

/// Which completions end a sleep. Each kind includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wake {
    /// The receive of a [`Verb::SolicitedSend`], or a failure.
    Solicited,
    Any,
}

/// The failure of work that the peer's adapter refused.
pub const ACCESS_REFUSED: &str = "remote access error";
/// How the failure of work begins that the peer's adapter never answered.
pub const UNANSWERED: &str = "transport retry counter exceeded";

/// News from the connection manager, or from an adapter itself.
#[derive(Debug)]
pub enum CmEvent {
    /// The route is known: create the queue pair and connect.
    Resolved { link: LinkId, nic: NicId },
    /// Someone asks to connect and allows `reads` in flight. Accept or destroy the link.
    Request { link: LinkId, nic: NicId, private_data: PrivateData, reads: ReadDepth },
    /// Comes on both sides, with the listener's private data and `reads` valid on the connector's.
    /// On the listener's, a receive may complete first.
    Established { link: LinkId, private_data: PrivateData, reads: ReadDepth },
    /// Our request was refused with these words. It is the link's last event.
    Rejected { link: LinkId, private_data: PrivateData },
    /// Completions from before the loss may still be in the queue.
    Lost { link: LinkId, loss: Loss },
}

/// The adapters of one host and their connection manager.
///
/// The owner destroys every link, window, region and completion queue before dropping this.
pub trait Adapter: Send {
    /// A descriptor that is readable when [`Adapter::next_event`] has something to consume.
    fn wake_fd(&self) -> Option<Result<OwnedFd, DeviceError>>;
    fn now(&self) -> Time;

    /// The adapters that may be used and have an address.
    fn nics(&self) -> Vec<NicId>;
    /// Readies an adapter for the calls below. Called at most once with success.
    fn open(&mut self, nic: NicId) -> Result<Limits, DeviceError>;
    /// Whether the processor does its work, so that its port's rate says nothing of its speed.
    fn is_software(&self, nic: NicId) -> bool;
    /// Whether a retransmission runs the binds behind it a second time, and fails on them.
    fn repeats_binds(&self, _: NicId) -> bool {
        false
    }
    /// Whether registering marks pages `MADV_DONTFORK`, or `None` if that cannot be tried now.
    fn hides_pinned_pages(&mut self, _: NicId) -> Option<bool> {
        Some(false)
    }
    /// Has an untouched mapping of ours take its pages from the memory nearest to the adapter.
    fn place(&self, _: NicId, _mapping: Span) {}
    /// Whether a read may complete with success before all its bytes have come.
    fn cuts_reads_short(&self, _: NicId) -> bool {
        false
    }
    /// The bytes that this process may pin, if that is limited.
    fn locked_memory_limit(&self) -> Option<usize>;

    /// The addresses of the adapters that may be used.
    fn addresses(&self) -> Vec<LocalAddress>;
    /// The address of ours that the routing table would send from.
    fn source_for(&self, _to: IpAddr) -> Option<IpAddr> {
        None
    }
    /// Takes one of an adapter's numbered seats for good, unless another endpoint of this host has it.
    fn take_seat(&mut self, nic: NicId, seat: usize) -> bool;

    /// Listens in one more family of addresses, and returns the port. An unspecified IP address
    /// means all of its family, and port 0 any free port.
    fn listen(&mut self, on: SocketAddr) -> Result<u16, DeviceError>;
    fn stop_listening(&mut self);
    /// Starts a link, from that address of ours or the route's. [`CmEvent::Resolved`] or
    /// [`CmEvent::Lost`] follows.
    fn resolve(&mut self, to: SocketAddr, from: Option<IpAddr>) -> Result<LinkId, Loss>;
    /// Creates the link's queue pair and returns the inline size granted.
    fn create_queue_pair(
        &mut self,
        link: LinkId,
        cq: CqId,
        sizes: QueueSizes,
    ) -> Result<u32, Errno>;
    fn connect(&mut self, link: LinkId, private_data: &PrivateData, reads: u8)
    -> Result<(), Errno>;
    fn accept(&mut self, link: LinkId, private_data: &PrivateData, reads: u8) -> Result<(), Errno>;
    /// Refuses a request in words, with no queue pair. Destroy the link afterwards.
    fn reject(&mut self, link: LinkId, private_data: &PrivateData);
    /// Makes a link whose queue pair is ready and connected to itself, for trying a window or for
    /// atomics on our own memory.
    fn loopback(&mut self, nic: NicId, cq: CqId, sizes: QueueSizes) -> Result<LinkId, Errno>;
    /// Fails the link's queue pair, if it has one: its work is flushed and no more is started.
    fn halt(&mut self, link: LinkId);
    /// Refuses or disconnects the link and frees it. Its type 2 windows must be gone.
    /// Afterwards its work touches no memory and it has no more events, but completions that were
    /// already queued remain.
    fn destroy_link(&mut self, link: LinkId);
    /// The next event, without blocking. Also consumes the wake-ups from [`Adapter::arm`].
    fn next_event(&mut self) -> Option<CmEvent>;
    /// Whether a port has gone down or come up since the last call.
    fn ports_changed(&mut self) -> bool {
        false
    }
    /// Whether the link's port is down.
    fn is_cut_off(&self, _link: LinkId) -> bool {
        false
    }
    /// The address at the link's other end. It stays known after a failure.
    fn peer_ip(&self, link: LinkId) -> Option<IpAddr>;
    /// What is wrong on this host that would make the link's work fail, if anything is.
    fn explain(&mut self, _link: LinkId) -> Option<Loss> {
        None
    }

    fn create_cq(&mut self, nic: NicId, entries: u32) -> Result<CqId, Errno>;
    fn destroy_cq(&mut self, cq: CqId);
    /// Appends at most [`POLL_BATCH`] completions.
    fn poll(&mut self, cq: CqId, into: &mut Vec<Completion>);
    /// Asks for one wake-up at the next such completion added to `cq`. Returns false if that, or
    /// more, was asked already.
    fn arm(&mut self, cq: CqId, wake: Wake) -> bool;

    /// Pins `span`. `ENOMEM` means that the locked-memory limit is reached.
    ///
    /// # Safety
    /// With remote access, `span` stays valid for that access until it is deregistered.
    unsafe fn register(&mut self, nic: NicId, span: Span, access: Access) -> Result<Region, Errno>;
    /// No window may be bound to the region, and no unfinished work may name it.
    fn deregister(&mut self, region: RegionId);
    /// Returns an unbound window and its present key.
    fn create_window(&mut self, nic: NicId, kind: WindowKind) -> Result<(WindowId, u32), Errno>;
    /// Also ends a bind.
    fn destroy_window(&mut self, window: WindowId);

    /// Posts `work` as one chain. After an error any part of it may have been posted.
    ///
    /// # Safety
    /// The memory that `work` names stays valid until that work, or later work on the link,
    /// completes, or the link is destroyed. A bound span stays valid for its access until its window is
    /// invalidated or destroyed.
    unsafe fn post(&mut self, link: LinkId, work: &[Work]) -> Result<(), Errno>;
    /// Posts receives as one chain, each with the id of its completion.
    ///
    /// # Safety
    /// Nobody touches a segment until its receive completes or the link is destroyed.
    unsafe fn post_receives(
        &mut self,
        link: LinkId,
        receives: &[(u64, Segment)],
    ) -> Result<(), Errno>;

    /// The caller's `span` is about to be pinned for a transfer, or has been given back after one.
    fn on_loan(&mut self, _span: Span, _is_lent: bool) {}
}

pub type Driver = Box<dyn Adapter>;

/// Completions taken by one poll.
pub const POLL_BATCH: usize = 32;
