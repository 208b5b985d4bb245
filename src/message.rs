//! What a send says about its message, and what a receive asks for.

use crate::arithmetic::{Number, Operator};
use crate::error::Result;
use crate::peer::Peer;
use crate::settings::Protocol;
use crate::status::{Context, Label, Status};

/// The label on a message, and how to send it. A bare `u64` converts to one with that tag.
///
/// ```
/// let envelope = verbline::Envelope::new(7).context(1).data(42).synchronous();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Envelope {
    pub(crate) label: Label,
    pub(crate) level: Level,
    pub(crate) protocol: Option<Protocol>,
}

/// How far a message must have come before its send completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Sent,
    Delivered,
    Matched,
}

impl Envelope {
    /// Whether the send waits for an answer from the peer.
    #[inline(always)]
    pub(crate) fn is_acknowledged(&self) -> bool {
        self.level != Level::Sent
    }

    /// A message with this tag, in context 0.
    #[inline]
    pub fn new(tag: u64) -> Self {
        Self { label: Label { tag, ..Label::default() }, level: Level::Sent, protocol: None }
    }

    /// Sets the context: a separate space of tags, like an MPI communicator.
    #[inline]
    pub fn context(mut self, context: u32) -> Self {
        self.label.context.id = context;
        self
    }

    /// Adds a word that takes no part in matching and arrives in [`Status::data`].
    #[inline]
    pub fn data(mut self, data: u64) -> Self {
        self.label.data = Some(data);
        self
    }

    /// Completes the send only once a receive has matched it.
    pub fn synchronous(mut self) -> Self {
        self.level = Level::Matched;
        self
    }

    /// Completes the send only once the peer's endpoint has all of it, which needs no call there.
    /// A message that is not copied to the peer at once, such as a large one, still waits for its receive.
    pub fn delivered(mut self) -> Self {
        self.level = self.level.max(Level::Delivered);
        self
    }

    /// Overrides the endpoint's [`protocol`](crate::Builder::protocol) for this message.
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.protocol = Some(protocol);
        self
    }
}

impl From<u64> for Envelope {
    fn from(tag: u64) -> Self {
        Self::new(tag)
    }
}

/// Which messages a receive accepts. A bare `u64` converts to one for that tag from any source.
///
/// Of the messages that match, a receive takes the one that its sender sent first. Of the receives
/// that match, a message goes to the one posted first.
///
/// ```
/// // Any tag from 0x100 to 0x1ff, in context 1.
/// let filter = verbline::Filter::new(0x100).ignore(0xff).context(1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Filter {
    pub(crate) context: Context,
    pub(crate) source: Option<Peer>,
    pub(crate) tag: u64,
    pub(crate) ignore: u64,
}

impl Filter {
    /// This tag, from any source, in context 0.
    #[inline]
    pub fn new(tag: u64) -> Self {
        Self { context: Context::default(), source: None, tag, ignore: 0 }
    }

    /// Any tag, from any source, in context 0.
    pub fn any() -> Self {
        Self::new(0).ignore(u64::MAX)
    }

    /// Sets the context.
    #[inline]
    pub fn context(mut self, context: u32) -> Self {
        self.context.id = context;
        self
    }

    /// Accepts only this peer's messages. The receive then fails if the peer goes.
    #[inline]
    pub fn source(mut self, peer: Peer) -> Self {
        self.source = Some(peer);
        self
    }

    /// Ignores the tag's bits that are set in `mask`.
    #[inline]
    pub fn ignore(mut self, mask: u64) -> Self {
        self.ignore = mask;
        self
    }
}

impl From<u64> for Filter {
    fn from(tag: u64) -> Self {
        Self::new(tag)
    }
}

/// An indivisible change to a 64-bit word, or another number, in a [`Region`](crate::Region), in the byte order of
/// the region's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic {
    /// Adds this, wrapping on overflow.
    FetchAdd(u64),
    /// Stores `new` if the word equals `expected`.
    CompareSwap {
        /// The value that the word must have.
        expected: u64,
        /// The value to store.
        new: u64,
    },
    /// Any other change. No adapter has these, so the region's endpoint does them.
    ///
    /// It is atomic against every atomic of the same size. Where an adapter does the region's 64-bit
    /// atomics, one of 32 bits is not atomic against those on the word that it is half of.
    Apply {
        /// The number's type.
        number: Number,
        /// What to make of it and the operand.
        operator: Operator,
        /// The operand's bits. Those of a 32-bit number are the low half, as in its earlier value.
        operand: u64,
    },
}

impl Atomic {
    /// The bytes that it changes.
    pub(crate) fn size(self) -> usize {
        if let Self::Apply { number, .. } = self { number.size() } else { 8 }
    }

    /// The bits that it makes of `old`.
    pub(crate) fn apply(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd(value) => old.wrapping_add(value),
            Self::CompareSwap { expected, new } if old == expected => new,
            Self::CompareSwap { .. } => old,
            Self::Apply { number, operator, operand } => operator.apply(number, old, operand),
        }
    }
}

/// The end of a posted operation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The word that it was posted with.
    pub user: u64,
    /// Its outcome.
    pub result: Result<Status>,
}
