//! Reading the records of a frame.

use std::net::{Ipv6Addr, SocketAddr};

use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U32, U64};

use super::Violation;
use super::record::{
    ACTIVE, Claim, EAGER_HEAD, HAS_DATA, Idle, OPTION, PREFIX, RailRecord, Record, Stripe, kind,
};
use crate::arithmetic::{Number, Operator};
use crate::device::{Port, Remote};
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
            kind::WINDOW | kind::STRIPE => Record::Window {
                transfer: body.u32()?,
                remote: Remote {
                    key: body.u32()?,
                    address: body.u64()?,
                    len: body.u64()? as usize,
                },
                is_void: option,
                stripe: if kind == kind::STRIPE { Some(body.stripe()?) } else { None },
            },
            kind::PORT => {
                let (rail, rate, rest_millis) = (body.take()?, body.u32()?, body.u32()?);
                let ip = Ipv6Addr::from(body.take::<[u8; 16]>()?).to_canonical();
                let socket = SocketAddr::new(ip, body.take::<U16>()?.get());
                Record::Rail(RailRecord::Port { port: Port { rail, rate, socket }, rest_millis })
            }
            kind::WANT => Record::Rail(RailRecord::Want { count: body.take()? }),
            kind::BOUND => Record::Rail(RailRecord::Bound(body.stripe()?)),
            kind::RATE => {
                Record::Rail(RailRecord::Rate { rail: body.take()?, kilobytes: body.u32()? })
            }
            kind::OFFERED => Record::Offered { transfer: body.u32()?, on_arrival: option },
            kind::RD_REQ => Record::RdReq {
                transfer: body.u32()?,
                from: body.u64()?,
                to: body.u64()?,
                copy: option,
            },
            kind::RD_ACK => Record::RdAck { transfer: body.u32()?, declined: option },
            kind::CANCEL => Record::Cancel { transfer: body.u32()? },
            kind::CACK | kind::RESUME => Record::Cack {
                rail: body.take()?,
                proof: body.take()?,
                resumes: match kind {
                    kind::CACK => None,
                    _ => Some(Claim { epoch: body.u32()?, taken: body.u64()?, is_unheard: option }),
                },
                address: body.rest(),
            },
            kind::RESUMED => Record::Resumed { taken: body.u64()? },
            kind::IDLE | kind::AGREED => Record::Idle(Some(Idle {
                agrees: kind == kind::AGREED,
                taken: body.u64()?,
                is_private: option,
            })),
            kind::BUSY => Record::Idle(None),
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
            kind::APPLY => {
                let (region, offset, operand) = (body.u64()?, body.u64()?, body.u64()?);
                let (expected, [number, code]) =
                    (body.u64()?, body.take::<[u8; 2]>()?.map(usize::from));
                let known = Number::ALL
                    .get(number)
                    .copied()
                    .zip(Operator::all(expected).get(code).copied());
                let (number, operator) = known?;
                Record::Atomic {
                    region,
                    offset,
                    atomic: Atomic::Apply { number, operator, operand },
                }
            }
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

    fn stripe(&mut self) -> Option<Stripe> {
        Some(Stripe { rail: self.take()?, bind: self.u64()? })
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
