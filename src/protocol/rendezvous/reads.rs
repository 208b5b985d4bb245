//! Which bytes of a receive are read in place, and which are asked for packed.

use std::collections::VecDeque;

use crate::device::{LinkId, Remote};
use crate::memory::{Cursor, Layout};
use crate::protocol::wire::Stripe;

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
    pub stripe: Option<Stripe>,
}

/// The reads of one link, each with its transfer's number.
#[derive(Default)]
pub(super) struct Queue {
    pub link: LinkId,
    pub waiting: VecDeque<(u32, Window)>,
    /// They end in order. Each has where it starts.
    pub in_flight: VecDeque<(u32, usize)>,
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

/// Whether there are any such bytes. This looks at a few blocks only, so it can be asked for each.
pub(in crate::protocol) fn is_scattered(
    layout: &Layout,
    at: &Cursor,
    in_place_size: usize,
) -> bool {
    layout.short_blocks(at, in_place_size, MANY_BLOCKS * in_place_size).1 >= MANY_BLOCKS
}

/// How many bytes from `from` on to ask for, and whether they must come packed.
pub(super) fn next_request(layout: &Layout, from: Cursor, in_place_size: usize) -> (usize, bool) {
    if let Some(bytes) = scattered(layout, &from, in_place_size) {
        return (bytes, true);
    }
    let mut to = from;
    for _ in 0..BLOCKS_PER_REQUEST {
        let block = layout.block_at(&to);
        layout.skip(&mut to, block);
        if block == 0 || scattered(layout, &to, in_place_size).is_some() {
            break;
        }
    }
    (to.position() - from.position(), false)
}
