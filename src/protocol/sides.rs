//! Opening side links, and watching each connection's links for one that stalls.

use super::Core;
use super::connections::JOIN_TIME;
use super::rails::Rails;
use crate::device::{Device, LinkId, Loss};
use crate::peer::Peer;
use crate::route::Rail;

const STALLED: Loss = Loss::Work("it stopped answering on one rail while another worked");

impl<D: Device> Core<D> {
    pub fn rails(&self, peer: Peer) -> Vec<Rail> {
        self.vcs.get(peer).and_then(|vc| vc.rails()).map(Rails::usage).unwrap_or_default()
    }

    /// Spare links leave half of the room to those that transfers want.
    pub(super) fn has_room_for_side(&self, is_spare: bool) -> bool {
        let taken = self.cx.side_count + self.connections.joins();
        taken < self.device().most_side_links() >> usize::from(is_spare)
    }

    pub(super) fn review_rails(&mut self) {
        if self.device().most_side_links() == 0 {
            return;
        }
        for peer in self.vcs.keys() {
            match self.vcs.get_mut(peer).map(|vc| vc.watch_rails(&mut self.cx)) {
                Some(Some(stalled)) => self.on_link_lost(peer, stalled, STALLED),
                _ => self.join_rails(peer),
            }
        }
        self.apply_changes();
    }

    /// Dials the side links that the connection lacks, and that are due.
    #[cold]
    pub(super) fn join_rails(&mut self, peer: Peer) {
        while let Some(vc) = self.vcs.get(peer).filter(|vc| vc.is_open() && !vc.is_idling())
            && vc.rails().is_some_and(|rails| self.has_room_for_side(rails.wants_spare()))
            && let Some(rails) = self.vcs[peer].rails_mut()
            && let Some(way) = rails.next_way(&self.cx.env, JOIN_TIME)
        {
            self.connections.join(&mut self.cx.env, peer, way);
        }
    }

    /// The link ends on that `rail` of the peer's.
    pub(super) fn on_joined(&mut self, peer: Peer, link: LinkId, rail: u8) {
        let rails = self.vcs.get_mut(peer).and_then(|vc| vc.rails_mut());
        match rails.is_some_and(|rails| rails.add(&self.cx.env, link, rail)) {
            true => self.cx.add_side(link, peer),
            false => self.cx.env.device.close(link),
        }
    }
}
