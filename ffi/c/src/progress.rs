//! Driving an endpoint, and collecting the ends of its operations.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::time::Duration;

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

/// Kept between a thread's polls, so that they need not allocate.
#[derive(Default)]
struct Scratch {
    batch: Vec<raw::Completion>,
    texts: Vec<CString>,
}

thread_local! {
    static SCRATCH: Cell<Scratch> = const { Cell::new(Scratch { batch: Vec::new(), texts: Vec::new() }) };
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
        let timeout = timeout(timeout_ms)?;

        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        scratch.texts.clear();
        let count = match timeout {
            Some(Duration::ZERO) => endpoint.poll(&mut scratch.batch, max),
            _ => endpoint.poll_timeout(&mut scratch.batch, max, timeout),
        };
        for (slot, completion) in slots.iter_mut().zip(scratch.batch.drain(..)) {
            slot.write(convert(completion, &mut scratch.texts));
        }
        if SCRATCH.try_with(|kept| kept.set(std::mem::take(&mut scratch))).is_err() {
            drop(ManuallyDrop::into_inner(LATE_TEXTS.replace(ManuallyDrop::new(scratch.texts))));
        }
        Ok(count as c_int)
    })
}

#[inline]
fn convert(completion: raw::Completion, texts: &mut Vec<CString>) -> Completion {
    let (error, error_text, status) = match completion.result {
        Ok(status) => (VERBLINE_OK, c"".as_ptr(), status.into()),
        Err(error) => {
            texts.push(CString::new(one_line(&error)).unwrap_or_default());
            let status = match error {
                Error::Truncated { status, .. } => status.into(),
                _ => Status::default(),
            };
            (code(&error), texts[texts.len() - 1].as_ptr(), status)
        }
    };
    Completion { user: completion.user as *mut c_void, error, reserved: 0, error_text, status }
}
