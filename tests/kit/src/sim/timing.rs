//! How long the fabric takes, where links have a rate and a delay in place of random times.

use std::time::Duration;

use verbline::testing::internals::Time;
use verbline::testing::internals::device::adapter::Verb;

use super::fabric::{End, Fabric};

const MTU: usize = 4096;
/// What RoCE v2 adds to a packet: Ethernet with its preamble and gap, IPv4, UDP, BTH and ICRC.
const HEADERS: usize = 82;

/// Each port sends one packet at a time at its rate, in the order of posting. Nothing is lost,
/// acknowledgements take no bandwidth, and adapters and processors take no time but for this.
#[derive(Clone, Copy, Debug)]
pub struct LinkModel {
    /// Of an empty packet and its answer.
    pub round_trip: Duration,
    /// Of a registration and its release together.
    pub registration: Duration,
}

impl Fabric {
    /// When `len` bytes that `from` hands to its port now have all arrived, if links are modelled.
    pub(super) fn arrival(&mut self, from: End, len: usize) -> Option<Time> {
        let (one_way, now, nic) = (self.model?.round_trip / 2, self.now, self.link(from).nic);
        let machine = self.machine_of(from.process);
        let bits = 8 * (len + HEADERS * len.div_ceil(MTU).max(1)) as u64;
        let rate = machine.cables[nic].rate.unwrap_or(machine.ports[nic].rate);
        let sending = Duration::from_nanos(bits.div_ceil(rate.into()));
        machine.busy_until[nic] = machine.busy_until[nic].max(now) + sending;
        Some(machine.busy_until[nic] + one_way)
    }

    /// When work that is posted now reaches the peer, or takes effect locally.
    pub(super) fn due(&mut self, end: End, verb: Verb) -> Time {
        let modelled = match verb {
            Verb::Send { from, .. } | Verb::Write { from, .. } => self.arrival(end, from.span.len),
            Verb::Bind { .. } | Verb::Invalidate { .. } => self.model.map(|_| self.now),
            _ => self.arrival(end, 0),
        };
        modelled.unwrap_or_else(|| self.now + self.delay(1_000))
    }

    /// When an acknowledgement that leaves now arrives.
    pub(super) fn acknowledgement(&mut self) -> Time {
        self.now + self.model.map_or_else(|| self.delay(2_000), |model| model.round_trip / 2)
    }
}
