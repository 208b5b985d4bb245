//! The device on an RDMA adapter, real or simulated: queue accounts, bounce buffers and windows.

pub(crate) mod adapter;

mod bounce;
mod cache;
mod canary;
mod completions;
mod connections;
mod fence;
mod link;
mod liveness;
mod loopback;
mod mappings;
mod one_sided;
mod pins;
mod queues;
mod rail;
mod windows;
mod zero_copy;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use memmap2::MmapRaw;
use slotmap::{SecondaryMap, SlotMap};

pub(super) use self::adapter::NicId;
use self::adapter::{Adapter, Completion, Limits, POLL_BATCH, Verb};
pub(super) use self::bounce::Bounce;
use self::connections::Pending;
use self::link::{Held, Link};
use self::one_sided::Shared;
use self::rail::Rail;
use self::zero_copy::Exposed;
use super::{
    Bounced, Busy, Capabilities, Device, Door, Doors, Event, ExposureId, ExposureLimits,
    FRAME_SIZE, Frame, Greeting, Lane, LinkId, Loss, Remote, Share, ShareId,
};
use crate::address::Address;
use crate::counters::Counters;
use crate::error::DeviceError;
use crate::memory::{SharedMemory, Span};
use crate::message::Atomic;
use crate::route::Route;
use crate::settings::Settings;
use crate::time::Time;

/// Send buffers that only control frames may take.
const CONTROL_BUFFERS: usize = 2;

pub(crate) struct Rdma<A: Adapter> {
    adapter: A,
    settings: Settings,
    rails: Rails,
    /// Adapters that are open. One may still lack its rail, if memory was short.
    opened: Vec<(NicId, Limits)>,
    /// Links without a queue pair yet.
    pending: SecondaryMap<LinkId, Pending>,
    links: SecondaryMap<LinkId, Link>,
    exposed: SlotMap<ExposureId, Exposed>,
    shares: SlotMap<ShareId, Shared>,
    pools: Vec<Arc<MmapRaw>>,
    open_frame: Option<(NicId, Bounce)>,
    completions: Vec<Completion>,
    events: VecDeque<Event>,
    /// Failed links, to be reported once their frames have been.
    losses: Vec<(LinkId, Loss)>,
    next_look: Time,
    counters: Counters,
}

/// The rails by adapter. Each is opened when the first link needs it.
#[derive(Default)]
struct Rails(Vec<Option<Rail>>);

impl Rails {
    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Rail> {
        self.0.iter_mut().flatten()
    }
}

impl std::ops::Index<NicId> for Rails {
    type Output = Rail;

    #[inline(always)]
    fn index(&self, nic: NicId) -> &Rail {
        self.0[nic].as_ref().expect("a link's rail is open")
    }
}

impl std::ops::IndexMut<NicId> for Rails {
    #[inline(always)]
    fn index_mut(&mut self, nic: NicId) -> &mut Rail {
        self.0[nic].as_mut().expect("a link's rail is open")
    }
}

impl<A: Adapter> Rdma<A> {
    /// Listens, and returns the device and where peers can reach it.
    pub fn open(
        mut adapter: A,
        listen: SocketAddr,
        settings: &Settings,
    ) -> Result<(Self, Vec<SocketAddr>), DeviceError> {
        let sockets = adapter.listen(listen)?;
        let nics = adapter.nics();
        let mut device = Self {
            adapter,
            settings: settings.clone(),
            rails: Rails::default(),
            opened: Vec::new(),
            pending: SecondaryMap::new(),
            links: SecondaryMap::new(),
            exposed: SlotMap::with_key(),
            shares: SlotMap::with_key(),
            pools: Vec::new(),
            open_frame: None,
            completions: Vec::with_capacity(POLL_BATCH),
            events: VecDeque::with_capacity(4 * POLL_BATCH),
            losses: Vec::new(),
            next_look: Time::default(),
            counters: Counters::default(),
        };
        // With no choice to make, a limit or a bad setting shows now and not at the first message.
        if let [only] = nics[..] {
            device.open_rail(only)?;
        }
        Ok((device, sockets))
    }

    pub fn adapter(&self) -> &A {
        &self.adapter
    }

    /// Deregisters the pools that nobody else holds.
    fn drop_unused_pools(&mut self) {
        let holders = 1 + self.rails.iter_mut().count();
        for memory in self.pools.extract_if(.., |memory| Arc::strong_count(memory) <= holders) {
            self.rails
                .iter_mut()
                .for_each(|rail| rail.pins.remove_pool(&mut self.adapter, &memory));
        }
    }

    #[cold]
    fn on_post_failure(&mut self, id: LinkId, errno: nix::errno::Errno) {
        self.lose(id, Loss::Local(DeviceError::system("post work to a queue pair", errno)));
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

    #[inline(always)]
    fn abandon_frame(&mut self) {
        if let Some((nic, buffer)) = self.open_frame.take() {
            self.rails[nic].send_buffers.give(buffer);
        }
    }
}

impl<A: Adapter> Device for Rdma<A> {
    fn now(&self) -> Time {
        self.adapter.now()
    }

    fn route(&self, link: LinkId) -> Option<Route> {
        let link = self.links.get(link)?;
        let rail = &self.rails[link.nic];
        Some(Route {
            transport: "verbs",
            device: rail.limits.name.clone(),
            exposure: Some(rail.windows.exposure()),
            inline_size: link.inline_size,
            reads_in_flight: link.max_reads,
        })
    }

    fn add_counters(&self, to: &mut Counters) {
        to.add(&self.counters);
        for rail in self.rails.0.iter().flatten() {
            rail.pins.add_counters(to);
        }
    }

    fn doors(&self, to: &Address) -> Result<Doors, Loss> {
        // An endpoint that has only shared memory gives a loopback address.
        let listens = |socket: &&SocketAddr| to.local().is_none() || !socket.ip().is_loopback();
        let doors: Doors = to.sockets().iter().filter(listens).copied().map(Door::Verbs).collect();
        if doors.is_empty() { Err(Loss::NoPath) } else { Ok(doors) }
    }

    fn connect(&mut self, to: Door, greeting: &Greeting) -> Result<LinkId, Loss> {
        let link = self.adapter.resolve(to.socket())?;
        self.pending.insert(link, Pending::Resolving(*greeting));
        Ok(link)
    }

    fn accept(&mut self, link: LinkId, greeting: &Greeting) -> Result<(), Loss> {
        self.accept_request(link, greeting)
    }

    fn deny(&mut self, link: LinkId, greeting: &Greeting) {
        self.adapter.reject(link, greeting);
        self.close_link(link);
    }

    fn close(&mut self, link: LinkId) {
        self.close_link(link);
    }

    #[inline(always)]
    fn open_frame(&mut self, link: LinkId, lane: Lane) -> Result<(), Busy> {
        self.abandon_frame();
        let link = &mut self.links[link];
        if !link.admits(lane, 1) {
            return Err(Busy::Link);
        }
        let buffers = &mut self.rails[link.nic].send_buffers;
        if lane == Lane::Data && buffers.available() <= CONTROL_BUFFERS {
            return Err(Busy::Shared);
        }
        self.open_frame = Some((link.nic, buffers.take().ok_or(Busy::Shared)?));
        Ok(())
    }

    #[inline(always)]
    fn frame(&mut self) -> &mut [u8] {
        let (_, buffer) = self.open_frame.as_ref().expect("a frame is open");
        // SAFETY: the buffer is ours alone until it is sent, which takes another borrow of `self`.
        unsafe { std::slice::from_raw_parts_mut(buffer.start(), FRAME_SIZE) }
    }

    #[inline(always)]
    fn send_frame(&mut self, link: LinkId, len: usize, confirm: bool) {
        let (_, buffer) = self.open_frame.take().expect("a frame is open");
        let link = &mut self.links[link];
        let inline = len <= link.inline_size;
        let verb = Verb::Send { from: buffer.segment(len), inline };
        if inline {
            self.counters.inline_frames += 1;
            link.inlined.push(buffer);
            link.stage(verb, Held::Frame { buffer: None, confirm });
        } else {
            link.stage(verb, Held::Frame { buffer: Some(buffer), confirm });
        }
    }

    #[inline]
    fn flush(&mut self, id: LinkId) {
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
                // SAFETY: the link's slots hold each bounce buffer until its work completes, and
                // the contract of `Device` keeps an operation's memory for as long.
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
    fn send_at_once(&mut self, id: LinkId, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let link = &mut self.links[id];
        // An inline frame is copied during the post, so it can borrow a buffer that stays free.
        let free = (len <= link.inline_size && link.is_flushed())
            .then(|| self.rails[link.nic].send_buffers.next())
            .flatten();
        let Some(buffer) = free else {
            let Some(frame) = self.open_data_frame(id) else { return false };
            fill(&mut frame[..len]);
            self.send_and_flush(id, len);
            return true;
        };
        if !link.admits(Lane::Data, 1) {
            return false;
        }
        // SAFETY: nobody has the buffer, and nobody can take it while `self` is borrowed.
        fill(&mut unsafe { std::slice::from_raw_parts_mut(buffer.start(), FRAME_SIZE) }[..len]);
        let work = link.account(Verb::Send { from: buffer.segment(len), inline: true });
        self.counters.inline_frames += 1;
        self.counters.doorbells += 1;
        self.counters.work_requests += 1;
        self.counters.signalled_requests += u64::from(work.signalled);
        // SAFETY: the work names no memory once this returns.
        if let Err(errno) = unsafe { self.adapter.post(id, &[work]) } {
            self.on_post_failure(id, errno);
        }
        true
    }

    fn add_receives(&mut self, link: LinkId, count: u16) -> u16 {
        (0..count).take_while(|_| self.add_receive(link)).count() as u16
    }

    #[inline(always)]
    fn repost(&mut self, link: LinkId, frame: Frame) -> bool {
        let (link, mut buffer) = (&mut self.links[link], frame.buffer);
        if buffer.spare
            && let Some(own) = link.resting.pop()
        {
            self.rails[frame.nic].give_receive_buffer(std::mem::replace(&mut buffer, own));
        }
        link.stage_receive(buffer);
        true
    }

    fn retire(&mut self, link: LinkId, frame: Frame) {
        let rail = &mut self.rails[frame.nic];
        let Some(link) = self.links.get_mut(link) else {
            return rail.give_receive_buffer(frame.buffer);
        };
        link.window -= 1;
        link.reserved -= 1;
        rail.queues.release(link.queue, 1);
        if frame.buffer.spare {
            rail.give_receive_buffer(frame.buffer)
        } else {
            link.resting.push(frame.buffer)
        }
    }

    fn rail(&self, link: LinkId) -> u8 {
        match (self.links.get(link), self.pending.get(link)) {
            (Some(&Link { nic, .. }), _) | (_, Some(&Pending::Requested { nic, .. })) => nic as u8,
            _ => 0,
        }
    }

    fn capabilities(&self, link: LinkId) -> Capabilities {
        let link = &self.links[link];
        let (rail, reads) = (&self.rails[link.nic], link.max_reads > 0);
        Capabilities {
            readable: true,
            limits: Some(ExposureLimits {
                windows: rail.windows.limit,
                pinned_bytes: rail.pins.budget,
            }),
            one_sided: true,
            fetches: reads && !rail.limits.read_needs_remote_write,
            atomics: reads && rail.limits.atomics,
            confirms_writes: rail.limits.write_completion_means_placed,
        }
    }

    fn expose(&mut self, link: LinkId, span: Span) -> Result<(ExposureId, Remote), Busy> {
        self.start_exposure(link, span)
    }

    fn revoke(&mut self, link: LinkId, exposure: ExposureId, token: u64) {
        self.start_revocation(link, exposure, token);
    }

    fn read(&mut self, link: LinkId, into: Span, from: Remote, token: u64) -> Result<usize, Busy> {
        self.start_read(link, into, from, token)
    }

    fn write(&mut self, link: LinkId, from: Span, to: Remote, token: u64) -> Result<usize, Busy> {
        self.start_write(link, from, to, token)
    }

    fn bounce(
        &mut self,
        link: LinkId,
        work: Bounced,
        remote: Remote,
        token: u64,
    ) -> Result<(), Busy> {
        self.start_bounced(link, work, remote, token)
    }

    fn release(&mut self, frame: Frame) {
        self.rails[frame.nic].send_buffers.give(frame.buffer);
    }

    fn share(&mut self, memory: &SharedMemory) -> Result<Share, DeviceError> {
        self.start_sharing(memory)
    }

    fn unshare(&mut self, share: ShareId) {
        self.stop_sharing(share);
    }

    fn own_atomic(&mut self, word: Remote, atomic: Atomic) -> Result<u64, DeviceError> {
        self.loopback_atomic(word, atomic)
    }

    fn keep_registered(&mut self, memory: Arc<MmapRaw>) -> Result<(), DeviceError> {
        self.drop_unused_pools();
        let outcome = self
            .rails
            .iter_mut()
            .try_for_each(|rail| rail.pins.add_pool(&mut self.adapter, &memory));
        match outcome {
            Ok(()) => self.pools.push(memory),
            Err(_) => self
                .rails
                .iter_mut()
                .for_each(|rail| rail.pins.remove_pool(&mut self.adapter, &memory)),
        }
        outcome
    }

    #[inline(always)]
    fn poll(&mut self) -> bool {
        let found = self.poll_batch();
        if !self.losses.is_empty() {
            self.report_losses();
        }
        found || !self.events.is_empty()
    }

    fn service(&mut self) {
        while let Some(event) = self.adapter.next_event() {
            self.on_cm_event(event);
        }
        self.check_pulses();
        if !self.losses.is_empty() {
            self.report_losses();
        }
        self.drop_unused_pools();
        self.rails.iter_mut().for_each(|rail| rail.tidy(&mut self.adapter));
    }

    #[inline(always)]
    fn next_frame(&mut self) -> Option<(LinkId, Frame)> {
        matches!(self.events.front()?, Event::Frame { .. }).then_some(())?;
        let Event::Frame { link, frame } = self.events.pop_front()? else { return None };
        Some((link, frame))
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn arm(&mut self) {
        self.rails.iter_mut().for_each(|rail| rail.queues.arm(&mut self.adapter));
    }

    #[cfg(feature = "__testing")]
    fn audit(&mut self, span: Span, borrowed: bool) {
        self.adapter.audit(span, borrowed);
    }
}

impl<A: Adapter> Drop for Rdma<A> {
    fn drop(&mut self) {
        let links: Vec<LinkId> = self.links.keys().chain(self.pending.keys()).collect();
        links.into_iter().for_each(|link| self.close_link(link));
        self.shares
            .keys()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|share| self.stop_sharing(share));
        for rail in self.rails.0.drain(..).flatten() {
            rail.destroy(&mut self.adapter);
        }
    }
}
