//! Puts and gets over several rails, in the order that one link would give them.
//!
//! Nothing orders two links. So a striped access begins its work on side links once those before it
//! have ended, and those behind it wait for its end. Only gets overlap.

use super::{Initiator, Port, TOKEN};
use crate::device::{Busy, Device, LinkId, Remote};
use crate::protocol::rails::{RailLink, Work};
use crate::protocol::rma::access::Action;

/// A put of fewer stripes would gain less than the round trip that it then waits.
const PUT_STRIPES: usize = 4;

#[derive(Default)]
pub(super) struct Order {
    /// The number of the latest access that has used a side link, and whether it is a get.
    striped: Option<(u64, bool)>,
    /// That of the latest that is no get, and whether it is a flush.
    last_change: Option<(u64, bool)>,
}

impl Initiator {
    /// Whether an earlier access on side links holds this one up.
    pub(super) fn awaits_stripes(&mut self, number: u64) -> bool {
        let action = self.accesses[self.issued].action;
        if action != Action::Get {
            self.order.last_change =
                self.order.last_change.max(Some((number, action == Action::Flush)));
        }
        self.order.striped.is_some_and(|(last, is_get)| {
            (self.first..number).contains(&last) && !(is_get && action == Action::Get)
        })
    }

    /// Whether this put has writes in flight that a frame could pass.
    pub(super) fn is_writing_aside<D>(&self, port: &Port<'_, D>, number: u64) -> bool {
        self.order.striped == Some((number, false))
            && port.channel.rails.as_ref().is_some_and(|rails| rails.is_writing_aside())
    }

    /// No frame can vouch for the striped put.
    pub fn on_stripes_lost(&mut self) {
        if let Some((number, _)) = self.order.striped.filter(|&(number, _)| number >= self.first) {
            self.get(number).ahead_of = Some(u64::MAX);
        }
    }

    /// Starts to move a first part of `rest` in place, and returns the link and the part's length.
    pub(super) fn post_piece<D: Device>(
        &mut self,
        port: &mut Port<'_, D>,
        number: u64,
        rest: Remote,
    ) -> Result<(LinkId, usize), Busy> {
        let (access, main) = (&self.accesses[(number - self.first) as usize], port.channel.link());
        let (layout, device) = (port.env.ops.layout(access.op), &mut port.env.device);
        let (is_put, stripe) = (access.action == Action::Put, port.env.settings.stripe_size);
        let post = |device: &mut D, link, rest| match is_put {
            true => device.write(link, layout.lend(&access.cursor), rest, number | TOKEN),
            false => device.read(link, layout.lend(&access.cursor), rest, number | TOKEN, false),
        };
        // Where a completed write may not have arrived, only a flush or the same link is sure to be behind it.
        let is_flushed = || self.order.last_change.is_none_or(|(_, is_flush)| is_flush);
        let is_striped = || {
            layout.len() >= if is_put { PUT_STRIPES * stripe } else { stripe / 2 }
                && (self.confirms_writes || !is_put && is_flushed())
        };
        let Some(rails) = port.channel.rails.as_deref_mut().filter(|_| is_striped()) else {
            return Ok((main, post(device, main, rest)?));
        };
        let is_clear = number == self.first
            || !is_put && self.order.last_change.is_none_or(|(last, _)| last < self.first);
        let post_share = |it: &RailLink, share: usize| {
            let key = access.key.rails.iter().find(|&&(rail, _)| rail == it.theirs);
            let key = key.filter(|_| !is_put || device.capabilities(it.link).confirms_writes);
            let &(_, key) = key.ok_or(Busy::Shared)?;
            post(device, it.link, Remote { len: rest.len.min(share), key, ..rest })
        };
        let (work, left) =
            (if is_put { Work::Put } else { Work::Get }, layout.len() - access.cursor.position());
        let (link, len) = rails.spread((work, left, stripe), is_clear, post_share)?;
        if link != main {
            self.order.striped = Some((number, !is_put));
        }
        Ok((link, len))
    }
}
