//! Moving a channel from one link to the next. Credits start afresh on each, and the frames that the
//! peer lacks go first.

use slotmap::Key;

use super::{Channel, RECORDS};
use crate::device::{Device, LinkId};
use crate::peer::Peer;
use crate::protocol::eager::credits::{Credits, MIN_LIMIT};
use crate::protocol::eager::{Pool, Spot};
use crate::protocol::env::Env;
use crate::protocol::wire::{Header, Record, Violation};
use crate::status::Label;

impl Channel {
    pub fn has_link(&self) -> bool {
        !self.link.is_null()
    }

    /// The `greeting` will be the link's first record.
    pub fn attach<D: Device>(
        &mut self,
        env: &mut Env<D>,
        pool: &mut Pool,
        link: LinkId,
        greeting: Option<Vec<u8>>,
    ) {
        let mut credits = Credits::default();
        // Credits that cost nothing are all granted at once, so that no burst waits for more. The
        // unexpected budget must have room for what they allow.
        let free = env.device.capabilities(link).free_credits;
        let room = env.settings.unexpected_budget / 2 / env.settings.credit_size();
        if !env.settings.has_credit_limit && pool.credits + usize::from(free) <= room {
            credits.grow(env.device.add_receives(link, free.saturating_sub(MIN_LIMIT)));
        }
        pool.credits += usize::from(credits.limit());
        pool.first_credits += usize::from(credits.limit());
        (self.link, self.first_limit, self.greeting) = (link, credits.limit(), greeting);
        self.credits = credits;
        self.flags |= RECORDS;
    }

    /// For a new channel, whose connection was closed as idle after so many frames. The last that it
    /// sent may be lost, and since that only agreed to close, one that declines can take its place.
    pub fn go_on_from(&mut self, sent: u64, taken: u64) {
        (self.sent, self.taken_otherwise, self.reviewed_at, self.had_heard) =
            (sent, taken, Some(taken), true);
        self.replay
            .take_back(vec![[&[0; Header::SIZE][..], &Record::Idle(None).to_bytes()].concat()]);
    }

    /// The handshake has sent the link's first frame by itself.
    pub fn pay_for_cack(&mut self) {
        self.credits.spend();
    }

    /// The link is gone, and has left these frames `unacknowledged`.
    pub fn detach(&mut self, pool: &mut Pool, peer: Peer, unacknowledged: Vec<Vec<u8>>) {
        let limit = std::mem::replace(&mut self.credits, Credits::NONE).limit();
        pool.credits -= usize::from(limit);
        pool.first_credits -= usize::from(std::mem::take(&mut self.first_limit));
        if std::mem::take(&mut self.wants_credits) {
            pool.forget_quiet(|wanting| wanting == peer);
        }
        self.overdraft.on_link_lost(limit);
        self.replay.take_back(unacknowledged);
        (self.had_heard, self.taken_otherwise) = (self.has_heard(), self.taken());
        (self.link, self.greeting) = (LinkId::null(), None);
        (self.arrived, self.unconfirmed, self.owed_frames) = (0, 0, 0);
    }

    /// The frames with records that have left, which is the number of the next.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn taken(&self) -> u64 {
        self.arrived.wrapping_add(self.taken_otherwise)
    }

    /// The peer has `taken` so many frames, and will take no more from earlier links.
    pub fn rewind(&mut self, taken: u64) -> Result<(), Violation> {
        self.replay.start_at(taken, self.sent)?;
        self.sent = taken;
        Ok(())
    }

    /// After [`Channel::rewind`], takes back a notice that the peer has not had, the latest first.
    pub fn withdraw_notice(&mut self, spot: Spot, label: &Label) {
        self.replay.withdraw(spot, Record::eager_overhead(label), self.sent);
    }

    pub fn withdraw_queued_notices(&mut self) {
        self.queue.drop_notices();
    }

    pub fn has_replay(&self) -> bool {
        self.replay.len() > 0
    }

    /// Returns whether there was one.
    pub(super) fn pack_greeting(&mut self, frame: &mut [u8], used: &mut usize) -> bool {
        let Some(greeting) = self.greeting.take() else { return false };
        frame[*used..][..greeting.len()].copy_from_slice(&greeting);
        (*used, self.greeting_len) = (*used + greeting.len(), greeting.len());
        true
    }

    /// Fills the open frame with the greeting, or else with a frame to repeat. Says if it was that.
    pub fn pack_replay<D: Device>(&mut self, env: &mut Env<D>, used: &mut usize) -> bool {
        let frame = env.device.frame();
        if self.pack_greeting(frame, used) {
            return false;
        }
        let records = self.replay.pop().expect("there is a frame to repeat");
        frame[*used..][..records.len()].copy_from_slice(&records);
        *used += records.len();
        env.counters.frames_repeated += 1;
        true
    }

    pub fn awaits_confirmation(&self) -> bool {
        self.unconfirmed > 0
    }

    pub fn on_confirmed(&mut self) {
        self.unconfirmed -= 1;
    }
}
