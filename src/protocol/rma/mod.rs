//! One-sided operations. The adapter does them where it can, the initiator's processor on a region
//! that it can map, and the target's processor elsewhere.

mod access;
mod emulated;
mod ids;
mod initiator;
mod notices;
mod pages;
mod regions;

pub(super) use self::access::Access;
pub use self::access::Action;
pub(super) use self::emulated::{Reply, Responder};
pub(super) use self::ids::Grant;
pub(super) use self::initiator::{Initiator, LONGEST_VISIT, Port, Shared};
pub(super) use self::regions::Regions;
