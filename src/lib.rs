//! A userspace RDMA transport: tagged messages between processes, over verbs and shared memory.
//!
//! Small messages are packed into registered buffers and sent under credits. Large ones are read
//! by the receiver straight from the sender's memory. Start at [`Endpoint`].
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("Verbline runs on 64-bit Linux only");

#[macro_use]
mod notes;
#[macro_use]
mod tables;

mod address;
mod arithmetic;
mod barrier;
mod counters;
#[cfg_attr(feature = "__testing", allow(missing_docs))]
mod device;
mod endpoint;
mod error;
mod fork;
mod job;
mod key;
mod launcher_error;
#[cfg_attr(feature = "__testing", allow(missing_docs))]
mod memory;
mod message;
#[cfg_attr(feature = "__testing", allow(missing_docs))]
mod operations;
mod peer;
#[cfg_attr(feature = "__testing", allow(missing_docs))]
mod protocol;
mod route;
mod settings;
mod status;
mod sync;
#[cfg(feature = "__testing")]
#[doc(hidden)]
pub mod testing;
mod time;

pub use address::Address;
pub use arithmetic::{Number, Operator};
pub use counters::Counters;
pub use endpoint::{
    ActiveMessage, Claim, Counter, Endpoint, Grant, Paged, Part, PartMut, PeerEvents, Pool,
    PoolBuffer, RecvBuffer, Region, Registered, Registration, Request, SendBuffer, StableBuffer,
    Stride, Strided, Typed, WaitSet, raw,
};
pub use error::{AccessError, DeviceError, Error, PeerError, Result};
pub use job::Job;
pub use key::{Listing, Permission, RemoteKey, Target};
pub use launcher_error::LauncherError;
pub use message::{Atomic, Envelope, Filter};
pub use operations::PeerEvent;
pub use peer::{Name, Peer};
pub use route::{Rail, Route};
pub use settings::{Builder, Exposure, Protocol, Transport};
pub use status::Status;

/// A warning that a program must see even if it has no logger.
fn warn(warning: std::fmt::Arguments<'_>) {
    if log::log_enabled!(log::Level::Warn) {
        log::warn!("{warning}");
    } else {
        say(format_args!("verbline: {warning}"));
    }
}

fn random() -> Result<u64, DeviceError> {
    getrandom::u64().map_err(|error| DeviceError::System {
        action: "draw random numbers",
        errno: error.raw_os_error().unwrap_or(0),
    })
}

/// Writes one line to standard error, in one piece, and does not panic if that is closed.
fn say(line: std::fmt::Arguments<'_>) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}
