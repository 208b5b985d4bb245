//! One endpoint's operations, from the call to the completion.
//!
//! Matching, credits and transfers are the core's. What is here is the bookkeeping that libfabric
//! adds. `jobs`, `load`, `peers` and `reports` are parts of the engine's state, and each other
//! file has its methods for one kind of work.

mod completions;
mod jobs;
mod load;
mod multi;
mod peers;
mod receive;
mod reports;
mod rma;
mod send;
mod user_data;
mod wait;

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;
use verbline::raw::{Completion, INJECT_LIMIT, IoVec};
use verbline::{Claim, Endpoint, Error, Filter, Name, PeerError};

use self::jobs::Job;
use self::load::Load;
use self::peers::Peers;
pub use self::receive::Wanted;
use self::reports::{Receipt, Reports};
pub use self::rma::{Action, Rma};
pub use self::send::Message;
use crate::boundary::{Result, list};
use crate::objects::Object;
use crate::objects::domain::Domain;
use crate::settings;
use crate::sys::*;

/// Completions taken from the core at once.
const BATCH: usize = 256;

pub struct Engine {
    /// It comes first so that it closes before the buffers of `jobs` are freed.
    core: Arc<Endpoint>,
    name: Name,
    enabled: bool,
    pub peers: Peers,
    pub reports: Reports<Self>,
    completions: Vec<Completion>,
    receipts: Slab<Receipt>,
    /// Receives that name a peer which has said goodbye. Only a cancellation ends them.
    stranded: Vec<Receipt>,
    /// Messages that a peek has claimed, by the address of its context.
    claims: FxHashMap<usize, Claim>,
    pub untagged: Untagged,
    jobs: Slab<Job>,
    spare_buffers: Vec<Vec<u8>>,
    load: Load,
    has_close_timeout: bool,
    domain: Arc<Object<Domain>>,
}

pub struct Untagged {
    /// The first, if there is one, is a multi-receive buffer whose receive is posted.
    line: VecDeque<Waiting>,
    /// A buffer is released once it has less room than this.
    pub least_room: usize,
}

/// An untagged receive that a multi-receive buffer holds up, or such a buffer.
struct Waiting {
    receipt: Receipt,
    filter: Filter,
    /// Of a multi-receive buffer, the part that is still free.
    iovs: SmallVec<[IoVec; 1]>,
    multi: bool,
    least_room: usize,
    cancelled: bool,
}

impl Engine {
    pub fn new(
        core: Arc<Endpoint>,
        domain: Arc<Object<Domain>>,
        caps: u64,
        tx_flags: u64,
        rx_flags: u64,
    ) -> Self {
        Self {
            name: core.address().name(),
            has_close_timeout: settings::has_close_timeout(),
            core,
            enabled: false,
            peers: Peers::new(caps),
            reports: Reports::new(tx_flags, rx_flags),
            completions: Vec::with_capacity(BATCH),
            receipts: Slab::new(),
            stranded: Vec::new(),
            claims: FxHashMap::default(),
            untagged: Untagged { line: VecDeque::new(), least_room: 64 },
            jobs: Slab::new(),
            spare_buffers: Vec::new(),
            load: Load::default(),
            domain,
        }
    }

    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub fn enable(&mut self, caps: u64) -> Result {
        if !self.peers.is_bound() {
            return Err(FI_ENOAV as c_int);
        }
        self.reports.check_bound(caps)?;
        self.enabled = true;
        self.await_written();
        Ok(())
    }

    /// Delivers what has been sent, and says goodbye to every peer. It fails only if the user's
    /// `close_timeout` has cut that short, and the endpoint is closed all the same.
    pub fn close(mut self) -> Result {
        self.claims.clear();
        self.domain.registry().release_endpoint(&self.core);
        let error = Arc::into_inner(self.core).and_then(|core| core.close().err());
        self.domain.registry().forget_endpoint(self.name);
        if let Some(error) = &error {
            log::warn!("closing: {error}");
        }
        let timed_out = matches!(
            error,
            Some(Error::Peer { cause: PeerError::CloseTimedOut(_) | PeerError::NoAnswer(_), .. })
        );
        if timed_out && self.has_close_timeout {
            return Err(FI_ETIMEDOUT);
        }
        Ok(())
    }

    /// Gives `job` a copy of injected data, and returns where that is.
    ///
    /// # Safety
    /// The memory that `iovs` names is readable.
    unsafe fn copy_into(&mut self, job: &mut Job, iovs: &[IoVec]) -> Result<IoVec> {
        job.bytes = self.spare_buffers.pop().unwrap_or_default();
        for iov in iovs {
            if iov.len > INJECT_LIMIT - job.bytes.len() {
                return Err(FI_EMSGSIZE);
            }
            // SAFETY: the caller's promise.
            job.bytes.extend_from_slice(unsafe { list(iov.base, iov.len) }?);
        }
        Ok(job.iov())
    }
}
