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
    the_doctor_says_why_the_cache_is_off,
];
pub const NO_DEVICE_TESTS: DeviceTests = tests![with_no_device_the_cure_is_softroce];
pub const GUEST_TESTS: DeviceTests = tests![
    the_doctor_cures_a_sick_port_step_by_step,
    the_doctor_names_closed_files_and_a_low_limit_at_once,
    without_the_libraries_only_verbs_fails_and_says_what_to_install,
    a_device_without_connected_queue_pairs_is_called_unsupported,
    the_doctor_says_what_will_make_a_host_slow,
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

fn without_the_libraries_only_verbs_fails_and_says_what_to_install(_: &Device) {
    for library in ["libibverbs.so.1", "librdmacm.so.1"] {
        let scratch = Scratch::new();
        fs::write(scratch.0.join(library), "").unwrap();
        let run = |arguments| run(tool(arguments).env("LD_LIBRARY_PATH", &scratch.0));
        let local = run("bw --loopback --verify -s 1m -n 2 --json").succeeded();
        assert_eq!(local.json()["verified"], true);
        // A warning at the start comes first.
        let remote = run("bw 192.0.2.9");
        let error = remote.stderr.last().filter(|line| line.contains("error:")).unwrap();
        assert!(remote.code == Some(1) && error.contains(library) && error.contains("install"));
        assert_check(&run("doctor --json"), "verbs", "failed", "install librdmacm1");
    }
}

/// The device is made to look as EFA does.
fn a_device_without_connected_queue_pairs_is_called_unsupported(device: &Device) {
    let stage = format!(
        "mount -t tmpfs none /dev/shm; echo '7: unspecified' > /dev/shm/kind; \
         mount --bind /dev/shm/kind /sys/class/infiniband/{}/node_type",
        device.name()
    );
    let run = |arguments| PublicCopy::new().run_with_mounts(&stage, arguments);
    assert_check(&run("doctor --json"), "devices", "failed", "no connected queue pairs");
    run("bw --loopback --transport verbs").failed(1, &["is not supported", "`efa` provider"]);
}

fn the_doctor_says_why_the_cache_is_off(_: &Device) {
    for (name, value, cure) in [
        ("VERBLINE_CACHE_ENTRIES", "0", "unset VERBLINE_CACHE_ENTRIES"),
        ("RDMAV_FORK_SAFE", "1", "unset RDMAV_FORK_SAFE"),
        ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=2", "transparent huge pages"),
    ] {
        assert_check(
            &run(tool("doctor -d none --json").env(name, value)),
            "cache",
            "warning",
            cure,
        );
    }
}

/// The files are those of a RoCE adapter, well placed or badly.
fn the_doctor_says_what_will_make_a_host_slow(_: &Device) {
    let doctor = |near: &str, width: u32, speed: u32, flags: &str| {
        let stage = format!(
            "mount -t tmpfs none /sys/class/infiniband; cd /sys/class/infiniband; \
             mkdir -p nic0/device nic0/ports/1; echo '4: ACTIVE' > nic0/ports/1/state; cd nic0/device; \
             echo 1 | tee vendor device > numa_node; echo {near} > local_cpulist; \
             echo {width} > current_link_width; echo '{speed}.0 GT/s PCIe' > current_link_speed; \
             echo 16 > max_link_width; echo '32.0 GT/s PCIe' > max_link_speed; cd /"
        );
        PublicCopy::new().run_with_mounts(&stage, &format!("doctor --json{flags}"))
    };
    let slow = doctor("64-127", 8, 32, "");
    assert_check(&slow, "numa", "warning", "numactl --cpunodebind=1");
    assert_check(&slow, "pcie", "warning", "8 lanes at 32 GT/s, 50%");
    assert_check(&slow, "traffic class", "warning", "VERBLINE_TRAFFIC_CLASS");
    assert_check(&doctor("0-63", 16, 8, ""), "pcie", "warning", "16 lanes at 8 GT/s, 25%");
    let well = doctor("0-63", 16, 32, " -T 104");
    assert_check(&well, "numa", "ok", "nic0 is on NUMA node 1");
    assert_check(&well, "pcie", "ok", "its most");
    assert_check(&well, "traffic class", "ok", "class 104 (DSCP 26)");
    assert_check(&well, "cache", "ok", "registrations are cached");
}
