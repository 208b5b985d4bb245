//! Driving an endpoint, and collecting the ends of its operations.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};

use verbline::{Error, raw};

use crate::active::forbid_in_handler;
use crate::argument::{input, outputs, timeout};
use crate::endpoint::Endpoint;
use crate::error::{Failure, VERBLINE_OK, boundary, code, one_line};
use crate::messages::Status;

/// The end of a posted operation.
#[repr(C)]
pub struct Completion {
    /// What it was posted with.
    pub user: *mut c_void,
    /// VERBLINE_OK, or why it failed.
    pub error: c_int,
    /// 0. Later versions may give it a meaning.
    pub reserved: u32,
    /// The error's cause and cure, or "". It lasts until this thread polls again or ends.
    pub error_text: *const c_char,
    /// The message. After any error but VERBLINE_ERROR_TRUNCATED, all zero.
    pub status: Status,
}

thread_local! {
    /// The texts of the last poll that had any.
    static TEXTS: Cell<Vec<CString>> = const { Cell::new(Vec::new()) };
    /// For an `atexit` handler, which runs after the thread's destructors and still reads texts.
    static LATE_TEXTS: Cell<ManuallyDrop<Vec<CString>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

/// Moves data, runs handlers, writes at most `max` completions, and returns how many.
///
/// With a `timeout_ms` of 0 it polls once. Otherwise it waits until there is a completion, a
/// handler has run or that many milliseconds have passed; -1 is for ever. A long wait sleeps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_poll(
    endpoint: *mut Endpoint,
    completions: *mut Completion,
    max: c_int,
    timeout_ms: c_int,
) -> c_int {
    boundary(|| {
        forbid_in_handler()?;
        let max = usize::try_from(max)
            .map_err(|_| Failure::argument("`max` is negative: use 0 or more"))?;
        // SAFETY: the header's promise.
        let (endpoint, slots) = unsafe {
            (&input(endpoint, "endpoint")?.inner, outputs(completions, max, "completions")?)
        };
        let (mut slots, mut texts) = (slots.iter_mut(), Vec::new());
        let count = endpoint.poll_each(max, timeout(timeout_ms)?, |completion| {
            slots.next().into_iter().for_each(|slot| convert(completion, slot, &mut texts));
        });
        if !texts.is_empty() {
            keep(texts);
        }
        Ok(count as c_int)
    })
}

#[cold]
fn keep(mut texts: Vec<CString>) {
    if TEXTS.try_with(|kept| kept.set(std::mem::take(&mut texts))).is_err() {
        drop(ManuallyDrop::into_inner(LATE_TEXTS.replace(ManuallyDrop::new(texts))));
    }
}

#[inline(always)]
fn convert(
    completion: &raw::Completion,
    to: &mut MaybeUninit<Completion>,
    texts: &mut Vec<CString>,
) {
    let user = completion.user as *mut c_void;
    match completion.result {
        Ok(status) => {
            let (error_text, status) = (c"".as_ptr(), status.into());
            to.write(Completion { user, error: VERBLINE_OK, reserved: 0, error_text, status })
        }
        Err(ref error) => to.write(failure(user, error, texts)),
    };
}

#[cold]
fn failure(user: *mut c_void, error: &Error, texts: &mut Vec<CString>) -> Completion {
    texts.push(CString::new(one_line(error)).unwrap_or_default());
    let status = match *error {
        Error::Truncated { status, .. } => status.into(),
        _ => Status::default(),
    };
    Completion {
        user,
        error: code(error),
        reserved: 0,
        error_text: texts[texts.len() - 1].as_ptr(),
        status,
    }
}
