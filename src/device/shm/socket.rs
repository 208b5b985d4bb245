//! The Unix socket beside each link. It carries the handshake and wake-ups, and closes when its
//! process dies. Its name is abstract, so nothing is left in the file system.

use std::io::{IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc::{SCM_RIGHTS, SOL_SOCKET, cmsghdr};
use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, MsgFlags, Shutdown, SockFlag, SockType, UnixAddr,
    sockopt,
};
use nix::unistd::{Pid, geteuid};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::device::PrivateData;

const FLAGS: SockFlag = SockFlag::SOCK_NONBLOCK.union(SockFlag::SOCK_CLOEXEC);

/// A request or its answer. The sender's segment and its bell come with it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Offer {
    /// It comes first in every version, so that a mismatch can be named.
    pub private_data: PrivateData,
    /// The link's number on the sender's bell.
    pub number: u64,
    pub generation_address: u64,
}

pub struct Socket {
    fd: OwnedFd,
    /// A listener's way to refuse peers when the process has run out of descriptors.
    spare: Option<OwnedFd>,
}

impl From<OwnedFd> for Socket {
    fn from(fd: OwnedFd) -> Self {
        Self { fd, spare: None }
    }
}

fn name(at: SocketAddr) -> Result<UnixAddr, Errno> {
    let (user, ip, port) = (geteuid(), at.ip(), at.port());
    let host = if ip.is_unspecified() { "*".into() } else { ip.to_string() };
    UnixAddr::new_abstract(format!("verbline/{user}/{host}/{port}").as_bytes())
}

impl Socket {
    fn new() -> Result<Self, Errno> {
        socket::socket(AddressFamily::Unix, SockType::SeqPacket, FLAGS, None).map(Self::from)
    }

    pub fn listen(at: SocketAddr) -> Result<Self, Errno> {
        let mut this = Self::new()?;
        this.spare = Some(this.duplicate()?);
        socket::bind(this.fd.as_raw_fd(), &name(at)?)?;
        socket::listen(&this.fd, Backlog::MAXCONN)?;
        Ok(this)
    }

    /// Never blocks: a full backlog is `EAGAIN`.
    pub fn connect(to: SocketAddr) -> Result<Self, Errno> {
        let this = Self::new()?;
        socket::connect(this.fd.as_raw_fd(), &name(to)?)?;
        Ok(this)
    }

    pub fn accept(&self) -> Result<Self, Errno> {
        socket::accept4(&self.fd, FLAGS).map(Self::from)
    }

    /// Closes the connections that wait to be accepted. Their peers then try again, where they
    /// would wait for an answer until their deadline.
    pub fn refuse_waiting(&mut self) {
        self.spare = None;
        while self.accept().is_ok() {}
        self.spare = self.duplicate().ok();
    }

    fn duplicate(&self) -> Result<OwnedFd, Errno> {
        self.fd.try_clone().map_err(|_| Errno::EMFILE)
    }

    /// The process at the other end, if it runs as our user. It is 0 in another PID namespace.
    pub fn same_user_peer(&self) -> Option<Pid> {
        let peer = socket::getsockopt(&self.fd, sockopt::PeerCredentials).ok()?;
        (peer.uid() == geteuid().as_raw()).then(|| Pid::from_raw(peer.pid()))
    }

    pub fn send_offer(&self, offer: &Offer, files: [&OwnedFd; 2]) -> Result<(), Errno> {
        socket::sendmsg::<()>(
            self.fd.as_raw_fd(),
            &[IoSlice::new(offer.as_bytes())],
            &[ControlMessage::ScmRights(&files.map(AsRawFd::as_raw_fd))],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )
        .map(drop)
    }

    /// Fails with `EAGAIN` until the offer has come, and with `ECONNRESET` if it never will.
    pub fn receive_offer(&self) -> Result<(Offer, Vec<OwnedFd>), Errno> {
        let mut offer = Offer::new_zeroed();
        let mut bytes = [IoSliceMut::new(offer.as_mut_bytes())];
        // The kernel closes the descriptors that do not fit.
        let mut control = nix::cmsg_space!([RawFd; 4]);
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let message =
            socket::recvmsg::<()>(self.fd.as_raw_fd(), &mut bytes, Some(&mut control), flags)?;
        let (len, cut) = (message.bytes, message.flags.contains(MsgFlags::MSG_CTRUNC));
        // nix hides the descriptors of a message that lost some, and they would stay open.
        // SAFETY: the buffer is longer than a header, which is plain numbers.
        let header = unsafe { control.as_ptr().cast::<cmsghdr>().read_unaligned() };
        let mut files = Vec::new();
        if (header.cmsg_level, header.cmsg_type) == (SOL_SOCKET, SCM_RIGHTS) {
            let (fds, _) = control[size_of::<cmsghdr>()..header.cmsg_len as _].as_chunks();
            // SAFETY: the kernel has just installed each descriptor, and nobody else owns it.
            files.extend(
                fds.iter().map(|&fd| unsafe { OwnedFd::from_raw_fd(RawFd::from_ne_bytes(fd)) }),
            );
        }
        match len {
            0 => Err(Errno::ECONNRESET),
            _ if cut && files.len() < 2 => Err(Errno::EMFILE),
            _ => Ok((offer, files)),
        }
    }

    /// An offer of nothing. A peer that has given up is not told.
    pub fn send_denial(&self, private_data: &PrivateData) {
        let offer = Offer { private_data: *private_data, ..Offer::new_zeroed() };
        let _ = socket::send(self.fd.as_raw_fd(), offer.as_bytes(), MsgFlags::MSG_NOSIGNAL);
    }

    /// Wakes the peer's service thread. If the socket is full, a wake-up is on its way already.
    pub fn knock(&self) {
        let _ = socket::send(self.fd.as_raw_fd(), &[0], MsgFlags::MSG_NOSIGNAL);
    }

    /// Consumes some wake-ups, and says whether the peer's end is still open.
    pub fn answer_knocks(&self) -> bool {
        let mut knocks =
            (0..64).map(|_| socket::recv(self.fd.as_raw_fd(), &mut [0], MsgFlags::empty()));
        matches!(knocks.find(|knock| *knock != Ok(1)), None | Some(Err(Errno::EAGAIN)))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A forked child may hold the socket open, and the peer must hear of its end all the same.
impl Drop for Socket {
    fn drop(&mut self) {
        let _ = socket::shutdown(self.fd.as_raw_fd(), Shutdown::Both);
    }
}
