//! The calls that are no symbols, but go straight to the driver through its context.
//!
//! Each is `unsafe` as its C namesake is: the objects are live, and the pointers valid.

use nix::errno::Errno;

use super::generated::{
    ibv_cq, ibv_mw, ibv_mw_bind, ibv_mw_type, ibv_pd, ibv_qp, ibv_recv_wr, ibv_send_wr, ibv_wc,
};

/// Calls what every driver has.
macro_rules! driver {
    ($object:ident.$operation:ident($($argument:expr),*)) => {
        // SAFETY: the caller's promise. libibverbs fills the gaps in a driver's operations.
        unsafe { (*(*$object).context).ops.$operation.unwrap_unchecked()($object $(, $argument)*) }
    };
}

#[inline(always)]
pub unsafe fn ibv_post_send(qp: *mut ibv_qp, first: *mut ibv_send_wr) -> i32 {
    driver!(qp.post_send(first, &mut std::ptr::null_mut()))
}

#[inline(always)]
pub unsafe fn ibv_post_recv(qp: *mut ibv_qp, first: *mut ibv_recv_wr) -> i32 {
    driver!(qp.post_recv(first, &mut std::ptr::null_mut()))
}

#[inline(always)]
pub unsafe fn ibv_poll_cq(cq: *mut ibv_cq, count: i32, into: *mut ibv_wc) -> i32 {
    driver!(cq.poll_cq(count, into))
}

pub unsafe fn ibv_req_notify_cq(cq: *mut ibv_cq, only_solicited: bool) -> i32 {
    driver!(cq.req_notify_cq(only_solicited.into()))
}

pub unsafe fn ibv_alloc_mw(pd: *mut ibv_pd, kind: ibv_mw_type::Type) -> *mut ibv_mw {
    // SAFETY: the caller's promise.
    let allocated = unsafe { (*(*pd).context).ops.alloc_mw.map(|allocate| allocate(pd, kind)) };
    allocated.unwrap_or_else(|| {
        Errno::EOPNOTSUPP.set();
        std::ptr::null_mut()
    })
}

pub unsafe fn ibv_dealloc_mw(mw: *mut ibv_mw) -> i32 {
    driver!(mw.dealloc_mw())
}

/// The window is of type 1, and in the region's domain.
pub unsafe fn ibv_bind_mw(qp: *mut ibv_qp, mw: *mut ibv_mw, bind: *mut ibv_mw_bind) -> i32 {
    driver!(qp.bind_mw(mw, bind))
}
