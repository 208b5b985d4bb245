//! When a table that a burst has grown gives its memory back.

/// Entries that any table keeps room for, so that steady traffic never allocates.
const KEPT: usize = 4096;

pub(crate) fn is_oversized(len: usize, capacity: usize) -> bool {
    capacity > KEPT && len < capacity / 4
}

/// Shrinks each of these collections that is oversized.
macro_rules! shrink {
    ($($table:expr),+) => {$(
        if $crate::tables::is_oversized($table.len(), $table.capacity()) {
            let room = 2 * $table.len();
            $table.shrink_to(room);
        }
    )+};
}
