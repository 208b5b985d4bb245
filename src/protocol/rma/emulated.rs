//! The target's side of one-sided operations that its processor does, where the device cannot.

use std::collections::VecDeque;

use super::ids::{Grant, Question};
use super::regions::Regions;
use crate::device::{Device, PACKET};
use crate::key::Listing;
use crate::peer::Name;
use crate::protocol::env::Env;
use crate::protocol::wire::{Header, Record, Violation, Writer};

/// Requests that may await the target's processor, which bounds the replies that it queues.
pub(super) const MAX_ASKING: usize = 64;
/// The bytes of a put or a get in one record. Whole cache lines, so that words are never torn.
pub(super) const PIECE: usize = (PACKET - Header::SIZE - Record::MAX_FIXED) / 64 * 64;

/// A reply as the initiator gets it.
pub(in crate::protocol) enum Reply<'a> {
    Value(u64),
    Bytes(&'a [u8]),
    Grant(Grant),
    /// The region has been revoked, or never had this id.
    Gone,
}

#[derive(Clone, Copy)]
enum Owed {
    Value(Option<u64>),
    /// They are read from the region when the reply leaves.
    Bytes {
        region: u64,
        offset: usize,
        len: usize,
    },
    /// It is looked up when the reply leaves.
    Grant(Question),
}

impl Owed {
    /// Returns false if it does not fit.
    fn pack(self, regions: &Regions, frame: &mut [u8], used: &mut usize) -> bool {
        let start = *used;
        let fits = |len| start + Record::MAX_FIXED + len <= PACKET;
        let mut value = None;
        match self {
            _ if !fits(0) => return false,
            Self::Value(known) => value = known,
            Self::Bytes { len, .. } if !fits(len) => return false,
            Self::Bytes { region, offset, len } => {
                let piece =
                    Writer { frame, used }.write_with_room(Record::Fetched { payload: &[] }, len);
                if regions.memory(region).and_then(|memory| memory.read(offset, piece)).is_ok() {
                    return true;
                }
                *used = start;
            }
            Self::Grant(asked) => {
                if let Some(grant) = regions.resolve(asked) {
                    let Listing { id, base, write_only, .. } = grant.listing;
                    let key = &grant.key.to_bytes();
                    if fits(key.len()) {
                        Writer { frame, used }.write(Record::Resolved {
                            id,
                            base,
                            write_only,
                            key,
                        });
                    }
                    return fits(key.len());
                }
            }
        }
        Writer { frame, used }.write(Record::Reply { value });
        true
    }
}

/// The replies that one connection owes, in the order of their requests.
#[derive(Default)]
pub(in crate::protocol) struct Responder(VecDeque<Owed>);

impl Responder {
    pub fn has_replies(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn on_request<D: Device>(
        &mut self,
        env: &mut Env<D>,
        regions: &Regions,
        from: Name,
        request: Record<'_>,
    ) -> Result<(), Violation> {
        let owed = match request {
            Record::Put { region, last: false, .. } if regions.shuts_out(region, from) => {
                return Ok(());
            }
            Record::Put { region, .. }
            | Record::Get { region, .. }
            | Record::Atomic { region, .. }
                if regions.shuts_out(region, from) =>
            {
                Owed::Value(None)
            }
            Record::Atomic { region, offset, atomic } => {
                Owed::Value(regions.atomic(env, region, offset as usize, atomic).ok())
            }
            Record::Put { region, offset, payload, last } => {
                let stored = regions
                    .memory(region)
                    .and_then(|memory| memory.write(offset as usize, payload));
                // A region never comes back, so the last piece speaks for them all.
                if !last {
                    return Ok(());
                }
                Owed::Value(stored.ok().map(|()| 0))
            }
            Record::Get { len, .. } if usize::from(len) > PIECE => {
                return Err("a get of more than a frame holds");
            }
            Record::Get { region, offset, len } => {
                Owed::Bytes { region, offset: offset as usize, len: len.into() }
            }
            Record::Resolve { id, address, len } => {
                Owed::Grant(Question { id, address, len: len as usize })
            }
            _ => Owed::Value(Some(0)),
        };
        if self.0.len() == MAX_ASKING {
            return Err("more requests than may await a reply");
        }
        self.0.push_back(owed);
        Ok(())
    }

    /// Writes the replies that fit into the open frame.
    pub fn pack<D: Device>(&mut self, env: &mut Env<D>, regions: &Regions, used: &mut usize) {
        let frame = env.device.frame();
        while self.0.front().is_some_and(|owed| owed.pack(regions, frame, used)) {
            self.0.pop_front();
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
