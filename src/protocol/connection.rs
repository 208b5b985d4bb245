//! What an active connection holds.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::OpId;
use super::batch::Batch;
use super::credits::Credits;
use super::incoming::IncomingId;
use super::inject::Throttle;
use super::outgoing::OutgoingId;
use super::overdraft::Overdraft;
use super::proof::Proof;
use super::sends::Burst;
use super::wire::Record;
use crate::address::PeerKey;

/// A record that goes ahead of queued data.
#[derive(Clone, Copy, Debug)]
pub(super) enum Control {
    Cack(Proof),
    Record(Record<'static>),
    /// The reply to a get, which is read from the region when it leaves.
    Fetch {
        region: u64,
        offset: usize,
        len: usize,
    },
}

/// How far closing has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Farewell {
    pub said: bool,
    /// Our goodbye, and so everything before it, is in the peer's memory.
    pub confirmed: bool,
    pub heard: bool,
    /// A long eager message that no receive had when closing began. It needs nothing from us, so
    /// the goodbye does not wait for it.
    pub late: Option<u32>,
}

#[derive(Default)]
pub(super) struct Connection {
    pub peer: PeerKey,
    pub incarnation: u64,
    /// Which of the peer's adapters it ends on.
    pub peer_rail: u8,
    pub credits: Credits,
    /// Buffers reposted since the last flush.
    pub reposts: u16,
    /// Empty frames that the peer has asked for.
    pub owed_frames: u16,
    /// The peer has no room for unexpected payload.
    pub peer_full: bool,
    /// Whether any frame has come.
    pub heard: bool,
    pub overdraft: Overdraft,
    pub throttle: Throttle,
    /// Whether anything has moved since a timer last looked.
    pub lively: bool,
    pub farewell: Option<Farewell>,

    pub control: VecDeque<Control>,
    /// Sends in matching order. Those in `batch`, or the one in `announcing`, come before them.
    pub queue: VecDeque<OpId>,
    pub batch: Option<Box<Batch>>,
    pub announcing: Option<OutgoingId>,
    /// Transfers with pieces that the peer has asked for, and whether they lead the next frame.
    pub requested: VecDeque<OutgoingId>,
    pub requested_first: bool,
    pub next_transfer: u32,
    pub outgoing: FxHashMap<u32, OutgoingId>,
    /// Exposures that will come back without another receive being posted.
    pub returning: usize,

    pub incoming: FxHashMap<u32, IncomingId>,
    /// The transfer that began last.
    pub newest: IncomingId,
    /// Transfers with windows to read.
    pub reading: VecDeque<IncomingId>,

    /// One-sided operations in order, how many of them are fully issued, and those that await a reply.
    pub accesses: VecDeque<OpId>,
    pub issued: usize,
    pub asking: VecDeque<OpId>,

    /// Replies among the control records.
    pub replies: usize,

    pub burst: Burst,

    /// Which of the core's lists it is in.
    pub dirty: bool,
    pub starved: bool,
    pub reader: bool,
    pub hungry: bool,
    /// Whether its lack of credit has been counted.
    pub stalled: bool,
}

impl Connection {
    #[inline]
    pub fn has_data(&self) -> bool {
        self.has_messages() || !self.requested.is_empty()
    }

    /// Whether a new message has others ahead of it.
    #[inline(always)]
    pub fn has_messages(&self) -> bool {
        self.batch.is_some() || !self.queue.is_empty() || self.announcing.is_some()
    }

    /// The batch, if a new message may join it.
    #[inline(always)]
    pub fn last_batch(&mut self) -> Option<&mut Batch> {
        self.batch.as_deref_mut().filter(|_| self.queue.is_empty() && !self.peer_full)
    }

    /// Whether it has nothing to send but credits.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        let queued =
            self.queue.len() | self.requested.len() | self.control.len() | self.accesses.len();
        queued == 0
            && self.batch.is_none()
            && self.announcing.is_none()
            && self.owed_frames == 0
            && self.farewell.is_none()
    }

    /// Whether the next frame should end with a goodbye.
    #[inline]
    pub fn owes_goodbye(&self) -> bool {
        self.farewell.is_some_and(|farewell| {
            let drained = !self.has_data()
                && self.outgoing.is_empty()
                && self.incoming.keys().all(|&transfer| Some(transfer) == farewell.late)
                && self.accesses.is_empty();
            !farewell.said && self.control.is_empty() && (farewell.heard || drained)
        })
    }
}
