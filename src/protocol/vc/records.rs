//! The way in: checking each frame, and handing its records to the parts that they are for.

use super::{Context, Vc};
use crate::device::{Device, Frame};
use crate::error::PeerError;
use crate::protocol::rma::{Grant, Reply};
use crate::protocol::wire::{Header, Record, Records, Violation};
use crate::status::Label;

/// Why the rest of a frame was not read.
#[derive(Clone, Copy)]
pub(in crate::protocol) enum Stop {
    Goodbye,
    Violation(Violation),
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl Vc {
    #[inline(always)]
    pub fn on_records<D: Device>(
        &mut self,
        cx: &mut Context<D>,
        header: Header,
        mut records: Records<'_>,
    ) -> Result<(), Stop> {
        self.channel.on_header(header, !records.is_empty())?;
        if header.wants_credits || header.full || self.channel.is_peer_full() {
            self.on_flags(cx, header.wants_credits, header.full);
        }
        while !records.is_empty() {
            records = cx.matcher.deliver_in_order(&mut cx.env, self.peer, records);
            if !records.is_empty() {
                records = self.on_record(cx, records)?;
            }
        }
        Ok(())
    }

    /// Gives back a frame that has been read, and sees to what its credits allow.
    #[inline(always)]
    pub fn recycle<D: Device>(&mut self, cx: &mut Context<D>, frame: Frame) {
        if self.channel.recycle(&mut cx.env, &mut cx.pool, frame) {
            cx.matcher.reserve(cx.pool.credits());
        }
        if self.channel.must_return_credits() {
            self.return_credits(cx);
        } else if self.channel.has_work() {
            self.schedule(&mut cx.turns);
        }
    }

    #[inline(never)]
    fn return_credits<D: Device>(&mut self, cx: &mut Context<D>) {
        self.flush(cx);
        if self.recvs.wants_reads() {
            self.schedule(&mut cx.turns);
        }
    }

    #[inline(never)]
    fn on_flags<D: Device>(&mut self, cx: &mut Context<D>, wants_credits: bool, is_full: bool) {
        self.channel.set_peer_full(is_full);
        if wants_credits {
            self.channel.raise_limit(&mut cx.env, &mut cx.pool, self.peer);
            cx.matcher.reserve(cx.pool.credits());
        }
    }

    /// An eager message cannot be declined, as its sender is done with it. So it is kept even by a
    /// connection that is closing, unless the whole endpoint is.
    fn on_unexpected<D: Device>(
        &mut self,
        cx: &mut Context<D>,
        label: Label,
        payload: &[u8],
    ) -> Result<(), Violation> {
        if cx.env.is_closed {
            cx.matcher.drop_late();
        } else if !self.closing.has_heard() {
            self.channel.admit_unexpected(cx.matcher.spell(), payload.len())?;
            cx.matcher.keep(&mut cx.env, self.peer, label, payload);
        }
        Ok(())
    }

    /// The general way in. Returns the records after the first.
    #[inline(never)]
    fn on_record<'a, D: Device>(
        &mut self,
        cx: &mut Context<D>,
        mut records: Records<'a>,
    ) -> Result<Records<'a>, Stop> {
        if let Some((label, payload)) = records.take_eager() {
            if !cx.matcher.deliver(&mut cx.env, self.peer, label, payload) {
                self.on_unexpected(cx, label, payload)?;
            }
            return Ok(records);
        }
        self.channel.expect_records();
        match records.take()? {
            Record::Goodbye => return Err(Stop::Goodbye),
            Record::Idle(idle) => self.on_idle(cx, idle),
            Record::Rail(record) => self.on_rail_record(cx, record),
            record if self.is_open() => self.dispatch(cx, record)?,
            record => self.on_closing_record(cx, record)?,
        }
        Ok(records)
    }

    /// A closing connection finishes its matched transfers until it says goodbye, and declines new ones.
    #[cold]
    fn on_closing_record<D: Device>(
        &mut self,
        cx: &mut Context<D>,
        record: Record<'_>,
    ) -> Result<(), Violation> {
        match record {
            _ if self.closing.has_heard() => {}
            Record::Start { answer: false, .. } if cx.env.is_closed => cx.matcher.drop_late(),
            Record::Start { answer: false, .. } => {
                self.dispatch(cx, record)?;
                self.recvs.spare_newest();
            }
            Record::Data { transfer, .. } if self.recvs.is_late(transfer) => {
                self.dispatch(cx, record)?
            }
            _ if self.closing.has_said() => {}
            Record::Start { .. } => {}
            // It was cut short, and now waits for an answer like any other.
            Record::Offered { transfer, .. } if self.recvs.is_late(transfer) => {
                self.dispatch(cx, record)?;
                self.decline_unmatched(cx, false);
            }
            Record::Data { transfer, .. } | Record::Window { transfer, .. }
                if !self.recvs.contains(transfer) => {}
            Record::Offered { transfer, .. } if !self.recvs.contains(transfer) => {
                self.channel.send_control(Record::RdAck { transfer, declined: true });
            }
            _ => {
                self.has_progressed = true;
                self.dispatch(cx, record)?;
            }
        }
        Ok(())
    }

    fn dispatch<D: Device>(
        &mut self,
        cx: &mut Context<D>,
        record: Record<'_>,
    ) -> Result<(), Violation> {
        if matches!(record, Record::Data { .. } | Record::Fetched { .. } | Record::Reply { .. }) {
            self.on_bytes_fetched(&mut cx.env);
        }
        let Context { env, matcher, budget, rma, regions, .. } = cx;
        let Self { peer, address, channel, sends, recvs, initiator, responder, .. } = self;
        match record {
            Record::Start { label, transfer, len, answer } => {
                recvs.on_start(env, matcher, (*peer, label, len), transfer, answer)
            }
            Record::Data { transfer, payload } => {
                recvs.on_data(env, matcher, channel, transfer, payload)
            }
            Record::Window { transfer, remote, is_void, stripe } => {
                recvs.on_window(env, channel, transfer, (remote, stripe), is_void)
            }
            Record::Offered { transfer, on_arrival } => {
                recvs.on_offered(env, matcher, channel, transfer, on_arrival)
            }
            Record::RdReq { transfer, from, to, copy } => {
                sends.on_request(env, budget, channel, transfer, (from as usize, to as usize, copy))
            }
            Record::RdAck { transfer, declined } => {
                let declined = declined.then(|| address.error(PeerError::Closed));
                sends.on_acknowledgement(env, budget, channel, transfer, declined)
            }
            Record::Cancel { transfer } => {
                recvs.on_cancel(matcher, channel, transfer);
                Ok(())
            }
            Record::Shrink { frames } => {
                channel.on_shrink(frames);
                Ok(())
            }
            Record::Atomic { .. }
            | Record::Put { .. }
            | Record::Get { .. }
            | Record::Flush
            | Record::Resolve { .. } => responder.on_request(env, regions, address.name(), record),
            Record::Fetched { payload } => {
                initiator.on_reply(env, rma, channel, Reply::Bytes(payload))
            }
            Record::Resolved { id, base, write_only, key } => {
                let grant = Grant::decode(id, base, write_only, key).ok_or("a malformed key")?;
                initiator.on_reply(env, rma, channel, Reply::Grant(grant))
            }
            Record::Reply { value } => {
                initiator.on_reply(env, rma, channel, value.map_or(Reply::Gone, Reply::Value))
            }
            Record::Cack { .. }
            | Record::Cnak
            | Record::Idle(_)
            | Record::Rail(_)
            | Record::Resumed { .. }
            | Record::Eager { .. }
            | Record::Goodbye => Err("a record out of place"),
        }
    }
}
