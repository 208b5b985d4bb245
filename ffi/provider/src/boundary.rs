//! What every call from C needs: a barrier for panics, checked pointers, and fillers for the
//! slots that are not supported.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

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
    let outcome = catch_unwind(AssertUnwindSafe(|| body().map(T::value)));
    R::new(outcome.unwrap_or(Err(FI_EOTHER as c_int)))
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

macro_rules! fillers {
    ($($name:ident($($type:ident),*))*) => {$(
        pub extern "C" fn $name<$($type,)* R: Returned>($(_: $type),*) -> R {
            R::new(Err(FI_ENOSYS))
        }
    )*};
}

/// Functions that return `-FI_ENOSYS`, by their number of arguments.
pub mod nosys {
    use super::{FI_ENOSYS, Returned};

    fillers! {
        of1(A) of2(A, B) of3(A, B, C) of4(A, B, C, D) of5(A, B, C, D, E) of6(A, B, C, D, E, F)
        of8(A, B, C, D, E, F, G, H) of9(A, B, C, D, E, F, G, H, I)
        of10(A, B, C, D, E, F, G, H, I, J) of11(A, B, C, D, E, F, G, H, I, J, K)
        of12(A, B, C, D, E, F, G, H, I, J, K, L)
    }
}

/// # Safety
/// `pointer` is null or points to a `T` that lasts for `'a`.
#[inline(always)]
pub unsafe fn given<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or(FI_EINVAL)
}

/// # Safety
/// `pointer` is null or points to a `T` that nobody else uses for `'a`.
pub unsafe fn given_mut<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or(FI_EINVAL)
}

/// # Safety
/// `pointer` is null or points to `count` values that last for `'a`.
#[inline(always)]
pub unsafe fn list<'a, T>(pointer: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if pointer.is_null() || count > isize::MAX as usize / size_of::<T>() {
        return Err(FI_EINVAL);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// Copies as much of `bytes` as fits in the `*len` bytes at `into`, sets `*len` to their whole
/// length, and says whether all of them fitted.
///
/// # Safety
/// `len` is null or valid, and `into` is null or has room for `*len` bytes.
pub unsafe fn copy_out(bytes: &[u8], into: *mut u8, len: *mut usize) -> Result<bool> {
    // SAFETY: the caller's promise.
    let room = std::mem::replace(unsafe { given_mut(len) }?, bytes.len());
    if room > 0 {
        if into.is_null() {
            return Err(FI_EINVAL);
        }
        // SAFETY: the caller's promise.
        unsafe { into.copy_from_nonoverlapping(bytes.as_ptr(), room.min(bytes.len())) };
    }
    Ok(room >= bytes.len())
}

/// Copies as much of `text` as fits in the `room` bytes at `into`, and ends it with a zero.
///
/// # Safety
/// `into` is null or has room for `room` bytes.
pub unsafe fn copy_text(text: &[u8], into: *mut u8, room: usize) -> usize {
    if into.is_null() || room == 0 {
        return 0;
    }
    let len = text.len().min(room - 1);
    // SAFETY: the caller's promise. The program may pass back the very text that it was given.
    unsafe {
        into.copy_from(text.as_ptr(), len);
        into.add(len).write(0);
    }
    len + 1
}

#[inline(always)]
pub fn only_flags(flags: u64, allowed: u64) -> Result {
    if flags & !allowed == 0 { Ok(()) } else { Err(FI_EBADFLAGS as c_int) }
}
