//! Memory for the payload of unexpected messages: how much is held, and buffers to use again.

use crate::memory::Layout;

/// What a held message is charged beyond its payload, so that empty ones count too.
pub(super) const MESSAGE_COST: usize = 128;
/// Buffers are kept in powers of two from 32 B to 1 MiB.
const CLASSES: std::ops::RangeInclusive<u32> = 5..=20;
const MAX_SPARE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Backlog {
    pub bytes: usize,
    messages: usize,
    /// The least that was charged since [`Backlog::spell`] last looked, and how often it found room.
    lowest: usize,
    spells: u64,
    spare: [Vec<Vec<u8>>; *CLASSES.end() as usize + 1],
    spare_bytes: usize,
}

impl Backlog {
    /// What counts against the budget.
    pub fn charged(&self) -> usize {
        self.bytes + self.messages * MESSAGE_COST
    }

    /// `None` if there is room in `budget`. Otherwise a number, which changes if there has been some.
    #[inline]
    pub fn spell(&mut self, budget: usize) -> Option<u64> {
        let charged = self.charged();
        self.spells += u64::from(std::mem::replace(&mut self.lowest, charged) < budget);
        (charged >= budget).then_some(self.spells)
    }

    /// An empty buffer for one message. `expected` may come from a peer, so it is only a hint.
    pub fn open(&mut self, expected: usize) -> Vec<u8> {
        self.messages += 1;
        if expected == 0 {
            return Vec::new();
        }
        let capacity = expected.clamp(1 << CLASSES.start(), 1 << CLASSES.end()).next_power_of_two();
        let spare =
            self.spare[capacity.ilog2() as usize].pop().inspect(|_| self.spare_bytes -= capacity);
        spare.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    /// A buffer for one message, with the first `len` bytes of `layout`.
    pub fn copy(&mut self, layout: &Layout, len: usize) -> Vec<u8> {
        let mut copy = self.open(len);
        copy.resize(len, 0);
        layout.gather_all(&mut copy);
        self.bytes += len;
        copy
    }

    pub fn append(&mut self, buffer: &mut Vec<u8>, payload: &[u8]) {
        self.bytes += payload.len();
        buffer.extend_from_slice(payload);
    }

    pub fn close(&mut self, mut buffer: Vec<u8>) {
        self.messages -= 1;
        self.bytes -= buffer.len();
        self.lowest = self.lowest.min(self.charged());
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
