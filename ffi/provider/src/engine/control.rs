//! Sending and handling the messages that one provider sends another.

use verbline::{Envelope, Error, Filter, Peer, Status};

use super::backlog::Question;
use super::jobs::{Job, Work};
use super::reports::Receipt;
use super::{Engine, user_data};
use crate::objects::cq::Entry;
use crate::sys::*;
use crate::wire::{self, CONTROL, Control, GRANTS, Grant};

impl Engine {
    pub(super) fn await_control(&mut self) {
        // SAFETY: no memory is named.
        unsafe { self.core.post_recv(Filter::any().context(CONTROL), &[], user_data::CONTROL) };
    }

    pub(super) fn on_control(&mut self, result: verbline::Result<Status>) {
        if result == Err(Error::Closed) {
            return;
        }
        self.await_control();
        let Ok(status @ Status { source, .. }) = result else { return };
        match Control::decode(status.tag, status.data) {
            Some(Control::Lookup { key }) => {
                let grant = self.domain.registry().grant(self.name, key);
                self.answer(source, key, grant);
            }
            Some(Control::Search { address, len }) => {
                let search = || self.domain.registry().search(self.name, address, len);
                let grant = self.domain.mends_keys.then(search).flatten();
                self.answer(source, address, grant);
            }
            Some(Control::Written { len }) => {
                let receipt = Receipt::new(std::ptr::null_mut(), FI_RMA | FI_REMOTE_WRITE, 0);
                let entry = Entry { len, tag: 0, ..receipt.entry_for(&status) };
                let source = self.peers.source(&self.core, source);
                self.reports.rx.queue.iter().for_each(|queue| queue.push(entry, source));
            }
            None => {}
        }
    }

    /// The receive names the peer, so it fails if the peer does.
    pub(super) fn ask(&mut self, peer: Peer, question: Question) {
        let (tag, envelope) = match question {
            Question::Key(key) => (key, wire::lookup(key)),
            Question::Place { address, len } => (address, wire::search(address, len)),
        };
        let mut job = Job::internal(Work::Lookup(peer, question), self.buffer());
        job.bytes.resize(Grant::ROOM, 0);
        let (iov, user) = (job.iov(), user_data::part(self.jobs.insert(job)));
        // SAFETY: the job keeps its bytes until the receive ends.
        unsafe { self.core.post_recv(Filter::new(tag).context(GRANTS).source(peer), &[iov], user) };
        // The core outwaits a stopped peer for an injection, which injected RMA needs too.
        if !self.backlogs.has_injected() || self.core.inject(peer, envelope, &[]) != Ok(true) {
            // SAFETY: no memory is named.
            unsafe { self.core.post_send(peer, envelope, &[], user_data::IGNORED) };
        }
    }

    /// An empty answer says that there is no such region.
    fn answer(&mut self, peer: Peer, tag: u64, grant: Option<Grant>) {
        let mut job = Job::internal(Work::Answer, self.buffer());
        if let Some(grant) = grant {
            grant.encode(&mut job.bytes);
        }
        let (iov, user) = (job.iov(), user_data::part(self.jobs.insert(job)));
        // SAFETY: the job keeps its bytes until the send ends.
        unsafe { self.core.post_send(peer, Envelope::new(tag).context(GRANTS), &[iov], user) };
    }
}
