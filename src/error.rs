//! Errors, sorted by who is at fault: the caller, a peer, or this host's device.

use std::net::SocketAddr;
use std::time::Duration;

use crate::launcher_error::LauncherError;
use crate::peer::Name;
use crate::status::Status;

/// The result of a Verbline call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The text is one line that gives the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting has a value that it cannot take.
    #[error("{name} cannot be `{}`: use {expected}", Quoted(value))]
    #[non_exhaustive]
    Setting {
        /// The builder method or environment variable.
        name: Box<str>,
        /// What it was set to.
        value: Box<str>,
        /// What it can take.
        expected: Box<str>,
    },
    /// An argument is out of range. The text says which.
    #[error("{0}")]
    Argument(&'static str),
    /// A host name does not resolve.
    #[error(
        "cannot resolve `{}` ({reason}): check the name, or give the peer's IP address and port",
        Quoted(host)
    )]
    #[non_exhaustive]
    UnknownHost {
        /// The name as given.
        host: Box<str>,
        /// What the resolver said.
        reason: Box<str>,
    },
    /// The [`Peer`](crate::Peer) was removed, or belongs to another endpoint.
    #[error("this peer was removed or belongs to another endpoint: get a handle from `add_peer`")]
    UnknownPeer,
    /// The message was longer than the receive buffer, which holds its first bytes. That buffer may
    /// have been the one of an earlier receive, which was dropped.
    #[error("a message of {} bytes was cut to the {capacity} bytes of its receive buffer: use a larger one", status.len)]
    #[non_exhaustive]
    Truncated {
        /// The message, with its true length.
        status: Status,
        /// The bytes delivered.
        capacity: usize,
    },
    /// The message ended inside an element of a [`Typed`](crate::Typed) buffer, which holds all of it.
    #[error("a message of {} bytes ends inside an element of {element} bytes: send and receive the same type", status.len)]
    #[non_exhaustive]
    PartialElement {
        /// The message.
        status: Status,
        /// The element's size.
        element: usize,
    },
    /// The receive or the send was cancelled before it was matched.
    #[error("the operation was cancelled before it was matched")]
    Cancelled,
    /// The endpoint closed before the operation finished.
    #[error("the endpoint is closed: wait for requests before closing it")]
    Closed,
    /// A one-sided operation is not allowed, or its outcome is unknown. The connection lives on.
    #[error(transparent)]
    Access(#[from] AccessError),
    /// A peer cannot be reached, or has gone.
    #[error("peer{}{} {cause}", Labelled(" ", name), Labelled(" at ", address))]
    #[non_exhaustive]
    Peer {
        /// Its name, unless it never answered a lookup.
        name: Option<Name>,
        /// Where it listens, if it said.
        address: Option<Box<SocketAddr>>,
        /// What happened.
        cause: PeerError,
    },
    /// This host cannot do what was asked.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// The launcher of a [`Job`](crate::Job) cannot be used.
    #[error(transparent)]
    Launcher(#[from] LauncherError),
}

/// Why a one-sided operation has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AccessError {
    /// It reaches past the region's end.
    #[error(
        "{len} bytes at offset {offset} do not fit in a region of {size} bytes: check the offset and the length"
    )]
    #[non_exhaustive]
    OutOfRange {
        /// Where it starts.
        offset: usize,
        /// Its length.
        len: usize,
        /// The region's length.
        size: usize,
    },
    /// It would change a read-only region.
    #[error("the region is read-only: expose it with `Permission::ReadWrite` for puts and atomics")]
    ReadOnly,
    /// An atomic's word is not aligned to its size.
    #[error("an atomic needs a word whose address is a multiple of its size: align the offset")]
    Misaligned,
    /// The key is another endpoint's, or from before the peer restarted.
    #[error("the key was not made by this peer, or not by this run of it: get a current key")]
    ForeignKey,
    /// The key is that of a grant to another peer.
    #[error("the key is granted to another peer: ask the region's owner for a grant of your own")]
    NotGranted,
    /// The owner would borrow bytes that a peer may write, or write or grant bytes that are borrowed.
    #[error(
        "these bytes of the region are borrowed, or a peer may write them: first drop the part, or revoke the key or grant that allows writing"
    )]
    InUse,
    /// A peer on this host was writing these bytes when its grant was dropped, and has not finished.
    #[error(
        "a peer on this host is in the middle of a write to these bytes of the region: use others until it has finished, or been killed if it is stopped"
    )]
    StillWritten,
    /// The region or the grant has been revoked.
    #[error("the region has been revoked: get a current key")]
    Revoked,
    /// The region's owner could not pin it, so only shared memory reaches it.
    #[error(
        "the region's owner could not pin its {} KiB, so only peers that share memory with it can put and get: raise the owner's locked-memory limit with `ulimit -l` or in /etc/security/limits.conf",
        size.div_ceil(1024)
    )]
    #[non_exhaustive]
    Unpinned {
        /// The region's length.
        size: usize,
    },
    /// A put since the last notice has failed. This put's data was written, and its notice not sent.
    #[error(
        "the notice was not sent, since an earlier put to this peer failed: repeat that put, and then this one"
    )]
    NoticeWithheld,
    /// It would read a region whose listing is write-only.
    #[error(
        "the region is write-only: publish it without `write_only` for gets and fetching atomics"
    )]
    WriteOnly,
    /// The peer has no region under this id.
    #[error("the peer has no region with the id {0:#x}: publish it first, and keep it open")]
    UnknownId(u64),
    /// It starts before the region that its id names.
    #[error(
        "the address {address:#x} lies before the region, which starts at {base:#x}: add that base to the offset"
    )]
    #[non_exhaustive]
    BelowBase {
        /// Where it starts.
        address: u64,
        /// The address of the region's first byte.
        base: u64,
    },
    /// A put or an atomic was on its way when the link failed, and has taken effect wholly, in part or
    /// not at all. It will not do so later. The next flush fails in the same way.
    #[error(
        "a put or an atomic may or may not have taken effect, since the link failed under it: read the target to find out, or repeat it if that does no harm, and if this recurs check that both ends have the same MTU"
    )]
    InDoubt,
}

/// What went wrong with a peer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PeerError {
    /// Every attempt was refused until the deadline.
    #[error("refused connections for {0:.1?}: check that it is running and listens on that port")]
    Refused(Duration),
    /// No attempt got an answer before the deadline.
    #[error(
        "did not answer for {0:.1?}: check that its process is not stopped, and if it is on another host, that the fabric reaches it"
    )]
    NoAnswer(Duration),
    /// No RDMA device had a route before the deadline.
    #[error(
        "cannot be reached through any RDMA device: check that its host is up, and that the address is on an RDMA network (`rdma link`, `ip route get`)"
    )]
    NoRoute,
    /// Neither shared memory nor verbs can join the two endpoints.
    #[error(
        "has no transport in common with this endpoint: shared memory needs one host and one user, and verbs an RDMA device on each side, so check `rdma link`, `ulimit -l` and VERBLINE_TRANSPORT on both"
    )]
    NoPath,
    /// Another process answers at the peer's address.
    #[error("is not the process that listens there: get its current address")]
    WrongPeer,
    /// The two endpoints have different job keys, or only one has a key. Or the peer is
    /// [`private`](crate::Builder::private), and was not added by the address that it gave out.
    #[error(
        "does not share this endpoint's job key: give both the same VERBLINE_KEY or VERBLINE_KEY_FILE, or neither, and add a private endpoint by its own address"
    )]
    WrongKey,
    /// The listener does not speak this protocol.
    #[error("is not a Verbline endpoint: check the port")]
    NotVerbline,
    /// The peer speaks another version of the wire protocol.
    #[error(
        "speaks wire version {theirs} and this side speaks version {ours}: run the same Verbline release on both"
    )]
    #[non_exhaustive]
    Version {
        /// Our version.
        ours: u8,
        /// The peer's version.
        theirs: u8,
    },
    /// The peer closed its endpoint or removed ours.
    #[error(
        "has closed the connection: it takes and sends no more messages until it is added again"
    )]
    Closed,
    /// The connection ended without a goodbye.
    #[error(
        "disconnected without a goodbye: its process probably died, so check its log, or on a fabric that both ends have the same MTU"
    )]
    Disconnected,
    /// The peer restarted or connected afresh.
    #[error(
        "restarted or reconnected, which ended its earlier connection: repeat the operation if it is still wanted"
    )]
    Replaced,
    /// The link failed, and no other took its place within `peer_timeout`.
    #[error(
        "was lost ({0}): check that its process and host are alive, and that both ends have the same MTU"
    )]
    LinkFailed(&'static str),
    /// The peer's adapter refused an access, and no other link took that one's place.
    #[error(
        "refused access to its memory, and could not be reached afterwards: its process probably died, so check its log"
    )]
    AccessRefused,
    /// The peer broke the protocol and lost its connection.
    #[error(
        "broke the protocol ({0}) and was disconnected: check that it runs the same Verbline release"
    )]
    Violation(&'static str),
    /// The peer made no progress while this side was closing.
    #[error(
        "took nothing for {0:.1?} while the connection was closing: make it receive its messages, or raise close_timeout"
    )]
    CloseTimedOut(Duration),
    /// The peer has been removed, and this many of its messages could not be kept.
    #[error(
        "was removed, and {0} of its messages were dropped, as removed peers may keep only a quarter of unexpected_budget: receive a peer's messages before removing it"
    )]
    Unreceived(usize),
}

/// What is wrong on this host.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The host has no RDMA device.
    #[error(
        "no RDMA device found: load its driver and install librdmacm1 and ibverbs-providers, or add SoftRoCE with `rdma link add rxe0 type rxe netdev IFACE`"
    )]
    NoDevice,
    /// libibverbs or librdmacm cannot be loaded. The text is the loader's.
    #[error(
        "the RDMA libraries cannot be loaded ({}): install librdmacm1 and ibverbs-providers (Debian, Ubuntu) or librdmacm (Fedora, RHEL), from rdma-core 35 or later",
        Quoted(.0)
    )]
    NoLibrary(Box<str>),
    /// The device named in the settings does not exist.
    #[error("no RDMA device is named `{}`: use one of {present}", Quoted(name))]
    #[non_exhaustive]
    UnknownDevice {
        /// The name asked for.
        name: Box<str>,
        /// The devices that exist.
        present: Box<str>,
    },
    /// The device has no connected queue pairs, as is so with EFA and usNIC.
    #[error(
        "RDMA device {0} is not supported, as it has no connected queue pairs: use InfiniBand, RoCE or iWARP, or on EFA libfabric's `efa` provider"
    )]
    Unsupported(Box<str>),
    /// A device that was in use has failed or gone. Peers on other paths are not affected.
    #[error(
        "RDMA device {device} {reason}, which ended its connections: check `dmesg` and `rdma link`, and open a new endpoint once it works"
    )]
    #[non_exhaustive]
    Failed {
        /// The device.
        device: Box<str>,
        /// What happened to it.
        reason: &'static str,
    },
    /// A device file cannot be opened.
    #[error(
        "no permission to open {0}: give this user read and write access, for example with `chmod a+rw {0}`"
    )]
    Permission(Box<str>),
    /// The kernel's RDMA connection manager is not loaded.
    #[error(
        "/dev/infiniband/rdma_cm is missing: run `modprobe rdma_ucm`, or pass the file into the container"
    )]
    NoConnectionManager,
    /// No RDMA device has an IP address.
    #[error(
        "no RDMA device in use has an IP address: bring its network interface up and give it one with `ip addr add`"
    )]
    NoAddress,
    /// The address to listen on belongs to no RDMA device.
    #[error(
        "cannot listen on {0}, which belongs to no RDMA device in use: pick an address of an interface that `rdma link` lists"
    )]
    ForeignAddress(SocketAddr),
    /// The port to listen on is taken.
    #[error(
        "RDMA port {0} is in use: stop the other listener (`rdma res show cm_id` names it) or pick another port"
    )]
    PortInUse(u16),
    /// The port to listen on is taken among the endpoints that share memory.
    #[error(
        "shared-memory port {0} is in use: stop the other listener (`ss -xlp | grep verbline` names it) or pick another port"
    )]
    LocalPortInUse(u16),
    /// The port to listen on is kept for root.
    #[error("only root may listen on RDMA port {0}: pick a port above 1023")]
    PrivilegedPort(u16),
    /// Memory cannot be pinned.
    #[error("the locked-memory limit of {} KiB is too low, as at least {} KiB are needed: raise it with `ulimit -l` or in /etc/security/limits.conf", limit / 1024, needed.div_ceil(1024))]
    #[non_exhaustive]
    LockedMemory {
        /// `RLIMIT_MEMLOCK`, in bytes.
        limit: usize,
        /// The bytes needed.
        needed: usize,
    },
    /// The way of exposing memory that the settings force does not work here.
    #[error("{device} cannot bind {kind} memory windows: set exposure to `auto` or `region`")]
    #[non_exhaustive]
    NoWindows {
        /// The device.
        device: Box<str>,
        /// The kind of window.
        kind: &'static str,
    },
    /// A get's buffer cannot be pinned, and the adapter cannot read into a bounce buffer.
    #[error("cannot pin the buffer of a get: raise `ulimit -l` or max_pinned")]
    CannotPin,
    /// The system refused a call.
    #[error("cannot {action}: {}; check `dmesg`, `ulimit -a` and `rdma res` for what ran out", std::io::Error::from_raw_os_error(*errno))]
    #[non_exhaustive]
    System {
        /// What was tried.
        action: &'static str,
        /// The error number.
        errno: i32,
    },
}

impl DeviceError {
    pub(crate) fn system(action: &'static str, errno: nix::errno::Errno) -> Self {
        Self::System { action, errno: errno as i32 }
    }

    pub(crate) fn io(action: &'static str, error: &std::io::Error) -> Self {
        Self::System { action, errno: error.raw_os_error().unwrap_or(nix::libc::EINVAL) }
    }
}

/// Shows a value after its label, or nothing.
struct Labelled<'a, T>(&'static str, &'a Option<T>);

impl<T: std::fmt::Display> std::fmt::Display for Labelled<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.1.iter().try_for_each(|value| write!(f, "{}{value}", self.0))
    }
}

/// The caller's text, with what would break the line or steer a terminal escaped.
struct Quoted<'a>(&'a str);

impl std::fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.chars().try_for_each(|letter| match letter.is_control() {
            true => write!(f, "{}", letter.escape_debug()),
            false => write!(f, "{letter}"),
        })
    }
}
