//! The fabric, which has no state, and the domain: the unit of locking, and the owner of MRs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Class, Object};
use crate::program;
use crate::registry::Registry;
use crate::sys::*;

pub struct Fabric;

impl Class for Fabric {
    type Face = fid_fabric;
    const CLASS: u32 = FI_CLASS_FABRIC;
}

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
    pub fn new(fabric: Arc<Object<Fabric>>, api: u32, attr: &fi_domain_attr) -> Self {
        let virtual_addresses = attr.mr_mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC) != 0;
        Self {
            lock: (attr.threading != FI_THREAD_DOMAIN).then(Mutex::default),
            registry: Mutex::default(),
            api,
            virtual_addresses,
            mends_keys: virtual_addresses && program::is_open_mpi(),
            _fabric: fabric,
        }
    }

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
