//! Connecting to peers that we only wait to hear from, since only a connection shows their death.

use rustc_hash::FxHashSet;

use super::Core;
use super::timers::Timer;
use crate::address::{Peer, PeerKey};
use crate::device::Device;

/// The part of `peer_timeout` that such a peer gets to connect by itself.
const PATIENCE: u32 = 5;

impl<D: Device> Core<D> {
    /// Something has begun to wait for a message from `source`.
    pub(super) fn expect(&mut self, source: PeerKey) {
        let (peer, timeout) = (&self.peers[source], self.settings.peer_timeout);
        let is_unwatched =
            peer.handshake.active().is_none() && !peer.awaited && source != self.this.key();
        if is_unwatched && !timeout.is_zero() && self.timers.get(Timer::Awaited).is_none() {
            self.timers.set(Timer::Awaited, self.device.now() + timeout / PATIENCE);
        }
    }

    /// Counts a probe that waits for `source`, as a posted receive would count by itself.
    pub fn start_probing(&mut self, source: Peer) {
        if self.known(source).is_some() {
            self.peers[source.key()].probes += 1;
            self.expect(source.key());
        }
    }

    pub fn stop_probing(&mut self, source: Peer) {
        if let Some(peer) =
            self.peers.get_mut(source.key()).filter(|_| source.owner() == self.this.owner())
        {
            peer.probes = peer.probes.saturating_sub(1);
        }
    }

    pub(super) fn is_awaited(&self, key: PeerKey) -> bool {
        self.peers[key].probes > 0 || self.posted.iter().any(|(heading, ..)| heading.source == key)
    }

    pub(super) fn dial_awaited(&mut self) {
        let named: FxHashSet<PeerKey> =
            self.posted.iter().map(|(heading, ..)| heading.source).collect();
        let awaited = self.peers.iter().filter(|&(key, peer)| {
            let is_open = peer.failure.is_none() && !peer.leaving && key != self.this.key();
            is_open
                && peer.handshake.active().is_none()
                && (peer.probes > 0 || named.contains(&key))
        });
        for key in awaited.map(|(key, _)| key).collect::<Vec<_>>() {
            self.peers[key].awaited = true;
            self.dial_if_needed(key);
        }
    }
}
