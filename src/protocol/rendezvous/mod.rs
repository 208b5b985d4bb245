//! Messages that take more than one record.
//!
//! One goes out in *offers*: runs of packed bytes and memory windows, in the message's order. The
//! first offer comes unasked and may stop anywhere. The receiver asks for the rest with RD_REQ, and
//! ends the transfer with RD_ACK. A long eager message is a first offer that is all packed bytes,
//! and needs no answer.

mod budget;
mod reads;
mod recv;
mod send;

pub(super) use self::budget::Budget;
pub(super) use self::reads::is_scattered;
pub(super) use self::recv::Recvs;
pub(super) use self::send::Sends;
