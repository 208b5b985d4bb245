//! One process's view of the fabric, as an [`Adapter`].
//!
//! While a panic unwinds, every call fails or does nothing. The endpoints that are dropped on the
//! way would otherwise trip further checks, abort the process and bury the first message.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::MutexGuard;
use std::thread;

use nix::errno::Errno;
use verbline::DeviceError;
use verbline::testing::internals::device::adapter::{
    Access, Adapter, CmEvent, Completion, CqId, Limits, LocalAddress, NicId, QueueSizes, Region,
    RegionId, Segment, Wake, WindowId, WindowKind, Work,
};
use verbline::testing::internals::device::{LinkId, Loss, PrivateData};
use verbline::testing::internals::{Span, Time, system_error};

use super::fabric::{End, Fabric, ProcessId, SharedFabric};
use super::faults::Call;
use super::host::{Host, Resources, nic_name};
use super::queue::Cq;

pub(crate) struct SimAdapter {
    fabric: SharedFabric,
    process: ProcessId,
    /// Whether it has a registration cache, which looks at what pinning has done to the pages.
    is_cached: bool,
}

impl SimAdapter {
    /// Starts a process on `host` that uses the adapter named `device`, or all if that is empty.
    pub fn new(fabric: &SharedFabric, host: Host, device: &str) -> Result<Self, DeviceError> {
        Ok(Self {
            process: fabric.lock().spawn(host, device)?,
            fabric: fabric.clone(),
            is_cached: false,
        })
    }

    pub fn process(&self) -> ProcessId {
        self.process
    }

    fn end(&self, link: LinkId) -> End {
        End { process: self.process, link }
    }

    /// The fabric, for a call that cannot fail.
    fn fabric(&self) -> Option<MutexGuard<'_, Fabric>> {
        (!thread::panicking()).then(|| self.fabric.lock())
    }

    /// The fabric, for such a call at which the host may drop off the network.
    fn passing(&self, call: Call) -> Option<MutexGuard<'_, Fabric>> {
        let mut fabric = self.fabric()?;
        fabric.pass(self.process, call);
        Some(fabric)
    }

    /// The fabric, for a call that can fail.
    fn fallible(&self, call: Call) -> Result<MutexGuard<'_, Fabric>, Errno> {
        let mut fabric = self.fabric().ok_or(Errno::EIO)?;
        fabric.call(self.process, call)?;
        Ok(fabric)
    }

    /// Posts a chain. One that fails stops at a random place.
    fn chain<T: Copy>(
        &self,
        call: Call,
        all: &[T],
        mut post: impl FnMut(&mut Fabric, T),
    ) -> Result<(), Errno> {
        let mut fabric = self.fabric().ok_or(Errno::EIO)?;
        assert!(!all.is_empty(), "an empty chain is posted");
        let outcome = fabric.call(self.process, call);
        let count = if outcome.is_ok() { all.len() } else { fabric.random.usize(..all.len()) };
        all[..count].iter().for_each(|&one| post(&mut fabric, one));
        outcome
    }
}

// The calls of the data path stay out of line, so that scripts/instructions can leave them out.
impl Adapter for SimAdapter {
    #[inline(never)]
    fn now(&self) -> Time {
        self.fabric.lock().now
    }

    fn nics(&self) -> Vec<NicId> {
        self.fabric.lock().processes[self.process].nics.clone()
    }

    fn open(&mut self, nic: NicId) -> Result<Limits, DeviceError> {
        let mut fabric = self.fallible(Call::Open).map_err(|e| system_error("open a device", e))?;
        let process = &mut fabric.processes[self.process];
        assert!(!process.opened.contains(&nic), "an adapter is opened twice");
        process.opened.push(nic);
        let abilities = process.abilities;
        Ok(Limits {
            name: nic_name(nic),
            max_queue_depth: abilities.max_queue_depth,
            max_cq_entries: abilities.max_cq_entries,
            max_transfer: abilities.max_transfer,
            max_reads: abilities.max_reads,
            windows: abilities.windows.to_vec(),
            max_windows: abilities.max_windows,
            read_needs_remote_write: abilities.iwarp,
            write_completion_means_placed: !abilities.iwarp,
            atomics: abilities.atomics,
        })
    }

    fn is_software(&self, _: NicId) -> bool {
        self.fabric.lock().processes[self.process].abilities.is_software
    }

    fn hides_pinned_pages(&mut self, _: NicId) -> Option<bool> {
        self.is_cached = true;
        Some(false)
    }

    fn locked_memory_limit(&self) -> Option<usize> {
        self.fabric.lock().machine_of(self.process).locked_memory_limit
    }

    fn addresses(&self) -> Vec<LocalAddress> {
        self.fabric.lock().addresses(self.process)
    }

    fn take_seat(&mut self, nic: NicId, seat: usize) -> bool {
        let mut fabric = self.fabric.lock();
        let seats = &mut fabric.machine_of(self.process).seats;
        *seats.entry((nic, seat)).or_insert(self.process) == self.process
    }

    fn listen(&mut self, on: SocketAddr) -> Result<u16, DeviceError> {
        self.fallible(Call::Listen).map_err(|e| system_error("listen", e))?.listen(self.process, on)
    }

    fn stop_listening(&mut self) {
        self.fabric.lock().stop_listening(self.process);
    }

    fn resolve(&mut self, to: SocketAddr, from: Option<IpAddr>) -> Result<LinkId, Loss> {
        let failed = |errno| Loss::Local(system_error("resolve an address", errno));
        Ok(self.fallible(Call::Resolve).map_err(failed)?.resolve(self.process, to, from))
    }

    fn create_queue_pair(
        &mut self,
        link: LinkId,
        cq: CqId,
        sizes: QueueSizes,
    ) -> Result<u32, Errno> {
        self.fallible(Call::CreateQueuePair)?.create_queue_pair(self.end(link), cq, sizes)
    }

    fn connect(
        &mut self,
        link: LinkId,
        private_data: &PrivateData,
        reads: u8,
    ) -> Result<(), Errno> {
        self.fallible(Call::Connect)?.connect(self.end(link), *private_data, reads);
        Ok(())
    }

    fn accept(&mut self, link: LinkId, private_data: &PrivateData, reads: u8) -> Result<(), Errno> {
        self.fallible(Call::Accept)?.accept(self.end(link), *private_data, reads)
    }

    fn reject(&mut self, link: LinkId, private_data: &PrivateData) {
        let Some(mut fabric) = self.fabric() else { return };
        if !fabric.strikes(self.process, Call::Reject) {
            fabric.reject(self.end(link), *private_data);
        }
    }

    fn loopback(&mut self, nic: NicId, cq: CqId, sizes: QueueSizes) -> Result<LinkId, Errno> {
        let mut fabric = self.fallible(Call::Loopback)?;
        let end = fabric.loopback(self.process, nic);
        fabric.create_queue_pair(end, cq, sizes).inspect_err(|_| fabric.destroy_link(end))?;
        Ok(end.link)
    }

    fn halt(&mut self, link: LinkId) {
        let Some(mut fabric) = self.passing(Call::Halt) else { return };
        fabric.fail(self.end(link), None);
    }

    fn destroy_link(&mut self, link: LinkId) {
        let Some(mut fabric) = self.fabric() else { return };
        if fabric.strikes(self.process, Call::DestroyLink) {
            fabric.mute(self.end(link));
        }
        fabric.destroy_link(self.end(link));
    }

    fn peer_ip(&self, link: LinkId) -> Option<IpAddr> {
        self.fabric()?.find(self.end(link))?.peer_ip
    }

    fn next_event(&mut self) -> Option<CmEvent> {
        self.passing(Call::NextEvent)?.next_event(self.process)
    }

    fn create_cq(&mut self, nic: NicId, entries: u32) -> Result<CqId, Errno> {
        let process = &mut self.fallible(Call::CreateCq)?.processes[self.process];
        process.check_open(nic);
        if !(1..=process.abilities.max_cq_entries).contains(&entries) {
            return Err(Errno::EINVAL);
        }
        let queue = VecDeque::with_capacity(entries.min(256) as usize);
        Ok(process.cqs.insert(Cq { nic, capacity: entries, armed: None, entries: queue }))
    }

    fn destroy_cq(&mut self, cq: CqId) {
        let Some(mut fabric) = self.passing(Call::DestroyCq) else { return };
        let process = &mut fabric.processes[self.process];
        let mut queue_pairs = process.links.values().filter_map(|link| link.queue_pair.as_ref());
        assert!(queue_pairs.all(|queue| queue.cq != cq), "a completion queue in use is destroyed");
        process.cqs.remove(cq).expect("a completion queue is destroyed twice");
    }

    #[inline(never)]
    fn poll(&mut self, cq: CqId, into: &mut Vec<Completion>) {
        let Some(mut fabric) = self.fabric() else { return };
        if fabric.strikes(self.process, Call::Poll) {
            fabric.break_a_queue_pair(self.process, cq);
        }
        fabric.poll(self.process, cq, into);
    }

    fn arm(&mut self, cq: CqId, wake: Wake) -> bool {
        let Some(mut fabric) = self.fabric() else { return false };
        let armed = &mut fabric.processes[self.process].cqs[cq].armed;
        let is_new = *armed < Some(wake);
        if is_new {
            *armed = Some(wake);
            fabric.pass(self.process, Call::Arm);
        }
        is_new
    }

    unsafe fn register(&mut self, nic: NicId, span: Span, access: Access) -> Result<Region, Errno> {
        if self.is_cached && matches!(access, Access::Local | Access::Bindable) {
            let (start, advice) = (span.start & !0xfff, nix::libc::MADV_POPULATE_WRITE);
            // SAFETY: it changes no byte. Pages that refuse it stay absent, as a GPU's do.
            unsafe { nix::libc::madvise(start as *mut _, span.end() - start, advice) };
        }
        let mut fabric = self.fallible(Call::Register)?;
        fabric.now = fabric.now + fabric.model.map(|model| model.registration).unwrap_or_default();
        fabric.register(self.process, nic, span, access)
    }

    fn deregister(&mut self, region: RegionId) {
        let Some(mut fabric) = self.passing(Call::Deregister) else { return };
        fabric.processes[self.process].memory.deregister(region);
    }

    fn create_window(&mut self, nic: NicId, kind: WindowKind) -> Result<(WindowId, u32), Errno> {
        self.fallible(Call::CreateWindow)?.create_window(self.process, nic, kind)
    }

    fn destroy_window(&mut self, window: WindowId) {
        let Some(mut fabric) = self.passing(Call::DestroyWindow) else { return };
        fabric.processes[self.process].memory.destroy_window(window);
    }

    #[inline(never)]
    unsafe fn post(&mut self, link: LinkId, work: &[Work]) -> Result<(), Errno> {
        // SAFETY: the caller's promise is the same one.
        self.chain(Call::Post, work, |fabric, work| unsafe { fabric.post(self.end(link), work) })
    }

    #[inline(never)]
    unsafe fn post_receives(
        &mut self,
        link: LinkId,
        receives: &[(u64, Segment)],
    ) -> Result<(), Errno> {
        self.chain(Call::PostReceives, receives, |fabric, (id, segment)| {
            fabric.post_receive(self.end(link), id, segment)
        })
    }

    fn wake_fd(&self) -> Option<Result<std::os::fd::OwnedFd, DeviceError>> {
        None
    }

    fn on_loan(&mut self, span: Span, borrowed: bool) {
        let Some(mut fabric) = self.fabric() else { return };
        let loans = &mut fabric.processes[self.process].memory.loans;
        if borrowed { loans.lend(span) } else { loans.give_back(span) }
    }
}

impl Drop for SimAdapter {
    fn drop(&mut self) {
        let Some(mut fabric) = self.fabric() else { return };
        fabric.refuse_waiting_requests(self.process);
        // A request that is never collected may keep its loan, as nothing can reach it any more.
        let left = Resources { loans: 0, ..fabric.exit(self.process) };
        assert!(left == Resources::default(), "an adapter is dropped with leaks: {left:?}");
    }
}
