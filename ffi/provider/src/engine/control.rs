//! Handling the messages that one provider sends another.

use verbline::{Error, Filter, Status};

use super::reports::Receipt;
use super::{Engine, user_data};
use crate::objects::cq::Entry;
use crate::sys::*;
use crate::wire::{self, CONTROL};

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
        let Ok(status) = result else { return };
        let Some(len) = wire::written_len(&status) else { return };
        let receipt = Receipt::new(std::ptr::null_mut(), FI_RMA | FI_REMOTE_WRITE, 0);
        let entry = Entry { len, tag: 0, ..receipt.entry_for(&status) };
        let source = self.peers.source(&self.core, status.source);
        self.reports.rx.queue.iter().for_each(|queue| queue.push(entry, source));
    }
}
