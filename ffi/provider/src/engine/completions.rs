//! Polls the core, and hands each completion to the operation that it belongs to.

use verbline::raw::Completion;
use verbline::{Error, Status};

use super::jobs::{Job, Work};
use super::reports::Receipt;
use super::{BATCH, Engine, user_data};
use crate::burst::{BURST, is_spent};
use crate::failure::is_goodbye;
use crate::objects::cq::Entry;
use crate::sys::*;

/// How often one call goes back to the core for more.
const ROUNDS: usize = 32;
const SPARE_BUFFERS: usize = 1024;

impl Engine {
    /// Polls the core and reports what has ended. Returns whether anything has.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let busy = self.core.poll(&mut self.completions, BATCH) > 0;
        if busy {
            self.handle_completions();
        }
        busy
    }

    #[inline(always)]
    fn handle_completions(&mut self) {
        let mut completions = std::mem::take(&mut self.completions);
        for round in 1.. {
            // Receives that are posted one at a time may find their next message waiting.
            let mut reposted = false;
            for Completion { user, result, .. } in &completions {
                match (user_data::split(*user), result) {
                    ((user_data::PLAIN, index), Ok(status)) => {
                        let receipt = self.receipts.remove(index);
                        self.on_success(receipt, status);
                    }
                    ((kind, index), _) => reposted |= self.on_other(kind, index, result),
                }
            }
            completions.clear();
            if !reposted || round == ROUNDS || !self.poll_again(&mut completions) {
                break;
            }
        }
        self.completions = completions;
        if self.receipts.capacity() | self.jobs.capacity() >= BURST {
            self.shrink();
        }
    }

    /// A slab cannot move its entries, so it shrinks only as far as the last one in use.
    #[cold]
    fn shrink(&mut self) {
        if is_spent(self.receipts.len(), self.receipts.capacity()) {
            self.receipts.shrink_to_fit();
        }
        if is_spent(self.jobs.len(), self.jobs.capacity()) {
            self.jobs.shrink_to_fit();
        }
    }

    #[inline(never)]
    fn poll_again(&self, into: &mut Vec<Completion>) -> bool {
        self.core.poll(into, BATCH) > 0
    }

    /// Returns whether a receive has been posted again.
    #[inline(never)]
    fn on_other(&mut self, kind: u64, index: usize, result: &verbline::Result<Status>) -> bool {
        match (kind, result.clone()) {
            (user_data::PLAIN, result) => {
                let receipt = self.receipts.remove(index);
                self.on_plain(receipt, result);
            }
            (user_data::JOB, result) => self.on_job(index, result),
            (user_data::MULTI, result) => self.on_multi(result),
            (_, result) => self.on_written(result),
        }
        matches!(kind, user_data::MULTI | user_data::WRITTEN)
    }

    pub(super) fn on_plain(&mut self, receipt: Receipt, result: verbline::Result<Status>) {
        match result {
            Ok(status) => self.on_success(receipt, &status),
            Err(error) => self.on_plain_error(receipt, error),
        }
    }

    #[inline(always)]
    fn on_success(&mut self, receipt: Receipt, status: &Status) {
        if receipt.flags & FI_RECV == 0 {
            return self.reports.succeed(receipt, receipt.entry(), FI_ADDR_NOTAVAIL);
        }
        let source = self.peers.source(&self.core, status.source);
        self.reports.succeed(receipt, receipt.entry_for(status), source);
    }

    #[cold]
    fn on_plain_error(&mut self, receipt: Receipt, error: Error) {
        match error {
            Error::Truncated { status, capacity, .. } => {
                self.reports.count(receipt.flags, false);
                let source = self.peers.source(&self.core, status.source);
                let entry = Entry { len: capacity, ..receipt.entry_for(&status) };
                if let Some(queue) = self.reports.queue(receipt.flags) {
                    queue.push_error(entry, source, error.into(), status.len - capacity);
                }
            }
            // An MPI rank may finalize while another has a receive for it that it means to cancel.
            _ if receipt.flags & FI_RECV != 0 && is_goodbye(&error) => self.stranded.push(receipt),
            _ => self.reports.fail(receipt, error.into()),
        }
    }

    fn on_job(&mut self, index: usize, result: verbline::Result<Status>) {
        let Job { receipt, work, mut bytes } = self.jobs.remove(index);
        if let Work::Rma(peer, place) = work {
            self.load.end(peer);
            if let (Ok(Status { data: Some(earlier), .. }), false) = (&result, place.is_null()) {
                // SAFETY: `Engine::rma` was promised this place.
                unsafe { place.write_unaligned(*earlier) };
            }
        }
        self.on_plain(receipt, result);
        if bytes.capacity() > 0 && self.spare_buffers.len() < SPARE_BUFFERS {
            bytes.clear();
            self.spare_buffers.push(bytes);
        }
    }
}
