//! Untagged receives, among them buffers that take many messages.
//!
//! The core has one receive at a time for what is left of the first such buffer. Receives that
//! were posted later wait here, so that they cannot take a message out of turn.

use std::ffi::c_void;

use verbline::raw::IoVec;
use verbline::{Error, Filter, Status};

use super::reports::Receipt;
use super::{Engine, UNTAGGED, Untagged, Waiting, user_data};
use crate::boundary::Result;
use crate::sys::*;

impl Engine {
    /// # Safety
    /// The memory that `iovs` names is the provider's to write until it is reported as released.
    pub unsafe fn receive_untagged(
        &mut self,
        from: fi_addr_t,
        iovs: &[IoVec],
        context: *mut c_void,
        flags: Option<u64>,
    ) -> Result {
        let flags = self.reports.rx.flags(flags);
        let receipt = Receipt::new(context, FI_MSG | FI_RECV, flags).receiving(iovs);
        let (any, source) =
            (Filter::any().context(UNTAGGED), self.peers.resolve_source(&self.core, from)?);
        let (filter, multi) =
            (source.map_or(any, |peer| any.source(peer)), flags & FI_MULTI_RECV != 0);
        if multi && !matches!(iovs, [iov] if !iov.base.is_null()) {
            return Err(FI_EINVAL);
        }
        // A buffer for one peer would hold up the receives for all others.
        if multi && source.is_some() {
            return Err(FI_EOPNOTSUPP);
        }
        let Untagged { line, least_room } = &mut self.untagged;
        line.push_back(Waiting {
            receipt,
            filter,
            iovs: iovs.into(),
            multi,
            least_room: *least_room,
            cancelled: false,
        });
        if line.len() == 1 {
            self.post_untagged();
        }
        Ok(())
    }

    /// Posts the receives in line, up to and including the first multi-receive buffer.
    fn post_untagged(&mut self) {
        while let Some(first) = self.untagged.line.front() {
            if first.multi {
                // SAFETY: `receive_untagged` was promised the memory.
                return unsafe { self.core.post_recv(first.filter, &first.iovs, user_data::MULTI) };
            }
            let Some(Waiting { receipt, filter, iovs, .. }) = self.untagged.line.pop_front() else {
                return;
            };
            shrink!(self.untagged.line);
            // SAFETY: as above.
            unsafe { self.post_receive(filter, &iovs, receipt) };
        }
    }

    pub(super) fn on_multi(&mut self, result: verbline::Result<Status>) {
        let Some(first) = self.untagged.line.front_mut() else { return };
        let (free, whole) = (&mut first.iovs[0], first.receipt);
        let mut receipt = Receipt { buffer: free.base, ..whole };
        let mut released = match &result {
            Ok(status) => {
                *free =
                    IoVec { base: free.base.wrapping_add(status.len), len: free.len - status.len };
                free.len < first.least_room.max(1)
            }
            // A sender that dies in mid-message costs only that message.
            Err(error) => !matches!(error, Error::Peer { .. }),
        };
        if released {
            receipt.flags |= FI_MULTI_RECV | FI_COMPLETION;
        }
        let cancelled_late = first.cancelled && !released;
        self.on_plain(receipt, result);
        if cancelled_late {
            self.reports.fail(
                Receipt { flags: whole.flags | FI_MULTI_RECV, ..whole },
                Error::Cancelled.into(),
            );
            released = true;
        }
        if released {
            self.untagged.line.pop_front();
        }
        self.post_untagged();
    }

    pub(super) fn cancel_untagged(&mut self, context: *mut c_void) -> bool {
        let line = &mut self.untagged.line;
        match line
            .iter()
            .position(|waiting| waiting.receipt.context == context && !waiting.cancelled)
        {
            None => return false,
            Some(0) => {
                // If a message has matched, the buffer is released behind it.
                line[0].cancelled = true;
                self.core.cancel(user_data::MULTI);
            }
            Some(place) => {
                let Some(Waiting { mut receipt, multi, .. }) = line.remove(place) else {
                    return false;
                };
                receipt.flags |= if multi { FI_MULTI_RECV } else { 0 };
                self.reports.fail(receipt, Error::Cancelled.into());
            }
        }
        true
    }
}
