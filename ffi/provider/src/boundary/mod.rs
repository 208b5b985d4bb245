//! The way in from C: a barrier for panics, which turns a result into what libfabric expects.

mod arguments;
pub mod nosys;

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use self::arguments::{c_text, copy_out, copy_text, given, given_mut, list, only_flags};
use crate::sys::*;

/// The error is one of libfabric's numbers, not yet negated.
pub type Result<T = ()> = std::result::Result<T, c_int>;

/// What a C function returns.
pub trait Returned {
    fn new(outcome: Result<usize>) -> Self;
}

impl Returned for c_int {
    #[inline(always)]
    fn new(outcome: Result<usize>) -> Self {
        outcome.map_or_else(|code| -code, |count| count as Self)
    }
}

impl Returned for isize {
    #[inline(always)]
    fn new(outcome: Result<usize>) -> Self {
        outcome.map_or_else(|code| -code as Self, |count| count as Self)
    }
}

/// A counter's value, which has no way to report an error.
impl Returned for u64 {
    #[inline(always)]
    fn new(outcome: Result<usize>) -> Self {
        outcome.unwrap_or(0) as Self
    }
}

impl Returned for *const std::ffi::c_char {
    fn new(outcome: Result<usize>) -> Self {
        std::ptr::with_exposed_provenance(outcome.unwrap_or(0))
    }
}

/// What a call's body yields on success.
pub trait Success {
    fn value(self) -> usize;
}

impl Success for () {
    #[inline(always)]
    fn value(self) -> usize {
        0
    }
}

impl Success for usize {
    #[inline(always)]
    fn value(self) -> usize {
        self
    }
}

impl Success for *const std::ffi::c_char {
    fn value(self) -> usize {
        self.expose_provenance()
    }
}

#[inline(always)]
pub fn guard<R: Returned, T: Success>(body: impl FnOnce() -> Result<T>) -> R {
    let returned = catch_unwind(AssertUnwindSafe(|| R::new(body().map(T::value))));
    returned.unwrap_or_else(|_| R::new(Err(FI_EOTHER as c_int)))
}

/// Turns what one entry point returned back into a result.
pub fn outcome(returned: c_int) -> Result<usize> {
    usize::try_from(returned).map_err(|_| -returned)
}

/// Defines functions for libfabric's tables. A body yields a [`Result`], and may use `unsafe`
/// calls whose contract is the one that libfabric's manual puts on that function's caller.
macro_rules! entry_points {
    ($($(#[$meta:meta])* $vis:vis fn $name:ident($($arg:tt: $type:ty),*) -> $returned:ty $body:block)*) => {$(
        $(#[$meta])*
        $vis unsafe extern "C" fn $name($($arg: $type),*) -> $returned {
            #[allow(unused_unsafe)]
            // SAFETY: the program passes the live objects and the memory that the manual asks for.
            $crate::boundary::guard(|| unsafe { $body })
        }
    )*};
}
