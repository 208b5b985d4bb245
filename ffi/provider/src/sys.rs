//! libfabric's types and constants.

pub use self::generated::*;

#[allow(warnings, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/libfabric.rs"));
}

// bindgen evaluates no cast, and no macro that a later release has marked as deprecated.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
pub const FI_ADDR_NOTAVAIL: fi_addr_t = u64::MAX;
pub const FI_MR_BASIC: i32 = 1;

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
