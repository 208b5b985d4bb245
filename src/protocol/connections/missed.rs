//! Telling a peer of messages that it has missed without knowing.
//!
//! A peer that connects afresh lifts its failure here, since its program was told of the old
//! connection's end. But it may never have seen that connection, and it knows nothing of an injected
//! message that found none. Its next receive would take a later message for the lost one.

use super::Connections;
use super::handshake::Session;
use super::peers::{PeerState, Unseen};
use crate::device::Device;
use crate::error::PeerError;
use crate::peer::Peer;
use crate::protocol::env::Env;

/// The epoch of an LNAK that brings the news, and of one from a closing endpoint. Any other has zero.
pub(super) const MISSED: u32 = 1;
pub(super) const CLOSED: u32 = 2;
pub(super) const CAUSE: PeerError =
    PeerError::LinkFailed("for a while, and with it messages that it had sent");

impl<W> PeerState<W> {
    /// Whether a peer that asks for this session has missed messages, with nobody told.
    pub fn has_missed(&self, asked: Session) -> bool {
        self.failure.is_some()
            && match self.unseen {
                Unseen::Nothing => false,
                Unseen::Injection => true,
                Unseen::Connection(lost) => {
                    lost.incarnation == asked.incarnation && asked.epoch <= lost.epoch
                }
            }
    }
}

impl<W> Connections<W> {
    /// The peer says that we have missed messages. That is a failure like the loss of a connection.
    pub(super) fn on_missed(&mut self, env: &mut Env<impl Device>, key: Peer) {
        let peer = &self.peers[key];
        if !peer.is_connected() {
            self.fail_unconnected(env, key, peer.address.error(CAUSE), true);
        }
    }

    /// The peer has answered that news, so its next request is welcome.
    pub(super) fn on_missed_heard(&mut self, key: Peer) {
        if let Some(peer) = self.peers.get_mut(key).filter(|peer| peer.failure.is_some()) {
            peer.unseen = Unseen::Nothing;
        }
    }
}
