//! Model checking and fuzzing, both on the real protocol code. `docs/models.md` describes them.

pub mod fuzzing;
#[cfg(test)]
mod models;
pub(crate) mod rig;
