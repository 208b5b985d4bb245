//! The records that a frame can hold, and the numbers that stand for them.

use crate::device::{Port, Remote};
use crate::message::Atomic;
use crate::status::Label;

/// `transfer` numbers a message of several records. Its sender picks the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// A whole message.
    Eager {
        label: Label,
        payload: &'a [u8],
    },
    /// The start of a longer one. With `answer` this is RD_AVAIL, and an [`Record::Offered`] follows.
    Start {
        label: Label,
        transfer: u32,
        len: u64,
        answer: bool,
    },
    /// The transfer's next bytes.
    Data {
        transfer: u32,
        payload: &'a [u8],
    },
    /// Where to read the transfer's next bytes. One that `is_void` only says how many are missing.
    Window {
        transfer: u32,
        remote: Remote,
        is_void: bool,
        /// Unless it is on the frames' link.
        stripe: Option<Stripe>,
    },
    /// The sender offers no more until it is answered. `on_arrival`, a whole message needs no receive for that.
    Offered {
        transfer: u32,
        on_arrival: bool,
    },
    /// Releases what was offered and asks for the bytes `from..to`, packed if `copy`.
    RdReq {
        transfer: u32,
        from: u64,
        to: u64,
        copy: bool,
    },
    /// Ends the transfer. It is `declined` if no receive will ever take it.
    RdAck {
        transfer: u32,
        declined: bool,
    },
    /// Asks for the transfer to be declined, unless it has been matched.
    Cancel {
        transfer: u32,
    },
    Cack {
        rail: u8,
        proof: [u8; 16],
        address: &'a [u8],
        resumes: Option<Claim>,
    },
    Cnak,
    /// The listener's answer to a [`Claim`], with its own count of the frames taken.
    Resumed {
        taken: u64,
    },
    Goodbye,
    /// A step towards closing the link of an idle connection. `None` declines, or calls it off.
    Idle(Option<Idle>),
    Rail(RailRecord),
    /// Asks for this many frames, so that their receive buffers can be retired.
    Shrink {
        frames: u16,
    },
    /// Asks the peer's processor for an atomic.
    Atomic {
        region: u64,
        offset: u64,
        atomic: Atomic,
    },
    /// Asks the peer's processor to store a piece of a put. The `last` one gets a reply.
    Put {
        region: u64,
        offset: u64,
        payload: &'a [u8],
        last: bool,
    },
    /// Asks the peer's processor for a piece of a get.
    Get {
        region: u64,
        offset: u64,
        len: u16,
    },
    /// The reply to a [`Record::Get`], unless the region is gone.
    Fetched {
        payload: &'a [u8],
    },
    /// Asks for the key of a published region, in order to use these bytes of it.
    Resolve {
        id: u64,
        address: u64,
        len: u64,
    },
    /// The reply to a [`Record::Resolve`], unless there is no such region. It may name another id.
    Resolved {
        id: u64,
        base: u64,
        write_only: bool,
        key: &'a [u8],
    },
    /// Asks only for a reply, which shows that every write before it has arrived.
    Flush,
    /// The word's earlier value, or nothing if the region is gone. Replies keep their requests' order.
    Reply {
        value: Option<u64>,
    },
}

/// What a connector says of the virtual connection that it wants to go on with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    /// That of its first link.
    pub epoch: u32,
    /// The frames with records that the connector has taken, on all its links.
    pub taken: u64,
    /// The connector began it and has had no frame, so the listener may never have seen it.
    pub is_unheard: bool,
}

/// Its sender has nothing under way, and can do without the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Idle {
    /// Whether this answers the peer's. The side that asked then closes the link.
    pub agrees: bool,
    /// The frames with records that it has taken.
    pub taken: u64,
    /// Whether reaching it again takes its secret.
    pub is_private: bool,
}

/// A window on a side link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stripe {
    /// The adapter at its sender's end.
    pub rail: u8,
    /// It may be read once a [`RailRecord::Bound`] has this number or a later one, or at once if it is 0.
    pub bind: u64,
}

/// What the ends say of their side links. A `rail` is an adapter of the sender's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RailRecord {
    /// Where one can end, though not for so many milliseconds.
    Port {
        port: Port,
        rest_millis: u32,
    },
    /// Follows the ports, and asks for so many links.
    Want {
        count: u8,
    },
    Bound(Stripe),
    /// What a second brings to the sender there.
    Rate {
        rail: u8,
        kilobytes: u32,
    },
}

pub(super) mod kind {
    pub const EAGER: u8 = 1;
    pub const START: u8 = 2;
    pub const DATA: u8 = 3;
    pub const WINDOW: u8 = 4;
    pub const OFFERED: u8 = 5;
    pub const RD_REQ: u8 = 6;
    pub const RD_ACK: u8 = 7;
    pub const CACK: u8 = 8;
    pub const CNAK: u8 = 9;
    pub const GOODBYE: u8 = 10;
    pub const SHRINK: u8 = 11;
    pub const FETCH_ADD: u8 = 12;
    pub const COMPARE_SWAP: u8 = 13;
    pub const FLUSH: u8 = 14;
    pub const REPLY: u8 = 15;
    pub const PUT: u8 = 16;
    pub const GET: u8 = 17;
    pub const FETCHED: u8 = 18;
    pub const RESOLVE: u8 = 19;
    pub const RESOLVED: u8 = 20;
    pub const APPLY: u8 = 21;
    pub const RESUME: u8 = 22;
    pub const RESUMED: u8 = 23;
    pub const IDLE: u8 = 24;
    pub const AGREED: u8 = 25;
    pub const BUSY: u8 = 26;
    pub const CANCEL: u8 = 27;

    pub const STRIPE: u8 = 32;
    pub const PORT: u8 = 33;
    pub const WANT: u8 = 34;
    pub const BOUND: u8 = 35;
    pub const RATE: u8 = 36;
}

/// The record's one yes-or-no field.
pub(super) const OPTION: u8 = 1;
pub(super) const HAS_DATA: u8 = 2;
pub(super) const ACTIVE: u8 = 4;

/// Kind, flags, and the length of the body.
pub(super) const PREFIX: usize = 4;
/// That, a context and a tag.
pub(super) const EAGER_HEAD: usize = PREFIX + 12;

#[inline(always)]
pub(super) fn flags(label: &Label) -> u8 {
    u8::from(label.data.is_some()) * HAS_DATA + u8::from(label.context.active) * ACTIVE
}

impl Record<'_> {
    /// No record is longer than this without its payload, address or key.
    pub const MAX_FIXED: usize = 40;
    pub const MAX_EAGER_OVERHEAD: usize = EAGER_HEAD + 8;
    pub const DATA_OVERHEAD: usize = PREFIX + 4;

    #[inline]
    pub fn eager_overhead(label: &Label) -> usize {
        EAGER_HEAD + if label.data.is_some() { 8 } else { 0 }
    }

    /// Makes all of `record` an EAGER record, and lends its payload to fill.
    #[inline(always)]
    pub fn write_eager(record: &mut [u8], label: Label) -> &mut [u8] {
        let len = (record.len() - PREFIX) as u16;
        let prefix = u32::from(kind::EAGER) | u32::from(flags(&label)) << 8 | u32::from(len) << 16;
        let (head, rest) = record.split_at_mut(EAGER_HEAD);
        head[..4].copy_from_slice(&prefix.to_le_bytes());
        head[4..8].copy_from_slice(&label.context.id.to_le_bytes());
        head[8..].copy_from_slice(&label.tag.to_le_bytes());
        let Some(data) = label.data else { return rest };
        let (word, payload) = rest.split_at_mut(8);
        word.copy_from_slice(&data.to_le_bytes());
        payload
    }
}
