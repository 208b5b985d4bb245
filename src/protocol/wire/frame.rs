//! A frame: one header, then records back to back.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Violation;
use crate::device::Remote;
use crate::message::{Atomic, Context, Label};

/// The first four bytes of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    /// Receive buffers that the frame's sender has posted since it last said so.
    pub credits: u16,
    /// The frame took its sender's last credit for data.
    pub hungry: bool,
    /// The frame's sender has no room for unexpected payload.
    pub full: bool,
}

impl Header {
    pub const SIZE: usize = 4;

    #[inline(always)]
    pub fn write(self, frame: &mut [u8]) {
        let [low, high] = self.credits.to_le_bytes();
        frame[..Self::SIZE].copy_from_slice(&[
            low,
            high,
            u8::from(self.hungry) | u8::from(self.full) << 1,
            0,
        ]);
    }

    #[inline]
    pub fn parse(frame: &[u8]) -> Result<(Self, Records<'_>), Violation> {
        let Some((&[low, high, flags @ 0..4, 0], records)) = frame.split_first_chunk() else {
            return Err("a frame without a valid header");
        };
        let header = Self {
            credits: u16::from_le_bytes([low, high]),
            hungry: flags & 1 != 0,
            full: flags & 2 != 0,
        };
        Ok((header, Records(records)))
    }
}

/// `transfer` numbers a message of several records. Its sender picks the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Record<'a> {
    /// A whole message.
    Eager {
        label: Label,
        payload: &'a [u8],
    },
    /// The start of a longer one. With `answer` this is RD_AVAIL, and an [`Record::Offered`] follows.
    Start {
        label: Label,
        transfer: u32,
        len: u64,
        answer: bool,
    },
    /// The transfer's next bytes.
    Data {
        transfer: u32,
        payload: &'a [u8],
    },
    /// Where to read the transfer's next bytes.
    Window {
        transfer: u32,
        remote: Remote,
    },
    /// The sender offers no more until it is answered.
    Offered {
        transfer: u32,
    },
    /// Releases what was offered and asks for the bytes `from..to`, packed if `copy`.
    RdReq {
        transfer: u32,
        from: u64,
        to: u64,
        copy: bool,
    },
    /// Ends the transfer. It is `declined` if no receive will ever take it.
    RdAck {
        transfer: u32,
        declined: bool,
    },
    Cack {
        rail: u8,
        proof: [u8; 16],
        address: &'a [u8],
    },
    Cnak,
    Goodbye,
    /// Asks for this many frames, so that their receive buffers can be retired.
    Shrink {
        frames: u16,
    },
    /// Asks the peer's processor for an atomic.
    Atomic {
        region: u64,
        offset: u64,
        atomic: Atomic,
    },
    /// Asks the peer's processor to store a piece of a put. The `last` one gets a reply.
    Put {
        region: u64,
        offset: u64,
        payload: &'a [u8],
        last: bool,
    },
    /// Asks the peer's processor for a piece of a get.
    Get {
        region: u64,
        offset: u64,
        len: u16,
    },
    /// The reply to a [`Record::Get`], unless the region is gone.
    Fetched {
        payload: &'a [u8],
    },
    /// Asks only for a reply, which shows that every write before it has arrived.
    Flush,
    /// The word's earlier value, or nothing if the region is gone. Replies keep their requests' order.
    Reply {
        value: Option<u64>,
    },
}

mod kind {
    pub const EAGER: u8 = 1;
    pub const START: u8 = 2;
    pub const DATA: u8 = 3;
    pub const WINDOW: u8 = 4;
    pub const OFFERED: u8 = 5;
    pub const RD_REQ: u8 = 6;
    pub const RD_ACK: u8 = 7;
    pub const CACK: u8 = 8;
    pub const CNAK: u8 = 9;
    pub const GOODBYE: u8 = 10;
    pub const SHRINK: u8 = 11;
    pub const FETCH_ADD: u8 = 12;
    pub const COMPARE_SWAP: u8 = 13;
    pub const FLUSH: u8 = 14;
    pub const REPLY: u8 = 15;
    pub const PUT: u8 = 16;
    pub const GET: u8 = 17;
    pub const FETCHED: u8 = 18;
}

/// The record's one yes-or-no field.
const OPTION: u8 = 1;
const HAS_DATA: u8 = 2;
const ACTIVE: u8 = 4;

/// Kind, flags, and the length of the body.
const PREFIX: usize = 4;
/// That, a context and a tag.
const EAGER_HEAD: usize = PREFIX + 12;

#[inline(always)]
fn flags(label: &Label) -> u8 {
    u8::from(label.data.is_some()) * HAS_DATA + u8::from(label.context.active) * ACTIVE
}

impl Record<'_> {
    /// No record is longer than this without its payload or address.
    pub const MAX_FIXED: usize = 40;
    pub const MAX_EAGER_OVERHEAD: usize = EAGER_HEAD + 8;
    pub const DATA_OVERHEAD: usize = PREFIX + 4;

    #[inline]
    pub fn eager_overhead(label: &Label) -> usize {
        EAGER_HEAD + if label.data.is_some() { 8 } else { 0 }
    }

    /// Makes all of `record` an EAGER record, and lends its payload to fill.
    #[inline(always)]
    pub fn write_eager(record: &mut [u8], label: Label) -> &mut [u8] {
        let len = (record.len() - PREFIX) as u16;
        let prefix = u32::from(kind::EAGER) | u32::from(flags(&label)) << 8 | u32::from(len) << 16;
        let (head, rest) = record.split_at_mut(EAGER_HEAD);
        head[..4].copy_from_slice(&prefix.to_le_bytes());
        head[4..8].copy_from_slice(&label.context.id.to_le_bytes());
        head[8..].copy_from_slice(&label.tag.to_le_bytes());
        let Some(data) = label.data else { return rest };
        let (word, payload) = rest.split_at_mut(8);
        word.copy_from_slice(&data.to_le_bytes());
        payload
    }
}

/// Appends records to a frame. The caller has checked that they fit.
pub(crate) struct Writer<'a> {
    pub frame: &'a mut [u8],
    pub used: &'a mut usize,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    fn put(&mut self, value: &(impl IntoBytes + Immutable + ?Sized)) {
        let bytes = value.as_bytes();
        self.frame[*self.used..][..bytes.len()].copy_from_slice(bytes);
        *self.used += bytes.len();
    }

    #[inline(always)]
    fn label(&mut self, label: Label) -> u8 {
        self.put(&U32::new(label.context.id));
        self.put(&U64::new(label.tag));
        if let Some(data) = label.data {
            self.put(&U64::new(data));
        }
        flags(&label)
    }

    #[inline]
    pub fn write(self, record: Record<'_>) {
        self.write_with_room(record, 0);
    }

    /// Writes `record` with `more` bytes of payload after any that it has, and lends those to fill.
    #[inline(always)]
    pub fn write_with_room(mut self, record: Record<'_>, more: usize) -> &'a mut [u8] {
        let start = *self.used;
        *self.used += PREFIX;
        let (kind, flags) = match record {
            Record::Eager { label, payload } => {
                let flags = self.label(label);
                self.put(payload);
                (kind::EAGER, flags)
            }
            Record::Start { label, transfer, len, answer } => {
                let flags = self.label(label);
                self.put(&U32::new(transfer));
                self.put(&U64::new(len));
                (kind::START, flags | u8::from(answer))
            }
            Record::Data { transfer, payload } => {
                self.put(&U32::new(transfer));
                self.put(payload);
                (kind::DATA, 0)
            }
            Record::Window { transfer, remote } => {
                self.put(&[transfer, remote.key].map(U32::new));
                self.put(&[remote.address, remote.len as u64].map(U64::new));
                (kind::WINDOW, 0)
            }
            Record::Offered { transfer } => {
                self.put(&U32::new(transfer));
                (kind::OFFERED, 0)
            }
            Record::RdReq { transfer, from, to, copy } => {
                self.put(&U32::new(transfer));
                self.put(&[from, to].map(U64::new));
                (kind::RD_REQ, copy.into())
            }
            Record::RdAck { transfer, declined } => {
                self.put(&U32::new(transfer));
                (kind::RD_ACK, declined.into())
            }
            Record::Cack { rail, proof, address } => {
                self.put(&rail);
                self.put(&proof);
                self.put(address);
                (kind::CACK, 0)
            }
            Record::Cnak => (kind::CNAK, 0),
            Record::Goodbye => (kind::GOODBYE, 0),
            Record::Shrink { frames } => {
                self.put(&U16::new(frames));
                (kind::SHRINK, 0)
            }
            Record::Atomic { region, offset, atomic: Atomic::FetchAdd(value) } => {
                self.put(&[region, offset, value].map(U64::new));
                (kind::FETCH_ADD, 0)
            }
            Record::Atomic { region, offset, atomic: Atomic::CompareSwap { expected, new } } => {
                self.put(&[region, offset, expected, new].map(U64::new));
                (kind::COMPARE_SWAP, 0)
            }
            Record::Put { region, offset, payload, last } => {
                self.put(&[region, offset].map(U64::new));
                self.put(payload);
                (kind::PUT, last.into())
            }
            Record::Get { region, offset, len } => {
                self.put(&[region, offset].map(U64::new));
                self.put(&U16::new(len));
                (kind::GET, 0)
            }
            Record::Fetched { payload } => {
                self.put(payload);
                (kind::FETCHED, 0)
            }
            Record::Flush => (kind::FLUSH, 0),
            Record::Reply { value } => {
                self.put(&U64::new(value.unwrap_or(0)));
                (kind::REPLY, value.is_some().into())
            }
        };
        let room = *self.used..*self.used + more;
        *self.used = room.end;
        let [low, high] = ((room.end - start - PREFIX) as u16).to_le_bytes();
        self.frame[start..start + PREFIX].copy_from_slice(&[kind, flags, low, high]);
        &mut self.frame[room]
    }
}

/// The records of a frame that have not been read yet.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Records<'a>(&'a [u8]);

impl<'a> Records<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self) -> Result<Record<'a>, Violation> {
        self.parse().ok_or("a malformed record")
    }

    /// [`Records::take`] for the commonest record. It leaves any other, or one that is malformed.
    #[inline(always)]
    pub fn take_eager(&mut self) -> Option<(Label, &'a [u8])> {
        let (&[kind::EAGER, flags @ 0..8, low, high, ref label @ ..], _) =
            self.0.split_first_chunk::<EAGER_HEAD>()?
        else {
            return None;
        };
        let end = PREFIX + usize::from(u16::from_le_bytes([low, high]));
        let (record, rest) = self.0.split_at_checked(end)?;
        let mut body = Body(record.get(EAGER_HEAD..)?);
        let mut label = Body(label).label(flags & !HAS_DATA)?;
        if flags & HAS_DATA != 0 {
            label.data = Some(body.u64()?);
        }
        self.0 = rest;
        Some((label, body.rest()))
    }

    /// The next record's kind, flags and body, and what follows it.
    #[inline(always)]
    fn split(&self) -> Option<(u8, u8, Body<'a>, &'a [u8])> {
        let (&[kind, flags @ 0..8, low, high], rest) = self.0.split_first_chunk()? else {
            return None;
        };
        let (body, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some((kind, flags, Body(body), rest))
    }

    #[inline]
    fn parse(&mut self) -> Option<Record<'a>> {
        let (kind, flags, mut body, rest) = self.split()?;
        self.0 = rest;
        let option = flags & OPTION != 0;
        let record = match kind {
            kind::EAGER => Record::Eager { label: body.label(flags)?, payload: body.rest() },
            kind::START => Record::Start {
                label: body.label(flags)?,
                transfer: body.u32()?,
                len: body.u64()?,
                answer: option,
            },
            kind::DATA => Record::Data { transfer: body.u32()?, payload: body.rest() },
            kind::WINDOW => Record::Window {
                transfer: body.u32()?,
                remote: Remote {
                    key: body.u32()?,
                    address: body.u64()?,
                    len: body.u64()? as usize,
                },
            },
            kind::OFFERED => Record::Offered { transfer: body.u32()? },
            kind::RD_REQ => Record::RdReq {
                transfer: body.u32()?,
                from: body.u64()?,
                to: body.u64()?,
                copy: option,
            },
            kind::RD_ACK => Record::RdAck { transfer: body.u32()?, declined: option },
            kind::CACK => {
                Record::Cack { rail: body.take()?, proof: body.take()?, address: body.rest() }
            }
            kind::CNAK => Record::Cnak,
            kind::GOODBYE => Record::Goodbye,
            kind::SHRINK => Record::Shrink { frames: body.take::<U16>()?.get() },
            kind::FETCH_ADD => Record::Atomic {
                region: body.u64()?,
                offset: body.u64()?,
                atomic: Atomic::FetchAdd(body.u64()?),
            },
            kind::COMPARE_SWAP => Record::Atomic {
                region: body.u64()?,
                offset: body.u64()?,
                atomic: Atomic::CompareSwap { expected: body.u64()?, new: body.u64()? },
            },
            kind::PUT => Record::Put {
                region: body.u64()?,
                offset: body.u64()?,
                payload: body.rest(),
                last: option,
            },
            kind::GET => Record::Get {
                region: body.u64()?,
                offset: body.u64()?,
                len: body.take::<U16>()?.get(),
            },
            kind::FETCHED => Record::Fetched { payload: body.rest() },
            kind::FLUSH => Record::Flush,
            kind::REPLY => Record::Reply { value: option.then_some(body.u64()?) },
            _ => return None,
        };
        body.0.is_empty().then_some(record)
    }
}

struct Body<'a>(&'a [u8]);

impl<'a> Body<'a> {
    #[inline]
    fn take<T: FromBytes>(&mut self) -> Option<T> {
        crate::address::take(&mut self.0)
    }

    #[inline]
    fn u32(&mut self) -> Option<u32> {
        self.take().map(U32::get)
    }

    #[inline]
    fn u64(&mut self) -> Option<u64> {
        self.take().map(U64::get)
    }

    #[inline(always)]
    fn label(&mut self, flags: u8) -> Option<Label> {
        let context = Context { id: self.u32()?, active: flags & ACTIVE != 0 };
        Some(Label {
            context,
            tag: self.u64()?,
            data: if flags & HAS_DATA != 0 { Some(self.u64()?) } else { None },
        })
    }

    #[inline]
    fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }
}
