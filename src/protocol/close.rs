//! Ending connections: draining and goodbyes, or failure.

use super::Core;
use super::connection::{Control, Farewell};
use super::missed::Unseen;
use super::timers::Timer;
use super::wire::Record;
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
        self.abandon_receives(Some(peer.key()), &Error::UnknownPeer);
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
        self.peers.remove(peer.key())?.undrained.map_or(Some(Ok(())), |error| Some(Err(error)))
    }

    /// Starts to part from every peer. [`Core::finish_close`] says when that is over.
    pub fn start_close(&mut self) {
        self.closed = true;
        for key in self.peers.keys().collect::<Vec<_>>() {
            self.leave(key);
        }
        self.abandon_receives(None, &Error::Closed);
    }

    pub fn finish_close(&mut self) -> Option<Result<()>> {
        if !self.connections.is_empty() || self.peers.values().any(|peer| !peer.waiting.is_empty())
        {
            return None;
        }
        for link in self.attempts.keys().collect::<Vec<_>>() {
            self.drop_attempt(link);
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
        self.abandon_receives(None, &Error::Closed);
    }

    fn leave(&mut self, key: PeerKey) {
        let peer = &mut self.peers[key];
        peer.leaving = true;
        if let Some(link) = peer.handshake.active() {
            self.start_draining(link);
        } else if let Some(deadline) = self.timers.get(Timer::GiveUp(key)) {
            self.timers.set(
                Timer::GiveUp(key),
                deadline.min(self.device.now() + self.settings.close_timeout),
            );
        }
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
        self.start_farewell(link);
        self.decline_unmatched(
            link,
            if self.closed { &Error::Closed } else { &Error::UnknownPeer },
        );
    }

    fn decline_unmatched(&mut self, link: LinkId, error: &Error) {
        let connection = &mut self.connections[link];
        let mut unmatched: Vec<_> =
            connection.incoming.extract_if(|_, &mut id| self.incoming[id].op.is_none()).collect();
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
    }

    pub(super) fn on_goodbye(&mut self, link: LinkId) {
        self.start_farewell(link).heard = true;
        let key = self.connections[link].peer;
        let error = self.peers[key].error(PeerError::Closed);
        self.decline_unmatched(link, &error);
        let connection = &mut self.connections[link];
        let (batch, unsent) = (connection.batch.take(), std::mem::take(&mut connection.queue));
        // Transfers that have begun fail with the link, which revokes their windows.
        connection.announcing = None;
        connection.requested.clear();
        connection.control.clear();
        self.fail_batch(batch, &error);
        unsent.into_iter().for_each(|op| self.fail(op, error.clone()));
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
        if std::mem::take(&mut self.connections[link].lively) {
            self.timers.set(Timer::Close(link), self.device.now() + timeout);
        } else {
            self.fail_connection(link, PeerError::CloseTimedOut(timeout));
        }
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
            None => log::debug!("{error}"),
        }
        let was_active = peer.handshake.on_end(link);
        if was_active && connection.heard {
            peer.unseen = Unseen::Nothing;
        }

        // Accesses end before their notifications, which then have nothing to report to.
        connection.accesses.into_iter().for_each(|op| self.fail_access(op, &error));
        let mut outgoing: Vec<_> = connection.outgoing.into_iter().collect();
        outgoing.sort_unstable();
        outgoing.into_iter().for_each(|(_, id)| self.fail_outgoing(id, &error));
        self.fail_batch(connection.batch, &error);
        connection.queue.into_iter().for_each(|op| self.fail(op, error.clone()));
        connection.incoming.into_values().for_each(|id| self.fail_incoming(id, error.clone()));
        if was_active {
            self.fail_peer(connection.peer, &error);
        }
        self.news = true;
    }
}
