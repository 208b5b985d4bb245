//! What a peer needs in order to use a region, and a place in that region.

use zerocopy::IntoBytes;
use zerocopy::little_endian::{U32, U64};

use crate::address::take;
use crate::error::{Error, Result};
use crate::message::Envelope;

/// The rkey of a region on each of its host's adapters.
pub(crate) type RailKeys = smallvec::SmallVec<[(u8, u32); 2]>;

/// What peers may do with a [`Region`](crate::Region).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// Gets.
    ReadOnly,
    /// Gets, puts and atomics.
    ReadWrite,
}

/// Lets any peer that is connected to a region's endpoint use the region. Pass it on as bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteKey {
    /// The run of the endpoint that made it, and the region's number there.
    pub(crate) incarnation: u64,
    pub(crate) region: u64,
    pub(crate) address: u64,
    pub(crate) len: usize,
    pub(crate) writable: bool,
    /// Whether the owner's adapter does the atomics, and not its processor.
    pub(crate) adapter_atomics: bool,
    pub(crate) rails: RailKeys,
}

const FORMAT: u8 = 1;

impl RemoteKey {
    /// For a flush, which names no region.
    pub(crate) fn none() -> Self {
        Self {
            incarnation: 0,
            region: 0,
            address: 0,
            len: 0,
            writable: false,
            adapter_atomics: false,
            rails: RailKeys::new(),
        }
    }

    /// The place `offset` bytes into the region.
    pub fn at(&self, offset: usize) -> Target<'_> {
        Target { key: self, offset, notify: None }
    }

    /// The region's length in bytes.
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Encodes the key: 35 bytes, and 5 for each adapter of its endpoint.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![
            FORMAT,
            u8::from(self.writable) | u8::from(self.adapter_atomics) << 1,
            self.rails.len() as u8,
        ];
        bytes.extend(
            [self.incarnation, self.region, self.address, self.len as u64].map(U64::new).as_bytes(),
        );
        for &(rail, key) in &self.rails {
            bytes.push(rail);
            bytes.extend(key.to_le_bytes());
        }
        bytes
    }

    /// Decodes [`RemoteKey::to_bytes`]. Zeros may follow, as padding to a fixed size.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).ok_or(Error::Argument(
            "these bytes are not a Verbline key: pass on all that `RemoteKey::to_bytes` gave",
        ))
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let [FORMAT, flags @ 0..4, count]: [u8; 3] = take(&mut bytes)? else { return None };
        let [incarnation, region, address, len] = take::<[U64; 4]>(&mut bytes)?.map(U64::get);
        let rails = (0..count)
            .map(|_| Some((take(&mut bytes)?, take::<U32>(&mut bytes)?.get())))
            .collect::<Option<_>>()?;
        let valid = address.checked_add(len).is_some() && bytes.iter().all(|&byte| byte == 0);
        let (writable, adapter_atomics) = (flags & 1 != 0, flags & 2 != 0);
        valid.then_some(Self {
            incarnation,
            region,
            address,
            len: len as usize,
            writable,
            adapter_atomics,
            rails,
        })
    }
}

/// Where a one-sided operation goes, from [`RemoteKey::at`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Target<'a> {
    pub(crate) key: &'a RemoteKey,
    pub(crate) offset: usize,
    pub(crate) notify: Option<Envelope>,
}

impl Target<'_> {
    /// Follows a put with an empty message, which the peer can receive only once the data is in
    /// place. Among the sends to that peer it takes its turn when the last of the data has left,
    /// or on shared memory when it has landed.
    ///
    /// The notice also vouches for every put to that peer since the previous one. If any of them
    /// has failed it is not sent, and its put ends with
    /// [`AccessError::NoticeWithheld`](crate::AccessError::NoticeWithheld).
    pub fn notify(mut self, envelope: impl Into<Envelope>) -> Self {
        self.notify = Some(envelope.into());
        self
    }
}
