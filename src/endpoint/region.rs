//! Memory that peers use without this process taking part.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::claims::Use;
use super::grant::Grant;
use super::part::{Part, PartMut};
use super::raw::IoVec;
use super::shared::Shared;
use super::store::Store;
use super::{Endpoint, Registration};
use crate::device::Tenure;
use crate::error::{Error, Result};
use crate::key::{Listing, Permission, RemoteKey};
use crate::memory::SharedMemory;
use crate::peer::Peer;
use crate::settings::Transport;

/// Bytes copied in one hold of the endpoint's lock.
const COPY_SIZE: usize = 64 << 10;

/// Memory that is open to puts, gets and atomics. Dropping it revokes it.
///
/// Only the [parts](Region::part) that no peer may write can be borrowed. Elsewhere [`Region::read`]
/// and [`Region::write`] copy. A copy that overlaps a peer's put may see any mix of old and new bytes.
/// For an atomic on one's own region, pass [`Endpoint::this`] to [`Endpoint::atomic`].
pub struct Region {
    shared: Arc<Shared>,
    key: RemoteKey,
    memory: SharedMemory,
    /// For the windows of its grants and the transfers of its parts, from the first of either on.
    registration: OnceLock<Option<Registration>>,
    store: Arc<Store>,
}

impl Endpoint {
    /// Allocates `len` zeroed bytes, aligned to a page, and opens them to every connected peer
    /// that is given the [`key`](Region::key). They stay pinned until they are revoked.
    ///
    /// If they cannot be pinned and the endpoint has shared memory, the region serves the peers on
    /// this host. A put or a get over verbs then fails with
    /// [`AccessError::Unpinned`](crate::AccessError::Unpinned).
    ///
    /// Peers on this host map the memory, so the region holds a descriptor. Once the process uses half
    /// of all that it may have, a new region takes none, and its endpoint does those peers' accesses.
    pub fn expose(&self, len: usize, permission: Permission) -> Result<Region> {
        let is_wanted = self.shared.lock().core.settings().single_copy;
        let store = Store::allocate(len, is_wanted && self.transports().contains(&Transport::Shm))?;
        let start = store.start().expect("it has allocated");
        // No page is first touched under the lock, by the adapter's driver or by a local peer's put.
        // SAFETY: the mapping is new and `len` bytes long.
        unsafe { start.write_bytes(0, len) };
        // SAFETY: the store keeps the mapping, and lets no bytes be written that it has lent.
        self.share(unsafe { SharedMemory::new(start, len, true) }, permission, store)
    }

    /// Opens memory that the caller owns, like [`Endpoint::expose`].
    ///
    /// With [`Permission::ReadOnly`] the memory may itself be read-only, and [`Region::write`]
    /// fails. Peers see the caller's later changes, to pages that had never been written too.
    ///
    /// # Safety
    /// The memory stays mapped for as long as the region exists, or until the endpoint has closed
    /// if the region is leaked. Unless the permission is `ReadOnly` it is writable, and no reference
    /// points to bytes while a peer or [`Region::write`] may write them.
    pub unsafe fn expose_raw(&self, memory: IoVec, permission: Permission) -> Result<Region> {
        // SAFETY: the caller's promise is the same one.
        let memory = unsafe {
            SharedMemory::new(memory.base, memory.len, permission != Permission::ReadOnly)
        };
        self.share(memory, permission, Store::default())
    }

    fn share(&self, memory: SharedMemory, permission: Permission, store: Store) -> Result<Region> {
        if memory.span().len == 0 || memory.span().start == 0 {
            return Err(Error::Argument(
                "a region cannot be empty or null: expose at least one byte",
            ));
        }
        let (all, writes) = (0..memory.span().len, permission == Permission::ReadWrite);
        let for_peers = memory.narrow(all.clone(), writes)?;
        let core = &mut self.shared.lock().core;
        let (key, _) = store.open(all, (writes, false), || match permission {
            Permission::ByGrant => Ok(core.reserve_region(for_peers)),
            _ => core.expose_region(for_peers),
        })?;
        let (shared, registration) = (self.shared.clone(), OnceLock::new());
        Ok(Region { shared, key, memory, registration, store: store.into() })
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
    #[inline]
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<()> {
        Ok(self.memory.read(offset, buffer)?)
    }

    /// Copies `data` to `offset`. The owner may do so even if peers may only read, but not to bytes
    /// that are borrowed.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.memory.locate(offset, data.len(), true)?;
        self.store.write(&(offset..offset + data.len()), || Ok(()))?;
        for (offset, piece) in (offset..).step_by(COPY_SIZE).zip(data.chunks(COPY_SIZE)) {
            let _state = self.shared.lock();
            self.store.write(&(offset..offset + piece.len()), || {
                Ok(self.memory.write(offset, piece)?)
            })?;
        }
        Ok(())
    }

    /// Lets `peer` alone use `range`, whatever the region's own permission, until the grant is revoked.
    ///
    /// Bytes that are borrowed can be granted only for reading. Over verbs the owner's processor does a
    /// grant's atomics.
    ///
    /// ```
    /// # use verbline::*;
    /// let (owner, user) = (Endpoint::open()?, Endpoint::open()?);
    /// let region = owner.expose(4096, Permission::ByGrant)?;
    /// let grant = region.grant(owner.add_peer(&user.address())?, 8..13, Permission::ReadWrite)?;
    /// user.put(user.add_peer(&owner.address())?, grant.key().at(0).delivered(), b"hello")?;
    /// grant.revoke();
    /// assert_eq!(*region.part(8..13)?, *b"hello");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn grant(&self, peer: Peer, range: Range<usize>, permission: Permission) -> Result<Grant> {
        if range.is_empty() || permission == Permission::ByGrant {
            return Err(Error::Argument(
                "this would grant nothing: give at least one byte, and `ReadOnly` or `ReadWrite`",
            ));
        }
        let writes = permission == Permission::ReadWrite;
        let memory = self.memory.narrow(range.clone(), writes)?;
        if self.shared.lock().core.may_be_remote(peer) {
            self.register();
        }
        let (shared, store) = (self.shared.clone(), self.store.clone());
        let core = &mut self.shared.lock().core;
        let terms = (writes, self.key.adapter_atomics);
        let (key, gate) = store.open(range, terms, || core.grant(&self.key, peer, memory))?;
        Ok(Grant { shared, store, key, gate })
    }

    /// Borrows bytes that nobody may write, to read them or send from them with no copy.
    ///
    /// It fails with [`AccessError::InUse`](crate::AccessError::InUse) while the region's key or a
    /// grant allows writing any of them, or any is borrowed mutably.
    pub fn part(&self, range: Range<usize>) -> Result<Part> {
        self.prepare_part(&range)?;
        // SAFETY: the range has just been checked.
        unsafe { Part::new(&self.store, range, Use::Borrowed) }
    }

    /// Like [`Region::part`], to change them or receive into them. No other part may have any of them.
    pub fn part_mut(&self, range: Range<usize>) -> Result<PartMut> {
        self.prepare_part(&range)?;
        // SAFETY: the range has just been checked.
        unsafe { PartMut::new(&self.store, range) }
    }

    fn prepare_part(&self, range: &Range<usize>) -> Result<()> {
        const BACKWARDS: Error = Error::Argument("this range ends before it starts: swap its ends");
        self.memory.locate(
            range.start,
            range.end.checked_sub(range.start).ok_or(BACKWARDS)?,
            false,
        )?;
        self.register();
        Ok(())
    }

    /// If this fails, each grant and each transfer registers its own bytes.
    fn register(&self) {
        if self.registration.get().is_none() && self.memory.is_writable() {
            // SAFETY: the memory stays mapped for as long as the region, which keeps this, exists.
            let tenure = unsafe { Tenure::new(self.memory.span(), false) };
            let _ = self.registration.set(self.shared.keep_registered(tenure).ok());
        }
    }

    /// Closes the region and its grants to peers. Once this returns, none of them reads or changes it.
    ///
    /// A peer that tries gets an error, and over verbs an outage, so tell them first. This waits for
    /// a peer on this host to finish the MiB that it is writing, even one that is stopped. Dropping
    /// the region or a [`Grant`] does not.
    pub fn revoke(&self) {
        self.store.close(&mut self.shared.lock(), None);
        self.store.await_writers(None);
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if !self.shared.origin.is_inherited() {
            self.store.close(&mut self.shared.lock(), None);
            self.memory.insist_on_return();
        }
    }
}

impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Region").field("len", &self.len()).finish_non_exhaustive()
    }
}
