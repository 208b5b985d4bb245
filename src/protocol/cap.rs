//! Keeping the number of queue pairs near `max_connections`, by closing those of idle connections.
//!
//! The cap is soft. A connection that anything waits on keeps its link, since only that shows the
//! peer's death.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Core;
use crate::device::{Device, LinkId};
use crate::error::Error;
use crate::peer::Peer;
use crate::time::Time;

/// A peer that has not answered by then may be stopped, so another is asked in its place.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// One that has declined is left alone for this long.
const PAUSE: Duration = Duration::from_secs(5);
/// The most links beyond the cap that our own handshakes may take while idle ones close.
const SLACK: usize = 256;
/// With more receives posted than this, the peers that they name are listed only once a tick.
const FEW_RECEIVES: usize = 256;

struct Open {
    peer: Peer,
    link: LinkId,
    /// Its connection's activity at the last review.
    activity: u64,
    asked: Option<Time>,
}

#[derive(Default)]
pub(super) struct Cap {
    /// The least recently used first. A message costs nothing for this, so use is seen only by a
    /// review, at each tick and each new link. An entry may outlive its link until then.
    open: Vec<Open>,
    is_due: bool,
    /// The peers that receives name, if those are many.
    named: Option<FxHashSet<Peer>>,
}

impl<D: Device> Core<D> {
    /// The link counts against the cap, unless it is of a kind that cannot be reopened.
    pub(super) fn count_link(&mut self, peer: Peer, link: LinkId) {
        if self.cap.open.len() == self.cap.open.capacity() {
            self.forget_closed_links();
        }
        if self.device().remains(link).is_some() {
            self.cap.open.push(Open { peer, link, activity: u64::MAX, asked: None });
        }
        self.cap.is_due = true;
    }

    fn forget_closed_links(&mut self) {
        self.cap.open.retain(|it| self.links.get(it.link) == Some(&it.peer));
    }

    /// Returns whether it did anything, which may have left connections to flush.
    #[inline]
    pub(super) fn keep_to_cap(&mut self) -> bool {
        let has_work = self.cap.is_due || !self.cx.turns.idle.is_empty();
        if has_work {
            self.weigh_idle_words();
            self.review_links(false);
        }
        has_work
    }

    #[cold]
    fn weigh_idle_words(&mut self) {
        while let Some(peer) = self.cx.turns.idle.pop() {
            let Some(theirs) = self.vcs.get_mut(peer).and_then(|vc| vc.take_idle()) else {
                continue;
            };
            let is_shut_out =
                theirs.is_private && self.connections.address_of(peer).secret().is_none();
            let (objects, is_private) = (is_shut_out || self.is_awaited(peer), self.is_private());
            if self.vcs[peer].weigh_idle(&mut self.cx, theirs, objects, is_private) {
                self.close_idle(peer);
            }
        }
    }

    fn is_private(&self) -> bool {
        self.address().secret().is_some()
    }

    /// Whether a receive or a blocking probe names the peer.
    pub(super) fn is_awaited(&mut self, peer: Peer) -> bool {
        let sources = || self.cx.matcher.receives().map(|(filter, _)| filter.source);
        if self.cap.named.is_none() && sources().nth(FEW_RECEIVES).is_some() {
            self.cap.named = Some(sources().flatten().collect());
        }
        self.connections.is_probed(peer)
            || match &self.cap.named {
                Some(named) => named.contains(&peer),
                None => sources().any(|source| source == Some(peer)),
            }
    }

    /// Closes the link and forgets the connection, all but what its next handshake must say.
    pub(super) fn close_idle(&mut self, peer: Peer) {
        let mut vc = self.vcs.remove(peer).expect("the peer is connected");
        let link = vc.link().expect("an idle connection has a link");
        let peer_ip = self.device().remains(link).and_then(|remains| remains.peer_ip);
        self.connections.set_detours(peer, &vc.ways(&self.cx.env));
        self.links.remove(link);
        self.connections.drop_joins(&mut self.cx.env, peer);
        self.connections.on_closed_idle(peer, link, (vc.sent(), vc.taken()), peer_ip);
        // It has nothing to fail.
        vc.end(&mut self.cx, Error::Closed);
        self.cx.env.counters.idle_closes += 1;
        self.cap.is_due = true;
        // A receive that is newer than the list may name it.
        if self.cap.named.is_some() {
            self.connections.look_for_awaited(&mut self.cx.env);
        }
    }

    /// Asks the least recently used to close, and lets requests go that have waited for room.
    #[cold]
    pub(super) fn review_links(&mut self, is_tick: bool) {
        let cap = self.settings().max_connections;
        self.cap.is_due = false;
        self.cap.named.take_if(|_| is_tick);
        if 2 * self.cap.open.len() >= cap {
            self.forget_closed_links();
            let is_used = |it: &mut Open| {
                let activity = self.vcs[it.peer].activity();
                std::mem::replace(&mut it.activity, activity) != activity
            };
            let used: Vec<_> = self.cap.open.extract_if(.., is_used).collect();
            self.cap.open.extend(used);
            self.ask_to_close(self.cap.open.len().saturating_sub(cap));
        }
        let slack = SLACK.min(cap);
        let room = (cap + slack).saturating_sub(self.cap.open.len());
        self.connections.set_room(
            &mut self.cx.env,
            room,
            if is_tick { slack.div_ceil(4) } else { 0 },
        );
        self.apply_changes();
    }

    fn ask_to_close(&mut self, excess: usize) {
        let (now, is_private) = (self.device().now(), self.is_private());
        let is_within = |open: &Open, span| open.asked.is_some_and(|it| now.since(it) < span);
        let is_closing =
            |it: &&Open| is_within(it, ANSWER_TIME) && self.vcs[it.peer].is_asking_to_close();
        let mut excess = excess.saturating_sub(self.cap.open.iter().filter(is_closing).count());
        // The newest has only just been needed.
        for index in 0..self.cap.open.len().saturating_sub(1) {
            let open @ &Open { peer, .. } = &self.cap.open[index];
            if excess == 0 {
                return;
            }
            if !is_within(open, PAUSE)
                && self.vcs[peer].may_ask_to_close()
                && !self.is_awaited(peer)
            {
                self.vcs[peer].ask_to_close(&mut self.cx, is_private);
                (self.cap.open[index].asked, excess) = (Some(now), excess - 1);
            }
        }
    }

    /// Asks to close the connection if it is idle, whatever the cap.
    #[cfg(feature = "__testing")]
    pub fn ask_to_close_idle(&mut self, peer: Peer) {
        let is_private = self.is_private();
        if self.vcs.get(peer).is_some_and(|vc| vc.may_ask_to_close()) && !self.is_awaited(peer) {
            self.vcs[peer].ask_to_close(&mut self.cx, is_private);
            self.flush_dirty();
        }
    }
}
