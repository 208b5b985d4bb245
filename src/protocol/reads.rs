//! Reading offered windows into a receive's memory. Connections take turns, one read each.

use slotmap::{Key, KeyData};

use super::Core;
use super::incoming::IncomingId;
use crate::device::{Busy, Device, LinkId, Remote};
use crate::memory::{Cursor, Layout};

/// From this many short blocks in a row on, having them packed beats reading each one.
const MANY_BLOCKS: usize = 8;
/// Blocks in one request, which bounds the walk that finds its end.
const BLOCKS_PER_REQUEST: usize = 1024;

/// What is left to read of one window.
pub(super) struct Window {
    /// Where it starts in the message, and in the receive's layout once there is one.
    pub position: usize,
    pub cursor: Cursor,
    pub remote: Remote,
}

impl Window {
    /// Cuts off what a receive of `capacity` bytes cannot take, and says whether any is left.
    pub fn clip(&mut self, capacity: usize) -> bool {
        self.remote.len = self.remote.len.min(capacity.saturating_sub(self.position));
        self.remote.len > 0
    }
}

/// The bytes from `at` on that lie in too many short blocks to be read in place.
pub(super) fn scattered(layout: &Layout, at: &Cursor, in_place_size: usize) -> Option<usize> {
    let (bytes, blocks) = layout.short_blocks(at, in_place_size, usize::MAX);
    (blocks >= MANY_BLOCKS).then_some(bytes)
}

/// How many bytes from `from` on to ask for, and whether they must come packed.
pub(super) fn next_request(layout: &Layout, from: Cursor, in_place_size: usize) -> (usize, bool) {
    if let Some(bytes) = scattered(layout, &from, in_place_size) {
        return (bytes, true);
    }
    let mut to = from;
    for _ in 0..BLOCKS_PER_REQUEST {
        let block = layout.span_at(&to).len;
        layout.skip(&mut to, block);
        if block == 0 || scattered(layout, &to, in_place_size).is_some() {
            break;
        }
    }
    (to.position() - from.position(), false)
}

impl<D: Device> Core<D> {
    pub(super) fn want_reads(&mut self, link: LinkId, id: IncomingId) {
        self.connections[link].reading.push_back(id);
        self.join_readers(link);
    }

    fn join_readers(&mut self, link: LinkId) {
        let connection = &mut self.connections[link];
        if !connection.reading.is_empty() && !std::mem::replace(&mut connection.reader, true) {
            self.readers.push_back(link);
        }
    }

    pub(super) fn on_room(&mut self, link: LinkId) {
        if self.connections.contains_key(link) {
            self.join_readers(link);
            self.mark_dirty(link);
        }
    }

    #[inline(always)]
    pub(super) fn issue_reads(&mut self) {
        while self.reads < self.settings.max_reads
            && let Some(&link) = self.readers.front()
        {
            let outcome = if self.connections.contains_key(link) {
                self.issue_read(link)
            } else {
                Err(Busy::Link)
            };
            // A read in flight will unpin its memory, and the turn is kept until then.
            if outcome == Err(Busy::Shared) {
                return;
            }
            self.readers.pop_front();
            if let Some(connection) = self.connections.get_mut(link) {
                connection.reader = false;
            }
            if outcome.is_ok() {
                self.join_readers(link);
            }
        }
    }

    #[inline(never)]
    fn issue_read(&mut self, link: LinkId) -> Result<(), Busy> {
        let &id = self.connections[link].reading.front().ok_or(Busy::Link)?;
        let copied = self.counters.bytes_copied;
        if std::mem::replace(&mut self.copied_at_read, copied) != copied {
            self.device.shorten_reads();
        }
        let incoming = &mut self.incoming[id];
        let (Some(op), Some(window)) = (incoming.op, incoming.windows.front_mut()) else {
            unreachable!("only matched transfers with windows are read")
        };
        let layout = &self.ops[op].layout;
        let outcome = match scattered(layout, &window.cursor, self.settings.in_place_size) {
            Some(_) => None,
            None => Some(self.device.read(
                link,
                layout.span_at(&window.cursor),
                window.remote,
                id.data().as_ffi(),
            )),
        };
        match outcome {
            Some(Ok(len)) => {
                layout.skip(&mut window.cursor, len);
                window.position += len;
                window.remote.address += len as u64;
                window.remote.len -= len;
                if window.remote.len == 0 {
                    incoming.windows.pop_front();
                }
                incoming.reads += 1;
                self.reads += 1;
            }
            Some(Err(busy)) if busy == Busy::Link || self.reads > 0 => return Err(busy),
            unread => {
                incoming.resume = Some((window.position, unread.is_some()));
                incoming.windows.clear();
                // Where exposing takes nothing scarce, no limit is to blame.
                if unread.is_some() && self.device.capabilities(link).limits.is_some() {
                    self.note_fallback();
                }
            }
        }
        self.mark_dirty(link);
        if self.incoming[id].windows.is_empty() {
            self.connections[link].reading.pop_front();
            self.advance_incoming(id);
        }
        Ok(())
    }

    pub(super) fn on_read_done(&mut self, link: LinkId, token: u64) {
        let id = KeyData::from_ffi(token).into();
        self.reads -= 1;
        self.incoming[id].reads -= 1;
        self.connections[link].lively = true;
        self.advance_incoming(id);
    }
}
