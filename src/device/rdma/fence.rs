//! Keeping binds away from SoftRoCE's retransmissions.
//!
//! After a lost packet SoftRoCE runs its send queue again from the oldest unacknowledged request,
//! binds included, and a bind that runs twice fails the queue pair. But it holds an invalidation
//! back until all work ahead of it has completed. So there each link keeps a window bound to a page
//! of zeros, and invalidates that and binds it again ahead of its real binds.

use memmap2::MmapMut;
use nix::errno::Errno;

use super::link::{Held, Link};
use crate::device::adapter::{
    Access, Driver, NicId, RegionId, Verb, WindowId, WindowKind, next_key,
};
use crate::memory::Span;

/// The send-queue slots that a fence takes.
const SLOTS: usize = 2;
/// Room for half a queue of unsignalled work, a fence, a bind, its frame and the control slots.
pub(super) const MIN_DEPTH: usize = 12;

/// The page that a rail's fences are bound to.
pub(super) struct Anchor {
    page: MmapMut,
    region: RegionId,
}

impl Anchor {
    pub fn new(adapter: &mut Driver, nic: NicId) -> Result<Self, Errno> {
        let page = MmapMut::map_anon(1).map_err(|_| Errno::ENOMEM)?;
        // SAFETY: no remote access is granted.
        let region =
            unsafe { adapter.register(nic, Span::new(page.as_ptr(), 1), Access::Bindable) };
        Ok(Self { page, region: region?.id })
    }

    /// Every link must be closed.
    pub fn destroy(self, adapter: &mut Driver) {
        adapter.deregister(self.region);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Fence {
    pub window: WindowId,
    key: u32,
    region: RegionId,
    span: Span,
}

impl Link {
    /// The bind is only staged, and leads the link's first work.
    pub fn add_fence(&mut self, adapter: &mut Driver, anchor: &Anchor) -> Result<(), Errno> {
        let (window, key) = adapter.create_window(self.nic, WindowKind::Type2)?;
        let span = Span::new(anchor.page.as_ptr(), 1);
        self.bind_fence(Fence { window, key, region: anchor.region, span });
        Ok(())
    }

    fn bind_fence(&mut self, fence: Fence) {
        let fence @ Fence { window, key, region, span } =
            Fence { key: next_key(fence.key), ..fence };
        self.stage(Verb::Bind { window, region, span, key, write: false }, Held::Nothing);
        self.fence = Some(fence);
    }

    /// The slots that [`Link::stage_fence`] may take.
    pub fn fence_slots(&self) -> usize {
        if self.fence.is_some() { SLOTS } else { 0 }
    }

    /// Makes it safe to stage a bind next.
    pub fn stage_fence(&mut self) {
        let last = self.staged.last().map(|work| work.verb);
        if let Some(fence @ Fence { window, key, region, .. }) = self.fence
            && !matches!(last, Some(Verb::Bind { .. } | Verb::Invalidate { .. }))
            && !self.is_drained()
        {
            self.stage(Verb::Invalidate { window, region, key }, Held::Nothing);
            self.bind_fence(fence);
        }
    }
}
