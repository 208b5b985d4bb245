//! Simulated adapters on a deterministic fabric: one seed, one virtual clock, no threads.
//!
//! The simulator is stricter than any real adapter. Whatever would be undefined, fatal or merely
//! lucky on hardware panics at once, and `docs/simulator.md` lists those checks. It also reorders
//! all that a fabric may reorder. No decision depends on a heap address or on the order of a hash
//! map, so a seed replays a run exactly.

mod adapter;
mod connection;
mod fabric;
mod faults;
mod host;
mod loans;
mod memory;
mod profile;
mod queue;
#[cfg(test)]
mod tests;
mod wire;

pub(crate) use self::adapter::SimAdapter;
pub(crate) use self::fabric::{ProcessId, SharedFabric, Stepped};
pub use self::faults::Call;
pub use self::host::{Host, Resources};
pub use self::profile::Profile;
