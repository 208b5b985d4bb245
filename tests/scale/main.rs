//! Many peers: memory follows the connections in use, and a message's work does not grow with them.
//!
//! Everything here is counted. `benches/scale.rs` has the times, and the full size of all-to-all.

mod cluster;
#[allow(dead_code)]
#[path = "../conformance/heap.rs"]
mod heap;
#[path = "../support/kernel.rs"]
mod kernel;
#[path = "../support/pattern.rs"]
mod pattern;

mod real;
mod simulated;

use libtest_mimic::{Arguments, Completion, Trial};

fn main() {
    cluster::allow_many_descriptors();
    let simulated = simulated::RULES.iter().map(|&(name, rule)| {
        Trial::test(format!("sim::{name}"), move || {
            verbline_kit::Simulation::seeds(1).for_each(rule);
            Ok(())
        })
    });
    let real = Trial::ignorable_test("verbs::one_endpoint_serves_256_connections", || {
        let Some(device) = std::env::var("RDMA_TEST_DEVICE").ok().filter(|name| !name.is_empty())
        else {
            return Ok(Completion::ignored_with("RDMA_TEST_DEVICE names no device"));
        };
        if !kernel::can_pin(128 << 20) {
            return Ok(Completion::ignored_with("its 257 endpoints need `ulimit -l` of 128 MiB"));
        }
        real::one_endpoint_serves_256_connections(&device);
        Ok(Completion::Completed)
    });
    // The rules share the process's descriptors, and the kernel's accounts are the process's too.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, simulated.chain([real]).collect()).exit();
}
