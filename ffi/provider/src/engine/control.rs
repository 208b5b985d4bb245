//! Sending and handling the messages that one provider sends another.

use verbline::{Envelope, Error, Filter, Peer, Status};

use super::jobs::{Job, Work};
use super::reports::Receipt;
use super::{Engine, word};
use crate::objects::cq::Entry;
use crate::sys::*;
use crate::wire::{self, CONTROL, Control, GRANTS, Grant};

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
        let Ok(status @ Status { source, .. }) = result else { return };
        match Control::decode(status.tag, status.data) {
            Some(Control::Lookup { key }) => self.answer(source, key),
            Some(Control::Written { len }) => {
                let receipt = Receipt::new(std::ptr::null_mut(), FI_RMA | FI_REMOTE_WRITE, 0);
                let entry = Entry { len, tag: 0, ..receipt.entry_for(&status) };
                let source = self.peers.source(&self.core, source);
                self.reports.rx.queue.iter().for_each(|queue| queue.push(entry, source));
            }
            None => {}
        }
    }

    /// Asks `peer` about `key`. The receive names the peer, so it fails if the peer does.
    pub(super) fn ask(&mut self, peer: Peer, key: u64) {
        let mut job = Job::internal(Work::Lookup(peer, key), self.buffer());
        job.bytes.resize(Grant::ROOM, 0);
        let (iov, index) = (job.iov(), self.jobs.insert(job));
        // SAFETY: the job keeps its bytes until the receive ends.
        unsafe {
            self.core.post_recv(
                Filter::new(key).context(GRANTS).source(peer),
                &[iov],
                word::of(word::PART, index),
            );
            self.core.post_send(peer, wire::lookup(key), &[], word::IGNORED);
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
