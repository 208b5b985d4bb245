//! What the links on one adapter share.

use nix::errno::Errno;

use super::bounce::{Bounce, BouncePool};
use super::kept::Keepers;
use super::loopback::Loopback;
use super::pins::Pins;
use super::queues::CompletionQueues;
use super::ration::Ration;
use super::tuning;
use super::windows::Windows;
use crate::device::adapter::{Access, Driver, Limits, NicId, Verb};
use crate::device::{HEADROOM, PACKET, SHORT_READ};
use crate::error::DeviceError;
use crate::settings::Settings;

/// Receive buffers are mapped this many at a time, which fills 64 pages if they are of one packet.
const RECEIVE_CHUNK: usize = 63;
/// Several reads or writes of this size overlap, and frames pass between them.
const PIECE: usize = 1 << 20;

pub(super) struct Rail {
    pub limits: Limits,
    pub queues: CompletionQueues,
    pub pins: Pins,
    pub windows: Windows,
    /// Where it has no windows, messages up to this long are copied.
    pub eager_limit: usize,
    /// The setting, or less if the adapter sends no such frame.
    pub frame_size: usize,
    pub send_buffers: BouncePool,
    pub ration: Ration,
    pub keepers: Keepers,
    /// The buffers that every link has, and those that it has only while it is busy. They are kept
    /// apart so that the second kind can be unpinned once all links are quiet.
    receive_buffers: BouncePool,
    spare_buffers: BouncePool,
    /// Made for the first atomic on our own memory, or the first grant.
    pub loopback: Option<Loopback>,
    pub has_had_links: bool,
    longest_piece: usize,
}

impl Rail {
    /// What a rail pins before it has any link.
    pub fn least_pinned(settings: &Settings) -> usize {
        (settings.send_buffers + RECEIVE_CHUNK + 2) * settings.buffer_size()
    }

    pub fn open(
        adapter: &mut Driver,
        nic: NicId,
        limits: Limits,
        settings: &Settings,
    ) -> Result<Self, DeviceError> {
        let windows = Windows::choose(adapter, nic, &limits, settings)?;
        let local_access = if windows.kind.is_some() { Access::Bindable } else { Access::Local };
        let eager_limit = windows
            .kind
            .map_or_else(|| tuning::eager_limit(adapter, nic, &limits, settings), |_| 0);
        let packets = (limits.max_transfer.saturating_sub(HEADROOM) / PACKET).max(1);
        let mut rail = Self {
            eager_limit,
            frame_size: settings.frame_size.min(packets * PACKET),
            queues: CompletionQueues::new(nic, limits.max_cq_entries, settings.spare_credits),
            pins: Pins::new(nic, local_access, settings),
            limits,
            windows,
            send_buffers: BouncePool::new(settings),
            ration: Ration::new(settings),
            keepers: Keepers::default(),
            receive_buffers: BouncePool::new(settings),
            spare_buffers: BouncePool::spare(settings),
            loopback: None,
            has_had_links: false,
            longest_piece: PIECE,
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

    /// Has the adapter do `verb` on a queue pair connected to itself, and waits for that.
    ///
    /// # Safety
    /// As for [`Adapter::post`]. The work has completed or its link is destroyed when this returns.
    pub unsafe fn run(&mut self, adapter: &mut Driver, verb: Verb) -> Result<(), Errno> {
        let loopback =
            self.loopback.take().map_or_else(|| Loopback::new(adapter, self.pins.nic), Ok)?;
        // SAFETY: the caller's promise is the same one.
        let outcome = unsafe { loopback.run(adapter, verb) };
        match outcome {
            Ok(()) => self.loopback = Some(loopback),
            Err(_) => loopback.destroy(adapter),
        }
        outcome
    }

    /// Unpins what is no longer needed.
    pub fn tidy(&mut self, adapter: &mut Driver) {
        self.spare_buffers.release_if_unused(adapter, &mut self.pins);
        self.pins.drop_stale(adapter);
    }

    /// A software adapter's link may be so slow that a full queue of long pieces would look like a stall.
    pub fn prepare_for_stripes(&mut self, is_software: bool) {
        self.pins.least_cached = PIECE;
        self.longest_piece = if is_software { SHORT_READ } else { PIECE };
    }

    /// The longest read or write to post.
    pub fn piece_size(&self) -> usize {
        self.limits.max_transfer.min(self.pins.budget / 4).min(self.longest_piece)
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
