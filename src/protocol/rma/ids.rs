//! What a region's id stands for, and the answers that peers have given about theirs.

use rustc_hash::FxHashMap;

use crate::error::AccessError;
use crate::key::{Listing, RemoteKey};
use crate::peer::Peer;

/// Owners do not say when an id dies, so at this many the cache starts afresh.
const CACHED: usize = 16384;

/// The bytes that an access names by id.
#[derive(Clone, Copy)]
pub(super) struct Question {
    pub id: u64,
    pub address: u64,
    pub len: usize,
}

/// A published region.
pub(in crate::protocol) struct Grant {
    pub(super) listing: Listing,
    pub(super) key: RemoteKey,
}

impl Grant {
    /// As a peer has sent it.
    pub fn decode(id: u64, base: u64, write_only: bool, key: &[u8]) -> Option<Self> {
        let listing = Listing { write_only, ..Listing::new(id).base(base) };
        Some(Self { listing, key: RemoteKey::from_bytes(key).ok()? })
    }

    pub(super) fn offset(&self, address: u64) -> Result<usize, AccessError> {
        let base = self.listing.base;
        Ok(address.checked_sub(base).ok_or(AccessError::BelowBase { address, base })? as usize)
    }

    pub(super) fn covers(&self, Question { address, len, .. }: Question) -> bool {
        let end = self.offset(address).ok().and_then(|offset| offset.checked_add(len));
        end.is_some_and(|end| end <= self.key.len)
    }
}

#[derive(Default)]
pub(super) struct Cache(FxHashMap<(Peer, u64), Grant>);

impl Cache {
    pub fn get(&self, peer: Peer, id: u64) -> Option<&Grant> {
        self.0.get(&(peer, id))
    }

    pub fn insert(&mut self, peer: Peer, grant: Grant) {
        if self.0.len() == CACHED {
            self.0.clear();
        }
        self.0.insert((peer, grant.listing.id), grant);
    }

    pub fn remove(&mut self, peer: Peer, id: u64) {
        self.0.remove(&(peer, id));
    }
}
