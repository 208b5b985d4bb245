//! What tests put in place of a fabric. `cargo test --test kit` runs the tests in here.
//!
//! A [`Simulation`] runs whole endpoints on simulated adapters. The models
//! and the [`fuzzing`] harnesses run the protocol core on a mock device.

pub mod fuzzing;
mod mock;
#[cfg(test)]
mod models;
mod rig;
mod sim;
mod simulation;

pub use self::sim::{Call, Host, LinkModel, ONE_SUBNET, Port, Profile, Resources};
pub use self::simulation::Simulation;
