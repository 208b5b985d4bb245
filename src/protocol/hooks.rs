//! Ways for tests to misbehave.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Core, Recording};
use crate::device::{Device, Loss, PrivateData};
use crate::key::RemoteKey;
use crate::peer::Peer;

impl<D: Device> Core<D> {
    pub fn last_handshake(&self) -> Recording {
        self.connections.last_handshake()
    }

    pub fn replay(&mut self, to: SocketAddr, recording: Recording) {
        self.connections.replay(&mut self.cx.env, to, recording);
    }

    pub fn offered_window(&self, peer: Peer) -> Option<RemoteKey> {
        self.vcs[peer].offered_window()
    }

    pub fn leftovers(&self) -> Vec<(&'static str, usize)> {
        let counts = [
            ("operations", self.cx.env.ops.under_way()),
            ("reads", self.cx.budget.reads()),
            ("exposures", self.cx.budget.exposed()),
            ("unexpected messages", self.cx.matcher.held_messages()),
            ("unexpected bytes", self.cx.matcher.held_bytes()),
            ("closing connections", self.cx.turns.closing),
            ("agreed closes", self.vcs.iter().filter(|(_, vc)| vc.expects_close()).count()),
            ("timers", usize::from(self.cx.env.timers.next().is_some())),
        ];
        let of_vcs = self.vcs.iter().flat_map(|(_, vc)| vc.under_way());
        let all = counts.into_iter().chain(self.connections.leftovers()).chain(of_vcs);
        all.filter(|&(_, count)| count > 0).collect()
    }

    pub fn stop_ticks(&mut self) {
        self.ticks.plan(self.cx.env.device.now() + Duration::from_secs(24 * 3600));
    }

    pub fn shorten_timeouts(&mut self, timeout: Duration) {
        (self.cx.env.settings.connect_timeout, self.cx.env.settings.close_timeout) =
            (timeout, timeout);
    }

    pub fn set_wire_version(&mut self, version: u8) {
        self.connections.set_wire_version(version);
    }

    /// Returns false if there is no credit or no room for it yet, or no connection.
    pub fn send_raw_frame(&mut self, peer: Peer, records: &[u8]) -> bool {
        let vc = self.vcs.get_mut(peer).filter(|vc| vc.is_open());
        vc.is_some_and(|vc| vc.send_raw_frame(&mut self.cx.env, records))
    }

    /// Sends a whole frame and spends no credit. Returns false if the link has no room or has ended.
    pub fn send_without_credit(&mut self, peer: Peer, frame: &[u8]) -> bool {
        let (vc, fill) = (self.vcs.get(peer).filter(|vc| vc.is_open()), |room: &mut [u8]| {
            room.copy_from_slice(frame)
        });
        let link = vc.and_then(|vc| vc.link());
        link.is_some_and(|link| self.cx.env.device.send_at_once(link, frame.len(), fill))
    }

    pub fn send_raw_request(&mut self, to: SocketAddr, private_data: &PrivateData) {
        self.connections.send_raw_request(&mut self.cx.env, to, private_data);
    }

    /// Gives up the link to `peer`, as if the adapter had. Returns false if there is none.
    pub fn break_link(&mut self, peer: Peer) -> bool {
        let Some(link) = self.vcs.get(peer).and_then(|vc| vc.link()) else { return false };
        self.on_link_lost(peer, link, Loss::Work("a test broke the link"));
        self.apply_changes();
        true
    }

    pub fn repeat_request(&mut self, peer: Peer) {
        self.connections.repeat_request(&mut self.cx.env, peer);
    }
}
