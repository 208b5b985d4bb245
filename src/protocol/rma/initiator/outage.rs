//! What becomes of one-sided operations when their link fails.
//!
//! Requests to the peer's processor are frames, and are repeated exactly once like any other. An
//! adapter's work leaves no count behind. So a get is done again, and a put or an atomic ends in doubt.
//! That is decided only once the peer has closed its end, so that nothing lands after the error.

use super::{Initiator, Port, Shared};
use crate::device::Device;
use crate::error::{AccessError, Error};
use crate::memory::Cursor;
use crate::protocol::eager::Channel;
use crate::protocol::env::Env;
use crate::protocol::rma::access::{Access, Action, Stage};
use crate::protocol::wire::Record;

const IN_DOUBT: Error = Error::Access(AccessError::InDoubt);

impl Initiator {
    /// The link ends on that `rail` of the peer's.
    pub fn attach(&mut self, rail: u8, confirms_writes: bool) {
        (self.rail, self.confirms_writes) = (rail, confirms_writes);
    }

    /// Whether it has nothing to remember, if the peer has `taken` so many frames.
    pub fn is_settled(&self, taken: u64) -> bool {
        self.accesses.is_empty()
            && !self.is_in_doubt
            && self.unplaced.is_none_or(|(.., frame)| frame < taken)
    }

    /// A number that each access changes.
    pub fn ended(&self) -> u64 {
        self.first
    }

    /// The device has dropped every piece. Their accesses wait for [`Initiator::resume`].
    pub fn on_link_lost(&mut self, shared: &mut Shared) {
        for access in self.accesses.iter_mut().filter(|access| access.pieces > 0) {
            let pieces = std::mem::take(&mut access.pieces);
            (access.pending, access.is_cut_short) = (access.pending - pieces, true);
            shared.pieces -= pieces;
        }
    }

    /// Call this once the channel is rewound to the first frame that the peer lacks, and before
    /// [`Initiator::attach`]. Returns whether a get is repeated.
    pub fn resume(&mut self, shared: &mut Shared, channel: &mut Channel) -> bool {
        self.withdraw_notices(channel);
        let (lacks, mut repeats) = (channel.sent(), false);
        if let Some((peer, group, _)) = self.unplaced.take().filter(|&(.., frame)| frame >= lacks) {
            shared.notices.on_failure(peer, group, false);
            self.is_in_doubt = true;
        }
        for access in &mut self.accesses {
            let is_cut_short = std::mem::take(&mut access.is_cut_short);
            let may_be_lost = access.ahead_of.take().is_some_and(|frame| frame >= lacks)
                && (is_cut_short || !self.confirms_writes);
            match access.action {
                Action::Get if is_cut_short => {
                    (access.cursor, access.landing) = (Cursor::default(), Cursor::default());
                    access.pages.iter_mut().for_each(|pages| pages.fetches.clear());
                    (access.stage, repeats) = (Stage::Repeating, true);
                }
                Action::Put if may_be_lost => access.put_in_doubt(shared),
                Action::Atomic(_) if is_cut_short => access.put_in_doubt(shared),
                _ => {}
            }
        }
        self.issued = 0;
        repeats
    }

    /// A notice that the peer has not had may vouch for what is now in doubt, so each is decided anew.
    fn withdraw_notices(&mut self, channel: &mut Channel) {
        channel.withdraw_queued_notices();
        self.noticing.clear();
        for access in self.accesses.iter_mut().rev() {
            let Some((label, spot)) = access.noticed.take() else { continue };
            match spot {
                Some(spot) if spot.frame < channel.sent() => continue,
                Some(spot) => channel.withdraw_notice(spot, &label),
                None => access.pending -= 1,
            }
            (access.notice, access.stage) = (Some(label), Stage::Issuing);
        }
    }

    /// Issues what an outage has left of an access. Returns false if the rest must wait.
    #[cold]
    pub(super) fn issue_again<D: Device>(&mut self, port: &mut Port<'_, D>, number: u64) -> bool {
        let access = self.get(number);
        match access.stage {
            // Later work, which the adapter does, would overtake it.
            Stage::Repeating => self.emulate(port, number) && self.get(number).pending == 0,
            Stage::Asking => {
                let empty = Record::Get { region: access.key.region, offset: 0, len: 0 };
                self.ask(port.channel, number, empty)
            }
            Stage::Issuing | Stage::Issued => true,
        }
    }

    /// The access is about to end. A flush vouches for the puts before it, so it inherits their doubt.
    pub(super) fn carry_doubt<D>(&mut self, env: &mut Env<D>, access: &mut Access) {
        match (access.action, &access.outcome) {
            (action, Err(error)) if **error == IN_DOUBT => {
                env.counters.accesses_in_doubt += 1;
                self.is_in_doubt |= action == Action::Put;
            }
            (Action::Put, Ok(_)) if !self.confirms_writes => {
                let unplaced = access.ahead_of.map(|frame| (access.peer, access.group, frame));
                self.unplaced = unplaced.or(self.unplaced);
            }
            (Action::Flush, _) if std::mem::take(&mut self.is_in_doubt) => {
                access.outcome = Err(IN_DOUBT.into());
            }
            _ => {}
        }
    }
}

impl Access {
    fn put_in_doubt(&mut self, shared: &mut Shared) {
        shared.spoil(self, IN_DOUBT);
        self.stage = Stage::Asking;
    }
}
