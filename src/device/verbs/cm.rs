//! The RDMA connection manager: listening, finding routes, and its events.

use std::ffi::{CStr, c_void};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use nix::sys::socket::{SockaddrLike, SockaddrStorage};
use slotmap::{Key, KeyData};

use super::health::REMOVED;
use super::nic::{Nic, is_iwarp};
use super::queue_pair::Link;
use super::sys::{RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY};
use super::{Verbs, check, created, sys};
use crate::device::adapter::{CmEvent, NicId, ReadDepth};
use crate::device::{LinkId, Loss, PrivateData, socket_of};
use crate::error::DeviceError;

pub(super) const RESOLVE_TIMEOUT_MS: i32 = 2000;
/// On InfiniBand a route comes from the subnet manager, which every rank of a job asks at once.
const ROUTE_TIMEOUT_MS: i32 = 15_000;
/// The kernel lowers this to `net.rdma_ucm.max_backlog`.
const BACKLOG: i32 = 4096;
/// The status of a rejection where nobody listens. A listener whose backlog is full gives another.
const IB_CM_REJ_INVALID_SERVICE_ID: i32 = 8;
/// The same on iWARP.
const TCP_REFUSED: i32 = -(Errno::ECONNREFUSED as i32);
/// The statuses of a rejection by the listener itself.
const IB_CM_REJ_CONSUMER_DEFINED: i32 = 28;
const TCP_RESET: i32 = -(Errno::ECONNRESET as i32);
const ONE_FAMILY: IdOption = (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY);

/// An option's level and name.
pub(super) type IdOption = (u32, u32);

pub(super) struct Channel(NonNull<sys::rdma_event_channel>);

impl Channel {
    pub fn new() -> Result<Self, DeviceError> {
        // SAFETY: the call takes no argument.
        created(unsafe { sys::rdma_create_event_channel() }).map(Self).map_err(
            |errno| match errno {
                Errno::ENODEV | Errno::ENOSYS => DeviceError::NoDevice,
                Errno::ENOENT => DeviceError::NoConnectionManager,
                errno => DeviceError::system("open the RDMA connection manager", errno),
            },
        )
    }

    pub fn fd(&self) -> RawFd {
        // SAFETY: the channel is live.
        unsafe { self.0.as_ref().fd }
    }

    /// Copies the next event and acknowledges it, since destroying an id waits for that.
    fn next(&self) -> Option<RawEvent> {
        use sys::rdma_cm_event_type::*;
        let mut event = ptr::null_mut();
        // SAFETY: the channel is live and does not block. The event, its id and its private data
        // are valid until the acknowledgement, and these three kinds fill in `param.conn`.
        unsafe {
            check(sys::rdma_get_cm_event(self.0.as_ptr(), &mut event)).ok()?;
            let (kind, status, id) = ((*event).event, (*event).status, (*event).id);
            let (mut private_data, mut reads): (PrivateData, _) = ([0; _], ReadDepth::default());
            let mut is_answer = false;
            if matches!(
                kind,
                RDMA_CM_EVENT_CONNECT_REQUEST | RDMA_CM_EVENT_ESTABLISHED | RDMA_CM_EVENT_REJECTED
            ) {
                let offer = &(*event).param.conn;
                reads.reported = offer.initiator_depth.min(offer.responder_resources);
                if !offer.private_data.is_null() {
                    let said: &[u8] = std::slice::from_raw_parts(
                        offer.private_data.cast(),
                        offer.private_data_len.into(),
                    );
                    let (ours, rest) = said.split_at(said.len().min(private_data.len()));
                    private_data[..ours.len()].copy_from_slice(ours);
                    is_answer = !said.is_empty() && is_iwarp((*id).verbs);
                    reads.stated = rest.first().copied().filter(|_| is_iwarp((*id).verbs));
                }
            }
            let link = KeyData::from_ffi((*id).context.addr() as u64).into();
            sys::rdma_ack_cm_event(event);
            Some(RawEvent {
                kind,
                status,
                id: NonNull::new(id)?,
                link,
                private_data,
                reads,
                is_answer,
            })
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the channel is ours, and `Verbs` drops its ids first.
        unsafe { sys::rdma_destroy_event_channel(self.0.as_ptr()) }
    }
}

struct RawEvent {
    kind: sys::rdma_cm_event_type::Type,
    status: i32,
    id: NonNull<sys::rdma_cm_id>,
    /// Names no link for the listener or a new request.
    link: LinkId,
    private_data: PrivateData,
    reads: ReadDepth,
    /// On iWARP, whether a listener has spoken. Its refusal may have the status of a closed port.
    is_answer: bool,
}

/// An owned `rdma_cm_id`.
pub(super) struct Id(NonNull<sys::rdma_cm_id>);

impl Id {
    pub fn new(channel: &Channel) -> Result<Self, Errno> {
        let mut id = ptr::null_mut();
        // SAFETY: the channel is live.
        check(unsafe {
            sys::rdma_create_id(
                channel.0.as_ptr(),
                &mut id,
                ptr::null_mut(),
                sys::rdma_port_space::RDMA_PS_TCP,
            )
        })?;
        created(id).map(Self)
    }

    pub fn as_ptr(&self) -> *mut sys::rdma_cm_id {
        self.0.as_ptr()
    }

    pub fn fields(&self) -> &sys::rdma_cm_id {
        // SAFETY: the id is live, and librdmacm changes it only inside calls that we make.
        unsafe { self.0.as_ref() }
    }

    pub fn queue_pair(&self) -> Option<NonNull<sys::ibv_qp>> {
        NonNull::new(self.fields().qp)
    }

    /// Its queue pair's number.
    pub fn number(&self) -> Option<u32> {
        // SAFETY: the queue pair is live.
        self.queue_pair().map(|qp| unsafe { qp.as_ref().qp_num })
    }

    /// The adapter that the id is bound to, if it is one of `nics`.
    pub fn nic(&self, nics: &[Nic]) -> Option<NicId> {
        nics.iter().position(|nic| nic.context.as_ptr() == self.fields().verbs)
    }

    /// The address of ours that the id is bound to, with no port.
    pub fn source(&self) -> Option<SocketAddr> {
        // SAFETY: the id is live, and its route starts with room for a socket address of any family.
        let mut source = socket_of(&unsafe {
            SockaddrStorage::from_raw((&raw const self.fields().route.addr).cast(), None)
        }?)?;
        source.set_port(0);
        Some(source)
    }

    /// The peer's address.
    pub fn destination(&self) -> Option<SocketAddr> {
        let address = &raw const self.fields().route.addr.__bindgen_anon_2;
        // SAFETY: the id is live, and this has room for a socket address of any family.
        socket_of(&unsafe { SockaddrStorage::from_raw(address.cast(), None) }?)
    }

    pub fn bind(&mut self, address: SocketAddr) -> Result<(), Errno> {
        let address = SockaddrStorage::from(address);
        // SAFETY: the id is live, and the address is only read.
        check(unsafe { sys::rdma_bind_addr(self.as_ptr(), address.as_ptr().cast_mut()) })
    }

    pub fn set_option(&self, (level, name): IdOption, value: &[u8]) -> Result<(), Errno> {
        let (start, len) = (value.as_ptr().cast_mut().cast(), value.len());
        // SAFETY: the id is live, and the call only reads that many bytes.
        check(unsafe { sys::rdma_set_option(self.as_ptr(), level as i32, name as i32, start, len) })
    }

    fn listen(channel: &Channel, on: SocketAddr) -> Result<(Self, u16), Errno> {
        let mut id = Self::new(channel)?;
        id.set_option(ONE_FAMILY, &1i32.to_ne_bytes())?;
        id.bind(on)?;
        // SAFETY: the id is live and bound.
        let port = unsafe {
            check(sys::rdma_listen(id.as_ptr(), BACKLOG))?;
            u16::from_be(sys::rdma_get_src_port(id.as_ptr()))
        };
        Ok((id, port))
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: the id is ours, its events are acknowledged, and `Link` has destroyed any queue pair.
        unsafe { sys::rdma_destroy_id(self.as_ptr()) };
    }
}

impl Verbs {
    pub(super) fn add_link(&mut self, link: Link) -> LinkId {
        let id = link.id.as_ptr();
        let key = self.links.insert(link);
        // SAFETY: the id is live, and its context is ours to use.
        unsafe {
            (*id).context = ptr::without_provenance_mut::<c_void>(key.data().as_ffi() as usize)
        };
        key
    }

    /// The connection manager cannot route loopback addresses, so one of the host's stands in.
    fn without_loopback(&self, mut address: SocketAddr) -> SocketAddr {
        if address.ip().is_loopback() {
            let same_family =
                self.addresses.iter().find(|own| own.ip.is_ipv4() == address.is_ipv4());
            address.set_ip(same_family.unwrap_or(&self.addresses[0]).ip);
        }
        address
    }

    pub(super) fn start_listener(&mut self, on: SocketAddr) -> Result<u16, DeviceError> {
        let (id, port) = Id::listen(&self.channel, on).map_err(|errno| match errno {
            Errno::EADDRINUSE => DeviceError::PortInUse(on.port()),
            Errno::EADDRNOTAVAIL if on.ip().is_unspecified() => DeviceError::PortInUse(on.port()),
            Errno::EADDRNOTAVAIL | Errno::ENODEV | Errno::ENOENT => DeviceError::ForeignAddress(on),
            Errno::EACCES => DeviceError::PrivilegedPort(on.port()),
            errno => DeviceError::system("listen", errno),
        })?;
        if !on.ip().is_unspecified() {
            id.nic(&self.nics).ok_or(DeviceError::ForeignAddress(on))?;
        }
        self.listeners.push(id);
        self.steering.listens_on(on.ip());
        Ok(port)
    }

    pub(super) fn resolve_address(
        &mut self,
        to: SocketAddr,
        from: Option<IpAddr>,
    ) -> Result<LinkId, Loss> {
        if let Some(error) = self.total_failure() {
            return Err(Loss::Local(error.clone()));
        }
        let to = self.without_loopback(to);
        let id = Id::new(&self.channel)
            .map_err(|errno| Loss::Local(DeviceError::system("start a connection", errno)))?;
        // Naming a source keeps the route on the chosen device.
        let source =
            self.addresses.iter().find(|own| self.restricted && own.ip.is_ipv4() == to.is_ipv4());
        let source = self.steering.source(to).or(from).or(source.map(|own| own.ip));
        let source = source.map(|ip| SockaddrStorage::from(SocketAddr::new(ip, 0)));
        let source = source.as_ref().map_or(ptr::null(), SockaddrLike::as_ptr);
        let to = SockaddrStorage::from(to);
        // SAFETY: the id is live, and the addresses are only read.
        check(unsafe {
            sys::rdma_resolve_addr(
                id.as_ptr(),
                source.cast_mut(),
                to.as_ptr().cast_mut(),
                RESOLVE_TIMEOUT_MS,
            )
        })
        .map_err(|_| Loss::NoRoute)?;
        Ok(self.add_link(Link::new(id)))
    }

    pub(super) fn next_cm_event(&mut self) -> Option<CmEvent> {
        loop {
            let event = self.channel.next()?;
            if let Some(event) = self.translate(event) {
                return Some(event);
            }
        }
    }

    pub(super) fn resolved(&self, link: LinkId, nic: NicId) -> CmEvent {
        match &self.nics[nic].health.failure {
            Some(error) => CmEvent::Lost { link, loss: Loss::Local(error.clone()) },
            None => CmEvent::Resolved { link, nic },
        }
    }

    /// An error names only the kind of failure, so the log has the status. One that is out of the
    /// ordinary is a warning the first time.
    fn note_status(&mut self, kind: sys::rdma_cm_event_type::Type, status: i32) {
        if status == 0 {
            return;
        }
        // SAFETY: the call returns a string constant for any number.
        let name = unsafe { CStr::from_ptr(sys::rdma_event_str(kind)) }.to_string_lossy();
        let ordinary =
            [IB_CM_REJ_INVALID_SERVICE_ID, IB_CM_REJ_CONSUMER_DEFINED, TCP_REFUSED, TCP_RESET];
        if ordinary.contains(&status) || self.warned.contains(&(kind, status)) {
            note!(Debug, "the connection manager reports {name} with status {status}");
        } else {
            self.warned.push((kind, status));
            note!(Warn, "the connection manager reports {name} with status {status}");
        }
    }

    fn translate(&mut self, event: RawEvent) -> Option<CmEvent> {
        use sys::rdma_cm_event_type::*;
        let RawEvent { kind, status, id, link, private_data, reads, is_answer } = event;
        if kind == RDMA_CM_EVENT_CONNECT_REQUEST {
            // Dropping the link refuses a request on a device that we must not use.
            let link = Link::requested(Id(id));
            let nic =
                link.id.nic(&self.nics).filter(|&nic| self.nics[nic].health.failure.is_none())?;
            return Some(CmEvent::Request { link: self.add_link(link), nic, private_data, reads });
        }
        if matches!(kind, RDMA_CM_EVENT_DEVICE_REMOVAL | RDMA_CM_EVENT_ADDR_CHANGE) {
            // SAFETY: only we destroy our ids, and none has been since the event was read.
            let context = unsafe { id.as_ref().verbs };
            if let Some(nic) = self.nics.iter().position(|nic| nic.context.as_ptr() == context) {
                match kind {
                    RDMA_CM_EVENT_ADDR_CHANGE => self.list_addresses_again(nic),
                    _ => self.retire(nic, REMOVED),
                }
                return self.pending.pop_front();
            }
        }
        match self.steer(kind, link) {
            Ok(false) => {}
            Ok(true) => return None,
            Err(errno) => {
                let error = DeviceError::system("apply traffic_class or service_level", errno);
                return Some(CmEvent::Lost { link, loss: Loss::Local(error) });
            }
        }
        self.note_status(kind, status);
        let id = &self.links.get(link)?.id;
        let loss = match kind {
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                // SAFETY: the id is live.
                check(unsafe { sys::rdma_resolve_route(id.as_ptr(), ROUTE_TIMEOUT_MS) }).err()?;
                Loss::NoRoute
            }
            RDMA_CM_EVENT_ROUTE_RESOLVED => match id.nic(&self.nics) {
                Some(nic) if self.nics[nic].is_soft_iwarp() => {
                    self.try_to_reach(link, nic).err()?
                }
                Some(nic) => return Some(self.resolved(link, nic)),
                None => Loss::NoRoute,
            },
            RDMA_CM_EVENT_ESTABLISHED => {
                self.end_trial(link);
                return Some(CmEvent::Established { link, private_data, reads });
            }
            RDMA_CM_EVENT_ADDR_ERROR | RDMA_CM_EVENT_ROUTE_ERROR => Loss::NoRoute,
            RDMA_CM_EVENT_REJECTED if private_data != [0; _] => {
                return Some(CmEvent::Rejected { link, private_data });
            }
            RDMA_CM_EVENT_REJECTED => match status {
                IB_CM_REJ_INVALID_SERVICE_ID | TCP_REFUSED if !is_answer => Loss::Vacant,
                _ => Loss::Refused,
            },
            RDMA_CM_EVENT_UNREACHABLE | RDMA_CM_EVENT_CONNECT_ERROR => Loss::NoAnswer,
            RDMA_CM_EVENT_DISCONNECTED => Loss::Disconnected,
            // The id had not yet told us its adapter.
            RDMA_CM_EVENT_DEVICE_REMOVAL => Loss::NoRoute,
            _ => return None,
        };
        Some(CmEvent::Lost { link, loss })
    }
}
