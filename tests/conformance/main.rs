//! One suite of rules, run on every simulated adapter family, on shared memory and on a real device.
//!
//! `docs/contributing.md` says how to run it and how to add a rule.

#[path = "../support/guest.rs"]
mod guest;
#[path = "../support/kernel.rs"]
mod kernel;
#[path = "../support/leaks.rs"]
mod leaks;
#[path = "../support/pattern.rs"]
mod pattern;

mod aliased;
mod case;
mod child;
mod heap;
mod other;
mod pages;
mod seccomp;
mod steps;
mod task;
mod warnings;
mod world;

mod active;
mod atomics;
mod awaiting;
mod bad_input;
mod bursts;
mod cache;
mod cancelling;
mod closing;
mod comings;
mod connecting;
mod credits;
mod devices;
mod doubts;
mod dropped;
mod failures;
mod futures;
mod grants;
mod idle;
mod ids;
mod keys;
mod layouts;
mod limits;
mod liveness;
mod local;
mod matching;
mod messages;
mod misbehaving;
mod missed;
mod notices;
mod one_sided;
mod page_lists;
mod patience;
mod private;
mod raw_bursts;
mod raw_layer;
mod regions;
mod registered;
mod removal;
mod reports;
mod requests;
mod resuming;
mod stalls;
mod threads;
mod tuning;
mod typed;
mod waiting;
mod zero_copy;

/// What every file of rules uses.
mod prelude {
    pub use std::time::Duration;

    pub use verbline::testing;
    pub use verbline::*;
    pub use verbline_kit::Profile;

    pub(crate) use crate::case::{Case, case};
    pub use crate::pattern::{assert_same, check, cut, pattern};
    pub use crate::steps::*;
    pub use crate::task::Task;
    pub use crate::world::{Node, World};

    pub const KIB: usize = 1 << 10;
    pub const MIB: usize = 1 << 20;
}

fn main() -> std::process::ExitCode {
    case::run(&[
        active::CASES,
        atomics::CASES,
        awaiting::CASES,
        bad_input::CASES,
        bursts::CASES,
        cache::CASES,
        cancelling::CASES,
        closing::CASES,
        comings::CASES,
        connecting::CASES,
        credits::CASES,
        devices::CASES,
        doubts::CASES,
        dropped::CASES,
        failures::CASES,
        futures::CASES,
        grants::CASES,
        idle::CASES,
        ids::CASES,
        keys::CASES,
        layouts::CASES,
        limits::CASES,
        liveness::CASES,
        local::deaths::CASES,
        local::host::CASES,
        local::mapped::CASES,
        local::mixed::CASES,
        local::paths::CASES,
        local::pipe::CASES,
        local::single_copy::CASES,
        local::wake_ups::CASES,
        matching::CASES,
        messages::CASES,
        misbehaving::CASES,
        missed::CASES,
        notices::CASES,
        one_sided::CASES,
        page_lists::CASES,
        patience::CASES,
        private::CASES,
        raw_bursts::CASES,
        raw_layer::CASES,
        regions::CASES,
        registered::CASES,
        removal::CASES,
        reports::CASES,
        requests::CASES,
        resuming::CASES,
        stalls::CASES,
        threads::CASES,
        tuning::CASES,
        typed::CASES,
        waiting::CASES,
        zero_copy::CASES,
    ])
}
