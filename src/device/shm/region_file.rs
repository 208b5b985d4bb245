//! A region's memory as a file that peers on this host map, and the owner's side of revoking a key.
//!
//! The file starts with a header. Each key has a *gate* there, which holds the key's number while it
//! is open. Each peer that has mapped the file has a *seat*, which holds that number while it writes.
//!
//! No write is missed. The peer fills its seat, fences, and looks at the gate. The owner clears the
//! gate, fences, and looks at the seats. A peer holds its seat by a lock on the file, which the kernel
//! drops with the mapping, so the seat of one that has died does not count.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use memmap2::MmapRaw;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::libc::{F_UNLCK, F_WRLCK, SEEK_SET, flock};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};

use crate::fork::Origin;
use crate::key::{Door, RemoteKey};

pub(super) const NAME: &str = "verbline-region";

/// In words: the owner's incarnation, how many seats have ever been taken, the seats, each on a cache
/// line of its own, and the gates. Only the pages that are used take memory.
pub(super) const OWNER: usize = 0;
pub(super) const SEATS_TAKEN: usize = 1;
pub(super) const SEATS: usize = 1023;
const LINE: usize = 8;
const FIRST_GATE: usize = LINE * (1 + SEATS);
const WORDS: usize = 32 << 10;
pub(super) const HEADER: usize = 8 * WORDS;

/// What a gate allows.
#[derive(Clone, Copy)]
pub(crate) enum Rights {
    Read,
    /// All but the atomics that the owner's adapter does.
    Write,
    All,
}

/// A mapping of such a file, which cannot shrink and is longer than its header.
pub(super) struct Mapping(MmapRaw);

impl Mapping {
    pub fn new(file: &File) -> Option<Self> {
        let seals = fcntl(file, FcntlArg::F_GET_SEALS).ok()?;
        (seals & SealFlag::F_SEAL_SHRINK.bits() != 0).then_some(())?;
        MmapRaw::map_raw(file).ok().filter(|map| map.len() > HEADER).map(Self)
    }

    #[inline(always)]
    pub fn raw(&self) -> &MmapRaw {
        &self.0
    }

    #[inline(always)]
    pub fn header(&self) -> &[AtomicU64; WORDS] {
        // SAFETY: the mapping is that long and aligned to a page, and atomics tolerate other writers.
        unsafe { &*self.0.as_ptr().cast() }
    }

    #[inline(always)]
    pub fn seat(&self, index: usize) -> &AtomicU64 {
        &self.header()[LINE * (1 + index)]
    }

    /// The key's number, and the start, the length and the [`Rights`] of what it opens.
    #[inline(always)]
    pub fn gate(&self, index: usize) -> Option<&[AtomicU64; 4]> {
        self.header()[FIRST_GATE..].as_chunks().0.get(index)
    }
}

pub(super) fn seat_lock(index: usize) -> flock {
    flock { l_type: F_WRLCK as _, l_whence: SEEK_SET as _, l_start: index as _, l_len: 1, l_pid: 0 }
}

pub(crate) struct RegionFile {
    file: File,
    mapping: Mapping,
    origin: Origin,
}

impl RegionFile {
    /// A file with `len` zeros for a region, unless a limit of the process is in the way. Half of
    /// its descriptors are left to the program.
    pub fn create(len: usize) -> Option<Self> {
        let limit = |resource| getrlimit(resource).map_or(0, |(soft, _)| soft);
        // A longer one would raise a signal.
        let size =
            len.checked_add(HEADER).filter(|&it| it as u64 <= limit(Resource::RLIMIT_FSIZE))?;
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create(NAME, flags).ok()?);
        ((file.as_raw_fd() as u64) < limit(Resource::RLIMIT_NOFILE) / 2).then_some(())?;
        // So would a page that could not be had when it is first touched.
        fallocate(&file, FallocateFlags::empty(), HEADER as _, (size - HEADER).try_into().ok()?)
            .ok()?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).ok()?;
        Some(Self { mapping: Mapping::new(&file)?, file, origin: Origin::here() })
    }

    /// The region's first byte.
    pub fn start(&self) -> *mut u8 {
        self.mapping.0.as_mut_ptr().wrapping_add(HEADER)
    }

    /// Opens the gate with this `index` to `range` for `key`, if there are so many.
    pub fn open(
        &self,
        index: usize,
        key: &RemoteKey,
        range: &Range<usize>,
        rights: Rights,
    ) -> Option<Door> {
        let [number, terms @ ..] = self.mapping.gate(index)?;
        self.mapping.header()[OWNER].store(key.incarnation, Relaxed);
        // Whoever sees the new terms must see that the gate's last key is gone.
        fence(Release);
        for (term, value) in terms.iter().zip([range.start, range.len(), rights as usize]) {
            term.store(value as u64, Relaxed);
        }
        number.store(key.region, Release);
        Some(Door { file: self.file.as_raw_fd() as u32, gate: index as u32 })
    }

    pub fn close(&self, index: usize) {
        self.mapping.gate(index).inspect(|[number, ..]| number.store(0, Relaxed));
        // A reader that sees the memory's next use must see this too.
        fence(SeqCst);
    }

    /// Whether a living peer may still write with the key of this `number`, whose gate is closed.
    pub fn is_written(&self, number: u64) -> bool {
        let is_held = |index| {
            let mut lock = seat_lock(index);
            fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).is_err()
                || i32::from(lock.l_type) != F_UNLCK
        };
        let taken = SEATS.min(self.mapping.header()[SEATS_TAKEN].load(SeqCst) as usize);
        (0..taken).any(|index| self.mapping.seat(index).load(SeqCst) == number && is_held(index))
    }
}

/// Peers would keep the memory for as long as they have it mapped. A late write gets a page that
/// nobody else uses.
impl Drop for RegionFile {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            self.mapping.header()[OWNER].store(0, SeqCst);
            let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let _ = fallocate(&self.file, flags, 0, self.mapping.0.len() as _);
        }
    }
}
