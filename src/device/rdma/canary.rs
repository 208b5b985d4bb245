//! Catching a read that SoftRoCE calls done although its end never came.
//!
//! After packets were lost or repeated, SoftRoCE may take a plain acknowledgement for an atomic's
//! answer. And when a read's answer is out of sequence, it completes the read with success before
//! it fails the queue pair. So there the target's last bytes are first set to random ones, and a
//! link that leaves them standing is lost.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ptr::with_exposed_provenance_mut;

use super::Rdma;
use super::link::{Held, Link};
use crate::device::adapter::{Segment, Verb};
use crate::device::{LinkId, Loss};

/// Every MTU is a multiple of this, so it bounds from below what a read's last packet holds.
const LEAST_MTU: usize = 256;
/// Real data would match a shorter canary by chance.
const SHORTEST: usize = 6;

struct Canary {
    address: usize,
    len: usize,
    bytes: [u8; 8],
    /// What the target held, which a read that fails leaves as it was.
    covered: [MaybeUninit<u8>; 8],
}

impl Canary {
    /// # Safety
    /// The `len` bytes at `address`, at most 8, are ours to write until this is lifted.
    unsafe fn plant(address: usize, len: usize, bytes: [u8; 8]) -> Self {
        let (end, mut covered) =
            (with_exposed_provenance_mut(address), bytes.map(MaybeUninit::new));
        // SAFETY: the caller's promise, and the array has room for them.
        unsafe { std::ptr::swap_nonoverlapping(end, covered.as_mut_ptr(), len) };
        Self { address, len, bytes, covered }
    }

    /// Returns whether it was still there.
    fn lift(self) -> bool {
        let end = with_exposed_provenance_mut::<u8>(self.address);
        // SAFETY: the bytes are ours until now, and the adapter has done with them.
        unsafe {
            let stands = (0..self.len).all(|at| end.add(at).read_volatile() == self.bytes[at]);
            if stands {
                end.copy_from_nonoverlapping(self.covered.as_ptr().cast(), self.len);
            }
            stands
        }
    }
}

/// One entry for each read in flight on a link, oldest first.
pub(super) struct Canaries {
    planted: VecDeque<Option<Canary>>,
    random: fastrand::Rng,
    newest_is_atomic: bool,
    /// Once one has stood, no later read counts as done, so those that do have no gap among them.
    has_stood: bool,
}

impl Canaries {
    pub fn new(reads: usize) -> Box<Self> {
        let (planted, random) = (VecDeque::with_capacity(reads), fastrand::Rng::new());
        Box::new(Self { planted, random, newest_is_atomic: false, has_stood: false })
    }

    /// Returns whether the last packet has room for one.
    fn plant(&mut self, Segment { span, .. }: Segment) -> bool {
        let len = span.len.checked_sub(1).map_or(0, |last| (last % LEAST_MTU + 1).min(8));
        let canary = (len >= SHORTEST).then(|| {
            let (address, bytes) = (span.start + span.len - len, self.random.u64(..).to_ne_bytes());
            // SAFETY: these bytes are part of a read's target, which is ours until the read is
            // reported done or its link has been closed. Both lift the canary first.
            unsafe { Canary::plant(address, len, bytes) }
        });
        self.planted.push_back(canary);
        len >= SHORTEST
    }

    fn is_oldest_overwritten(&mut self) -> bool {
        self.has_stood |= self.planted.pop_front().flatten().is_some_and(Canary::lift);
        !self.has_stood
    }

    /// For a link whose queue pair is gone.
    pub fn lift_all(&mut self) {
        for canary in self.planted.drain(..).rev().flatten() {
            canary.lift();
        }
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

impl Rdma {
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
