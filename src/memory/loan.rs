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
    writable: bool,
    _lender: Lender,
}

impl Loan {
    /// `lender` must insist on its return before the memory stops being so.
    pub(super) fn new(span: Span, writable: bool, lender: &Lender) -> Self {
        Self { span, writable, _lender: lender.clone() }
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
