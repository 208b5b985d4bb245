//! Our own memory that is open to one-sided operations, and what our processor does to it.

use super::access::{Action, MAX_ASKING};
use super::connection::Control;
use super::wire::{Record, Violation};
use super::{Core, OpId};
use crate::device::{Device, FRAME_SIZE, LinkId, Remote, Share};
use crate::error::{AccessError, Result};
use crate::key::RemoteKey;
use crate::memory::{Cursor, SharedMemory};
use crate::message::Atomic;

pub(super) struct Region {
    memory: SharedMemory,
    share: Share,
}

impl<D: Device> Core<D> {
    /// Opens `memory` to every peer. It must stay valid until [`Core::revoke_region`], or until
    /// the device is dropped.
    pub fn expose_region(&mut self, memory: SharedMemory) -> Result<RemoteKey> {
        let share = self.device.share(&memory)?;
        let (region, span) = (self.random.u64(..), memory.span());
        let key = RemoteKey {
            incarnation: self.incarnation,
            region,
            address: span.start as u64,
            len: span.len,
            writable: memory.is_writable(),
            adapter_atomics: share.atomics,
            rails: share.keys.clone(),
        };
        self.regions.insert(region, Region { memory, share });
        Ok(key)
    }

    pub fn revoke_region(&mut self, key: &RemoteKey) {
        if let Some(region) = self.regions.remove(&key.region) {
            self.device.unshare(region.share.id);
        }
    }

    /// Does an atomic for a peer, unless the region is gone or its atomics are the adapter's.
    pub(super) fn apply_atomic(&self, region: u64, offset: usize, atomic: Atomic) -> Option<u64> {
        self.regions
            .get(&region)
            .filter(|region| !region.share.atomics)?
            .memory
            .atomic(offset, atomic)
            .ok()
    }

    pub(super) fn reply(&mut self, link: LinkId, value: Option<u64>) -> Result<(), Violation> {
        let replies = &mut self.connections[link].replies;
        if *replies == MAX_ASKING {
            return Err("more requests than may await a reply");
        }
        *replies += 1;
        self.send_control(link, Control::Record(Record::Reply { value }));
        Ok(())
    }

    /// A one-sided operation on ourselves. Returns an atomic's earlier value.
    pub(super) fn access_own(
        &mut self,
        op: OpId,
        action: Action,
        key: &RemoteKey,
        offset: usize,
    ) -> Result<Option<u64>> {
        if key.incarnation != self.incarnation {
            return Err(AccessError::ForeignKey.into());
        }
        let Region { memory, share } = self.regions.get(&key.region).ok_or(AccessError::Revoked)?;
        let layout = &self.ops[op].layout;
        match action {
            Action::Atomic(atomic) if share.atomics => {
                let address = memory.locate(offset, 8, true)?.addr() as u64;
                return Ok(Some(
                    self.device
                        .own_atomic(Remote { address, len: 8, key: share.keys[0].1 }, atomic)?,
                ));
            }
            Action::Atomic(atomic) => return Ok(Some(memory.atomic(offset, atomic)?)),
            Action::Put | Action::Get | Action::Flush => {}
        }
        let (mut at, mut piece) = (Cursor::default(), [0; FRAME_SIZE]);
        while at.position() < layout.len() {
            let (place, piece) = (
                offset + at.position(),
                &mut piece[..FRAME_SIZE.min(layout.len() - at.position())],
            );
            if action == Action::Put {
                layout.gather(&mut at, piece);
                memory.write(place, piece)?;
            } else {
                memory.read(place, piece)?;
                layout.scatter(&mut at, piece);
            }
        }
        self.counters.bytes_copied += layout.len() as u64;
        Ok(None)
    }
}
