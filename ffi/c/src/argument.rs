//! Checks what C passes. Each function trusts only the header's promise: a pointer that is not
//! null is valid.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::time::Duration;

use libc::iovec;
use verbline::raw::IoVec;

use crate::error::{Failure, Outcome};

const _: () = assert!(
    size_of::<IoVec>() == size_of::<iovec>()
        && offset_of!(IoVec, len) == offset_of!(iovec, iov_len)
);

/// No process has this much memory, so a longer length is a mistake, such as a negative `int`.
const MAX_BYTES: usize = 1 << 56;

#[inline]
fn check<T>(pointer: *const T, name: &str) -> Outcome<()> {
    #[cold]
    fn invalid(is_null: bool, name: &str) -> Failure {
        let fault = if is_null { "null" } else { "misaligned" };
        Failure::argument(format_args!("`{name}` is {fault}: pass a valid pointer"))
    }
    let is_valid = !pointer.is_null() && pointer.is_aligned();
    if is_valid { Ok(()) } else { Err(invalid(pointer.is_null(), name)) }
}

/// Checks a pointer to `count` values, and gives one that a slice may have.
#[inline]
fn check_many<T>(pointer: *const T, count: usize, name: &str) -> Outcome<*const T> {
    if count == 0 {
        return Ok(std::ptr::dangling());
    }
    if count > MAX_BYTES / size_of::<T>() {
        return Err(too_long(name));
    }
    check(pointer, name).map(|()| pointer)
}

#[cold]
fn too_long(name: &str) -> Failure {
    Failure::argument(format_args!("`{name}` is longer than any memory: check its length"))
}

#[inline]
pub unsafe fn input<'a, T>(pointer: *const T, name: &str) -> Outcome<&'a T> {
    // SAFETY: the header's promise.
    check(pointer, name).map(|()| unsafe { &*pointer })
}

#[inline]
pub unsafe fn output<'a, T>(pointer: *mut T, name: &str) -> Outcome<&'a mut MaybeUninit<T>> {
    // SAFETY: the header's promise.
    check(pointer, name).map(|()| unsafe { &mut *pointer.cast() })
}

#[inline]
pub unsafe fn inputs<'a, T>(pointer: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    // SAFETY: the header's promise.
    check_many(pointer, count, name)
        .map(|start| unsafe { std::slice::from_raw_parts(start, count) })
}

#[inline]
pub unsafe fn outputs<'a, T>(
    pointer: *mut T,
    count: usize,
    name: &str,
) -> Outcome<&'a mut [MaybeUninit<T>]> {
    let start = check_many(pointer, count, name)?.cast_mut().cast();
    // SAFETY: the header's promise.
    Ok(unsafe { std::slice::from_raw_parts_mut(start, count) })
}

#[inline]
pub unsafe fn bytes<'a>(pointer: *const c_void, len: usize, name: &str) -> Outcome<&'a [u8]> {
    // SAFETY: the header's promise.
    unsafe { inputs(pointer.cast(), len, name) }
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Outcome<&'a str> {
    check(pointer, name)?;
    // SAFETY: the header's promise.
    let text = unsafe { CStr::from_ptr(pointer) }.to_str();
    text.map_err(|_| Failure::argument(format_args!("`{name}` is not UTF-8: pass text")))
}

/// Memory that an operation will keep, so no slice is made of it.
#[inline]
pub fn piece(pointer: *const c_void, len: usize, name: &str) -> Outcome<IoVec> {
    check_many(pointer.cast::<u8>(), len, name).map(|base| IoVec { base: base.cast_mut(), len })
}

#[inline(always)]
pub unsafe fn pieces<'a>(iov: *const iovec, count: usize) -> Outcome<&'a [IoVec]> {
    // SAFETY: the header's promise, and the two types are laid out alike.
    let pieces = unsafe { inputs(iov.cast::<IoVec>(), count, "iov") }?;
    if let [IoVec { base, len }] = *pieces {
        return piece(base.cast(), len, "iov_base").map(|_| pieces);
    }
    let mut total = 0;
    for &IoVec { base, len } in pieces {
        total += piece(base.cast(), len, "iov_base")?.len;
        if total > MAX_BYTES {
            return Err(too_long("iov"));
        }
    }
    Ok(pieces)
}

#[inline]
pub fn flags(flags: u32, known: u32) -> Outcome<u32> {
    match flags & !known {
        0 => Ok(flags),
        unknown => Err(Failure::argument(format_args!(
            "`flags` has the unknown bits {unknown:#x}: start from a zeroed struct, or use a later Verbline"
        ))),
    }
}

#[inline]
pub fn timeout(milliseconds: c_int) -> Outcome<Option<Duration>> {
    match milliseconds {
        0 => Ok(Some(Duration::ZERO)),
        -1 => Ok(None),
        1.. => Ok(Some(Duration::from_millis(milliseconds as u64))),
        _ => Err(Failure::argument("`timeout_ms` is below -1: use -1 to wait for ever")),
    }
}
