//! Bounce buffers: frame-sized pieces of memory that is registered once and grants no remote access.

use std::ptr;

use memmap2::{MmapMut, MmapRaw};

use super::pins::Pins;
use crate::device::FRAME_SIZE;
use crate::device::adapter::{Driver, NicId, Region, Segment};
use crate::error::DeviceError;
use crate::memory::Span;
use crate::settings::Settings;

/// One buffer. It cannot be copied, so it has one user at a time.
#[derive(Debug)]
pub(crate) struct Bounce {
    start: usize,
    /// Its local key, its adapter and its size above that, and [`SPARE`]. One word, since frames carry it.
    origin: u64,
}

/// Marks one of the buffers that credit limits grow into.
const SPARE: u64 = 1 << 63;

impl Bounce {
    /// A buffer that no adapter will see.
    ///
    /// # Safety
    /// The [`FRAME_SIZE`] bytes at `start` are its alone, and outlive it.
    pub unsafe fn unregistered(start: *mut u8) -> Self {
        Self { start: start.expose_provenance(), origin: (FRAME_SIZE as u64) << 40 }
    }

    pub(super) fn nic(&self) -> NicId {
        usize::from((self.origin >> 32) as u8)
    }

    pub(super) fn size(&self) -> usize {
        usize::from((self.origin >> 40) as u16)
    }

    pub(super) fn is_spare(&self) -> bool {
        self.origin & SPARE != 0
    }

    pub fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start)
    }

    pub(super) fn segment(&self, len: usize) -> Segment {
        Segment {
            span: Span { start: self.start, len: len.min(self.size()) },
            local_key: self.origin as u32,
        }
    }
}

/// Grows by whole mappings, and gives them up only all at once.
pub(super) struct BouncePool {
    /// Of each buffer.
    size: u16,
    mappings: Vec<(MmapRaw, Region)>,
    /// Last in, first out, so that the next buffer is still in the processor's cache.
    free: Vec<Bounce>,
    total: usize,
    spare: bool,
}

impl BouncePool {
    pub fn new(settings: &Settings) -> Self {
        let size = settings.buffer_size().try_into().expect("the setting's range is narrower");
        Self { size, mappings: Vec::new(), free: Vec::new(), total: 0, spare: false }
    }

    pub fn spare(settings: &Settings) -> Self {
        Self { spare: true, ..Self::new(settings) }
    }

    pub fn grow(
        &mut self,
        adapter: &mut Driver,
        pins: &mut Pins,
        count: usize,
    ) -> Result<(), DeviceError> {
        let memory = MmapMut::map_anon(count * usize::from(self.size))
            .map_err(|error| DeviceError::io("map bounce buffers", &error))?;
        let memory = MmapRaw::from(memory);
        let span = Span::new(memory.as_ptr(), memory.len());
        let region = pins.register_own(adapter, &memory)?;
        self.total += count;
        self.free.reserve(self.total - self.free.len());
        let starts = (span.start..span.end()).step_by(self.size.into()).rev();
        let origin = u64::from(region.local_key)
            | (pins.nic as u64) << 32
            | u64::from(self.size) << 40
            | if self.spare { SPARE } else { 0 };
        self.free.extend(starts.map(|start| Bounce { start, origin }));
        self.mappings.push((memory, region));
        Ok(())
    }

    pub fn available(&self) -> usize {
        self.free.len()
    }

    pub fn take(&mut self) -> Option<Bounce> {
        self.free.pop()
    }

    pub fn give(&mut self, buffer: Bounce) {
        self.free.push(buffer);
    }

    /// Unpins and unmaps everything, unless a buffer is in use.
    pub fn release_if_unused(&mut self, adapter: &mut Driver, pins: &mut Pins) {
        if self.free.len() == self.total {
            self.release(adapter, pins);
        }
    }

    /// The memory is leaked if a buffer is still in use.
    pub fn release(&mut self, adapter: &mut Driver, pins: &mut Pins) {
        let is_in_use = self.free.len() < self.total;
        self.free.clear();
        self.total = 0;
        for (memory, region) in self.mappings.drain(..) {
            pins.deregister_lasting(adapter, region, memory.len());
            if is_in_use {
                std::mem::forget(memory);
            }
        }
    }
}
