//! Memory regions. One belongs to a domain, so it is exposed on each of the domain's endpoints.
//!
//! Its 64-bit key is too short to hold a `RemoteKey`. A peer trades it for one by asking.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use verbline::raw::IoVec;
use verbline::{Endpoint, Name, Permission, Region, RemoteKey};

use super::domain::Domain;
use super::{Class, Object, base_ops, header};
use crate::boundary::{Result, given, list, only_flags};
use crate::failure::refuse;
use crate::sys::*;

const REMOTE: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;

/// What a key stands for.
pub struct Grant {
    /// The number by which a peer names the region's first byte.
    pub base: u64,
    pub access: u64,
    pub key: RemoteKey,
}

impl Grant {
    pub fn encode(&self, into: &mut Vec<u8>) {
        into.extend([self.base, self.access].map(u64::to_le_bytes).as_flattened());
        into.extend(self.key.to_bytes());
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (base, bytes) = bytes.split_first_chunk()?;
        let (access, bytes) = bytes.split_first_chunk()?;
        let key = RemoteKey::from_bytes(bytes).ok()?;
        Some(Self { base: u64::from_le_bytes(*base), access: u64::from_le_bytes(*access), key })
    }
}

/// A domain's regions that peers may use, and its endpoints.
pub struct Registry {
    endpoints: Vec<Arc<Endpoint>>,
    regions: FxHashMap<u64, Registration>,
    last_key: u64,
}

struct Registration {
    memory: IoVec,
    base: u64,
    access: u64,
    /// One for each endpoint, under that endpoint's name.
    exposures: SmallVec<[(Name, Region); 1]>,
}

impl Default for Registry {
    fn default() -> Self {
        // Peers cache what a key stands for, so keys count up and never return. The random start
        // keeps one domain's key from meaning something in another.
        let last_key = RandomState::new().hash_one(0) >> 1;
        Self { endpoints: Vec::new(), regions: FxHashMap::default(), last_key }
    }
}

impl Registration {
    fn expose(&self, endpoint: &Endpoint) -> Result<(Name, Region)> {
        let permission = if self.access & FI_REMOTE_WRITE == 0 {
            Permission::ReadOnly
        } else {
            Permission::ReadWrite
        };
        // SAFETY: under `FI_MR_ALLOCATED` the program keeps the memory until it closes the region.
        let exposure = unsafe { endpoint.expose_raw(self.memory, permission) }.map_err(refuse)?;
        Ok((endpoint.address().name(), exposure))
    }
}

impl Registry {
    pub fn add_endpoint(&mut self, endpoint: &Arc<Endpoint>) -> Result {
        let exposures: Vec<_> =
            self.regions.values().map(|region| region.expose(endpoint)).collect::<Result<_>>()?;
        self.regions
            .values_mut()
            .zip(exposures)
            .for_each(|(region, exposure)| region.exposures.push(exposure));
        self.endpoints.push(endpoint.clone());
        Ok(())
    }

    /// Lets the endpoint close. Its exposures stay, since peers can use them while it drains and
    /// closing a region meanwhile must still revoke them.
    pub fn release_endpoint(&mut self, endpoint: &Arc<Endpoint>) {
        self.endpoints.retain(|known| !Arc::ptr_eq(known, endpoint));
    }

    /// Drops the exposures of an endpoint that has closed.
    pub fn forget_endpoint(&mut self, endpoint: Name) {
        for region in self.regions.values_mut() {
            region.exposures.retain(|(owner, _)| *owner != endpoint);
        }
    }

    pub fn grant(&self, endpoint: Name, key: u64) -> Option<Grant> {
        let Registration { base, access, exposures, .. } = self.regions.get(&key)?;
        let (_, exposure) = exposures.iter().find(|(owner, _)| *owner == endpoint)?;
        Some(Grant { base: *base, access: *access, key: exposure.key() })
    }

    fn register(&mut self, memory: IoVec, base: u64, access: u64) -> Result<u64> {
        self.last_key += 1;
        // Local buffers need no registration.
        if access & REMOTE != 0 && memory.len > 0 {
            let mut region = Registration { memory, base, access, exposures: SmallVec::new() };
            region.exposures = self
                .endpoints
                .iter()
                .map(|endpoint| region.expose(endpoint))
                .collect::<Result<_>>()?;
            self.regions.insert(self.last_key, region);
        }
        Ok(self.last_key)
    }
}

struct Mr {
    domain: Arc<Object<Domain>>,
    key: u64,
}

impl Class for Mr {
    type Face = fid_mr;
    const CLASS: u32 = FI_CLASS_MR;
}

impl Drop for Mr {
    fn drop(&mut self) {
        self.domain.registry().regions.remove(&self.key);
    }
}

static BASE: fi_ops = base_ops::<Mr>();

pub static OPS: fi_ops_mr = fi_ops_mr {
    size: size_of::<fi_ops_mr>(),
    reg: Some(register),
    regv: Some(register_list),
    regattr: Some(register_described),
};

/// Turns what one entry point returned back into a result.
fn outcome(returned: c_int) -> Result {
    if returned < 0 { Err(-returned) } else { Ok(()) }
}

entry_points! {
    fn register(domain: *mut fid, start: *const c_void, len: usize, access: u64, offset: u64, _key: u64, flags: u64, out: *mut *mut fid_mr, context: *mut c_void) -> c_int {
        only_flags(flags, FI_HMEM_HOST_ALLOC)?;
        if offset != 0 || start.is_null() && len > 0 || start.addr().checked_add(len).is_none() {
            return Err(FI_EINVAL);
        }
        Object::publish(out, || {
            let domain = Object::<Domain>::share(domain);
            let base = if domain.virtual_addresses { start.addr() as u64 } else { 0 };
            let key = domain.registry().register(IoVec { base: start.cast_mut().cast(), len }, base, access)?;
            let face = fid_mr { fid: header::<Mr>(&BASE, context), mem_desc: std::ptr::null_mut(), key };
            Ok((face, Mr { domain, key }))
        })
    }

    fn register_list(domain: *mut fid, iovs: *const iovec, count: usize, access: u64, offset: u64, key: u64, flags: u64, out: *mut *mut fid_mr, context: *mut c_void) -> c_int {
        let [iov] = list(iovs, count)? else { return Err(FI_EINVAL) };
        outcome(register(domain, iov.iov_base, iov.iov_len, access, offset, key, flags, out, context))
    }

    fn register_described(domain: *mut fid, attr: *const fi_mr_attr, flags: u64, out: *mut *mut fid_mr) -> c_int {
        // Its later fields mean nothing without `FI_HMEM` or an authorization key.
        let attr = given(attr)?;
        outcome(register_list(domain, attr.mr_iov, attr.iov_count, attr.access, attr.offset, attr.requested_key, flags, out, attr.context))
    }
}
