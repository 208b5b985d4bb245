//! Who a peer is, and the handle that stands for it.

use std::fmt;
use std::num::NonZeroU64;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::tables::Id;

/// An endpoint's identity: its group, such as one job, and its rank in that group.
///
/// When two endpoints connect to each other at once, the attempt of the lower name wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    group: u64,
    rank: u32,
}

impl Name {
    /// The endpoint with this rank in this group.
    pub fn new(group: u64, rank: u32) -> Self {
        Self { group, rank }
    }

    /// The group's id.
    pub fn group(self) -> u64 {
        self.group
    }

    /// The rank within the group.
    pub fn rank(self) -> u32 {
        self.rank
    }
}

/// Writes the group in hexadecimal, a slash, and the rank.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}/{}", self.group, self.rank)
    }
}

/// A name as it travels.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct RawName {
    group: U64,
    rank: U32,
}

impl From<Name> for RawName {
    fn from(name: Name) -> Self {
        Self { group: name.group.into(), rank: name.rank.into() }
    }
}

impl From<RawName> for Name {
    fn from(raw: RawName) -> Self {
        Self::new(raw.group.get(), raw.rank.get())
    }
}

/// One endpoint's handle for another. It is cheap to copy, and means nothing to other endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(NonZeroU64);

impl Peer {
    /// No endpoint has this handle.
    pub(crate) const NONE: Self = Self(NonZeroU64::MAX);

    /// `stamp` tells it from other handles of the same place, this endpoint's or another's.
    pub(crate) fn new(place: u32, stamp: u32) -> Self {
        Self::NONE.with_bits(u64::from(stamp | 1) << 32 | u64::from(place))
    }

    /// The handle as a number, which is never 0.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The handle that gave `bits`, where `self` is any handle of the same endpoint. Other numbers
    /// give one that fails with [`Error::UnknownPeer`](crate::Error::UnknownPeer), but for one
    /// chance in 2³¹.
    #[inline]
    pub fn with_bits(self, bits: u64) -> Self {
        NonZeroU64::new(bits).map_or(Self::NONE, Self)
    }
}

impl Id for Peer {
    #[inline]
    fn place(self) -> usize {
        self.0.get() as u32 as usize
    }
}
