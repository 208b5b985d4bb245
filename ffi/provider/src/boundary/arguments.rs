//! Checks on the pointers and flags that C passes, and copying results back to it.

use std::ffi::{CString, c_int};

use super::Result;
use crate::sys::*;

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

pub fn c_text(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

#[inline(always)]
pub fn only_flags(flags: u64, allowed: u64) -> Result {
    if flags & !allowed == 0 { Ok(()) } else { Err(FI_EBADFLAGS as c_int) }
}
