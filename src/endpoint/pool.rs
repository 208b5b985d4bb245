//! Buffers that are registered once, ahead of the transfers that use them.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};

use memmap2::{Advice, MmapMut, MmapRaw};

use super::{Endpoint, Shared};
use crate::error::{DeviceError, Error, Result};
use crate::sync::hold;

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Pre-registered buffers of one size. Large transfers to and from them register nothing.
///
/// The memory stays pinned until the pool and all its buffers are dropped, or the endpoint closes.
/// If it cannot be pinned and the endpoint has shared memory, the pool works as ordinary memory.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Slots>);

#[derive(Debug)]
struct Slots {
    memory: Arc<MmapRaw>,
    size: usize,
    /// The offsets of the buffers that nobody has.
    free: Mutex<Vec<usize>>,
    /// It is dropped after `memory`, so that the service finds the device to be its last holder.
    _unpinning: Unpinning,
}

/// Wakes the service when dropped, since that ticks seldom while there is no connection.
#[derive(Debug)]
struct Unpinning(Weak<Shared>);

impl Drop for Unpinning {
    fn drop(&mut self) {
        if let Some(shared) = self.0.upgrade().filter(|shared| !shared.origin.is_inherited()) {
            shared.runner.kick();
        }
    }
}

impl Endpoint {
    /// Allocates and registers `count` buffers of `size` bytes, filled with zeros.
    pub fn pool(&self, count: usize, size: usize) -> Result<Pool> {
        let pitch = size.max(1).checked_next_multiple_of(CACHE_LINE);
        let Some((pitch, len)) =
            pitch.and_then(|pitch| Some((pitch, pitch.checked_mul(count).filter(|&len| len > 0)?)))
        else {
            return Err(Error::Argument(
                "a pool needs at least one buffer, and its buffers must fit in memory",
            ));
        };
        // Where nothing is pinned, a pool that fills half a huge page can afford all of it.
        let rounds_up = len >= HUGE_PAGE / 2 && !self.shared.lock().core.device().pins_memory();
        let mapped = len.checked_next_multiple_of(HUGE_PAGE).filter(|_| rounds_up).unwrap_or(len);
        let memory =
            MmapMut::map_anon(mapped).map_err(|error| DeviceError::io("map a pool", &error))?;
        // Huge pages are quicker to pin, for an adapter and for a peer on this host alike.
        let _ = memory.advise(Advice::HugePage);
        let memory = Arc::new(MmapRaw::from(memory));
        self.shared.lock().core.device_mut().keep_registered(memory.clone())?;
        let free = Mutex::new((0..len).step_by(pitch).rev().collect());
        let _unpinning = Unpinning(Arc::downgrade(&self.shared));
        Ok(Pool(Arc::new(Slots { memory, size, free, _unpinning })))
    }
}

impl Pool {
    /// A buffer of the pool's size, or `None` if all are taken. It holds what its last user left.
    pub fn take(&self) -> Option<PoolBuffer> {
        let offset = hold(&self.0.free).pop()?;
        Some(PoolBuffer { slots: self.0.clone(), offset, len: self.0.size })
    }
}

/// One buffer of a [`Pool`], to which it returns when dropped.
pub struct PoolBuffer {
    slots: Arc<Slots>,
    offset: usize,
    len: usize,
}

impl PoolBuffer {
    /// The pool's buffer size.
    pub fn capacity(&self) -> usize {
        self.slots.size
    }

    /// Sets how many bytes are sent, or may be received. It starts as the capacity.
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(Error::Argument(
                "this length is above the buffer's capacity: take a buffer from a pool of larger ones",
            ));
        }
        self.len = len;
        Ok(())
    }
}

impl Deref for PoolBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range lies in the mapping, which `slots` keeps, and no other buffer has it.
        unsafe { std::slice::from_raw_parts(self.slots.memory.as_ptr().add(self.offset), self.len) }
    }
}

impl DerefMut for PoolBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.slots.memory.as_mut_ptr().add(self.offset),
                self.len,
            )
        }
    }
}

impl Drop for PoolBuffer {
    fn drop(&mut self) {
        hold(&self.slots.free).push(self.offset);
    }
}

impl std::fmt::Debug for PoolBuffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PoolBuffer")
            .field("len", &self.len)
            .field("capacity", &self.capacity())
            .finish()
    }
}
