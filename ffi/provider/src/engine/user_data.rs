//! The user data of an operation in the core, which says what its completion belongs to: a kind in
//! the low bits, under an index.

const BITS: u32 = 2;
/// An entry of `receipts`: a plain send or receive.
pub const PLAIN: u64 = 0;
/// An entry of `jobs`.
pub const JOB: u64 = 1;
/// The receive into the first multi-receive buffer.
pub const MULTI: u64 = 2;
/// The receive that is always posted for the CQ data of peers' writes.
pub const WRITTEN: u64 = 3;

#[inline(always)]
pub fn of(kind: u64, index: usize) -> u64 {
    (index as u64) << BITS | kind
}

#[inline(always)]
pub fn split(user: u64) -> (u64, usize) {
    (user & ((1 << BITS) - 1), (user >> BITS) as usize)
}
