//! The code that handles the caller's memory, used as the endpoint and a device use it.
//! `scripts/soak miri` runs it.
//!
//! The library's own files are compiled here by path, with stand-ins for the little else that they name.

#![cfg(test)]
// The rest of the library uses what these tests do not, and exports what is private here.
#![allow(dead_code, unused_imports, clippy::wrong_self_convention)]

#[macro_use]
#[path = "../../../src/tables.rs"]
mod tables;

#[path = "../../../src/endpoint/buffer.rs"]
mod buffer;
#[path = "../../../src/error.rs"]
mod error;
#[path = "../../../src/launcher_error.rs"]
mod launcher_error;
#[path = "../../../src/memory/mod.rs"]
mod memory;
#[path = "../../../src/message.rs"]
mod message;
#[path = "../../../src/operations/mod.rs"]
mod operations;
#[path = "../../../src/peer.rs"]
mod peer;
#[path = "../../../src/status.rs"]
mod status;

mod tests;

mod settings {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Protocol {}
}

/// The real one lies in a mapping that an endpoint has registered.
pub struct PoolBuffer(Vec<u8>);

impl std::ops::Deref for PoolBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl std::ops::DerefMut for PoolBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

fn say(line: std::fmt::Arguments<'_>) {
    eprintln!("{line}");
}
