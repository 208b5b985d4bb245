//! Whole jobs: ranks that a launcher starts, and that find each other through it.
//!
//! This is a layer above [`Endpoint`], and knows nothing of the protocol.

mod barrier;
mod launcher;
mod libpmix;
#[cfg_attr(feature = "__testing", allow(missing_docs))]
mod pmi;
mod pmix;
#[cfg_attr(feature = "__testing", allow(missing_docs))]
mod reply;
#[cfg_attr(feature = "__testing", allow(missing_docs))]
mod start;
mod wait;

/// What the kit's harnesses need to play a launcher.
#[cfg(feature = "__testing")]
pub mod internals {
    pub use super::pmi::Pmi;
    pub use super::reply::to_hex;
    pub use super::start::Start;
    pub use super::wait::PATIENCE;
}

use std::sync::{Mutex, PoisonError, RwLock};

use rustc_hash::FxHashMap;

use self::launcher::Launcher;
use self::start::Start;
use crate::error::{Error, Result};
use crate::launcher_error::LauncherError;
use crate::{Address, Builder, Endpoint, Name, Peer};

/// This process's place among those that a launcher started together.
///
/// It works under a launcher that serves PMIx, as Open MPI's `mpirun` and `srun --mpi=pmix` do, or
/// PMI-1, as MPICH's `mpiexec` and `srun --mpi=pmi2` do. For PMIx it loads `libpmix.so.2`. A program
/// that is started alone is a job of one.
///
/// ```no_run
/// let job = verbline::Job::join()?;
/// let next = job.peer((job.rank() + 1) % job.size())?;
/// job.endpoint().send(next, 7, b"hello")?;
/// let status = job.endpoint().recv(7, &mut [0; 5])?;
/// println!("rank {} heard from {:?}", job.rank(), job.rank_of(status.source));
/// job.close()?;
/// # Ok::<(), verbline::Error>(())
/// ```
///
/// Every rank must end with [`Job::close`]. Under a launcher, a rank that drops its `Job` or exits
/// without that has failed, and the launcher kills the whole job: when the process exits, or two
/// seconds after the drop.
pub struct Job {
    name: Name,
    size: u32,
    /// Taken only to close.
    endpoint: Option<Endpoint>,
    launcher: Option<Mutex<Launcher>>,
    /// The ranks that have been asked for.
    peers: RwLock<FxHashMap<u32, Peer>>,
}

const GROUP_KEY: &str = "verbline-group";

fn address_key(rank: u32) -> String {
    format!("verbline-{rank}")
}

impl Job {
    /// Joins the job, with an endpoint that has the default settings. It waits for every rank.
    pub fn join() -> Result<Self> {
        Self::join_with(Endpoint::builder())
    }

    /// Joins the job, with an endpoint that `builder` opens.
    ///
    /// The job chooses the endpoint's [`Name`]: all ranks share a random group, and its rank is
    /// the job's. A name in the builder is not used. Unless the builder or the environment has a
    /// [`key`](Builder::key), the job draws one, so only its own ranks can connect. A job of
    /// one is [`private`](Builder::private) instead.
    pub fn join_with(builder: Builder) -> Result<Self> {
        let builder = builder.supervised(true);
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let Some(start) = Start::detect(variable)? else {
            let is_private = builder.private || !builder.has_key();
            let endpoint =
                builder.private(is_private).name(Name::new(crate::random()?, 0)).open()?;
            return Ok(Self::new(endpoint, 1, None));
        };
        let mut launcher = Launcher::connect(start)?;
        let (group, key) = agree_on_group(&mut launcher)?;
        let name = Name::new(group, launcher.rank);
        let builder = if builder.has_key() { builder } else { builder.key(&format!("{key:032x}")) };
        let endpoint = builder.name(name).open()?;
        launcher.put(&address_key(name.rank()), &endpoint.address().to_bytes())?;
        launcher.fence(Some(&endpoint))?;
        Ok(Self::new(endpoint, launcher.size, Some(launcher)))
    }

    fn new(endpoint: Endpoint, size: u32, launcher: Option<Launcher>) -> Self {
        let name = endpoint.address().name();
        let peers = RwLock::new([(name.rank(), endpoint.this())].into_iter().collect());
        Self { name, size, endpoint: Some(endpoint), launcher: launcher.map(Mutex::new), peers }
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> u32 {
        self.name.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// This rank's endpoint.
    pub fn endpoint(&self) -> &Endpoint {
        self.endpoint.as_ref().expect("only closing takes the endpoint")
    }

    /// The handle for a rank, which may be this one.
    ///
    /// The first call for a rank asks the launcher for its address, and later ones return the same
    /// handle, so do not remove that peer from the endpoint. This does not connect.
    pub fn peer(&self, rank: u32) -> Result<Peer> {
        let known =
            || self.peers.read().unwrap_or_else(PoisonError::into_inner).get(&rank).copied();
        if let Some(peer) = known() {
            return Ok(peer);
        }
        let Some(launcher) = self.launcher.as_ref().filter(|_| rank < self.size) else {
            return Err(Error::Argument("the job has no such rank: use one below `Job::size`"));
        };
        let mut launcher = crate::sync::hold(launcher);
        // Another thread may have been first, and adding a peer again would hide its failure.
        if let Some(peer) = known() {
            return Ok(peer);
        }
        let name = Name::new(self.name.group(), rank);
        let address = launcher.get(rank, &address_key(rank), |bytes| {
            Address::from_bytes(bytes).ok().filter(|address| address.name() == name)
        })?;
        let peer = self.endpoint().add_peer(&address)?;
        self.peers.write().unwrap_or_else(PoisonError::into_inner).insert(rank, peer);
        Ok(peer)
    }

    /// The rank of a peer, such as a message's [`source`](crate::Status::source), or `None` if it
    /// is not of this job. The launcher is not asked.
    pub fn rank_of(&self, peer: Peer) -> Option<u32> {
        let name = self.endpoint().peer_address(peer).ok()?.name();
        (name.group() == self.name.group() && name.rank() < self.size).then_some(name.rank())
    }

    /// Waits until every rank has called this, closes the endpoint, and leaves the job.
    ///
    /// While it waits, the endpoint still serves the others: transfers go on and handlers run. It
    /// then waits for every send as long as its receiver lives, unless `close_timeout` is set.
    pub fn close(mut self) -> Result<()> {
        if let Some(launcher) = &mut self.launcher {
            let launcher = launcher.get_mut().unwrap_or_else(PoisonError::into_inner);
            launcher.fence(self.endpoint.as_ref())?;
        }
        let drained = self.endpoint.take().map_or(Ok(()), Endpoint::close);
        // Nobody waits for this rank any more, so even a failed drain need not end the others.
        let left = self.launcher.take().map_or(Ok(()), |launcher| {
            launcher.into_inner().unwrap_or_else(PoisonError::into_inner).finalize()
        });
        drained.and(left)
    }
}

/// Rank 0 draws the group and a key, and the others read them.
fn agree_on_group(launcher: &mut Launcher) -> Result<(u64, u128)> {
    if launcher.rank == 0 {
        let drawn = [crate::random()?, crate::random()?, crate::random()?].map(u64::to_le_bytes);
        launcher.put(GROUP_KEY, drawn.as_flattened())?;
    }
    launcher.fence(None)?;
    launcher.get(0, GROUP_KEY, |bytes| {
        let (group, key) = bytes.split_first_chunk()?;
        Some((u64::from_le_bytes(*group), u128::from_le_bytes(key.try_into().ok()?)))
    })
}

impl Drop for Job {
    fn drop(&mut self) {
        // A goodbye would make other ranks fail first, and the launcher might then kill this one
        // before it has said what went wrong. The process is about to end either way.
        if self.launcher.is_some() {
            std::mem::forget(self.endpoint.take());
        }
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("name", &self.name).field("size", &self.size).finish()
    }
}
