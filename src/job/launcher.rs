//! This process's tie to its launcher, and ending the whole job if the process leaves it early.
//!
//! Ending the job kills this process too, so it must not happen while an error is still on its way
//! out of `main`. It happens at the process's exit, or a little later if the process goes on.

use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::fstat;

use super::LauncherError;
use super::pmi::{Pmi, write_line};
use super::pmix::Pmix;
use super::start::Start;
use super::wait::PATIENCE;
use crate::Endpoint;
use crate::error::{DeviceError, Result};
use crate::fork::Origin;

/// How long a process that has dropped its job has to say why.
const GRACE: Duration = Duration::from_secs(2);

/// What the exit hook needs. A process has one launcher, so this is set once.
struct Duty {
    abort: Box<dyn Fn() + Send + Sync>,
    origin: Origin,
    rank: u32,
    done: AtomicBool,
}

static DUTY: OnceLock<Duty> = OnceLock::new();

enum Client {
    Pmi(Pmi),
    Pmix(Box<Pmix>),
}

pub(super) struct Launcher {
    client: Client,
    pub rank: u32,
    pub size: u32,
    duty: &'static Duty,
}

impl Launcher {
    pub fn connect(start: Start) -> Result<Self> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err(LauncherError::AlreadyJoined.into());
        }
        match start {
            Start::Descriptor { fd, rank, size } => {
                Self::on_pmi(inherit(fd)?, |_| Ok((rank, size)))
            }
            Start::Port { address, id } => Self::on_pmi(dial(&address)?, |pmi| pmi.introduce(id)),
            Start::Pmix => {
                let (pmix, rank, size) = Pmix::connect()?;
                Ok(Self::new(Client::Pmix(pmix.into()), rank, size, move || drop(pmix.abort())))
            }
        }
    }

    /// `place` gives the rank and the job's size.
    fn on_pmi(
        socket: OwnedFd,
        place: impl FnOnce(&mut Pmi) -> Result<(u32, u32), LauncherError>,
    ) -> Result<Self> {
        let copy = socket.try_clone().map_err(|error| DeviceError::io("copy a socket", &error))?;
        let mut pmi = Pmi::new(copy, PATIENCE);
        let (rank, size) = place(&mut pmi)?;
        pmi.init()?;
        let abort = move || drop(write_line(socket.as_fd(), "cmd=abort exitcode=1\n"));
        Ok(Self::new(Client::Pmi(pmi), rank, size, abort))
    }

    fn new(client: Client, rank: u32, size: u32, abort: impl Fn() + Send + Sync + 'static) -> Self {
        let (abort, origin) = (Box::new(abort), Origin::here());
        let duty = DUTY.get_or_init(|| Duty { abort, origin, rank, done: false.into() });
        // SAFETY: the hook is a function of this library, and none of its waits is endless.
        unsafe { libc::atexit(at_exit) };
        Self { client, rank, size, duty }
    }

    /// Publishes `value`. Any rank can get it after the next fence.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        match &mut self.client {
            Client::Pmi(pmi) => Ok(pmi.put(key, value)?),
            Client::Pmix(pmix) => pmix.put(key, value),
        }
    }

    /// Fetches a value that `rank` has published, and that `decode` must accept.
    pub fn get<T>(
        &mut self,
        rank: u32,
        key: &str,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T> {
        match &mut self.client {
            Client::Pmi(pmi) => Ok(pmi.get(key, decode)?),
            Client::Pmix(pmix) => pmix.get(rank, key, decode),
        }
    }

    /// Waits until every rank has called this, and keeps `endpoint` going meanwhile.
    pub fn fence(&mut self, endpoint: Option<&Endpoint>) -> Result<()> {
        match &mut self.client {
            Client::Pmi(pmi) => Ok(pmi.fence(endpoint)?),
            Client::Pmix(pmix) => pmix.fence(endpoint),
        }
    }

    /// Leaves the job in good order.
    pub fn finalize(mut self) -> Result<()> {
        match &mut self.client {
            Client::Pmi(pmi) => pmi.finalize()?,
            Client::Pmix(pmix) => pmix.finalize()?,
        }
        self.duty.done.store(true, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let duty = self.duty;
        if !duty.is_owed() {
            return;
        }
        let later = thread::Builder::new().name("verbline-abort".into()).spawn(|| {
            thread::sleep(GRACE);
            duty.end_job();
        });
        if later.is_err() {
            duty.end_job();
        }
    }
}

impl Duty {
    fn is_owed(&self) -> bool {
        !self.origin.is_inherited() && !self.done.load(Ordering::Relaxed)
    }

    /// An exit alone is not enough. Slurm would let the other ranks wait for ever, and hydra would
    /// kill them and could then report success.
    fn end_job(&self) {
        if self.origin.is_inherited() || self.done.swap(true, Ordering::Relaxed) {
            return;
        }
        let rank = self.rank;
        crate::say(format_args!(
            "verbline: rank {rank} left before `Job::close` was done, which ends the job"
        ));
        // Hydra drops the output that it has not read when the abort arrives.
        let deadline = Instant::now() + GRACE;
        while (is_unread(io::stdout()) || is_unread(io::stderr())) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        (self.abort)();
    }
}

/// Whether `stream` is a pipe that still holds something.
fn is_unread(stream: impl AsFd) -> bool {
    let is_pipe = fstat(&stream).is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFIFO);
    let mut len: libc::c_int = 0;
    // SAFETY: the call writes one `int`, and `len` is one.
    is_pipe
        && unsafe { libc::ioctl(stream.as_fd().as_raw_fd(), libc::FIONREAD, &raw mut len) } == 0
        && len > 0
}

extern "C" fn at_exit() {
    if let Some(duty) = DUTY.get() {
        duty.end_job();
    }
}

/// A copy of the inherited socket. The original stays open, since no value here is known to own it.
fn inherit(fd: RawFd) -> Result<OwnedFd, LauncherError> {
    let refuse = |errno: Errno| LauncherError::Variable {
        name: "PMI_FD",
        problem: format!("is {fd}, which is not an open socket ({})", errno.desc()).into(),
    };
    // SAFETY: the call touches no memory, and fails if the number is not an open descriptor.
    let copy =
        Errno::result(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) }).map_err(refuse)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let socket = unsafe { OwnedFd::from_raw_fd(copy) };
    getsockopt(&socket, sockopt::SockType).map_err(refuse)?;
    // A program that this rank starts must not speak for it, or hide its death from the launcher.
    // SAFETY: as for the copy.
    unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    Ok(socket)
}

fn dial(address: &str) -> Result<OwnedFd, LauncherError> {
    let connect = || {
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for socket in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&socket, PATIENCE));
        }
        outcome
    };
    connect().map(OwnedFd::from).map_err(|error: io::Error| LauncherError::Variable {
        name: "PMI_PORT",
        problem: format!("is `{}`, which cannot be reached ({error})", address.escape_debug())
            .into(),
    })
}
