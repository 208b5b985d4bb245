//! Operations that take more than one of the core's, or that own their bytes.

use verbline::Peer;
use verbline::raw::IoVec;

use super::backlog::{Pending, Question};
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
    Rma(Pending),
    /// The receive for a peer's answer about one of its regions.
    Lookup(Peer, Question),
    /// The answer to a peer's lookup.
    Answer,
}

impl Job {
    pub fn new(receipt: Receipt, work: Work) -> Self {
        Self { receipt, work, parts: 1, failure: None, bytes: Vec::new() }
    }

    /// A job that the program did not ask for.
    pub fn internal(work: Work, bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::new(Receipt::new(std::ptr::null_mut(), 0, 0), work) }
    }

    pub fn iov(&mut self) -> IoVec {
        IoVec { base: self.bytes.as_mut_ptr(), len: self.bytes.len() }
    }
}
