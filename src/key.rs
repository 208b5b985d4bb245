//! What a peer needs in order to use a region, and a place in that region.

use zerocopy::IntoBytes;
use zerocopy::little_endian::{U32, U64};

use crate::address::take;
use crate::error::{Error, Result};
use crate::message::Envelope;
use crate::peer::{Name, RawName};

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
    /// Nothing but what each is [granted](crate::Region::grant). The region's own key lets only its
    /// endpoint read.
    ByGrant,
}

/// Where a peer on the owner's host finds a region's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Door {
    /// The owner's descriptor of the region's file, and the key's gate in that.
    pub file: u32,
    pub gate: u32,
}

/// Lets any peer that is connected to a region's endpoint use the region, or one peer use its
/// [`Grant`](crate::Grant). Pass it on as bytes.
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
    pub(crate) door: Option<Door>,
    /// The one endpoint that may use it, if it is a grant's.
    pub(crate) grantee: Option<Name>,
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
            door: None,
            grantee: None,
        }
    }

    /// The place `offset` bytes into the region.
    pub fn at(&self, offset: usize) -> Target<'_> {
        Target::new(Place::Key(self, offset))
    }

    #[inline(always)]
    pub(crate) fn is_for(&self, name: Name) -> bool {
        self.grantee.is_none_or(|grantee| grantee == name)
    }

    /// The region's length in bytes, or the grant's.
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Encodes the key: 35 bytes, and 5 for each adapter of its endpoint. It has 8 more if peers on
    /// that host can map the region, and a grant's has 12 more.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![
            FORMAT,
            u8::from(self.writable)
                | u8::from(self.adapter_atomics) << 1
                | u8::from(self.door.is_some()) << 2
                | u8::from(self.grantee.is_some()) << 3,
            self.rails.len() as u8,
        ];
        bytes.extend(
            [self.incarnation, self.region, self.address, self.len as u64].map(U64::new).as_bytes(),
        );
        for &(rail, key) in &self.rails {
            bytes.push(rail);
            bytes.extend(key.to_le_bytes());
        }
        if let Some(Door { file, gate }) = self.door {
            bytes.extend([file, gate].map(U32::new).as_bytes());
        }
        if let Some(name) = self.grantee {
            bytes.extend(RawName::from(name).as_bytes());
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
        let [FORMAT, flags @ 0..16, count]: [u8; 3] = take(&mut bytes)? else { return None };
        let [incarnation, region, address, len] = take::<[U64; 4]>(&mut bytes)?.map(U64::get);
        let rails = (0..count)
            .map(|_| Some((take(&mut bytes)?, take::<U32>(&mut bytes)?.get())))
            .collect::<Option<_>>()?;
        let (mut door, mut grantee) = (None, None);
        if flags & 4 != 0 {
            let [file, gate] = take::<[U32; 2]>(&mut bytes)?.map(U32::get);
            door = Some(Door { file, gate });
        }
        if flags & 8 != 0 {
            grantee = Some(take::<RawName>(&mut bytes)?.into());
        }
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
            door,
            grantee,
        })
    }
}

/// How peers name a region that is [published](crate::Region::publish). A bare `u64` converts to
/// one with that id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Listing {
    pub(crate) id: u64,
    pub(crate) base: u64,
    pub(crate) write_only: bool,
    pub(crate) by_address: bool,
}

impl Listing {
    /// The region has this id, and its first byte has the address 0.
    pub fn new(id: u64) -> Self {
        Self { id, base: 0, write_only: false, by_address: false }
    }

    /// Sets the address by which peers name its first byte.
    pub fn base(self, base: u64) -> Self {
        Self { base, ..self }
    }

    /// Refuses gets by this id, and atomics unless they are [`without_fetch`](Target::without_fetch).
    /// The initiator checks this, so it catches mistakes and keeps no secret.
    pub fn write_only(self) -> Self {
        Self { write_only: true, ..self }
    }

    /// Also takes an access that it holds whole, if that has an unknown id or misses its id's region.
    /// Of several such regions, the one with the greatest id takes it. Each costs a round trip.
    pub fn by_address(self) -> Self {
        Self { by_address: true, ..self }
    }
}

impl From<u64> for Listing {
    fn from(id: u64) -> Self {
        Self::new(id)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place<'a> {
    /// With an offset.
    Key(&'a RemoteKey, usize),
    Id {
        id: u64,
        address: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PageList<'a> {
    pub size: usize,
    pub numbers: &'a [usize],
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    /// Whether its notice vouches for earlier puts.
    pub vouches: bool,
    pub delivered: bool,
    pub promised: bool,
    pub without_fetch: bool,
}

/// Where a one-sided operation goes, from [`RemoteKey::at`] or [`Target::by_id`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Target<'a> {
    pub(crate) place: Place<'a>,
    pub(crate) pages: Option<PageList<'a>>,
    pub(crate) notify: Option<Envelope>,
    pub(crate) payload: &'a [u8],
    pub(crate) options: Options,
}

impl<'a> Target<'a> {
    /// The most [pages](Target::pages) in one request. Time and memory are linear in their number.
    pub const MAX_PAGES: usize = 1 << 20;

    fn new(place: Place<'a>) -> Self {
        Self { place, pages: None, notify: None, payload: &[], options: Options::default() }
    }

    /// The place at `address` in the region that the peer has [published](crate::Region::publish)
    /// under `id`.
    ///
    /// The first access asks the peer's endpoint for the key, which needs no call there, and later
    /// accesses to that peer wait behind it. The answer is cached.
    pub fn by_id(id: u64, address: u64) -> Self {
        Self::new(Place::Id { id, address })
    }

    /// Scatters a put or a get over pages of `size` bytes. Page 0 starts at this place, and the
    /// buffer's bytes fill those in `numbers` in turn. The call copies the list.
    ///
    /// The buffer may be cut in any way, such as [`Paged`](crate::Paged) or a `Vec` of pool buffers.
    /// If it is not as long as the pages together, or one lies outside the region, nothing is sent.
    /// A page that a put names twice gets either's bytes.
    ///
    /// ```
    /// # use verbline::*;
    /// let endpoint = Endpoint::open()?;
    /// let region = endpoint.expose(8, Permission::ReadWrite)?;
    /// let (key, this) = (region.key(), endpoint.this());
    /// endpoint.put(this, key.at(0).pages(2, &[3, 1]).notify(7).payload(b"done"), b"abcd")?;
    /// assert_eq!(endpoint.recv_vec(7)?.1, b"done");
    /// let mut bytes = [0; 8];
    /// region.read(0, &mut bytes)?;
    /// assert_eq!(&bytes, b"\0\0cd\0\0ab");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pages(mut self, size: usize, numbers: &'a [usize]) -> Self {
        self.pages = Some(PageList { size, numbers });
        self
    }

    /// Follows a put with a message, which the peer can receive only once the data is in
    /// place. Among the sends to that peer it takes its turn when the last of the data has left,
    /// or on shared memory when it has landed.
    ///
    /// The notice also vouches for every put to that peer since the previous one. If any of them
    /// has failed it is not sent, and its put ends with
    /// [`AccessError::NoticeWithheld`](crate::AccessError::NoticeWithheld).
    pub fn notify(mut self, envelope: impl Into<Envelope>) -> Self {
        (self.notify, self.options.vouches) = (Some(envelope.into()), true);
        self
    }

    /// Like [`Target::notify`], but the notice vouches for this put alone, and is never withheld.
    pub fn notify_alone(mut self, envelope: impl Into<Envelope>) -> Self {
        (self.notify, self.options.vouches) = (Some(envelope.into()), false);
        self
    }

    /// Gives the notice these bytes, which the call copies. It is empty otherwise.
    ///
    /// Such a notice leaves only as its put ends, which over verbs is a round trip after the data. It
    /// then arrives with no further call.
    pub fn payload(mut self, payload: &'a [u8]) -> Self {
        self.payload = payload;
        self
    }

    /// Completes a put only once it has reached the peer, as a [`flush`](crate::Endpoint::flush) would.
    pub fn delivered(mut self) -> Self {
        self.options.delivered = true;
        self
    }

    /// Says that the caller has already reported the operation complete. Connecting and closing then
    /// wait for a live peer, as they do for an [injected](crate::Endpoint::inject) message.
    pub fn promised(mut self) -> Self {
        self.options.promised = true;
        self
    }

    /// Has an atomic report 0 for the earlier value, so that a [write-only](Listing::write_only)
    /// region allows it.
    pub fn without_fetch(mut self) -> Self {
        self.options.without_fetch = true;
        self
    }
}
