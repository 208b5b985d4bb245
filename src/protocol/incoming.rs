//! The receiver's side of a message that takes more than one record. `outgoing.rs` explains offers.

use std::collections::VecDeque;

use slotmap::new_key_type;

use super::connection::Control;
use super::delivery::Body;
use super::outgoing::{FALLBACK_SIZE, WINDOWS_PER_OFFER};
use super::reads::{Window, next_request};
use super::wire::{Record, Violation};
use super::{Core, OpId};
use crate::device::{Device, LinkId, Remote};
use crate::error::Error;
use crate::memory::Cursor;
use crate::message::{Label, Status};

new_key_type! {
    pub(super) struct IncomingId;
}

pub(super) struct Incoming {
    link: LinkId,
    transfer: u32,
    status: Status,
    pub op: Option<OpId>,
    stage: Stage,
    /// Whether the sender waits for an answer.
    answer: bool,
    /// Where this offer began, how far it has come, and how far it may go.
    from: Option<usize>,
    position: usize,
    end: usize,
    /// `position` in the receive's layout.
    cursor: Cursor,
    /// Bytes that came before the receive. They fill the gaps between `windows`.
    early: Option<Vec<u8>>,
    pub windows: VecDeque<Window>,
    pub reads: usize,
    /// Set when the rest of this offer will not be read: from where to ask again, and whether
    /// that was for lack of pinned memory.
    pub resume: Option<(usize, bool)>,
}

enum Stage {
    Streaming,
    /// The offer is complete, or the eager message is.
    Offered,
    /// It stays as a marker, so that its receive fails and does not take the next message instead.
    Failed(Box<Error>),
}

impl Incoming {
    pub fn has_failed(&self) -> bool {
        matches!(self.stage, Stage::Failed(_))
    }

    /// Whether its sender takes it as delivered once its last byte has left.
    pub fn is_eager(&self) -> bool {
        !self.answer
    }

    pub fn awaits_answer(&self) -> bool {
        self.answer && matches!(self.stage, Stage::Offered)
    }
}

impl<D: Device> Core<D> {
    pub(super) fn on_start(
        &mut self,
        link: LinkId,
        label: Label,
        transfer: u32,
        len: u64,
        answer: bool,
    ) -> Result<(), Violation> {
        let connection = &self.connections[link];
        if len > isize::MAX as u64 || len == 0 && !answer {
            return Err("a message of an impossible length");
        }
        if connection.incoming.contains_key(&transfer) {
            return Err("a transfer number that is in use");
        }
        // Each first offer reserves memory, so they come one at a time.
        let in_first_offer = |incoming: &Incoming| {
            incoming.from.is_none() && matches!(incoming.stage, Stage::Streaming)
        };
        if self.incoming.get(connection.newest).is_some_and(in_first_offer) {
            return Err("a message inside another's first offer");
        }
        let (source, len) = (connection.peer, len as usize);
        let op = self.match_message(source, label, len);
        let id = self.incoming.insert(Incoming {
            link,
            transfer,
            status: Status::new(self.handle(source), label, len),
            op,
            stage: Stage::Streaming,
            answer,
            from: None,
            position: 0,
            end: len,
            cursor: Cursor::default(),
            early: op.is_none().then(|| self.backlog.open(if answer { 0 } else { len })),
            windows: VecDeque::new(),
            reads: 0,
            resume: None,
        });
        self.connections[link].incoming.insert(transfer, id);
        self.connections[link].newest = id;
        if op.is_none() {
            self.keep_unexpected(source, label, len, Body::Transfer(id));
        }
        Ok(())
    }

    /// Finds a transfer and checks that its offer may go on for `len` more bytes.
    fn streaming(&self, link: LinkId, transfer: u32, len: usize) -> Result<IncomingId, Violation> {
        let &id = self.connections[link]
            .incoming
            .get(&transfer)
            .ok_or("a piece of an unknown transfer")?;
        let incoming = &self.incoming[id];
        let fits =
            matches!(incoming.stage, Stage::Streaming) && len <= incoming.end - incoming.position;
        if fits { Ok(id) } else { Err("a piece beyond the end of its offer") }
    }

    pub(super) fn on_data(
        &mut self,
        link: LinkId,
        transfer: u32,
        payload: &[u8],
    ) -> Result<(), Violation> {
        let id = self.streaming(link, transfer, payload.len())?;
        if self.incoming[id].op.is_none() {
            self.admit_unexpected(link, payload.len())?;
        }
        let incoming = &mut self.incoming[id];
        incoming.position += payload.len();
        self.counters.bytes_copied += payload.len() as u64;
        if let Some(op) = incoming.op {
            self.ops[op].layout.scatter(&mut incoming.cursor, payload);
        } else if let Some(early) = &mut incoming.early {
            self.backlog.append(early, payload);
        }
        if !incoming.answer && incoming.position == incoming.end {
            incoming.stage = Stage::Offered;
            self.connections[link].incoming.remove(&transfer);
            self.advance_incoming(id);
        }
        Ok(())
    }

    pub(super) fn on_window(
        &mut self,
        link: LinkId,
        transfer: u32,
        remote: Remote,
    ) -> Result<(), Violation> {
        let id = self.streaming(link, transfer, remote.len)?;
        let incoming = &mut self.incoming[id];
        let wraps = remote.address.checked_add(remote.len as u64).is_none();
        if !incoming.answer
            || remote.len == 0
            || wraps
            || incoming.windows.len() >= WINDOWS_PER_OFFER
        {
            return Err("an impossible window");
        }
        let mut window = Window { position: incoming.position, cursor: incoming.cursor, remote };
        incoming.position += remote.len;
        let Some(op) = incoming.op else {
            incoming.windows.push_back(window);
            return Ok(());
        };
        let layout = &self.ops[op].layout;
        layout.skip(&mut incoming.cursor, remote.len);
        if incoming.resume.is_none() && window.clip(layout.len()) {
            incoming.windows.push_back(window);
            if incoming.windows.len() == 1 {
                self.want_reads(link, id);
            }
        }
        Ok(())
    }

    pub(super) fn on_offered(&mut self, link: LinkId, transfer: u32) -> Result<(), Violation> {
        let id = self.streaming(link, transfer, 0)?;
        let incoming = &mut self.incoming[id];
        if incoming.from == Some(incoming.position) {
            return Err("an empty answer to a request");
        }
        // An eager message that was cut short had room reserved for all of it.
        if let (false, Some(early)) = (incoming.answer, &mut incoming.early) {
            early.shrink_to_fit();
        }
        (incoming.stage, incoming.answer) = (Stage::Offered, true);
        self.advance_incoming(id);
        Ok(())
    }

    /// Gives a receive to a transfer that began without one.
    pub(super) fn match_incoming(&mut self, id: IncomingId, op: OpId) {
        let incoming = &mut self.incoming[id];
        if let Stage::Failed(error) = &incoming.stage {
            let error = Error::clone(error);
            self.incoming.remove(id);
            return self.fail(op, error);
        }
        incoming.op = Some(op);
        let layout = &self.ops[op].layout;
        if let Some(early) = incoming.early.take() {
            let (mut rest, mut position) = (&early[..], 0);
            incoming.windows.retain_mut(|window| {
                let (before, after) = rest.split_at(window.position - position);
                layout.scatter(&mut incoming.cursor, before);
                window.cursor = incoming.cursor;
                layout.skip(&mut incoming.cursor, window.remote.len);
                (rest, position) = (after, window.position + window.remote.len);
                window.clip(layout.len())
            });
            layout.scatter(&mut incoming.cursor, rest);
            self.backlog.close(early);
        }
        if incoming.windows.is_empty() {
            self.advance_incoming(id);
        } else {
            let link = incoming.link;
            self.want_reads(link, id);
        }
    }

    /// Once all that was offered is in place, asks for more or completes the receive.
    pub(super) fn advance_incoming(&mut self, id: IncomingId) {
        let incoming = &mut self.incoming[id];
        let (Some(op), Stage::Offered, 0, true) =
            (incoming.op, &incoming.stage, incoming.reads, incoming.windows.is_empty())
        else {
            return;
        };
        let Incoming { link, transfer, status, answer, .. } = *incoming;
        let layout = &self.ops[op].layout;
        let wanted = status.len.min(layout.len());
        let (from, unpinned) = incoming.resume.take().unwrap_or((incoming.position, false));
        if from >= wanted {
            self.incoming.remove(id);
            if answer {
                self.connections[link].incoming.remove(&transfer);
                self.send_control(
                    link,
                    Control::Record(Record::RdAck { transfer, declined: false }),
                );
            }
            return self.finish_receive(op, status);
        }
        if incoming.cursor.position() != from {
            incoming.cursor = layout.cursor_at(from);
        }
        let (len, copy) = match unpinned {
            true => (FALLBACK_SIZE, true),
            false => next_request(layout, incoming.cursor, self.settings.in_place_size),
        };
        let to = wanted.min(from + len);
        (incoming.stage, incoming.from, incoming.position, incoming.end) =
            (Stage::Streaming, Some(from), from, to);
        self.send_control(
            link,
            Control::Record(Record::RdReq { transfer, from: from as u64, to: to as u64, copy }),
        );
    }

    /// Ends a transfer that its connection no longer lists. If it has reads, its link is closed.
    pub(super) fn fail_incoming(&mut self, id: IncomingId, error: Error) {
        let incoming = &mut self.incoming[id];
        self.reads -= incoming.reads;
        if let Some(op) = incoming.op {
            self.incoming.remove(id);
            return self.fail(op, error);
        }
        incoming.stage = Stage::Failed(error.into());
        incoming.windows = VecDeque::new();
        if let Some(early) = incoming.early.take() {
            self.backlog.close(early);
        }
    }

    /// Forgets an unmatched transfer that is whole or has failed.
    pub(super) fn discard_incoming(&mut self, id: IncomingId) {
        if let Some(early) = self.incoming.remove(id).and_then(|incoming| incoming.early) {
            self.backlog.close(early);
        }
    }
}
