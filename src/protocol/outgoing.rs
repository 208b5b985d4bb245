//! The sender's side of a message that takes more than one record.
//!
//! It goes out in *offers*: runs of packed bytes and windows, in the message's order. The first
//! offer comes unasked and may stop anywhere. The receiver asks for the rest with RD_REQ, and ends
//! the transfer with RD_ACK. A long eager message is a first offer that is all packed bytes, and
//! needs no answer.

use slotmap::{Key, KeyData, new_key_type};
use smallvec::SmallVec;

use super::operations::{Op, Path, State};
use super::wire::{Record, Violation, Writer};
use super::{Core, OpId};
use crate::address::PeerKey;
use crate::device::{Busy, Device, ExposureId, ExposureLimits, LinkId, PACKET};
use crate::error::{Error, PeerError};
use crate::memory::Cursor;

new_key_type! {
    pub(super) struct OutgoingId;
}

/// How much is packed when no window or pinned memory can be had, before trying again.
pub(super) const FALLBACK_SIZE: usize = 1 << 20;

/// The receiver keeps a list of them, which this bounds.
pub(super) const WINDOWS_PER_OFFER: usize = 1024;

pub(super) struct Outgoing {
    pub op: OpId,
    link: LinkId,
    transfer: u32,
    stage: Stage,
    /// Whether the offer ends with [`Record::Offered`] and waits for an answer.
    answer: bool,
    /// The next byte to offer, and where this offer ends.
    cursor: Cursor,
    end: usize,
    /// Bytes before this position are packed, however large their blocks.
    pack_until: usize,
    /// Whether a receive has asked for this offer. If not, how many more bytes it may pack.
    requested: bool,
    allowance: usize,
    /// This offer's exposures, and those of them that count against the device's limits.
    exposures: SmallVec<[ExposureId; 2]>,
    limited_windows: usize,
    limited_bytes: usize,
    /// Exposures of earlier offers that are being revoked.
    revoking: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Streaming,
    Offered,
    Acknowledged { declined: bool },
}

/// The endpoint's exposures that have not been answered.
#[derive(Default)]
pub(super) struct Exposed {
    bytes: usize,
    /// Those in first offers, which may never be matched.
    unasked_bytes: usize,
    unasked_windows: usize,
}

#[derive(PartialEq, Eq)]
pub(super) enum Streamed {
    /// The offer is complete.
    All,
    /// The frame is full, or the rest must wait for the device.
    Part,
}

impl<D: Device> Core<D> {
    /// Writes the message's first record.
    pub(super) fn start_outgoing(&mut self, link: LinkId, op: OpId, used: &mut usize) {
        let Op { state: State::Send { path, synchronous }, label, .. } = self.ops[op] else {
            unreachable!("only sends are queued")
        };
        let len = self.ops[op].layout.len();
        let connection = &mut self.connections[link];
        // A transfer that is never matched can outlast the counter's whole cycle.
        while connection.outgoing.contains_key(&connection.next_transfer) {
            connection.next_transfer = connection.next_transfer.wrapping_add(1);
        }
        let transfer = connection.next_transfer;
        connection.next_transfer = transfer.wrapping_add(1);
        let eager = path == Path::Eager;
        let answer = !eager || synchronous || connection.peer_full;
        let id = self.outgoing.insert(Outgoing {
            op,
            link,
            transfer,
            stage: Stage::Streaming,
            answer,
            cursor: Cursor::default(),
            end: len,
            pack_until: if eager || !self.device.capabilities(link).readable { len } else { 0 },
            requested: false,
            allowance: if eager { len } else { self.settings.eager_limit.max(PACKET) },
            exposures: SmallVec::new(),
            limited_windows: 0,
            limited_bytes: 0,
            revoking: 0,
        });
        connection.outgoing.insert(transfer, id);
        connection.announcing = Some(id);
        Writer { frame: self.device.frame(), used }.write(Record::Start {
            label,
            transfer,
            len: len as u64,
            answer,
        });
    }

    /// Adds as much of the current offer as it can to the open frame.
    pub(super) fn stream(&mut self, id: OutgoingId, used: &mut usize) -> Streamed {
        loop {
            let outgoing = &mut self.outgoing[id];
            let (position, transfer) = (outgoing.cursor.position(), outgoing.transfer);
            if position == outgoing.end && !outgoing.answer {
                outgoing.stage = Stage::Acknowledged { declined: false };
                self.finish_outgoing(id);
                return Streamed::All;
            }
            if *used + Record::MAX_FIXED > PACKET {
                return Streamed::Part;
            }
            if position == outgoing.end {
                outgoing.stage = Stage::Offered;
                Writer { frame: self.device.frame(), used }.write(Record::Offered { transfer });
                return Streamed::All;
            }

            let layout = &self.ops[outgoing.op].layout;
            let room = PACKET - *used - Record::DATA_OVERHEAD;
            let to_pack = match outgoing.pack_until.saturating_sub(position) {
                0 => {
                    layout
                        .short_blocks(
                            &outgoing.cursor,
                            self.settings.in_place_size.min(layout.len()),
                            room,
                        )
                        .0
                }
                forced => forced,
            };
            if to_pack == 0 {
                if !self.offer_window(id, used) {
                    return Streamed::Part;
                }
            } else if !outgoing.requested
                && (outgoing.allowance == 0 || self.connections[outgoing.link].peer_full)
            {
                (outgoing.end, outgoing.answer) = (position, true);
            } else {
                let len = to_pack.min(room).min(outgoing.end - position).min(outgoing.allowance);
                let writer = Writer { frame: self.device.frame(), used };
                layout.gather(
                    &mut outgoing.cursor,
                    writer.write_with_room(Record::Data { transfer, payload: &[] }, len),
                );
                outgoing.allowance -= len;
                self.counters.bytes_copied += len as u64;
            }
        }
    }

    /// Exposes the next block, or decides what to do instead. Returns false if it must wait.
    fn offer_window(&mut self, id: OutgoingId, used: &mut usize) -> bool {
        let outgoing = &mut self.outgoing[id];
        let (link, position) = (outgoing.link, outgoing.cursor.position());
        let connection = &mut self.connections[link];
        let layout = &self.ops[outgoing.op].layout;
        let span = layout.span_at(&outgoing.cursor).first(outgoing.end - position);

        let (limits, exposed) = (self.device.capabilities(link).limits, &mut self.exposed);
        let allowed = match limits {
            _ if outgoing.exposures.len() == WINDOWS_PER_OFFER => None,
            Some(limits) => exposed.allowance(limits, span.len, outgoing.requested),
            None => Some(span.len),
        };
        match allowed.ok_or(Busy::Shared).and_then(|len| self.device.expose(link, span.first(len)))
        {
            Ok((exposure, remote)) => {
                layout.skip(&mut outgoing.cursor, remote.len);
                outgoing.exposures.push(exposure);
                connection.returning += usize::from(outgoing.requested);
                if limits.is_some() {
                    exposed.add(outgoing, remote.len);
                }
                Writer { frame: self.device.frame(), used }
                    .write(Record::Window { transfer: outgoing.transfer, remote });
            }
            Err(Busy::Link) => return false,
            // An announcement never waits, and an offer with windows frees them by ending.
            Err(Busy::Shared) if !outgoing.requested || !outgoing.exposures.is_empty() => {
                outgoing.end = position
            }
            Err(Busy::Shared) if connection.returning > 0 => return false,
            Err(Busy::Shared) => {
                outgoing.pack_until = position + span.len.min(FALLBACK_SIZE);
                self.note_fallback();
            }
        }
        true
    }

    #[cold]
    pub(super) fn note_fallback(&mut self) {
        self.counters.zero_copy_fallbacks += 1;
        if self.counters.zero_copy_fallbacks == 1 {
            note!(
                Warn,
                "copying part of a large message, for lack of a window or of pinned memory: raise `ulimit -l`, max_pinned or max_windows"
            );
        }
    }

    /// Takes the receiver's answer to an offer, and starts to revoke what that exposed.
    fn close_offer(&mut self, link: LinkId, transfer: u32) -> Result<OutgoingId, Violation> {
        let connection = &mut self.connections[link];
        let offered = |id: &&OutgoingId| self.outgoing[**id].stage == Stage::Offered;
        let &id = connection
            .outgoing
            .get(&transfer)
            .filter(offered)
            .ok_or("an answer to nothing that was offered")?;
        let outgoing = &mut self.outgoing[id];
        self.exposed.forget(outgoing);
        outgoing.revoking += outgoing.exposures.len();
        if !outgoing.requested {
            connection.returning += outgoing.exposures.len();
        }
        for exposure in outgoing.exposures.drain(..) {
            self.device.revoke(link, exposure, id.data().as_ffi());
        }
        Ok(id)
    }

    pub(super) fn on_rd_req(
        &mut self,
        link: LinkId,
        transfer: u32,
        from: usize,
        to: usize,
        copy: bool,
    ) -> Result<(), Violation> {
        let id = self.close_offer(link, transfer)?;
        let outgoing = &mut self.outgoing[id];
        let layout = &self.ops[outgoing.op].layout;
        if from >= to || to > layout.len() {
            return Err("a request for bytes outside the message");
        }
        if from != outgoing.cursor.position() {
            outgoing.cursor = layout.cursor_at(from);
        }
        if copy {
            outgoing.pack_until = outgoing.pack_until.max(to);
        }
        (outgoing.stage, outgoing.end, outgoing.requested, outgoing.allowance) =
            (Stage::Streaming, to, true, usize::MAX);
        self.connections[link].requested.push_back(id);
        Ok(())
    }

    pub(super) fn on_rd_ack(
        &mut self,
        link: LinkId,
        transfer: u32,
        declined: bool,
    ) -> Result<(), Violation> {
        let id = self.close_offer(link, transfer)?;
        self.outgoing[id].stage = Stage::Acknowledged { declined };
        self.finish_outgoing(id);
        Ok(())
    }

    pub(super) fn on_revoked(&mut self, link: LinkId, token: u64) {
        let id = KeyData::from_ffi(token).into();
        self.outgoing[id].revoking -= 1;
        self.connections[link].returning -= 1;
        self.mark_dirty(link);
        self.finish_outgoing(id);
    }

    /// Completes the send if it is acknowledged and nothing of it is exposed.
    fn finish_outgoing(&mut self, id: OutgoingId) {
        let Outgoing {
            op,
            link,
            transfer,
            stage: Stage::Acknowledged { declined },
            revoking: 0,
            ..
        } = self.outgoing[id]
        else {
            return;
        };
        self.outgoing.remove(id);
        let connection = &mut self.connections[link];
        connection.outgoing.remove(&transfer);
        if declined {
            let key = connection.peer;
            self.fail_send(key, op, self.peers[key].error(PeerError::Closed));
        } else {
            self.finish_send(op);
        }
    }

    /// Ends a transfer whose link is closed. One that was acknowledged has succeeded.
    pub(super) fn fail_outgoing(&mut self, key: PeerKey, id: OutgoingId, error: &Error) {
        let Some(mut outgoing) = self.outgoing.remove(id) else { return };
        self.exposed.forget(&mut outgoing);
        if outgoing.stage == (Stage::Acknowledged { declined: false }) {
            self.finish_send(outgoing.op);
        } else {
            self.fail_send(key, outgoing.op, error.clone());
        }
    }
}

impl Exposed {
    /// How many of `wanted` bytes may be exposed, unless that is too few to be worth a window.
    /// Unmatched transfers hold half at most, and a quarter of the memory is left for reads.
    fn allowance(&self, limits: ExposureLimits, wanted: usize, requested: bool) -> Option<usize> {
        let mut allowed = (limits.pinned_bytes / 4 * 3).saturating_sub(self.bytes);
        if !requested {
            (self.unasked_windows < limits.windows / 2).then_some(())?;
            allowed = allowed.min((limits.pinned_bytes / 2).saturating_sub(self.unasked_bytes));
        }
        (allowed > 0 && allowed >= wanted.min(limits.pinned_bytes / 8)).then_some(allowed)
    }

    #[cfg(feature = "__testing")]
    pub fn total(&self) -> usize {
        self.bytes + self.unasked_bytes + self.unasked_windows
    }

    fn add(&mut self, outgoing: &mut Outgoing, bytes: usize) {
        outgoing.limited_windows += 1;
        outgoing.limited_bytes += bytes;
        self.bytes += bytes;
        if !outgoing.requested {
            self.unasked_windows += 1;
            self.unasked_bytes += bytes;
        }
    }

    fn forget(&mut self, outgoing: &mut Outgoing) {
        let windows = std::mem::take(&mut outgoing.limited_windows);
        let bytes = std::mem::take(&mut outgoing.limited_bytes);
        self.bytes -= bytes;
        if !outgoing.requested {
            self.unasked_windows -= windows;
            self.unasked_bytes -= bytes;
        }
    }
}
