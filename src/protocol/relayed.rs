//! One-sided operations that the peer's processor does for us, where the device cannot.
//! `regions.rs` is the other end. Replies keep the order of their requests.

use super::access::Action;
use super::connection::Control;
use super::wire::{Header, Record, Violation, Writer};
use super::{Core, OpId};
use crate::device::{Device, Lane, LinkId, PACKET};
use crate::error::AccessError;

/// Requests that may await the peer's processor, which bounds the replies that it queues.
pub(super) const MAX_ASKING: usize = 64;
/// The bytes of a put or a get in one record. Whole cache lines, so that words are never torn.
pub(super) const PIECE: usize = (PACKET - Header::SIZE - Record::MAX_FIXED) / 64 * 64;

pub(super) enum Reply<'a> {
    Value(u64),
    Bytes(&'a [u8]),
    /// The region has been revoked.
    Gone,
}

impl<D: Device> Core<D> {
    /// Issues what is left of `op`. Returns false if the rest must wait.
    pub(super) fn relay(&mut self, link: LinkId, op: OpId) -> bool {
        let (access, len) = (&self.accesses[op], self.ops[op].layout.len());
        let (action, region, start) = (access.action, access.key.region, access.offset);
        if let Action::Atomic(atomic) = action {
            let asked = self.ask(link, op, Record::Atomic { region, offset: start as u64, atomic });
            self.counters.emulated_atomics += u64::from(asked);
            return asked;
        }
        // An empty put is sent too, so that its notification keeps its turn.
        while let position = self.accesses[op].cursor.position()
            && (position < len || action == Action::Put && self.accesses[op].pending == 0)
        {
            let (offset, piece) = ((start + position) as u64, PIECE.min(len - position));
            if action == Action::Put {
                let last = position + piece == len;
                if !self.send_put(
                    link,
                    op,
                    Record::Put { region, offset, payload: &[], last },
                    piece,
                ) {
                    return false;
                }
                if last {
                    self.await_reply(link, op);
                }
            } else if self.ask(link, op, Record::Get { region, offset, len: piece as u16 }) {
                self.ops[op].layout.skip(&mut self.accesses[op].cursor, piece);
            } else {
                return false;
            }
            self.counters.bytes_copied += piece as u64;
        }
        true
    }

    /// A piece has a frame to itself. It must not pass a CACK or an earlier request.
    fn send_put(&mut self, link: LinkId, op: OpId, record: Record<'_>, len: usize) -> bool {
        let connection = &self.connections[link];
        let may_go = connection.control.is_empty()
            && connection.asking.len() < MAX_ASKING
            && connection.credits.may_send();
        if !may_go || !self.open_frame(link, Lane::Data) {
            return false;
        }
        let mut used = Header::SIZE;
        let writer = Writer { frame: self.device.frame(), used: &mut used };
        self.ops[op]
            .layout
            .gather(&mut self.accesses[op].cursor, writer.write_with_room(record, len));
        self.connections[link].lively = true;
        self.seal_frame(link, used, Lane::Data, false);
        true
    }

    /// Queues a request, unless too many await their replies.
    pub(super) fn ask(&mut self, link: LinkId, op: OpId, record: Record<'static>) -> bool {
        let connection = &mut self.connections[link];
        if connection.asking.len() == MAX_ASKING {
            return false;
        }
        connection.control.push_back(Control::Record(record));
        self.await_reply(link, op);
        true
    }

    fn await_reply(&mut self, link: LinkId, op: OpId) {
        self.connections[link].asking.push_back(op);
        self.accesses[op].pending += 1;
    }

    pub(super) fn on_reply(&mut self, link: LinkId, reply: Reply<'_>) -> Result<(), Violation> {
        let op =
            self.connections[link].asking.pop_front().ok_or("a reply to nothing that was asked")?;
        let (layout, access) = (&self.ops[op].layout, &mut self.accesses[op]);
        let expected = PIECE.min(layout.len() - access.landing.position());
        match (access.action, reply) {
            (Action::Get, Reply::Bytes(piece)) if piece.len() == expected => {
                layout.scatter(&mut access.landing, piece)
            }
            (Action::Atomic(_), Reply::Value(value)) => access.outcome = Ok(Some(value)),
            // Only now is it certain that the data is in place.
            (Action::Put, Reply::Value(_)) => self.notify(link, op),
            (Action::Flush, Reply::Value(_)) => {}
            (_, Reply::Gone) => self.spoil(op, AccessError::Revoked.into()),
            _ => return Err("a reply that does not fit its request"),
        }
        self.on_piece_done(link, op);
        Ok(())
    }
}
