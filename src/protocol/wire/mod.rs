//! The bytes that peers exchange, as `docs/protocol.md` lays them out. Parsing checks shapes only;
//! whoever acts on a field checks its value.

mod frame;
mod hello;
mod reader;
mod record;
mod repeat;
mod writer;

pub use self::frame::Header;
pub use self::hello::{Hello, Purpose, Unreadable};
pub use self::reader::Records;
pub use self::record::{Claim, Idle, RailRecord, Record, Stripe};
pub use self::repeat::for_repeating;
pub use self::writer::Writer;

/// The version of everything in this module, and of shared memory's layout.
pub const VERSION: u8 = 2;

/// The rule that a peer broke.
pub type Violation = &'static str;

#[cfg(test)]
mod tests;
