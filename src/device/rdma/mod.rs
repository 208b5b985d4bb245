//! The device on an RDMA adapter, real or simulated: queue accounts, bounce buffers and windows.

mod address_space;
mod bounce;
mod cache;
mod canary;
mod choice;
mod completions;
mod connections;
mod fence;
mod frames;
mod grants;
mod guards;
mod kept;
mod link;
mod liveness;
mod loopback;
mod mappings;
mod nudge;
mod one_sided;
mod pacing;
mod pins;
mod ports;
mod queues;
mod rail;
mod ration;
mod tuning;
mod windows;
mod zero_copy;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use slotmap::{SecondaryMap, SlotMap};

pub(super) use self::bounce::Bounce;
use self::choice::Choice;
use self::connections::Pending;
use self::link::{Held, Link};
#[cfg(feature = "__testing")]
pub(crate) use self::mappings::hooks;
use self::one_sided::Shared;
use self::ports::Spread;
use self::rail::Rail;
use self::zero_copy::Exposed;
use super::adapter::{Completion, CqId, Driver, Limits, NicId, POLL_BATCH, Verb, Wake};
use super::lease::Lease;
use super::{
    Bounced, Busy, Capabilities, Connect, Device, Event, ExposureId, ExposureLimits, Frame, Frames,
    Lane, LinkId, Loss, Port, PrivateData, Remains, Remote, RemoteMemory, Share, ShareId,
    TransportAddress, TransportAddresses,
};
use crate::address::{Address, Socket};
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
    choice: Choice,
    spread: Spread,
    rails: Rails,
    /// Adapters that are open. One may still lack its rail, if memory was short.
    opened: Vec<(NicId, Limits)>,
    /// Links without a queue pair yet.
    pending: SecondaryMap<LinkId, Pending>,
    /// Boxed, or each field on the short path would cost an index.
    links: Table<LinkId, Box<Link>>,
    exposed: SlotMap<ExposureId, Exposed>,
    shares: SlotMap<ShareId, Shared>,
    leases: Vec<Arc<Lease>>,
    open_frame: Option<Bounce>,
    /// The completion queues of all rails, what has been polled from them, and how much of that is dealt with.
    cqs: Vec<CqId>,
    completions: Vec<Completion>,
    taken: usize,
    events: VecDeque<Event>,
    /// Failed links, to be reported once their frames have been, and whether those are all polled.
    losses: Vec<(LinkId, Loss, bool)>,
    next_look: Time,
    nudges: Vec<(Time, LinkId)>,
    counters: Counters,
    /// Inline frames that had a doorbell to themselves. Three counters follow from this.
    lone_frames: u64,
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
    /// Fits the defaults to the adapters, listens, and returns the device and where peers can reach it.
    pub fn open(
        mut adapter: Driver,
        listen: SocketAddr,
        settings: &mut Settings,
    ) -> Result<(Self, Vec<Socket>), DeviceError> {
        tuning::follow_rate(&adapter, settings);
        // A rail may be opened only by its first link, when peers already have our address.
        let needed = Rail::least_pinned(settings);
        if let Some(limit) = adapter.locked_memory_limit().filter(|&limit| limit < needed) {
            return Err(DeviceError::LockedMemory { limit, needed });
        }
        let choice = Choice::new(&mut adapter);
        let sockets = choice.listen(&mut adapter, listen)?;
        let nics = adapter.nics();
        let port = sockets.first().map_or(0, |socket| socket.address.port());
        let spread = Spread::new(&adapter, listen, port, settings);
        let mut device = Self {
            adapter,
            settings: settings.clone(),
            choice,
            spread,
            rails: Rails::default(),
            opened: Vec::new(),
            pending: SecondaryMap::new(),
            links: Table::default(),
            exposed: SlotMap::with_key(),
            shares: SlotMap::with_key(),
            leases: Vec::new(),
            open_frame: None,
            completions: Vec::with_capacity(POLL_BATCH),
            cqs: Vec::new(),
            taken: 0,
            events: VecDeque::with_capacity(4 * POLL_BATCH),
            losses: Vec::new(),
            nudges: Vec::new(),
            next_look: Time::default(),
            counters: Counters::default(),
            lone_frames: 0,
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

    pub fn keep_registered(&mut self, lease: &Arc<Lease>) -> Result<(), DeviceError> {
        self.drop_ended_leases();
        let outcome = self
            .rails
            .iter_mut()
            .try_for_each(|rail| rail.pins.add_lease(&mut self.adapter, lease));
        match outcome {
            Ok(()) => self.leases.push(lease.clone()),
            Err(_) => self
                .rails
                .iter_mut()
                .for_each(|rail| rail.pins.remove_lease(&mut self.adapter, lease)),
        }
        outcome
    }

    /// Deregisters the memory that neither its owner nor a transfer holds.
    fn drop_ended_leases(&mut self) {
        self.leases.retain(|lease| {
            let ours = 1 + self.rails.iter_mut().filter(|it| it.pins.has_lease(lease)).count();
            let is_held = Arc::strong_count(lease) > ours;
            if !is_held {
                self.rails
                    .iter_mut()
                    .for_each(|rail| rail.pins.remove_lease(&mut self.adapter, lease));
            }
            is_held
        });
    }
}

impl Connect for Rdma {
    fn addresses(&self, to: &Address) -> Result<TransportAddresses, Loss> {
        let addresses = self.choice.ways(&self.adapter, to);
        if addresses.is_empty() { Err(Loss::NoPath) } else { Ok(addresses) }
    }

    fn connect(
        &mut self,
        to: TransportAddress,
        private_data: &PrivateData,
    ) -> Result<LinkId, Loss> {
        let link = match to {
            TransportAddress::VerbsFrom(to, from) => self.adapter.resolve(to, Some(from)),
            _ => self.adapter.resolve(to.socket(), None),
        }?;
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

    fn remains(&self, link: LinkId) -> Option<Remains> {
        self.links.get(link)?;
        Some(Remains { silence: self.silence(link), peer_ip: self.adapter.peer_ip(link) })
    }

    fn unacknowledged(&self, link: LinkId) -> Vec<Vec<u8>> {
        self.links[link].kept.unacknowledged()
    }

    fn route(&self, link: LinkId) -> Option<Route> {
        let link = self.links.get(link)?;
        let rail = &self.rails[link.nic];
        Some(Route {
            transport: Transport::Verbs,
            device: rail.limits.name.clone(),
            exposure: Some(rail.windows.exposure()),
            eager_limit: rail.eager_limit,
            inline_size: link.inline_size,
            reads_in_flight: link.max_reads,
        })
    }

    fn least_eager_limit(&self, link: LinkId) -> usize {
        self.rails[self.links[link].nic].eager_limit
    }

    fn most_side_links(&self) -> usize {
        self.spread.side_links
    }

    fn ports(&self) -> Vec<Port> {
        self.list_ports()
    }

    fn way_to(
        &self,
        to: SocketAddr,
        may_use: &dyn Fn(u8) -> bool,
    ) -> Option<(TransportAddress, u8)> {
        self.find_way(to, may_use)
    }

    fn take_pulse(&mut self, link: LinkId) -> bool {
        self.was_heard(link)
    }

    fn capabilities(&self, link: LinkId) -> Capabilities {
        let link = &self.links[link];
        let (rail, reads) = (&self.rails[link.nic], link.max_reads > 0);
        Capabilities {
            rail: link.nic as u8,
            frame_size: rail.frame_size,
            free_credits: 0,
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

    fn hurry(&mut self, link: LinkId) {
        if let Some(work) = self.links[link].staged.last_mut()
            && let Verb::Send { from, inline } = work.verb
        {
            work.verb = Verb::SolicitedSend { from, inline };
        }
    }

    fn add_receives(&mut self, link: LinkId, count: u16) -> u16 {
        (0..count).take_while(|_| self.add_receive(link)).count() as u16
    }

    #[inline(always)]
    fn repost(&mut self, frame: Frame, acknowledged: u16) {
        self.post_again(frame, acknowledged)
    }

    fn retire(&mut self, frame: Frame, acknowledged: u16) {
        self.retire_frame(frame, acknowledged)
    }
}

impl RemoteMemory for Rdma {
    fn expose(&mut self, link: LinkId, memory: Loan) -> Result<(ExposureId, Remote), Busy> {
        self.start_exposure(link, memory)
    }

    fn confirm_bind(&mut self, link: LinkId, token: u64) -> bool {
        self.links[link].hand_to_bind(Held::Bind { token })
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

    fn share(&mut self, memory: &SharedMemory, is_grant: bool) -> Result<Share, DeviceError> {
        self.start_sharing(memory, is_grant)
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
        for counter in [&mut to.inline_frames, &mut to.doorbells, &mut to.work_requests] {
            *counter += self.lone_frames;
        }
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
        self.send_due_nudges();
        self.drop_ended_leases();
        for nic in 0..self.rails.0.len() {
            if let Some(rail) = &mut self.rails.0[nic] {
                rail.tidy(&mut self.adapter);
                self.reclaim_send_buffers(nic, 0);
            }
        }
    }

    #[inline(always)]
    fn each_frame<O>(
        owner: &mut O,
        device: impl Fn(&mut O) -> &mut Self,
        mut take: impl FnMut(&mut O, Frame),
    ) {
        while let Some(frame) = device(owner).take_frame() {
            take(owner, frame);
        }
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        self.completions.len() | self.events.len() | self.losses.len() != 0
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front().or_else(|| self.next_loss())
    }

    fn arm(&mut self) {
        self.cqs.iter().for_each(|&cq| _ = self.adapter.arm(cq, Wake::Any));
    }

    fn arm_for_hurried(&mut self) -> bool {
        self.cqs.iter().fold(false, |any, &cq| self.adapter.arm(cq, Wake::Solicited) | any)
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
