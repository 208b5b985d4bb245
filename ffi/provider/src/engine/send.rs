//! Sends, and what each completion level adds to one.

use std::ffi::c_void;
use std::slice;

use verbline::raw::{INJECT_LIMIT, IoVec};
use verbline::{Envelope, Peer};

use super::reports::Receipt;
use super::{Engine, TAGGED, UNTAGGED, user_data};
use crate::boundary::{Result, list};
use crate::failure::{Failure, is_goodbye};
use crate::objects::progress::Source;
use crate::sys::*;

const CONFIRMED: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

/// Where a message goes, and what it is labelled with.
#[derive(Clone, Copy)]
pub struct Message {
    pub to: fi_addr_t,
    pub tag: Option<u64>,
    pub data: Option<u64>,
}

impl Message {
    #[inline(always)]
    fn envelope(self) -> Envelope {
        let envelope = match self.tag {
            Some(tag) => Envelope::new(tag).context(TAGGED),
            None => Envelope::new(0).context(UNTAGGED),
        };
        self.data.map_or(envelope, |data| envelope.data(data))
    }

    #[inline(always)]
    fn kind(self) -> u64 {
        FI_SEND | if self.tag.is_some() { FI_TAGGED } else { FI_MSG }
    }
}

impl Engine {
    /// `flags` is `None` for a call that takes none.
    ///
    /// # Safety
    /// The memory that `iovs` names is readable until the send ends, or with `FI_INJECT` until this returns.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        message: Message,
        iovs: &[IoVec],
        context: *mut c_void,
        flags: Option<u64>,
    ) -> Result {
        let peer = self.peers.resolve(&self.core, message.to)?;
        let flags = self.reports.tx.flags(flags);
        let receipt = Receipt::new(context, message.kind(), flags);
        // SAFETY: the caller's promise is the same one.
        unsafe {
            if flags & (FI_INJECT | FI_MATCH_COMPLETE | CONFIRMED) != 0 {
                return self.send_as_job(peer, message.envelope(), iovs, receipt, flags);
            }
            let user = user_data::of(user_data::PLAIN, self.receipts.insert(receipt));
            self.core.post_send(peer, message.envelope(), iovs, user);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Engine::send`].
    #[inline(never)]
    unsafe fn send_as_job(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        iovs: &[IoVec],
        receipt: Receipt,
        flags: u64,
    ) -> Result {
        let envelope = if flags & CONFIRMED != 0 { envelope.delivered() } else { envelope };
        let envelope =
            if flags & FI_MATCH_COMPLETE != 0 { envelope.synchronous() } else { envelope };
        // SAFETY: the memory is the caller's or the job's, and either lasts until the job ends.
        unsafe {
            let (user, copy) = self.start_job(receipt, None, iovs, flags & FI_INJECT != 0)?;
            self.core.post_send(peer, envelope, copy.as_ref().map_or(iovs, slice::from_ref), user);
        }
        Ok(())
    }

    /// # Safety
    /// `start` is null or points to `len` readable bytes.
    #[inline(always)]
    pub unsafe fn inject(&mut self, message: Message, start: *const c_void, len: usize) -> Result {
        // The advertised size may be less, but MPICH injects its own short headers regardless.
        if len > INJECT_LIMIT {
            return Err(FI_EMSGSIZE);
        }
        let peer = self.peers.resolve(&self.core, message.to)?;
        // SAFETY: the caller's promise.
        let data = unsafe { list(start.cast::<u8>(), len) }?;
        match self.core.inject(peer, message.envelope(), data) {
            Ok(true) => {
                self.reports.count(FI_SEND, true);
                Ok(())
            }
            // A rank may finalize before its freed synchronous send is acknowledged. MPICH would abort.
            Err(error) if is_goodbye(&error) && self.is_mpi => Ok(()),
            refused => Err(self.on_refusal(refused.err())),
        }
    }

    #[cold]
    pub(super) fn on_refusal(&mut self, error: Option<verbline::Error>) -> i32 {
        let Some(error) = error else {
            // Some programs try again without reading a queue.
            self.progress();
            return FI_EAGAIN;
        };
        self.reports.log(&error);
        Failure::from(error).code
    }
}
