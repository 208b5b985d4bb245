//! Connecting to peers that we only wait to hear from, since only a connection shows their death.

use std::time::Duration;

use super::Connections;
use crate::device::Device;
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::protocol::timers::Timer;

/// The part of `peer_timeout` that such a peer gets to connect by itself, and the most.
const PATIENCE: u32 = 5;
const MOST_PATIENCE: Duration = Duration::from_secs(2);

impl<W> Connections<W> {
    /// Something has begun to wait for a message from `source`, which is known.
    pub fn expect(&mut self, env: &mut Env<impl Device>, source: Peer) {
        let peer = &mut self.peers[source];
        if peer.is_connected() || peer.awaited || source == env.this {
            return;
        }
        // Had it kept its link, its death would show at once.
        if peer.is_closed_idle() {
            peer.awaited = true;
            if env.timers.get(Timer::Redial(source)).is_none() {
                env.set_timer(Timer::Redial(source), Duration::ZERO);
            }
        } else {
            self.look_for_awaited(env);
        }
    }

    /// Has [`Connections::dial_awaited`] called in a while.
    pub fn look_for_awaited(&self, env: &mut Env<impl Device>) {
        let timeout = env.settings.peer_timeout;
        if !timeout.is_zero() && env.timers.get(Timer::Awaited).is_none() {
            env.set_timer(Timer::Awaited, MOST_PATIENCE.min(timeout / PATIENCE));
        }
    }

    pub fn is_probed(&self, peer: Peer) -> bool {
        self.peers[peer].probes > 0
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
            if is_open && !peer.is_connected() && (peer.probes > 0 || is_named(key)) {
                peer.awaited = true;
                self.dial_if_needed(env, key);
            }
        }
    }
}
