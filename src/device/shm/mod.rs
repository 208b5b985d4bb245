//! The device for peers on this host: frames go through shared rings, and large messages are
//! read by the kernel, or piped by their sender. No peer writes another's ordinary memory, but
//! each maps the regions that the other has allocated.

mod bell;
mod connections;
mod contest;
mod host;
mod pipe;
mod reads;
mod region_file;
mod ring;
mod segment;
mod single_copy;
mod socket;
mod visitor;
mod watch;

/// What the kit's harness needs to play a local peer.
#[cfg(feature = "__testing")]
pub mod internals {
    pub use super::Shm;
    pub use super::bell::Bell;
    pub use super::ring::{Inbound, Outbound};
    pub use super::socket::{Offer, Socket};
}

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::ptr;
use std::time::Instant;

use memmap2::{MmapMut, MmapRaw};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::eventfd::EventFd;
use slab::Slab;
use slotmap::{Key, KeyData, SlotMap};

use self::bell::Bell;
use self::connections::{ALARM, Channel, LISTENER};
use self::contest::Contests;
use self::host::OwnAddresses;
use self::reads::{Read, Reads};
pub(crate) use self::region_file::{RegionFile, Rights};
use self::ring::{FULL, INLINE_SIZE, Inbound, MAX_LIMIT, NextCell, Outbound};
use self::single_copy::Process;
use self::socket::Socket;
use self::visitor::Visitor;
use super::{
    Busy, Capabilities, Connect, Device, Event, ExposureId, Frame, Frames, LOCAL_FRAME_SIZE, Lane,
    LinkId, Loss, PrivateData, Remote, RemoteMemory, TransportAddress, TransportAddresses, Visit,
};
use crate::address::{Address, Local};
use crate::counters::Counters;
use crate::error::{AccessError, DeviceError};
use crate::key::RemoteKey;
use crate::memory::{Loan, Span, View};
use crate::route::Route;
use crate::settings::{Settings, Transport};
use crate::sync;
use crate::tables::Table;
use crate::time::Time;

pub struct Shm {
    started: Instant,
    local: Local,
    socket: SocketAddr,
    own_addresses: OwnAddresses,
    single_copy: bool,

    listener: Socket,
    /// Readable when a socket or the alarm is.
    epoll: Epoll,
    alarm: EventFd,
    bell: Bell,
    bell_file: OwnedFd,
    channels: SlotMap<LinkId, Channel>,
    /// The channels by their number on our bell.
    numbered: Vec<LinkId>,
    /// Those whose rings are mapped.
    links: Table<LinkId, Box<Link>>,
    /// Memory that a peer may read, by its key.
    exposed: Slab<(LinkId, Loan)>,
    next_inspection: Time,

    /// The rings that a poll looks at, whose turn it is, and how many more frames that may give.
    /// A link leaves the list as its ring is unmapped.
    listed: Vec<(LinkId, NextCell)>,
    turn: usize,
    batch: u32,
    polls: u64,
    /// The polls at which there is next something unusual to do, and at which the next round of chores is due.
    next_attention: u64,
    next_chores: u64,
    /// The count of polls when the last frame came.
    busy_poll: u64,
    /// Frames taken from all rings, now and at the last round of chores.
    frames: u32,
    frames_at_chores: u32,
    /// Links whose unread frames need the peer's processor.
    hurried: Vec<LinkId>,
    reads: Reads,

    /// The start of the open frame.
    open_frame: usize,
    /// Where each arriving frame is copied, and whether one is there now.
    landing: ManuallyDrop<MmapRaw>,
    landing_lent: bool,
    events: VecDeque<Event>,
    counters: Counters,
}

struct Link {
    outbound: Outbound,
    inbound: Inbound,
    /// The peer's bell, and our number on it.
    bell: Bell,
    number: usize,
    process: Process,
    visitor: Visitor,
    /// Our read of its memory, and how many there have been.
    read: Option<Read>,
    requests: u32,
    contests: Contests,
    /// Credits granted to the peer.
    credit_limit: u16,
    lost: bool,
    unannounced: bool,
    /// Whether we have sent a lone message since the last frame came.
    has_asked: bool,
    listed: bool,
    watching: bool,
    /// The device's count of frames when the last one came.
    last_frame: u32,
    /// Set while it is among the hurried: whether a round of chores has seen it there.
    hurried: Option<bool>,
}

impl Link {
    fn new(
        outbound: Outbound,
        inbound: Inbound,
        bell: Bell,
        number: usize,
        process: Process,
    ) -> Self {
        Self {
            outbound,
            inbound,
            bell,
            number,
            visitor: Visitor::new(process.pid()),
            process,
            read: None,
            requests: 0,
            contests: Contests::default(),
            credit_limit: super::FIRST_RECEIVES,
            lost: false,
            unannounced: false,
            has_asked: false,
            listed: false,
            watching: false,
            last_frame: 0,
            hurried: None,
        }
    }
}

impl Shm {
    /// Listens at `listen`. If that has no port, it takes `preferred_port` or any that is free.
    pub fn open(
        listen: SocketAddr,
        preferred_port: Option<u16>,
        settings: &Settings,
    ) -> Result<Self, DeviceError> {
        let own_addresses = OwnAddresses::list();
        if !own_addresses.contains(listen.ip()) {
            return Err(DeviceError::ForeignAddress(listen));
        }
        let (listener, port) = host::listen(listen, preferred_port)?;
        let ip =
            if listen.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { listen.ip() };

        let failed = |errno| DeviceError::system("watch for local peers", errno);
        let (epoll, alarm) = (sync::epoll()?, sync::event_fd()?);
        let edge = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        epoll.add(&listener, EpollEvent::new(edge, LISTENER)).map_err(failed)?;
        epoll.add(&alarm, EpollEvent::new(EpollFlags::EPOLLIN, ALARM)).map_err(failed)?;
        let (bell, bell_file) = Bell::create()?;
        let landing = MmapMut::map_anon(LOCAL_FRAME_SIZE)
            .map(MmapRaw::from)
            .map_err(|error| DeviceError::io("map a bounce buffer", &error))?;
        Ok(Self {
            started: Instant::now(),
            local: Local { domain: host::domain()?, port },
            socket: SocketAddr::new(ip, port),
            own_addresses,
            single_copy: settings.single_copy,
            listener,
            epoll,
            alarm,
            bell,
            bell_file,
            channels: SlotMap::with_key(),
            numbered: Vec::new(),
            links: Table::default(),
            exposed: Slab::new(),
            next_inspection: Time::default(),
            listed: Vec::new(),
            turn: 0,
            batch: 0,
            next_attention: 0,
            next_chores: 0,
            polls: 0,
            busy_poll: 0,
            frames: 0,
            frames_at_chores: 0,
            hurried: Vec::new(),
            reads: Reads::default(),
            open_frame: 0,
            landing: ManuallyDrop::new(landing),
            landing_lent: false,
            events: VecDeque::with_capacity(64),
            counters: Counters::default(),
        })
    }

    /// How peers on this host find the endpoint, and what stands for that among IP addresses.
    pub fn place(&self) -> (Local, SocketAddr) {
        (self.local, self.socket)
    }

    /// A descriptor that is readable when [`Device::service`] has something to consume.
    pub fn wake_fd(&self) -> Result<OwnedFd, DeviceError> {
        sync::wake_fd(&self.epoll)
    }
}

impl Connect for Shm {
    fn addresses(&self, to: &Address) -> Result<TransportAddresses, Loss> {
        let sockets = to.sockets().iter();
        let address = match to.local() {
            Some(Local { domain, port }) => (domain == self.local.domain)
                .then(|| TransportAddress::Shm(SocketAddr::new(to.sockets()[0].ip(), port))),
            None => sockets
                .copied()
                .find(|at| self.own_addresses.contains(at.ip()))
                .map(TransportAddress::Shm),
        };
        address.map(|address| TransportAddresses::from_iter([address])).ok_or(Loss::NoPath)
    }

    fn connect(
        &mut self,
        to: TransportAddress,
        private_data: &PrivateData,
    ) -> Result<LinkId, Loss> {
        self.dial(to.socket(), private_data)
    }

    fn accept(&mut self, link: LinkId, private_data: &PrivateData) -> Result<(), Loss> {
        self.answer(link, private_data)
    }

    fn deny(&mut self, link: LinkId, private_data: &PrivateData) {
        self.channels[link].socket.send_denial(private_data);
        self.close(link);
    }

    fn close(&mut self, link: LinkId) {
        self.open_frame = 0;
        self.release_link(link);
    }

    fn route(&self, link: LinkId) -> Option<Route> {
        let link = self.links.get(link)?;
        Some(Route {
            transport: Transport::Shm,
            device: "shm".into(),
            exposure: None,
            eager_limit: 0,
            inline_size: INLINE_SIZE,
            reads_in_flight: usize::from(link.inbound.reads() && link.process.is_readable()),
        })
    }

    /// What a peer offers is for verbs. The wire version fixes the segments' layout.
    fn agree_on_frame_size(&self, _: LinkId, _: usize) -> usize {
        FULL
    }

    fn capabilities(&self, _: LinkId) -> Capabilities {
        Capabilities {
            rail: 0,
            frame_size: FULL,
            free_credits: MAX_LIMIT,
            limits: None,
            one_sided: false,
            fetches: false,
            atomics: false,
            confirms_writes: true,
        }
    }
}

impl Frames for Shm {
    #[inline(always)]
    fn open_frame(&mut self, id: LinkId, _: Lane) -> Result<(), Busy> {
        let link = &mut self.links[id];
        if link.lost {
            return Err(Busy::Link);
        }
        let Ok(start) = link.outbound.open(&link.inbound) else {
            self.lose(id, Loss::Corrupt);
            return Err(Busy::Link);
        };
        self.open_frame = start.expose_provenance();
        Ok(())
    }

    #[inline(always)]
    fn frame(&mut self) -> &mut [u8] {
        assert!(self.open_frame != 0, "a frame is open");
        let start = ptr::with_exposed_provenance_mut(self.open_frame);
        // SAFETY: no other process can write our segment, and the peer reads this buffer only once
        // it is sent. That and closing the link take another borrow of `self`, and end the frame.
        unsafe { std::slice::from_raw_parts_mut(start, LOCAL_FRAME_SIZE) }
    }

    #[inline(always)]
    fn send_frame(&mut self, id: LinkId, len: usize, confirm: bool) {
        self.open_frame = 0;
        let link = &mut self.links[id];
        link.outbound.publish(len);
        link.unannounced = true;
        self.counters.shm_frames += 1;
        if confirm {
            // The peer has the segment mapped, so the frame outlives our end of the link.
            self.raise(Event::Confirmed { link: id });
        }
    }

    #[inline(always)]
    fn flush(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        if std::mem::take(&mut link.unannounced) {
            link.has_asked = false;
            let must_ring = link.must_ring();
            link.outbound.prepare_buffer(&link.inbound);
            if must_ring {
                self.ring_bell(id);
            }
        }
    }

    #[inline(always)]
    fn send_at_once(&mut self, id: LinkId, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.open_frame = 0;
        let link = &mut *self.links[id];
        if link.lost || link.outbound.send(len, &link.inbound, fill).is_err() {
            return false;
        }
        self.counters.shm_frames += 1;
        link.has_asked = true;
        if link.must_ring() {
            self.ring_bell(id);
        }
        true
    }

    fn hurry(&mut self, id: LinkId) {
        self.hurry_peer(id);
    }

    fn add_receives(&mut self, link: LinkId, count: u16) -> u16 {
        let limit = &mut self.links[link].credit_limit;
        let added = count.min(MAX_LIMIT - *limit);
        *limit += added;
        added
    }

    #[inline(always)]
    fn repost(&mut self, _: Frame, _: u16) {
        self.landing_lent = false;
    }

    fn retire(&mut self, frame: Frame, _: u16) {
        self.landing_lent = false;
        self.links.get_mut(frame.link).into_iter().for_each(|link| link.credit_limit -= 1);
    }
}

impl RemoteMemory for Shm {
    fn expose(&mut self, link: LinkId, memory: Loan) -> Result<(ExposureId, Remote), Busy> {
        let (Span { start, len }, key) =
            (memory.span(), self.exposed.insert((link, memory)) as u32);
        Ok((KeyData::from_ffi(key.into()).into(), Remote { address: start as u64, len, key }))
    }

    fn revoke(&mut self, link: LinkId, exposure: ExposureId, token: u64) {
        self.exposed.remove(exposure.data().as_ffi() as u32 as usize);
        self.raise(Event::Revoked { link, token });
    }

    fn read(
        &mut self,
        link: LinkId,
        into: Loan,
        from: Remote,
        token: u64,
        short: bool,
    ) -> Result<usize, Busy> {
        self.start_read(link, into, from, token, short)
    }

    #[inline(always)]
    fn visit<T>(
        &mut self,
        link: LinkId,
        key: &RemoteKey,
        visit: Visit,
        work: impl FnOnce(&View) -> Result<T, AccessError>,
    ) -> Option<Result<T, AccessError>> {
        let link =
            self.links.get_mut(link).filter(|it| !it.lost && it.inbound.generation() != 0)?;
        link.visitor.visit(key, visit, work)
    }
}

impl Device for Shm {
    fn now(&self) -> Time {
        Time::default() + self.started.elapsed()
    }

    fn add_counters(&self, to: &mut Counters) {
        to.add(&self.counters);
    }

    #[inline(always)]
    fn poll(&mut self) -> bool {
        self.start_pass()
    }

    fn service(&mut self) {
        self.read_sockets();
        self.inspect();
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
    fn shorten_batch(&mut self) {
        self.end_turn();
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn arm(&mut self) {
        self.prepare_to_sleep();
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        if !self.landing_lent {
            // SAFETY: it is dropped once, and no frame points into it.
            unsafe { ManuallyDrop::drop(&mut self.landing) }
        }
    }
}
