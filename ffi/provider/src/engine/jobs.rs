//! Operations that need more than a receipt: RMA, and sends that own their bytes.

use verbline::Peer;
use verbline::raw::IoVec;

use super::reports::Receipt;

pub struct Job {
    pub receipt: Receipt,
    pub work: Work,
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
        Self { receipt, work, bytes: Vec::new() }
    }

    pub fn iov(&mut self) -> IoVec {
        IoVec { base: self.bytes.as_mut_ptr(), len: self.bytes.len() }
    }
}
