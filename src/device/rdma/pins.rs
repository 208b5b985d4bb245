//! Registered memory on one adapter: who holds it, and how much of the caller's may be pinned.

use std::collections::BTreeMap;
use std::sync::Arc;

use memmap2::MmapRaw;
use nix::errno::Errno;

use super::cache::{Cache, EntryId};
use crate::counters::Counters;
use crate::device::adapter::{Access, Driver, NicId, Region};
use crate::device::lease::Lease;
use crate::error::DeviceError;
use crate::memory::{Loan, Span};
use crate::settings::Settings;

/// Leases may overlap, so this many that start at or below a span are tried.
const OVERLAPS: usize = 16;

fn key(lease: &Arc<Lease>) -> (usize, usize) {
    (lease.span.start, Arc::as_ptr(lease).addr())
}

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
    /// Part of a pool or a registered buffer, whose region stays while this holds it.
    Lease(#[expect(dead_code)] Arc<Lease>),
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
    leases: BTreeMap<(usize, usize), (Arc<Lease>, Region)>,
    cache: Cache,
    /// The most of the caller's memory to pin for transfers, the cache included.
    pub budget: usize,
    /// Stripes are cut differently each time. If there may be any, the cache takes what surrounds them,
    /// in units of at least this.
    pub least_cached: usize,
    uncached_bytes: usize,
    /// Bounce buffers, pools and one-sided regions.
    lasting_bytes: usize,
    registrations: u64,
}

impl Pins {
    pub fn new(nic: NicId, local_access: Access, settings: &Settings) -> Self {
        let cache = Cache::new(settings.cache_size, settings.cache_entries);
        Self {
            nic,
            local_access,
            leases: BTreeMap::new(),
            cache,
            budget: settings.max_pinned,
            least_cached: 0,
            uncached_bytes: 0,
            lasting_bytes: 0,
            registrations: 0,
        }
    }

    pub fn lower_budget(&mut self, adapter: &mut Driver, most: usize) {
        self.budget = self.budget.min(most);
        let excess = (self.uncached_bytes + self.cache.bytes()).saturating_sub(self.budget);
        self.cache.evict(adapter, excess);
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
    ) -> Result<Region, DeviceError> {
        let span = Span::new(memory.as_ptr(), memory.len());
        adapter.place(self.nic, span);
        // SAFETY: no remote access is granted.
        unsafe { self.register_lasting(adapter, span, Access::Local) }
    }

    pub fn deregister_lasting(&mut self, adapter: &mut Driver, region: Region, len: usize) {
        adapter.deregister(region.id);
        self.lasting_bytes -= len;
    }

    pub fn add_lease(
        &mut self,
        adapter: &mut Driver,
        lease: &Arc<Lease>,
    ) -> Result<(), DeviceError> {
        if lease.is_pool {
            adapter.place(self.nic, lease.span);
        }
        // SAFETY: no remote access is granted.
        let region = unsafe { self.register_lasting(adapter, lease.span, self.local_access) }?;
        self.leases.insert(key(lease), (lease.clone(), region));
        Ok(())
    }

    pub fn has_lease(&self, lease: &Arc<Lease>) -> bool {
        self.leases.contains_key(&key(lease))
    }

    /// The lease that has all of `span`. Its region stays while a clone of it does.
    pub fn lease_of(&self, span: Span) -> Option<&(Arc<Lease>, Region)> {
        let below = self.leases.range(..=(span.start, usize::MAX)).rev().take(OVERLAPS);
        below.map(|(_, found)| found).find(|(lease, _)| lease.covers(span))
    }

    pub fn remove_lease(&mut self, adapter: &mut Driver, lease: &Arc<Lease>) {
        if let Some((_, region)) = self.leases.remove(&key(lease)) {
            self.deregister_lasting(adapter, region, lease.span.len);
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
        let pinned = unsafe { self.find_or_register(adapter, loan, access) };
        let (region, source) = pinned.inspect_err(|_| adapter.on_loan(loan.span(), false))?;
        Ok(Pin { region, source, loan: loan.clone() })
    }

    /// # Safety
    /// The loan's span stays valid for `access` until the pin is released.
    unsafe fn find_or_register(
        &mut self,
        adapter: &mut Driver,
        loan: &Loan,
        access: Access,
    ) -> Result<(Region, Source), Errno> {
        let span = loan.span();
        // A region that grants remote access must end with its transfer.
        let reusable = matches!(access, Access::Local | Access::Bindable);
        if reusable {
            if let Some((lease, region)) = self.lease_of(span) {
                return Ok((*region, Source::Lease(lease.clone())));
            }
            if let Some((entry, region)) = self.cache.find(adapter, span) {
                return Ok((region, Source::Cache(entry)));
            }
            if let Some(wide) = self.widen(adapter, loan)
                // SAFETY: no remote access is granted.
                && let Ok(pinned) = unsafe { self.register_anew(adapter, wide, access, true) }
            {
                return Ok(pinned);
            }
        }
        // SAFETY: the caller's promise is the same one.
        unsafe { self.register_anew(adapter, span, access, reusable) }
    }

    /// What surrounds a stripe, if the cache would keep that.
    fn widen(&mut self, adapter: &mut Driver, loan: &Loan) -> Option<Span> {
        (self.least_cached > 0).then_some(())?;
        let wide = loan.surroundings(loan.span().len.next_power_of_two().max(self.least_cached));
        (wide != loan.span() && wide.len <= self.budget / 4).then_some(())?;
        self.cache.prepare(adapter, self.nic, wide)?.is_private().then_some(wide)
    }

    /// # Safety
    /// `span` stays valid for `access` until the pin is released.
    unsafe fn register_anew(
        &mut self,
        adapter: &mut Driver,
        span: Span,
        access: Access,
        reusable: bool,
    ) -> Result<(Region, Source), Errno> {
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
            Source::Lease(_) => {}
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
        self.leases.values().for_each(|(_, region)| adapter.deregister(region.id));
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
