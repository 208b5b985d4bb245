//! Sharing a rail's send buffers among its links.
//!
//! A buffer cannot be taken back from work in flight, and work for a host that has gone silent stays
//! in flight for seconds. So the more a link has in flight, the more it must leave to others, and the
//! last buffers are only for links that have none.

use crate::device::Lane;
use crate::settings::Settings;

/// The most that are kept for links with none in flight.
pub(super) const RESERVE: usize = 8;
/// A link leaves one more for each so many that it has, so that busy links come to equal shares.
const WEIGHT: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Ration {
    reserve: usize,
    plenty: usize,
}

impl Ration {
    pub fn new(settings: &Settings) -> Self {
        let reserve = (settings.send_buffers / 8).clamp(2, RESERVE);
        Self { reserve, plenty: reserve + 1 + settings.send_queue_depth / WEIGHT }
    }

    /// With so many free, any link may take one.
    #[inline(always)]
    pub fn plenty(self) -> usize {
        self.plenty
    }

    /// How many must be free for a link that has so many `in_flight` to take one.
    pub fn wanted(self, in_flight: usize, lane: Lane) -> usize {
        match (in_flight, lane) {
            (0, _) => 1,
            (_, Lane::Control) => self.reserve,
            (_, Lane::Data) => self.reserve + 1 + in_flight / WEIGHT,
        }
    }
}
