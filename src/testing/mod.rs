//! For this package's own tests. Nothing here is stable.

mod hooks;
mod simulation;

pub use self::hooks::*;
pub use self::simulation::*;
