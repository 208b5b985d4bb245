//! Asking who listens at an address, with a handshake that ends in no connection.

use std::time::Duration;

use slotmap::new_key_type;

use super::Connections;
use super::attempts::Attempt;
use super::peers::Unreached;
use crate::device::{Device, TransportAddress};
use crate::peer::Name;
use crate::protocol::env::Env;
use crate::protocol::wire::Purpose;

new_key_type! {
    pub struct LookupId;
}

impl<W> Connections<W> {
    /// Asks once who listens at `address`.
    pub fn start_lookup(
        &mut self,
        env: &mut Env<impl Device>,
        address: TransportAddress,
        limit: Duration,
    ) -> LookupId {
        let lookup = self.lookups.insert(None);
        let request = self.hello(Purpose::Lookup).encode(self.version);
        if let Err(loss) = self.request(env, address, None, request, Attempt::Lookup(lookup), limit)
        {
            self.settle_lookup(env, lookup, Err(Unreached::Lost(loss)));
        }
        lookup
    }

    pub(super) fn settle_lookup(
        &mut self,
        env: &mut Env<impl Device>,
        lookup: LookupId,
        outcome: Result<Name, Unreached>,
    ) {
        self.lookups[lookup] = Some(outcome);
        env.ops.signal();
    }

    pub fn collect_lookup(&mut self, lookup: LookupId) -> Option<Result<Name, Unreached>> {
        self.lookups[lookup].as_ref()?;
        self.lookups.remove(lookup)?
    }
}
