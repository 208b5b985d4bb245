//! Rules that only shared memory has, and the choice between it and verbs.

pub mod deaths;
pub mod host;
pub mod mixed;
pub mod paths;
pub mod single_copy;
pub mod wake_ups;
