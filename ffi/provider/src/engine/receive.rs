//! Tagged receives, peeks, claims and cancellation.

use std::ffi::c_void;
use std::time::Duration;

use verbline::raw::IoVec;
use verbline::{Error, Filter, Status};

use super::reports::{Receipt, STRANDED};
use super::{Engine, TAGGED, user_data};
use crate::boundary::Result;
use crate::failure::{Failure, is_goodbye};
use crate::objects::cq::Entry;
use crate::objects::progress::Source;
use crate::sys::*;

const KIND: u64 = FI_TAGGED | FI_RECV;
const NO_MESSAGE: Failure = Failure::new(FI_ENOMSG, "no message matches");

/// Which tagged messages a receive accepts.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub from: fi_addr_t,
    pub tag: u64,
    pub ignore: u64,
}

impl Engine {
    #[inline(always)]
    fn filter(&mut self, wanted: Wanted) -> Result<Filter> {
        let filter = Filter::new(wanted.tag).ignore(wanted.ignore).context(TAGGED);
        Ok(self
            .peers
            .resolve_source(&self.core, wanted.from)?
            .map_or(filter, |peer| filter.source(peer)))
    }

    /// # Safety
    /// The memory that `iovs` names is the provider's to write until the receive ends.
    #[inline(always)]
    pub(super) unsafe fn post_receive(&mut self, filter: Filter, iovs: &[IoVec], receipt: Receipt) {
        let user = user_data::of(user_data::PLAIN, self.receipts.insert(receipt));
        // SAFETY: the caller's promise is the same one.
        unsafe { self.core.post_recv(filter, iovs, user) };
    }

    /// # Safety
    /// As for [`Engine::post_receive`].
    #[inline(always)]
    pub unsafe fn receive_tagged(
        &mut self,
        wanted: Wanted,
        iovs: &[IoVec],
        context: *mut c_void,
        flags: Option<u64>,
    ) -> Result {
        let filter = self.filter(wanted)?;
        let receipt = Receipt::new(context, KIND, self.reports.rx.flags(flags)).receiving(iovs);
        // SAFETY: the caller's promise is the same one.
        unsafe { self.post_receive(filter, iovs, receipt) };
        Ok(())
    }

    /// Reports the first message that matches, and with `FI_CLAIM` or `FI_DISCARD` takes it.
    pub fn peek(&mut self, wanted: Wanted, context: *mut c_void, flags: u64) -> Result {
        let keeps = flags & FI_CLAIM != 0;
        if keeps
            && (flags & FI_DISCARD != 0
                || context.is_null()
                || self.claims.contains_key(&context.addr()))
        {
            return Err(FI_EINVAL);
        }
        let (filter, once) = (self.filter(wanted)?, Some(Duration::ZERO));
        let found = if flags & (FI_CLAIM | FI_DISCARD) == 0 {
            self.core.probe(filter, once)
        } else {
            self.core.claim(filter, once).map(|claim| {
                let status = claim.as_ref()?.status();
                self.claims.extend(claim.filter(|_| keeps).map(|claim| (context.addr(), claim)));
                Some(status)
            })
        };
        let receipt = Receipt::new(context, KIND, 0);
        match found {
            Ok(Some(status)) => self.describe(receipt.entry_for(&status), &status),
            Err(error) if !is_goodbye(&error) => self.reports.fail(receipt, error.into()),
            _ => self.reports.fail(receipt, NO_MESSAGE),
        }
        Ok(())
    }

    /// The entry is the whole answer, so even selective completion makes one. Nothing is counted.
    pub(super) fn describe(&mut self, entry: Entry, status: &Status) {
        let source = self.peers.source(&self.core, status.source);
        self.reports.rx.queue.iter().for_each(|queue| queue.push(entry, source));
    }

    /// Receives or discards the message that a peek with this context has claimed.
    ///
    /// # Safety
    /// As for [`Engine::post_receive`].
    pub unsafe fn receive_claimed(
        &mut self,
        iovs: &[IoVec],
        context: *mut c_void,
        flags: u64,
    ) -> Result {
        let claim = self.claims.remove(&context.addr()).ok_or(FI_EINVAL)?;
        shrink!(self.claims);
        let receipt = Receipt::new(context, KIND, self.reports.rx.flags(Some(flags)));
        if flags & FI_DISCARD == 0 {
            let user =
                user_data::of(user_data::PLAIN, self.receipts.insert(receipt.receiving(iovs)));
            // SAFETY: the caller's promise is the same one.
            unsafe { claim.post_recv(iovs, user) };
        } else if receipt.flags & FI_COMPLETION != 0 {
            self.describe(receipt.entry_for(&claim.status()), &claim.status());
        }
        Ok(())
    }

    /// Cancels one receive with this context, if one has no message yet.
    pub fn cancel(&mut self, context: *mut c_void) {
        let mut candidates = self.receipts.iter().filter(|(_, receipt)| receipt.context == context);
        if candidates.any(|(index, _)| self.core.cancel(user_data::of(user_data::PLAIN, index)))
            || self.cancel_untagged(context)
        {
            return;
        }
        // The core may have ended it for its peer's goodbye, which only a poll brings here.
        let find = |engine: &Self, flags| {
            let mut receipts = engine.receipts.iter();
            receipts.find(|(_, it)| it.context == context && it.flags & flags != 0).map(|it| it.0)
        };
        while find(self, FI_RECV).is_some() && self.progress() {}
        if let Some(index) = find(self, STRANDED) {
            let receipt = self.receipts.remove(index);
            let receipt = Receipt { flags: receipt.flags & !STRANDED, ..receipt };
            self.reports.fail(receipt, Error::Cancelled.into());
            shrink!(self.receipts);
        }
    }
}
