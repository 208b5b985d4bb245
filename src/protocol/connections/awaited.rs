//! Connecting to peers that we only wait to hear from, since only a connection shows their death.

use super::Connections;
use crate::device::Device;
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::protocol::timers::Timer;

/// The part of `peer_timeout` that such a peer gets to connect by itself.
const PATIENCE: u32 = 5;

impl<W> Connections<W> {
    /// Something has begun to wait for a message from `source`, which is known.
    pub fn expect(&mut self, env: &mut Env<impl Device>, source: Peer) {
        let (peer, timeout) = (&self.peers[source], env.settings.peer_timeout);
        let is_unwatched = peer.handshake.active().is_none() && !peer.awaited && source != env.this;
        if is_unwatched && !timeout.is_zero() && env.timers.get(Timer::Awaited).is_none() {
            env.set_timer(Timer::Awaited, timeout / PATIENCE);
        }
    }

    /// Counts a probe that waits for `source`, as a posted receive would count by itself.
    pub fn start_probing(&mut self, env: &mut Env<impl Device>, source: Peer) {
        if self.known(source).is_ok() {
            self.peers[source].probes += 1;
            self.expect(env, source);
        }
    }

    pub fn stop_probing(&mut self, source: Peer) {
        self.peers
            .get_mut(source)
            .into_iter()
            .for_each(|it| it.probes = it.probes.saturating_sub(1));
    }

    /// `is_named` says whether a posted receive names a peer.
    pub fn dial_awaited(&mut self, env: &mut Env<impl Device>, is_named: impl Fn(Peer) -> bool) {
        for key in self.peers.keys() {
            let peer = &mut self.peers[key];
            let is_open = peer.failure.is_none() && !peer.leaving && key != env.this;
            if is_open && peer.handshake.active().is_none() && (peer.probes > 0 || is_named(key)) {
                peer.awaited = true;
                self.dial_if_needed(env, key);
            }
        }
    }
}
