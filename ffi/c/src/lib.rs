//! Verbline's C API: a thin layer over `verbline::raw`. `docs/c.md` is its manual.
//!
//! The comments on public items become `include/verbline.h`, whose opening (in `cbindgen.toml`)
//! is the safety contract of every function here.

// In the header's order.
mod error;

mod endpoint;

mod peers;

mod messages;

mod memory;

mod regions;

mod one_sided;

mod active;

mod progress;

mod argument;
