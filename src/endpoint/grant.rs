//! One peer's right to one range of a region.

use std::sync::Arc;

use super::shared::Shared;
use super::store::Store;
use crate::key::RemoteKey;

/// One peer's right to one range of a [`Region`](super::Region), from
/// [`Region::grant`](super::Region::grant). It ends with its region, or alone.
///
/// Dropping it revokes it and never waits. If a peer on this host is in the middle of a write then,
/// borrowing, writing or granting those bytes fails with
/// [`AccessError::StillWritten`](crate::AccessError::StillWritten) until that has finished or died.
#[must_use = "dropping a grant revokes it"]
pub struct Grant {
    pub(super) shared: Arc<Shared>,
    pub(super) store: Arc<Store>,
    pub(super) key: RemoteKey,
    pub(super) gate: usize,
}

impl Grant {
    /// What the peer needs. Its offsets count from the start of the range, and any other peer's
    /// access with it fails with [`AccessError::NotGranted`](crate::AccessError::NotGranted).
    pub fn key(&self) -> RemoteKey {
        self.key.clone()
    }

    /// Ends the grant, as [`Region::revoke`](super::Region::revoke) ends them all, and waits as that does.
    pub fn revoke(&self) {
        self.close();
        self.store.await_writers(Some(self.key.region));
    }

    fn close(&self) {
        self.store.close(&mut self.shared.lock(), Some((self.gate, self.key.region)));
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if !self.shared.origin.is_inherited() {
            self.close();
        }
    }
}

impl std::fmt::Debug for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Grant").field("len", &self.key.len()).finish_non_exhaustive()
    }
}
