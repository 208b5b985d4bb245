//! One connection's frames: credits, the records that wait for them, and those to send again.
//!
//! A [`Channel`] is all that a virtual connection has of its queue pair or ring.

mod batch;
mod channel;
mod credits;
mod overdraft;
mod pool;
mod queue;
mod replay;

pub(super) use self::batch::SHAREABLE;
pub(super) use self::channel::Channel;
pub(crate) use self::channel::Payload;
pub(super) use self::pool::Pool;
pub(super) use self::queue::{Mode, Next, Send};
pub(super) use self::replay::Spot;
