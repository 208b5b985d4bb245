//! The `verbline` binary, run as a user runs it.
//!
//! Most tests run twice, with each transport forced. Those named `shm::...` run anywhere. Those
//! named `verbs::...` need the device that `RDMA_TEST_DEVICE` names, and after each of them the
//! kernel must hold nothing that it did not hold before.

mod bad_input;
mod bounds;
mod diagnosis;
mod flags;
#[path = "../support/guest.rs"]
mod guest;
#[path = "../support/kernel.rs"]
mod kernel;
mod launcher;
mod manual;
mod matrix;
mod measuring;
mod process;
mod relay;
mod reporting;
mod results;
mod samples;
mod serving;
mod transports;
mod watching;

use std::sync::Mutex;

use libtest_mimic::{Arguments, Completion, Trial};

use crate::kernel::Baseline;
use crate::process::Device;

/// Lists test functions with their names.
macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test)),*] };
}
use tests;

type HostTests = &'static [(&'static str, fn())];
type DeviceTests = &'static [(&'static str, fn(&Device))];
/// Says what this machine lacks for a group of tests.
type Lack = fn(&Device) -> Option<&'static str>;

fn main() -> std::process::ExitCode {
    let mut arguments = Arguments::from_args();
    let device = std::env::var("RDMA_TEST_DEVICE").ok().filter(|name| !name.is_empty());
    if device.is_some() {
        // The leak check looks at the whole device.
        arguments.test_threads = Some(1);
    }
    // The longer tests only wait, so they need no core each.
    arguments.test_threads.get_or_insert(6);

    let mut trials = Vec::new();
    for (group, tests) in [
        ("flags", flags::TESTS),
        ("manual", manual::TESTS),
        ("matrix", matrix::TESTS),
        ("results", results::TESTS),
        ("samples", samples::TESTS),
    ] {
        for &(name, test) in tests {
            trials.push(Trial::test(format!("{group}::{name}"), move || {
                test();
                Ok(())
            }));
        }
    }
    let nothing: Lack = |_| None;
    let root: Lack =
        |_| (!process::is_root()).then_some("hiding a device from one process needs root");
    let guest: Lack = |_| (!guest::is_guest()).then_some(guest::NOT_A_GUEST);
    let lasting_registrations: Lack = |device| {
        kernel::is_iwarp(device.name()).then_some("iWARP registers both ends of each read afresh")
    };
    let gids: Lack = |device| match guest::is_guest() {
        true => kernel::is_iwarp(device.name()).then_some("an iWARP device's GID is no IP address"),
        false => Some(guest::NOT_A_GUEST),
    };
    let ipv6: Lack = |device| {
        let lacking = !kernel::is_softroce(device.name())
            && !device.serve("").hosts.iter().any(|host| host.is_ipv6());
        lacking.then_some("the adapter has no IPv6 address")
    };
    let bare: Lack = |_| {
        let found = std::fs::read_dir("/sys/class/infiniband").is_ok_and(|list| list.count() > 0);
        found.then_some("this machine has an RDMA device")
    };
    let reading: Lack =
        |_| (!transports::can_read_each_other()).then_some("the kernel forbids process_vm_readv");
    let both =
        [measuring::TESTS, reporting::TESTS, serving::TESTS, bad_input::TESTS, diagnosis::TESTS]
            .map(|tests| (tests, nothing));

    let groups = [
        (measuring::READING_TESTS, reading),
        (bounds::SHM_TESTS, nothing),
        (diagnosis::SHM_TESTS, nothing),
        (diagnosis::NO_DEVICE_TESTS, bare),
        (results::SHM_TESTS, nothing),
        (matrix::SHM_TESTS, nothing),
        (measuring::SHM_TESTS, nothing),
        (watching::SHM_TESTS, nothing),
        (reporting::SHM_TESTS, nothing),
        (transports::SHM_TESTS, nothing),
        (transports::NO_DEVICE_TESTS, bare),
    ];
    for (tests, lack) in both.into_iter().chain(groups) {
        for &(name, test) in tests {
            trials.push(Trial::ignorable_test(format!("shm::{name}"), move || {
                if let Some(reason) = lack(&Device::Shm) {
                    return Ok(Completion::ignored_with(reason));
                }
                test(&Device::Shm);
                Ok(Completion::Completed)
            }));
        }
    }
    let groups = [
        (measuring::READING_TESTS, nothing),
        (measuring::PINNING_TESTS, lasting_registrations),
        (measuring::IPV6_TESTS, ipv6),
        (transports::VERBS_TESTS, nothing),
        (bad_input::VERBS_TESTS, nothing),
        (bad_input::ROOT_TESTS, root),
        (diagnosis::GUEST_TESTS, guest),
        (transports::GID_TESTS, gids),
        (matrix::GUEST_TESTS, guest),
    ];
    for (tests, lack) in both.into_iter().chain(groups) {
        for &(name, test) in tests {
            let device = device.clone();
            trials.push(Trial::ignorable_test(format!("verbs::{name}"), move || {
                Ok(on_device(device, lack, test))
            }));
        }
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn on_device(name: Option<String>, lack: Lack, test: fn(&Device)) -> Completion {
    let Some(name) = name else {
        return Completion::ignored_with("RDMA_TEST_DEVICE names no device");
    };
    assert!(kernel::has_device(&name), "RDMA_TEST_DEVICE names {name}, which does not exist");
    let device = Device::Verbs(name);
    if let Some(reason) = lack(&device) {
        return Completion::ignored_with(reason);
    }
    // A baseline is slow to take, so a test that leaves it true passes it on to the next.
    static BASELINE: Mutex<Option<Baseline>> = Mutex::new(None);
    let kept = BASELINE.lock().unwrap().take();
    let baseline = kept.unwrap_or_else(|| {
        // librdmacm keeps each device open from its first use on, and some tests use one here.
        device.builder().open().unwrap().close().unwrap();
        Baseline::take(device.name())
    });
    test(&device);
    baseline.assert_clean();
    *BASELINE.lock().unwrap() = Some(baseline);
    Completion::Completed
}
