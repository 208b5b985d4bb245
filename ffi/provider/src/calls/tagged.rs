//! `fi_tagged(3)`.

use std::ffi::c_void;

use super::{Context, Desc, RX_FLAGS, TX_FLAGS, cq_data, many, one, transfer};
use crate::boundary::{given, only_flags};
use crate::engine::{Message, Wanted};
use crate::sys::*;

pub static OPS: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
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
    fn recv(ep: *mut fid_ep, start: *mut c_void, len: usize, _: Desc, from: fi_addr_t, tag: u64, ignore: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.receive_tagged(Wanted { from, tag, ignore }, &one(start, len)?, context, None))
    }

    fn recvv(ep: *mut fid_ep, iovs: *const iovec, _: *mut Desc, count: usize, from: fi_addr_t, tag: u64, ignore: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.receive_tagged(Wanted { from, tag, ignore }, many(iovs, count)?, context, None))
    }

    fn recvmsg(ep: *mut fid_ep, msg: *const fi_msg_tagged, flags: u64) -> isize {
        only_flags(flags, RX_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD)?;
        let msg = given(msg)?;
        let wanted = Wanted { from: msg.addr, tag: msg.tag, ignore: msg.ignore };
        let iovs = || if flags & FI_DISCARD == 0 { many(msg.msg_iov, msg.iov_count) } else { Ok(&[][..]) };
        transfer(ep, |engine| match flags & (FI_PEEK | FI_CLAIM | FI_DISCARD) {
            0 => engine.receive_tagged(wanted, iovs()?, msg.context, Some(flags)),
            FI_DISCARD => Err(FI_EINVAL),
            _ if flags & FI_PEEK != 0 => engine.peek(wanted, msg.context, flags),
            _ => engine.receive_claimed(iovs()?, msg.context, flags),
        })
    }

    fn send(ep: *mut fid_ep, start: *const c_void, len: usize, _: Desc, to: fi_addr_t, tag: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.send(Message { to, tag: Some(tag), data: None }, &one(start, len)?, context, None))
    }

    fn sendv(ep: *mut fid_ep, iovs: *const iovec, _: *mut Desc, count: usize, to: fi_addr_t, tag: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.send(Message { to, tag: Some(tag), data: None }, many(iovs, count)?, context, None))
    }

    fn sendmsg(ep: *mut fid_ep, msg: *const fi_msg_tagged, flags: u64) -> isize {
        only_flags(flags, TX_FLAGS)?;
        let msg = given(msg)?;
        let message = Message { to: msg.addr, tag: Some(msg.tag), data: cq_data(flags, msg.data) };
        transfer(ep, |engine| engine.send(message, many(msg.msg_iov, msg.iov_count)?, msg.context, Some(flags)))
    }

    fn senddata(ep: *mut fid_ep, start: *const c_void, len: usize, _: Desc, data: u64, to: fi_addr_t, tag: u64, context: Context) -> isize {
        transfer(ep, |engine| engine.send(Message { to, tag: Some(tag), data: Some(data) }, &one(start, len)?, context, None))
    }

    fn inject(ep: *mut fid_ep, start: *const c_void, len: usize, to: fi_addr_t, tag: u64) -> isize {
        transfer(ep, |engine| engine.inject(Message { to, tag: Some(tag), data: None }, start, len))
    }

    fn injectdata(ep: *mut fid_ep, start: *const c_void, len: usize, data: u64, to: fi_addr_t, tag: u64) -> isize {
        transfer(ep, |engine| engine.inject(Message { to, tag: Some(tag), data: Some(data) }, start, len))
    }
}
