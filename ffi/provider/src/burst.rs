//! When a table gives back the room that a burst of operations made it take.

/// Smaller tables are kept, so that steady traffic allocates nothing. It is a power of two, so one
/// comparison serves for several capacities.
pub const BURST: usize = 1 << 14;

/// Whether a table is large, and so nearly empty that shrinking it copies little.
#[inline(always)]
pub fn is_spent(len: usize, capacity: usize) -> bool {
    capacity >= BURST && len < BURST / 16
}
