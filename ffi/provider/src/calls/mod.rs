//! libfabric's tables of the calls that reach an engine, and the endpoint that holds one.

mod atomic;
mod counter;
mod cq;
mod endpoint;
pub mod fabric;
mod msg;
mod rma;
mod tagged;

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

use verbline::raw::IoVec;

use crate::boundary::{Result, list, nosys};
use crate::engine::Engine;
use crate::info;
use crate::objects::domain::Domain;
use crate::objects::{Class, Object};
use crate::places::NAME_SIZE;
use crate::sys::*;

/// What a transmit call may be given. Sends in a burst share frames with or without `FI_MORE`.
const TX_FLAGS: u64 = info::TX_FLAGS | FI_MORE | FI_REMOTE_CQ_DATA;
/// Open MPI names `FI_REMOTE_CQ_DATA` on its peeks, where it means nothing.
const RX_FLAGS: u64 = FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA;

/// A descriptor for local memory, which is never needed.
type Desc = *mut c_void;
type Context = *mut c_void;

struct Ep {
    engine: RefCell<Engine>,
    domain: Arc<Object<Domain>>,
    caps: u64,
    /// Kept apart from the engine, since any thread may ask for it at any time.
    name: [u8; NAME_SIZE],
}

impl Class for Ep {
    type Face = fid_ep;
    const CLASS: u32 = FI_CLASS_EP;
}

/// Runs a data transfer call on an endpoint that has been enabled.
///
/// # Safety
/// `handle` is an open endpoint of this provider.
#[inline(always)]
unsafe fn transfer(handle: *mut fid_ep, call: impl FnOnce(&mut Engine) -> Result) -> Result {
    // SAFETY: the caller's promise.
    unsafe { Object::<Ep>::at(handle) }.with(|engine| {
        if engine.is_enabled() { call(engine) } else { Err(FI_EOPBADSTATE as c_int) }
    })
}

impl Ep {
    #[inline(always)]
    fn with<T>(&self, call: impl FnOnce(&mut Engine) -> T) -> T {
        let _entered = self.domain.enter();
        call(&mut self.engine.borrow_mut())
    }
}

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

static COLLECTIVES: fi_ops_collective = fi_ops_collective {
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
