//! Giving back the memory that tables took for a burst of operations.

use std::time::Duration;

use slotmap::SlotMap;

use super::Core;
use crate::device::Device;
use crate::tables::is_oversized;
use crate::time::Time;

/// A program that makes one burst after another pays for its tables at most this often.
const PERIOD: Duration = Duration::from_secs(1);

impl<D: Device> Core<D> {
    pub(super) fn trim_tables(&mut self, now: Time) {
        if now < self.next_trim {
            return;
        }
        self.next_trim = now + PERIOD;
        self.ops.trim();
        self.accesses.trim();
        self.posted.trim();
        self.unexpected.trim();
        self.completions.trim();
        shrink!(self.finished);
        // A slot map cannot shrink, and starts its keys afresh when it is replaced.
        if self.outgoing.is_empty() && is_oversized(0, self.outgoing.capacity()) {
            self.outgoing = SlotMap::with_key();
        }
        if self.incoming.is_empty() && is_oversized(0, self.incoming.capacity()) {
            self.incoming = SlotMap::with_key();
            self.connections.values_mut().for_each(|it| it.newest = Default::default());
        }
        if self.claims.is_empty() && is_oversized(0, self.claims.capacity()) {
            self.claims = SlotMap::with_key();
        }
        for it in self.connections.values_mut() {
            shrink!(it.control, it.queue, it.requested, it.outgoing, it.incoming);
            shrink!(it.reading, it.accesses);
        }
    }
}
