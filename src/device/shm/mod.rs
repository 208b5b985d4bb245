//! The device for peers on this host: frames go through shared rings, and large messages are
//! copied once by the kernel. No peer writes another's ordinary memory.

mod bell;
mod connections;
#[cfg(any(test, feature = "__fuzzing"))]
pub(super) mod fuzzing;
mod host;
mod ring;
mod segment;
mod single_copy;
mod socket;
mod watch;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::ptr;
use std::time::Instant;

use memmap2::{MmapMut, MmapRaw};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::eventfd::EventFd;
use slotmap::{SecondaryMap, SlotMap};

use self::bell::Bell;
use self::connections::{ALARM, Channel, LISTENER};
use self::host::OwnAddresses;
use self::ring::{INLINE_SIZE, Inbound, MAX_WINDOW, Outbound};
use self::single_copy::Process;
use self::socket::Socket;
use super::{
    Busy, Capabilities, Device, Door, Doors, Event, ExposureId, FRAME_SIZE, Frame, Greeting, Lane,
    LinkId, Loss, Remote,
};
use crate::address::{Address, Local};
use crate::counters::Counters;
use crate::error::DeviceError;
use crate::memory::Span;
use crate::route::Route;
use crate::settings::{Settings, Transport};
use crate::sync;
use crate::time::Time;

pub(crate) struct Shm {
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
    links: SecondaryMap<LinkId, Link>,
    next_inspection: Time,

    /// The rings that a poll looks at, whose turn it is, and how many more frames that may give.
    listed: Vec<LinkId>,
    turn: usize,
    batch: u32,
    /// The stamp that the last poll saw, until its frame is taken.
    found: Option<(LinkId, u64)>,
    polls: u32,
    /// The count of polls when the last frame came.
    busy_poll: u32,
    /// Frames taken from all rings, now and at the last round of chores.
    frames: u32,
    frames_at_chores: u32,
    /// Links whose unread frames need the peer's processor.
    hurried: Vec<LinkId>,
    /// Bytes read since the last poll, and the links that were refused a read for that.
    bytes_read: usize,
    awaiting_room: Vec<LinkId>,
    /// How many more reads are kept short for the sake of small messages.
    short_reads: u32,

    /// The start of the open frame.
    open_frame: usize,
    /// Where each arriving frame is copied, and whether one is there now.
    landing: MmapRaw,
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
    /// Credits granted to the peer.
    window: u16,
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
            process,
            window: super::FIRST_RECEIVES,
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
        let landing = MmapMut::map_anon(FRAME_SIZE)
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
            links: SecondaryMap::new(),
            next_inspection: Time::default(),
            listed: Vec::new(),
            turn: 0,
            batch: 0,
            found: None,
            polls: 0,
            busy_poll: 0,
            frames: 0,
            frames_at_chores: 0,
            hurried: Vec::new(),
            bytes_read: 0,
            awaiting_room: Vec::new(),
            short_reads: 0,
            open_frame: 0,
            landing,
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

impl Device for Shm {
    fn now(&self) -> Time {
        Time::default() + self.started.elapsed()
    }

    fn route(&self, link: LinkId) -> Option<Route> {
        let link = self.links.get(link)?;
        Some(Route {
            transport: Transport::Shm,
            device: "shm".into(),
            exposure: None,
            inline_size: INLINE_SIZE,
            reads_in_flight: usize::from(link.inbound.reads() && link.process.is_readable()),
        })
    }

    fn rail(&self, _: LinkId) -> u8 {
        0
    }

    fn capabilities(&self, link: LinkId) -> Capabilities {
        Capabilities {
            readable: self.links[link].inbound.reads(),
            limits: None,
            one_sided: false,
            fetches: false,
            atomics: false,
            confirms_writes: true,
        }
    }

    fn add_counters(&self, to: &mut Counters) {
        to.add(&self.counters);
    }

    fn doors(&self, to: &Address) -> Result<Doors, Loss> {
        let sockets = to.sockets().iter();
        let door = match to.local() {
            Some(Local { domain, port }) => (domain == self.local.domain)
                .then(|| Door::Shm(SocketAddr::new(to.sockets()[0].ip(), port))),
            None => sockets.copied().find(|at| self.own_addresses.contains(at.ip())).map(Door::Shm),
        };
        door.map(|door| Doors::from_iter([door])).ok_or(Loss::NoPath)
    }

    fn connect(&mut self, to: Door, greeting: &Greeting) -> Result<LinkId, Loss> {
        self.dial(to.socket(), greeting)
    }

    fn accept(&mut self, link: LinkId, greeting: &Greeting) -> Result<(), Loss> {
        self.answer(link, greeting)
    }

    fn deny(&mut self, link: LinkId, greeting: &Greeting) {
        self.channels[link].socket.send_denial(greeting);
        self.close(link);
    }

    fn close(&mut self, link: LinkId) {
        self.open_frame = 0;
        self.release_link(link);
    }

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
        unsafe { std::slice::from_raw_parts_mut(start, FRAME_SIZE) }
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
        let link = &mut self.links[id];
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
        if self.links[id].hurried.replace(false).is_none() {
            self.hurried.push(id);
        }
        // Whoever sleeps on this endpoint will not poll, so the service must knock.
        self.sound_alarm();
    }

    fn add_receives(&mut self, link: LinkId, count: u16) -> u16 {
        let window = &mut self.links[link].window;
        let added = count.min(MAX_WINDOW - *window);
        *window += added;
        added
    }

    #[inline(always)]
    fn repost(&mut self, _: LinkId, _: Frame) -> bool {
        self.landing_lent = false;
        false
    }

    fn retire(&mut self, link: LinkId, _: Frame) {
        self.landing_lent = false;
        self.links.get_mut(link).into_iter().for_each(|link| link.window -= 1);
    }

    fn expose(&mut self, _: LinkId, span: Span) -> Result<(ExposureId, Remote), Busy> {
        Ok((ExposureId::default(), Remote { address: span.start as u64, len: span.len, key: 0 }))
    }

    fn revoke(&mut self, link: LinkId, _: ExposureId, token: u64) {
        self.raise(Event::Revoked { link, token });
    }

    fn read(&mut self, link: LinkId, into: Span, from: Remote, token: u64) -> Result<usize, Busy> {
        self.copy_from(link, into, from, token)
    }

    fn shorten_reads(&mut self) {
        self.short_reads = single_copy::SHORT_READS;
    }

    #[inline(always)]
    fn poll(&mut self) -> bool {
        self.start_pass();
        self.found = self.find_frame();
        self.found.is_some() || self.has_events()
    }

    fn service(&mut self) {
        self.read_sockets();
        self.inspect();
    }

    #[inline(always)]
    fn next_frame(&mut self) -> Option<(LinkId, Frame)> {
        if self.events.is_empty() { self.take_frame() } else { None }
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
