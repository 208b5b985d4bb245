//! Gibibytes of addresses that take a few mebibytes of memory.

use std::io::Write;
use std::num::NonZeroUsize;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use verbline::raw::IoVec;

/// A long range of addresses that shows the same few pages over and over, then pages of its own.
pub struct Aliased {
    start: std::ptr::NonNull<std::ffi::c_void>,
    pub len: usize,
}

impl Aliased {
    /// Not a power of two, so that an offset cut to 31 or 32 bits finds other bytes.
    pub const TILE: usize = 5 << 20;

    pub fn new(tiles: usize, tile: &[u8], tail: &[u8]) -> Self {
        let size = |len| NonZeroUsize::new(len).unwrap();
        let (len, access) =
            ((tiles + 1) * Self::TILE, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
        // SAFETY: a new mapping at an address that the kernel picks.
        let start =
            unsafe { mmap_anonymous(None, size(len), ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE) }
                .unwrap();
        let mut file = std::fs::File::from(memfd_create("tiles", MFdFlags::empty()).unwrap());
        file.write_all(&[tile, tail].concat()).unwrap();
        for index in 0..=tiles {
            let at = Some(size(start.addr().get() + index * Self::TILE));
            let offset = if index == tiles { Self::TILE as i64 } else { 0 };
            let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
            // SAFETY: it replaces only a part of the range reserved above.
            unsafe { mmap(at, size(Self::TILE), access, flags, &file, offset) }.unwrap();
        }
        Self { start, len }
    }

    pub fn iov(&self) -> [IoVec; 1] {
        [IoVec { base: self.start.as_ptr().cast(), len: self.len }]
    }

    pub fn last_two_tiles(&self) -> &[u8] {
        let len = 2 * Self::TILE;
        // SAFETY: they are mapped, and two different parts of the file that nobody writes any more.
        unsafe { std::slice::from_raw_parts(self.iov()[0].base.add(self.len - len), len) }
    }
}

impl Drop for Aliased {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the endpoints that used it are gone.
        unsafe { munmap(self.start, self.len) }.unwrap();
    }
}
