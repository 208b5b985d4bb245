//! Frames on a queue pair: filling a bounce buffer, posting it, and posting a receive buffer again.

use super::Rdma;
use super::kept::SHORT;
use super::link::{Held, decode};
use crate::device::adapter::{Segment, Verb};
use crate::device::{Busy, Frame, Frames, Lane, LinkId, Loss};
use crate::error::DeviceError;
use crate::memory::Span;

impl Rdma {
    #[inline(always)]
    pub(super) fn take_send_buffer(&mut self, id: LinkId, lane: Lane) -> Result<(), Busy> {
        self.abandon_frame();
        let link = &mut self.links[id];
        if !link.admits(lane, 1) {
            return Err(Busy::Link);
        }
        if !link.kept.has_room() {
            self.lose(id, Loss::Unacknowledged);
            return Err(Busy::Link);
        }
        let nic = link.nic;
        if self.rails[nic].send_buffers.available() < self.rails[nic].ration.plenty() {
            self.ration_send_buffers(id, lane)?;
        }
        self.open_frame = self.rails[nic].send_buffers.take();
        Ok(())
    }

    /// Succeeds if the link may take one of the few that are left.
    #[inline(never)]
    fn ration_send_buffers(&mut self, id: LinkId, lane: Lane) -> Result<(), Busy> {
        let (nic, in_flight) = (self.links[id].nic, self.links[id].buffers_in_flight());
        let wanted = self.rails[nic].ration.wanted(in_flight, lane);
        if self.rails[nic].send_buffers.available() < wanted {
            self.reclaim_send_buffers(nic, wanted);
        }
        match in_flight {
            _ if self.rails[nic].send_buffers.available() >= wanted => Ok(()),
            0 => Err(Busy::Shared),
            // In the queue for shared things, a link that has gone silent would hold up the others.
            _ => {
                self.links[id].refused = true;
                Err(Busy::Link)
            }
        }
    }

    #[inline(always)]
    pub(super) fn open_bytes(&mut self) -> &mut [u8] {
        let buffer = self.open_frame.as_ref().expect("a frame is open");
        // SAFETY: the buffer is ours alone until it is sent, which takes another borrow of `self`.
        unsafe { std::slice::from_raw_parts_mut(buffer.start(), buffer.size()) }
    }

    #[inline(always)]
    pub(super) fn abandon_frame(&mut self) {
        if let Some(buffer) = self.open_frame.take() {
            self.rails[buffer.nic()].send_buffers.give(buffer);
        }
    }

    #[inline(always)]
    pub(super) fn stage_frame(&mut self, link: LinkId, len: usize, confirm: bool) {
        let buffer = self.open_frame.take().expect("a frame is open");
        let link = &mut self.links[link];
        let inline = len <= link.inline_size;
        let verb = Verb::Send { from: buffer.segment(len), inline };
        let is_long = !inline || len > SHORT;
        self.counters.inline_frames += u64::from(inline);
        if is_long {
            link.kept.add_long(buffer, len);
        } else {
            // SAFETY: the buffer is still ours alone, and has room for more than a short frame.
            let frame = unsafe { std::slice::from_raw_parts(buffer.start(), len) };
            link.kept.add_short(len).expect("an open frame has room").copy_from_slice(frame);
            link.inlined.push(buffer);
        }
        link.stage(verb, Held::Frame { is_long, confirm });
    }

    #[inline]
    pub(super) fn post_staged(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        let mut outcome = Ok(());
        // Receives go first, because the frames may carry their credits.
        if !link.staged_receives.is_empty() {
            if !link.lost {
                self.counters.receive_posts += 1;
                // SAFETY: the link holds each buffer until its completion or its own destruction.
                outcome = unsafe { self.adapter.post_receives(id, &link.staged_receives) };
            }
            link.staged_receives.clear();
        }
        if !link.staged.is_empty() {
            link.seal();
            if !link.lost && outcome.is_ok() {
                self.counters.doorbells += 1;
                self.counters.work_requests += link.staged.len() as u64;
                self.counters.signalled_requests +=
                    link.staged.iter().filter(|work| work.signalled).count() as u64;
                // SAFETY: the link's slots and the exposures hold each bounce buffer and each loan
                // until its work completes.
                outcome = unsafe { self.adapter.post(id, &link.staged) };
            }
            link.staged.clear();
            while let Some(buffer) = link.inlined.pop() {
                self.rails[link.nic].send_buffers.give(buffer);
            }
        }
        if let Err(errno) = outcome {
            self.on_post_failure(id, errno);
        }
    }

    #[inline(always)]
    pub(super) fn post_frame(
        &mut self,
        id: LinkId,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let link = &mut self.links[id];
        link.pacing.on_small_send(link.reads);
        if len > link.inline_size || len > SHORT || !link.is_flushed() {
            let Some(frame) = self.open_data_frame(id) else { return false };
            fill(&mut frame[..len]);
            self.send_and_flush(id, len);
            return true;
        }
        if !link.admits(Lane::Data, 1) {
            return false;
        }
        // An inline frame is copied during the post, so it needs no registered buffer.
        let Some(frame) = link.kept.add_short(len) else {
            self.lose(id, Loss::Unacknowledged);
            return false;
        };
        fill(frame);
        let from = Segment { span: Span::new(frame.as_ptr(), len), local_key: 0 };
        let work = link.account(Verb::Send { from, inline: true });
        self.lone_frames += 1;
        self.counters.signalled_requests += u64::from(work.signalled);
        // SAFETY: the work names no memory once this returns.
        if let Err(errno) = unsafe { self.adapter.post(id, &[work]) } {
            self.on_post_failure(id, errno);
        }
        true
    }

    #[inline(never)]
    fn open_data_frame(&mut self, id: LinkId) -> Option<&mut [u8]> {
        self.open_frame(id, Lane::Data).is_ok().then(|| self.frame())
    }

    #[inline(never)]
    fn send_and_flush(&mut self, id: LinkId, len: usize) {
        self.send_frame(id, len, false);
        self.flush(id);
    }

    #[cold]
    fn on_post_failure(&mut self, id: LinkId, errno: nix::errno::Errno) {
        self.lose(id, Loss::Local(DeviceError::system("post work to a queue pair", errno)));
    }

    #[inline(always)]
    pub(super) fn post_again(
        &mut self,
        Frame { link: id, mut buffer, .. }: Frame,
        acknowledged: u16,
    ) {
        let link = &mut self.links[id];
        link.kept.acknowledged = acknowledged;
        if buffer.is_spare()
            && let Some(own) = link.resting.pop()
        {
            self.rails[link.nic].give_receive_buffer(std::mem::replace(&mut buffer, own));
        }
        link.pacing.on_frame(link.reads);
        // The buffers of a run of frames are posted together.
        let has_more =
            self.completions.get(self.taken).is_some_and(|next| decode(next.id) == (id, true));
        if has_more || link.lost || !link.staged_receives.is_empty() {
            link.stage_receive(buffer);
            return if !has_more {
                self.post_staged(id)
            };
        }
        let receive = link.account_receive(buffer);
        self.counters.receive_posts += 1;
        // SAFETY: the link holds the buffer until its completion or its own destruction.
        if let Err(errno) = unsafe { self.adapter.post_receives(id, &[receive]) } {
            self.on_post_failure(id, errno);
        }
    }

    pub(super) fn retire_frame(&mut self, frame: Frame, acknowledged: u16) {
        let (link, rail) = (frame.link, &mut self.rails[frame.buffer.nic()]);
        let Some(link) = self.links.get_mut(link) else {
            return rail.give_receive_buffer(frame.buffer);
        };
        link.kept.acknowledged = acknowledged;
        link.credit_limit -= 1;
        link.reserved -= 1;
        rail.queues.release(link.queue, 1);
        if frame.buffer.is_spare() {
            rail.give_receive_buffer(frame.buffer)
        } else {
            link.resting.push(frame.buffer)
        }
    }
}
