//! Part of the caller's memory, on loan to a device.

use std::sync::Arc;

use super::Span;

/// Counts the loans of some memory. Each holds a clone.
#[derive(Clone, Debug, Default)]
pub(super) struct Lender(Arc<()>);

impl Lender {
    /// Call this before the memory goes back to its owner. A panic would not do, since unwinding
    /// frees memory too.
    pub fn insist_on_return(&mut self) {
        if Arc::get_mut(&mut self.0).is_none() {
            crate::say(format_args!("verbline: a device still has memory that is being returned"));
            std::process::abort();
        }
    }
}

/// Its span stays readable for as long as it exists. If it is writable, so does the span, and
/// nothing else reads it. A device keeps it until the adapter or the peer is done with the memory.
#[derive(Clone, Debug)]
pub struct Loan {
    span: Span,
    /// The contiguous memory of the same operation that it is part of.
    block: Span,
    writable: bool,
    _lender: Lender,
}

impl Loan {
    /// `lender` must insist on its return before the memory stops being so. Its block starts so
    /// many bytes `before` it.
    pub(super) fn new(span: Span, before: usize, writable: bool, lender: &Lender) -> Self {
        let block = Span { start: span.start - before, len: before + span.len };
        Self { span, block, writable, _lender: lender.clone() }
    }

    /// The parts of its block that it touches, if that is cut into `unit`s. They may be pinned, and no more.
    pub fn surroundings(&self, unit: usize) -> Span {
        let Span { start, len } = self.block;
        let from = (self.span.start - start) / unit * unit;
        let to = (self.span.end() - start).next_multiple_of(unit).min(len);
        Span { start: start + from, len: to - from }
    }

    pub fn span(&self) -> Span {
        self.span
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// The first `len` bytes, or all of them.
    pub fn first(self, len: usize) -> Self {
        Self { span: self.span.first(len), ..self }
    }
}
