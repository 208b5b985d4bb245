//! Operations that take more than one of the core's, or that own their bytes.

use verbline::raw::{INJECT_LIMIT, IoVec};
use verbline::{AccessError, Error, Peer, Status};

use super::Engine;
use super::access::Pending;
use super::control::Question;
use super::reports::Receipt;
use crate::boundary::{Result, list};
use crate::failure::{Failure, is_goodbye};
use crate::sys::*;

const SPARE_BUFFERS: usize = 1024;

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
    Access(Pending),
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

impl Engine {
    pub(super) fn buffer(&mut self) -> Vec<u8> {
        self.spare_buffers.pop().unwrap_or_default()
    }

    /// Gives `job` a copy of injected data, and returns where that is.
    ///
    /// # Safety
    /// The memory that `iovs` names is readable.
    pub(super) unsafe fn copy_into(&mut self, job: &mut Job, iovs: &[IoVec]) -> Result<IoVec> {
        job.bytes = self.buffer();
        for iov in iovs {
            if iov.len > INJECT_LIMIT - job.bytes.len() {
                return Err(FI_EMSGSIZE);
            }
            // SAFETY: the caller's promise.
            job.bytes.extend_from_slice(unsafe { list(iov.base, iov.len) }?);
        }
        Ok(job.iov())
    }

    /// A peer may receive a message and close before the question behind it arrives. If it closed
    /// without receiving it, that is no different from its closing just after the answer.
    pub(super) fn on_confirmation(&mut self, index: usize, result: verbline::Result<Status>) {
        self.end_part(
            index,
            result.err().filter(|error| !is_goodbye(error)).map(Failure::from),
            None,
        );
    }

    pub(super) fn on_part(&mut self, index: usize, result: verbline::Result<Status>) {
        if matches!(result, Err(Error::Access(AccessError::NoticeWithheld))) {
            return self.send_withheld_data(index);
        }
        let status = result.as_ref().ok().copied();
        self.end_part(index, result.err().map(Failure::from), status);
    }

    pub(super) fn end_part(
        &mut self,
        index: usize,
        failure: Option<Failure>,
        status: Option<Status>,
    ) {
        let job = &mut self.jobs[index];
        job.parts -= 1;
        if job.failure.is_none() {
            job.failure = failure;
        }
        if job.parts > 0 {
            return;
        }
        let Job { receipt, work, failure, mut bytes, .. } = self.jobs.remove(index);
        match work {
            Work::Send => self.report(receipt, failure),
            Work::Access(pending) => self.on_access_end(receipt, pending, failure, status),
            Work::Lookup(peer, question) => {
                let answer = &bytes[..status.map_or(0, |status| status.len)];
                self.on_answer(peer, question, failure.map_or(Ok(answer), Err));
            }
            Work::Answer => {}
        }
        if bytes.capacity() > 0 && self.spare_buffers.len() < SPARE_BUFFERS {
            bytes.clear();
            self.spare_buffers.push(bytes);
        }
    }

    pub(super) fn report(&mut self, receipt: Receipt, failure: Option<Failure>) {
        match failure {
            None => self.reports.succeed(receipt, receipt.entry(), FI_ADDR_NOTAVAIL),
            Some(failure) => self.reports.fail(receipt, failure),
        }
    }
}
