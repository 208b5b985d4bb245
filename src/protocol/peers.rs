//! Adding and removing peers, and the start and the end of their connections.

use std::collections::VecDeque;
use std::time::Duration;

use super::connections::{Beginning, Change, LookupId, Opening, Unreached};
use super::eager::Channel;
use super::rma::Initiator;
use super::timers::Timer;
use super::vc::Vc;
use super::wire::Record;
use super::{Core, Waiting};
use crate::address::Address;
use crate::device::{Device, LinkId, TransportAddress};
use crate::error::{Error, PeerError, Result};
use crate::operations::PeerEvent;
use crate::peer::{Name, Peer};
use crate::route::Route;

/// What the caller asks.
impl<D: Device> Core<D> {
    pub fn add_peer(&mut self, address: &Address) -> Result<Peer> {
        let (peer, had_failed) = self.connections.add(&mut self.cx.env, address)?;
        if had_failed {
            self.cx.rma.forget(peer);
        }
        Ok(peer)
    }

    pub fn find_peer(&self, name: Name) -> Option<Peer> {
        self.connections.find(name)
    }

    pub fn peer_address(&self, peer: Peer) -> Result<Address> {
        self.connections.known_address(peer).cloned()
    }

    pub fn failed_peers(&self) -> Vec<(Peer, Error)> {
        self.connections.failed_peers()
    }

    pub fn route(&self, peer: Peer) -> Option<Route> {
        let route = self.device().route(self.vcs.get(peer).filter(|vc| vc.is_open())?.link()?)?;
        Some(Route { eager_limit: route.eager_limit.max(self.settings().eager_limit), ..route })
    }

    /// Asks once who listens at `address`.
    pub fn start_lookup(&mut self, address: TransportAddress, limit: Duration) -> LookupId {
        self.connections.start_lookup(&mut self.cx.env, address, limit)
    }

    pub fn collect_lookup(&mut self, lookup: LookupId) -> Option<Result<Name, Unreached>> {
        self.connections.collect_lookup(lookup)
    }

    /// Starts to part from a peer. [`Core::finish_removal`] says when that is over.
    pub fn start_removal(&mut self, peer: Peer) -> Result<()> {
        if peer == self.this() {
            return Err(Error::Argument("an endpoint cannot remove itself: close it instead"));
        }
        self.connections.known_address(peer)?;
        self.leave(peer);
        self.cx.matcher.fail_receives(&mut self.cx.env.ops, Some(peer), &Error::UnknownPeer);
        self.cx.matcher.drop_failed(&mut self.cx.env.ops, peer);
        Ok(())
    }

    pub fn finish_removal(&mut self, peer: Peer) -> Option<Result<()>> {
        self.has_parted(peer).then_some(())?;
        let (cx, connections) = (&mut self.cx, &mut self.connections);
        let undrained = connections.take_undrained(&mut cx.env, peer);
        let (address, room) =
            (connections.remove(&mut cx.env, peer), cx.env.settings.unexpected_budget / 4);
        cx.rma.forget(peer);
        cx.matcher.drop_failed(&mut cx.env.ops, peer);
        let dropped = cx
            .matcher
            .limit_orphans(&mut cx.env.ops, peer, room, |peer| connections.is_removed(peer));
        let unreceived = (dropped > 0).then(|| address.error(PeerError::Unreceived(dropped)));
        Some(unreceived.or(undrained).map_or(Ok(()), Err))
    }

    /// Removes a peer with no goodbye. If its removal has begun, whoever began that finishes it.
    pub fn abort_peer(&mut self, peer: Peer) -> Result<()> {
        let has_begun = !self.connections.is_removed(peer) && self.connections.is_leaving(peer);
        if !has_begun {
            self.start_removal(peer)?;
        }
        if self.vcs.contains(peer) {
            self.end_vc(peer, Error::UnknownPeer);
        }
        if !self.has_parted(peer) {
            self.fail_peer(peer, &Error::UnknownPeer);
        }
        // Other peers may wait for what this one held.
        self.cx.env.ops.wake_service();
        match (!has_begun).then(|| self.finish_removal(peer)).flatten() {
            Some(Err(error @ Error::Peer { cause: PeerError::Unreceived(_), .. })) => Err(error),
            _ => Ok(()),
        }
    }

    fn has_parted(&self, peer: Peer) -> bool {
        !self.vcs.contains(peer) && self.connections.waiting(peer).is_empty()
    }

    /// Starts to part from every peer. [`Core::finish_close`] says when that is over.
    pub fn start_close(&mut self) {
        self.cx.env.is_closed = true;
        self.connections.peers().into_iter().for_each(|peer| self.leave(peer));
        self.cx.matcher.close(&mut self.cx.env.ops);
    }

    pub fn finish_close(&mut self) -> Option<Result<()>> {
        let peers = (self.cx.turns.closing == 0).then(|| self.connections.peers())?;
        peers.iter().all(|&peer| self.has_parted(peer)).then_some(())?;
        self.connections.drop_attempts(&mut self.cx.env);
        self.apply_changes();
        if let count @ 1.. = self.cx.matcher.take_dropped() {
            note!(Warn, "closed with {count} messages that were never received");
        }
        let undrained = peers
            .into_iter()
            .find_map(|peer| self.connections.take_undrained(&mut self.cx.env, peer));
        Some(undrained.map_or(Ok(()), Err))
    }

    /// Ends every connection and every operation at once, with no goodbye.
    pub fn abort(&mut self) {
        self.cx.env.is_closed = true;
        self.vcs.keys().into_iter().for_each(|peer| self.end_vc(peer, Error::Closed));
        for peer in self.connections.peers() {
            self.fail_peer(peer, &Error::Closed);
            self.connections.leave(&mut self.cx.env, peer, false);
        }
        self.connections.drop_attempts(&mut self.cx.env);
        self.cx.matcher.close(&mut self.cx.env.ops);
    }

    /// Drops the device of an endpoint that has closed, and with it the memory of all regions.
    pub fn release(&mut self)
    where
        D: Default,
    {
        self.cx.env.device = D::default();
        self.cx.regions.clear();
    }

    fn leave(&mut self, peer: Peer) {
        let waiting = self.connections.waiting(peer);
        let has_promised =
            waiting.iter().any(|it| matches!(it, Waiting::Access(it) if it.options.promised));
        let sends = waiting.iter().map(|waiting| match waiting {
            Waiting::Send(send) => send.op,
            Waiting::Access(access) => access.op,
        });
        let outwaits = self.cx.env.outwaits(sends, has_promised);
        self.connections.leave(&mut self.cx.env, peer, outwaits);
        if let Some(vc) = self.vcs.get_mut(peer) {
            vc.drain(&mut self.cx);
        }
    }
}

/// What happens to connections.
impl<D: Device> Core<D> {
    pub(super) fn apply_changes(&mut self) {
        while let Some(change) = self.connections.next_change() {
            match change {
                Change::Opened(opening) => match opening.beginning {
                    Beginning::Resumed { taken, has_dialed } => {
                        self.resume_vc(opening, taken, has_dialed)
                    }
                    _ => self.open_vc(opening),
                },
                Change::Joined { peer, link, rail } => self.on_joined(peer, link, rail),
                Change::Abandoned { peer, has_parted } => {
                    if has_parted {
                        self.vcs[peer].on_parted(&mut self.cx);
                    }
                    self.abandon_vc(peer);
                }
                Change::Unreachable { peer, error, matters } => {
                    if matters
                        || self.cx.matcher.receives().any(|(filter, _)| filter.source == Some(peer))
                    {
                        note!(Debug, "{error}");
                        self.cx.env.ops.alert();
                        self.fail_peer(peer, &error);
                    }
                }
            }
        }
    }

    fn open_vc(&mut self, opening: Opening) {
        let Opening { peer, link, rail, .. } = opening;
        if self.vcs.contains(peer) {
            self.fail_vc(peer, PeerError::Replaced);
        } else if self.connections.relies_on_idle(peer) {
            self.fail_peer(peer, &self.connections.address_of(peer).error(PeerError::Replaced));
        }
        let waiting = self.connections.establish(&mut self.cx.env, &opening);
        self.add_vc(&opening);
        let has_dialed = matches!(opening.beginning, Beginning::Dialed { .. });
        let greeting = match opening.beginning {
            Beginning::Dialed { cack } => Some(cack),
            Beginning::Adopted { .. } => Some(Record::Resumed { taken: 0 }.to_bytes()),
            Beginning::Called | Beginning::Resumed { .. } => None,
        };
        self.vcs[peer].attach(&mut self.cx, (link, rail), has_dialed, greeting);
        self.cx.env.ops.announce(PeerEvent::Connected(peer));
        self.start_vc(peer, link, waiting);
    }

    pub(super) fn add_vc(&mut self, opening: &Opening) -> &mut Vc {
        let &Opening { peer, link, frame_size, .. } = opening;
        let channel = Channel::new(self.device().agree_on_frame_size(link, frame_size));
        let address = self.connections.address_of(peer).public();
        self.vcs.insert(
            peer,
            Vc::new(peer, address, channel, Initiator::new(opening.incarnation())).into(),
        )
    }

    /// The connection has just got `link`, and gets the operations that have waited for that.
    pub(super) fn start_vc(&mut self, peer: Peer, link: LinkId, waiting: VecDeque<Waiting>) {
        self.links.insert(link, peer);
        self.count_link(peer, link);
        let vc = &mut self.vcs[peer];
        for operation in waiting {
            match operation {
                Waiting::Send(send) => vc.enqueue(send),
                Waiting::Access(access) => vc.enqueue_access(*access),
            }
        }
        // The service ticks more often while there are connections.
        self.cx.env.ops.wake_service();
        if self.connections.is_leaving(peer) && vc.is_open() {
            vc.drain(&mut self.cx);
        }
    }

    pub(super) fn on_goodbye(&mut self, peer: Peer) {
        let vc = &mut self.vcs[peer];
        let error = vc.error(PeerError::Closed);
        vc.on_goodbye(&mut self.cx, &error);
        if self.connections.is_leaving(peer) {
            self.cx.matcher.drop_failed(&mut self.cx.env.ops, peer);
        }
        if self.connections.on_goodbye(&mut self.cx.env, peer) {
            self.fail_peer(peer, &error);
        }
        self.end_if_closed(peer);
    }

    pub(super) fn end_if_closed(&mut self, peer: Peer) {
        if self.vcs[peer].is_closed() {
            self.connections.on_closed(peer);
            self.fail_vc(peer, PeerError::Closed);
        }
    }

    pub(super) fn on_close_timeout(&mut self, peer: Peer) {
        let timeout = self.settings().close_timeout;
        match self.vcs[peer].goes_on_closing(&self.cx) {
            true => self.cx.env.set_timer(Timer::Close(peer), timeout),
            false => self.fail_vc(peer, PeerError::CloseTimedOut(timeout)),
        }
    }

    pub(super) fn fail_vc(&mut self, peer: Peer, cause: PeerError) {
        self.end_vc(peer, self.vcs[peer].error(cause));
    }

    pub(super) fn end_vc(&mut self, peer: Peer, error: Error) {
        let mut vc = self.vcs.remove(peer).expect("the peer is connected");
        vc.link().and_then(|link| self.links.remove(link));
        self.connections.drop_joins(&mut self.cx.env, peer);
        let error = vc.end(&mut self.cx, error);
        if vc.is_open() {
            note!(Debug, "{error}");
        }
        if vc.is_undrained() {
            self.connections.on_undrained(peer, &error);
        }
        if self.connections.on_end(&mut self.cx.env, peer, vc.has_heard()) {
            self.fail_peer(peer, &error);
        }
    }

    /// Fails what waits for the peer, and whatever is asked of it from now on.
    fn fail_peer(&mut self, peer: Peer, error: &Error) {
        let cx = &mut self.cx;
        for operation in self.connections.fail(&mut cx.env, peer, error) {
            match operation {
                Waiting::Send(send) => cx.env.ops.fail(send.op, error.clone()),
                Waiting::Access(access) => cx.rma.fail(&mut cx.env, *access, error),
            }
        }
        cx.matcher.fail_receives(&mut cx.env.ops, Some(peer), error);
        PeerEvent::of_failure(peer, error).into_iter().for_each(|it| cx.env.ops.announce(it));
    }
}
