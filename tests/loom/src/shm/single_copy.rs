//! `process_vm_readv`, within one process.

use std::ptr;

use super::ring::Inbound;
use crate::memory::Span;

pub struct Process {
    pub is_readable: bool,
}

#[allow(dead_code)]
pub enum Unread {
    Stale,
    Refused,
}

impl Process {
    pub fn is_readable(&self) -> bool {
        self.is_readable
    }

    /// # Safety
    /// `into` is valid for writing, and as much at `address` for reading.
    pub unsafe fn read(&mut self, into: Span, address: u64, _: &Inbound) -> Result<(), Unread> {
        let from = ptr::with_exposed_provenance::<u8>(address as usize);
        // SAFETY: the caller's promise.
        unsafe { from.copy_to(ptr::with_exposed_provenance_mut(into.start), into.len) };
        Ok(())
    }
}
