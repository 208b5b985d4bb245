//! When a table gives back the room that a burst of operations made it take.

/// Smaller tables are kept, so that steady traffic allocates nothing.
pub const BURST: usize = 1 << 14;

/// Shrinks each of these tables that is large, and so nearly empty that this copies little.
macro_rules! shrink {
    ($($table:expr),+) => {$(
        if $table.capacity() >= $crate::burst::BURST && $table.len() < $crate::burst::BURST / 16 {
            $table.shrink_to_fit();
        }
    )+};
}
