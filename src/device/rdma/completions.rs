//! Turning completions into events, and freeing what the completed work held.

use super::Rdma;
use super::adapter::{ACCESS_REFUSED, Adapter};
use super::link::{Held, decode};
use crate::device::{Event, FRAME_SIZE, Frame, LinkId, Loss};

impl<A: Adapter> Rdma<A> {
    #[inline(always)]
    pub(super) fn poll_batch(&mut self) -> bool {
        self.completions.clear();
        for rail in self.rails.iter_mut() {
            rail.queues.poll(&mut self.adapter, &mut self.completions);
        }
        let found = !self.completions.is_empty();
        if found {
            self.sort_completions();
        }
        found
    }

    #[inline(never)]
    fn sort_completions(&mut self) {
        for index in 0..self.completions.len() {
            let completion = self.completions[index];
            let (id, is_receive) = decode(completion.id);
            // A closed link's completions outlive it.
            let Some(link) = self.links.get_mut(id) else { continue };
            link.pulse.heard = true;
            match completion.outcome {
                Ok(len) if is_receive => {
                    if let Some(buffer) = link.receives.pop_front() {
                        let frame =
                            Frame { nic: link.nic, buffer, len: FRAME_SIZE.min(len as usize) };
                        self.events.push_frame(id, frame);
                    }
                }
                Ok(_) => self.on_work_done(id),
                // Its receives are flushed when it is refused, and the connection manager says why.
                // They are no sign of life: a link that has shown one is probed.
                Err(_) if link.dialing => link.pulse.heard = false,
                Err(ACCESS_REFUSED) => self.lose(id, Loss::AccessRefused),
                Err(reason) => self.lose(id, Loss::Work(reason)),
            }
        }
    }

    #[inline(never)]
    fn on_work_done(&mut self, id: LinkId) {
        let nic = self.links[id].nic;
        while let Some((held, signalled)) = self.links[id].free_slot() {
            match held {
                Held::Nothing => {}
                Held::Frame { buffer, confirm } => {
                    if let Some(buffer) = buffer {
                        self.rails[nic].send_buffers.give(buffer);
                    }
                    if confirm {
                        self.events.push_back(Event::Confirmed { link: id });
                    }
                }
                Held::Read { pin, token } => {
                    self.links[id].reads -= 1;
                    self.rails[nic].pins.release(&mut self.adapter, pin);
                    if self.has_arrived(id) {
                        self.events.push_back(Event::Done { link: id, token });
                    }
                }
                Held::Write { pin, buffer, token } => {
                    let rail = &mut self.rails[nic];
                    pin.into_iter().for_each(|pin| rail.pins.release(&mut self.adapter, pin));
                    buffer.into_iter().for_each(|buffer| rail.send_buffers.give(buffer));
                    self.events.push_back(Event::Done { link: id, token });
                }
                Held::Fetch { buffer, from, token } => {
                    self.links[id].reads -= 1;
                    let frame = Frame { nic, buffer, len: FRAME_SIZE.min(from.len) };
                    if self.has_arrived(id) {
                        let address = from.address;
                        self.events.push_back(Event::Fetched { link: id, token, address, frame });
                    } else {
                        self.rails[nic].send_buffers.give(frame.buffer);
                    }
                }
                Held::Probe { read } => {
                    self.links[id].reads -= usize::from(read);
                    self.links[id].pulse.probing = false;
                }
                Held::Invalidation { exposure, token } => self.finish_revocation(exposure, token),
            }
            if signalled {
                break;
            }
        }
        if std::mem::take(&mut self.links[id].refused) {
            self.stage_revocations(id);
            self.events.push_back(Event::Room { link: id });
        }
    }

    /// A goodbye may still be in the completion queue, so that is emptied first. No buffer is
    /// reposted meanwhile, so the credits bound how long it takes.
    #[cold]
    pub(super) fn report_losses(&mut self) {
        while self.poll_batch() {}
        for (link, loss) in self.losses.drain(..) {
            self.events.push_back(Event::Lost { link, loss });
        }
    }
}
