//! Memory for the payload of unexpected messages: how much is held, and buffers to use again.

use std::ops::Range;

use crate::memory::Layout;
use crate::status::Label;

/// What a held message is charged beyond its payload, so that empty ones count too.
pub(super) const MESSAGE_COST: usize = 128;
/// Buffers are kept in powers of two from 32 B to 1 MiB.
const CLASSES: std::ops::RangeInclusive<u32> = 5..=20;
const MAX_SPARE_BYTES: usize = 8 << 20;
/// Of an active message's header and payload, so that a handler can read numbers in place.
const ALIGNMENT: usize = 16;

/// The bytes of one message. Those of an active message lie where its handler can have them.
#[derive(Default)]
pub struct Bytes {
    buffer: Vec<u8>,
    start: usize,
}

impl Bytes {
    /// The room that an active message needs beyond its length.
    pub const PADDING: usize = 2 * ALIGNMENT;

    pub fn as_slice(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Where the header and the payload of an active message belong, in a buffer at `base`.
    pub fn places(base: *const u8, data: Option<u64>, len: usize) -> [Range<usize>; 2] {
        let header_len = len.min(data.unwrap_or(0) as usize);
        let header = base.addr().wrapping_neg() % ALIGNMENT;
        let payload = header + header_len.next_multiple_of(ALIGNMENT);
        [header..header + header_len, payload..payload + (len - header_len)]
    }

    /// The buffer, with both parts in their [`Bytes::places`]. The payload is there already, unless
    /// the buffer has moved as it grew.
    pub fn into_active(self, data: Option<u64>) -> Vec<u8> {
        let (len, Self { mut buffer, start }) = (self.as_slice().len(), self);
        buffer.reserve((len + Self::PADDING).saturating_sub(buffer.len()));
        let [header, payload] = Self::places(buffer.as_ptr(), data, len);
        let packed = payload.start - header.len();
        buffer.resize(buffer.len().max(payload.end), 0);
        if start != packed {
            buffer.copy_within(start..start + len, packed);
        }
        if packed != header.start {
            buffer.copy_within(packed..payload.start, header.start);
        }
        buffer
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    budget: usize,
    /// The most that one credit brings.
    credit_size: usize,
    /// What senders' credits still allow, as far as the budget is kept free for it.
    reserved: usize,
    /// What may yet be charged before senders must keep their payload.
    room: isize,
    charged: usize,
    messages: usize,
    /// The least that was charged since [`Backlog::spell`] last looked, and how often it found room.
    lowest: usize,
    spells: u64,
    spare: [Vec<Vec<u8>>; *CLASSES.end() as usize + 1],
    spare_bytes: usize,
}

impl Backlog {
    pub fn new(budget: usize, credit_size: usize) -> Self {
        Self {
            budget,
            credit_size,
            room: budget.min(isize::MAX as usize) as isize,
            ..Self::default()
        }
    }

    /// Leaves room for what senders' credits still allow.
    pub fn reserve(&mut self, credits: usize) {
        let reserved = (credits * self.credit_size).min(self.budget / 2);
        self.room += std::mem::replace(&mut self.reserved, reserved) as isize - reserved as isize;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.room <= 0
    }

    fn charge(&mut self, bytes: isize) {
        (self.charged, self.room) = (self.charged.wrapping_add_signed(bytes), self.room - bytes);
    }

    pub fn has_room_for(&self, len: usize) -> bool {
        self.charged + len <= self.budget
    }

    pub fn payload(&self) -> usize {
        self.charged - self.messages * MESSAGE_COST
    }

    /// `None` if there is room in the budget. Otherwise a number, which changes if there has been some.
    pub fn spell(&mut self) -> Option<u64> {
        self.spells += u64::from(std::mem::replace(&mut self.lowest, self.charged) < self.budget);
        (self.charged >= self.budget).then_some(self.spells)
    }

    /// An empty buffer for one message. `expected` may come from a peer, so it is only a hint.
    pub fn open(&mut self, label: Label, expected: usize) -> Bytes {
        self.messages += 1;
        self.charge(MESSAGE_COST as isize);
        if expected == 0 && !label.context.active {
            return Bytes::default();
        }
        if !label.context.active {
            return Bytes { buffer: self.buffer(expected), start: 0 };
        }
        let mut buffer = self.buffer(expected + Bytes::PADDING);
        let [header, payload] = Bytes::places(buffer.as_ptr(), label.data, expected);
        buffer.resize(payload.start - header.len(), 0);
        Bytes { start: buffer.len(), buffer }
    }

    /// An empty buffer with room for `len` bytes, or for a mebibyte if that is less.
    pub fn buffer(&mut self, len: usize) -> Vec<u8> {
        let capacity = len.clamp(1 << CLASSES.start(), 1 << CLASSES.end()).next_power_of_two();
        let spare = self.spare[capacity.ilog2() as usize].pop();
        spare
            .inspect(|_| self.spare_bytes -= capacity)
            .unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    pub fn append(&mut self, bytes: &mut Bytes, payload: &[u8]) {
        self.charge(payload.len() as isize);
        bytes.buffer.extend_from_slice(payload);
    }

    /// Appends the first `len` bytes of `layout`.
    pub fn copy(&mut self, bytes: &mut Bytes, layout: &Layout, len: usize) {
        let start = bytes.buffer.len();
        bytes.buffer.resize(start + len, 0);
        layout.gather_all(&mut bytes.buffer[start..]);
        self.charge(len as isize);
    }

    /// For a message that had room reserved for more than it brings.
    pub fn fit(bytes: &mut Bytes) {
        bytes.buffer.shrink_to_fit();
    }

    /// The message no longer counts against the budget.
    pub fn discharge(&mut self, bytes: &Bytes) {
        self.messages -= 1;
        self.charge(-((MESSAGE_COST + bytes.as_slice().len()) as isize));
        self.lowest = self.lowest.min(self.charged);
    }

    pub fn close(&mut self, bytes: Bytes) {
        self.discharge(&bytes);
        self.recycle(bytes.buffer);
    }

    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        let capacity = buffer.capacity();
        if capacity.is_power_of_two()
            && CLASSES.contains(&capacity.ilog2())
            && self.spare_bytes + capacity <= MAX_SPARE_BYTES
        {
            buffer.clear();
            self.spare_bytes += capacity;
            self.spare[capacity.ilog2() as usize].push(buffer);
        }
    }
}
