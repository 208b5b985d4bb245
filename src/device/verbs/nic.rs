//! One adapter: its limits, its protection domain and its channel for wake-ups.

use std::ffi::CStr;
use std::mem;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Once;

use nix::errno::Errno;
use nix::sys::epoll::Epoll;

use super::health::Health;
use super::{check, created, sys, watch};
use crate::device::adapter::{Limits, WindowKind};
use crate::error::DeviceError;

/// The vendor ids of the software adapters.
const SOFTROCE: u32 = 0xff_ffff;
const SOFT_IWARP: u32 = 0x62_6d74;

/// The adapters that this process may open. librdmacm keeps their contexts open while it lives.
pub(super) struct DeviceList(NonNull<*mut sys::ibv_context>, usize);

impl DeviceList {
    pub fn new() -> Option<Self> {
        let mut count = 0;
        // SAFETY: the call only writes the count.
        let list = NonNull::new(unsafe { sys::rdma_get_devices(&mut count) })?;
        Some(Self(list, count as usize))
    }

    fn contexts(&self) -> &[*mut sys::ibv_context] {
        // SAFETY: the list has that many entries.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.1) }
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and `Verbs` drops its adapters first.
        unsafe { sys::rdma_free_devices(self.0.as_ptr()) }
    }
}

/// Call this before any device is opened. Some drivers pin memory then, after which it is too late.
pub(super) fn make_forks_safe() {
    static ONCE: Once = Once::new();
    // SAFETY: neither call takes an argument. Old kernels give a child the pinned pages and
    // leave the parent a copy, unless libibverbs is told to keep those pages from it.
    ONCE.call_once(|| unsafe {
        let is_needed = sys::ibv_is_fork_initialized() == sys::ibv_fork_status::IBV_FORK_DISABLED;
        if is_needed && sys::ibv_fork_init() != 0 {
            note!(Warn, "memory was registered before Verbline started, so a fork may corrupt transfers: set RDMAV_FORK_SAFE=1");
        }
    });
}

/// # Safety
/// The context is live.
pub(super) unsafe fn is_iwarp(context: *mut sys::ibv_context) -> bool {
    // SAFETY: a live context has a device.
    unsafe { (*(*context).device).transport_type == sys::ibv_transport_type::IBV_TRANSPORT_IWARP }
}

pub(super) struct Nic {
    pub name: String,
    /// librdmacm shares one context among all its users in the process.
    pub context: NonNull<sys::ibv_context>,
    domain: Option<NonNull<sys::ibv_pd>>,
    channel: Option<NonNull<sys::ibv_comp_channel>>,
    /// No query gives the inline limit, so it is learnt from refusals.
    pub inline_limit: u32,
    pub health: Health,
}

impl Nic {
    /// The list must outlive the adapters.
    pub fn all(list: &DeviceList) -> Vec<Self> {
        let contexts = list.contexts();
        let nic = |context: NonNull<sys::ibv_context>| {
            // SAFETY: a live context has a device, whose name ends in a NUL.
            let name = unsafe { CStr::from_ptr((*context.as_ref().device).name.as_ptr()) };
            Self {
                name: name.to_string_lossy().into(),
                context,
                domain: None,
                channel: None,
                inline_limit: u32::MAX,
                health: Health::default(),
            }
        };
        contexts.iter().filter_map(|&context| NonNull::new(context)).map(nic).collect()
    }

    pub fn open(&mut self, epoll: &Epoll) -> Result<Limits, DeviceError> {
        let failed = |action: &'static str| move |errno: Errno| DeviceError::system(action, errno);
        let context = self.context.as_ptr();
        if self.domain.is_none() {
            // SAFETY: the context is live.
            self.domain = Some(
                created(unsafe { sys::ibv_alloc_pd(context) })
                    .map_err(failed("allocate a protection domain"))?,
            );
        }
        if self.channel.is_none() {
            // SAFETY: the context is live.
            let channel = created(unsafe { sys::ibv_create_comp_channel(context) })
                .map_err(failed("create a completion channel"))?;
            self.channel = Some(channel);
            // SAFETY: the channel was just created.
            watch(epoll, unsafe { channel.as_ref().fd })
                .map_err(failed("watch a completion channel"))?;
        }
        self.limits().map_err(failed("query the device"))
    }

    pub fn is_open(&self) -> bool {
        self.channel.is_some()
    }

    /// Where its asynchronous events arrive.
    pub fn event_fd(&self) -> RawFd {
        // SAFETY: the context is live.
        unsafe { self.context.as_ref().async_fd }
    }

    /// The descriptors of an adapter that was removed stay readable, and would let nobody sleep.
    pub fn unwatch(&self, epoll: &Epoll) {
        // SAFETY: the channel is live.
        let completions = self.channel.map(|channel| unsafe { channel.as_ref().fd });
        for fd in completions.into_iter().chain([self.event_fd()]) {
            // SAFETY: the channel and the context keep their descriptors open.
            let _ = epoll.delete(unsafe { BorrowedFd::borrow_raw(fd) });
        }
    }

    pub fn limits(&self) -> Result<Limits, Errno> {
        use sys::ibv_device_cap_flags as Flags;
        let context = self.context.as_ptr();
        // SAFETY: the structure holds only integers, and the context is live.
        let (device, iwarp) = unsafe {
            let mut device: sys::ibv_device_attr = mem::zeroed();
            check(sys::ibv_query_device(context, &mut device))?;
            (device, is_iwarp(context))
        };
        let ports =
            (1..=device.phys_port_cnt).filter_map(|port| query_port(self.context, port).ok());
        let claims = |flags| device.device_cap_flags & flags != 0;
        let kinds = [
            (
                WindowKind::Type2,
                claims(Flags::IBV_DEVICE_MEM_WINDOW_TYPE_2A | Flags::IBV_DEVICE_MEM_WINDOW_TYPE_2B),
            ),
            (WindowKind::Type1, claims(Flags::IBV_DEVICE_MEM_WINDOW)),
        ];
        // An iWARP queue pair cannot be connected to itself, so a bind cannot be tried there.
        let usable = |&(kind, claimed): &(WindowKind, bool)| {
            (claimed && !iwarp && device.max_mw > 0).then_some(kind)
        };
        Ok(Limits {
            name: self.name.clone(),
            max_queue_depth: device.max_qp_wr as u32,
            max_cq_entries: device.max_cqe as u32,
            max_transfer: ports
                .map(|port| port.max_msg_sz as usize)
                .filter(|&size| size > 0)
                .min()
                .unwrap_or(1 << 20),
            max_reads: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).clamp(0, 254) as u8,
            windows: kinds.iter().filter_map(usable).collect(),
            max_windows: device.max_mw as usize,
            read_needs_remote_write: iwarp,
            write_completion_means_placed: !iwarp,
            atomics: !iwarp && device.atomic_cap != sys::ibv_atomic_cap::IBV_ATOMIC_NONE,
        })
    }

    pub fn is_softroce(&self) -> bool {
        self.vendor() == Some(SOFTROCE)
    }

    pub fn is_soft_iwarp(&self) -> bool {
        self.vendor() == Some(SOFT_IWARP)
    }

    fn vendor(&self) -> Option<u32> {
        // SAFETY: the structure holds only integers, and the context is live.
        unsafe {
            let mut device: sys::ibv_device_attr = mem::zeroed();
            (sys::ibv_query_device(self.context.as_ptr(), &mut device) == 0)
                .then_some(device.vendor_id)
        }
    }

    pub fn domain(&self) -> *mut sys::ibv_pd {
        self.domain.expect("the adapter is open").as_ptr()
    }

    pub fn create_cq(&self, entries: u32) -> Result<NonNull<sys::ibv_cq>, Errno> {
        let channel = self.channel.expect("the adapter is open").as_ptr();
        // SAFETY: the context and its channel are live.
        created(unsafe {
            // Each vector is an interrupt, and the ranks of a host should not all wake by one.
            let vector = std::process::id() as i32 % self.context.as_ref().num_comp_vectors.max(1);
            sys::ibv_create_cq(
                self.context.as_ptr(),
                entries as i32,
                ptr::null_mut(),
                channel,
                vector,
            )
        })
    }

    /// Consumes one wake-up and returns the queue that it came from.
    pub fn next_fired_queue(&self) -> Option<NonNull<sys::ibv_cq>> {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live and does not block. It reports only live queues.
        unsafe {
            check(sys::ibv_get_cq_event(self.channel?.as_ptr(), &mut cq, &mut context)).ok()?;
            sys::ibv_ack_cq_events(cq, 1);
        }
        NonNull::new(cq)
    }
}

pub(super) fn query_port(
    context: NonNull<sys::ibv_context>,
    port: u8,
) -> Result<sys::ibv_port_attr, Errno> {
    // SAFETY: the structure holds only integers and starts with the older one that this call
    // fills. The device list keeps the context open.
    unsafe {
        let mut attributes: sys::ibv_port_attr = mem::zeroed();
        check(sys::ibv_query_port(context.as_ptr(), port, (&raw mut attributes).cast()))?;
        Ok(attributes)
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        // SAFETY: both are ours. Each call refuses, and so only leaks, if its object is in use.
        unsafe {
            self.channel.map(|channel| sys::ibv_destroy_comp_channel(channel.as_ptr()));
            self.domain.map(|domain| sys::ibv_dealloc_pd(domain.as_ptr()));
        }
    }
}
