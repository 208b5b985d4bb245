//! The memory windows of grants.
//!
//! They are of type 1. One of type 2 would end with its queue pair, and a grant's key must outlast an
//! outage and an idle close.

use std::sync::Arc;

use super::rail::Rail;
use super::windows::Window;
use super::zero_copy::MAX_EXPOSURE;
use crate::device::adapter::{Driver, RegionId, Verb, WindowKind, next_key};
use crate::device::lease::Lease;
use crate::memory::View;

/// A window's key recurs after 128 grants, so this many others come between any two of one window.
const RESTING: usize = 64;

pub(super) struct Bound {
    pub window: Window,
    region: RegionId,
    _lease: Arc<Lease>,
}

impl Rail {
    /// Opens memory through a window, if a lease has it and the adapter has such windows to spare.
    ///
    /// # Safety
    /// The memory stays as its view promises until [`Rail::unbind`].
    pub unsafe fn bind(&mut self, adapter: &mut Driver, memory: &View) -> Option<Bound> {
        let (span, write) = (memory.span(), memory.is_writable());
        let has_windows = self.windows.kind.is_some()
            && self.limits.windows.contains(&WindowKind::Type1)
            && self.limits.max_windows > self.windows.limit;
        let fits = has_windows && span.len <= MAX_EXPOSURE;
        let (lease, region) = self.pins.lease_of(span).filter(|_| fits)?;
        let (_lease, region) = (lease.clone(), region.id);
        let (id, key) = match self.windows.retired.len() > RESTING {
            true => self.windows.retired.pop_front().map(|Window { id, key }| (id, key))?,
            false => adapter.create_window(self.pins.nic, WindowKind::Type1).ok()?,
        };
        let key = next_key(key);
        // SAFETY: the caller's promise is the same one.
        let bound =
            unsafe { self.run(adapter, Verb::Bind { window: id, region, span, key, write }) };
        bound.inspect_err(|_| adapter.destroy_window(id)).ok()?;
        Some(Bound { window: Window { id, key }, region, _lease })
    }

    pub fn unbind(&mut self, adapter: &mut Driver, bound: Bound) {
        let (Window { id, key }, region) = (bound.window, bound.region);
        // SAFETY: it names no memory.
        match unsafe { self.run(adapter, Verb::Invalidate { window: id, region, key }) } {
            Ok(()) => self.windows.retired.push_back(Window { id, key: next_key(key) }),
            Err(_) => adapter.destroy_window(id),
        }
    }
}
