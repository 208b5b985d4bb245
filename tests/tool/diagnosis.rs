//! `doctor` and `selftest`, on hosts that are well and on hosts with staged faults.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::bad_input::PublicCopy;
use crate::guest::Change;
use crate::process::{Device, Outcome, Scratch, run, tool};
use crate::relay::relayed_in;
use crate::{DeviceTests, tests};

pub const TESTS: DeviceTests = tests![a_selftest_passes_and_writes_its_report];
pub const SHM_TESTS: DeviceTests = tests![
    the_doctor_reaches_a_server_or_says_to_start_one,
    the_doctor_blames_the_mtu_if_only_large_messages_are_lost,
    a_selftest_names_the_rule_whose_bytes_were_damaged,
];
pub const NO_DEVICE_TESTS: DeviceTests = tests![with_no_device_the_cure_is_softroce];
pub const GUEST_TESTS: DeviceTests = tests![
    the_doctor_cures_a_sick_port_step_by_step,
    the_doctor_names_closed_files_and_a_low_limit_at_once,
];

#[track_caller]
fn assert_check(outcome: &Outcome, name: &str, status: &str, phrase: &str) -> Value {
    let document = outcome.json();
    let check = document["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
    let check = check.unwrap_or_else(|| panic!("no `{name}` in {document:#}"));
    assert!(check["status"] == status && check.to_string().contains(phrase), "{document:#}");
    assert_eq!(outcome.code, Some((document["ok"] == false).into()));
    assert!(status != "failed" || document["ok"] == false);
    check.clone()
}

fn the_doctor_reaches_a_server_or_says_to_start_one(device: &Device) {
    let server = device.serve("");
    let mut command = server.client("doctor --json");
    assert_check(
        &run(&mut command).succeeded(),
        "large message",
        "ok",
        "1 MiB went there and back",
    );
    drop(server);
    let outcome = run(command.env("VERBLINE_CONNECT_TIMEOUT", "0.2"));
    assert_check(&outcome, "connection", "failed", "start `verbline bw` on 127.0.0.1");
    assert_check(&outcome, "small message", "skipped", "");
}

fn the_doctor_blames_the_mtu_if_only_large_messages_are_lost(device: &Device) {
    let server = device.serve("--once");
    let outcome =
        relayed_in(device, &server, device.tool("doctor --json --timeout 2"), |message| {
            message.bytes.len() < 4096
        });
    assert_check(&outcome, "small message", "ok", "");
    assert_check(&outcome, "large message", "failed", "ip link set IFACE mtu");
}

fn a_selftest_passes_and_writes_its_report(device: &Device) {
    let scratch = Scratch::new();
    let mut command = device.tool("selftest --json");
    command.current_dir(&scratch.0).env("VERBLINE_KEY", "a secret of some length");
    let outcome = run(&mut command).succeeded();
    assert_check(&outcome, "atomics", "ok", device.name());
    if *device != Device::Shm {
        assert_check(&outcome, "no window", "ok", "with 0 pieces copied");
    }
    let report = fs::read_to_string(scratch.0.join("verbline-selftest.txt")).unwrap();
    let parts = ["0 failed", "ok       new pages", "Linux version", "eager_limit", device.name()];
    assert!(
        parts.iter().all(|part| report.contains(part)) && !report.contains("secret"),
        "{report}"
    );
}

fn a_selftest_names_the_rule_whose_bytes_were_damaged(device: &Device) {
    let (scratch, server) = (Scratch::new(), device.serve("--once"));
    let mut command = device.tool("selftest --json --report r.txt --timeout 2");
    command.current_dir(&scratch.0).env("VERBLINE_CONNECT_TIMEOUT", "2");
    let outcome = relayed_in(device, &server, command, |message| {
        if message.bytes.len() == 65537 && !message.from_client {
            message.bytes[65536] ^= 1;
        }
        true
    });
    assert_check(&outcome, "eager", "ok", "");
    assert_check(&outcome, "zero-copy", "failed", "byte 65536 of 65537");
    let report = fs::read_to_string(scratch.0.join("r.txt")).unwrap();
    assert!(report.contains("FAILED   zero-copy") && report.contains("frames_sent"), "{report}");
}

fn with_no_device_the_cure_is_softroce(_: &Device) {
    let outcome = run(&mut tool("doctor --json"));
    assert_check(&outcome, "devices", "failed", "rdma link add rxe0 type rxe netdev");
    assert_check(&outcome, "shared memory", "ok", "");
    run(&mut tool("selftest --report /dev/null"))
        .failed(1, &["verbline doctor", "--transport shm"]);
    run(&mut tool("bw -x 1")).failed(1, &["no RDMA device", "verbline doctor"]);
}

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// Each cure is run as it is printed, and must lead to the next complaint.
fn the_doctor_cures_a_sick_port_step_by_step(_: &Device) {
    let _sick = Change::make(
        &["ip link add sick0 mtu 300 type dummy", "rdma link add rxesick type rxe netdev sick0"],
        &["rdma link delete rxesick", "ip link delete sick0"],
    );
    let doctor = || run(&mut tool("doctor -d rxesick --json"));
    let cure = |check: Value| {
        let command = check["cure"].as_str().unwrap().split('`').nth(1).unwrap();
        shell(&command.replace("sudo ", "").replace("ADDRESS/PREFIX", "203.0.113.77/24"));
    };
    cure(assert_check(&doctor(), "port", "failed", "rxesick port 1 is DOWN"));
    let outcome = doctor();
    cure(assert_check(&outcome, "mtu", "failed", "sick0 has MTU 300"));
    cure(assert_check(&outcome, "gids", "failed", "no IP address"));
    let outcome = doctor().succeeded();
    assert_check(&outcome, "verbs", "ok", "rxesick carried");
    assert_check(&outcome, "windows", "ok", "type 2");
}

fn the_doctor_names_closed_files_and_a_low_limit_at_once(_: &Device) {
    let stage = "mount -t tmpfs none /dev/shm; cp -a /dev/infiniband /dev/shm; chmod 600 /dev/shm/infiniband/rdma_cm; \
                 mount --bind /dev/shm/infiniband /dev/infiniband; ulimit -l 64";
    let outcome = PublicCopy::new().run_with_mounts(stage, "doctor --json");
    assert_check(&outcome, "permissions", "failed", "chmod a+rw /dev/infiniband/rdma_cm");
    assert_check(&outcome, "locked memory", "failed", "64 KiB");
}
