//! Mappings that a rule unmaps, replaces or discards under the registration cache.

use std::{ptr, thread};

use nix::libc::{self, c_int};
use verbline::raw::IoVec;

pub const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

/// Pages that no reference points into, so that they can be replaced at will: their start
/// and their length in bytes.
pub struct Pages(pub usize, pub usize);

impl Pages {
    pub fn new(len: usize) -> Self {
        Self(map(0, len, ANONYMOUS, -1), len)
    }

    pub fn start(&self) -> *mut libc::c_void {
        ptr::with_exposed_provenance_mut(self.0)
    }

    pub fn iov(&self, offset: usize, len: usize) -> [IoVec; 1] {
        [IoVec { base: self.start().cast::<u8>().wrapping_add(offset), len }]
    }

    pub fn write(&self, bytes: &[u8]) {
        assert!(bytes.len() <= self.1);
        // SAFETY: the pages are mapped, long enough and in no transfer.
        unsafe { self.start().cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
    }

    pub fn to_vec(&self) -> Vec<u8> {
        // SAFETY: the pages are mapped and in no transfer, and the slice ends here.
        unsafe { std::slice::from_raw_parts(self.start().cast(), self.1) }.to_vec()
    }

    /// Puts new pages in place of some of these, in one step.
    pub fn map_over(&self, offset: usize, len: usize) {
        map(self.0 + offset, len, ANONYMOUS | libc::MAP_FIXED, -1);
    }

    pub fn discard(&self, offset: usize, len: usize) {
        let start = self.start().wrapping_byte_add(offset);
        // SAFETY: the pages are ours, and no reference points into them.
        assert_eq!(unsafe { libc::madvise(start, len, libc::MADV_DONTNEED) }, 0);
    }

    /// Maps new pages at this address, which must have been given up.
    pub fn map_again(&self) {
        assert_eq!(map(self.0, self.1, ANONYMOUS | libc::MAP_FIXED_NOREPLACE, -1), self.0);
    }

    pub fn unmap(&self) {
        // SAFETY: the pages are ours, and no reference points into them.
        assert_eq!(unsafe { libc::munmap(self.start(), self.1) }, 0);
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // A failure may have left the address to somebody else.
        if !thread::panicking() {
            self.unmap();
        }
    }
}

pub fn map(at: usize, len: usize, flags: c_int, fd: c_int) -> usize {
    let (at, rights) = (ptr::with_exposed_provenance_mut(at), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: `MAP_FIXED` comes only with the address of `Pages`, into which no reference points.
    let start = unsafe { libc::mmap(at, len, rights, flags, fd, 0) };
    assert_ne!(start, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
    start.expose_provenance()
}
