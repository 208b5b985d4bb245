//! Verbline's errors as libfabric's numbers, with their text kept beside them.

use std::ffi::c_int;

use verbline::{AccessError, DeviceError, Error, PeerError};

use crate::sys::*;

const UNKNOWN_KEY: Failure = Failure::new(
    FI_EKEYREJECTED,
    "the peer has no region with this key that is open to remote access: pass on what `fi_mr_key` gave, and keep the region open",
);
const FORBIDDEN: Failure = Failure::new(
    FI_EACCES,
    "the region does not allow this: register it with FI_REMOTE_READ for reads and fetches, and FI_REMOTE_WRITE for writes and atomics",
);
const BELOW_REGION: Failure = Failure::new(
    FI_EACCES,
    "the address lies before the region: under FI_MR_VIRT_ADDR, give an address of the target and not an offset",
);

#[derive(Clone)]
pub struct Failure {
    pub code: c_int,
    pub error: Error,
}

impl Failure {
    pub const fn new(code: c_int, text: &'static str) -> Self {
        Self { code, error: Error::Argument(text) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            // The core's cures for these name its own calls.
            Error::Access(AccessError::UnknownId(_)) => return UNKNOWN_KEY,
            Error::Access(AccessError::ReadOnly | AccessError::WriteOnly) => return FORBIDDEN,
            Error::Access(AccessError::BelowBase { .. }) => return BELOW_REGION,
            Error::Truncated { .. } => FI_ETRUNC as c_int,
            Error::Cancelled => FI_ECANCELED,
            Error::Setting { .. } | Error::Argument(_) => FI_EINVAL,
            Error::UnknownPeer | Error::UnknownHost { .. } => FI_EADDRNOTAVAIL,
            Error::Closed => FI_ESHUTDOWN,
            Error::Access(AccessError::Misaligned) => FI_EINVAL,
            Error::Access(AccessError::Revoked | AccessError::ForeignKey) => FI_EKEYREJECTED,
            Error::Access(AccessError::Unpinned { .. }) => FI_ENOMEM,
            Error::Access(AccessError::InDoubt) => FI_EIO,
            Error::Access(_) => FI_EACCES,
            Error::Peer { cause, .. } => match cause {
                PeerError::Closed => FI_ESHUTDOWN,
                PeerError::NoAnswer(_) | PeerError::NoRoute => FI_EHOSTUNREACH,
                PeerError::AccessRefused => FI_EACCES,
                PeerError::Disconnected | PeerError::Replaced | PeerError::LinkFailed(_) => {
                    FI_ECONNRESET
                }
                PeerError::Violation(_) | PeerError::CloseTimedOut(_) => FI_ECONNABORTED,
                _ => FI_ECONNREFUSED,
            },
            Error::Device(DeviceError::LockedMemory { .. } | DeviceError::CannotPin) => FI_ENOMEM,
            Error::Device(DeviceError::NoDevice | DeviceError::UnknownDevice { .. }) => FI_ENODEV,
            Error::Device(DeviceError::Permission(_)) => FI_EACCES,
            _ => FI_EIO,
        };
        Self { code, error }
    }
}

/// The number for a call to return. A number cannot name the cure, so the text is logged.
#[cold]
pub fn refuse(error: Error) -> c_int {
    log::warn!("{error}");
    Failure::from(error).code
}

/// Whether the peer has closed its endpoint in good order.
pub fn is_goodbye(error: &Error) -> bool {
    matches!(error, Error::Peer { cause: PeerError::Closed, .. })
}
