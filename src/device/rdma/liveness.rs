//! Noticing that a peer's host or link has gone silent.
//!
//! A probe is an empty RDMA write. The peer's adapter answers it with no receive, no credit and no
//! help from its process, so a peer that is busy or stopped in a debugger stays alive.

use std::time::Duration;

use super::Rdma;
use super::link::Held;
use crate::device::adapter::Verb;
use crate::device::{Event, Lane, LinkId, Loss};

/// The fifths of `peer_timeout` that a link may be silent before a probe, and before it is given up.
const PROBE_AT: u32 = 1;
const LOST_AT: u32 = 4;
/// With several adapters, the rest of the time is needed to find one that works.
const LEFT_AT: u32 = 2;

#[derive(Default)]
pub(super) struct Pulse {
    /// Whether anything has completed since the last look, and since the protocol last asked.
    heard: [bool; 2],
    /// `None` until it first has, since a listener may post nothing before that. It is counted in looks
    /// and not by the clock, since this process may have been the one that was stopped.
    silent: Option<u32>,
    pub probing: bool,
    /// Whether the adapter or the connection manager has given up on an answer.
    pub is_unanswered: bool,
}

impl Pulse {
    #[inline(always)]
    pub fn hear(&mut self) {
        self.heard = [true; 2];
    }
}

impl Rdma {
    pub(super) fn was_heard(&mut self, id: LinkId) -> bool {
        let heard = std::mem::take(&mut self.links[id].pulse.heard[1]);
        if !heard {
            self.probe(id);
        }
        heard
    }

    pub(super) fn check_pulses(&mut self) {
        if self.adapter.ports_changed() {
            self.follow_ports();
        }
        let (now, period) = (self.adapter.now(), self.settings.look_period());
        if period.is_zero() || now < self.next_look {
            return;
        }
        let planned = self.next_look + period;
        self.next_look = if planned > now { planned } else { now + period };
        let (mut silent, fifth) = (Vec::new(), self.looks_in_a_fifth());
        for (id, link) in self.links.iter_mut() {
            let pulse = &mut link.pulse;
            let heard = std::mem::take(&mut pulse.heard[0]);
            pulse.silent = if heard { Some(0) } else { pulse.silent.map(|n| n.saturating_add(1)) };
            silent.extend(pulse.silent.filter(|&n| n >= PROBE_AT * fifth).map(|looks| (id, looks)));
        }
        let last = fifth * if self.spread.side_links > 0 { LEFT_AT } else { LOST_AT };
        for (id, looks) in silent {
            if looks >= last {
                self.lose(id, Loss::Work("its adapter did not answer within peer_timeout"));
            } else {
                self.probe(id);
            }
        }
    }

    fn looks_in_a_fifth(&self) -> u32 {
        (self.settings.peer_timeout.as_secs() as u32 / 5).max(2)
    }

    /// For how long the link has been silent, if that was for lack of an answer and not of work.
    pub(super) fn silence(&self, id: LinkId) -> Duration {
        let Pulse { heard: [heard, _], silent, is_unanswered, .. } = self.links[id].pulse;
        let (looks, period) = (silent.unwrap_or(0), self.settings.look_period());
        if heard
            || silent.is_none()
            || !is_unanswered && looks <= PROBE_AT * self.looks_in_a_fifth()
        {
            return Duration::ZERO;
        }
        period * looks + period.saturating_sub(self.next_look.since(self.adapter.now()))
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
        if is_asking || !link.admits(Lane::Control, 1) || read && !link.admits_read(0) {
            return;
        }
        link.pulse.probing = true;
        link.reads += usize::from(read);
        link.stage(Verb::Probe { read }, Held::Probe { read });
        self.post_uncounted(id);
        self.counters.probes += 1;
    }

    /// Posts what is no traffic, and so must not show in the counters that describe that.
    pub(super) fn post_uncounted(&mut self, id: LinkId) {
        let counters = self.counters.clone();
        self.post_staged(id);
        self.counters = counters;
    }
}
