//! The device on an RDMA adapter, real or simulated: queue accounts, bounce buffers and windows.

mod address_space;
mod bounce;
mod cache;
mod canary;
mod completions;
mod connections;
mod fence;
mod frames;
mod link;
mod liveness;
mod loopback;
mod mappings;
mod one_sided;
mod pacing;
mod pins;
mod queues;
mod rail;
mod windows;
mod zero_copy;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use memmap2::MmapRaw;
use slotmap::{SecondaryMap, SlotMap};

pub(super) use self::bounce::Bounce;
use self::connections::Pending;
use self::link::Link;
#[cfg(feature = "__testing")]
pub(crate) use self::mappings::hooks;
use self::one_sided::Shared;
use self::rail::Rail;
use self::zero_copy::Exposed;
use super::adapter::{Completion, CqId, Driver, Limits, NicId, POLL_BATCH};
use super::{
    Bounced, Busy, Capabilities, Connect, Device, Event, ExposureId, ExposureLimits, Frame, Frames,
    Lane, LinkId, Loss, PrivateData, Remote, RemoteMemory, Share, ShareId, TransportAddress,
    TransportAddresses,
};
use crate::address::Address;
use crate::counters::Counters;
use crate::error::DeviceError;
use crate::memory::{Loan, SharedMemory};
use crate::message::Atomic;
use crate::route::Route;
use crate::settings::{Settings, Transport};
use crate::tables::Table;
use crate::time::Time;

pub(crate) struct Rdma {
    adapter: Driver,
    settings: Settings,
    rails: Rails,
    /// Adapters that are open. One may still lack its rail, if memory was short.
    opened: Vec<(NicId, Limits)>,
    /// Links without a queue pair yet.
    pending: SecondaryMap<LinkId, Pending>,
    links: Table<LinkId, Link>,
    exposed: SlotMap<ExposureId, Exposed>,
    shares: SlotMap<ShareId, Shared>,
    pools: Vec<Arc<MmapRaw>>,
    open_frame: Option<Bounce>,
    inline_frame: [u8; super::FRAME_SIZE],
    /// The completion queues of all rails, what has been polled from them, and how much of that is dealt with.
    cqs: Vec<CqId>,
    completions: Vec<Completion>,
    taken: usize,
    events: VecDeque<Event>,
    /// Failed links, to be reported once their frames have been, and whether those are all polled.
    losses: Vec<(LinkId, Loss, bool)>,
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

impl Rdma {
    /// Listens, and returns the device and where peers can reach it.
    pub fn open(
        mut adapter: Driver,
        listen: SocketAddr,
        settings: &Settings,
    ) -> Result<(Self, Vec<SocketAddr>), DeviceError> {
        // A rail may be opened only by its first link, when peers already have our address.
        let needed = Rail::least_pinned(settings);
        if let Some(limit) = adapter.locked_memory_limit().filter(|&limit| limit < needed) {
            return Err(DeviceError::LockedMemory { limit, needed });
        }
        let sockets = adapter.listen(listen)?;
        let nics = adapter.nics();
        let mut device = Self {
            adapter,
            settings: settings.clone(),
            rails: Rails::default(),
            opened: Vec::new(),
            pending: SecondaryMap::new(),
            links: Table::default(),
            exposed: SlotMap::with_key(),
            shares: SlotMap::with_key(),
            pools: Vec::new(),
            open_frame: None,
            inline_frame: [0; _],
            completions: Vec::with_capacity(POLL_BATCH),
            cqs: Vec::new(),
            taken: 0,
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

    pub fn wake_fd(&self) -> Option<Result<OwnedFd, DeviceError>> {
        self.adapter.wake_fd()
    }

    /// Deregisters the pools that nobody else holds.
    fn drop_unused_pools(&mut self) {
        let mut index = 0;
        while let Some(memory) = self.pools.get(index) {
            let holders = 1 + self.rails.iter_mut().filter(|it| it.pins.has_pool(memory)).count();
            if Arc::strong_count(memory) > holders {
                index += 1;
                continue;
            }
            let memory = self.pools.remove(index);
            self.rails
                .iter_mut()
                .for_each(|rail| rail.pins.remove_pool(&mut self.adapter, &memory));
        }
    }
}

impl Connect for Rdma {
    fn addresses(&self, to: &Address) -> Result<TransportAddresses, Loss> {
        // An endpoint that has only shared memory gives a loopback address.
        let listens = |socket: &&SocketAddr| to.local().is_none() || !socket.ip().is_loopback();
        let addresses: TransportAddresses =
            to.sockets().iter().filter(listens).copied().map(TransportAddress::Verbs).collect();
        if addresses.is_empty() { Err(Loss::NoPath) } else { Ok(addresses) }
    }

    fn connect(
        &mut self,
        to: TransportAddress,
        private_data: &PrivateData,
    ) -> Result<LinkId, Loss> {
        let link = self.adapter.resolve(to.socket())?;
        self.pending.insert(link, Pending::Resolving(*private_data));
        Ok(link)
    }

    fn accept(&mut self, link: LinkId, private_data: &PrivateData) -> Result<(), Loss> {
        self.accept_request(link, private_data)
    }

    fn deny(&mut self, link: LinkId, private_data: &PrivateData) {
        self.adapter.reject(link, private_data);
        self.close_link(link);
    }

    fn close(&mut self, link: LinkId) {
        self.close_link(link);
    }

    fn route(&self, link: LinkId) -> Option<Route> {
        let link = self.links.get(link)?;
        let rail = &self.rails[link.nic];
        Some(Route {
            transport: Transport::Verbs,
            device: rail.limits.name.clone(),
            exposure: Some(rail.windows.exposure()),
            inline_size: link.inline_size,
            reads_in_flight: link.max_reads,
        })
    }

    fn capabilities(&self, link: LinkId) -> Capabilities {
        let link = &self.links[link];
        let (rail, reads) = (&self.rails[link.nic], link.max_reads > 0);
        Capabilities {
            rail: link.nic as u8,
            free_credits: 0,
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
}

impl Frames for Rdma {
    #[inline(always)]
    fn open_frame(&mut self, link: LinkId, lane: Lane) -> Result<(), Busy> {
        self.take_send_buffer(link, lane)
    }

    #[inline(always)]
    fn frame(&mut self) -> &mut [u8] {
        self.open_bytes()
    }

    #[inline(always)]
    fn send_frame(&mut self, link: LinkId, len: usize, confirm: bool) {
        self.stage_frame(link, len, confirm)
    }

    #[inline(always)]
    fn flush(&mut self, id: LinkId) {
        self.post_staged(id)
    }

    #[inline(always)]
    fn send_at_once(&mut self, id: LinkId, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.post_frame(id, len, fill)
    }

    fn add_receives(&mut self, link: LinkId, count: u16) -> u16 {
        (0..count).take_while(|_| self.add_receive(link)).count() as u16
    }

    #[inline(always)]
    fn repost(&mut self, frame: Frame) {
        self.post_again(frame)
    }

    fn retire(&mut self, frame: Frame) {
        self.retire_frame(frame)
    }
}

impl RemoteMemory for Rdma {
    fn expose(&mut self, link: LinkId, memory: Loan) -> Result<(ExposureId, Remote), Busy> {
        self.start_exposure(link, memory)
    }

    fn revoke(&mut self, link: LinkId, exposure: ExposureId, token: u64) {
        self.start_revocation(link, exposure, token);
    }

    /// A read holds up no poll. Each link paces its own.
    fn read(
        &mut self,
        link: LinkId,
        into: Loan,
        from: Remote,
        token: u64,
        _: bool,
    ) -> Result<usize, Busy> {
        self.start_read(link, into, from, token)
    }

    fn write(&mut self, link: LinkId, from: Loan, to: Remote, token: u64) -> Result<usize, Busy> {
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
        self.rails[frame.buffer.nic()].send_buffers.give(frame.buffer);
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
}

impl Device for Rdma {
    fn now(&self) -> Time {
        self.adapter.now()
    }

    fn add_counters(&self, to: &mut Counters) {
        to.add(&self.counters);
        for rail in self.rails.0.iter().flatten() {
            rail.pins.add_counters(to);
        }
    }

    #[inline(always)]
    fn poll(&mut self) -> bool {
        self.poll_queues();
        self.has_events()
    }

    fn service(&mut self) {
        self.release_drained_entries();
        while let Some(event) = self.adapter.next_event() {
            self.on_cm_event(event);
        }
        self.check_pulses();
        self.drop_unused_pools();
        self.rails.iter_mut().for_each(|rail| rail.tidy(&mut self.adapter));
    }

    #[inline(always)]
    fn next_frame(&mut self) -> Option<Frame> {
        self.take_frame()
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        self.completions.len() | self.events.len() | self.losses.len() != 0
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front().or_else(|| self.next_loss())
    }

    fn arm(&mut self) {
        self.rails.iter_mut().for_each(|rail| rail.queues.arm(&mut self.adapter));
    }
}

impl Rdma {
    pub fn keep_registered(&mut self, memory: Arc<MmapRaw>) -> Result<(), DeviceError> {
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
}

impl Drop for Rdma {
    fn drop(&mut self) {
        self.abandon_frame();
        let links: Vec<LinkId> = self.links.keys().into_iter().chain(self.pending.keys()).collect();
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
