//! Registered memory on one adapter: who holds it, and how much of the caller's may be pinned.

use std::collections::BTreeMap;
use std::sync::Arc;

use memmap2::MmapRaw;
use nix::errno::Errno;

use super::cache::{Cache, EntryId};
use crate::counters::Counters;
use crate::device::adapter::{Access, Driver, NicId, Region};
use crate::error::DeviceError;
use crate::memory::{Loan, Span};
use crate::settings::Settings;

/// The use of a region by one transfer.
pub(super) struct Pin {
    pub region: Region,
    source: Source,
    loan: Loan,
}

impl Pin {
    /// Whether the region stays registered once this is released.
    pub fn is_lasting(&self) -> bool {
        !matches!(self.source, Source::Own { .. })
    }
}

enum Source {
    /// Part of a pool, which outlives the transfer.
    Pool,
    Cache(EntryId),
    /// Registered for this transfer alone.
    Own {
        bytes: usize,
    },
}

pub(super) struct Pins {
    pub nic: NicId,
    /// What pools and the cache register for. It serves both directions and no peer.
    local_access: Access,
    pools: BTreeMap<usize, (Arc<MmapRaw>, Region)>,
    cache: Cache,
    /// The most of the caller's memory to pin for transfers, the cache included.
    pub budget: usize,
    uncached_bytes: usize,
    /// Bounce buffers, pools and one-sided regions.
    lasting_bytes: usize,
    registrations: u64,
}

impl Pins {
    pub fn new(nic: NicId, budget: usize, local_access: Access, settings: &Settings) -> Self {
        let cache = Cache::new(settings.cache_size, settings.cache_entries);
        Self {
            nic,
            local_access,
            pools: BTreeMap::new(),
            cache,
            budget,
            uncached_bytes: 0,
            lasting_bytes: 0,
            registrations: 0,
        }
    }

    pub fn pinned_bytes(&self) -> usize {
        self.lasting_bytes + self.uncached_bytes + self.cache.bytes()
    }

    pub fn add_counters(&self, to: &mut Counters) {
        to.registrations += self.registrations;
        to.pinned_bytes += self.pinned_bytes() as u64;
        self.cache.add_counters(to);
    }

    /// Gives up cached registrations if the system's limit is in the way.
    ///
    /// # Safety
    /// As for [`Adapter::register`].
    unsafe fn register(
        &mut self,
        adapter: &mut Driver,
        span: Span,
        access: Access,
    ) -> Result<Region, Errno> {
        loop {
            // SAFETY: the caller's promise is the same one.
            match unsafe { adapter.register(self.nic, span, access) } {
                Err(Errno::ENOMEM) if self.cache.evict(adapter, span.len) => {}
                outcome => return outcome,
            }
        }
    }

    /// Registers memory for longer than a transfer, outside the budget.
    ///
    /// # Safety
    /// As for [`Adapter::register`].
    pub unsafe fn register_lasting(
        &mut self,
        adapter: &mut Driver,
        span: Span,
        access: Access,
    ) -> Result<Region, DeviceError> {
        // SAFETY: the caller's promise is the same one.
        let region = unsafe { self.register(adapter, span, access) };
        let region = region.map_err(|errno| {
            shortage(adapter, "register memory", errno, self.pinned_bytes() + span.len)
        })?;
        self.lasting_bytes += span.len;
        Ok(region)
    }

    /// Registers a mapping of ours, near the adapter and for no remote access.
    pub fn register_own(
        &mut self,
        adapter: &mut Driver,
        memory: &MmapRaw,
        bindable: bool,
    ) -> Result<Region, DeviceError> {
        let span = Span::new(memory.as_ptr(), memory.len());
        adapter.place(self.nic, span);
        let access = if bindable { self.local_access } else { Access::Local };
        // SAFETY: no remote access is granted.
        unsafe { self.register_lasting(adapter, span, access) }
    }

    pub fn deregister_lasting(&mut self, adapter: &mut Driver, region: Region, len: usize) {
        adapter.deregister(region.id);
        self.lasting_bytes -= len;
    }

    pub fn add_pool(
        &mut self,
        adapter: &mut Driver,
        memory: &Arc<MmapRaw>,
    ) -> Result<(), DeviceError> {
        let region = self.register_own(adapter, memory, true)?;
        self.pools.insert(memory.as_ptr().addr(), (memory.clone(), region));
        Ok(())
    }

    pub fn has_pool(&self, memory: &MmapRaw) -> bool {
        self.pools.contains_key(&memory.as_ptr().addr())
    }

    pub fn remove_pool(&mut self, adapter: &mut Driver, memory: &MmapRaw) {
        if let Some((_, region)) = self.pools.remove(&memory.as_ptr().addr()) {
            self.deregister_lasting(adapter, region, memory.len());
        }
    }

    /// Pins memory for one transfer. `ENOMEM` means that the budget or the system's limit is spent.
    pub fn acquire(
        &mut self,
        adapter: &mut Driver,
        loan: &Loan,
        access: Access,
    ) -> Result<Pin, Errno> {
        assert!(
            loan.is_writable() || !matches!(access, Access::RemoteWrite | Access::Shared { .. })
        );
        adapter.on_loan(loan.span(), true);
        // SAFETY: the pin keeps the loan, and releasing it ends any remote access.
        let pinned = unsafe { self.find_or_register(adapter, loan.span(), access) };
        let (region, source) = pinned.inspect_err(|_| adapter.on_loan(loan.span(), false))?;
        Ok(Pin { region, source, loan: loan.clone() })
    }

    /// # Safety
    /// `span` stays valid for `access` until the pin is released.
    unsafe fn find_or_register(
        &mut self,
        adapter: &mut Driver,
        span: Span,
        access: Access,
    ) -> Result<(Region, Source), Errno> {
        // A region that grants remote access must end with its transfer.
        let reusable = matches!(access, Access::Local | Access::Bindable);
        if reusable {
            if let Some((_, (memory, region))) = self.pools.range(..=span.start).next_back()
                && Span::new(memory.as_ptr(), memory.len()).contains(span)
            {
                return Ok((*region, Source::Pool));
            }
            if let Some((entry, region)) = self.cache.find(adapter, span) {
                return Ok((region, Source::Cache(entry)));
            }
        }
        let excess =
            (self.uncached_bytes + self.cache.bytes() + span.len).saturating_sub(self.budget);
        if excess > 0 {
            self.cache.evict(adapter, excess);
            if self.uncached_bytes + self.cache.bytes() + span.len > self.budget {
                return Err(Errno::ENOMEM);
            }
        }
        let watch = if reusable { self.cache.prepare(adapter, self.nic, span) } else { None };
        // SAFETY: the caller keeps `span` valid until `release`, which ends any remote access.
        let region = unsafe {
            self.register(adapter, span, if reusable { self.local_access } else { access })
        }?;
        self.registrations += 1;
        let source = watch
            .and_then(|watch| self.cache.insert(watch, span, region))
            .map(Source::Cache)
            .unwrap_or_else(|| {
                self.uncached_bytes += span.len;
                Source::Own { bytes: span.len }
            });
        Ok((region, source))
    }

    pub fn release(&mut self, adapter: &mut Driver, pin: Pin) {
        match pin.source {
            Source::Pool => {}
            Source::Cache(entry) => self.cache.release(adapter, entry),
            Source::Own { bytes } => {
                adapter.deregister(pin.region.id);
                self.uncached_bytes -= bytes;
            }
        }
        adapter.on_loan(pin.loan.span(), false);
    }

    /// Unpins the cached memory that the program has freed.
    pub fn drop_stale(&mut self, adapter: &mut Driver) {
        self.cache.drop_stale(adapter);
    }

    pub fn empty_cache(&mut self, adapter: &mut Driver) {
        self.cache.evict(adapter, usize::MAX);
    }

    pub fn destroy(mut self, adapter: &mut Driver) {
        self.empty_cache(adapter);
        self.pools.values().for_each(|(_, region)| adapter.deregister(region.id));
    }
}

/// Blames the locked-memory limit for a failure if it can be the cause.
pub(super) fn shortage(
    adapter: &Driver,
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
