//! Our own memory that is open to one-sided operations, and what our processor does to it.

use rustc_hash::FxHashMap;

use super::access::{Access, Action};
use super::ids::{Grant, Question};
use crate::device::{Device, Remote, Share, ShareId};
use crate::error::{AccessError, Error, Result};
use crate::key::{Listing, RemoteKey};
use crate::memory::SharedMemory;
use crate::message::Atomic;
use crate::peer::Name;
use crate::protocol::env::Env;

/// A region, or a grant of part of one.
struct Region {
    memory: SharedMemory,
    share: ShareId,
    /// The rkey for its atomics, if the adapter does those.
    atomics: Option<u32>,
    grantee: Option<Name>,
    id: Option<u64>,
}

pub(in crate::protocol) struct Regions {
    /// This run of the endpoint.
    incarnation: u64,
    by_number: FxHashMap<u64, Region>,
    published: FxHashMap<u64, Grant>,
    random: fastrand::Rng,
}

impl Regions {
    pub fn new(incarnation: u64, random: fastrand::Rng) -> Self {
        Self {
            incarnation,
            by_number: FxHashMap::default(),
            published: FxHashMap::default(),
            random,
        }
    }

    /// Opens `memory`, which the device has as `share`, to every peer or to one.
    pub fn expose(
        &mut self,
        memory: SharedMemory,
        share: Share,
        grantee: Option<Name>,
    ) -> RemoteKey {
        let atomics = (share.atomics && memory.is_writable()).then(|| share.keys[0].1);
        let key = RemoteKey {
            incarnation: self.incarnation,
            region: self.random.u64(1..),
            address: memory.span().start as u64,
            len: memory.span().len,
            writable: memory.is_writable(),
            adapter_atomics: atomics.is_some(),
            rails: share.keys,
            door: None,
            grantee,
        };
        let region = Region { memory, share: share.id, atomics, grantee, id: None };
        self.by_number.insert(key.region, region);
        key
    }

    /// Opens `memory`, which lies in the region that has the key `whole`, to one peer. Its atomics
    /// go the way of that one's.
    pub fn grant(
        &mut self,
        whole: &RemoteKey,
        memory: SharedMemory,
        grantee: Name,
        share: impl FnOnce(&SharedMemory) -> Result<Share>,
    ) -> Result<RemoteKey> {
        let (atomics, share) = (self.get(whole.region)?.atomics, share(&memory)?);
        let key = self.expose(memory, share, Some(grantee));
        self.by_number.entry(key.region).and_modify(|grant| grant.atomics = atomics);
        Ok(key)
    }

    /// Whether this is a grant to another than `peer`.
    pub(super) fn shuts_out(&self, region: u64, peer: Name) -> bool {
        self.get(region).is_ok_and(|it| it.grantee.is_some_and(|grantee| grantee != peer))
    }

    pub fn publish(&mut self, key: &RemoteKey, listing: Listing) -> Result<()> {
        let region = self.by_number.get_mut(&key.region).ok_or(AccessError::Revoked)?;
        if region.grantee.is_some() {
            return Err(Error::Argument(
                "a region that is open only by grant has no id: expose it to all peers to publish it",
            ));
        }
        if region.id.is_some() || self.published.contains_key(&listing.id) {
            return Err(Error::Argument(
                "the region has an id already, or another region has this one: publish each once, under an id of its own",
            ));
        }
        region.id = Some(listing.id);
        self.published.insert(listing.id, Grant { listing, key: key.clone() });
        Ok(())
    }

    /// The region to use for these bytes, or else the one whose key will say what is wrong with them.
    pub(super) fn resolve(&self, asked: Question) -> Option<&Grant> {
        let named = self.published.get(&asked.id);
        let search = || {
            let holders =
                self.published.values().filter(|it| it.listing.by_address && it.covers(asked));
            holders.max_by_key(|grant| grant.listing.id)
        };
        named.filter(|grant| grant.covers(asked)).or_else(search).or(named)
    }

    pub fn revoke(&mut self, device: &mut impl Device, number: u64) {
        if let Some(region) = self.by_number.remove(&number) {
            device.unshare(region.share);
            region.id.and_then(|id| self.published.remove(&id));
        }
    }

    /// The device is gone.
    pub fn clear(&mut self) {
        self.by_number.clear();
        self.published.clear();
    }

    fn get(&self, region: u64) -> Result<&Region, AccessError> {
        self.by_number.get(&region).ok_or(AccessError::Revoked)
    }

    pub(super) fn memory(&self, region: u64) -> Result<&SharedMemory, AccessError> {
        Ok(&self.get(region)?.memory)
    }

    /// An adapter's atomics are not atomic against the processor's, so a region's of 64 bits all go one way.
    pub(super) fn atomic<D: Device>(
        &self,
        env: &mut Env<D>,
        region: u64,
        offset: usize,
        atomic: Atomic,
    ) -> Result<u64> {
        let Region { memory, atomics, .. } = self.get(region)?;
        // An adapter would write back the other half of a word, over the owner's stores to that.
        let Some(key) = atomics.filter(|_| atomic.size() == 8) else {
            return Ok(memory.atomic(offset, atomic)?);
        };
        let word = Remote { address: memory.word(offset, 8)?.addr() as u64, len: 8, key };
        if !matches!(atomic, Atomic::Apply { .. }) {
            return Ok(env.device.own_atomic(word, atomic)?);
        }
        let mut guess = [0; 8];
        memory.read(offset, &mut guess)?;
        let mut expected = u64::from_ne_bytes(guess);
        // It goes round again only if another atomic has taken effect.
        loop {
            let swap = Atomic::CompareSwap { expected, new: atomic.apply(expected) };
            let found = env.device.own_atomic(word, swap)?;
            if std::mem::replace(&mut expected, found) == found {
                return Ok(found);
            }
        }
    }

    /// A one-sided operation on ourselves. Returns an atomic's earlier value.
    pub(super) fn access<D: Device>(
        &self,
        env: &mut Env<D>,
        access: &mut Access,
    ) -> Result<Option<u64>> {
        if let Some(asked) = access.question(env) {
            access.resolve(asked, self.resolve(asked))?;
        }
        let &mut Access { op, action, offset, ref key, .. } = access;
        if key.incarnation != self.incarnation {
            return Err(AccessError::ForeignKey.into());
        }
        if let Action::Atomic(atomic) = action {
            return self.atomic(env, key.region, offset, atomic).map(Some);
        }
        let (memory, layout) = (self.memory(key.region)?, env.ops.layout(op));
        access.copy(memory, layout, usize::MAX)?;
        env.counters.bytes_copied += layout.len() as u64;
        Ok(None)
    }
}
