//! Catching a read that SoftRoCE calls done although its end never came.
//!
//! After packets were lost or repeated, SoftRoCE may take a plain acknowledgement for an atomic's
//! answer. And when a read's answer is out of sequence, it completes the read with success before
//! it fails the queue pair. So there the target's last bytes are first set to random ones, and a
//! link that leaves them standing is lost.

use std::collections::VecDeque;

use super::Rdma;
use super::adapter::{Adapter, Segment, Verb};
use super::link::{Held, Link};
use crate::device::{LinkId, Loss};

/// Every MTU is a multiple of this, so it bounds from below what a read's last packet holds.
const LEAST_MTU: usize = 256;
/// Real data would match a shorter canary by chance.
const SHORTEST: usize = 6;

struct Canary {
    address: usize,
    len: usize,
    bytes: [u8; 8],
}

/// One entry for each read in flight on a link, oldest first.
pub(super) struct Canaries {
    planted: VecDeque<Option<Canary>>,
    random: fastrand::Rng,
    newest_is_atomic: bool,
}

impl Canaries {
    pub fn new(reads: usize) -> Box<Self> {
        let (planted, random) = (VecDeque::with_capacity(reads), fastrand::Rng::new());
        Box::new(Self { planted, random, newest_is_atomic: false })
    }

    /// Returns whether the last packet has room for one.
    fn plant(&mut self, Segment { span, .. }: Segment) -> bool {
        let len = span.len.checked_sub(1).map_or(0, |last| (last % LEAST_MTU + 1).min(8));
        let canary = (len >= SHORTEST).then(|| {
            let (address, bytes) = (span.start + span.len - len, self.random.u64(..).to_ne_bytes());
            let end = std::ptr::with_exposed_provenance_mut::<u8>(address);
            // SAFETY: these bytes are part of a read's target, which is ours to write until it is done.
            unsafe { end.copy_from_nonoverlapping(bytes.as_ptr(), len) };
            Canary { address, len, bytes }
        });
        self.planted.push_back(canary);
        len >= SHORTEST
    }

    fn is_oldest_overwritten(&mut self) -> bool {
        self.planted.pop_front().flatten().is_none_or(|Canary { address, len, bytes }| {
            let end = std::ptr::with_exposed_provenance::<u8>(address);
            // SAFETY: the read has not been reported done, so its target is still ours.
            (0..len).any(|index| unsafe { end.add(index).read_volatile() } != bytes[index])
        })
    }
}

impl Link {
    /// Stages a read or an atomic. A fence takes the two slots that are kept for control.
    #[inline(never)]
    pub fn stage_guarded(&mut self, verb: Verb, into: Segment, held: Held) {
        let is_atomic = matches!(verb, Verb::Atomic { .. });
        let Some(canaries) = &mut self.canaries else { return self.stage_unguarded(verb, held) };
        let follows_atomic = std::mem::replace(&mut canaries.newest_is_atomic, is_atomic);
        // An answer of one packet cannot be out of sequence.
        if !canaries.plant(into) && into.span.len > LEAST_MTU {
            // The fence is flushed if the queue pair fails, so its end stands for the read's.
            self.stage_unguarded(verb, Held::Nothing);
            self.stage_fence();
            return self.hand_to_newest(held);
        }
        // That acknowledgement is drawn by repeating a send or a write ahead of the atomic.
        if is_atomic && !(follows_atomic && self.ends_with_fetch()) {
            self.stage_fence();
        }
        self.stage_unguarded(verb, held);
    }
}

impl<A: Adapter> Rdma<A> {
    /// Whether the read that has just completed really did. If not, the link is lost.
    pub(super) fn has_arrived(&mut self, id: LinkId) -> bool {
        let canaries = self.links[id].canaries.as_deref_mut();
        let arrived = canaries.is_none_or(Canaries::is_oldest_overwritten);
        if !arrived {
            self.lose(id, Loss::Work("SoftRoCE lost the answer to a read or an atomic"));
        }
        arrived
    }
}
