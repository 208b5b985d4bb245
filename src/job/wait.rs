//! Sleeping until a launcher answers.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::LauncherError;
use crate::Endpoint;

/// How long a launcher may take over a request that waits for no other rank.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// How long to wait for an answer.
#[derive(Clone, Copy)]
pub(super) enum Wait<'a> {
    Briefly,
    /// For as long as the other ranks take, serving this endpoint meanwhile.
    ForOthers(Option<&'a Endpoint>),
}

impl Wait<'_> {
    pub fn deadline(self, patience: Duration) -> Option<Instant> {
        matches!(self, Self::Briefly).then(|| Instant::now() + patience)
    }

    /// Returns once `answer` may be readable or the endpoint has done some work. `patience` is the
    /// span that ends at `deadline`.
    pub fn sleep(
        self,
        answer: BorrowedFd<'_>,
        deadline: Option<Instant>,
        patience: Duration,
    ) -> Result<(), LauncherError> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            return Err(LauncherError::Silent(patience));
        }
        let mut fds = vec![PollFd::new(answer, PollFlags::POLLIN)];
        if let Self::ForOthers(Some(endpoint)) = self {
            endpoint.arm();
            if endpoint.progress() {
                return Ok(());
            }
            fds.push(PollFd::new(endpoint.event_fd(), PollFlags::POLLIN));
        }
        match ppoll(&mut fds, left.map(Into::into), None) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(LauncherError::Gone(errno.desc().into())),
        }
    }
}
