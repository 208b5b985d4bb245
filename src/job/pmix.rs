//! A client of PMIx, which Open MPI's `mpirun` and Slurm's `pmix` plugin serve.
//!
//! The library's calls block with no deadline, so each is made on a thread of its own. The caller
//! can then serve its endpoint during a fence, and give up on a launcher that is silent.

use std::os::fd::AsFd;
use std::sync::mpsc;
use std::{io, thread};

use super::LauncherError;
use super::libpmix::{LibPmix, Proc};
use super::wait::{PATIENCE, Wait};
use crate::Endpoint;
use crate::error::{DeviceError, Result};

#[derive(Clone, Copy)]
pub(super) struct Pmix {
    library: LibPmix,
    this: Proc,
}

impl Pmix {
    /// Gives the rank and the job's size too.
    pub fn connect() -> Result<(Self, u32, u32)> {
        let library = LibPmix::load()?;
        let this = call(Wait::Briefly, move || library.init())?;
        let size = call(Wait::Briefly, move || library.job_size(this))?;
        if this.rank >= size {
            let answer = format!("rank {} in a job of {size}", this.rank).into();
            return Err(LauncherError::Answer { request: "PMIx_Init", answer }.into());
        }
        Ok((Self { library, this }, this.rank, size))
    }

    /// Publishes `value`. Any rank can get it after the next fence.
    pub fn put(self, key: &str, value: &[u8]) -> Result<()> {
        let (key, mut value) = (key.to_owned(), value.to_vec());
        call(Wait::Briefly, move || self.library.publish(&key, &mut value))
    }

    /// Fetches a value of `rank`'s, which `decode` must accept.
    pub fn get<T>(
        self,
        rank: u32,
        key: &str,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T> {
        let key = key.to_owned();
        let bytes = call(Wait::Briefly, move || self.library.bytes(self.this, rank, &key))?;
        // They are not quoted, since they may hold the job key.
        let answer = || format!("{} unusable bytes", bytes.len()).into();
        Ok(decode(&bytes)
            .ok_or_else(|| LauncherError::Answer { request: "PMIx_Get", answer: answer() })?)
    }

    /// Waits until every rank has called this, and keeps `endpoint` going meanwhile.
    pub fn fence(self, endpoint: Option<&Endpoint>) -> Result<()> {
        call(Wait::ForOthers(endpoint), move || self.library.fence())
    }

    /// Tells the launcher that this rank's exit will be no failure.
    pub fn finalize(self) -> Result<()> {
        call(Wait::Briefly, move || self.library.finalize())
    }

    pub fn abort(self) -> Result<()> {
        call(Wait::Briefly, move || self.library.abort())
    }
}

fn call<T: Send + 'static>(
    wait: Wait<'_>,
    request: impl FnOnce() -> Result<T, LauncherError> + Send + 'static,
) -> Result<T> {
    // Closing the pipe wakes the caller.
    let (ended, running) = io::pipe().map_err(|error| DeviceError::io("make a pipe", &error))?;
    let (sender, answers) = mpsc::channel();
    let work = move || {
        let _ = sender.send(request());
        drop(running);
    };
    let thread = thread::Builder::new().name("verbline-pmix".into()).spawn(work);
    thread.map_err(|error| DeviceError::io("start a thread", &error))?;
    let deadline = wait.deadline(PATIENCE);
    loop {
        match answers.try_recv() {
            Ok(answer) => return Ok(answer?),
            Err(_) => wait.sleep(ended.as_fd(), deadline, PATIENCE)?,
        }
    }
}
