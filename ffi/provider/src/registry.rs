//! A domain's memory regions by key. A region is exposed on each of the domain's endpoints.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use verbline::raw::IoVec;
use verbline::{Endpoint, Listing, Name, Permission, Region};

use crate::boundary::Result;
use crate::failure::refuse;
use crate::sys::*;

const REMOTE: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;

/// A domain's regions that peers may use, and its endpoints.
pub struct Registry {
    endpoints: Vec<Arc<Endpoint>>,
    regions: FxHashMap<u64, Registration>,
    last_key: u64,
}

struct Registration {
    memory: IoVec,
    listing: Listing,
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
        exposure.publish(self.listing).map_err(refuse)?;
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

    pub fn register(
        &mut self,
        memory: IoVec,
        base: u64,
        access: u64,
        mends_keys: bool,
    ) -> Result<u64> {
        self.last_key += 1;
        // Local buffers need no registration.
        if access & REMOTE != 0 && memory.len > 0 {
            let listing = Listing::new(self.last_key).base(base);
            let listing = if access & FI_REMOTE_READ == 0 { listing.write_only() } else { listing };
            // The greatest key wins, which is the newest. An older region may pin pages that are gone.
            let listing = if mends_keys { listing.by_address() } else { listing };
            let mut region = Registration { memory, listing, access, exposures: SmallVec::new() };
            region.exposures = self
                .endpoints
                .iter()
                .map(|endpoint| region.expose(endpoint))
                .collect::<Result<_>>()?;
            self.regions.insert(self.last_key, region);
        }
        Ok(self.last_key)
    }

    pub fn remove(&mut self, key: u64) {
        self.regions.remove(&key);
    }
}
