//! When a link fails under its connection: interrupting that, resuming it, and giving it up.

use std::time::Duration;

use super::Core;
use super::connections::Opening;
use super::vc::Failure;
use crate::device::{Device, LinkId, Loss};
use crate::error::PeerError;
use crate::peer::Peer;

/// What the listener knows of an outage that the connector has noticed first.
const NOTICED_THERE: PeerError = PeerError::LinkFailed("the link failed at its end");

impl<D: Device> Core<D> {
    /// The link is that of the frames, or a side link.
    pub(super) fn on_link_lost(&mut self, peer: Peer, link: LinkId, loss: Loss) {
        if self.vcs[peer].is_still_idle(self.device()) && !self.is_awaited(peer) {
            return self.close_idle(peer);
        }
        if self.vcs[peer].has_parted_idle() {
            self.vcs[peer].on_parted(&mut self.cx);
            return self.fail_vc(peer, PeerError::Closed);
        }
        let (mut silence, mut place) = (self.silence(link), String::new());
        let (vc, device) = (&mut self.vcs[peer], &self.cx.env.device);
        let (is_side, is_peers_doing) =
            (vc.link() != Some(link), matches!(loss, Loss::Disconnected));
        if let Some(rails) = vc.rails_mut() {
            silence = silence.max(rails.blame(link, &loss, device.now()));
            place.extend(device.route(link).map(|route| format!(" on {}", route.device)));
        }
        let cause = match loss {
            Loss::Local(error) => error.into(),
            Loss::AccessRefused => vc.error(PeerError::AccessRefused),
            Loss::Work(reason) => vc.error(PeerError::LinkFailed(reason)),
            _ => vc.error(PeerError::Disconnected),
        };
        if is_side && !is_peers_doing && vc.drop_side(&mut self.cx, link) {
            self.cx.env.counters.rails_dropped += 1;
            return note!(Warn, "going on without the rail{place}: {cause}");
        }
        let has_sides = vc.rails().is_some_and(|rails| rails.sides().next().is_some());
        if self.interrupt(peer, Failure { cause, silence, place }) {
            // The peer has closed every link, and is the one who knows which rail to avoid.
            if has_sides && is_peers_doing {
                self.connections.stand_by(&mut self.cx.env, peer);
            }
            self.connections.dial_if_needed(&mut self.cx.env, peer);
        }
    }

    fn silence(&self, link: LinkId) -> Duration {
        self.device().remains(link).map_or(Duration::ZERO, |remains| remains.silence)
    }

    /// Takes the connection's links away. Returns false if that has ended it.
    fn interrupt(&mut self, peer: Peer, failure: Failure) -> bool {
        let vc = &mut self.vcs[peer];
        let Some(link) = vc.link() else { return true };
        let Some(remains) = self.cx.env.device.remains(link).filter(|_| vc.may_resume()) else {
            self.end_vc(peer, failure.cause);
            return false;
        };
        self.links.remove(link);
        self.connections.drop_joins(&mut self.cx.env, peer);
        self.connections.set_detours(peer, &vc.ways(&self.cx.env));
        self.connections.on_interrupted(peer, link, (vc.taken(), vc.has_heard()), remains.peer_ip);
        let frames = self.cx.env.device.unacknowledged(link);
        vc.interrupt(&mut self.cx, frames, failure);
        true
    }

    /// The peer has `taken` so many frames, and the handshake has found both ends to mean this connection.
    pub(super) fn resume_vc(&mut self, opening: Opening, taken: u64, has_dialed: bool) {
        let Opening { peer, link, rail, .. } = opening;
        if let Some((sent, taken)) = self.connections.counts_of_idle(peer) {
            self.add_vc(&opening).go_on_from(sent, taken);
            self.cx.env.counters.reopens += 1;
        }
        let (cause, old) = (self.vcs[peer].error(NOTICED_THERE), self.vcs[peer].link());
        let silence = old.map_or(Duration::ZERO, |old| self.silence(old));
        if !self.interrupt(peer, Failure { cause, silence, place: String::new() }) {
            return self.cx.env.device.close(link);
        }
        let waiting = self.connections.establish(&mut self.cx.env, &opening);
        let resumed = self.vcs[peer].resume(&mut self.cx, (link, rail), taken, has_dialed);
        self.start_vc(peer, link, waiting);
        if let Err(violation) = resumed {
            self.on_violation(link, violation);
        }
    }

    pub(super) fn on_outage_timeout(&mut self, peer: Peer) {
        if let Some((cause, length)) = self.vcs[peer].outage(self.device().now()) {
            note!(Warn, "gave up after an outage of {length:.1?}, which began as: {cause}");
            self.abandon_vc(peer);
        }
    }

    /// Its operations fail with the reason why its link did.
    pub(super) fn abandon_vc(&mut self, peer: Peer) {
        let outage = self.vcs[peer].outage(self.device().now());
        let (cause, _) = outage.expect("only an interrupted connection is abandoned");
        self.cx.env.ops.alert();
        self.end_vc(peer, cause);
    }
}
