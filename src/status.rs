//! What travels with a message, and what an operation reports of it.

use crate::peer::Peer;

/// The part of an envelope that travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub context: Context,
    pub tag: u64,
    pub data: Option<u64>,
}

/// A space of tags. No receive matches across two of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    pub id: u32,
    /// Active messages have spaces of their own, which the caller's receives cannot name.
    pub active: bool,
}

/// The message that an operation sent, received or found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Who sent it. For a send, that is [`Endpoint::this`](crate::Endpoint::this).
    pub source: Peer,
    /// Its context.
    pub context: u32,
    /// Its tag.
    pub tag: u64,
    /// The word from [`Envelope::data`](crate::Envelope::data). For an [`Atomic`](crate::Atomic), the word's earlier value.
    pub data: Option<u64>,
    /// Its true length in bytes, even if it was truncated.
    pub len: usize,
}

impl Status {
    #[inline(always)]
    pub(crate) fn new(source: Peer, label: Label, len: usize) -> Self {
        Self { source, context: label.context.id, tag: label.tag, data: label.data, len }
    }

    pub(crate) fn label(&self) -> Label {
        Label {
            context: Context { id: self.context, active: false },
            tag: self.tag,
            data: self.data,
        }
    }
}
