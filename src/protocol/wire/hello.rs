//! The private data of a connection request and of its answer.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::device::{PACKET, PrivateData};
use crate::peer::{Name, RawName};

const MAGIC: [u8; 4] = *b"VbLn";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Connect = 1,
    /// Asks only who listens.
    Lookup,
    Lack,
    Lnak,
    /// An LNAK to a request that was not meant for this endpoint, or not meant to last.
    Identity,
    /// Refuses a request of another version, or without the right job key. It says nothing else.
    Denied,
    /// A request whose CACK will name a connection to go on with.
    Resume,
    /// A request for a side link.
    Join,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub purpose: Purpose,
    /// The longest frame that its sender takes on verbs: 1 to 16 packets.
    pub frame_size: usize,
    /// In an answer, which of the listener's adapters the link is on.
    pub rail: u8,
    pub name: Name,
    pub incarnation: u64,
    pub epoch: u32,
    /// In a request, [`Hello::digest`] of the name that the connector expects.
    pub expects: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Stranger,
    Version(u8),
}

/// The first five bytes keep their meaning in every version.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Raw {
    magic: [u8; 4],
    version: u8,
    /// The upper half counts the packets of a frame, less one.
    purpose: u8,
    rail: u8,
    /// This, the last field and an answer's `expects` are filled in by `proof.rs`.
    _keyed: u8,
    name: RawName,
    incarnation: U64,
    epoch: U32,
    expects: U32,
    _proof: [u8; 20],
}

impl Hello {
    pub fn denial() -> Self {
        let name = Name::new(0, 0);
        Self {
            purpose: Purpose::Denied,
            frame_size: PACKET,
            rail: 0,
            name,
            incarnation: 0,
            epoch: 0,
            expects: 0,
        }
    }

    /// FNV-1a, which is fixed for ever, unlike the hashers that a library may change.
    pub fn digest(name: Name) -> u32 {
        let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        RawName::from(name).as_bytes().iter().fold(0x811c_9dc5, step)
    }

    pub fn encode(&self, version: u8) -> PrivateData {
        transmute!(Raw {
            magic: MAGIC,
            version,
            purpose: self.purpose as u8 | ((self.frame_size / PACKET - 1) as u8) << 4,
            rail: self.rail,
            _keyed: 0,
            name: self.name.into(),
            incarnation: self.incarnation.into(),
            epoch: self.epoch.into(),
            expects: self.expects.into(),
            _proof: [0; 20],
        })
    }

    pub fn decode(private_data: &PrivateData, version: u8) -> Result<Self, Unreadable> {
        use Purpose::*;
        let raw: Raw = transmute!(*private_data);
        if raw.magic != MAGIC {
            return Err(Unreadable::Stranger);
        }
        if raw.version != version {
            return Err(Unreadable::Version(raw.version));
        }
        let purpose = [Connect, Lookup, Lack, Lnak, Identity, Denied, Resume, Join]
            .into_iter()
            .find(|&purpose| purpose as u8 == raw.purpose & 0xf);
        Ok(Self {
            purpose: purpose.ok_or(Unreadable::Stranger)?,
            frame_size: (usize::from(raw.purpose >> 4) + 1) * PACKET,
            rail: raw.rail,
            name: raw.name.into(),
            incarnation: raw.incarnation.get(),
            epoch: raw.epoch.get(),
            expects: raw.expects.get(),
        })
    }
}
