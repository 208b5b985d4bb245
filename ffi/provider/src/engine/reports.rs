//! Where the end of an operation goes: the queues and counters that are bound to the endpoint.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use verbline::raw::IoVec;
use verbline::{Error, Status};

use crate::boundary::{Result, only_flags};
use crate::failure::Failure;
use crate::objects::Object;
use crate::objects::counter::Counter;
use crate::objects::cq::{Cq, Entry};
use crate::objects::progress::Progress;
use crate::sys::*;

/// What a counter can count. These are neighbouring bits, and an operation has one of them.
const COUNTED: u64 = FI_READ | FI_WRITE | FI_RECV | FI_SEND;

/// Marks a receive that names a peer which has said goodbye. Only a cancellation ends it.
pub const STRANDED: u64 = 1 << 62;

/// What is kept of a call until it ends.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub context: *mut c_void,
    /// The flags of its entry, and `FI_COMPLETION` if success makes one.
    pub flags: u64,
    pub buffer: *mut u8,
}

impl Receipt {
    /// `flags` are the call's, after [`Side::flags`].
    #[inline(always)]
    pub fn new(context: *mut c_void, kind: u64, flags: u64) -> Self {
        Self { context, flags: kind | flags & FI_COMPLETION, buffer: ptr::null_mut() }
    }

    #[inline(always)]
    pub fn receiving(self, iovs: &[IoVec]) -> Self {
        Self { buffer: iovs.first().map_or(self.buffer, |iov| iov.base), ..self }
    }

    #[inline(always)]
    pub fn entry(self) -> Entry {
        let Self { context, flags, buffer } = self;
        Entry {
            op_context: context,
            flags: flags & !FI_COMPLETION,
            len: 0,
            buf: buffer.cast(),
            data: 0,
            tag: 0,
        }
    }

    #[inline(always)]
    pub fn entry_for(self, status: &Status) -> Entry {
        let entry = self.entry();
        let flags = entry.flags | if status.data.is_some() { FI_REMOTE_CQ_DATA } else { 0 };
        Entry { flags, len: status.len, data: status.data.unwrap_or(0), tag: status.tag, ..entry }
    }
}

/// The transmit or the receive half of an endpoint.
pub struct Side<E> {
    pub queue: Option<Arc<Object<Cq<E>>>>,
    /// For calls that take no flags.
    pub default_flags: u64,
    /// `FI_COMPLETION`, unless completion is selective.
    forced_flags: u64,
}

impl<E> Side<E> {
    /// The flags in force for a call that gave these, or that takes none.
    #[inline(always)]
    pub fn flags(&self, given: Option<u64>) -> u64 {
        given.unwrap_or(self.default_flags) | self.forced_flags
    }
}

pub struct Reports<E> {
    pub tx: Side<E>,
    pub rx: Side<E>,
    counters: [Option<Arc<Object<Counter<E>>>>; 4],
    /// The flags that have a counter.
    counted: u64,
    last_logged: Option<Error>,
}

fn counter_index(flags: u64) -> usize {
    ((flags & COUNTED).trailing_zeros() - COUNTED.trailing_zeros()) as usize
}

impl<E> Reports<E> {
    pub fn new(tx_flags: u64, rx_flags: u64) -> Self {
        let side = |default_flags| Side { queue: None, default_flags, forced_flags: FI_COMPLETION };
        Self {
            tx: side(tx_flags),
            rx: side(rx_flags),
            counters: Default::default(),
            counted: 0,
            last_logged: None,
        }
    }

    pub fn bind_queue(&mut self, queue: &Arc<Object<Cq<E>>>, flags: u64) -> Result {
        only_flags(flags, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)?;
        let sides = [(&mut self.tx, FI_TRANSMIT), (&mut self.rx, FI_RECV)];
        let sides: Vec<_> = sides.into_iter().filter(|(_, flag)| flags & flag != 0).collect();
        if sides.is_empty() || sides.iter().any(|(side, _)| side.queue.is_some()) {
            return Err(FI_EINVAL);
        }
        for (side, _) in sides {
            side.queue = Some(queue.clone());
            side.forced_flags =
                if flags & FI_SELECTIVE_COMPLETION == 0 { FI_COMPLETION } else { 0 };
        }
        Ok(())
    }

    pub fn bind_counter(&mut self, counter: &Arc<Object<Counter<E>>>, flags: u64) -> Result {
        only_flags(flags, COUNTED)?;
        if flags == 0 || flags & self.counted != 0 {
            return Err(FI_EINVAL);
        }
        self.counted |= flags;
        for flag in
            [FI_READ, FI_WRITE, FI_RECV, FI_SEND].into_iter().filter(|flag| flags & flag != 0)
        {
            self.counters[counter_index(flag)] = Some(counter.clone());
        }
        Ok(())
    }

    /// Each direction in use needs a queue, for its errors if for nothing else.
    pub fn check_bound(&self, caps: u64) -> Result {
        let lacks = |side: &Side<E>, uses| side.queue.is_none() && caps & uses != 0;
        let lacking = lacks(&self.tx, FI_SEND | FI_READ | FI_WRITE) || lacks(&self.rx, FI_RECV);
        if lacking || self.tx.queue.is_none() && self.rx.queue.is_none() {
            Err(FI_ENOCQ as c_int)
        } else {
            Ok(())
        }
    }

    /// Visits everything whose reading must drive this endpoint.
    pub fn each_source(&self, mut visit: impl FnMut(&Progress<E>)) {
        [&self.tx.queue, &self.rx.queue]
            .into_iter()
            .flatten()
            .for_each(|queue| visit(&queue.progress));
        self.counters.iter().flatten().for_each(|counter| visit(&counter.progress));
    }

    #[inline(always)]
    pub fn count(&self, flags: u64, succeeded: bool) {
        if flags & self.counted != 0
            && let Some(counter) = &self.counters[counter_index(flags)]
        {
            counter.count(succeeded);
        }
    }

    #[inline(always)]
    pub fn queue(&self, flags: u64) -> Option<&Cq<E>> {
        let side = if flags & FI_RECV == 0 { &self.tx } else { &self.rx };
        side.queue.as_deref().map(|queue| &**queue)
    }

    #[inline(always)]
    pub fn succeed(&self, receipt: Receipt, status: &Status, source: fi_addr_t) {
        self.count(receipt.flags, true);
        if receipt.flags & FI_COMPLETION != 0
            && let Some(queue) = self.queue(receipt.flags)
        {
            let is_receive = receipt.flags & FI_RECV != 0;
            queue
                .push(if is_receive { receipt.entry_for(status) } else { receipt.entry() }, source);
        }
    }

    #[cold]
    pub fn fail(&mut self, receipt: Receipt, failure: Failure) {
        if !matches!(failure.code, FI_ECANCELED | FI_ENOMSG) {
            self.log(&failure.error);
        }
        // A peek that finds nothing has not failed to receive.
        if failure.code != FI_ENOMSG {
            self.count(receipt.flags, false);
        }
        if let Some(queue) = self.queue(receipt.flags) {
            queue.push_error(receipt.entry(), FI_ADDR_NOTAVAIL, failure, 0);
        }
    }

    /// One dead peer fails many operations, and is worth one line.
    pub fn log(&mut self, error: &Error) {
        if self.last_logged.as_ref() != Some(error) {
            log::warn!("{error}");
            self.last_logged = Some(error.clone());
        }
    }
}
