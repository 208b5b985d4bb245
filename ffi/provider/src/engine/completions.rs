//! Polls the core, and hands each completion to the operation that it belongs to.

use std::time::Duration;

use verbline::raw::Completion;
use verbline::{Error, Status};

use super::reports::{Receipt, STRANDED};
use super::{Earlier, Engine, Job, user_data};
use crate::failure::is_goodbye;
use crate::objects::cq::Entry;
use crate::objects::progress::Source;
use crate::sys::*;

/// Completions taken from the core at once.
const BATCH: usize = 256;
/// How often one call goes back to the core for more.
const ROUNDS: usize = 32;
const SPARE_BUFFERS: usize = 1024;

impl Source for Engine {
    #[inline(always)]
    fn progress(&mut self) -> bool {
        let Self { core, peers, reports, receipts, deferred, .. } = self;
        let count = core.poll_each(
            BATCH,
            Some(Duration::ZERO),
            #[inline(always)]
            |completion| match (user_data::split(completion.user), &completion.result) {
                ((user_data::PLAIN, index), Ok(status))
                    if deferred.is_empty() && !peers.names_sources =>
                {
                    reports.succeed(receipts.remove(index), status, FI_ADDR_NOTAVAIL)
                }
                _ => defer(deferred, completion),
            },
        );
        if count > 0 {
            if !deferred.is_empty() {
                self.on_deferred();
            }
            // A slab cannot move its entries, so it shrinks only as far as the last one in use.
            shrink!(self.receipts);
        }
        count > 0
    }
}

#[inline(never)]
fn defer(deferred: &mut Vec<Completion>, completion: &Completion) {
    deferred.push(completion.clone());
}

impl Engine {
    #[inline(never)]
    fn on_deferred(&mut self) {
        let mut completions = std::mem::take(&mut self.deferred);
        for round in 1.. {
            // Receives that are posted one at a time may find their next message waiting.
            let mut has_reposted = false;
            for Completion { user, result, .. } in completions.drain(..) {
                let (kind, index) = user_data::split(user);
                has_reposted |= matches!(kind, user_data::MULTI | user_data::WRITTEN);
                match kind {
                    user_data::PLAIN => {
                        let receipt = self.receipts.remove(index);
                        self.on_plain(receipt, result);
                    }
                    user_data::JOB => self.on_job(index, result),
                    user_data::MULTI => self.on_multi(result),
                    _ => self.on_written(result),
                }
            }
            if !has_reposted || round == ROUNDS || self.core.poll(&mut completions, BATCH) == 0 {
                break;
            }
        }
        self.deferred = completions;
        shrink!(self.jobs);
    }

    pub(super) fn on_plain(&mut self, receipt: Receipt, result: verbline::Result<Status>) {
        match result {
            Ok(status) if receipt.flags & FI_RECV == 0 => {
                self.reports.succeed(receipt, &status, FI_ADDR_NOTAVAIL)
            }
            Ok(status) => {
                self.reports.succeed(receipt, &status, self.peers.source(&self.core, status.source))
            }
            Err(error @ Error::Truncated { status, capacity, .. }) => {
                self.reports.count(receipt.flags, false);
                let source = self.peers.source(&self.core, status.source);
                let entry = Entry { len: capacity, ..receipt.entry_for(&status) };
                if let Some(queue) = self.reports.queue(receipt.flags) {
                    queue.push_error(entry, source, error.into(), status.len - capacity);
                }
            }
            // An MPI rank may finalize while another has a receive for it that it means to cancel.
            Err(error) if receipt.flags & FI_RECV != 0 && is_goodbye(&error) => {
                self.receipts.insert(Receipt { flags: receipt.flags | STRANDED, ..receipt });
            }
            Err(error) => self.reports.fail(receipt, error.into()),
        }
    }

    fn on_job(&mut self, index: usize, result: verbline::Result<Status>) {
        let Job { receipt, rma, mut bytes } = self.jobs.remove(index);
        if let Some((peer, Earlier { place, size })) = rma {
            self.load.end(peer);
            if let (Ok(Status { data: Some(earlier), .. }), false) = (&result, place.is_null()) {
                // SAFETY: `Engine::rma` was promised this place.
                unsafe {
                    match size {
                        4 => place.cast::<u32>().write_unaligned(*earlier as u32),
                        _ => place.cast::<u64>().write_unaligned(*earlier),
                    }
                }
            }
        }
        self.on_plain(receipt, result);
        if bytes.capacity() > 0 && self.spare_buffers.len() < SPARE_BUFFERS {
            bytes.clear();
            self.spare_buffers.push(bytes);
        }
    }
}
