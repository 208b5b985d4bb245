//! Regions that every peer may use, and writes and atomics on a peer's.

use nix::errno::Errno;

use super::Rdma;
use super::grants::Bound;
use super::link::Held;
use crate::device::adapter::{Access, NicId, Region, Segment, Verb};
use crate::device::{Bounced, Busy, Lane, LinkId, Remote, Share, ShareId};
use crate::error::DeviceError;
use crate::memory::{Loan, SharedMemory};
use crate::message::Atomic;

/// A share's registration or window on each adapter.
pub(super) struct Shared {
    memory: SharedMemory,
    regions: Vec<(NicId, Region)>,
    windows: Vec<(NicId, Bound)>,
}

impl Rdma {
    pub(super) fn start_sharing(
        &mut self,
        memory: &SharedMemory,
        is_grant: bool,
    ) -> Result<Share, DeviceError> {
        self.drop_ended_leases();
        let nics = self.adapter.nics();
        nics.iter().try_for_each(|&nic| self.open_rail(nic))?;
        // One adapter's atomics are not atomic against another's.
        let atomic = !is_grant
            && self.settings.adapter_atomics
            && matches!(nics[..], [only] if self.rails[only].limits.atomics);
        let (span, access) =
            (memory.span(), Access::Shared { write: memory.is_writable(), atomic });
        let id = self.shares.insert(Shared {
            memory: memory.clone(),
            regions: Vec::new(),
            windows: Vec::new(),
        });
        for nic in nics {
            // SAFETY: the share keeps its clone until it has unbound the window.
            let bound =
                is_grant.then(|| unsafe { self.rails[nic].bind(&mut self.adapter, memory) });
            if let Some(bound) = bound.flatten() {
                self.shares[id].windows.push((nic, bound));
                self.counters.window_binds += 1;
                continue;
            }
            // SAFETY: peers may use the memory for as long as the share keeps its clone.
            match unsafe { self.rails[nic].pins.register_lasting(&mut self.adapter, span, access) }
            {
                Ok(region) => self.shares[id].regions.push((nic, region)),
                Err(error) => {
                    self.stop_sharing(id);
                    return Err(error);
                }
            }
        }
        let Shared { regions, windows, .. } = &self.shares[id];
        let keys = (regions.iter().map(|&(nic, region)| (nic as u8, region.remote_key)))
            .chain(windows.iter().map(|(nic, bound)| (*nic as u8, bound.window.key)))
            .collect();
        Ok(Share { id, keys, atomics: atomic })
    }

    pub(super) fn stop_sharing(&mut self, share: ShareId) {
        let Some(Shared { memory, regions, windows }) = self.shares.remove(share) else { return };
        for (nic, bound) in windows {
            self.rails[nic].unbind(&mut self.adapter, bound);
            self.counters.window_invalidations += 1;
        }
        for (nic, region) in regions {
            self.rails[nic].pins.deregister_lasting(&mut self.adapter, region, memory.span().len);
        }
    }

    /// An adapter's atomics are not atomic against the processor's either, so ours go through it.
    pub(super) fn loopback_atomic(
        &mut self,
        word: Remote,
        atomic: Atomic,
    ) -> Result<u64, DeviceError> {
        let failed =
            |errno: Errno| DeviceError::system("do an atomic on this endpoint's own region", errno);
        self.abandon_frame();
        let rail = self.rails.iter_mut().next().ok_or(failed(Errno::ENODEV))?;
        // Send buffers can all be in flight, but a receive buffer can always be had.
        let buffer = rail.take_receive_buffer(&mut self.adapter, false)?;
        let verb =
            Verb::Atomic { into: buffer.segment(8), address: word.address, key: word.key, atomic };
        // SAFETY: the buffer is held until this returns.
        let ran = unsafe { rail.run(&mut self.adapter, verb) };
        // SAFETY: the adapter is done with the buffer, whose start is aligned to a cache line.
        let value = unsafe { buffer.start().cast::<u64>().read() };
        rail.give_receive_buffer(buffer);
        self.counters.rdma_atomics += 1;
        ran.map(|()| value).map_err(failed)
    }

    pub(super) fn start_write(
        &mut self,
        id: LinkId,
        from: Loan,
        to: Remote,
        token: u64,
    ) -> Result<usize, Busy> {
        let link = &mut self.links[id];
        let rail = &mut self.rails[link.nic];
        if !link.admits(Lane::Data, 1) {
            return Err(Busy::Link);
        }
        let from = from.first(to.len.min(rail.piece_size()));
        let span = from.span();
        let mut acquire = |access: Access| rail.pins.acquire(&mut self.adapter, &from, access);
        // The first kind can be cached and serves receives too, but read-only memory refuses it.
        let pin = acquire(Access::Local).or_else(|errno| {
            if errno == Errno::EFAULT { acquire(Access::LocalRead) } else { Err(errno) }
        });
        let pin = pin.map_err(|_| Busy::Shared)?;
        let from = Segment { span, local_key: pin.region.local_key };
        let held = Held::Write { pin: Some(pin), buffer: None, token };
        link.stage(Verb::Write { from, inline: false, address: to.address, key: to.key }, held);
        self.counters.rdma_writes += 1;
        Ok(span.len)
    }

    pub(super) fn start_bounced(
        &mut self,
        id: LinkId,
        work: Bounced,
        remote: Remote,
        token: u64,
    ) -> Result<(), Busy> {
        let link = &mut self.links[id];
        if !matches!(work, Bounced::Write) && !link.admits_read(remote.len) {
            return Err(Busy::Link);
        }
        let buffer = self.open_frame.take().expect("a frame is open");
        let (segment, Remote { address, len, key }) = (buffer.segment(remote.len), remote);
        let (verb, counter) = match work {
            Bounced::Write => (
                Verb::Write { from: segment, inline: len <= link.inline_size, address, key },
                &mut self.counters.rdma_writes,
            ),
            Bounced::Fetch => {
                (Verb::Read { into: segment, address, key }, &mut self.counters.rdma_reads)
            }
            Bounced::Atomic(atomic) => (
                Verb::Atomic { into: segment, address, key, atomic },
                &mut self.counters.rdma_atomics,
            ),
        };
        *counter += 1;
        if matches!(work, Bounced::Write) {
            link.stage(verb, Held::Write { pin: None, buffer: Some(buffer), token });
        } else {
            link.reads += 1;
            link.stage(verb, Held::Fetch { buffer, from: remote, token });
        }
        Ok(())
    }
}
