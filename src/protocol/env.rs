//! What every part of the protocol works with, and none owns.

use std::time::Duration;

use super::timers::{Timer, Timers};
use crate::counters::Counters;
use crate::device::Device;
use crate::operations::{OpId, Operations};
use crate::peer::Peer;
use crate::settings::{PEER_TIMEOUT, Settings};
use crate::status::{Label, Status};

pub(super) struct Env<D> {
    /// It comes before `ops`, so that it is dropped, and its loans with it, before their layouts.
    pub device: D,
    pub settings: Settings,
    pub ops: Operations,
    pub timers: Timers,
    /// This endpoint's handle for itself.
    pub this: Peer,
    pub is_closed: bool,
    pub counters: Counters,
    pub eager: EagerCounts,
}

/// The short path counts each message once. Several counters follow from each of these.
/// The two that a send raises lie apart, or the compiler would add them as a vector, at twice the cost.
#[derive(Default)]
#[repr(C)]
pub(super) struct EagerCounts {
    /// Messages that had a frame to themselves.
    pub sent_alone: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
}

impl<D: Device> Env<D> {
    pub fn set_timer(&mut self, timer: Timer, after: Duration) {
        self.timers.set(timer, self.device.now() + after);
        self.ops.wake_service();
    }

    /// How long an outage may last. Its start is known only to a step, and the error must not be late.
    pub fn longest_outage(&self) -> Duration {
        let timeout = self.settings.peer_timeout;
        if timeout.is_zero() { PEER_TIMEOUT } else { timeout - self.settings.look_period() * 3 / 2 }
    }

    /// Whether a peer that may be only stopped or busy has no deadline, since its death would end us.
    pub fn outwaits_silence(&self) -> bool {
        self.settings.supervised && !self.settings.has_connect_deadline
    }

    /// Whether closing waits for these sends, or a promised access, as long as the peer lives.
    pub fn outwaits(&self, mut sends: impl Iterator<Item = OpId>, has_promised: bool) -> bool {
        !self.settings.has_close_deadline
            && (self.settings.supervised
                || has_promised
                || sends.any(|op| self.ops.is_promised(op)))
    }

    /// Ends a send whose bytes have all left.
    pub fn finish_send(&mut self, op: OpId, label: Label) {
        let len = self.ops.layout(op).len();
        self.counters.messages_sent += 1;
        self.counters.bytes_sent += len as u64;
        self.ops.succeed(op, Status::new(self.this, label, len));
    }

    pub fn bytes_copied(&self) -> u64 {
        self.counters.bytes_copied + self.eager.bytes_sent + self.eager.bytes_received
    }

    pub fn counters(&self) -> Counters {
        let mut counters = Counters { bytes_copied: self.bytes_copied(), ..self.counters.clone() };
        counters.messages_sent += self.eager.sent_alone;
        counters.frames_sent += self.eager.sent_alone;
        counters.bytes_sent += self.eager.bytes_sent;
        counters.bytes_received += self.eager.bytes_received;
        counters
    }

    /// Part of a large message or an access is copied, where it should have moved in place.
    #[cold]
    pub fn note_fallback(&mut self) {
        self.counters.zero_copy_fallbacks += 1;
        if self.counters.zero_copy_fallbacks == 1 {
            self.ops.alert();
            note!(
                Warn,
                "copying part of a large message, for lack of a window or of pinned memory: raise `ulimit -l`, max_pinned or max_windows"
            );
        }
    }
}
