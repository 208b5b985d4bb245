//! Which peers shared memory can reach, the port that they find us at, and whether they live.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::kill;
use nix::unistd::{Pid, geteuid};

use super::socket::Socket;
use crate::device::ip_of;
use crate::error::DeviceError;

/// The kernel's range for ports that nobody asked for.
const ANY_PORT: std::ops::Range<u16> = 32768..61000;

/// The same for processes that can connect: those of one boot, network namespace and user.
pub(super) fn domain() -> Result<u64, DeviceError> {
    let failed = |error| DeviceError::io("identify this host through /proc", &error);
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").map_err(failed)?;
    let boot = boot.chars().filter_map(|digit| digit.to_digit(16));
    let boot = boot.fold(0_u64, |folded, digit| folded.rotate_left(4) ^ u64::from(digit));
    // A kernel without namespaces has no such file.
    let network = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
    Ok(boot ^ network.rotate_left(32) ^ u64::from(geteuid().as_raw()))
}

/// Whether the process has ended. A signal would still find one that its parent has not reaped.
pub(super) fn has_ended(pid: Pid) -> bool {
    // The process is in another PID namespace.
    if pid.as_raw() == 0 {
        return false;
    }
    // SAFETY: the call takes only numbers.
    let opened = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) });
    let Ok(fd) = opened else { return kill(pid, None) == Err(Errno::ESRCH) };
    // SAFETY: the descriptor is new, and nobody else owns it.
    let fd = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
    poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

/// The IP addresses of this host.
pub(super) struct OwnAddresses(Vec<IpAddr>);

impl OwnAddresses {
    pub fn list() -> Self {
        let interfaces = getifaddrs().into_iter().flatten();
        Self(interfaces.filter_map(|interface| ip_of(&interface.address?)).collect())
    }

    pub fn contains(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || ip.is_unspecified() || self.0.contains(&ip)
    }
}

/// Listens at `at`. If that has no port, it takes `preferred` or else any that is free.
pub(super) fn listen(at: SocketAddr, preferred: Option<u16>) -> Result<(Socket, u16), DeviceError> {
    let mut random = fastrand::Rng::with_seed(crate::random()?);
    let ports: Vec<u16> = match at.port() {
        0 => preferred.into_iter().chain((0..256).map(|_| random.u16(ANY_PORT))).collect(),
        port => vec![port],
    };
    for &port in &ports {
        match Socket::listen(SocketAddr::new(at.ip(), port)) {
            Ok(socket) => return Ok((socket, port)),
            Err(Errno::EADDRINUSE) => {}
            Err(errno) => return Err(DeviceError::system("listen for local peers", errno)),
        }
    }
    Err(DeviceError::LocalPortInUse(ports[0]))
}
