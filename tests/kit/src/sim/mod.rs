//! Simulated adapters on a deterministic fabric: one seed, one virtual clock, no threads.
//!
//! The simulator is stricter than any real adapter. Whatever would be undefined, fatal or merely
//! lucky on hardware panics at once. It also reorders all that a fabric may: connection events and
//! completions, links among each other, and a send or a write before an earlier read's data.
//! No decision depends on a heap address or on the order of a hash
//! map, so a seed replays a run exactly.
//!
//! | Area | Breach |
//! |---|---|
//! | Queues | A send that finds no receive. A full send, receive or completion queue. Work keeps its slot until its own or a later completion is polled, and a failed queue pair flushes all its work. |
//! | Limits | More reads and atomics in flight than agreed. A transfer above the largest. An inline send or write above the granted size. An atomic that is misaligned, or on an adapter without them. |
//! | Local access | Outside its region, or without the right |
//! | Remote access | Outside what was exposed, without the right, after the revocation of a message, or through the wrong queue pair. SoftRoCE does not enforce a window's bounds, so only the simulator tests them. |
//! | Windows | A bind with the wrong key. A second invalidation. |
//! | Order of release | Deregistering a region that has a bound window or unfinished work. Destroying a link that has a bound type 2 window. |
//! | The caller's memory | Exposing memory that is not on loan. Ending a loan while a window, a remotely accessible region or unfinished work can reach it. |
//! | Connections | Work posted before the link is established. The listener sending first on iWARP. |
//! | Leaks | A link, completion queue, region or window left when the endpoint has closed |
//!
//! An access to a revoked one-sided region is no breach: it fails, and so do both queue pairs. Cache
//! hits depend on heap addresses, so an endpoint has no cache unless its builder sets `cache_entries`.
//! The profiles follow drivers and manuals, and only `rxe` and `iwarp` were compared with a driver.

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
mod timing;
mod wire;

pub(crate) use self::adapter::SimAdapter;
pub(crate) use self::fabric::{ProcessId, SharedFabric, Stepped};
pub use self::faults::Call;
pub use self::host::{Host, ONE_SUBNET, Port, Resources};
pub use self::profile::Profile;
pub use self::timing::LinkModel;
