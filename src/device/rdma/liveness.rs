//! Noticing that a peer's host or link has gone silent.
//!
//! A probe is an empty RDMA write. The peer's adapter answers it with no receive, no credit and no
//! help from its process, so a peer that is busy or stopped in a debugger stays alive.

use super::Rdma;
use super::link::{Held, Link};
use crate::device::adapter::Verb;
use crate::device::{Event, Lane, LinkId, Loss};

/// Looks at each link in one `peer_timeout`. Silence is counted in looks and not by the clock,
/// since this process may have been the one that was stopped.
const LOOKS: u32 = 10;
/// Silent looks before a probe, and before the link is given up.
const PROBE_AT: u8 = 2;
const LOST_AT: u8 = 8;

#[derive(Default)]
pub(super) struct Pulse {
    /// Whether anything has completed since the last look.
    pub heard: bool,
    /// `None` until it first has, since a listener may post nothing before that.
    silent: Option<u8>,
    pub probing: bool,
}

impl Rdma {
    pub(super) fn check_pulses(&mut self) {
        if self.adapter.ports_changed() {
            self.follow_ports();
        }
        let (now, period) = (self.adapter.now(), self.settings.peer_timeout / LOOKS);
        if period.is_zero() || now < self.next_look {
            return;
        }
        let planned = self.next_look + period;
        self.next_look = if planned > now { planned } else { now + period };
        let mut silent = Vec::new();
        for (id, Link { pulse, .. }) in self.links.iter_mut() {
            let heard = std::mem::take(&mut pulse.heard);
            pulse.silent = if heard { Some(0) } else { pulse.silent.map(|n| n.saturating_add(1)) };
            silent.extend(pulse.silent.filter(|&n| n >= PROBE_AT).map(|looks| (id, looks)));
        }
        for (id, looks) in silent {
            if looks >= LOST_AT {
                self.lose(id, Loss::Work("its adapter did not answer within peer_timeout"));
            } else {
                self.probe(id);
            }
        }
    }

    /// Holds new work back while a link's port is down, probes included. It would only use up the
    /// adapter's retries.
    fn follow_ports(&mut self) {
        for id in self.links.keys() {
            let link = &mut self.links[id];
            if link.set_cut_off(self.adapter.is_cut_off(id)) && std::mem::take(&mut link.refused) {
                self.stage_revocations(id);
                self.events.push_back(Event::Room { link: id });
            }
        }
    }

    /// A link without room for a probe has work in flight, which serves as one. So does a read,
    /// which SoftRoCE refuses to repeat once an empty write has come after it.
    fn probe(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        // Where a write completes before it has arrived, only a read proves anything.
        let read = !self.rails[link.nic].limits.write_completion_means_placed && link.max_reads > 0;
        let is_asking = link.pulse.probing || link.reads > 0;
        if is_asking || !link.admits(Lane::Control, 1) || read && !link.admits_read() {
            return;
        }
        link.pulse.probing = true;
        link.reads += usize::from(read);
        link.stage(Verb::Probe { read }, Held::Probe { read });
        // Probes have a counter of their own, so that the others describe the traffic.
        let counters = self.counters.clone();
        self.post_staged(id);
        self.counters = counters;
        self.counters.probes += 1;
    }
}
