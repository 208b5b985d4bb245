//! The domain: the unit of locking, and the owner of memory regions.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::fabric::Fabric;
use super::{Class, Object, av, base_ops, counter, cq, endpoint, header, mr, table};
use crate::boundary::{given, nosys};
use crate::calls::atomic;
use crate::program;
use crate::registry::Registry;
use crate::sys::*;

pub struct Domain {
    /// Absent under `FI_THREAD_DOMAIN`, where the program keeps its threads apart.
    lock: Option<Mutex<()>>,
    /// Registering is a control call, which any thread may make at any time.
    registry: Mutex<Registry>,
    /// The interface version that the program asked for.
    pub api: u32,
    /// Whether peers name a place by its address, and not by its offset in the region.
    pub virtual_addresses: bool,
    /// Whether an access that misses its key's region goes to the region that holds its address.
    ///
    /// Within a host, Open MPI 5 reads a dynamic window's keys from the target's table with no
    /// lock, while `MPI_Win_attach` moves the entries. So it can give a right address with another
    /// region's key. It checks each access's range itself.
    pub mends_keys: bool,
    _fabric: Arc<Object<Fabric>>,
}

impl Class for Domain {
    type Face = fid_domain;
    const CLASS: u32 = FI_CLASS_DOMAIN;
}

impl Domain {
    /// While the result lives, this thread alone uses the domain's endpoints, queues and counters.
    #[inline(always)]
    pub fn enter(&self) -> Option<MutexGuard<'_, ()>> {
        self.lock.as_ref().map(lock)
    }

    pub fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.registry)
    }
}

/// A panic has been reported as an error already, and must not fail every later call too.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

static BASE: fi_ops = base_ops::<Domain>();

static OPS: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: Some(av::open),
    cq_open: Some(cq::open),
    endpoint: Some(endpoint::open),
    scalable_ep: Some(nosys::of4),
    cntr_open: Some(counter::open),
    poll_open: Some(nosys::of3),
    stx_ctx: Some(nosys::of4),
    srx_ctx: Some(nosys::of4),
    query_atomic: Some(atomic::query),
    query_collective: Some(nosys::of4),
    endpoint2: Some(nosys::of5),
};

entry_points! {
    pub fn open(fabric: *mut fid_fabric, info: *mut fi_info, out: *mut *mut fid_domain, context: *mut c_void) -> c_int {
        let attr = given(given(info)?.domain_attr)?;
        let virtual_addresses = attr.mr_mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC) != 0;
        let domain = Domain {
            lock: (attr.threading != FI_THREAD_DOMAIN).then(Mutex::default),
            registry: Mutex::default(),
            api: (*fabric).api_version,
            virtual_addresses,
            mends_keys: virtual_addresses && program::is_open_mpi(),
            _fabric: Object::share(fabric),
        };
        let face = fid_domain { fid: header::<Domain>(&BASE, context), ops: table(&OPS), mr: table(&mr::OPS) };
        Object::publish(out, || Ok((face, domain)))
    }
}
