//! Our own memory that is open to one-sided operations, and what our processor does to it.

use super::access::Action;
use super::connection::Control;
use super::relayed::{MAX_ASKING, PIECE};
use super::wire::{Record, Violation, Writer};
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

    fn region(&self, region: u64) -> Result<&Region, AccessError> {
        self.regions.get(&region).ok_or(AccessError::Revoked)
    }

    /// An adapter's atomics are not atomic against the processor's, so a region's all go one way.
    pub(super) fn apply_atomic(
        &mut self,
        region: u64,
        offset: usize,
        atomic: Atomic,
    ) -> Result<u64> {
        let Region { memory, share } = self.region(region)?;
        if !share.atomics {
            return Ok(memory.atomic(offset, atomic)?);
        }
        let address = memory.word(offset)?.addr() as u64;
        let word = Remote { address, len: 8, key: share.keys[0].1 };
        Ok(self.device.own_atomic(word, atomic)?)
    }

    pub(super) fn on_put(
        &mut self,
        link: LinkId,
        region: u64,
        offset: usize,
        payload: &[u8],
        last: bool,
    ) -> Result<(), Violation> {
        // A region never comes back, so the last piece speaks for them all.
        let stored = self.region(region).and_then(|region| region.memory.write(offset, payload));
        let value = stored.ok().map(|()| 0);
        if last { self.reply(link, Control::Record(Record::Reply { value })) } else { Ok(()) }
    }

    pub(super) fn on_get(
        &mut self,
        link: LinkId,
        region: u64,
        offset: usize,
        len: usize,
    ) -> Result<(), Violation> {
        if len > PIECE {
            return Err("a get of more than a frame holds");
        }
        self.reply(link, Control::Fetch { region, offset, len })
    }

    /// Writes the reply to a get into the open frame, which has room for it.
    pub(super) fn pack_fetch(&mut self, region: u64, offset: usize, len: usize, used: &mut usize) {
        let memory = self.region(region).map(|region| region.memory);
        let (start, frame) = (*used, self.device.frame());
        let piece = Writer { frame, used }.write_with_room(Record::Fetched { payload: &[] }, len);
        if memory.and_then(|memory| memory.read(offset, piece)).is_err() {
            *used = start;
            Writer { frame, used }.write(Record::Reply { value: None });
        }
    }

    pub(super) fn reply(&mut self, link: LinkId, reply: Control) -> Result<(), Violation> {
        let replies = &mut self.connections[link].replies;
        if *replies == MAX_ASKING {
            return Err("more requests than may await a reply");
        }
        *replies += 1;
        self.send_control(link, reply);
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
        if let Action::Atomic(atomic) = action {
            return self.apply_atomic(key.region, offset, atomic).map(Some);
        }
        let (memory, layout) = (self.region(key.region)?.memory, &self.ops[op].layout);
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
