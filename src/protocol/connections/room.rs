//! Holding our own requests back while there are too many links, so that a send to each of a great
//! many peers does not open them all at once.

use std::collections::VecDeque;

use super::Connections;
use crate::device::Device;
use crate::peer::Peer;
use crate::protocol::env::Env;

pub(super) struct Room {
    /// How many handshakes of ours may be under way.
    handshakes: usize,
    /// An entry may outlive the wish.
    waiting: VecDeque<Peer>,
    /// Whether any has had its turn since the last tick.
    has_moved: bool,
}

impl Room {
    pub fn new(handshakes: usize) -> Self {
        Self { handshakes, waiting: VecDeque::new(), has_moved: false }
    }
}

impl<W> Connections<W> {
    fn own_handshakes(&self) -> usize {
        self.attempts.len() - self.callers - self.joins
    }

    pub fn awaits_room(&self) -> bool {
        !self.room.waiting.is_empty()
    }

    /// Whether an effort to reach the peer may begin. If not, it will in its turn.
    pub(super) fn has_room_for(&mut self, key: Peer) -> bool {
        let has_room = self.own_handshakes() < self.room.handshakes;
        if !has_room && !std::mem::replace(&mut self.peers[key].awaits_room, true) {
            self.room.waiting.push_back(key);
        }
        has_room
    }

    /// Lets so many `handshakes` be under way. At a tick, `at_least` so many begin if none has since
    /// the last, since the links that are open may all be waiting for one that is not.
    pub fn set_room(&mut self, env: &mut Env<impl Device>, handshakes: usize, at_least: usize) {
        let is_stuck = at_least > 0 && !std::mem::take(&mut self.room.has_moved);
        self.room.handshakes =
            handshakes.max(if is_stuck { self.own_handshakes() + at_least } else { 0 });
        while self.own_handshakes() < self.room.handshakes
            && let Some(key) = self.room.waiting.pop_front()
        {
            if let Some(peer) = self.peers.get_mut(key) {
                (peer.awaits_room, self.room.has_moved) = (false, !is_stuck);
                self.dial_if_needed(env, key);
            }
        }
        self.room.handshakes = handshakes;
        shrink!(self.room.waiting);
    }
}
