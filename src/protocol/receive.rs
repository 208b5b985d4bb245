//! The receiving half of a connection: checking each frame and handing its records on.

use super::Core;
use super::connection::Control;
use super::credits::Buffer;
use super::relayed::Reply;
use super::wire::{Header, Record, Records, Violation};
use crate::device::{Device, Frame, LinkId};
use crate::error::{Error, PeerError};

impl<D: Device> Core<D> {
    #[inline(always)]
    pub(super) fn on_frame(&mut self, link: LinkId, frame: Frame) {
        self.counters.frames_received += 1;
        if let Err(violation) = self.read_frame(link, frame.bytes()) {
            self.on_violation(link, violation);
        }
        let Some(connection) = self.connections.get_mut(link) else {
            return self.device.retire(link, frame);
        };
        match connection.credits.recycle() {
            Buffer::Repost => connection.reposts += u16::from(self.device.repost(link, frame)),
            Buffer::Retire => {
                self.device.retire(link, frame);
                self.receive_buffers -= 1;
            }
        }
        if connection.credits.must_return() || connection.reposts >= connection.credits.window() / 2
        {
            self.pump(link);
        } else if !connection.is_idle() {
            self.mark_dirty(link);
        } else if connection.reposts > 0 {
            // Later frames of the batch may have buffers to post with this one.
            if self.device.has_events() {
                self.mark_dirty(link);
            } else {
                connection.reposts = 0;
                self.device.flush(link);
            }
        }
    }

    #[cold]
    pub(super) fn on_violation(&mut self, link: LinkId, violation: Violation) {
        self.counters.protocol_errors += 1;
        if let Some(connection) = self.connections.get(link) {
            let error = self.peers[connection.peer].error(PeerError::Violation(violation));
            note!(Warn, "{error}");
            self.end_connection(link, error);
        } else {
            self.on_attempt_lost(link, super::Unreached::Peer(PeerError::Violation(violation)));
        }
    }

    #[inline(always)]
    fn read_frame(&mut self, link: LinkId, frame: &[u8]) -> Result<(), Violation> {
        let (header, mut records) = Header::parse(frame)?;
        let connection = match self.connections.get_mut(link) {
            Some(connection) => connection,
            None => {
                let Some(rest) = self.read_first_record(link, records)? else { return Ok(()) };
                records = rest;
                &mut self.connections[link]
            }
        };
        connection.credits.receive(header.credits)?;
        (connection.peer_full, connection.heard) = (header.full, true);
        if let Some(farewell) = connection.farewell {
            return self.read_parting_records(link, records, farewell.said);
        }
        connection.lively |= !records.is_empty();
        let source = connection.peer;
        if header.hungry {
            self.on_hunger(link);
        }
        while !records.is_empty() {
            records = self.deliver_in_order(source, records);
            if !records.is_empty() {
                records = self.read_record(link, records)?;
            }
        }
        Ok(())
    }

    /// Returns the other records, if the link has become a connection.
    #[cold]
    fn read_first_record<'a>(
        &mut self,
        link: LinkId,
        mut records: Records<'a>,
    ) -> Result<Option<Records<'a>>, Violation> {
        let connected = self.on_first_record(link, records.take()?)?;
        if !connected {
            self.on_attempt_lost(link, super::Unreached::Lost(crate::device::Loss::Refused));
        }
        Ok(connected.then_some(records))
    }

    /// Deals with the next record, and returns those that are still to be read.
    #[inline(never)]
    fn read_record<'a>(
        &mut self,
        link: LinkId,
        mut records: Records<'a>,
    ) -> Result<Records<'a>, Violation> {
        if let Some((label, payload)) = records.take_eager() {
            return self.on_eager(link, label, payload).map(|()| records);
        }
        match records.take()? {
            Record::Goodbye => {
                self.on_goodbye(link);
                Ok(Records::default())
            }
            record => self.on_record(link, record).map(|()| records),
        }
    }

    /// A closing connection finishes its matched transfers and declines new ones. Once a goodbye
    /// has passed, it is `finished` with those. An eager message cannot be declined, as its sender
    /// is done with it, so it is kept unless the whole endpoint is closing.
    #[inline(never)]
    fn read_parting_records(
        &mut self,
        link: LinkId,
        mut records: Records<'_>,
        finished: bool,
    ) -> Result<(), Violation> {
        while !records.is_empty() {
            let record = records.take()?;
            let connection = &mut self.connections[link];
            let farewell = connection.farewell.get_or_insert_default();
            let is_late = |transfer| {
                farewell.late == Some(transfer) && connection.incoming.contains_key(&transfer)
            };
            match record {
                Record::Goodbye => {
                    self.on_goodbye(link);
                    break;
                }
                _ if farewell.heard => {}
                Record::Eager { .. } | Record::Start { answer: false, .. } if self.closed => {
                    self.discarded += 1
                }
                Record::Eager { label, payload } => self.on_eager(link, label, payload)?,
                Record::Start { transfer, answer: false, .. } => {
                    farewell.late = Some(transfer);
                    self.on_record(link, record)?
                }
                Record::Data { transfer, .. } if is_late(transfer) => {
                    self.on_record(link, record)?
                }
                _ if finished => {}
                Record::Start { .. } => {}
                // It was cut short, and now waits for an answer like any other.
                Record::Offered { transfer } if is_late(transfer) => {
                    farewell.late = None;
                    self.on_record(link, record)?;
                    self.decline_unmatched(link, None, &Error::UnknownPeer);
                }
                Record::Data { transfer, .. } | Record::Window { transfer, .. }
                    if !connection.incoming.contains_key(&transfer) => {}
                Record::Offered { transfer } if !connection.incoming.contains_key(&transfer) => {
                    connection
                        .control
                        .push_back(Control::Record(Record::RdAck { transfer, declined: true }));
                }
                record => {
                    connection.lively = true;
                    self.on_record(link, record)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn on_record(&mut self, link: LinkId, record: Record<'_>) -> Result<(), Violation> {
        match record {
            Record::Start { label, transfer, len, answer } => {
                self.on_start(link, label, transfer, len, answer)
            }
            Record::Data { transfer, payload } => self.on_data(link, transfer, payload),
            Record::Window { transfer, remote } => self.on_window(link, transfer, remote),
            Record::Offered { transfer } => self.on_offered(link, transfer),
            Record::RdReq { transfer, from, to, copy } => {
                self.on_rd_req(link, transfer, from as usize, to as usize, copy)
            }
            Record::RdAck { transfer, declined } => self.on_rd_ack(link, transfer, declined),
            Record::Shrink { frames } => {
                self.connections[link].owed_frames = frames;
                Ok(())
            }
            Record::Atomic { region, offset, atomic } => {
                let value = self.apply_atomic(region, offset as usize, atomic).ok();
                self.reply(link, Control::Record(Record::Reply { value }))
            }
            Record::Put { region, offset, payload, last } => {
                self.on_put(link, region, offset as usize, payload, last)
            }
            Record::Get { region, offset, len } => {
                self.on_get(link, region, offset as usize, len.into())
            }
            Record::Flush => self.reply(link, Control::Record(Record::Reply { value: Some(0) })),
            Record::Fetched { payload } => self.on_reply(link, Reply::Bytes(payload)),
            Record::Reply { value } => self.on_reply(link, value.map_or(Reply::Gone, Reply::Value)),
            Record::Cack { .. } | Record::Cnak | Record::Eager { .. } | Record::Goodbye => {
                Err("a record out of place")
            }
        }
    }
}
