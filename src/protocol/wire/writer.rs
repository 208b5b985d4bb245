//! Writing records into a frame.

use std::net::IpAddr;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{Immutable, IntoBytes};

use super::record::{PREFIX, RailRecord, Record, Stripe, flags, kind};
use crate::arithmetic::Operator;
use crate::message::Atomic;
use crate::status::Label;

/// Appends records to a frame. The caller has checked that they fit.
pub struct Writer<'a> {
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

    fn stripe(&mut self, Stripe { rail, bind }: Stripe) {
        self.put(&rail);
        self.put(&U64::new(bind));
    }

    /// Returns its kind.
    fn rail_record(&mut self, record: RailRecord) -> u8 {
        match record {
            RailRecord::Port { port, rest_millis } => {
                self.put(&port.rail);
                self.put(&[port.rate, rest_millis].map(U32::new));
                self.put(&match port.socket.ip() {
                    IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                    IpAddr::V6(ip) => ip.octets(),
                });
                self.put(&U16::new(port.socket.port()));
                kind::PORT
            }
            RailRecord::Want { count } => {
                self.put(&count);
                kind::WANT
            }
            RailRecord::Bound(stripe) => {
                self.stripe(stripe);
                kind::BOUND
            }
            RailRecord::Rate { rail, kilobytes } => {
                self.put(&rail);
                self.put(&U32::new(kilobytes));
                kind::RATE
            }
        }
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
            Record::Window { transfer, remote, is_void, stripe } => {
                self.put(&[transfer, remote.key].map(U32::new));
                self.put(&[remote.address, remote.len as u64].map(U64::new));
                stripe.into_iter().for_each(|stripe| self.stripe(stripe));
                (if stripe.is_some() { kind::STRIPE } else { kind::WINDOW }, is_void.into())
            }
            Record::Rail(record) => (self.rail_record(record), 0),
            Record::Offered { transfer, on_arrival } => {
                self.put(&U32::new(transfer));
                (kind::OFFERED, on_arrival.into())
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
            Record::Cancel { transfer } => {
                self.put(&U32::new(transfer));
                (kind::CANCEL, 0)
            }
            Record::Cack { rail, proof, address, resumes } => {
                self.put(&rail);
                self.put(&proof);
                if let Some(claim) = resumes {
                    self.put(&U32::new(claim.epoch));
                    self.put(&U64::new(claim.taken));
                }
                self.put(address);
                resumes.map_or((kind::CACK, 0), |claim| (kind::RESUME, claim.is_unheard.into()))
            }
            Record::Resumed { taken } => {
                self.put(&U64::new(taken));
                (kind::RESUMED, 0)
            }
            Record::Idle(Some(idle)) => {
                self.put(&U64::new(idle.taken));
                (if idle.agrees { kind::AGREED } else { kind::IDLE }, idle.is_private.into())
            }
            Record::Idle(None) => (kind::BUSY, 0),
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
            Record::Atomic {
                region,
                offset,
                atomic: Atomic::Apply { number, operator, operand },
            } => {
                let expected = if let Operator::SwapIfEqual(bits) = operator { bits } else { 0 };
                let code = Operator::all(expected).iter().position(|&it| it == operator);
                self.put(&[region, offset, operand, expected].map(U64::new));
                self.put(&[number as u8, code.expect("each has a code") as u8]);
                (kind::APPLY, 0)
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
            Record::Resolve { id, address, len } => {
                self.put(&[id, address, len].map(U64::new));
                (kind::RESOLVE, 0)
            }
            Record::Resolved { id, base, write_only, key } => {
                self.put(&[id, base].map(U64::new));
                self.put(key);
                (kind::RESOLVED, write_only.into())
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

impl Record<'_> {
    /// The bytes of a record that has no payload.
    pub fn to_bytes(self) -> Vec<u8> {
        let more = if let Self::Cack { address, .. } = self { address.len() } else { 0 };
        let (mut bytes, mut used) = (vec![0; Self::MAX_FIXED + more], 0);
        Writer { frame: &mut bytes, used: &mut used }.write(self);
        bytes.truncate(used);
        bytes
    }
}
