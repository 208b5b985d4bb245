//! What the transfers of all connections have in use, and the limits on one transfer.

use crate::device::ExposureLimits;

/// How much is packed when no window or pinned memory can be had, before trying again.
pub(super) const FALLBACK_SIZE: usize = 1 << 20;
/// The receiver keeps a list of them, which this bounds.
pub(super) const WINDOWS_PER_OFFER: usize = 1024;

/// Windows, and their bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Exposed {
    pub windows: usize,
    pub bytes: usize,
}

#[derive(Default)]
pub(in crate::protocol) struct Budget {
    /// Exposures that have not been answered, where the device limits those.
    bytes: usize,
    /// Those of them in first offers, which may never be matched.
    unasked: Exposed,
    /// Exposures that will come back without another receive being posted.
    pub(super) returning: usize,
    pub(super) reads: usize,
    /// The bytes that had been copied when the last read was issued.
    pub(super) copied_at_read: u64,
}

impl Budget {
    pub fn reads(&self) -> usize {
        self.reads
    }

    /// Whether any memory is pinned that will be unpinned with no call of the program's.
    pub fn will_unpin(&self) -> bool {
        self.reads + self.returning > 0
    }

    /// How many of `wanted` bytes may be exposed, unless that is too few to be worth a window.
    /// Unmatched transfers hold half at most, and a quarter of the memory is left for reads.
    pub(super) fn allowance(
        &self,
        limits: ExposureLimits,
        wanted: usize,
        requested: bool,
    ) -> Option<usize> {
        let mut allowed = (limits.pinned_bytes / 4 * 3).saturating_sub(self.bytes);
        if !requested {
            (self.unasked.windows < limits.windows / 2).then_some(())?;
            allowed = allowed.min((limits.pinned_bytes / 2).saturating_sub(self.unasked.bytes));
        }
        (allowed > 0 && allowed >= wanted.min(limits.pinned_bytes / 8)).then_some(allowed)
    }

    /// Charges a window to an offer.
    pub(super) fn charge(&mut self, offer: &mut Exposed, bytes: usize, requested: bool) {
        self.bytes += bytes;
        for account in [offer].into_iter().chain((!requested).then_some(&mut self.unasked)) {
            (account.windows, account.bytes) = (account.windows + 1, account.bytes + bytes);
        }
    }

    pub(super) fn refund(&mut self, offer: &mut Exposed, requested: bool) {
        let Exposed { windows, bytes } = std::mem::take(offer);
        self.bytes -= bytes;
        if !requested {
            self.unasked.windows -= windows;
            self.unasked.bytes -= bytes;
        }
    }

    #[cfg(feature = "__testing")]
    pub fn exposed(&self) -> usize {
        self.bytes + self.unasked.bytes + self.unasked.windows + self.returning
    }
}
