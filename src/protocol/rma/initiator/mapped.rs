//! One-sided operations that this processor does, on a peer's region that it has mapped.

use super::{Initiator, Port};
use crate::device::Device;
use crate::error::Result;
use crate::protocol::env::Env;
use crate::protocol::rma::access::Action;

/// The most bytes that are copied after one look at the key. An owner who revokes waits for those.
pub(in crate::protocol) const LONGEST_VISIT: usize = 1 << 20;

impl Initiator {
    /// Does all of an access, or returns false if it must wait. `None` leaves it to the peer's processor.
    pub(super) fn issue_mapped<D: Device>(
        &mut self,
        port: &mut Port<'_, D>,
        number: u64,
    ) -> Option<Result<bool>> {
        // It must not pass what the peer's processor has yet to do.
        let (must_wait, access) = (self.is_asking(), self.get(number));
        (access.key.door.is_some() && access.cursor.position() == 0).then_some(())?;
        let Env { device, ops, counters, .. } = &mut *port.env;
        let (key, layout) = (access.key.clone(), ops.layout(access.op));
        loop {
            let visit = device.visit(port.channel.link(), &key, access.action.visit(), |region| {
                match access.action {
                    _ if must_wait => {}
                    Action::Atomic(atomic) => {
                        access.outcome = Ok(Some(region.atomic(access.offset, atomic)?))
                    }
                    _ => access.copy(region, layout, LONGEST_VISIT)?,
                }
                Ok(())
            });
            match visit? {
                _ if must_wait => return Some(Ok(false)),
                Err(error) => return Some(Err(error.into())),
                Ok(()) if access.cursor.position() == layout.len() => break,
                Ok(()) => {}
            }
        }
        counters.shm_accesses += 1;
        counters.bytes_copied += layout.len() as u64;
        self.notify(port.env, port.shared, port.channel, number);
        Some(Ok(true))
    }
}
