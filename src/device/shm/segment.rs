//! Memory that two processes share. It has no name, so it ends with the last process that maps it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::error::DeviceError;

/// A mapping of `LEN` bytes. Its file cannot shrink, so no access to it faults.
pub(super) struct Segment<const LEN: usize>(MmapRaw);

/// Who may write a segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writers {
    Creator,
    Everyone,
}

impl<const LEN: usize> Segment<LEN> {
    /// Returns a segment of zeros, and the descriptor that lets a peer map it.
    pub fn create(writers: Writers) -> Result<(Self, OwnedFd), DeviceError> {
        let file = memfd_create(c"verbline", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)
            .map(File::from)
            .map_err(|errno| DeviceError::system("create shared memory", errno))?;
        let map = (file.set_len(LEN as u64))
            .and_then(|()| MmapOptions::new().len(LEN).map_raw(&file))
            .map_err(|error| DeviceError::io("map shared memory", &error))?;
        let seal = |seals: SealFlag| fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).map(drop);
        let write_sealed = match writers {
            Writers::Creator => seal(SealFlag::F_SEAL_FUTURE_WRITE),
            Writers::Everyone => Ok(()),
        };
        // Kernels before 5.1 lack that seal. There a peer is trusted to map it read-only.
        (write_sealed.or_else(|errno| if errno == Errno::EINVAL { Ok(()) } else { Err(errno) }))
            .and_then(|()| seal(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL))
            .map_err(|errno| DeviceError::system("seal shared memory", errno))?;
        Ok((Self(map), file.into()))
    }

    /// Maps a peer's segment. Returns `None` if `file` is not one of this kind.
    pub fn attach(file: OwnedFd, writers: Writers) -> Result<Option<Self>, DeviceError> {
        let file = File::from(file);
        let sealed = fcntl(&file, FcntlArg::F_GET_SEALS)
            .is_ok_and(|seals| seals & SealFlag::F_SEAL_SHRINK.bits() != 0);
        if !sealed || !file.metadata().is_ok_and(|metadata| metadata.len() == LEN as u64) {
            return Ok(None);
        }
        let mut options = MmapOptions::new();
        let map = match writers {
            Writers::Creator => options.len(LEN).map_raw_read_only(&file),
            Writers::Everyone => options.len(LEN).map_raw(&file),
        };
        map.map(|map| Some(Self(map))).map_err(|error| DeviceError::io("map shared memory", &error))
    }

    /// The address of `len` bytes at `offset`.
    #[inline(always)]
    pub fn bytes(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= LEN && len <= LEN - offset);
        self.0.as_mut_ptr().wrapping_add(offset)
    }

    /// Asks for the cache line at `offset` in a state that lets us write it. This is only a hint.
    #[inline(always)]
    pub fn prefetch_for_writing(&self, offset: usize) {
        let _line = self.bytes(offset, 1);
        // SAFETY: a prefetch changes no memory and never faults.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }

    /// Asks for the cache line at `offset`, which is read soon but not next. This is only a hint.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize) {
        let _line = self.bytes(offset, 1);
        // SAFETY: a prefetch changes no memory and never faults.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetcht1 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }

    /// The word at `offset`. In a segment that is mapped read-only it takes only relaxed loads.
    #[inline(always)]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: the word is aligned and lies in the mapping, and an atomic tolerates other writers.
        unsafe { AtomicU64::from_ptr(self.bytes(offset, 8).cast()) }
    }
}
