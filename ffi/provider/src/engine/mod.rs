//! One endpoint's operations, from the call to the completion.
//!
//! Matching, credits and transfers are the core's. What is here is the bookkeeping that libfabric
//! adds. `load`, `peers` and `reports` are parts of the engine's state, and each other
//! file has its methods for one kind of work.

mod completions;
mod load;
mod multi;
mod peers;
mod receive;
mod reports;
mod rma;
mod send;
mod user_data;

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;
use verbline::raw::{Completion, INJECT_LIMIT, IoVec};
use verbline::{Claim, Endpoint, Error, Filter, Peer, PeerError};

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

/// The core's contexts, which keep the kinds of message apart. The last is for a write's CQ data.
const TAGGED: u32 = 0;
const UNTAGGED: u32 = 1;
const WRITTEN: u32 = 2;

pub struct Engine {
    /// It comes first so that it closes before the buffers of `jobs` are freed.
    pub core: Arc<Endpoint>,
    enabled: bool,
    is_mpi: bool,
    pub peers: Peers,
    pub reports: Reports<Self>,
    /// Those that a poll could not deal with while the core was locked.
    deferred: Vec<Completion>,
    receipts: Slab<Receipt>,
    /// Messages that a peek has claimed, by the address of its context.
    claims: FxHashMap<usize, Claim>,
    pub untagged: Untagged,
    jobs: Slab<Job>,
    spare_buffers: Vec<Vec<u8>>,
    load: Load,
    domain: Arc<Object<Domain>>,
}

/// An operation that needs more than a receipt: RMA, or a send that owns its bytes.
struct Job {
    receipt: Receipt,
    /// An RMA's target.
    rma: Option<(Peer, Earlier)>,
    /// It is not resized while the core has its address.
    bytes: Vec<u8>,
}

/// Where an atomic's earlier value goes, unless that is null.
#[derive(Clone, Copy)]
pub struct Earlier {
    pub place: *mut c_void,
    pub size: usize,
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
        is_mpi: bool,
        caps: u64,
        tx_flags: u64,
        rx_flags: u64,
    ) -> Self {
        Self {
            core,
            enabled: false,
            is_mpi,
            peers: Peers::new(caps),
            reports: Reports::new(tx_flags, rx_flags),
            deferred: Vec::new(),
            receipts: Slab::new(),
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
        let name = self.core.address().name();
        self.domain.registry().release_endpoint(&self.core);
        let error = Arc::into_inner(self.core).and_then(|core| core.close().err());
        self.domain.registry().forget_endpoint(name);
        if let Some(error) = &error {
            log::warn!("closing: {error}");
        }
        let timed_out = matches!(
            error,
            Some(Error::Peer { cause: PeerError::CloseTimedOut(_) | PeerError::NoAnswer(_), .. })
        );
        if timed_out && settings::has_close_timeout() {
            return Err(FI_ETIMEDOUT);
        }
        Ok(())
    }

    /// Keeps a job, and returns its user data. If it `injects`, it gets a copy of `iovs`, which is returned too.
    ///
    /// # Safety
    /// The memory that `iovs` names is readable.
    unsafe fn start_job(
        &mut self,
        receipt: Receipt,
        rma: Option<(Peer, Earlier)>,
        iovs: &[IoVec],
        injects: bool,
    ) -> Result<(u64, Option<IoVec>)> {
        let mut bytes = injects.then(|| self.spare_buffers.pop()).flatten().unwrap_or_default();
        for iov in iovs.iter().filter(|_| injects) {
            if iov.len > INJECT_LIMIT - bytes.len() {
                return Err(FI_EMSGSIZE);
            }
            // SAFETY: the caller's promise.
            bytes.extend_from_slice(unsafe { list(iov.base, iov.len) }?);
        }
        let copy = injects.then_some(IoVec { base: bytes.as_mut_ptr(), len: bytes.len() });
        Ok((user_data::of(user_data::JOB, self.jobs.insert(Job { receipt, rma, bytes })), copy))
    }
}
