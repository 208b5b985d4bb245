//! Deadlines, at most one for each thing that can time out.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::device::LinkId;
use crate::peer::Peer;
use crate::time::Time;

/// How often an endpoint with connections is polled while its owner computes.
pub(super) const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Timer {
    /// The back-off is over.
    Redial(Peer),
    /// The peer has not been reached in time.
    GiveUp(Peer),
    /// Peers that we wait for have had time to connect.
    Awaited,
    /// A link's handshake has stalled.
    Handshake(LinkId),
    /// A closing connection may have stalled.
    Close(Peer),
    /// A connection has got nothing through since its link failed.
    Outage(Peer),
}

#[derive(Default)]
pub(super) struct Timers {
    order: BTreeSet<(Time, Timer)>,
    due: FxHashMap<Timer, Time>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, at: Time) {
        self.clear(timer);
        self.due.insert(timer, at);
        self.order.insert((at, timer));
    }

    pub fn clear(&mut self, timer: Timer) {
        if let Some(at) = self.due.remove(&timer) {
            self.order.remove(&(at, timer));
        }
    }

    pub fn get(&self, timer: Timer) -> Option<Time> {
        self.due.get(&timer).copied()
    }

    pub fn next(&self) -> Option<Time> {
        self.order.first().map(|&(at, _)| at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        let &(_, timer) = self.order.first().filter(|&&(at, _)| at <= now)?;
        self.clear(timer);
        Some(timer)
    }
}
