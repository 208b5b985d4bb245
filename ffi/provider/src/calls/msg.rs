//! `fi_msg(3)`.

use std::ffi::c_void;

use super::{Context, Desc, RX_FLAGS, TX_FLAGS, cq_data, many, one, transfer};
use crate::boundary::{given, only_flags};
use crate::engine::Message;
use crate::sys::*;

pub static OPS: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv: Some(recv),
    recvv: Some(recvv),
    recvmsg: Some(recvmsg),
    send: Some(send),
    sendv: Some(sendv),
    sendmsg: Some(sendmsg),
    inject: Some(inject),
    senddata: Some(senddata),
    injectdata: Some(injectdata),
};

entry_points! {
    fn recv(ep: *mut fid_ep, start: *mut c_void, len: usize, _: Desc, from: fi_addr_t, context: Context) -> isize {
        transfer(ep, |engine| engine.receive_untagged(from, &one(start, len)?, context, None))
    }

    fn recvv(ep: *mut fid_ep, iovs: *const iovec, _: *mut Desc, count: usize, from: fi_addr_t, context: Context) -> isize {
        transfer(ep, |engine| engine.receive_untagged(from, many(iovs, count)?, context, None))
    }

    fn recvmsg(ep: *mut fid_ep, msg: *const fi_msg, flags: u64) -> isize {
        only_flags(flags, RX_FLAGS | FI_MULTI_RECV)?;
        let msg = given(msg)?;
        transfer(ep, |engine| engine.receive_untagged(msg.addr, many(msg.msg_iov, msg.iov_count)?, msg.context, Some(flags)))
    }

    fn send(ep: *mut fid_ep, start: *const c_void, len: usize, _: Desc, to: fi_addr_t, context: Context) -> isize {
        transfer(ep, |engine| engine.send(Message { to, tag: None, data: None }, &one(start, len)?, context, None))
    }

    fn sendv(ep: *mut fid_ep, iovs: *const iovec, _: *mut Desc, count: usize, to: fi_addr_t, context: Context) -> isize {
        transfer(ep, |engine| engine.send(Message { to, tag: None, data: None }, many(iovs, count)?, context, None))
    }

    fn sendmsg(ep: *mut fid_ep, msg: *const fi_msg, flags: u64) -> isize {
        only_flags(flags, TX_FLAGS)?;
        let msg = given(msg)?;
        let message = Message { to: msg.addr, tag: None, data: cq_data(flags, msg.data) };
        transfer(ep, |engine| engine.send(message, many(msg.msg_iov, msg.iov_count)?, msg.context, Some(flags)))
    }

    fn senddata(ep: *mut fid_ep, start: *const c_void, len: usize, _: Desc, data: u64, to: fi_addr_t, context: Context) -> isize {
        transfer(ep, |engine| engine.send(Message { to, tag: None, data: Some(data) }, &one(start, len)?, context, None))
    }

    fn inject(ep: *mut fid_ep, start: *const c_void, len: usize, to: fi_addr_t) -> isize {
        transfer(ep, |engine| engine.inject(Message { to, tag: None, data: None }, start, len))
    }

    fn injectdata(ep: *mut fid_ep, start: *const c_void, len: usize, data: u64, to: fi_addr_t) -> isize {
        transfer(ep, |engine| engine.inject(Message { to, tag: None, data: Some(data) }, start, len))
    }
}
