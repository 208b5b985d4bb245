//! Our own memory that is open to one-sided operations, and what our processor does to it.

use rustc_hash::FxHashMap;

use super::access::{Access, Action};
use super::ids::{Grant, Question};
use crate::device::{Device, FRAME_SIZE, Remote, Share};
use crate::error::{AccessError, Error, Result};
use crate::key::{Listing, RemoteKey};
use crate::memory::{Cursor, SharedMemory};
use crate::message::Atomic;
use crate::protocol::env::Env;

struct Region {
    memory: SharedMemory,
    share: Share,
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

    /// Opens `memory` to every peer.
    pub fn expose(&mut self, device: &mut impl Device, memory: SharedMemory) -> Result<RemoteKey> {
        let share = device.share(&memory)?;
        let key = RemoteKey {
            incarnation: self.incarnation,
            region: self.random.u64(..),
            address: memory.span().start as u64,
            len: memory.span().len,
            writable: memory.is_writable(),
            adapter_atomics: share.atomics,
            rails: share.keys.clone(),
        };
        self.by_number.insert(key.region, Region { memory, share, id: None });
        Ok(key)
    }

    pub fn publish(&mut self, key: &RemoteKey, listing: Listing) -> Result<()> {
        let region = self.by_number.get_mut(&key.region).ok_or(AccessError::Revoked)?;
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

    pub fn revoke(&mut self, device: &mut impl Device, key: &RemoteKey) {
        if let Some(region) = self.by_number.remove(&key.region) {
            device.unshare(region.share.id);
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

    /// An adapter's atomics are not atomic against the processor's, so a region's all go one way.
    pub(super) fn atomic<D: Device>(
        &self,
        env: &mut Env<D>,
        region: u64,
        offset: usize,
        atomic: Atomic,
    ) -> Result<u64> {
        let Region { memory, share, .. } = self.get(region)?;
        if !share.atomics {
            return Ok(memory.atomic(offset, atomic)?);
        }
        let word =
            Remote { address: memory.word(offset)?.addr() as u64, len: 8, key: share.keys[0].1 };
        Ok(env.device.own_atomic(word, atomic)?)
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
        let (mut at, mut piece) = (Cursor::default(), [0; FRAME_SIZE]);
        while at.position() < layout.len() {
            let place = offset + at.position();
            let piece = &mut piece[..FRAME_SIZE.min(layout.len() - at.position())];
            if action == Action::Put {
                layout.gather(&mut at, piece);
                memory.write(place, piece)?;
            } else {
                memory.read(place, piece)?;
                layout.scatter(&mut at, piece);
            }
        }
        env.counters.bytes_copied += layout.len() as u64;
        Ok(None)
    }
}
