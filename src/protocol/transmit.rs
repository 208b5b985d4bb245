//! The sending half of a connection: packing what is queued into frames, under credits.

use super::Core;
use super::connection::Control;
use super::operations::Reports;
use super::outgoing::Streamed;
use super::wire::{Header, Record, Writer};
use crate::device::{Busy, Device, FRAME_SIZE, Lane, LinkId, PACKET};

impl<D: Device> Core<D> {
    /// Spends a credit on the open frame and hands it to the device.
    #[inline(always)]
    pub(super) fn seal_frame(&mut self, link: LinkId, len: usize, lane: Lane, confirm: bool) {
        let full = self.is_full();
        let connection = &mut self.connections[link];
        self.posts += 1;
        self.counters.frames_sent += 1;
        let credits = connection.credits.spend();
        // Only data counts, or two quiet peers could keep each other's windows growing with SHRINKs.
        let hungry = lane == Lane::Data && !connection.credits.may_send();
        Header { credits, hungry, full }.write(self.device.frame());
        self.device.send_frame(link, len, confirm);
    }

    #[inline(always)]
    pub(super) fn flush(&mut self, link: LinkId) {
        self.connections[link].reposts = 0;
        self.device.flush(link);
    }

    pub(super) fn send_control(&mut self, link: LinkId, control: Control) {
        self.connections[link].control.push_back(control);
        self.mark_dirty(link);
    }

    #[inline(always)]
    pub(super) fn mark_dirty(&mut self, link: LinkId) {
        if !std::mem::replace(&mut self.connections[link].dirty, true) {
            self.dirty.push(link);
        }
    }

    #[inline(always)]
    pub(super) fn pump_dirty(&mut self) {
        while let Some(link) = self.dirty.pop() {
            if let Some(connection) = self.connections.get_mut(link) {
                connection.dirty = false;
                if connection.is_idle() && !connection.credits.must_return() {
                    self.flush(link)
                } else {
                    self.pump(link)
                }
            }
        }
    }

    /// Gives freed send buffers to the connections that have waited longest.
    #[inline(always)]
    pub(super) fn pump_starved(&mut self) {
        while let Some(link) = self.starved.pop_front() {
            let Some(connection) = self.connections.get_mut(link) else { continue };
            connection.starved = false;
            let before = self.posts;
            self.pump(link);
            if self.connections[link].starved && self.posts == before {
                // It got nothing, so it keeps its turn.
                self.starved.rotate_right(1);
                return;
            }
        }
    }

    /// Sends as many frames as credits and the device allow, with one doorbell.
    #[inline(never)]
    pub(super) fn pump(&mut self, link: LinkId) {
        loop {
            let (before, has_accesses) = (self.posts, !self.connections[link].accesses.is_empty());
            if has_accesses {
                self.issue_accesses(link);
            }
            while self.send_next_frame(link) {}
            self.flush(link);
            if self.posts == before {
                return;
            }
            let relaying = has_accesses && !self.device.capabilities(link).one_sided;
            if relaying {
                self.device.hurry(link);
            }
            // The flush has freed the buffers of inline frames, and no completion will say so.
            // A relayed put waits for the control records that have just left.
            if !self.connections[link].starved && !relaying {
                return;
            }
        }
    }

    #[inline]
    fn send_next_frame(&mut self, link: LinkId) -> bool {
        let connection = &mut self.connections[link];
        let may_send = connection.credits.may_send();
        let (has_data, has_control) =
            (connection.has_data(), !connection.control.is_empty() || connection.owes_goodbye());
        if (has_data || has_control)
            && !may_send
            && !std::mem::replace(&mut connection.stalled, true)
        {
            self.counters.credit_stalls += 1;
        }
        let due = connection.credits.must_return() || may_send && connection.owed_frames > 0;
        let with_data = may_send && has_data && self.open_frame(link, Lane::Data);
        if !with_data && !((due || may_send && has_control) && self.open_frame(link, Lane::Control))
        {
            return false;
        }

        let mut used = Header::SIZE;
        let mut goodbye = false;
        if may_send && has_control {
            goodbye = self.pack_control(link, &mut used);
        }
        if with_data {
            self.pack_data(link, &mut used);
        }
        let has_records = used > Header::SIZE;
        if !has_records && !due {
            return false;
        }

        let connection = &mut self.connections[link];
        self.counters.credit_frames += u64::from(!has_records && connection.credits.must_return());
        connection.owed_frames = connection.owed_frames.saturating_sub(1);
        connection.stalled &= !has_records;
        connection.lively |= has_records && connection.farewell.is_some() && !goodbye;
        // The pieces of a relayed get travel as control records, and need a wide window all the same.
        let is_data = with_data && has_records || used > PACKET / 2;
        self.seal_frame(link, used, if is_data { Lane::Data } else { Lane::Control }, goodbye);
        if goodbye {
            self.device.hurry(link);
        }
        true
    }

    #[inline]
    pub(super) fn open_frame(&mut self, link: LinkId, lane: Lane) -> bool {
        let opened = self.device.open_frame(link, lane);
        if opened == Err(Busy::Shared)
            && !std::mem::replace(&mut self.connections[link].starved, true)
        {
            self.starved.push_back(link);
        }
        opened.is_ok()
    }

    /// Whether senders must keep their payload. It leaves room for what their credits still allow.
    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        let budget = self.settings.unexpected_budget;
        self.backlog.charged() + (self.receive_buffers * FRAME_SIZE).min(budget / 2) >= budget
    }

    /// Returns whether the frame ends with a goodbye.
    fn pack_control(&mut self, link: LinkId, used: &mut usize) -> bool {
        while *used + Record::MAX_FIXED <= PACKET {
            let connection = &mut self.connections[link];
            if let Some(&Control::Fetch { len, .. }) = connection.control.front()
                && *used + Record::MAX_FIXED + len > PACKET
            {
                break;
            }
            let writer = Writer { frame: self.device.frame(), used };
            match connection.control.pop_front() {
                // It is a connection's first record, so the address fits.
                Some(Control::Cack(proof)) => {
                    let cack = Record::Cack {
                        rail: self.device.rail(link),
                        proof,
                        address: &self.address.public().to_bytes(),
                    };
                    Writer { frame: self.device.frame(), used }.write(cack)
                }
                Some(Control::Fetch { region, offset, len }) => {
                    connection.replies -= 1;
                    self.pack_fetch(region, offset, len, used);
                }
                Some(Control::Record(record)) => {
                    connection.replies -= usize::from(matches!(record, Record::Reply { .. }));
                    writer.write(record);
                }
                None if connection.owes_goodbye() => {
                    writer.write(Record::Goodbye);
                    connection.farewell.get_or_insert_default().said = true;
                    return true;
                }
                None => break,
            }
        }
        false
    }

    /// New messages and requested pieces take turns to lead, so that neither holds up the other.
    #[inline]
    fn pack_data(&mut self, link: LinkId, used: &mut usize) {
        let connection = &mut self.connections[link];
        if connection.requested.is_empty() {
            return self.pack_queued(link, used);
        }
        connection.requested_first = !connection.requested_first;
        if connection.requested_first {
            self.pack_requested(link, used);
            self.pack_queued(link, used);
        } else {
            self.pack_queued(link, used);
            self.pack_requested(link, used);
        }
    }

    fn pack_requested(&mut self, link: LinkId, used: &mut usize) {
        while let Some(&id) = self.connections[link].requested.front()
            && self.stream(id, used) == Streamed::All
        {
            self.connections[link].requested.pop_front();
        }
    }

    fn pack_queued(&mut self, link: LinkId, used: &mut usize) {
        if !self.pack_batch(link, used) {
            return;
        }
        loop {
            if let Some(id) = self.connections[link].announcing {
                if self.stream(id, used) != Streamed::All {
                    return;
                }
                self.connections[link].announcing = None;
            } else {
                let (packed, next_is_long) = self.pack_whole_messages(link, used);
                for _ in 0..packed {
                    let op = self.connections[link].queue.pop_front();
                    self.finish_send(op.expect("it was just packed"));
                }
                if !next_is_long || *used + Record::MAX_FIXED > PACKET {
                    return;
                }
                let op = self.connections[link].queue.pop_front();
                self.start_outgoing(link, op.expect("it is next"), used);
                continue;
            }
            if !self.settings.frame_sharing {
                return;
            }
        }
    }

    /// Packs the first sends of the queue that are one record each, and leaves them there. Returns
    /// how many, and whether it stopped at one that takes more.
    #[inline(never)]
    fn pack_whole_messages(&mut self, link: LinkId, used: &mut usize) -> (usize, bool) {
        let (connection, frame) = (&self.connections[link], self.device.frame());
        let most = if self.settings.frame_sharing { usize::MAX } else { 1 };
        let (mut end, mut packed, mut bytes, mut next_is_long) = (*used, 0, 0, false);
        for &id in connection.queue.iter().take(most) {
            let op = &self.ops[id];
            let (label, len) = (op.label, op.layout.len());
            let size = Record::eager_overhead(&label) + len;
            // A put's notification cannot wait for its match, since later accesses wait for it.
            let welcome = !connection.peer_full || matches!(op.reports, Reports::Put(..));
            if !(op.is_plain_send() && welcome && Header::SIZE + size <= FRAME_SIZE) {
                next_is_long = true;
                break;
            }
            if end + size > PACKET && end > Header::SIZE {
                break;
            }
            op.layout.gather_all(Record::write_eager(&mut frame[end..end + size], label));
            (end, packed, bytes) = (end + size, packed + 1, bytes + len);
        }
        *used = end;
        self.counters.bytes_copied += bytes as u64;
        (packed, next_is_long)
    }
}
