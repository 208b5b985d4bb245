//! Real adapters, through libibverbs and librdmacm. Only this module calls them.

mod cm;
mod events;
mod health;
mod host;
mod nic;
mod numa;
mod queue_pair;
mod reach;
mod release;
mod steering;
mod sys;
mod words;
mod work;

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Instant;

use memmap2::{MmapMut, RemapOptions};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use slotmap::SlotMap;

use self::cm::Channel;
use self::events::Inbox;
#[cfg(feature = "__testing")]
pub(crate) use self::events::hooks;
use self::nic::{DeviceList, Nic};
use self::queue_pair::Link;
use self::release::must_release;
use super::adapter::{
    Access, Adapter, CmEvent, Completion, CqId, Limits, LocalAddress, NicId, QueueSizes, Region,
    RegionId, Segment, Wake, WindowId, WindowKind, Work,
};
use super::{LinkId, Loss, PrivateData};
use crate::error::DeviceError;
use crate::memory::Span;
use crate::sync;
use crate::time::Time;

/// Lets the adapter reorder its writes on the PCI bus. A kernel or driver that lacks it ignores it.
const RELAXED_ORDERING: u32 = 1 << 20;

/// Every pointer in here is live until the method that destroys its object removes it.
pub(crate) struct Verbs {
    started: Instant,
    links: SlotMap<LinkId, Link>,
    listeners: Vec<cm::Id>,
    trials: Vec<reach::Trial>,
    queues: SlotMap<CqId, Queue>,
    regions: SlotMap<RegionId, NonNull<sys::ibv_mr>>,
    windows: SlotMap<WindowId, NonNull<sys::ibv_mw>>,
    nics: Vec<Nic>,
    addresses: Vec<LocalAddress>,
    /// Whether the settings keep us off some of the host's adapters.
    restricted: bool,
    steering: steering::Steering,
    seat: Option<OwnedFd>,
    /// The kinds and statuses of connection events that the log has warned of.
    warned: Vec<(u32, i32)>,
    locked_memory_limit: Option<usize>,
    inbox: Arc<Inbox>,
    /// What the adapters' own events have led to.
    pending: VecDeque<CmEvent>,
    ports_changed: bool,
    /// Readable when the connection manager, a trial or an adapter has news, or an armed queue has fired.
    epoll: Epoll,
    chains: work::Chains,
    /// These two come last, because they must outlive the ids and the adapters.
    channel: Channel,
    _devices: DeviceList,
}

struct Queue {
    cq: NonNull<sys::ibv_cq>,
    nic: NicId,
    armed: Option<Wake>,
    /// The fewest completions that it can be armed for. Soft iWARP takes no receive for solicited.
    least_wake: Wake,
}

// SAFETY: verbs objects are not tied to a thread, and `Verbs` is their only owner.
unsafe impl Send for Verbs {}

impl Verbs {
    /// Finds the host's adapters, or only the one named.
    pub fn new(device: &str) -> Result<Self, DeviceError> {
        host::check_device_files(device)?;
        sys::load()?;
        nic::make_forks_safe();
        let channel = Channel::new()?;
        let devices = DeviceList::new().ok_or(DeviceError::NoDevice)?;
        let mut nics = Nic::all(&devices);
        let present = nics.len();
        nics.retain(|nic| device.is_empty() || nic.name == device);
        if nics.is_empty() {
            return Err(DeviceError::NoDevice);
        }
        let epoll = sync::epoll()?;
        watch(&epoll, channel.fd())
            .map_err(|errno| DeviceError::system("watch the connection manager", errno))?;
        let inbox = Inbox::new(&nics)?;
        (nics.iter().map(Nic::event_fd).chain([inbox.fd()]))
            .try_for_each(|fd| watch(&epoll, fd))
            .map_err(|errno| DeviceError::system("watch the devices' events", errno))?;
        Ok(Self {
            started: Instant::now(),
            links: SlotMap::with_key(),
            listeners: Vec::new(),
            trials: Vec::new(),
            queues: SlotMap::with_key(),
            regions: SlotMap::with_key(),
            windows: SlotMap::with_key(),
            addresses: host::addresses(&channel, &nics)?,
            restricted: nics.len() < present,
            steering: steering::Steering::default(),
            seat: None,
            warned: Vec::new(),
            nics,
            locked_memory_limit: host::locked_memory_limit(),
            inbox,
            pending: VecDeque::new(),
            ports_changed: false,
            epoll,
            chains: work::Chains::default(),
            channel,
            _devices: devices,
        })
    }
}

/// Makes a descriptor of the libraries non-blocking and adds it to `epoll`.
fn watch(epoll: &Epoll, fd: RawFd) -> Result<(), Errno> {
    // SAFETY: the caller owns the channel that `fd` belongs to.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, fd.as_raw_fd() as u64))
}

/// For calls that return null and set `errno`.
fn created<T>(pointer: *mut T) -> Result<NonNull<T>, Errno> {
    NonNull::new(pointer).ok_or_else(Errno::last)
}

/// For calls that return an error number, or -1 and set `errno`.
fn check(code: i32) -> Result<(), Errno> {
    #[cold]
    fn errno(code: i32) -> Errno {
        if code == -1 { Errno::last() } else { Errno::from_raw(code.abs()) }
    }
    if code == 0 { Ok(()) } else { Err(errno(code)) }
}

impl Adapter for Verbs {
    fn wake_fd(&self) -> Option<Result<OwnedFd, DeviceError>> {
        Some(sync::wake_fd(&self.epoll))
    }

    fn now(&self) -> Time {
        Time::default() + self.started.elapsed()
    }

    fn nics(&self) -> Vec<NicId> {
        if self.total_failure().is_some() {
            return Vec::new();
        }
        // One that has failed cannot be opened. If it is open, the others keep their places by it.
        (0..self.nics.len())
            .filter(|&nic| self.addresses.iter().any(|address| address.nic == nic))
            .filter(|&nic| self.nics[nic].health.failure.is_none() || self.nics[nic].is_open())
            .collect()
    }

    fn open(&mut self, nic: NicId) -> Result<Limits, DeviceError> {
        self.nics[nic].open(&self.epoll)
    }

    fn is_software(&self, nic: NicId) -> bool {
        self.nics[nic].is_softroce() || self.nics[nic].is_soft_iwarp()
    }

    fn repeats_binds(&self, nic: NicId) -> bool {
        self.nics[nic].is_softroce()
    }

    /// libibverbs does so after anyone's `ibv_fork_init`, even where it answers that it need not.
    /// The mark splits a mapping, which then cannot grow.
    fn hides_pinned_pages(&mut self, nic: NicId) -> Option<bool> {
        // At least two pages, whatever their size.
        const LEN: usize = 128 << 10;
        let mut memory = MmapMut::map_anon(LEN).ok()?;
        // SAFETY: no remote access is granted, and no work ever names the region.
        let region = unsafe { self.register(nic, Span::new(memory.as_ptr(), 1), Access::Local) };
        let region = region.ok()?;
        // SAFETY: the mapping has no file, and nothing points into it.
        let grown = unsafe { memory.remap(2 * LEN, RemapOptions::new().may_move(true)) };
        self.deregister(region.id);
        Some(grown.is_err())
    }

    fn place(&self, nic: NicId, mapping: Span) {
        if let Some(node) = numa::node_of(&self.nics[nic].name)
            && let Err(errno) = numa::prefer(node, mapping)
        {
            note!(Debug, "cannot place buffers on NUMA node {node}: {errno}");
        }
    }

    fn cuts_reads_short(&self, nic: NicId) -> bool {
        self.nics[nic].is_softroce()
    }

    fn locked_memory_limit(&self) -> Option<usize> {
        self.locked_memory_limit
    }

    fn addresses(&self) -> Vec<LocalAddress> {
        let judge = |own: &LocalAddress| LocalAddress {
            is_active: own.is_active && self.nics[own.nic].health.failure.is_none(),
            ..*own
        };
        self.addresses.iter().map(judge).collect()
    }

    fn source_for(&self, to: IpAddr) -> Option<IpAddr> {
        host::source_for(to)
    }

    fn take_seat(&mut self, nic: NicId, seat: usize) -> bool {
        let taken = host::take_seat(&self.nics[nic].name, seat);
        // Where seats cannot be had, any adapter will do.
        taken.map(|seat| self.seat = Some(seat)) != Err(Errno::EADDRINUSE)
    }

    fn listen(&mut self, on: SocketAddr) -> Result<u16, DeviceError> {
        self.start_listener(on).inspect(|_| self.post_sentinels())
    }

    fn stop_listening(&mut self) {
        self.listeners.clear();
    }

    fn resolve(&mut self, to: SocketAddr, from: Option<IpAddr>) -> Result<LinkId, Loss> {
        self.resolve_address(to, from)
    }

    fn create_queue_pair(
        &mut self,
        link: LinkId,
        cq: CqId,
        sizes: QueueSizes,
    ) -> Result<u32, Errno> {
        self.take_notices();
        self.chains.reserve(sizes);
        let queue = &self.queues[cq];
        self.links[link].create_queue_pair(&mut self.nics[queue.nic], queue.cq, sizes)
    }

    fn connect(
        &mut self,
        link: LinkId,
        private_data: &PrivateData,
        reads: u8,
    ) -> Result<(), Errno> {
        self.links[link].greet(sys::rdma_connect, private_data, reads)
    }

    fn accept(&mut self, link: LinkId, private_data: &PrivateData, reads: u8) -> Result<(), Errno> {
        self.links[link].greet(sys::rdma_accept, private_data, reads)
    }

    fn reject(&mut self, link: LinkId, private_data: &PrivateData) {
        self.links[link].reject(private_data);
    }

    fn loopback(&mut self, nic: NicId, cq: CqId, sizes: QueueSizes) -> Result<LinkId, Errno> {
        self.take_notices();
        if self.nics[nic].health.failure.is_some() {
            return Err(Errno::ENODEV);
        }
        let address =
            self.addresses.iter().find(|address| address.nic == nic).ok_or(Errno::EADDRNOTAVAIL)?;
        let mut link = Link::new(cm::Id::new(&self.channel)?);
        link.id.bind(SocketAddr::new(address.ip, 0))?;
        link.create_queue_pair(&mut self.nics[nic], self.queues[cq].cq, sizes)?;
        link.connect_to_itself(self.nics[nic].limits()?.atomics)?;
        Ok(self.add_link(link))
    }

    fn halt(&mut self, link: LinkId) {
        self.links[link].halt();
    }

    fn destroy_link(&mut self, link: LinkId) {
        self.end_trial(link);
        self.links.remove(link);
    }

    fn next_event(&mut self) -> Option<CmEvent> {
        let event = self.pending.pop_front().or_else(|| self.next_cm_event());
        if let Some(event) = event.or_else(|| self.next_reached()) {
            return Some(event);
        }
        for nic in &self.nics {
            while let Some(fired) = nic.next_fired_queue() {
                self.queues
                    .values_mut()
                    .filter(|queue| queue.cq == fired)
                    .for_each(|queue| queue.armed = None);
            }
        }
        self.inbox.silence();
        self.read_events();
        self.pending.pop_front()
    }

    fn ports_changed(&mut self) -> bool {
        std::mem::take(&mut self.ports_changed)
    }

    fn is_cut_off(&self, link: LinkId) -> bool {
        self.is_port_down(link)
    }

    fn peer_ip(&self, link: LinkId) -> Option<IpAddr> {
        Some(self.links.get(link)?.id.destination()?.ip())
    }

    fn explain(&mut self, link: LinkId) -> Option<Loss> {
        self.diagnose(link)
    }

    fn create_cq(&mut self, nic: NicId, entries: u32) -> Result<CqId, Errno> {
        self.take_notices();
        #[cfg(feature = "__testing")]
        let entries = hooks::queue_size(entries);
        let cq = self.nics[nic].create_cq(entries)?;
        let least_wake = if self.nics[nic].is_soft_iwarp() { Wake::Any } else { Wake::Solicited };
        Ok(self.queues.insert(Queue { cq, nic, armed: None, least_wake }))
    }

    fn destroy_cq(&mut self, cq: CqId) {
        if let Some(queue) = self.queues.remove(cq) {
            // SAFETY: the queue was live until now, and each of its events was acknowledged.
            unsafe { sys::ibv_destroy_cq(queue.cq.as_ptr()) };
        }
    }

    #[inline(always)]
    fn poll(&mut self, cq: CqId, into: &mut Vec<Completion>) {
        // SAFETY: the queue is live.
        if let Err(code) = unsafe { work::poll(self.queues[cq].cq, into) } {
            self.on_poll_failure(cq, code);
        }
    }

    fn arm(&mut self, cq: CqId, wake: Wake) -> bool {
        let queue = &mut self.queues[cq];
        let wake = wake.max(queue.least_wake);
        let only_solicited = wake == Wake::Solicited;
        // SAFETY: the queue is live.
        let is_new = queue.armed < Some(wake)
            && unsafe { sys::ibv_req_notify_cq(queue.cq.as_ptr(), only_solicited) } == 0;
        if is_new {
            queue.armed = Some(wake);
        }
        is_new
    }

    unsafe fn register(&mut self, nic: NicId, span: Span, access: Access) -> Result<Region, Errno> {
        use sys::ibv_access_flags as Flags;
        // Pools and regions are registered on every adapter, and must go on serving the others.
        // This one has no link that could use the keys.
        if self.nics[nic].health.failure.is_some() && self.links_on(nic) == 0 {
            return Ok(Region { id: RegionId::default(), local_key: 0, remote_key: 0 });
        }
        let flags = match access {
            Access::LocalRead => 0,
            Access::Local => Flags::IBV_ACCESS_LOCAL_WRITE,
            Access::Bindable => Flags::IBV_ACCESS_LOCAL_WRITE | Flags::IBV_ACCESS_MW_BIND,
            Access::RemoteRead => Flags::IBV_ACCESS_REMOTE_READ,
            Access::RemoteWrite => Flags::IBV_ACCESS_LOCAL_WRITE | Flags::IBV_ACCESS_REMOTE_WRITE,
            Access::Shared { write: false, .. } => Flags::IBV_ACCESS_REMOTE_READ,
            Access::Shared { write: true, atomic } => {
                let flags = Flags::IBV_ACCESS_REMOTE_READ
                    | Flags::IBV_ACCESS_LOCAL_WRITE
                    | Flags::IBV_ACCESS_REMOTE_WRITE;
                if atomic { flags | Flags::IBV_ACCESS_REMOTE_ATOMIC } else { flags }
            }
        };
        // A completion is ordered behind its data, so only a region that is read with none needs more.
        let order = if matches!(access, Access::Shared { .. }) { 0 } else { RELAXED_ORDERING };
        let start = ptr::with_exposed_provenance_mut(span.start);
        // SAFETY: the domain is live, the kernel checks the range, and the caller answers for
        // what the access allows.
        let mr = created(unsafe {
            let (domain, flags) = (self.nics[nic].domain(), flags | order);
            sys::ibv_reg_mr_iova2(domain, start, span.len, span.start as u64, flags)
        })?;
        // SAFETY: the region was just created.
        let (local_key, remote_key) = unsafe { (mr.as_ref().lkey, mr.as_ref().rkey) };
        Ok(Region { id: self.regions.insert(mr), local_key, remote_key })
    }

    fn deregister(&mut self, region: RegionId) {
        if let Some(mr) = self.regions.remove(region) {
            // SAFETY: the region was live until now.
            unsafe {
                must_release("memory region", mr.as_ref().context, sys::ibv_dereg_mr(mr.as_ptr()))
            };
        }
    }

    fn create_window(&mut self, nic: NicId, kind: WindowKind) -> Result<(WindowId, u32), Errno> {
        let kind = match kind {
            WindowKind::Type1 => sys::ibv_mw_type::IBV_MW_TYPE_1,
            WindowKind::Type2 => sys::ibv_mw_type::IBV_MW_TYPE_2,
        };
        // SAFETY: the domain is live.
        let mw = created(unsafe { sys::ibv_alloc_mw(self.nics[nic].domain(), kind) })?;
        // SAFETY: the window was just created.
        Ok((self.windows.insert(mw), unsafe { mw.as_ref().rkey }))
    }

    fn destroy_window(&mut self, window: WindowId) {
        if let Some(mw) = self.windows.remove(window) {
            // SAFETY: the window was live until now.
            unsafe {
                must_release("memory window", mw.as_ref().context, sys::ibv_dealloc_mw(mw.as_ptr()))
            };
        }
    }

    #[inline(always)]
    unsafe fn post(&mut self, link: LinkId, work: &[Work]) -> Result<(), Errno> {
        let qp = self.links[link].id.queue_pair().ok_or(Errno::ENOTCONN)?;
        // SAFETY: the queue pair and the tables' objects are live. The caller answers for the memory.
        unsafe { self.chains.post(qp, work, &self.regions, &self.windows) }
    }

    #[inline(always)]
    unsafe fn post_receives(
        &mut self,
        link: LinkId,
        receives: &[(u64, Segment)],
    ) -> Result<(), Errno> {
        let qp = self.links[link].id.queue_pair().ok_or(Errno::ENOTCONN)?;
        // SAFETY: the queue pair is live. The caller answers for the memory.
        unsafe { self.chains.post_receives(qp, receives) }
    }
}
