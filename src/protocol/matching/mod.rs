//! Pairs messages with receives in MPI's order, at a cost that does not grow with either queue.
//!
//! Most matches are among the oldest few entries, and need no hashing. Past those, entries are
//! looked up by *shape*: whether the source is named, and which tag bits are ignored. Filters of
//! one shape reduce to exact keys, and a program uses few shapes.

mod list;
mod posted;
mod unexpected;

use slotmap::{Key as _, KeyData};

pub(super) use self::posted::{Numbered, Posted};
pub(super) use self::unexpected::{Serial, Unexpected};
use crate::address::PeerKey;
use crate::message::{Context, Filter};

/// How many of the oldest entries are tried before an index is.
const SCAN: usize = 4;

/// What a filter looks at in a message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Heading {
    pub source: PeerKey,
    pub context: Context,
    pub tag: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    any_source: bool,
    /// The tag bits that count.
    mask: u64,
}

/// A filter as four words, which are quick to store and to compare.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    tag: u64,
    mask: u64,
    /// A peer's key, or [`ANY_SOURCE`].
    source: u64,
    context: u64,
}

/// No key has these bits.
const ANY_SOURCE: u64 = 0;

#[inline(always)]
fn context_bits(context: Context) -> u64 {
    u64::from(context.id) | u64::from(context.active) << 32
}

#[inline(always)]
fn source_bits(source: PeerKey) -> u64 {
    source.data().as_ffi()
}

impl Shape {
    #[inline]
    fn key(self, heading: Heading) -> Key {
        Key {
            tag: heading.tag & self.mask,
            mask: self.mask,
            source: if self.any_source { ANY_SOURCE } else { source_bits(heading.source) },
            context: context_bits(heading.context),
        }
    }
}

impl Key {
    #[inline(always)]
    fn of(filter: &Filter) -> Self {
        Self {
            tag: filter.tag & !filter.ignore,
            mask: !filter.ignore,
            source: filter.source.map_or(ANY_SOURCE, |peer| source_bits(peer.key())),
            context: context_bits(filter.context),
        }
    }

    fn shape(&self) -> Shape {
        Shape { any_source: self.source == ANY_SOURCE, mask: self.mask }
    }

    /// What it asks for. A wildcard's source is the null key.
    fn heading(&self) -> Heading {
        let context = Context { id: self.context as u32, active: self.context >> 32 != 0 };
        let named = (self.source != ANY_SOURCE).then(|| KeyData::from_ffi(self.source).into());
        Heading { source: named.unwrap_or_default(), context, tag: self.tag }
    }

    #[inline(always)]
    fn matches(&self, heading: Heading) -> bool {
        heading.tag & self.mask == self.tag
            && context_bits(heading.context) == self.context
            && (source_bits(heading.source) == self.source || self.source == ANY_SOURCE)
    }
}

#[cfg(test)]
mod tests;
