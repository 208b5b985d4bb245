//! An endpoint's tables of data transfer calls. Each call checks its arguments and hands them to the engine.

pub mod atomic;
pub mod msg;
pub mod rma;
pub mod tagged;

use std::ffi::c_void;

use verbline::raw::IoVec;

use crate::boundary::{Result, list, nosys};
use crate::info;
use crate::sys::*;

/// What a transmit call may be given. Sends in a burst share frames with or without `FI_MORE`.
const TX_FLAGS: u64 = info::TX_FLAGS | FI_MORE | FI_REMOTE_CQ_DATA;
/// Open MPI names `FI_REMOTE_CQ_DATA` on its peeks, where it means nothing.
const RX_FLAGS: u64 = FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA;

/// A descriptor for local memory, which is never needed.
type Desc = *mut c_void;
type Context = *mut c_void;

#[inline(always)]
fn one(start: *const c_void, len: usize) -> Result<[IoVec; 1]> {
    if start.is_null() && len > 0 {
        Err(FI_EINVAL)
    } else {
        Ok([IoVec { base: start.cast_mut().cast(), len }])
    }
}

/// # Safety
/// As for [`list`].
#[inline(always)]
unsafe fn many<'a>(iovs: *const iovec, count: usize) -> Result<&'a [IoVec]> {
    // SAFETY: the caller's promise, and an `IoVec` is laid out like an `iovec`.
    let iovs = unsafe { list(iovs.cast::<IoVec>(), count) }?;
    if iovs.iter().any(|iov| iov.base.is_null() && iov.len > 0) { Err(FI_EINVAL) } else { Ok(iovs) }
}

#[inline(always)]
fn cq_data(flags: u64, data: u64) -> Option<u64> {
    (flags & FI_REMOTE_CQ_DATA != 0).then_some(data)
}

pub static COLLECTIVES: fi_ops_collective = fi_ops_collective {
    size: size_of::<fi_ops_collective>(),
    barrier: Some(nosys::of3),
    broadcast: Some(nosys::of9),
    alltoall: Some(nosys::of10),
    allreduce: Some(nosys::of11),
    allgather: Some(nosys::of10),
    reduce_scatter: Some(nosys::of11),
    reduce: Some(nosys::of12),
    scatter: Some(nosys::of11),
    gather: Some(nosys::of11),
    msg: Some(nosys::of6),
    barrier2: Some(nosys::of4),
};
