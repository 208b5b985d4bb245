//! The code that handles the caller's memory, used as the endpoint and a device use it.
//! `scripts/soak miri` runs it.
//!
//! The library's own files are compiled here by path, with stand-ins for the little else that they name.
//!
//! `Request`, pools and the devices need a whole endpoint, which Miri cannot run.

#![cfg(test)]
// The rest of the library uses what these tests do not, and exports what is private here.
#![allow(dead_code, unused_imports, clippy::wrong_self_convention)]

#[macro_use]
#[path = "../../../src/tables.rs"]
mod tables;

#[path = "../../../src/arithmetic.rs"]
mod arithmetic;
#[path = "../../../src/endpoint/blocks.rs"]
mod blocks;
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

fn say(line: std::fmt::Arguments<'_>) {
    eprintln!("{line}");
}
