//! Small sends that wait to share a frame. Each is packed as it is posted, and ends when the frame
//! leaves.

use super::sends::Small;
use super::wire::{Header, Record};
use super::{Core, OpId};
use crate::device::{Device, LinkId, PACKET};
use crate::error::Error;
use crate::message::{Completion, Label, Status};

/// Room for the records that share a frame.
pub(super) const RECORD_SPACE: usize = PACKET - Header::SIZE;

pub(super) struct Batch {
    used: usize,
    payload: usize,
    /// Its sends: those that have an operation, and what the others will report.
    ops: Vec<OpId>,
    pub completions: Vec<Completion>,
    records: [u8; RECORD_SPACE],
}

impl Batch {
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

    /// Returns false if there is no batch, it has no room, or something must go between.
    #[inline(always)]
    pub(super) fn join_batch(&mut self, link: LinkId, label: Label, send: Small<'_>) -> bool {
        let connection = &mut self.connections[link];
        let is_last = connection.queue.is_empty() && !connection.peer_full;
        let Some(batch) = connection.batch.as_deref_mut().filter(|_| is_last) else { return false };
        let len = send.len(&self.ops);
        let end = batch.used + Record::eager_overhead(&label) + len;
        let Some(record) = batch.records.get_mut(batch.used..end) else { return false };
        send.copy(&self.ops, Record::write_eager(record, label));
        (batch.used, batch.payload) = (end, batch.payload + len);
        match send {
            Small::Op(op) => batch.ops.push(op),
            Small::Bytes(_, user) => {
                let result = Ok(Status::new(self.this, label, len));
                // Unlike `push`, this builds the value in place.
                batch.completions.extend([Completion { user, result }]);
            }
        }
        true
    }

    /// Moves the batch into the open frame, if there is one. Returns false if it does not fit.
    #[inline]
    pub(super) fn pack_batch(&mut self, link: LinkId, used: &mut usize) -> bool {
        let waiting = &mut self.connections[link].batch;
        let Some(batch) = waiting.take_if(|batch| *used + batch.used <= PACKET) else {
            return waiting.is_none();
        };
        self.device.frame()[*used..][..batch.used].copy_from_slice(&batch.records[..batch.used]);
        *used += batch.used;
        self.counters.messages_sent += batch.len() as u64;
        self.counters.bytes_sent += batch.payload as u64;
        self.counters.bytes_copied += batch.payload as u64;
        batch.ops.iter().for_each(|&op| self.succeed_as_sent(op));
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
