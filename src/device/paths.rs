//! An endpoint's devices as one: shared memory for peers on this host, and verbs for the rest.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use slotmap::{Key, KeyData};

use super::rdma::Rdma;
use super::shm::Shm;
use super::verbs::Verbs;
use super::{
    Bounced, Busy, Capabilities, Connect, Device, Event, ExposureId, Frame, Frames, Lane, LinkId,
    Loss, Port, PrivateData, Remains, Remote, RemoteMemory, Share, ShareId, Tenure,
    TransportAddress, TransportAddresses, Visit,
};
use crate::address::{Address, Local, Socket};
use crate::counters::Counters;
use crate::error::{AccessError, DeviceError};
use crate::key::RemoteKey;
use crate::memory::{Loan, SharedMemory, View};
use crate::message::Atomic;
use crate::route::Route;
use crate::settings::{Settings, Transport};
use crate::time::Time;

/// The default has no device, like an endpoint that has closed.
#[derive(Default)]
pub(crate) struct Paths {
    shm: Option<Box<Shm>>,
    fabric: Option<Box<Rdma>>,
    /// Why there is no fabric, if one was wanted. A peer that needs it fails with this.
    no_fabric: Option<DeviceError>,
    /// Whether the open frame is shared memory's.
    framing_locally: bool,
}

/// Where peers find an endpoint.
pub(crate) struct Listening {
    pub sockets: Vec<Socket>,
    pub local: Option<Local>,
}

/// Each device numbers its links by itself. Outside, an index's lowest bit says whose it is.
#[inline(always)]
fn outer(link: LinkId, local: bool) -> LinkId {
    let key = link.data().as_ffi();
    KeyData::from_ffi(key >> 32 << 32 | u64::from((key as u32) << 1 | u32::from(local))).into()
}

#[inline(always)]
fn inner(link: LinkId) -> (LinkId, bool) {
    let key = link.data().as_ffi();
    (KeyData::from_ffi(key >> 32 << 32 | u64::from(key as u32 >> 1)).into(), key & 1 != 0)
}

#[inline(always)]
fn present<T>(device: Option<T>) -> T {
    device.expect("a link's device is open")
}

/// Whether the device works, and refuses only an address, a port or a setting that was asked for.
fn is_callers_choice(error: &DeviceError) -> bool {
    matches!(
        error,
        DeviceError::ForeignAddress(_)
            | DeviceError::PortInUse(_)
            | DeviceError::PrivilegedPort(_)
            | DeviceError::NoWindows { .. }
    )
}

impl Paths {
    /// Opens what the settings allow and the host has, and listens.
    pub fn open(
        listen: SocketAddr,
        settings: &mut Settings,
    ) -> Result<(Self, Listening), DeviceError> {
        let (mut paths, mut sockets) = (Self::default(), Vec::new());
        let optional = settings.transport == Transport::Auto && settings.device.is_empty();
        if settings.transport != Transport::Shm && !(optional && listen.ip().is_loopback()) {
            let verbs = Verbs::new(&settings.device).map(|verbs| verbs.steered_by(settings));
            match verbs.and_then(|verbs| Rdma::open(Box::new(verbs), listen, settings)) {
                Ok((rdma, found)) => {
                    (paths.fabric, sockets) = (Some(rdma.into()), found);
                }
                Err(error) if !optional || is_callers_choice(&error) => return Err(error),
                Err(error @ DeviceError::NoDevice) => paths.no_fabric = Some(error),
                // Many hosts have an adapter that nobody has set up, that a container only sees,
                // or that this user may not open or pin memory for.
                Err(error) => {
                    crate::warn(format_args!("only peers on this host can be reached: {error}"));
                    paths.no_fabric = Some(error);
                }
            }
        }
        let mut local = None;
        if settings.transport != Transport::Verbs {
            let shm = Shm::open(listen, sockets.first().map(|it| it.address.port()), settings)?;
            let (place, socket) = shm.place();
            if sockets.is_empty() {
                sockets.push(Socket { address: socket, is_slow: false });
            }
            (paths.shm, local) = (Some(shm.into()), Some(place));
        } else if !sockets.iter().any(|socket| socket.address.ip().is_loopback()) {
            // A domain that nobody is in tells peers on this host not to try shared memory.
            local = Some(Local { domain: 0, port: 0 });
        }
        Ok((paths, Listening { sockets, local }))
    }

    #[cfg(feature = "__testing")]
    pub fn simulated(rdma: Rdma) -> Self {
        Self { fabric: Some(rdma.into()), ..Self::default() }
    }

    /// Descriptors of which one is readable when [`Device::service`] has something to consume.
    pub fn wake_fds(&self) -> Result<Vec<OwnedFd>, DeviceError> {
        let verbs = self.fabric.as_deref().and_then(Rdma::wake_fd);
        verbs.into_iter().chain(self.shm.as_deref().map(Shm::wake_fd)).collect()
    }

    pub fn pins_memory(&self) -> bool {
        self.fabric.is_some()
    }

    /// The transports that are open.
    pub fn transports(&self) -> Vec<Transport> {
        let verbs = self.fabric.iter().map(|_| Transport::Verbs);
        verbs.chain(self.shm.iter().map(|_| Transport::Shm)).collect()
    }
}

/// Implements each method by calling the same one of the device that has the link.
macro_rules! by_link {
    ($(fn $name:ident($this:ident: $receiver:ty as $borrow:ident $(, $argument:ident: $type:ty)*) $(-> $output:ty)?;)*) => {$(
        #[inline(always)]
        #[allow(clippy::needless_arbitrary_self_type)]
        fn $name($this: $receiver, link: LinkId $(, $argument: $type)*) $(-> $output)? {
            // Taken apart before the branch, the id would be saved for a path that seldom needs it.
            match inner(link).1 {
                true => present($this.shm.$borrow()).$name(inner(link).0 $(, $argument)*),
                false => present($this.fabric.$borrow()).$name(inner(link).0 $(, $argument)*),
            }
        }
    )*};
}

impl Connect for Paths {
    by_link! {
        fn route(self: &Self as as_ref) -> Option<Route>;
        fn remains(self: &Self as as_ref) -> Option<Remains>;
        fn unacknowledged(self: &Self as as_ref) -> Vec<Vec<u8>>;
        fn capabilities(self: &Self as as_ref) -> Capabilities;
        fn agree_on_frame_size(self: &Self as as_ref, theirs: usize) -> usize;
        fn least_eager_limit(self: &Self as as_ref) -> usize;
        fn accept(self: &mut Self as as_mut, private_data: &PrivateData) -> Result<(), Loss>;
        fn deny(self: &mut Self as as_mut, private_data: &PrivateData);
        fn close(self: &mut Self as as_mut);
        fn take_pulse(self: &mut Self as as_mut) -> bool;
    }

    fn most_side_links(&self) -> usize {
        self.fabric.as_deref().map_or(0, Rdma::most_side_links)
    }

    fn ports(&self) -> Vec<Port> {
        self.fabric.as_deref().map(Rdma::ports).unwrap_or_default()
    }

    fn way_to(
        &self,
        to: SocketAddr,
        may_use: &dyn Fn(u8) -> bool,
    ) -> Option<(TransportAddress, u8)> {
        self.fabric.as_deref()?.way_to(to, may_use)
    }

    fn addresses(&self, to: &Address) -> Result<TransportAddresses, Loss> {
        let mut addresses =
            self.shm.as_deref().and_then(|shm| shm.addresses(to).ok()).unwrap_or_default();
        // Without the peer's own word, an IP address of this host only suggests shared memory.
        if addresses.is_empty() || to.local().is_none() {
            let remote = self.fabric.as_deref().and_then(|fabric| fabric.addresses(to).ok());
            addresses.extend(remote.into_iter().flatten());
        }
        match &self.no_fabric {
            _ if !addresses.is_empty() => Ok(addresses),
            // Neither end has an adapter, so one here would not be enough.
            Some(DeviceError::NoDevice) if to.sockets()[0].ip().is_loopback() => Err(Loss::NoPath),
            // The ranks of a job have the same limits, so the peer may lack verbs for this reason too.
            Some(error) => Err(Loss::Local(error.clone())),
            None => Err(Loss::NoPath),
        }
    }

    fn connect(
        &mut self,
        to: TransportAddress,
        private_data: &PrivateData,
    ) -> Result<LinkId, Loss> {
        match (to, &mut self.shm, &mut self.fabric) {
            (TransportAddress::Shm(_), Some(shm), _) => {
                Ok(outer(shm.connect(to, private_data)?, true))
            }
            (TransportAddress::Verbs(_) | TransportAddress::VerbsFrom(..), _, Some(fabric)) => {
                Ok(outer(fabric.connect(to, private_data)?, false))
            }
            _ => Err(Loss::NoPath),
        }
    }
}

impl Frames for Paths {
    by_link! {
        fn send_frame(self: &mut Self as as_mut, len: usize, confirm: bool);
        fn flush(self: &mut Self as as_mut);
        fn send_at_once(self: &mut Self as as_mut, len: usize, fill: impl FnOnce(&mut [u8])) -> bool;
        fn hurry(self: &mut Self as as_mut);
        fn add_receives(self: &mut Self as as_mut, count: u16) -> u16;
    }

    #[inline(always)]
    fn open_frame(&mut self, link: LinkId, lane: Lane) -> Result<(), Busy> {
        let (link, local) = inner(link);
        self.framing_locally = local;
        match local {
            true => present(self.shm.as_deref_mut()).open_frame(link, lane),
            false => present(self.fabric.as_deref_mut()).open_frame(link, lane),
        }
    }

    #[inline(always)]
    fn frame(&mut self) -> &mut [u8] {
        match self.framing_locally {
            true => present(self.shm.as_deref_mut()).frame(),
            false => present(self.fabric.as_deref_mut()).frame(),
        }
    }

    #[inline(always)]
    fn repost(&mut self, frame: Frame, count: u16) {
        match inner(frame.link) {
            (link, true) => present(self.shm.as_deref_mut()).repost(Frame { link, ..frame }, count),
            (link, false) => {
                present(self.fabric.as_deref_mut()).repost(Frame { link, ..frame }, count)
            }
        }
    }

    #[inline(always)]
    fn retire(&mut self, frame: Frame, count: u16) {
        match inner(frame.link) {
            (link, true) => present(self.shm.as_deref_mut()).retire(Frame { link, ..frame }, count),
            (link, false) => {
                present(self.fabric.as_deref_mut()).retire(Frame { link, ..frame }, count)
            }
        }
    }
}

impl RemoteMemory for Paths {
    by_link! {
        fn expose(self: &mut Self as as_mut, memory: Loan) -> Result<(ExposureId, Remote), Busy>;
        fn confirm_bind(self: &mut Self as as_mut, token: u64) -> bool;
        fn revoke(self: &mut Self as as_mut, exposure: ExposureId, token: u64);
        fn read(self: &mut Self as as_mut, into: Loan, from: Remote, token: u64, short: bool) -> Result<usize, Busy>;
        fn write(self: &mut Self as as_mut, from: Loan, to: Remote, token: u64) -> Result<usize, Busy>;
        fn bounce(self: &mut Self as as_mut, work: Bounced, remote: Remote, token: u64) -> Result<(), Busy>;
    }

    fn release(&mut self, frame: Frame) {
        match inner(frame.link) {
            (link, true) => present(self.shm.as_deref_mut()).release(Frame { link, ..frame }),
            (link, false) => present(self.fabric.as_deref_mut()).release(Frame { link, ..frame }),
        }
    }

    #[inline(always)]
    fn visit<T>(
        &mut self,
        link: LinkId,
        key: &RemoteKey,
        visit: Visit,
        work: impl FnOnce(&View) -> Result<T, AccessError>,
    ) -> Option<Result<T, AccessError>> {
        let (link, local) = inner(link);
        self.shm.as_deref_mut().filter(|_| local)?.visit(link, key, visit, work)
    }

    fn share(&mut self, memory: &SharedMemory, is_grant: bool) -> Result<Share, DeviceError> {
        match self.fabric.as_deref_mut().map(|fabric| fabric.share(memory, is_grant)) {
            // Shared memory pins nothing. A key with no rail tells other peers why they fail.
            Some(Err(error)) if self.shm.is_some() => {
                note!(Warn, "only peers on this host can put to a region or get from it: {error}");
                Ok(Share::default())
            }
            outcome => outcome.unwrap_or_else(|| Ok(Share::default())),
        }
    }

    fn unshare(&mut self, share: ShareId) {
        self.fabric.as_deref_mut().into_iter().for_each(|fabric| fabric.unshare(share));
    }

    fn own_atomic(&mut self, word: Remote, atomic: Atomic) -> Result<u64, DeviceError> {
        present(self.fabric.as_deref_mut()).own_atomic(word, atomic)
    }
}

impl Device for Paths {
    fn now(&self) -> Time {
        match (&self.fabric, &self.shm) {
            (Some(fabric), _) => fabric.now(),
            (_, Some(shm)) => shm.now(),
            _ => Time::default(),
        }
    }

    fn add_counters(&self, to: &mut Counters) {
        self.shm.iter().for_each(|shm| shm.add_counters(to));
        self.fabric.iter().for_each(|fabric| fabric.add_counters(to));
    }

    #[inline(always)]
    fn poll(&mut self) -> bool {
        let is_busy = self.shm.as_deref_mut().is_some_and(Shm::poll);
        self.fabric.as_deref_mut().is_some_and(Rdma::poll) || is_busy
    }

    fn service(&mut self) {
        self.shm.as_deref_mut().into_iter().for_each(Shm::service);
        self.fabric.as_deref_mut().into_iter().for_each(Rdma::service);
    }

    /// A loop for each device, so that neither asks whose a frame is.
    #[inline(always)]
    fn each_frame<O>(
        owner: &mut O,
        paths: impl Fn(&mut O) -> &mut Self,
        mut take: impl FnMut(&mut O, Frame),
    ) {
        if paths(owner).shm.is_some() {
            Shm::each_frame(
                owner,
                |owner| present(paths(owner).shm.as_deref_mut()),
                #[inline(always)]
                |owner, frame| take(owner, Frame { link: outer(frame.link, true), ..frame }),
            );
        }
        if paths(owner).fabric.is_some() {
            Rdma::each_frame(
                owner,
                |owner| present(paths(owner).fabric.as_deref_mut()),
                #[inline(always)]
                |owner, frame| take(owner, Frame { link: outer(frame.link, false), ..frame }),
            );
        }
    }

    #[inline(always)]
    fn shorten_batch(&mut self) {
        self.shm.as_deref_mut().into_iter().for_each(Shm::shorten_batch);
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        self.shm.as_deref().is_some_and(Shm::has_events)
            || self.fabric.as_deref().is_some_and(Rdma::has_events)
    }

    fn next_event(&mut self) -> Option<Event> {
        let (mut event, local) = match self.shm.as_deref_mut().and_then(Shm::next_event) {
            Some(event) => (event, true),
            None => (self.fabric.as_deref_mut()?.next_event()?, false),
        };
        let link = event.link_mut();
        *link = outer(*link, local);
        Some(event)
    }

    fn arm(&mut self) {
        self.shm.as_deref_mut().into_iter().for_each(Shm::arm);
        self.fabric.as_deref_mut().into_iter().for_each(Rdma::arm);
    }

    fn arm_for_hurried(&mut self) -> bool {
        self.fabric.as_deref_mut().is_some_and(Rdma::arm_for_hurried)
    }
}

impl Paths {
    /// Keeps memory registered until its tenure is dropped.
    pub fn keep_registered(&mut self, Tenure(lease): &Tenure) -> Result<(), DeviceError> {
        match self.fabric.as_deref_mut().map(|fabric| fabric.keep_registered(lease)) {
            Some(Err(error @ DeviceError::System { errno, .. }))
                if errno == Errno::EFAULT as i32 =>
            {
                Err(error)
            }
            Some(Err(error)) if self.shm.is_some() => {
                note!(
                    Warn,
                    "{} is pinned for each transfer, like other memory: {error}",
                    lease.describe()
                );
                Ok(())
            }
            outcome => outcome.unwrap_or(Ok(())),
        }
    }
}
