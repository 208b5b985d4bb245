//! `fi_rma(3)`.

use std::ffi::c_void;
use std::ptr;

use verbline::raw::IoVec;

use super::{Context, Desc, TX_FLAGS, cq_data, many, one, transfer};
use crate::boundary::{Result, given, list, only_flags};
use crate::engine::{Action, Rma};
use crate::sys::*;

pub static OPS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read: Some(read),
    readv: Some(readv),
    readmsg: Some(readmsg),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    writedata: Some(writedata),
    injectdata: Some(injectdata),
};

/// # Safety
/// `msg` is valid, and outlives the result.
unsafe fn unpack(msg: &fi_msg_rma, action: Action) -> Result<(Rma, &[IoVec])> {
    // SAFETY: the caller's promise.
    let (iovs, remote) =
        unsafe { (many(msg.msg_iov, msg.iov_count)?, list(msg.rma_iov, msg.rma_iov_count)?) };
    let len = iovs.iter().fold(0usize, |len, iov| len.saturating_add(iov.len));
    match remote {
        [remote] if len <= remote.len => {
            Ok((Rma { action, to: msg.addr, address: remote.addr, key: remote.key }, iovs))
        }
        _ => Err(FI_EINVAL),
    }
}

entry_points! {
    fn read(ep: *mut fid_ep, start: *mut c_void, len: usize, _: Desc, to: fi_addr_t, address: u64, key: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.rma(Rma { action: Action::Read, to, address, key }, &one(start, len)?, context, None))
    }

    fn readv(ep: *mut fid_ep, iovs: *const iovec, _: *mut Desc, count: usize, to: fi_addr_t, address: u64, key: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.rma(Rma { action: Action::Read, to, address, key }, many(iovs, count)?, context, None))
    }

    fn readmsg(ep: *mut fid_ep, msg: *const fi_msg_rma, flags: u64) -> isize {
        only_flags(flags, TX_FLAGS & !FI_REMOTE_CQ_DATA)?;
        let msg = given(msg)?;
        let (op, iovs) = unpack(msg, Action::Read)?;
        transfer(ep, |engine| engine.rma(op, iovs, msg.context, Some(flags)))
    }

    fn write(ep: *mut fid_ep, start: *const c_void, len: usize, _: Desc, to: fi_addr_t, address: u64, key: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.rma(Rma { action: Action::Write(None), to, address, key }, &one(start, len)?, context, None))
    }

    fn writev(ep: *mut fid_ep, iovs: *const iovec, _: *mut Desc, count: usize, to: fi_addr_t, address: u64, key: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.rma(Rma { action: Action::Write(None), to, address, key }, many(iovs, count)?, context, None))
    }

    fn writemsg(ep: *mut fid_ep, msg: *const fi_msg_rma, flags: u64) -> isize {
        only_flags(flags, TX_FLAGS)?;
        let msg = given(msg)?;
        let (op, iovs) = unpack(msg, Action::Write(cq_data(flags, msg.data)))?;
        transfer(ep, |engine| engine.rma(op, iovs, msg.context, Some(flags)))
    }

    fn writedata(ep: *mut fid_ep, start: *const c_void, len: usize, _: Desc, data: u64, to: fi_addr_t, address: u64, key: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.rma(Rma { action: Action::Write(Some(data)), to, address, key }, &one(start, len)?, context, None))
    }

    fn inject(ep: *mut fid_ep, start: *const c_void, len: usize, to: fi_addr_t, address: u64, key: u64) -> isize {
        transfer(ep, |engine| engine.start_rma(Rma { action: Action::Write(None), to, address, key }, &one(start, len)?, ptr::null_mut(), FI_INJECT))
    }

    fn injectdata(ep: *mut fid_ep, start: *const c_void, len: usize, data: u64, to: fi_addr_t, address: u64, key: u64) -> isize {
        transfer(ep, |engine| engine.start_rma(Rma { action: Action::Write(Some(data)), to, address, key }, &one(start, len)?, ptr::null_mut(), FI_INJECT))
    }
}
