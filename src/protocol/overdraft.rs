//! Cutting off a peer that goes on sending payload after it was told that we are full.
//!
//! While the backlog is at its budget or above, every frame of ours says *full*, and so does every
//! credit. So in one such spell an honest peer can send unasked payload only in the frames that its
//! window allowed already, and in one more that it had packed before it heard.

use super::Core;
use super::wire::{Record, Violation};
use crate::device::{Device, FRAME_SIZE, LinkId};

/// What one connection may still send in one spell.
#[derive(Default)]
pub(super) struct Overdraft {
    spell: Option<u64>,
    left: usize,
}

impl<D: Device> Core<D> {
    /// Call this before keeping a record's `len` bytes for a message that has no receive.
    #[inline]
    pub(super) fn admit_unexpected(&mut self, link: LinkId, len: usize) -> Result<(), Violation> {
        let spell = self.backlog.spell(self.settings.unexpected_budget);
        // An empty message may be a put's notification, which is sent regardless.
        let Some(spell) = spell.filter(|_| len > 0) else { return Ok(()) };
        let connection = &mut self.connections[link];
        let overdraft = &mut connection.overdraft;
        if overdraft.spell.replace(spell) != Some(spell) {
            overdraft.left = (usize::from(connection.credits.window()) + 1) * FRAME_SIZE;
        }
        let left = overdraft.left.checked_sub(Record::DATA_OVERHEAD + len);
        overdraft.left = left.ok_or("more payload after it was told that there is no room")?;
        Ok(())
    }
}
