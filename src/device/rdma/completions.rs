//! Turning completions into events, and freeing what the completed work held.

use super::Rdma;
use super::link::{Held, READ, decode};
use crate::device::adapter::{ACCESS_REFUSED, Completion, UNANSWERED};
use crate::device::{Event, Frame, LinkId, Loss};

impl Rdma {
    #[inline(always)]
    pub(super) fn poll_queues(&mut self) {
        for &cq in &self.cqs {
            self.adapter.poll(cq, &mut self.completions);
        }
    }

    /// Polls until the queues are empty. No buffer is reposted meanwhile, so the credits bound that.
    fn drain_queues(&mut self) {
        let mut polled = usize::MAX;
        while std::mem::replace(&mut polled, self.completions.len()) != polled {
            self.poll_queues();
        }
    }

    /// Frees the entries that closed links had reserved.
    pub(super) fn release_drained_entries(&mut self) {
        if self.rails.iter_mut().any(|rail| rail.queues.is_draining()) {
            self.drain_queues();
            self.rails.iter_mut().for_each(|rail| rail.queues.on_drained());
        }
    }

    /// Goes through the completions up to the next frame or event.
    #[inline(always)]
    pub(super) fn take_frame(&mut self) -> Option<Frame> {
        while self.events.is_empty() {
            let Some(&Completion { id: work, outcome }) = self.completions.get(self.taken) else {
                self.taken = 0;
                self.completions.clear();
                break;
            };
            self.taken += 1;
            let (id, is_receive) = decode(work);
            // A closed link's completions outlive it.
            let Some(link) = self.links.get_mut(id) else { continue };
            match outcome {
                Ok(len) if is_receive => {
                    link.pulse.hear();
                    let buffer = link.receives.pop_front()?;
                    return Some(Frame { link: id, len: buffer.size().min(len as usize), buffer });
                }
                Ok(_) => {
                    link.pulse.hear();
                    self.on_completion(id, work & READ != 0)
                }
                Err(reason) => self.on_work_failed(id, reason),
            }
        }
        None
    }

    #[cold]
    fn on_work_failed(&mut self, id: LinkId, reason: &'static str) {
        self.links[id].pulse.is_unanswered |= reason.starts_with(UNANSWERED);
        match reason {
            // Its receives are flushed when it is refused, and the connection manager says why.
            _ if self.links[id].dialing => {}
            ACCESS_REFUSED => self.lose(id, Loss::AccessRefused),
            _ => self.lose(id, Loss::Work(reason)),
        }
    }

    /// Takes completions in the order of their work, even where a send's has overtaken a read's.
    #[inline(never)]
    fn on_completion(&mut self, id: LinkId, is_read: bool) {
        if !is_read && self.links[id].awaits_read() {
            return self.links[id].early += 1;
        }
        loop {
            self.on_work_done(id);
            let link = &mut self.links[id];
            if link.early == 0 || link.awaits_read() {
                return;
            }
            link.early -= 1;
        }
    }

    #[inline(always)]
    fn on_work_done(&mut self, id: LinkId) {
        let nic = self.links[id].nic;
        while let Some((held, signalled)) = self.links[id].free_slot() {
            match held {
                Held::Nothing => {}
                Held::Frame { is_long, confirm } => {
                    if is_long {
                        self.on_long_frame_sent(id);
                    }
                    if confirm {
                        self.events.push_back(Event::Confirmed { link: id });
                    }
                }
                Held::Read { pin, token } => {
                    self.links[id].reads -= 1;
                    let has_arrived = self.has_arrived(id);
                    self.rails[nic].pins.release(&mut self.adapter, pin);
                    if has_arrived {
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
                    let frame = Frame { link: id, len: buffer.size().min(from.len), buffer };
                    if self.has_arrived(id) {
                        let address = from.address;
                        self.events.push_back(Event::Fetched { token, address, frame });
                    } else {
                        self.rails[nic].send_buffers.give(frame.buffer);
                    }
                }
                Held::Probe { read } => {
                    self.links[id].reads -= usize::from(read);
                    self.links[id].pulse.probing = false;
                }
                Held::Bind { token } => self.events.push_back(Event::Bound { link: id, token }),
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

    /// A goodbye may still be in a completion queue, so those are emptied and dealt with first.
    pub(super) fn next_loss(&mut self) -> Option<Event> {
        let &(.., is_polled) = self.losses.first()?;
        if !is_polled {
            self.losses.iter_mut().for_each(|(.., is_polled)| *is_polled = true);
            self.drain_queues();
        }
        let (link, loss, _) =
            (self.taken == self.completions.len()).then(|| self.losses.remove(0))?;
        Some(Event::Lost { link, loss })
    }
}
