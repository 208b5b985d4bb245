//! Opening the caller's memory to a peer, closing it again, and reading a peer's.

use nix::errno::Errno;

use super::Rdma;
use super::link::Held;
use super::pins::Pin;
use super::windows::Window;
use crate::device::adapter::{Access, NicId, Segment, Verb, WindowKind};
use crate::device::{Busy, Event, ExposureId, Lane, LinkId, Remote};
use crate::memory::Loan;

/// mlx5 refuses a window above 2 GiB.
pub(super) const MAX_EXPOSURE: usize = 1 << 30;

pub(super) struct Exposed {
    link: LinkId,
    nic: NicId,
    pin: Pin,
    /// Without one, the region itself grants the access.
    window: Option<Window>,
}

impl Rdma {
    pub(super) fn start_exposure(
        &mut self,
        id: LinkId,
        memory: Loan,
    ) -> Result<(ExposureId, Remote), Busy> {
        let link = &mut self.links[id];
        let rail = &mut self.rails[link.nic];
        // One slot for the bind and one for the frame that announces it.
        if !link.admits(Lane::Data, 2 + link.fence_slots()) {
            return Err(Busy::Link);
        }
        if rail.windows.in_use >= rail.windows.limit {
            return Err(Busy::Shared);
        }
        let memory = memory.first(MAX_EXPOSURE.min(rail.pins.budget / 4));
        let span = memory.span();
        let mut acquire = |access: Access| rail.pins.acquire(&mut self.adapter, &memory, access);
        let (pin, bindable) = match rail.windows.kind.map(|_| acquire(Access::Bindable)) {
            Some(Ok(pin)) => (pin, true),
            // Binding pins the pages for writing, which read-only memory refuses.
            None | Some(Err(Errno::EFAULT)) => {
                (acquire(Access::RemoteRead).map_err(|_| Busy::Shared)?, false)
            }
            Some(Err(_)) => return Err(Busy::Shared),
        };
        let mut window = None;
        if bindable {
            let Some(Window { id, key }) = rail.windows.take(&mut self.adapter) else {
                rail.pins.release(&mut self.adapter, pin);
                return Err(Busy::Shared);
            };
            link.stage_fence();
            link.stage(
                Verb::Bind { window: id, region: pin.region.id, span, key, write: false },
                Held::Nothing,
            );
            window = Some(Window { id, key });
            self.counters.window_binds += 1;
        } else {
            self.counters.regions_exposed += 1;
        }
        rail.windows.in_use += 1;
        let key = window.map_or(pin.region.remote_key, |window| window.key);
        let exposure = self.exposed.insert(Exposed { link: id, nic: link.nic, pin, window });
        Ok((exposure, Remote { address: span.start as u64, len: span.len, key }))
    }

    pub(super) fn start_revocation(&mut self, id: LinkId, exposure: ExposureId, token: u64) {
        if self.exposed[exposure].window.is_some() {
            self.links[id].revocations.push_back((exposure, token));
            self.stage_revocations(id);
        } else {
            self.finish_revocation(exposure, token);
        }
    }

    pub(super) fn stage_revocations(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        // A type 1 window is invalidated by a bind.
        let binds = self.rails[link.nic].windows.kind == Some(WindowKind::Type1);
        while let Some(&(exposure, token)) = link.revocations.front()
            && let Exposed { pin, window: Some(window), .. } = &self.exposed[exposure]
            && link.admits(Lane::Data, 1 + if binds { link.fence_slots() } else { 0 })
        {
            link.revocations.pop_front();
            if binds {
                link.stage_fence();
            }
            let verb =
                Verb::Invalidate { window: window.id, region: pin.region.id, key: window.key };
            link.stage(verb, Held::Invalidation { exposure, token });
        }
    }

    pub(super) fn finish_revocation(&mut self, exposure: ExposureId, token: u64) {
        if let Some(exposed) = self.exposed.remove(exposure) {
            if let Some(window) = exposed.window {
                self.rails[exposed.nic].windows.give(window);
            }
            self.events.push_back(Event::Revoked { link: exposed.link, token });
            self.end_exposure(exposed);
        }
    }

    /// A failed queue pair flushes its invalidations, so only this closes its windows.
    pub(super) fn destroy_windows(&mut self, id: LinkId) {
        let windows = self
            .exposed
            .values()
            .filter(|exposed| exposed.link == id)
            .filter_map(|exposed| exposed.window);
        windows.for_each(|window| self.adapter.destroy_window(window.id));
    }

    pub(super) fn release_exposures(&mut self, id: LinkId) {
        let ids: Vec<ExposureId> = self
            .exposed
            .iter()
            .filter(|(_, exposed)| exposed.link == id)
            .map(|(key, _)| key)
            .collect();
        for exposure in ids {
            if let Some(exposed) = self.exposed.remove(exposure) {
                self.end_exposure(exposed);
            }
        }
    }

    fn end_exposure(&mut self, exposed: Exposed) {
        let rail = &mut self.rails[exposed.nic];
        rail.windows.in_use -= 1;
        rail.pins.release(&mut self.adapter, exposed.pin);
        match exposed.window {
            Some(_) => self.counters.window_invalidations += 1,
            None => self.counters.regions_revoked += 1,
        }
    }

    pub(super) fn start_read(
        &mut self,
        id: LinkId,
        into: Loan,
        from: Remote,
        token: u64,
    ) -> Result<usize, Busy> {
        let link = &mut self.links[id];
        let rail = &mut self.rails[link.nic];
        if link.max_reads == 0 {
            return Err(Busy::Shared);
        }
        if !link.admits_read(from.len) {
            return Err(Busy::Link);
        }
        assert!(into.is_writable());
        let most = link.pacing.rest_of_piece(into.span()).unwrap_or(rail.piece_size());
        let piece = into.first(from.len.min(most));
        let access =
            if rail.limits.read_needs_remote_write { Access::RemoteWrite } else { Access::Local };
        let pin = rail.pins.acquire(&mut self.adapter, &piece, access).map_err(|_| Busy::Shared)?;
        let span = link.pacing.cut(piece.span(), pin.is_lasting(), link.reads);
        let into = Segment { span, local_key: pin.region.local_key };
        link.stage(
            Verb::Read { into, address: from.address, key: from.key },
            Held::Read { pin, token },
        );
        link.reads += 1;
        self.counters.rdma_reads += 1;
        Ok(span.len)
    }
}
