//! Small sends that wait to share a frame. Each is packed as it is posted, and ends when the frame
//! leaves.

use super::completions::push_with;
use super::sends::Small;
use super::wire::{Header, Record};
use super::{Core, OpId};
use crate::address::Peer;
use crate::device::{Device, LinkId, PACKET};
use crate::error::Error;
use crate::memory::Layout;
use crate::message::{Completion, Label, Status};

/// Room for the records that share a frame.
pub(super) const RECORD_SPACE: usize = PACKET - Header::SIZE;

pub(super) struct Batch {
    /// Narrow, so that adding to it cannot overflow.
    used: u16,
    payload: usize,
    /// Its sends: those that have an operation, and what the others will report.
    ops: Vec<OpId>,
    pub completions: Vec<Completion>,
    records: [u8; RECORD_SPACE],
}

impl Batch {
    fn records(&self) -> &[u8] {
        &self.records[..self.used.into()]
    }

    /// Lends the payload of a new record to fill, if there is room for one.
    #[inline(always)]
    fn add_record(&mut self, label: Label, len: usize) -> Option<&mut [u8]> {
        let start = usize::from(self.used);
        let end = start + Record::eager_overhead(&label) + len;
        let record = self.records.get_mut(start..end)?;
        (self.used, self.payload) = (end as u16, self.payload + len);
        Some(Record::write_eager(record, label))
    }

    pub fn len(&self) -> usize {
        self.ops.len() + self.completions.len()
    }
}

impl<D: Device> Core<D> {
    pub(super) fn open_batch(&mut self, link: LinkId) {
        self.connections[link].batch = Some(self.spare_batches.pop().unwrap_or_else(|| {
            let (ops, completions) = (Vec::new(), Vec::new());
            Batch { used: 0, payload: 0, ops, completions, records: [0; _] }.into()
        }));
    }

    /// Adds a small message to the batch for its peer, if it can. It will end with `word`.
    #[inline(always)]
    pub fn join_bytes(&mut self, to: Peer, label: Label, bytes: &[u8], word: u64) -> bool {
        self.link(to).is_some_and(|link| self.join_batch(link, label, Small::Bytes(bytes, word)))
    }

    /// Does the same with an operation in place of a word.
    #[inline(always)]
    pub fn join_as_op(&mut self, to: Peer, label: Label, bytes: &[u8]) -> Option<OpId> {
        let link = self.link(to)?;
        let batch = self.connections[link].last_batch()?;
        Layout::copy(bytes, batch.add_record(label, bytes.len())?);
        let (id, op) = self.ops.take();
        op.set_status(self.this, label, bytes.len());
        batch.ops.push(id);
        Some(id)
    }

    #[inline(always)]
    pub(super) fn join_batch(&mut self, link: LinkId, label: Label, send: Small<'_>) -> bool {
        let Some(batch) = self.connections[link].last_batch() else { return false };
        let len = send.len(&self.ops);
        let Some(payload) = batch.add_record(label, len) else { return false };
        send.copy(&self.ops, payload);
        match send {
            Small::Op(op) => {
                self.ops[op].set_status(self.this, label, len);
                batch.ops.push(op);
            }
            Small::Bytes(_, user) => push_with(&mut batch.completions, || Completion {
                user,
                result: Ok(Status::new(self.this, label, len)),
            }),
        }
        true
    }

    /// Moves the batch into the open frame, if there is one. Returns false if it does not fit.
    #[inline]
    pub(super) fn pack_batch(&mut self, link: LinkId, used: &mut usize) -> bool {
        let waiting = &mut self.connections[link].batch;
        let Some(batch) = waiting.take_if(|batch| *used + batch.records().len() <= PACKET) else {
            return waiting.is_none();
        };
        let records = batch.records();
        self.device.frame()[*used..][..records.len()].copy_from_slice(records);
        *used += records.len();
        self.count_sent(batch.len(), batch.payload);
        batch.ops.iter().for_each(|&op| self.end(op));
        self.retire_batch(batch);
        true
    }

    pub(super) fn fail_batch(&mut self, batch: Option<Box<Batch>>, error: &Error) {
        let Some(mut batch) = batch else { return };
        batch.ops.iter().for_each(|&op| self.fail(op, error.clone()));
        batch.completions.iter_mut().for_each(|completion| completion.result = Err(error.clone()));
        self.retire_batch(batch);
    }

    #[inline]
    fn retire_batch(&mut self, mut batch: Box<Batch>) {
        self.ended += batch.completions.len() as u64;
        self.news = true;
        self.completions.append(&mut batch.completions);
        batch.ops.clear();
        (batch.used, batch.payload) = (0, 0);
        self.spare_batches.push(batch);
    }
}
