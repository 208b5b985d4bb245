//! The caller's memory, which a model keeps alive by itself.

pub use std::ptr::copy_nonoverlapping as copy_longer;

#[derive(Clone, Copy)]
pub struct Span {
    pub start: usize,
    pub len: usize,
}

pub struct Loan(Span);

impl Loan {
    pub fn of(bytes: &mut [u8]) -> Self {
        Self(Span { start: bytes.as_mut_ptr().expose_provenance(), len: bytes.len() })
    }

    pub fn span(&self) -> Span {
        self.0
    }

    pub fn is_writable(&self) -> bool {
        true
    }
}
