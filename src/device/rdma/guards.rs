//! Noticing pages that `MADV_GUARD_INSTALL` has discarded, which raises no event.
//!
//! Once the guard is removed, such a page is absent, or has come back by a fault. So pages are the
//! ones that were pinned if all are present, and the process has taken no fault since.

use std::sync::LazyLock;

use nix::libc;
use nix::sys::resource::{UsageWho, getrusage};

use crate::memory::Span;

const MADV_GUARD_INSTALL: libc::c_int = 102;

/// The page faults that the process had taken at some time, where the kernel has guard pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Faults(Option<i64>);

impl Faults {
    pub fn now() -> Self {
        // SAFETY: the range is empty. Kernels before 6.13 refuse the advice all the same.
        static HAS_GUARDS: LazyLock<bool> = LazyLock::new(
            || unsafe { libc::madvise(std::ptr::null_mut(), 0, MADV_GUARD_INSTALL) } == 0,
        );
        let usage = HAS_GUARDS.then(|| getrusage(UsageWho::RUSAGE_SELF).ok()).flatten();
        Self(usage.map(|usage| usage.minor_page_faults() + usage.major_page_faults()))
    }

    /// Whether `span`, which was pinned at that time, is sure to have lost no page to a guard.
    pub fn vouch_for(self, span: Span) -> bool {
        self.0.is_none() || is_present(span) && self == Self::now()
    }
}

fn is_present(span: Span) -> bool {
    // SAFETY: it takes only a number.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let mut states = [0; 1024];
    (span.start / page * page..span.end()).step_by(states.len() * page).all(|start| {
        let states = &mut states[..(span.end() - start).div_ceil(page).min(1024)];
        let start = std::ptr::without_provenance_mut(start);
        // SAFETY: the kernel writes one byte for each page, and touches none of the pages.
        let code = unsafe { libc::mincore(start, states.len() * page, states.as_mut_ptr()) };
        code == 0 && states.iter().all(|state| state & 1 != 0)
    })
}
