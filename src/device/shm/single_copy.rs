//! Reading a peer's ordinary memory with `process_vm_readv`.

use std::ptr;
use std::sync::atomic::{Ordering, fence};

use nix::errno::Errno;
use nix::libc::{iovec, process_vm_readv};
use nix::unistd::Pid;

use super::ring::Inbound;
use crate::memory::Span;

/// The process at the other end of a link.
pub(super) struct Process {
    pid: Pid,
    /// The link's generation, and where that process has it.
    generation: u64,
    generation_address: u64,
    readable: bool,
}

pub(super) enum Unread {
    /// The link is closed or the process is another, so the bytes may be anything.
    Stale,
    /// These bytes cannot be read, as those of a device's memory cannot, or else none can.
    Refused,
}

impl Process {
    /// Finds out whether the kernel lets us read the process. Yama and containers often do not.
    pub fn probe(pid: Pid, generation_address: u64, inbound: &Inbound, wanted: bool) -> Self {
        let generation = inbound.generation();
        let mut process = Self { pid, generation, generation_address, readable: false };
        // SAFETY: an empty span is not written.
        let tried = wanted.then(|| unsafe { process.read(Span { start: 0, len: 0 }, 0, inbound) });
        process.readable = matches!(tried, Some(Ok(())));
        process
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// The read cannot be revoked, and a process number can be reused. So the same call fetches
    /// the generation from that process, and the generation must still stand afterwards.
    ///
    /// # Safety
    /// `into` is valid for writing.
    pub unsafe fn read(
        &mut self,
        into: Span,
        address: u64,
        inbound: &Inbound,
    ) -> Result<(), Unread> {
        let piece = |start: usize, len: usize| iovec {
            iov_base: ptr::with_exposed_provenance_mut(start),
            iov_len: len,
        };
        let mut seen = 0_u64;
        let local = [piece(into.start, into.len), piece((&raw mut seen).expose_provenance(), 8)];
        let remote =
            [piece(address as usize, into.len), piece(self.generation_address as usize, 8)];
        // SAFETY: the kernel writes only `into`, which the caller vouches for, and `seen`.
        let read = Errno::result(unsafe {
            process_vm_readv(self.pid.as_raw(), local.as_ptr(), 2, remote.as_ptr(), 2, 0)
        });
        fence(Ordering::SeqCst);
        match read {
            _ if inbound.generation() != self.generation || self.generation == 0 => {
                Err(Unread::Stale)
            }
            Ok(len) if len as usize != into.len + 8 => Err(Unread::Refused),
            Ok(_) if seen == self.generation => Ok(()),
            Ok(_) => Err(Unread::Stale),
            Err(Errno::EFAULT | Errno::ENOMEM) => Err(Unread::Refused),
            // That is also the answer once the process, or only its main thread, has ended.
            Err(_) => {
                self.readable = false;
                Err(Unread::Refused)
            }
        }
    }
}
