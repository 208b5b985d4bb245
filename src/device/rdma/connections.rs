//! Making and releasing links.

use nix::errno::Errno;

use super::canary::Canaries;
use super::link::{Held, Link};
use super::pins::shortage;
use super::rail::Rail;
use super::{Rdma, fence, tuning};
use crate::device::adapter::{CmEvent, NicId, QueueSizes};
use crate::device::{Event, FIRST_RECEIVES, Frames, LinkId, Loss, PrivateData, RemoteMemory};
use crate::error::DeviceError;

/// A link that has no queue pair yet.
pub(super) enum Pending {
    Resolving(PrivateData),
    Requested { nic: NicId, reads: u8 },
    Lost,
}

impl Rdma {
    pub(super) fn open_rail(&mut self, nic: NicId) -> Result<(), DeviceError> {
        if self.rails.0.len() <= nic {
            self.rails.0.resize_with(nic + 1, || None);
        }
        if self.rails.0[nic].is_some() {
            return Ok(());
        }
        let limits = match self.opened.iter().find(|(opened, _)| *opened == nic) {
            Some((_, limits)) => limits.clone(),
            None => {
                let limits = self.adapter.open(nic)?;
                self.opened.push((nic, limits.clone()));
                limits
            }
        };
        self.drop_ended_leases();
        let mut rail = Rail::open(&mut self.adapter, nic, limits, &self.settings)?;
        if self.spread.side_links > 0 {
            rail.prepare_for_stripes(self.adapter.is_software(nic));
        }
        for lease in self.leases.iter().filter(|lease| lease.covers(lease.span)) {
            // Its owner has had its answer, and a connection matters more than its speed.
            if let Err(error) = rail.pins.add_lease(&mut self.adapter, lease) {
                note!(
                    Warn,
                    "{} is pinned for each transfer, like other memory: {error}",
                    lease.describe()
                );
            }
        }
        self.rails.0[nic] = Some(rail);
        Ok(())
    }

    /// Half the locked-memory limit is for transfers, and the rails that carry any share that. The
    /// other half is for bounce buffers, pools, queues and other endpoints.
    fn share_pinned_memory(&mut self) {
        let Some(limit) = self.adapter.locked_memory_limit() else { return };
        let share = limit / 2 / self.rails.iter_mut().filter(|rail| rail.has_had_links).count();
        self.rails.iter_mut().for_each(|rail| rail.pins.lower_budget(&mut self.adapter, share));
    }

    /// Its rail must be open.
    pub(super) fn is_soft_iwarp(&self, nic: NicId) -> bool {
        !self.rails[nic].limits.write_completion_means_placed && self.adapter.is_software(nic)
    }

    /// Gives the link a queue pair with its first receives posted, and returns the reads that we allow.
    fn build_link(&mut self, id: LinkId, nic: NicId, peer_reads: u8) -> Result<u8, DeviceError> {
        self.open_rail(nic)?;
        if !std::mem::replace(&mut self.rails[nic].has_had_links, true) {
            self.share_pinned_memory();
        }
        let is_soft_iwarp = self.is_soft_iwarp(nic);
        let rail = &mut self.rails[nic];
        let pinned = rail.pins.pinned_bytes();
        let deepest = rail.limits.max_queue_depth.min(rail.limits.max_cq_entries / 2);
        let least = if rail.windows.anchor.is_some() { fence::MIN_DEPTH } else { 0 };
        let sizes = QueueSizes {
            sends: deepest.min(self.settings.send_queue_depth.max(least) as u32),
            receives: deepest.min(self.settings.max_credits as u32),
            inline: self.settings.inline_size as u32,
        };
        let reserved = sizes.sends + u32::from(FIRST_RECEIVES);
        let (queue, cq) = (rail.queues.place(&mut self.adapter, reserved))
            .map_err(|errno| shortage(&self.adapter, "create a completion queue", errno, pinned))?;
        if !self.cqs.contains(&cq) {
            self.cqs.push(cq);
        }
        let reads =
            tuning::reads_per_link(&self.settings).min(rail.limits.max_reads).min(peer_reads);
        let mut link = Link::new(id, nic, queue, sizes);
        (link.reserved, link.max_reads) = (reserved, reads.into());
        // Soft iWARP lends an unsignalled request's pages to TCP, which may still have to send them
        // when a later request completes. It copies those of a signalled one.
        if is_soft_iwarp {
            link.longest_run = 1;
        }
        link.canaries = self.adapter.cuts_reads_short(nic).then(|| Canaries::new(reads.into()));
        let inline = self.adapter.create_queue_pair(id, cq, sizes);
        link.inline_size = inline.unwrap_or(0).min(sizes.inline) as usize;
        self.pending.remove(id);
        self.links.insert(id, Box::new(link));
        inline.map_err(|errno| shortage(&self.adapter, "create a queue pair", errno, pinned))?;
        (0..FIRST_RECEIVES).try_for_each(|_| self.stage_new_receive(id, false))?;
        self.flush(id);
        if let Some(anchor) = &self.rails[nic].windows.anchor {
            (self.links[id].add_fence(&mut self.adapter, anchor))
                .map_err(|errno| DeviceError::system("allocate a memory window", errno))?;
        }
        Ok(reads)
    }

    fn stage_new_receive(&mut self, id: LinkId, spare: bool) -> Result<(), DeviceError> {
        let link = &mut self.links[id];
        let buffer = match link.resting.pop() {
            Some(own) => own,
            None => self.rails[link.nic].take_receive_buffer(&mut self.adapter, spare)?,
        };
        link.stage_receive(buffer);
        link.credit_limit += 1;
        Ok(())
    }

    /// Stages one more receive, if the queues and the memory for it can be had.
    pub(super) fn add_receive(&mut self, id: LinkId) -> bool {
        let link = &mut self.links[id];
        let (nic, queue) = (link.nic, link.queue);
        if link.credit_limit >= link.max_credits || !self.rails[nic].queues.reserve(queue, 1) {
            return false;
        }
        let staged = self.stage_new_receive(id, true).is_ok();
        if staged {
            self.links[id].reserved += 1;
        } else {
            self.rails[nic].queues.release(queue, 1);
        }
        staged
    }

    pub(super) fn accept_request(
        &mut self,
        id: LinkId,
        private_data: &PrivateData,
    ) -> Result<(), Loss> {
        let Some(&Pending::Requested { nic, reads }) = self.pending.get(id) else {
            return Err(Loss::Disconnected);
        };
        let reads = self.build_link(id, nic, reads).map_err(Loss::Local)?;
        self.adapter
            .accept(id, private_data, reads)
            .map_err(|errno| cm_failure("accept a connection", errno))
    }

    fn send_request(
        &mut self,
        id: LinkId,
        nic: NicId,
        private_data: &PrivateData,
    ) -> Result<(), Loss> {
        let reads = self.build_link(id, nic, u8::MAX).map_err(Loss::Local)?;
        self.links[id].dialing = true;
        self.adapter
            .connect(id, private_data, reads)
            .map_err(|errno| cm_failure("send a connection request", errno))
    }

    pub(super) fn on_cm_event(&mut self, event: CmEvent) {
        match event {
            CmEvent::Resolved { link, nic } => {
                if let Some(&Pending::Resolving(private_data)) = self.pending.get(link)
                    && let Err(loss) = self.send_request(link, nic, &private_data)
                {
                    self.lose(link, loss);
                }
            }
            CmEvent::Request { link, nic, private_data, reads } => {
                self.pending.insert(link, Pending::Requested { nic, reads: reads.get() });
                self.events.push_back(Event::Request { link, rail: nic as u8, private_data });
            }
            CmEvent::Established { link: id, private_data, reads } => {
                if let Some(link) = self.links.get_mut(id).filter(|link| link.dialing) {
                    link.dialing = false;
                    link.pulse.hear();
                    link.max_reads = link.max_reads.min(reads.get().into());
                    self.events.push_back(Event::Accepted { link: id, private_data });
                    self.plan_nudges(id);
                }
            }
            CmEvent::Rejected { link, private_data } => {
                if self.links.get(link).is_some_and(|link| link.dialing) {
                    self.events.push_back(Event::Denied { link, private_data });
                } else {
                    self.lose(link, Loss::Refused);
                }
            }
            CmEvent::Lost { link, loss } => self.note_loss(link, loss),
        }
    }

    /// Fails a link, with the adapter's reason if it has a better one.
    #[cold]
    pub(super) fn lose(&mut self, id: LinkId, loss: Loss) {
        let is_vague = matches!(loss, Loss::Work(_) | Loss::Local(DeviceError::System { .. }));
        let is_first = self.links.get(id).is_some_and(|link| !link.lost);
        let better = if is_vague && is_first { self.adapter.explain(id) } else { None };
        if matches!(better, Some(Loss::Work(_))) {
            // Its port or its address may have gone at any time since it was last heard.
            self.links[id].pulse.is_unanswered = true;
        }
        self.note_loss(id, better.unwrap_or(loss));
    }

    /// Notes a link's first failure.
    fn note_loss(&mut self, id: LinkId, loss: Loss) {
        let first = match (self.links.get_mut(id), self.pending.get_mut(id)) {
            (Some(link), _) => {
                link.pulse.is_unanswered |= matches!(loss, Loss::NoAnswer);
                !std::mem::replace(&mut link.lost, true)
            }
            (_, Some(pending)) => {
                !matches!(std::mem::replace(pending, Pending::Lost), Pending::Lost)
            }
            _ => false,
        };
        if first {
            self.losses.push((id, loss, false));
        } else if matches!(loss, Loss::AccessRefused)
            && let Some((_, noted, _)) = self.losses.iter_mut().find(|(link, ..)| *link == id)
        {
            // The peer disconnects for that reason, and word of that may be read first.
            *noted = loss;
        }
    }

    /// Releases windows, the queue pair and regions, in that order.
    pub(super) fn close_link(&mut self, id: LinkId) {
        self.forget_events(id);
        self.nudges.retain(|&(_, link)| link != id);
        self.pending.remove(id);
        let Some(mut link) = self.links.remove(id) else {
            return self.adapter.destroy_link(id);
        };
        self.adapter.halt(id);
        self.destroy_windows(id);
        link.fence.iter().for_each(|fence| self.adapter.destroy_window(fence.window));
        self.adapter.destroy_link(id);
        link.canaries.iter_mut().for_each(|canaries| canaries.lift_all());
        self.release_exposures(id);

        let rail = &mut self.rails[link.nic];
        while let Some((held, _)) = link.free_slot() {
            match held {
                Held::Write { buffer: Some(buffer), .. } | Held::Fetch { buffer, .. } => {
                    rail.send_buffers.give(buffer)
                }
                Held::Read { pin, .. } | Held::Write { pin: Some(pin), .. } => {
                    rail.pins.release(&mut self.adapter, pin)
                }
                Held::Nothing
                | Held::Frame { .. }
                | Held::Write { .. }
                | Held::Probe { .. }
                | Held::Bind { .. }
                | Held::Invalidation { .. } => {}
            }
        }
        link.kept.clear(rail);
        link.inlined.into_iter().for_each(|buffer| rail.send_buffers.give(buffer));
        link.receives
            .into_iter()
            .chain(link.resting)
            .for_each(|buffer| rail.give_receive_buffer(buffer));
        rail.queues.release_when_drained(link.queue, link.reserved);
        // With no connection the service ticks seldom, and would be late to unpin what is freed.
        if self.links.iter().next().is_none() {
            self.rails.iter_mut().for_each(|rail| rail.pins.empty_cache(&mut self.adapter));
        }
    }

    fn forget_events(&mut self, id: LinkId) {
        self.losses.retain(|(link, ..)| *link != id);
        for _ in 0..self.events.len() {
            let Some(mut event) = self.events.pop_front() else { break };
            let is_kept = *event.link_mut() != id;
            match event {
                _ if is_kept => self.events.push_back(event),
                Event::Fetched { frame, .. } => self.release(frame),
                _ => {}
            }
        }
    }
}

/// The connection manager answers EINVAL when the other side has already given up.
fn cm_failure(action: &'static str, errno: Errno) -> Loss {
    match errno {
        Errno::EINVAL | Errno::ECONNRESET => Loss::Refused,
        // Soft iWARP makes its TCP connection within the call.
        Errno::ECONNREFUSED => Loss::Vacant,
        Errno::ENETUNREACH | Errno::EHOSTUNREACH | Errno::ETIMEDOUT => Loss::NoRoute,
        _ => Loss::Local(DeviceError::system(action, errno)),
    }
}
