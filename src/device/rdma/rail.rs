//! What the links on one adapter share.

use super::bounce::{Bounce, BouncePool};
use super::loopback::Loopback;
use super::pins::Pins;
use super::queues::CompletionQueues;
use super::windows::Windows;
use crate::device::FRAME_SIZE;
use crate::device::adapter::{Access, Driver, Limits, NicId};
use crate::error::DeviceError;
use crate::settings::Settings;

/// Receive buffers are mapped this many at a time, which fills 64 pages.
const RECEIVE_CHUNK: usize = 63;

pub(super) struct Rail {
    pub limits: Limits,
    pub queues: CompletionQueues,
    pub pins: Pins,
    pub windows: Windows,
    pub send_buffers: BouncePool,
    /// The buffers that every link has, and those that it has only while it is busy. They are kept
    /// apart so that the second kind can be unpinned once all links are quiet.
    receive_buffers: BouncePool,
    spare_buffers: BouncePool,
    /// Made for the first atomic on our own memory.
    pub loopback: Option<Loopback>,
}

impl Rail {
    /// What a rail pins before it has any link.
    pub fn least_pinned(settings: &Settings) -> usize {
        (settings.send_buffers + RECEIVE_CHUNK + 2) * FRAME_SIZE
    }

    pub fn open(
        adapter: &mut Driver,
        nic: NicId,
        limits: Limits,
        settings: &Settings,
    ) -> Result<Self, DeviceError> {
        let windows = Windows::choose(adapter, nic, &limits, settings)?;
        // The other half of the limit is for bounce buffers, pools, queues and other endpoints.
        let budget = settings
            .max_pinned
            .min(adapter.locked_memory_limit().map_or(usize::MAX, |limit| limit / 2));
        let local_access = if windows.kind.is_some() { Access::Bindable } else { Access::Local };
        let mut rail = Self {
            queues: CompletionQueues::new(nic, limits.max_cq_entries),
            pins: Pins::new(nic, budget, local_access, settings),
            limits,
            windows,
            send_buffers: BouncePool::default(),
            receive_buffers: BouncePool::default(),
            spare_buffers: BouncePool::spare(),
            loopback: None,
        };
        let grown = (rail.send_buffers.grow(adapter, &mut rail.pins, settings.send_buffers))
            .and_then(|()| rail.receive_buffers.grow(adapter, &mut rail.pins, RECEIVE_CHUNK));
        match grown {
            Ok(()) => Ok(rail),
            Err(mut error) => {
                if let DeviceError::LockedMemory { needed, .. } = &mut error {
                    *needed = (*needed).max(Self::least_pinned(settings));
                }
                rail.destroy(adapter);
                Err(error)
            }
        }
    }

    pub fn take_receive_buffer(
        &mut self,
        adapter: &mut Driver,
        spare: bool,
    ) -> Result<Bounce, DeviceError> {
        let pool = if spare { &mut self.spare_buffers } else { &mut self.receive_buffers };
        loop {
            match pool.take() {
                Some(buffer) => return Ok(buffer),
                None => pool.grow(adapter, &mut self.pins, RECEIVE_CHUNK)?,
            }
        }
    }

    pub fn give_receive_buffer(&mut self, buffer: Bounce) {
        if buffer.is_spare() { &mut self.spare_buffers } else { &mut self.receive_buffers }
            .give(buffer);
    }

    /// Unpins what is no longer needed.
    pub fn tidy(&mut self, adapter: &mut Driver) {
        self.spare_buffers.release_if_unused(adapter, &mut self.pins);
        self.pins.drop_stale(adapter);
    }

    /// The longest read or write to post. Several of a mebibyte overlap, and frames pass between them.
    pub fn piece_size(&self) -> usize {
        self.limits.max_transfer.min(self.pins.budget / 4).min(1 << 20)
    }

    /// Every link must be closed.
    pub fn destroy(mut self, adapter: &mut Driver) {
        if let Some(loopback) = self.loopback {
            loopback.destroy(adapter);
        }
        self.windows.destroy(adapter);
        self.queues.destroy(adapter);
        for mut pool in [self.send_buffers, self.receive_buffers, self.spare_buffers] {
            pool.release(adapter, &mut self.pins);
        }
        self.pins.destroy(adapter);
    }
}
