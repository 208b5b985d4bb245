//! Small sends that wait to share a frame. Each is packed as it is posted, and ends when the frame
//! leaves.

use std::time::Duration;

use crate::device::{Device, PACKET};
use crate::operations::Deferred;
use crate::protocol::wire::{Header, Record};
use crate::status::Label;
use crate::time::Time;

/// Room for the records that share a frame.
const RECORD_SPACE: usize = PACKET - Header::SIZE;
/// The longest message that may share a frame: any two of these fit in one.
pub(in crate::protocol) const SHAREABLE: usize = RECORD_SPACE / 2 - Record::MAX_EAGER_OVERHEAD;
/// How long a frame counts as in flight. Most are unsignalled, so nothing says when one has landed.
const FLIGHT_TIME: Duration = Duration::from_micros(20);

pub(super) struct Batch {
    /// Narrow, so that adding to it cannot overflow.
    used: u16,
    payload: usize,
    sends: Deferred,
    records: [u8; RECORD_SPACE],
}

impl Batch {
    pub fn new() -> Box<Self> {
        Box::new(Self { used: 0, payload: 0, sends: Deferred::default(), records: [0; _] })
    }

    pub fn records(&self) -> &[u8] {
        &self.records[..self.used.into()]
    }

    pub fn sends(&self) -> &Deferred {
        &self.sends
    }

    #[inline(always)]
    pub fn has_room(&self, label: &Label, len: usize) -> bool {
        usize::from(self.used) + Record::eager_overhead(label) + len <= RECORD_SPACE
    }

    /// Lends the payload of a new record to fill, and the sends that this one must join.
    #[inline(always)]
    pub fn add(&mut self, label: Label, len: usize) -> (&mut [u8], &mut Deferred) {
        let start = usize::from(self.used);
        let end = start + Record::eager_overhead(&label) + len;
        let record = &mut self.records[start..end];
        (self.used, self.payload) = (end as u16, self.payload + len);
        (Record::write_eager(record, label), &mut self.sends)
    }

    /// Empties it, and returns the bytes of its payloads and the sends to settle.
    pub fn clear(&mut self) -> (usize, &mut Deferred) {
        self.used = 0;
        (std::mem::take(&mut self.payload), &mut self.sends)
    }
}

/// The small non-blocking sends to one peer since the last poll. A `round` counts polls.
#[derive(Default)]
pub(super) struct Burst {
    round: u64,
    /// Until when its last frame counts as in flight.
    lands: Time,
    /// How many more first sends look at the clock. In a ping-pong they soon stop.
    timed: u8,
}

impl Burst {
    const TIMED: u8 = 8;

    pub fn new() -> Self {
        Self { timed: Self::TIMED, ..Self::default() }
    }

    #[inline]
    pub fn has_begun(&self, round: u64) -> bool {
        self.round == round
    }

    pub fn resume(&mut self, round: u64) {
        self.round = round;
    }

    /// A send has left by itself.
    #[inline(always)]
    pub fn begin(&mut self, round: u64, device: &impl Device) {
        self.round = round;
        if self.timed > 0 {
            self.time(device);
        }
    }

    #[inline(never)]
    fn time(&mut self, device: &impl Device) {
        self.timed -= 1;
        self.lands = device.now() + FLIGHT_TIME;
    }

    /// Whether a further send should wait for others. If not, it begins a burst of its own.
    pub fn goes_on(&mut self, round: u64, is_holding: bool, device: &impl Device) -> bool {
        if self.round != round {
            return false;
        }
        self.timed = Self::TIMED;
        is_holding || device.now() < self.lands
    }
}
