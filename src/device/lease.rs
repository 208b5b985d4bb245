//! Memory that stays registered for every transfer, until its owner lets go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::memory::Span;

/// The device's view. Registering pins pages and opens them to nobody, so a registration may
/// outlast its memory, as long as no later transfer finds it.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(super) span: Span,
    /// Whether it is an untouched mapping of ours, which can still be placed near an adapter.
    pub(super) is_pool: bool,
    has_ended: AtomicBool,
}

impl Lease {
    pub(super) fn covers(&self, span: Span) -> bool {
        self.span.contains(span) && !self.has_ended.load(Ordering::Acquire)
    }

    pub(super) fn describe(&self) -> &'static str {
        if self.is_pool { "a pool" } else { "a registered buffer" }
    }
}

/// The owner's view. Dropping it takes no lock, so it may happen anywhere.
#[derive(Debug)]
pub(crate) struct Tenure(pub(super) Arc<Lease>);

impl Tenure {
    /// # Safety
    /// The same pages stay mapped at `span` until this is dropped.
    pub unsafe fn new(span: Span, is_pool: bool) -> Self {
        Self(Arc::new(Lease { span, is_pool, has_ended: AtomicBool::new(false) }))
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.0.has_ended.store(true, Ordering::Release);
    }
}
