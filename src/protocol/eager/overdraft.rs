//! Both sides of a receiver that has no room for unexpected payload.

use std::time::Duration;

use crate::protocol::wire::{Record, Violation};
use crate::time::Time;

/// Cuts off a peer that goes on sending payload after it was told that we are full.
///
/// While the backlog is at its budget or above, every frame of ours says *full*, and so does every
/// credit. So in one such spell an honest peer can send unasked payload only in the frames that its
/// credit limit allowed already, and in one more that it had packed before it heard.
#[derive(Default)]
pub(super) struct Overdraft {
    spell: Option<u64>,
    left: usize,
    /// The highest limit of a link that has failed. So many frames may come again, whatever we say.
    former_limit: u16,
}

impl Overdraft {
    pub fn on_link_lost(&mut self, limit: u16) {
        self.former_limit = self.former_limit.max(limit);
    }

    pub fn admit(
        &mut self,
        spell: Option<u64>,
        limit: u16,
        frame: usize,
        len: usize,
    ) -> Result<(), Violation> {
        // An empty message may be a put's notice, which is sent regardless.
        let Some(spell) = spell.filter(|_| len > 0) else { return Ok(()) };
        if self.spell.replace(spell) != Some(spell) {
            self.left = (usize::from(limit.max(self.former_limit)) + 1) * frame;
        }
        let left = self.left.checked_sub(Record::DATA_OVERHEAD + len);
        self.left = left.ok_or("more payload after it was told that there is no room")?;
        Ok(())
    }
}

/// Messages that may wait for one peer's receives before injections are held back.
const FLOOD: usize = 1 << 16;
/// A peer that makes no room for this long may be waiting for a later message.
const PAUSE: Duration = Duration::from_millis(100);

/// Keeps a flood of injections to its receiver's pace, so that their copies do not fill the memory.
#[derive(Default)]
pub(super) struct Throttle {
    raised_limit: usize,
    held_since: Option<Time>,
}

impl Throttle {
    /// Whether one more may join those that are `waiting`. It always may in the end.
    pub fn admits(&mut self, waiting: usize, now: Time) -> bool {
        if waiting < FLOOD {
            self.raised_limit = 0;
        } else if waiting >= self.raised_limit {
            if now.since(*self.held_since.get_or_insert(now)) < PAUSE {
                return false;
            }
            self.raised_limit = 2 * waiting;
        }
        self.held_since = None;
        true
    }
}
