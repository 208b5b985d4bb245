//! The traits through which the protocol reaches the outside world, and their back ends.
//!
//! A device carries frames that it never parses, and reads memory that a peer has exposed.

pub mod adapter;
pub(crate) mod rdma;

mod frame;
mod lease;
mod paths;
mod shm;
mod verbs;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use nix::sys::socket::SockaddrStorage;
use slotmap::{Key, new_key_type};

pub use self::frame::Frame;
pub(crate) use self::lease::Tenure;
pub(crate) use self::paths::{Listening, Paths};
use self::rdma::Bounce;
#[cfg(feature = "__testing")]
pub use self::shm::internals as shm_internals;
pub(crate) use self::shm::{RegionFile, Rights};
#[cfg(feature = "__testing")]
pub(crate) use self::verbs::hooks;
use crate::address::Address;
use crate::counters::Counters;
use crate::error::{AccessError, DeviceError};
use crate::key::{RailKeys, RemoteKey};
use crate::memory::{Loan, SharedMemory, View};
use crate::message::Atomic;
use crate::route::Route;
use crate::settings::{Settings, Transport};
use crate::tables::Id;
use crate::time::Time;

new_key_type! {
    /// One connection, from its first request to its release.
    pub struct LinkId;
    /// Memory that a peer may read.
    pub struct ExposureId;
    /// Memory that every peer may access.
    pub struct ShareId;
}

impl Id for LinkId {
    #[inline]
    fn place(self) -> usize {
        self.data().as_ffi() as u32 as usize
    }
}

/// The private data of a request or an accept. 56 bytes is what every transport carries.
pub type PrivateData = [u8; 56];

/// The largest packet of a fabric. Frames are filled to whole packets, as a byte more costs another.
pub const PACKET: usize = 4096;
/// What a frame's buffer holds beyond those, so that a message of whole pages has room for its headers.
pub const HEADROOM: usize = 64;
/// The buffer for a frame of one packet. No link's is smaller.
pub const FRAME_SIZE: usize = PACKET + HEADROOM;
/// The buffer for a frame to a peer on this host. It is filled to [`HEADROOM`] less, so that each
/// piece of a longer message carries two whole pages too.
pub const LOCAL_FRAME_SIZE: usize = 2 * PACKET + 2 * HEADROOM;

impl Settings {
    /// The steps in which a link's silence is measured.
    pub(crate) fn look_period(&self) -> Duration {
        (self.peer_timeout / 10).min(Duration::from_secs(1))
    }

    /// The most that a frame over verbs holds.
    pub(crate) fn buffer_size(&self) -> usize {
        self.frame_size + HEADROOM
    }

    /// The most that a credit lets any peer send.
    pub(crate) fn credit_size(&self) -> usize {
        self.buffer_size().max(if self.transport == Transport::Verbs {
            0
        } else {
            LOCAL_FRAME_SIZE
        })
    }
}

/// The longest read while small messages would wait for reads.
const SHORT_READ: usize = 64 << 10;

/// The receive buffers that a link starts with.
pub const FIRST_RECEIVES: u16 = 4;
/// The most that it can have, and so the most frames that a peer can owe an acknowledgement for.
pub const MOST_RECEIVES: u16 = 4096;
/// An acknowledgement counts a link's frames modulo this.
pub const COUNT_CYCLE: u16 = 1 << 14;

/// One way to try to reach a peer.
#[derive(Clone, Copy, Debug)]
pub enum TransportAddress {
    Shm(SocketAddr),
    Verbs(SocketAddr),
    /// Through the adapter that has this address of ours, whichever the route would take.
    VerbsFrom(SocketAddr, IpAddr),
}

pub type TransportAddresses = smallvec::SmallVec<[TransportAddress; 2]>;

impl TransportAddress {
    pub fn socket(self) -> SocketAddr {
        let (Self::Shm(socket) | Self::Verbs(socket) | Self::VerbsFrom(socket, _)) = self;
        socket
    }
}

/// One address at which an endpoint listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// Which of its host's adapters has it.
    pub rail: u8,
    /// In Mb/s.
    pub rate: u32,
    pub socket: SocketAddr,
}

fn socket_of(address: &SockaddrStorage) -> Option<SocketAddr> {
    (address.as_sockaddr_in().map(|&v4| v4.into()))
        .or_else(|| address.as_sockaddr_in6().map(|&v6| v6.into()))
}

fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    socket_of(address).map(|socket| socket.ip())
}

/// Why a link ended, or never began.
#[derive(Clone, Debug)]
pub enum Loss {
    /// The two endpoints have no transport in common.
    NoPath,
    /// No adapter has a route to the address.
    NoRoute,
    /// Nobody listens there.
    Vacant,
    /// The listener refused, or is too busy to take the request.
    Refused,
    /// The request got no answer.
    NoAnswer,
    Disconnected,
    /// The peer's adapter refused an access.
    AccessRefused,
    /// The peer wrote nonsense into shared memory.
    Corrupt,
    /// The peer takes frames and does not acknowledge them.
    Unacknowledged,
    /// Work failed, in the adapter's words.
    Work(&'static str),
    /// The fault is on this host.
    Local(DeviceError),
}

/// What a link leaves to the one that replaces it, besides its frames.
pub struct Remains {
    /// How long the peer's adapter has left work unanswered.
    pub silence: Duration,
    /// Where the peer was.
    pub peer_ip: Option<IpAddr>,
}

#[derive(Debug)]
pub enum Event {
    /// Someone asks to connect. Accept or close the link.
    Request { link: LinkId, rail: u8, private_data: PrivateData },
    /// Our request was accepted.
    Accepted { link: LinkId, private_data: PrivateData },
    /// Our request got an answer and no link: it was denied, or the two devices cannot work
    /// together. Close the link.
    Denied { link: LinkId, private_data: PrivateData },
    /// The frame sent with `confirm` is in the peer's memory.
    Confirmed { link: LinkId },
    /// A read or a write is done.
    Done { link: LinkId, token: u64 },
    /// The bytes of a fetch or an atomic's earlier value. Hand them to [`RemoteMemory::release`].
    Fetched { token: u64, address: u64, frame: Frame },
    /// The peer can now read that memory.
    Bound { link: LinkId, token: u64 },
    /// The peer can no longer read that memory.
    Revoked { link: LinkId, token: u64 },
    /// The link has room again after [`Busy::Link`].
    Room { link: LinkId },
    /// Comes after every frame that arrived. Close the link.
    Lost { link: LinkId, loss: Loss },
}

impl Event {
    pub fn link_mut(&mut self) -> &mut LinkId {
        match self {
            Self::Request { link, .. }
            | Self::Accepted { link, .. }
            | Self::Denied { link, .. }
            | Self::Confirmed { link }
            | Self::Done { link, .. }
            | Self::Fetched { frame: Frame { link, .. }, .. }
            | Self::Bound { link, .. }
            | Self::Revoked { link, .. }
            | Self::Room { link }
            | Self::Lost { link, .. } => link,
        }
    }
}

/// Which scarce thing has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Busy {
    /// The link's send queue, its reads in flight or its share of the send buffers. [`Event::Room`] or
    /// [`Event::Done`] will follow.
    Link,
    /// Something that all links share: send buffers, windows or pinned memory.
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// May use the queue slots and buffers that are kept back from data.
    Control,
    Data,
}

/// Bytes in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub len: usize,
    pub key: u32,
}

/// What a link can do.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Which of this host's adapters it is on.
    pub rail: u8,
    /// How far its buffers can be filled, which over verbs is whole packets.
    pub frame_size: usize,
    /// Credits that take no memory until they are used, and no pinned memory ever.
    pub free_credits: u16,
    /// `None` if exposing memory takes nothing scarce.
    pub limits: Option<ExposureLimits>,
    /// Whether puts and gets need no help from the peer's processor.
    pub one_sided: bool,
    /// Whether a read may land in a bounce buffer.
    pub fetches: bool,
    pub atomics: bool,
    /// Whether a write that is done is in the peer's memory.
    pub confirms_writes: bool,
}

/// How much memory may be exposed at once.
#[derive(Clone, Copy, Debug)]
pub struct ExposureLimits {
    pub windows: usize,
    pub pinned_bytes: usize,
}

/// Memory that is open to one-sided operations.
#[derive(Default)]
pub struct Share {
    pub id: ShareId,
    /// Its key on each rail.
    pub keys: RailKeys,
    /// Whether the adapter does its atomics. If so, nothing else may.
    pub atomics: bool,
}

/// Work on a peer's memory through the open frame's buffer.
#[derive(Clone, Copy, Debug)]
pub enum Bounced {
    Write,
    Fetch,
    Atomic(Atomic),
}

/// What this processor does to a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    Read,
    Write,
    /// One of 64 bits, which the owner may leave to its adapter.
    Atomic,
}

/// Making and ending links.
pub trait Connect {
    /// The ways to reach an endpoint, in the order to try them. There is at least one.
    fn addresses(&self, to: &Address) -> Result<TransportAddresses, Loss>;
    /// Starts to connect. Like `accept`, it first posts [`FIRST_RECEIVES`] buffers.
    fn connect(&mut self, to: TransportAddress, private_data: &PrivateData)
    -> Result<LinkId, Loss>;
    fn accept(&mut self, link: LinkId, private_data: &PrivateData) -> Result<(), Loss>;
    /// Answers a request and closes its link, so that the caller can reach nothing.
    fn deny(&mut self, link: LinkId, private_data: &PrivateData);
    /// Ends the link at once, and drops its loans. It has no more events.
    fn close(&mut self, link: LinkId);
    /// Ask before closing it. `None` for a link that ends only with its peer, and so keeps nothing.
    fn remains(&self, _link: LinkId) -> Option<Remains> {
        None
    }
    /// Copies of the last frames sent, from the first that the peer has not acknowledged.
    fn unacknowledged(&self, _link: LinkId) -> Vec<Vec<u8>> {
        Vec::new()
    }
    fn route(&self, link: LinkId) -> Option<Route>;
    fn capabilities(&self, link: LinkId) -> Capabilities;
    /// How far a new connection's frames are filled, if its peer has offered `theirs`.
    fn agree_on_frame_size(&self, link: LinkId, theirs: usize) -> usize {
        theirs.min(self.capabilities(link).frame_size)
    }
    /// Messages up to this long are cheaper to copy than to expose, whatever the default limit.
    fn least_eager_limit(&self, _link: LinkId) -> usize {
        0
    }
    /// The links that all connections may have besides those of their frames. 0 with one adapter.
    fn most_side_links(&self) -> usize {
        0
    }
    /// Where those can end, the best first.
    fn ports(&self) -> Vec<Port> {
        Vec::new()
    }
    /// The way to a peer's port from an adapter that we `may_use`, and that adapter.
    fn way_to(
        &self,
        _: SocketAddr,
        _may_use: &dyn Fn(u8) -> bool,
    ) -> Option<(TransportAddress, u8)> {
        None
    }
    /// Whether anything has completed on the link since the last call. If not, it is probed.
    fn take_pulse(&mut self, _link: LinkId) -> bool {
        true
    }
}

/// Frames on a link. What is sent is staged, and starts at [`Frames::flush`].
pub trait Frames {
    /// Lends a frame to fill. Only one is open at a time; opening another abandons it.
    fn open_frame(&mut self, link: LinkId, lane: Lane) -> Result<(), Busy>;
    fn frame(&mut self) -> &mut [u8];
    fn send_frame(&mut self, link: LinkId, len: usize, confirm: bool);
    fn flush(&mut self, link: LinkId);
    /// Opens, fills, sends and flushes a data frame of `len` bytes, or returns false.
    #[inline(always)]
    fn send_at_once(&mut self, link: LinkId, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let opened = self.open_frame(link, Lane::Data).is_ok();
        if opened {
            fill(&mut self.frame()[..len]);
            self.send_frame(link, len, false);
            self.flush(link);
        }
        opened
    }
    /// The frames sent so far need the peer's processor, even if its program is computing. On a
    /// device with one-sided operations, the last of them must still be staged.
    fn hurry(&mut self, _link: LinkId) {}

    /// Adds up to `count` receive buffers and returns how many. Like one that is reposted, each is
    /// in place before the link's next frame leaves.
    fn add_receives(&mut self, link: LinkId, count: u16) -> u16;
    /// The frame has `acknowledged` so many of the link's own, modulo [`COUNT_CYCLE`].
    fn repost(&mut self, frame: Frame, acknowledged: u16);
    fn retire(&mut self, frame: Frame, acknowledged: u16);
}

/// Work on the caller's memory and on a peer's. It is staged like frames.
///
/// The caller's memory comes only as a [`Loan`] or a [`SharedMemory`]. A device keeps that until no
/// adapter and no peer can reach the memory, and drops it before it raises the event that says so.
/// The defaults suit a device that has no one-sided operations.
pub trait RemoteMemory {
    /// Lets the peer read the memory, or a first part of it, once it has the open frame.
    fn expose(&mut self, link: LinkId, memory: Loan) -> Result<(ExposureId, Remote), Busy>;
    /// For an exposure just made that another link will announce. Returns false if the peer can read it
    /// already, and otherwise [`Event::Bound`] follows.
    fn confirm_bind(&mut self, _link: LinkId, _token: u64) -> bool {
        false
    }
    fn revoke(&mut self, link: LinkId, exposure: ExposureId, token: u64);
    /// Reads a first part of `from` and returns its length. While `small_messages` are passing, a
    /// read that holds up the poll should be short.
    fn read(
        &mut self,
        link: LinkId,
        into: Loan,
        from: Remote,
        token: u64,
        small_messages: bool,
    ) -> Result<usize, Busy>;
    /// Writes a first part of `from` to `to` and returns its length.
    fn write(&mut self, _: LinkId, _from: Loan, _to: Remote, _token: u64) -> Result<usize, Busy> {
        Err(Busy::Shared)
    }
    /// Uses up the open frame on a [`Remote`] that is no longer than a frame.
    fn bounce(&mut self, _: LinkId, _: Bounced, _: Remote, _token: u64) -> Result<(), Busy> {
        Err(Busy::Shared)
    }
    fn release(&mut self, _: Frame) {}
    /// Shows `work` the peer's memory that `key` opens, if this process can map that. The owner waits
    /// for it to revoke the key, so it should be brief.
    fn visit<T>(
        &mut self,
        _: LinkId,
        _key: &RemoteKey,
        _: Visit,
        _work: impl FnOnce(&View) -> Result<T, AccessError>,
    ) -> Option<Result<T, AccessError>> {
        None
    }
    /// Opens memory to every peer until [`RemoteMemory::unshare`]. That of a grant takes no atomics.
    fn share(&mut self, _: &SharedMemory, _is_grant: bool) -> Result<Share, DeviceError> {
        Ok(Share::default())
    }
    fn unshare(&mut self, _: ShareId) {}
    /// Has the adapter do an atomic on one of our shares, and waits for it.
    fn own_atomic(&mut self, _word: Remote, _: Atomic) -> Result<u64, DeviceError> {
        Err(DeviceError::NoDevice)
    }
}

/// All of those, and the loop that drives them.
pub trait Device: Connect + Frames + RemoteMemory {
    fn now(&self) -> Time;
    fn add_counters(&self, to: &mut Counters);
    /// Takes a batch of completions, with no system call, and says whether anything has happened.
    fn poll(&mut self) -> bool;
    /// Turns what the connection manager has to say into events.
    fn service(&mut self);
    /// Hands `take` the batch's frames, until an event must come first. It reposts or retires each,
    /// and so gets the `owner` in which `device` finds this device.
    fn each_frame<O>(
        owner: &mut O,
        device: impl Fn(&mut O) -> &mut Self,
        take: impl FnMut(&mut O, Frame),
    );
    /// Leaves the current link's further frames for the next poll, if that holds its sender back.
    fn shorten_batch(&mut self) {}
    /// If so, take the frames and then an event, until this is false.
    fn has_events(&self) -> bool;
    fn next_event(&mut self) -> Option<Event>;
    /// Asks for one wake-up at the next completion. Poll once more before sleeping.
    fn arm(&mut self);
    /// Asks for one wake-up at the next frame that a peer [hurries](Frames::hurry), and at no other.
    /// If this returns true it was not asked yet, so poll once more.
    fn arm_for_hurried(&mut self) -> bool {
        false
    }
}
