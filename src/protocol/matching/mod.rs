//! Pairs messages with receives in MPI's order, at a cost that does not grow with either queue.
//!
//! Most matches are among the oldest few entries, and need no hashing. Past those, entries are
//! looked up by *shape*: whether the source is named, and which tag bits are ignored. Filters of
//! one shape reduce to exact keys, and a program uses few shapes.

mod backlog;
mod list;
mod matcher;
mod posted;
mod returned;
mod unexpected;

pub(crate) use self::backlog::Bytes;
pub(crate) use self::matcher::ArrivalId;
pub(super) use self::matcher::{Matched, Matcher, Sink};
use crate::message::Filter;
use crate::peer::Peer;
use crate::status::{Context, Label};

/// How many of the oldest entries are tried before an index is.
const SCAN: usize = 4;

/// What a filter looks at in a message.
#[derive(Clone, Copy, Debug)]
struct Heading {
    source: Peer,
    context: Context,
    tag: u64,
}

impl Heading {
    #[inline]
    fn new(source: Peer, label: Label) -> Self {
        Self { source, context: label.context, tag: label.tag }
    }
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
    source: Option<Peer>,
    context: u64,
}

#[inline(always)]
fn context_bits(context: Context) -> u64 {
    u64::from(context.id) | u64::from(context.active) << 32
}

impl Shape {
    #[inline]
    fn key(self, heading: Heading) -> Key {
        Key {
            tag: heading.tag & self.mask,
            mask: self.mask,
            source: (!self.any_source).then_some(heading.source),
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
            source: filter.source,
            context: context_bits(filter.context),
        }
    }

    fn shape(&self) -> Shape {
        Shape { any_source: self.source.is_none(), mask: self.mask }
    }

    fn filter(&self) -> Filter {
        let context = Context { id: self.context as u32, active: self.context >> 32 != 0 };
        Filter { context, source: self.source, tag: self.tag, ignore: !self.mask }
    }

    #[inline(always)]
    fn matches(&self, heading: Heading) -> bool {
        heading.tag & self.mask == self.tag
            && context_bits(heading.context) == self.context
            && (self.source == Some(heading.source) || self.source.is_none())
    }
}

#[cfg(test)]
mod tests;
