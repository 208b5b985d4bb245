//! Finding out that a host answers, before soft iWARP connects to it.
//!
//! That driver makes its TCP connection inside `rdma_connect`, where a silent host would hold the
//! endpoint for two minutes. No other thread could make the call instead, since neither the id nor
//! its queue pair can be destroyed meanwhile. So a socket that does not block tries the port first.
//!
//! That socket stays open until the link is established. The driver closes its *listener* when a
//! connection ends that it has not yet accepted.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{EpollEvent, EpollFlags};
use nix::sys::socket::{
    SockFlag, SockType, SockaddrLike, SockaddrStorage, bind, connect, getsockopt, setsockopt,
    socket, sockopt,
};

use super::Verbs;
use crate::device::adapter::{CmEvent, NicId};
use crate::device::{LinkId, Loss};
use crate::error::DeviceError;

/// The TCP connection that goes ahead of a link's.
pub(super) struct Trial {
    link: LinkId,
    nic: NicId,
    socket: OwnedFd,
    is_awaited: bool,
}

impl Verbs {
    /// [`Verbs::next_reached`] then tells how it has ended.
    pub(super) fn try_to_reach(&mut self, link: LinkId, nic: NicId) -> Result<(), Loss> {
        let id = &self.links[link].id;
        let (from, to) = id.source().zip(id.destination()).ok_or(Loss::NoRoute)?;
        let [from, to] = [from, to].map(SockaddrStorage::from);
        let open = || {
            let family = to.family().ok_or(Errno::EAFNOSUPPORT)?;
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket(family, SockType::Stream, flags, None)?;
            // The driver picks its ports without asking TCP, and could meet one left in TIME_WAIT.
            setsockopt(&socket, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 })?;
            Ok(socket)
        };
        let failure = |errno| Loss::Local(DeviceError::system("start a connection", errno));
        let socket = open().map_err(failure)?;
        match bind(socket.as_raw_fd(), &from).and_then(|()| connect(socket.as_raw_fd(), &to)) {
            Ok(()) | Err(Errno::EINPROGRESS) => {}
            Err(errno) => return Err(loss(errno)),
        }
        self.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLOUT, 0)).map_err(failure)?;
        self.trials.push(Trial { link, nic, socket, is_awaited: true });
        Ok(())
    }

    pub(super) fn next_reached(&mut self) -> Option<CmEvent> {
        let has_ended = |trial: &&mut Trial| {
            let socket = PollFd::new(trial.socket.as_fd(), PollFlags::POLLOUT);
            trial.is_awaited && poll(&mut [socket], PollTimeout::ZERO) == Ok(1)
        };
        let trial = self.trials.iter_mut().find(has_ended)?;
        trial.is_awaited = false;
        let &mut Trial { link, nic, ref socket, .. } = trial;
        let _ = self.epoll.delete(socket);
        Some(match getsockopt(socket, sockopt::SocketError).map(Errno::from_raw) {
            Ok(Errno::UnknownErrno) => self.resolved(link, nic),
            Ok(errno) | Err(errno) => CmEvent::Lost { link, loss: loss(errno) },
        })
    }

    pub(super) fn end_trial(&mut self, link: LinkId) {
        for trial in self.trials.extract_if(.., |trial| trial.link == link) {
            // Closing would not take it out of the set, if a child of the process has it too.
            let _ = self.epoll.delete(&trial.socket);
        }
    }
}

fn loss(errno: Errno) -> Loss {
    match errno {
        Errno::ECONNREFUSED => Loss::Vacant,
        Errno::ECONNRESET => Loss::Refused,
        _ => Loss::NoRoute,
    }
}
