//! Error codes and their text, and the boundary that no panic crosses.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use verbline::Error;

/// Success. Later versions may add error codes, all negative.
pub const VERBLINE_OK: c_int = 0;
/// An argument is null or out of range, or the call is not allowed here.
pub const VERBLINE_ERROR_ARGUMENT: c_int = -1;
/// A setting or a VERBLINE_* variable has a wrong name or value.
pub const VERBLINE_ERROR_SETTING: c_int = -2;
/// The peer's handle was removed, or is not one of this endpoint's.
pub const VERBLINE_ERROR_UNKNOWN_PEER: c_int = -3;
/// A message or a text was longer than its buffer.
pub const VERBLINE_ERROR_TRUNCATED: c_int = -4;
/// The receive was cancelled.
pub const VERBLINE_ERROR_CANCELLED: c_int = -5;
/// A peer cannot be found or reached, or has gone.
pub const VERBLINE_ERROR_PEER: c_int = -6;
/// This host's device or system refused.
pub const VERBLINE_ERROR_DEVICE: c_int = -7;
/// A bug in Verbline. The call may be half done, so close the endpoint.
pub const VERBLINE_ERROR_INTERNAL: c_int = -8;
/// A one-sided operation is not allowed, or its notice was withheld. The peer stays usable.
pub const VERBLINE_ERROR_ACCESS: c_int = -9;

const TEXT_ROOM: usize = 1024;

thread_local! {
    /// It has no destructor, so an `atexit` handler can still use it.
    static TEXT: UnsafeCell<[u8; TEXT_ROOM]> = const { UnsafeCell::new([0; TEXT_ROOM]) };
}

/// One line on why this thread's last failed call failed, or "" if none has. It lasts until the
/// thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn verbline_error_text() -> *const c_char {
    TEXT.with(|text| text.get().cast())
}

/// A failure whose text has been recorded.
#[derive(Debug)]
pub(crate) struct Failure(c_int);

pub(crate) type Outcome<T = c_int> = Result<T, Failure>;

impl Failure {
    #[cold]
    pub(crate) fn new(code: c_int, text: impl fmt::Display) -> Self {
        let mut line = one_line(text);
        while line.len() >= TEXT_ROOM {
            line.pop();
        }
        line.push('\0');
        // SAFETY: it fits, and only this thread has the buffer.
        TEXT.with(|text| unsafe { line.as_ptr().copy_to(text.get().cast(), line.len()) });
        Self(code)
    }

    pub(crate) fn argument(text: impl fmt::Display) -> Self {
        Self::new(VERBLINE_ERROR_ARGUMENT, text)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(code(&error), error)
    }
}

/// The text without control characters, a zero byte among them.
pub(crate) fn one_line(text: impl fmt::Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

pub(crate) fn code(error: &Error) -> c_int {
    match error {
        Error::Argument(_) => VERBLINE_ERROR_ARGUMENT,
        Error::Setting { .. } => VERBLINE_ERROR_SETTING,
        Error::UnknownPeer => VERBLINE_ERROR_UNKNOWN_PEER,
        Error::Truncated { .. } => VERBLINE_ERROR_TRUNCATED,
        Error::Cancelled => VERBLINE_ERROR_CANCELLED,
        Error::Peer { .. } | Error::UnknownHost { .. } => VERBLINE_ERROR_PEER,
        Error::Access(_) => VERBLINE_ERROR_ACCESS,
        Error::Device(_) => VERBLINE_ERROR_DEVICE,
        // The rest come from calls that C does not have.
        _ => VERBLINE_ERROR_INTERNAL,
    }
}

/// Runs the body of an exported function.
#[inline]
pub(crate) fn boundary(body: impl FnOnce() -> Outcome) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let cause = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        let text = format_args!("a bug in Verbline ({cause}): close the endpoint, and report this");
        Err(Failure::new(VERBLINE_ERROR_INTERNAL, text))
    });
    outcome.unwrap_or_else(|Failure(code)| code)
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn text() -> &'static str {
        // SAFETY: it is a C string, and each test reads it before its next failure.
        unsafe { CStr::from_ptr(verbline_error_text()) }.to_str().unwrap()
    }

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        assert_eq!(boundary(|| panic!("plain")), VERBLINE_ERROR_INTERNAL);
        assert!(text().contains("(plain)"));
        assert_eq!(boundary(|| panic!("{}", std::hint::black_box(7))), VERBLINE_ERROR_INTERNAL);
        assert!(text().contains("(7)"));
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        boundary(|| Err(Failure::argument(format!("a\n{}", "é".repeat(TEXT_ROOM)))));
        assert_eq!(text(), format!("a {}", "é".repeat(510)));
    }
}
