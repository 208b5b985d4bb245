//! Flow control for one connection. A credit is a receive buffer posted at the peer, and no frame
//! is sent without one. `docs/protocol.md` shows why these rules cannot deadlock.

use crate::protocol::wire::Violation;

/// Each side starts with this many credits, and a limit never shrinks below it.
pub(crate) const MIN_LIMIT: u16 = crate::device::FIRST_RECEIVES;
/// A peer that grants more than this has invented credits.
const MAX_LIMIT: u16 = crate::device::MOST_RECEIVES;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Credits {
    /// Frames that we may send.
    held: u16,
    /// Our receive buffers for the peer.
    limit: u16,
    /// Those of them that the peer has not been told of.
    owed: u16,
    /// Buffers to retire instead of reposting.
    surplus: u16,
}

/// What becomes of a frame's receive buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buffer {
    Repost,
    Retire,
}

impl Default for Credits {
    fn default() -> Self {
        Self { held: MIN_LIMIT, limit: MIN_LIMIT, owed: 0, surplus: 0 }
    }
}

impl Credits {
    /// Those of a connection that has no link.
    pub const NONE: Self = Self { held: 0, limit: 0, owed: 0, surplus: 0 };

    pub fn held(&self) -> u16 {
        self.held
    }

    pub fn limit(&self) -> u16 {
        self.limit
    }

    /// Whether a frame with records may go. The last credit is kept for a credit frame.
    #[inline]
    pub fn may_send(&self) -> bool {
        self.held > 1
    }

    /// Whether a frame must go even with nothing to say. Two credits are not enough for that: in
    /// an exchange of questions and answers, one such frame would cause another at every message.
    #[inline]
    pub fn must_return(&self) -> bool {
        self.owed > 2 && self.owed >= self.limit / 2 && self.held > 0
    }

    /// Spends a credit and returns the credits that the frame carries.
    #[inline]
    pub fn spend(&mut self) -> u16 {
        self.held -= 1;
        std::mem::take(&mut self.owed)
    }

    /// Checks an arriving frame and takes the credits that it carries.
    #[inline]
    pub fn receive(&mut self, granted: u16) -> Result<(), Violation> {
        if self.owed == self.limit {
            return Err("a frame without credit");
        }
        if granted > MAX_LIMIT - self.held {
            return Err("more credits than any limit allows");
        }
        self.held += granted;
        Ok(())
    }

    /// Accounts for the buffer of a frame that has been read.
    #[inline]
    pub fn recycle(&mut self) -> Buffer {
        if self.surplus > 0 {
            self.surplus -= 1;
            self.limit -= 1;
            Buffer::Retire
        } else {
            self.owed += 1;
            Buffer::Repost
        }
    }

    /// Accounts for buffers newly posted.
    pub fn grow(&mut self, buffers: u16) {
        self.limit += buffers;
        self.owed += buffers;
    }

    /// Lets the limit shrink to `target` as frames arrive, and returns how many that takes.
    pub fn aim_at(&mut self, target: u16) -> u16 {
        self.surplus = self.limit.saturating_sub(target.max(MIN_LIMIT));
        self.surplus
    }
}

#[cfg(test)]
mod tests;
