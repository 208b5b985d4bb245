//! Operations that take more than one of the core's, or that own their bytes.

use verbline::Peer;
use verbline::raw::IoVec;

use super::reports::Receipt;
use crate::failure::Failure;

pub struct Job {
    pub receipt: Receipt,
    pub work: Work,
    /// The core's operations that have not ended.
    pub parts: u8,
    /// The first thing that went wrong.
    pub failure: Option<Failure>,
    /// It is not resized while the core has its address.
    pub bytes: Vec<u8>,
}

pub enum Work {
    Send,
    /// With the place for an atomic's earlier value, or null.
    Rma(Peer, *mut u64),
}

impl Job {
    pub fn new(receipt: Receipt, work: Work) -> Self {
        Self { receipt, work, parts: 1, failure: None, bytes: Vec::new() }
    }

    pub fn iov(&mut self) -> IoVec {
        IoVec { base: self.bytes.as_mut_ptr(), len: self.bytes.len() }
    }
}
