//! For this package's own tests. Nothing here is stable.

mod devices;
mod hooks;
mod simulation;

pub use self::devices::*;
pub use self::hooks::*;
pub use self::simulation::*;
pub use crate::device::hooks::{raise_device_event, undersize_completion_queues};
