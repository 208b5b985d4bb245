//! Ending connections: draining and goodbyes, or failure.

use super::connection::{Control, Farewell};
use super::missed::Unseen;
use super::timers::Timer;
use super::wire::Record;
use super::{Core, OpId};
use crate::address::{Peer, PeerKey};
use crate::device::{Device, LinkId, Loss};
use crate::error::{Error, PeerError, Result};

impl<D: Device> Core<D> {
    /// Starts to part from a peer. [`Core::finish_removal`] says when that is over.
    pub fn start_removal(&mut self, peer: Peer) -> Result<()> {
        if peer == self.this {
            return Err(Error::Argument("an endpoint cannot remove itself: close it instead"));
        }
        self.peer(peer)?;
        self.leave(peer.key());
        // A probe may be waiting for it.
        self.news = true;
        self.fail_receives(Some(peer.key()), &Error::UnknownPeer);
        self.drop_markers(peer.key());
        Ok(())
    }

    pub fn finish_removal(&mut self, peer: Peer) -> Option<Result<()>> {
        let state = &self.peers[peer.key()];
        if state.connections > 0 || !state.waiting.is_empty() {
            return None;
        }
        let name = state.address.name();
        self.stop_dialing(peer.key());
        self.names.remove(&name);
        let state = self.peers.remove(peer.key())?;
        self.drop_markers(peer.key());
        let dropped = Some(self.limit_orphans(peer.key())).filter(|&count| count > 0);
        let unreceived = dropped.map(|count| state.error(PeerError::Unreceived(count)));
        Some(unreceived.or(state.undrained).map_or(Ok(()), Err))
    }

    /// Starts to part from every peer. [`Core::finish_close`] says when that is over.
    pub fn start_close(&mut self) {
        self.closed = true;
        for key in self.peers.keys().collect::<Vec<_>>() {
            self.leave(key);
        }
        self.abandon_receives();
    }

    pub fn finish_close(&mut self) -> Option<Result<()>> {
        if !self.connections.is_empty() || self.peers.values().any(|peer| !peer.waiting.is_empty())
        {
            return None;
        }
        for link in self.attempts.keys().collect::<Vec<_>>() {
            self.drop_attempt(link);
        }
        if let count @ 1.. = std::mem::take(&mut self.discarded) {
            note!(Warn, "closed with {count} messages that were never received");
        }
        Some(self.peers.values_mut().find_map(|peer| peer.undrained.take()).map_or(Ok(()), Err))
    }

    /// Ends every connection and every operation at once, with no goodbye.
    pub fn abort(&mut self) {
        self.closed = true;
        for link in self.connections.keys().collect::<Vec<_>>() {
            self.end_connection(link, Error::Closed);
        }
        for link in self.attempts.keys().collect::<Vec<_>>() {
            self.on_attempt_lost(link, super::Unreached::Peer(PeerError::Closed));
        }
        for key in self.peers.keys().collect::<Vec<_>>() {
            self.peers[key].leaving = true;
            self.fail_peer(key, &Error::Closed);
        }
        self.abandon_receives();
    }

    fn leave(&mut self, key: PeerKey) {
        let peer = &mut self.peers[key];
        peer.leaving = true;
        if let Some(link) = peer.handshake.active() {
            self.start_draining(link);
        } else if !peer.waiting.is_empty()
            && !self.outwaits(self.peers[key].waiting.iter().copied())
        {
            let sooner = self.timers.get(Timer::GiveUp(key)).filter(|_| !self.outwaits_silence());
            let deadline = self.device.now() + self.settings.close_timeout;
            self.timers.set(Timer::GiveUp(key), deadline.min(sooner.unwrap_or(deadline)));
        }
    }

    /// Whether closing waits for these sends as long as their receiver lives.
    fn outwaits(&self, mut sends: impl Iterator<Item = OpId>) -> bool {
        !self.settings.has_close_deadline
            && (self.settings.supervised || sends.any(|op| self.is_promised(op)))
    }

    fn start_farewell(&mut self, link: LinkId) -> &mut Farewell {
        self.mark_dirty(link);
        let connection = &mut self.connections[link];
        self.shortcuts.forget(connection.peer);
        connection.farewell.get_or_insert_with(|| {
            connection.lively = false;
            self.closing += 1;
            self.timers.set(Timer::Close(link), self.device.now() + self.settings.close_timeout);
            Farewell::default()
        })
    }

    /// Takes no more messages, finishes what is under way, and then says goodbye.
    pub(super) fn start_draining(&mut self, link: LinkId) {
        let is_late = |id| self.incoming[id].op.is_none() && self.incoming[id].is_eager();
        let late = self.connections[link].incoming.iter().find(|&(_, &id)| is_late(id));
        // A removed peer's messages are kept, so one that is half here may go on.
        let late = late.map(|(&transfer, _)| transfer).filter(|_| !self.closed);
        self.start_farewell(link).late = late;
        let error = if self.closed { Error::Closed } else { Error::UnknownPeer };
        self.decline_unmatched(link, late, &error);
    }

    pub(super) fn decline_unmatched(&mut self, link: LinkId, spared: Option<u32>, error: &Error) {
        let is_declined = |&transfer: &u32, &mut id: &mut _| {
            self.incoming[id].op.is_none() && Some(transfer) != spared
        };
        let mut unmatched: Vec<_> =
            self.connections[link].incoming.extract_if(is_declined).collect();
        unmatched.sort_unstable();
        for (transfer, id) in unmatched {
            // Otherwise two endpoints that close at once would wait for each other's receives.
            if self.incoming[id].awaits_answer() {
                self.connections[link]
                    .control
                    .push_back(Control::Record(Record::RdAck { transfer, declined: true }));
            }
            self.fail_incoming(id, error.clone());
        }
        let key = self.connections[link].peer;
        if self.peers[key].leaving && !self.closed {
            self.drop_markers(key);
        }
    }

    pub(super) fn on_goodbye(&mut self, link: LinkId) {
        self.start_farewell(link).heard = true;
        let key = self.connections[link].peer;
        let error = self.peers[key].error(PeerError::Closed);
        self.decline_unmatched(link, None, &error);
        let connection = &mut self.connections[link];
        let (batch, unsent) = (connection.batch.take(), std::mem::take(&mut connection.queue));
        // Transfers that have begun fail with the link, which revokes their windows.
        connection.announcing = None;
        connection.requested.clear();
        connection.control.clear();
        self.fail_batch(batch, &error);
        unsent.into_iter().for_each(|op| self.fail_send(key, op, error.clone()));
        if self.peers[key].handshake.on_end(link) {
            self.peers[key].unseen = Unseen::Nothing;
            self.fail_peer(key, &error);
        }
        self.end_if_parted(link);
    }

    pub(super) fn on_goodbye_confirmed(&mut self, link: LinkId) {
        self.start_farewell(link).confirmed = true;
        self.end_if_parted(link);
    }

    fn end_if_parted(&mut self, link: LinkId) {
        if self.connections[link]
            .farewell
            .is_some_and(|farewell| farewell.heard && farewell.confirmed)
        {
            self.fail_connection(link, PeerError::Closed);
        }
    }

    pub(super) fn on_close_timeout(&mut self, link: LinkId) {
        let timeout = self.settings.close_timeout;
        let is_lively = std::mem::take(&mut self.connections[link].lively);
        let connection = &self.connections[link];
        let is_over = connection.farewell.is_some_and(|it| it.confirmed || it.heard);
        let transfers = connection.outgoing.values().map(|&id| self.outgoing[id].op);
        // The device notices a peer's death, so this one lives.
        if is_lively || !is_over && self.outwaits(transfers.chain(connection.queue.iter().copied()))
        {
            self.timers.set(Timer::Close(link), self.device.now() + timeout);
        } else {
            self.fail_connection(link, PeerError::CloseTimedOut(timeout));
        }
    }

    /// Fails a send to a peer that has gone. If its caller takes it as complete, only our own
    /// closing is left to say so.
    pub(super) fn fail_send(&mut self, key: PeerKey, op: OpId, error: Error) {
        if self.is_promised(op) {
            self.peers[key].undrained = Some(error.clone());
        }
        self.fail(op, error);
    }

    pub(super) fn on_connection_lost(&mut self, link: LinkId, loss: Loss) {
        match loss {
            Loss::Local(error) => self.end_connection(link, error.into()),
            Loss::AccessRefused => self.fail_connection(link, PeerError::AccessRefused),
            Loss::Corrupt => self.on_violation(link, "a shared ring that was written over"),
            Loss::Work(reason) => self.fail_connection(link, PeerError::LinkFailed(reason)),
            _ => self.fail_connection(link, PeerError::Disconnected),
        }
    }

    pub(super) fn fail_connection(&mut self, link: LinkId, cause: PeerError) {
        self.end_connection(link, self.peers[self.connections[link].peer].error(cause));
    }

    /// Releases the link, and only then fails the operations whose memory it could reach.
    pub(super) fn end_connection(&mut self, link: LinkId, mut error: Error) {
        self.device.close(link);
        self.timers.clear(Timer::Close(link));
        let Some(connection) = self.connections.remove(link) else { return };
        self.shortcuts.forget(connection.peer);
        self.receive_buffers -= usize::from(connection.credits.window());
        self.closing -= usize::from(connection.farewell.is_some());
        if connection.hungry {
            self.hungry.retain(|&hungry| hungry != link);
        }
        let peer = &mut self.peers[connection.peer];
        peer.connections -= 1;
        match connection.farewell {
            Some(Farewell { heard: true, .. }) => error = peer.error(PeerError::Closed),
            Some(Farewell { confirmed: false, .. }) => peer.undrained = Some(error.clone()),
            Some(_) => {}
            None => note!(Debug, "{error}"),
        }
        let was_active = peer.handshake.on_end(link);
        if was_active && connection.heard {
            peer.unseen = Unseen::Nothing;
        }

        // Accesses end before their notifications, which then have nothing to report to.
        connection.accesses.into_iter().for_each(|op| self.fail_access(op, &error));
        let mut outgoing: Vec<_> = connection.outgoing.into_iter().collect();
        outgoing.sort_unstable();
        outgoing.into_iter().for_each(|(_, id)| self.fail_outgoing(connection.peer, id, &error));
        self.fail_batch(connection.batch, &error);
        connection
            .queue
            .into_iter()
            .for_each(|op| self.fail_send(connection.peer, op, error.clone()));
        connection.incoming.into_values().for_each(|id| self.fail_incoming(id, error.clone()));
        if was_active {
            self.fail_peer(connection.peer, &error);
        }
        self.news = true;
    }
}
