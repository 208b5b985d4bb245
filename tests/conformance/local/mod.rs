//! Rules that only shared memory has, and the choice between it and verbs.
//!
//! Yama is not tested. It refuses a read with the same `EPERM` as the seccomp filters here.

pub mod deaths;
pub mod host;
pub mod mapped;
pub mod mixed;
pub mod paths;
pub mod pipe;
pub mod single_copy;
pub mod wake_ups;
