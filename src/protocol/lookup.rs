//! Asking who listens at an address, with a handshake that ends in no connection.

use std::time::Duration;

use slotmap::new_key_type;

use super::Core;
use super::connect::Attempt;
use super::peers::Unreached;
use super::wire::Purpose;
use crate::address::Name;
use crate::device::{Device, Door};

new_key_type! {
    pub(crate) struct LookupId;
}

impl<D: Device> Core<D> {
    /// Asks once who listens at `door`.
    pub fn start_lookup(&mut self, door: Door, limit: Duration) -> LookupId {
        let lookup = self.lookups.insert(None);
        let request = self.hello(Purpose::Lookup).encode(self.version);
        if let Err(loss) = self.request(door, None, request, Attempt::Lookup(lookup), limit) {
            self.settle_lookup(lookup, Err(Unreached::Lost(loss)));
        }
        lookup
    }

    pub(super) fn settle_lookup(&mut self, lookup: LookupId, outcome: Result<Name, Unreached>) {
        self.lookups[lookup] = Some(outcome);
        self.news = true;
    }

    pub fn collect_lookup(&mut self, lookup: LookupId) -> Option<Result<Name, Unreached>> {
        self.lookups[lookup].as_ref()?;
        self.lookups.remove(lookup)?
    }
}
