//! `fi_getinfo`: what the provider offers, cut down to what the program asks for.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::SocketAddr;
use std::{mem, ptr};

use verbline::raw::INJECT_LIMIT;

use crate::boundary::{Result, given_mut};
use crate::objects::cq::ERROR_TEXT_SIZE;
use crate::places::{self, NAME_SIZE, RawName};
use crate::sys::*;
use crate::{program, settings};

/// Of the provider, its one fabric and its one domain.
pub const NAME: &CStr = c"verbline";

const TWO_SIDED: u64 = FI_MSG | FI_TAGGED;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const ACCESSES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const TX_CAPS: u64 = TWO_SIDED | ONE_SIDED | FI_SEND | FI_READ | FI_WRITE;
const RX_CAPS: u64 = TWO_SIDED
    | ONE_SIDED
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV
    | FI_SOURCE;
/// Remote CQ data was once a capability, and some programs still ask for it as one.
pub const CAPS: u64 = TX_CAPS | RX_CAPS | REACH | FI_REMOTE_CQ_DATA;

pub const LEVELS: u64 =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
pub const TX_FLAGS: u64 = FI_COMPLETION | FI_INJECT | LEVELS;
pub const RX_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

const ORDER: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;
/// Only atomics are ordered, and they are one word long.
const ORDERED_SIZE: usize = 8;
const MAX_MESSAGE: usize = isize::MAX as usize;
/// Queues grow as needed, so these are advice, and a program that asks for more gets more.
const QUEUE_SIZE: usize = 16384;
const IOV_LIMIT: usize = 64;
const OBJECTS: usize = 65536;
const MR_MODE: c_int = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

/// The program's hints, with zeros for every part that it left out.
struct Hints {
    given: bool,
    info: fi_info,
    tx: fi_tx_attr,
    rx: fi_rx_attr,
    ep: fi_ep_attr,
    domain: fi_domain_attr,
    fabric: fi_fabric_attr,
}

/// # Safety
/// `pointer` is null or valid, and all zeros are a `T`.
unsafe fn or_zeros<T: Copy>(pointer: *const T) -> T {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref().copied().unwrap_or_else(|| mem::zeroed()) }
}

impl Hints {
    /// # Safety
    /// `hints` is null or a valid `fi_info`, and outlives the result.
    unsafe fn read(hints: *const fi_info) -> Self {
        // SAFETY: these are plain C structures.
        unsafe {
            let info = or_zeros(hints);
            Self {
                given: !hints.is_null(),
                info,
                tx: or_zeros(info.tx_attr),
                rx: or_zeros(info.rx_attr),
                ep: or_zeros(info.ep_attr),
                domain: or_zeros(info.domain_attr),
                fabric: or_zeros(info.fabric_attr),
            }
        }
    }

    /// The first thing asked for that the provider lacks.
    fn unmet(&self) -> Option<&'static str> {
        let Self { info, tx, rx, ep, domain, fabric, .. } = self;
        // SAFETY: `read` was promised valid hints.
        let is_ours = |name: *mut c_char| name.is_null() || unsafe { CStr::from_ptr(name) } == NAME;
        let contexts = [ep.tx_ctx_cnt, ep.rx_ctx_cnt, domain.max_ep_tx_ctx, domain.max_ep_rx_ctx];
        let ordered = [ep.max_order_raw_size, ep.max_order_war_size, ep.max_order_waw_size];
        [
            (matches!(ep.type_, FI_EP_UNSPEC | FI_EP_RDM), "endpoint type"),
            (
                (info.caps | tx.caps | rx.caps) & !CAPS == 0 && domain.caps & !REACH == 0,
                "capabilities",
            ),
            (is_ours(fabric.name) && is_ours(domain.name), "fabric or domain name"),
            (
                info.addr_format == FI_FORMAT_UNSPEC && ep.protocol == FI_PROTO_UNSPEC,
                "address format or protocol",
            ),
            (info.dest_addr.is_null() || info.dest_addrlen == NAME_SIZE, "destination address"),
            (tx.op_flags & !TX_FLAGS == 0 && rx.op_flags & !RX_FLAGS == 0, "operation flags"),
            ((tx.msg_order | rx.msg_order) & !ORDER == 0, "message order"),
            (tx.comp_order | rx.comp_order == 0, "completion order"),
            (ordered.iter().all(|&size| size <= ORDERED_SIZE), "ordered size"),
            (tx.inject_size <= INJECT_LIMIT && ep.max_msg_size <= MAX_MESSAGE, "message size"),
            (tx.rma_iov_limit <= 1 && domain.mr_iov_limit <= 1, "remote IOV limit"),
            (contexts.iter().all(|&count| count <= 1), "scalable endpoint"),
            (domain.max_ep_stx_ctx | domain.max_ep_srx_ctx == 0, "shared context"),
            (domain.data_progress != FI_PROGRESS_AUTO, "automatic progress"),
            (domain.cq_data_size <= 8, "CQ data size"),
            (ep.auth_key_size == 0 && domain.auth_key_size == 0, "authorization key"),
        ]
        .into_iter()
        .find_map(|(met, what)| (!met).then_some(what))
    }

    /// The registration mode for one-sided operations, if the program can live with ours.
    fn mr_mode(&self, api: u32) -> Option<c_int> {
        const NEEDED: c_int = FI_MR_ALLOCATED | FI_MR_PROV_KEY;
        match self.domain.mr_mode {
            _ if !self.given => Some(MR_MODE),
            FI_MR_BASIC => Some(FI_MR_BASIC),
            0 if api < version(1, 5) => Some(FI_MR_BASIC),
            mode => (mode & NEEDED == NEEDED).then_some(mode & MR_MODE),
        }
    }
}

/// Adds the directions that a capability implies when none is named.
pub fn with_directions(mut caps: u64) -> u64 {
    for (kinds, directions) in [(TWO_SIDED, FI_SEND | FI_RECV), (ONE_SIDED, ACCESSES)] {
        if caps & kinds != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    caps
}

fn caps(asked: u64, may_register: bool) -> Option<u64> {
    let mut caps = asked | REACH;
    if asked & (TWO_SIDED | ONE_SIDED) == 0 {
        caps |= TWO_SIDED | if may_register { ONE_SIDED } else { 0 };
    }
    if asked == 0 {
        caps |= FI_DIRECTED_RECV;
    }
    if caps & FI_MSG != 0 {
        caps |= FI_MULTI_RECV;
    }
    (may_register || caps & ONE_SIDED == 0).then(|| with_directions(caps))
}

/// The default flags of transmit operations.
///
/// MPICH asks for delivery completion on the one endpoint that has both its windows and its
/// messages. It needs that for writes, which have it anyway, and it would cost each send an
/// acknowledgement. So the answer to such a request leaves the level out. Any other program gets
/// what it asked for.
fn default_flags(asked: u64, caps: u64) -> u64 {
    const BOTH: u64 = FI_TAGGED | FI_RMA;
    if caps & BOTH == BOTH && program::is_mpi() { asked & !FI_DELIVERY_COMPLETE } else { asked }
}

/// An empty `fi_info` of the running libfabric's size.
///
/// The linker would bind `fi_dupinfo` to the version that we were built with, and in a later
/// release that one allocates the shorter structures of its day.
fn allocate() -> Result<*mut fi_info> {
    // SAFETY: this library links to libfabric, so it stays loaded, and the symbol has this type.
    unsafe {
        let library = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        if library.is_null() {
            return Err(FI_ENOSYS);
        }
        let symbol = libc::dlsym(library, c"fi_dupinfo".as_ptr());
        libc::dlclose(library);
        let duplicate = mem::transmute::<
            *mut c_void,
            Option<unsafe extern "C" fn(*const fi_info) -> *mut fi_info>,
        >(symbol);
        Some(duplicate.ok_or(FI_ENOSYS)?(ptr::null()))
            .filter(|info| !info.is_null())
            .ok_or(FI_ENOMEM)
    }
}

/// `place` is where the program asks to listen if it `is_source`, or else whom it means to reach.
fn answer(
    api: u32,
    hints: &Hints,
    place: Option<SocketAddr>,
    is_source: bool,
) -> Result<*mut fi_info> {
    let lacks = |what| {
        log::info!("the hints cannot be met: {what}");
        FI_ENODATA
    };
    hints.unmet().map_or(Ok(()), |what| Err(lacks(what)))?;
    let mr_mode = hints.mr_mode(api);
    let caps =
        caps(hints.info.caps, mr_mode.is_some()).ok_or_else(|| lacks("registration mode"))?;
    let source = match place.filter(|_| is_source) {
        Some(place) => Some(place).filter(|&place| places::may_listen(place)),
        // SAFETY: `Hints::read` was promised valid hints.
        None => unsafe { places::source(&hints.info) },
    };
    let source =
        source.ok_or_else(|| lacks("source address, which for an MPI can have no port"))?;
    let name = |place| places::encode(&places::address_of(place));
    // SAFETY: `unmet` has checked the address's length.
    let hinted = unsafe { hints.info.dest_addr.cast::<RawName>().as_ref() }.copied();
    let destination = place.filter(|_| !is_source).map(name).or(hinted);
    let inject_size = settings::inject_size(source)?.max(hints.tx.inject_size);
    let or = |asked: u32, default: u32| if asked == 0 { default } else { asked };

    let answer = allocate()?;
    // SAFETY: `fi_dupinfo` has allocated the structure and each of its five parts.
    let (info, tx, rx, ep, domain, fabric) = unsafe {
        let info = *answer;
        (
            &mut *answer,
            &mut *info.tx_attr,
            &mut *info.rx_attr,
            &mut *info.ep_attr,
            &mut *info.domain_attr,
            &mut *info.fabric_attr,
        )
    };
    info.caps = caps;
    // SAFETY: the name is a C string. `fi_freeinfo` frees these.
    [fabric.name, domain.name] = [(); 2].map(|()| unsafe { libc::strdup(NAME.as_ptr()) });
    (info.src_addr, info.src_addrlen) = places::give(&name(source));
    if let Some(destination) = destination {
        (info.dest_addr, info.dest_addrlen) = places::give(&destination);
    }

    (tx.caps, rx.caps) = (caps & TX_CAPS, caps & RX_CAPS);
    (tx.op_flags, rx.op_flags) = (default_flags(hints.tx.op_flags, caps), hints.rx.op_flags);
    (tx.msg_order, rx.msg_order) = (ORDER, ORDER);
    (tx.size, rx.size) = (hints.tx.size.max(QUEUE_SIZE), hints.rx.size.max(QUEUE_SIZE));
    (tx.iov_limit, rx.iov_limit) =
        (hints.tx.iov_limit.max(IOV_LIMIT), hints.rx.iov_limit.max(IOV_LIMIT));
    (tx.inject_size, tx.rma_iov_limit) = (inject_size, 1);

    (ep.type_, ep.protocol_version, ep.max_msg_size) = (FI_EP_RDM, 1, MAX_MESSAGE);
    [ep.max_order_raw_size, ep.max_order_war_size, ep.max_order_waw_size] = [ORDERED_SIZE; 3];
    // Any mask works, which libfabric writes as 64 fields of one bit.
    ep.mem_tag_format = match hints.ep.mem_tag_format {
        0 => 0xaaaa_aaaa_aaaa_aaaa,
        asked => asked,
    };
    (ep.tx_ctx_cnt, ep.rx_ctx_cnt) = (1, 1);

    domain.threading = or(hints.domain.threading, FI_THREAD_SAFE);
    domain.control_progress = or(hints.domain.control_progress, FI_PROGRESS_AUTO);
    domain.data_progress = FI_PROGRESS_MANUAL;
    domain.resource_mgmt = FI_RM_ENABLED;
    domain.av_type = hints.domain.av_type;
    domain.mr_mode = mr_mode.filter(|_| caps & ONE_SIDED != 0).unwrap_or(0);
    (domain.mr_key_size, domain.cq_data_size) = (8, 8);
    (domain.max_ep_tx_ctx, domain.max_ep_rx_ctx, domain.mr_iov_limit) = (1, 1, 1);
    [domain.cq_cnt, domain.cntr_cnt, domain.mr_cnt] = [OBJECTS; 3];
    [domain.ep_cnt, domain.tx_ctx_cnt, domain.rx_ctx_cnt] = [OBJECTS; 3];
    (domain.caps, domain.max_err_data) = (REACH, ERROR_TEXT_SIZE);
    Ok(answer)
}

entry_points! {
    pub fn getinfo(api: u32, node: *const c_char, service: *const c_char, flags: u64, hints: *const fi_info, out: *mut *mut fi_info) -> c_int {
        let has_place = !node.is_null() || !service.is_null();
        let place = has_place.then(|| places::resolve(node, service, flags)).transpose().map_err(|_| FI_ENODATA)?;
        let out = given_mut(out)?;
        *out = answer(api, &Hints::read(hints), place, flags & FI_SOURCE != 0)?;
        Ok(())
    }
}
