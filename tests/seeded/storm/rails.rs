//! Runs in which every host has several rails, and these fail and return at random.
//!
//! One cable is cut at a time, so every pair keeps a rail, and only puts may be in doubt.

use std::time::Duration;

use super::census::Effect;
use super::{MOST_RANKS, Storm};
use crate::cluster::pick;

/// A handshake may try each address of a dead rail first, so these runs have longer timeouts.
const SLOWER: u32 = 8;

impl Storm<'_> {
    /// A timeout of this run.
    pub(super) fn scaled(&self, timeout: Duration) -> Duration {
        timeout * if self.has_rails { SLOWER } else { 1 }
    }

    pub(super) fn draw_networks(&mut self) -> &'static [u8] {
        match self.random.u8(..8) {
            _ if self.has_rails => pick(&mut self.random, &[&[0, 1][..], &[1, 0], &[2, 0, 1]]),
            0 => pick(&mut self.random, &[&[0, 1][..], &[1, 0]]),
            _ => &[0],
        }
    }

    /// Now and then cuts a cable, or mends the one that is cut.
    pub(super) fn shake_rails(&mut self) {
        match (self.has_rails.then(|| self.random.u8(..16)), self.cut_rail) {
            (Some(0 | 1), None) => {
                let (rank, adapter) =
                    (self.random.usize(..self.ranks.len()), self.random.usize(..2));
                self.trace(format_args!("adapter {adapter} of {rank} is cut"));
                self.sim.cut(self.ranks[rank].host, adapter, true);
                self.cut_rail = Some((rank, adapter));
                (0..MOST_RANKS).for_each(|other| self.blame.shake(rank, other));
                self.census.saw(Effect::CutRail);
            }
            (Some(0), Some(_)) => self.mend_rail(),
            (Some(1), Some(_)) => {
                let span = self.random.u64(..2000);
                self.idle(Duration::from_millis(span));
            }
            _ => {}
        }
    }

    pub(super) fn mend_rail(&mut self) {
        if let Some((rank, adapter)) = self.cut_rail.take() {
            self.trace(format_args!("adapter {adapter} of {rank} is mended"));
            self.sim.cut(self.ranks[rank].host, adapter, false);
        }
    }
}
