//! Pairs messages with receives in MPI's order, at a cost that does not grow with either queue.
//!
//! Most matches are among the oldest few entries, and need no hashing. Past those, entries are
//! looked up by *shape*: whether the source is named, and which tag bits are ignored. Filters of
//! one shape reduce to exact keys, and a program uses few shapes.

mod list;
mod posted;
mod unexpected;

pub(super) use self::posted::{Numbered, Posted};
pub(super) use self::unexpected::Unexpected;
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
    ignore: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    shape: Shape,
    source: PeerKey,
    context: Context,
    tag: u64,
}

impl Shape {
    #[inline]
    fn key(self, heading: Heading) -> Key {
        let source = if self.any_source { PeerKey::default() } else { heading.source };
        Key { shape: self, source, context: heading.context, tag: heading.tag & !self.ignore }
    }
}

impl Key {
    #[inline]
    fn of(filter: &Filter) -> Self {
        let source = filter.source.map(|peer| peer.key()).unwrap_or_default();
        let shape = Shape { any_source: filter.source.is_none(), ignore: filter.ignore };
        shape.key(Heading { source, context: filter.context, tag: filter.tag })
    }

    #[inline]
    fn matches(&self, heading: Heading) -> bool {
        (heading.tag & !self.shape.ignore) == self.tag
            && heading.context == self.context
            && (heading.source == self.source || self.shape.any_source)
    }
}

#[cfg(test)]
mod tests;
