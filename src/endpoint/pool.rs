//! Buffers that are registered once, ahead of the transfers that use them.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::task::Poll;

use memmap2::{Advice, MmapMut, MmapRaw};

use super::buffer::{StableBuffer, fitting};
use super::takers::FreeList;
use super::waiters::{Waiting, Wish};
use super::{Endpoint, Registration, Shared};
use crate::device::Tenure;
use crate::error::{DeviceError, Error, Result};
use crate::memory::Span;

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
    /// It ends before the memory does.
    _registration: Registration,
    memory: MmapRaw,
    size: usize,
    free: FreeList,
    endpoint: Weak<Shared>,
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
        let memory = MmapRaw::from(memory);
        // SAFETY: the pool keeps the mapping as it is, and drops the registration first.
        let tenure = unsafe { Tenure::new(Span::new(memory.as_ptr(), memory.len()), true) };
        let _registration = self.shared.keep_registered(tenure)?;
        let free = FreeList::new((0..len).step_by(pitch).rev().collect());
        let endpoint = Arc::downgrade(&self.shared);
        Ok(Pool(Arc::new(Slots { _registration, memory, size, free, endpoint })))
    }
}

impl Pool {
    /// A buffer of the pool's size, or `None` if all are taken. It holds what its last user left.
    pub fn take(&self) -> Option<PoolBuffer> {
        self.0.free.take().map(|offset| self.buffer_at(offset))
    }

    /// Waits until a buffer is free, and takes it. Futures that wait are woken in the order of their
    /// first polls, but a newcomer may take the buffer first.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it has taken no buffer, and its turn goes to the next.
    pub async fn take_async(&self) -> PoolBuffer {
        if let Some(buffer) = self.take() {
            return buffer;
        }
        let (taker, endpoint) = (self.0.free.join_line(), self.0.endpoint.upgrade());
        // A request that was given up returns its buffer only if data moves.
        let mut waiting = endpoint.as_deref().map(|shared| Waiting::new(shared, Wish::Nothing));
        let turn = poll_fn(|context| match taker.take(context.waker()) {
            Some(offset) => Poll::Ready(offset),
            None => waiting.as_mut().map_or(Poll::Pending, |it| it.poll(context, |_| None)),
        });
        self.buffer_at(turn.await)
    }

    fn buffer_at(&self, offset: usize) -> PoolBuffer {
        PoolBuffer { slots: self.0.clone(), offset, len: self.0.size }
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
        self.len = fitting(len, self.capacity())?;
        Ok(())
    }
}

// SAFETY: the bytes lie in the pool's mapping, which it keeps, and no other buffer has them.
unsafe impl StableBuffer for PoolBuffer {}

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
        self.slots.free.give(self.offset);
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
