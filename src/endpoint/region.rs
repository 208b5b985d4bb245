//! Memory that peers use without this process taking part.

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

use super::Endpoint;
use super::raw::IoVec;
use super::shared::Shared;
use crate::error::{DeviceError, Error, Result};
use crate::key::{Listing, Permission, RemoteKey};
use crate::memory::SharedMemory;

/// Bytes copied in one hold of the endpoint's lock.
const COPY_SIZE: usize = 64 << 10;

/// Memory that is open to puts, gets and atomics. Dropping it revokes it.
///
/// A peer may write it at any moment, so it lends no slice: [`Region::read`] and
/// [`Region::write`] copy. A copy that overlaps a peer's put may see any mix of old and new bytes.
/// For an atomic on one's own region, pass [`Endpoint::this`] to [`Endpoint::atomic`].
pub struct Region {
    shared: Arc<Shared>,
    key: RemoteKey,
    memory: SharedMemory,
    /// The memory, unless the caller owns it. It is unmapped after `drop` has revoked it.
    _mapping: Option<MmapRaw>,
}

impl Endpoint {
    /// Allocates `len` zeroed bytes, aligned to a page, and opens them to every connected peer
    /// that is given the [`key`](Region::key). They stay pinned until they are revoked.
    ///
    /// If they cannot be pinned and the endpoint has shared memory, the region serves the peers on
    /// this host. A put or a get over verbs then fails with
    /// [`AccessError::Unpinned`](crate::AccessError::Unpinned).
    pub fn expose(&self, len: usize, permission: Permission) -> Result<Region> {
        let mapping = MmapRaw::from(
            MmapMut::map_anon(len).map_err(|error| DeviceError::io("map a region", &error))?,
        );
        // No page is first touched under the lock, by the adapter's driver or by a local peer's put.
        // SAFETY: the mapping is new and `len` bytes long.
        unsafe { mapping.as_mut_ptr().write_bytes(0, len) };
        // SAFETY: the region keeps the mapping, and lends no reference into it.
        let memory = unsafe { SharedMemory::new(mapping.as_mut_ptr(), len, true) };
        self.share(memory, permission, Some(mapping))
    }

    /// Opens memory that the caller owns, like [`Endpoint::expose`].
    ///
    /// With [`Permission::ReadOnly`] the memory may itself be read-only, and [`Region::write`]
    /// fails. Peers see the caller's later changes, to pages that had never been written too.
    ///
    /// # Safety
    /// The memory stays mapped for as long as the region exists, or until the endpoint has closed
    /// if the region is leaked. With [`Permission::ReadWrite`] it is writable, and no reference
    /// points into it while a peer may write it.
    pub unsafe fn expose_raw(&self, memory: IoVec, permission: Permission) -> Result<Region> {
        // SAFETY: the caller's promise is the same one.
        let memory = unsafe {
            SharedMemory::new(memory.base, memory.len, permission == Permission::ReadWrite)
        };
        self.share(memory, permission, None)
    }

    fn share(
        &self,
        memory: SharedMemory,
        permission: Permission,
        mapping: Option<MmapRaw>,
    ) -> Result<Region> {
        if memory.span().len == 0 || memory.span().start == 0 {
            return Err(Error::Argument(
                "a region cannot be empty or null: expose at least one byte",
            ));
        }
        let for_peers = if permission == Permission::ReadWrite {
            memory.clone()
        } else {
            memory.clone().read_only()
        };
        let key = self.shared.lock().core.expose_region(for_peers)?;
        Ok(Region { shared: self.shared.clone(), key, memory, _mapping: mapping })
    }
}

impl Region {
    /// What a peer needs in order to use the region.
    pub fn key(&self) -> RemoteKey {
        self.key.clone()
    }

    /// Lets peers use the region with no key, through [`Target::by_id`](crate::Target::by_id), until
    /// it is revoked. A region has at most one id, which no other open region of its endpoint has.
    ///
    /// Peers cache what an id stands for, so prefer one that was never used. A peer that knew it for
    /// a revoked region fails as it would with that region's key, and only then asks again.
    pub fn publish(&self, listing: impl Into<Listing>) -> Result<()> {
        let listing = listing.into();
        self.shared.lock().core.publish_region(&self.key, listing)
    }

    /// Its length in bytes.
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.key.len()
    }

    /// Copies the bytes at `offset` into `buffer`.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<()> {
        self.memory.locate(offset, buffer.len(), false)?;
        (offset..).step_by(COPY_SIZE).zip(buffer.chunks_mut(COPY_SIZE)).try_for_each(
            |(offset, piece)| {
                let _state = self.shared.lock();
                Ok(self.memory.read(offset, piece)?)
            },
        )
    }

    /// Copies `data` to `offset`. The owner may do so even if peers may only read.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.memory.locate(offset, data.len(), true)?;
        (offset..).step_by(COPY_SIZE).zip(data.chunks(COPY_SIZE)).try_for_each(|(offset, piece)| {
            let _state = self.shared.lock();
            Ok(self.memory.write(offset, piece)?)
        })
    }

    /// Closes the region to peers. Once this returns, none of them reads or changes it.
    ///
    /// A peer that tries gets an error and may lose its connection, so tell them first.
    pub fn revoke(&self) {
        let mut state = self.shared.lock();
        // Closing has revoked everything.
        if !state.stopped {
            state.core.revoke_region(&self.key);
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if !self.shared.origin.is_inherited() {
            self.revoke();
            self.memory.insist_on_return();
        }
    }
}

impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Region").field("len", &self.len()).finish_non_exhaustive()
    }
}
