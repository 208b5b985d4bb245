//! The empty messages that one provider sends another. The low byte of the tag is the kind.

use verbline::{Envelope, Error, Filter, Peer, Status};

use super::jobs::{Job, Work};
use super::reports::Receipt;
use super::{CONTROL, Engine, GRANTS, word};
use crate::objects::cq::Entry;
use crate::sys::*;

/// Sent synchronously behind a message, so that its end shows the message to have arrived.
const CONFIRMATION: u64 = 0;
/// Asks what the key in its data word stands for.
const LOOKUP: u64 = 1;
/// Follows a write, with its remote CQ data. The rest of the tag is the write's length.
const WRITTEN: u64 = 2;

/// More than any grant needs.
const ANSWER_SIZE: usize = 2048;

pub fn confirmation() -> Envelope {
    Envelope::new(CONFIRMATION).context(CONTROL).synchronous()
}

pub fn written(len: usize, data: u64) -> Envelope {
    Envelope::new((len as u64) << 8 | WRITTEN).context(CONTROL).data(data)
}

impl Engine {
    pub(super) fn await_control(&mut self) {
        // SAFETY: no memory is named.
        unsafe { self.core.post_recv(Filter::any().context(CONTROL), &[], word::CONTROL) };
    }

    pub(super) fn on_control(&mut self, result: verbline::Result<Status>) {
        if result == Err(Error::Closed) {
            return;
        }
        self.await_control();
        let Ok(status @ Status { source, tag, data: Some(data), .. }) = result else { return };
        match tag & 0xff {
            LOOKUP => self.answer(source, data),
            WRITTEN => {
                let receipt = Receipt::new(std::ptr::null_mut(), FI_RMA | FI_REMOTE_WRITE, 0);
                let entry =
                    Entry { len: (tag >> 8) as usize, tag: 0, ..receipt.entry_for(&status) };
                let source = self.peers.source(&self.core, source);
                self.reports.rx.queue.iter().for_each(|queue| queue.push(entry, source));
            }
            _ => {}
        }
    }

    /// Asks `peer` about `key`. The receive names the peer, so it fails if the peer does.
    pub(super) fn ask(&mut self, peer: Peer, key: u64) {
        let mut job = Job::internal(Work::Lookup(peer, key), self.buffer());
        job.bytes.resize(ANSWER_SIZE, 0);
        let (iov, index) = (job.iov(), self.jobs.insert(job));
        // SAFETY: the job keeps its bytes until the receive ends.
        unsafe {
            self.core.post_recv(
                Filter::new(key).context(GRANTS).source(peer),
                &[iov],
                word::of(word::PART, index),
            );
            self.core.post_send(
                peer,
                Envelope::new(LOOKUP).context(CONTROL).data(key),
                &[],
                word::IGNORED,
            );
        }
    }

    /// An empty answer says that there is no such key.
    fn answer(&mut self, peer: Peer, key: u64) {
        let mut job = Job::internal(Work::Answer, self.buffer());
        if let Some(grant) = self.domain.registry().grant(self.name, key) {
            grant.encode(&mut job.bytes);
        }
        let (iov, index) = (job.iov(), self.jobs.insert(job));
        // SAFETY: the job keeps its bytes until the send ends.
        unsafe {
            self.core.post_send(
                peer,
                Envelope::new(key).context(GRANTS),
                &[iov],
                word::of(word::PART, index),
            )
        };
    }
}
