//! Reading the records of a frame.

use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U32, U64};

use super::Violation;
use super::record::{ACTIVE, EAGER_HEAD, HAS_DATA, OPTION, PREFIX, Record, kind};
use crate::device::Remote;
use crate::message::Atomic;
use crate::status::{Context, Label};

/// The records of a frame that have not been read yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Records<'a>(pub(super) &'a [u8]);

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
            kind::OFFERED => Record::Offered { transfer: body.u32()?, on_arrival: option },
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
            kind::RESOLVE => {
                Record::Resolve { id: body.u64()?, address: body.u64()?, len: body.u64()? }
            }
            kind::RESOLVED => Record::Resolved {
                id: body.u64()?,
                base: body.u64()?,
                write_only: option,
                key: body.rest(),
            },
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
