//! Registered memory on one adapter: who holds it, and how much of the caller's may be pinned.

use std::collections::BTreeMap;
use std::sync::Arc;

use memmap2::MmapRaw;
use nix::errno::Errno;

use super::adapter::{Access, Adapter, NicId, Region};
use crate::error::DeviceError;
use crate::memory::Span;

/// The use of a region by one transfer.
pub(super) struct Pin {
    pub region: Region,
    source: Source,
}

enum Source {
    /// Part of a pool, which outlives the transfer.
    Pool,
    /// Registered for this transfer alone.
    Own { bytes: usize },
}

pub(super) struct Pins {
    nic: NicId,
    /// What pools are registered for.
    pool_access: Access,
    pools: BTreeMap<usize, (Arc<MmapRaw>, Region)>,
    /// The most of the caller's memory to pin for transfers, and how much is.
    pub budget: usize,
    transfer_bytes: usize,
    /// Bounce buffers and pools.
    own_bytes: usize,
    pub registrations: u64,
}

impl Pins {
    pub fn new(nic: NicId, budget: usize, pool_access: Access) -> Self {
        Self {
            nic,
            pool_access,
            pools: BTreeMap::new(),
            budget,
            transfer_bytes: 0,
            own_bytes: 0,
            registrations: 0,
        }
    }

    pub fn pinned_bytes(&self) -> usize {
        self.own_bytes + self.transfer_bytes
    }

    /// Registers memory that the transport mapped, outside the budget and with no remote access.
    pub fn register_own(
        &mut self,
        adapter: &mut impl Adapter,
        span: Span,
        access: Access,
    ) -> Result<Region, DeviceError> {
        assert!(matches!(access, Access::Local | Access::Bindable));
        // SAFETY: no remote access is granted.
        match unsafe { adapter.register(self.nic, span, access) } {
            Ok(region) => {
                self.own_bytes += span.len;
                Ok(region)
            }
            Err(errno) => {
                Err(shortage(adapter, "register memory", errno, self.pinned_bytes() + span.len))
            }
        }
    }

    pub fn add_pool(
        &mut self,
        adapter: &mut impl Adapter,
        memory: &Arc<MmapRaw>,
    ) -> Result<(), DeviceError> {
        let span = Span::new(memory.as_ptr(), memory.len());
        let region = self.register_own(adapter, span, self.pool_access)?;
        self.pools.insert(span.start, (memory.clone(), region));
        Ok(())
    }

    pub fn remove_pool(&mut self, adapter: &mut impl Adapter, memory: &MmapRaw) {
        if let Some((_, region)) = self.pools.remove(&memory.as_ptr().addr()) {
            adapter.deregister(region.id);
            self.own_bytes -= memory.len();
        }
    }

    /// Pins `span` for one transfer. `ENOMEM` means that the budget or the system's limit is spent.
    ///
    /// # Safety
    /// `span` stays valid for `access` until the pin is released.
    pub unsafe fn acquire(
        &mut self,
        adapter: &mut impl Adapter,
        span: Span,
        access: Access,
    ) -> Result<Pin, Errno> {
        if matches!(access, Access::Local | Access::Bindable)
            && let Some((_, (memory, region))) = self.pools.range(..=span.start).next_back()
            && Span::new(memory.as_ptr(), memory.len()).contains(span)
        {
            return Ok(Pin { region: *region, source: Source::Pool });
        }
        if self.transfer_bytes + span.len > self.budget {
            return Err(Errno::ENOMEM);
        }
        // SAFETY: the caller keeps `span` valid until `release` deregisters it.
        let region = unsafe { adapter.register(self.nic, span, access) }?;
        self.registrations += 1;
        self.transfer_bytes += span.len;
        Ok(Pin { region, source: Source::Own { bytes: span.len } })
    }

    pub fn release(&mut self, adapter: &mut impl Adapter, pin: Pin) {
        match pin.source {
            Source::Pool => {}
            Source::Own { bytes } => {
                adapter.deregister(pin.region.id);
                self.transfer_bytes -= bytes;
            }
        }
    }

    pub fn destroy(self, adapter: &mut impl Adapter) {
        self.pools.values().for_each(|(_, region)| adapter.deregister(region.id));
    }
}

/// Blames the locked-memory limit for a failure if it can be the cause.
pub(super) fn shortage(
    adapter: &impl Adapter,
    action: &'static str,
    errno: Errno,
    needed: usize,
) -> DeviceError {
    match (errno, adapter.locked_memory_limit()) {
        // A limit of zero gives EPERM. Other endpoints may have spent the limit, hence the `max`.
        (Errno::ENOMEM | Errno::EPERM, Some(limit)) => {
            DeviceError::LockedMemory { limit, needed: needed.max(limit + 1) }
        }
        _ => DeviceError::system(action, errno),
    }
}
