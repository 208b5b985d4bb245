//! Reading a peer's ordinary memory with `process_vm_readv`.

use std::ptr;
use std::sync::atomic::{Ordering, fence};

use nix::errno::Errno;
use nix::libc::{iovec, process_vm_readv};
use nix::unistd::Pid;

use super::Shm;
use super::ring::Inbound;
use crate::device::{Busy, Event, LinkId, Loss, Remote, SHORT_READ};
use crate::memory::{Loan, Span};

/// Bytes read between two polls. The endpoint is locked meanwhile, and small messages wait.
const BYTES_PER_POLL: usize = 1 << 20;
/// For how many reads after the last such message that is [`SHORT_READ`] instead.
pub(super) const SHORT_READS: u32 = 16;

/// The process at the other end of a link.
pub(super) struct Process {
    pid: Pid,
    /// The link's generation, and where that process has it.
    generation: u64,
    generation_address: u64,
    readable: bool,
}

enum Unread {
    /// The link is closed or the process is another, so the bytes may be anything.
    Stale,
    /// These bytes cannot be read, as those of a device's memory cannot.
    Refused,
    /// No bytes can. That is also the answer once the process, or only its main thread, has ended.
    Forbidden,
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

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// The read cannot be revoked, and a process number can be reused. So the same call fetches
    /// the generation from that process, and the generation must still stand afterwards.
    ///
    /// # Safety
    /// `into` is valid for writing.
    unsafe fn read(&self, into: Span, address: u64, inbound: &Inbound) -> Result<(), Unread> {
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
            Err(_) => Err(Unread::Forbidden),
        }
    }
}

impl Shm {
    /// The read is done when this returns. Where it is refused, the protocol has the bytes packed.
    pub(super) fn copy_from(
        &mut self,
        id: LinkId,
        into: &Loan,
        from: Remote,
        token: u64,
    ) -> Result<usize, Busy> {
        let link = &self.links[id];
        if link.lost {
            return Err(Busy::Link);
        }
        if !link.process.readable {
            return Err(Busy::Shared);
        }
        let most = if self.short_reads > 0 { SHORT_READ } else { BYTES_PER_POLL };
        if self.bytes_read >= most {
            if !self.awaiting_room.contains(&id) {
                self.awaiting_room.push(id);
            }
            self.next_attention = 0;
            self.sound_alarm();
            return Err(Busy::Link);
        }
        assert!(into.is_writable());
        let into = into.span().first(from.len.min(most));
        // SAFETY: the memory is on loan for writing until this returns.
        match unsafe { link.process.read(into, from.address, &link.inbound) } {
            Ok(()) => {
                self.bytes_read += into.len;
                self.short_reads = self.short_reads.saturating_sub(1);
                self.counters.shm_reads += 1;
                self.raise(Event::Done { link: id, token });
                Ok(into.len)
            }
            Err(Unread::Refused) => Err(Busy::Shared),
            Err(Unread::Forbidden) => {
                let link = &mut self.links[id];
                link.process.readable = false;
                link.outbound.set_reads(false);
                Err(Busy::Shared)
            }
            Err(Unread::Stale) => {
                self.lose(id, Loss::Disconnected);
                Err(Busy::Link)
            }
        }
    }
}
