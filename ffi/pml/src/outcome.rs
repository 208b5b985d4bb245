//! How an operation ended, as the glue reads it.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int};
use std::sync::{Mutex, MutexGuard, PoisonError};

use verbline::{Error, PeerError, Result, Status};

/// Makes an MPI error code with this text.
pub type Register = extern "C" fn(*const c_char) -> c_int;

/// A dead peer fails every later operation, and those share a code.
static CODES: Mutex<Option<(Register, BTreeMap<String, c_int>)>> = Mutex::new(None);

/// `enum vl_end`.
#[derive(Clone, Copy)]
#[repr(u32)]
enum End {
    Succeeded,
    Truncated,
    Cancelled,
    PeerClosed,
    Failed,
}

/// `struct vl_outcome`.
#[repr(C)]
pub struct Outcome {
    user: u64,
    tag: u64,
    len: usize,
    end: End,
    code: c_int,
}

impl Outcome {
    #[inline(always)]
    pub fn new(user: u64, result: &Result<Status>) -> Self {
        match result {
            Ok(Status { tag, len, .. }) => {
                Self { user, tag: *tag, len: *len, end: End::Succeeded, code: 0 }
            }
            Err(error) => Self::of_error(user, error),
        }
    }

    #[cold]
    fn of_error(user: u64, error: &Error) -> Self {
        let (tag, len, end, code) = match error {
            Error::Truncated { status, capacity, .. } => (status.tag, *capacity, End::Truncated, 0),
            Error::Cancelled => (0, 0, End::Cancelled, 0),
            Error::Peer { cause: PeerError::Closed, .. } => (0, 0, End::PeerClosed, code(error)),
            _ => (0, 0, End::Failed, code(error)),
        };
        Self { user, tag, len, end, code }
    }
}

pub fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Open MPI forgets its codes when it is finalized.
pub fn start(register: Register) {
    *hold(&CODES) = Some((register, BTreeMap::new()));
}

/// The MPI error code whose text is this error's.
#[cold]
pub fn code(error: &Error) -> c_int {
    let text = match error {
        Error::Peer { name: Some(name), .. } => {
            format!(
                "verbline: rank {} of its job has gone or is out of reach: {error}",
                name.rank()
            )
        }
        _ => format!("verbline: {error}"),
    };
    let mut codes = hold(&CODES);
    let (register, codes) = codes.as_mut().expect("the endpoint has been opened");
    *codes
        .entry(text)
        .or_insert_with_key(|text| register(CString::new(&**text).unwrap_or_default().as_ptr()))
}
