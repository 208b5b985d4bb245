//! For this project's own tests and for `tests/kit`. Nothing here is stable.
//!
//! The feature only adds: no send, receive or poll has code that depends on it.

mod devices;
mod hooks;
pub mod internals;

pub use self::devices::*;
pub use self::hooks::*;
pub use crate::device::hooks::{raise_device_event, undersize_completion_queues};
