//! What can go wrong between a rank and the launcher that started it.

use std::time::Duration;

/// Why a process cannot join its [`Job`](crate::Job), or has lost its launcher.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LauncherError {
    /// The process is one of several, and its launcher offers neither PMIx nor PMI-1.
    #[error(
        "this process was started by {0}, which Verbline cannot speak to: use `mpirun`, `mpiexec`, `srun --mpi=pmix` or `srun --mpi=pmi2`"
    )]
    Unsupported(&'static str),
    /// One of the launcher's variables is missing or cannot be used.
    #[error(
        "{name} {problem}: start the program straight from the launcher, or unset the PMI_ variables to run it alone"
    )]
    #[non_exhaustive]
    Variable {
        /// The variable.
        name: &'static str,
        /// What is wrong with it.
        problem: Box<str>,
    },
    /// A launcher admits each process once.
    #[error("this process has joined its job before: join once, and share the `Job`")]
    AlreadyJoined,
    /// The connection to the launcher has ended.
    #[error("the launcher has gone ({0}): check its output for why the job ended")]
    Gone(Box<str>),
    /// The launcher did not answer a request that waits for no other rank.
    #[error("the launcher did not answer for {0:.1?}: check that it is still running")]
    Silent(Duration),
    /// The launcher refused a request, or its answer makes no sense.
    #[error(
        "the launcher answered `{request}` with `{answer}`: check that it speaks PMIx or PMI-1, and that every rank joins with the same Verbline release"
    )]
    #[non_exhaustive]
    Answer {
        /// The PMI command.
        request: &'static str,
        /// The start of the answer, with unprintable bytes escaped.
        answer: Box<str>,
    },
    /// The launcher offers PMIx, whose client library is missing or cannot be used.
    #[error(
        "the PMIx library cannot be loaded ({0}): install libpmix2 or pmix, or put the launcher's libpmix.so.2 on LD_LIBRARY_PATH"
    )]
    NoLibrary(Box<str>),
}
