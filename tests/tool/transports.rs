//! Which transport a run takes, and that both ends say so truthfully.

use std::io::IoSliceMut;
use std::process::Command;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::getpid;
use serde_json::json;

use crate::measuring::{counter, sweep};
use crate::process::{Device, Server, TOOL, run, tool};
use crate::{DeviceTests, tests};

pub const SHM_TESTS: DeviceTests = tests![
    the_flag_beats_the_variable_in_both_processes,
    the_variable_chooses_when_there_is_no_flag,
    a_server_with_only_shared_memory_says_so,
    a_single_copy_is_reported_only_where_it_happens,
    shared_memory_needs_no_locked_memory,
];
pub const NO_DEVICE_TESTS: DeviceTests = tests![
    with_no_device_a_sweep_runs_on_shared_memory,
    forcing_absent_verbs_is_one_line,
    a_service_level_that_no_device_takes_gets_a_note
];
pub const VERBS_TESTS: DeviceTests = tests![
    the_flag_beats_the_variable_in_both_processes,
    the_variable_chooses_when_there_is_no_flag,
    auto_on_one_host_says_how_to_reach_the_device,
    one_server_names_each_clients_transport,
];

pub const GID_TESTS: DeviceTests = tests![a_gid_index_chooses_the_address_at_both_ends];

/// Whether processes of this user may read each other, as far as Yama and seccomp tell.
pub fn can_read_each_other() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok();
    let (from, mut into) = ([1_u8], [0]);
    let remote = RemoteIoVec { base: from.as_ptr().expose_provenance(), len: 1 };
    scope.is_none_or(|scope| scope.trim() == "0")
        && process_vm_readv(getpid(), &mut [IoSliceMut::new(&mut into)], &[remote]).is_ok()
}

fn the_flag_beats_the_variable_in_both_processes(device: &Device) {
    let other = if *device == Device::Shm { "verbs" } else { "shm" };
    let mut command = device.tool("bw --loopback -s 8 -n 5 --json");
    let outcome = run(command.env("VERBLINE_TRANSPORT", other)).succeeded();
    let document = outcome.json();
    assert!(
        document["transport"] == device.transport() && outcome.stderr.is_empty(),
        "{outcome:#?}"
    );
    assert_eq!(counter(&document, "shm_frames") > 0.0, *device == Device::Shm);
}

fn the_variable_chooses_when_there_is_no_flag(device: &Device) {
    let mut command = tool("bw --loopback -s 8 -n 5 --json");
    let document = run(command.env("VERBLINE_TRANSPORT", device.transport())).succeeded().json();
    assert_eq!(document["transport"], device.transport());
    assert_eq!(document["settings"]["transport"], device.transport());
}

fn a_server_with_only_shared_memory_says_so(device: &Device) {
    let server = device.serve("");
    let place = format!("port {} over shared memory only: no other host", server.port);
    assert!(server.greeting.contains(&place), "{}", server.greeting);
    server.assert_serves();
    assert!(server.process.await_stderr("serving bw").ends_with(" over shared memory"));
}

fn a_single_copy_is_reported_only_where_it_happens(device: &Device) {
    let cases = [
        ("--protocol auto", "1"),
        ("--protocol auto", "0"),
        ("--protocol zero-copy", "0"),
        ("--protocol eager", "1"),
        ("--op put", "1"),
        ("--op get", "1"),
    ];
    for case @ (flags, allowed) in cases {
        let measure = |style| {
            let mut command =
                device.tool(&format!("bw --loopback -s 512k -n 5 --verify {flags} {style}"));
            let outcome = run(command.env("VERBLINE_SINGLE_COPY", allowed)).succeeded();
            assert!(outcome.stderr.is_empty(), "{outcome:#?}");
            outcome
        };
        let document = measure("--json").json();
        let single = document["single_copy"].as_bool().unwrap();
        if case != cases[0] || can_read_each_other() {
            assert_eq!(single, case == cases[0], "{document}");
        }
        let reads = counter(&document, "shm_reads");
        assert_eq!(reads > 0.0, single, "{document}");
        let table = measure("").stdout.join("\n");
        let copies = if single { "single" } else { "double" };
        assert!(table.contains(&format!("shared memory, {copies} copy")), "{table}");
        assert!(
            !["exposure", "inline", "reads"].iter().any(|word| table.contains(word)),
            "{table}"
        );
    }
}

fn shared_memory_needs_no_locked_memory(device: &Device) {
    let arguments = format!("bw --loopback -s 8M -n 3 --verify --json {}", device.flags());
    let outcome =
        run(Command::new("prlimit").args(["--memlock=0", TOOL]).args(arguments.split(' ')))
            .succeeded();
    assert!(outcome.stderr.is_empty(), "{outcome:#?}");
    assert_eq!(outcome.json()["counters"]["pinned_bytes"], 0);
}

fn with_no_device_a_sweep_runs_on_shared_memory(_: &Device) {
    let outcome = run(&mut tool("bw --loopback -n 2")).succeeded();
    assert!(outcome.stdout[1].starts_with("transport shared memory"), "{outcome:#?}");
    assert!(outcome.stderr.is_empty(), "{outcome:#?}");
    assert_eq!(outcome.rows().iter().map(|row| row[0]).collect::<Vec<_>>(), sweep());

    let server = Server::start(&mut tool("bw -p 0"), &Device::Shm);
    assert!(server.greeting.contains("shared memory only"), "{}", server.greeting);
}

fn forcing_absent_verbs_is_one_line(_: &Device) {
    let phrases = ["no RDMA device", "rdma link add"];
    run(&mut tool("bw -p 0 --transport verbs")).failed(1, &phrases);
    run(tool("lat --loopback").env("VERBLINE_TRANSPORT", "verbs")).failed(1, &phrases);
    let document =
        run(&mut tool("bw --loopback --transport verbs --json")).failed(1, &phrases).json();
    assert_eq!((&document["results"], &document["transport"]), (&json!([]), &json!(null)));
}

fn a_service_level_that_no_device_takes_gets_a_note(_: &Device) {
    let outcome = run(&mut tool("bw --loopback -s 8 -n 5 -S 3")).succeeded();
    assert!(outcome.stderr.concat().contains("measures shared memory"), "{outcome:#?}");
}

fn auto_on_one_host_says_how_to_reach_the_device(device: &Device) {
    let name = device.name();
    for (flag, unused) in [(format!("-d {name}"), name), (String::new(), "an RDMA device")] {
        let outcome = run(&mut tool(&format!("bw --loopback -s 8 -n 5 --json {flag}"))).succeeded();
        assert_eq!(outcome.json()["transport"], "shm");
        let note = format!("shared memory and not {unused}: use --transport verbs");
        assert!(matches!(&outcome.stderr[..], [line] if line.contains(&note)), "{outcome:#?}");
    }
}

fn a_gid_index_chooses_the_address_at_both_ends(device: &Device) {
    let is_ipv6 = |index: &u8| {
        let file = format!("/sys/class/infiniband/{}/ports/1/gids/{index}", device.name());
        std::fs::read_to_string(file).is_ok_and(|gid| gid.starts_with("2001:0db8"))
    };
    let index = (0..16).find(is_ipv6).expect("a guest has an IPv6 address");
    let server = device.serve(&format!("--once -i 1 -x {index}"));
    assert!(matches!(server.hosts[..], [host] if host.is_ipv6()), "{}", server.greeting);
    let arguments = format!("lat -n 3 -x {index} -S 5 -T 104 --json");
    let settings = run(&mut server.client(&arguments)).succeeded().json()["settings"].take();
    assert!(settings["service_level"] == "5" && settings["traffic_class"] == "104", "{settings}");
    assert!(server.process.await_stderr("serving").contains("to [2001:db8::"));
    server.process.finish().succeeded();
}

fn one_server_names_each_clients_transport(device: &Device) {
    let server = Server::start(&mut tool(&format!("bw -p 0 -d {}", device.name())), device);
    assert!(server.greeting.ends_with("over verbs, and over shared memory"), "{}", server.greeting);
    server.assert_serves();
    let verbs = format!("over verbs on {}", device.name());
    assert!(server.process.await_stderr("serving").ends_with(&verbs));
    Device::Shm.run(&format!("lat 127.0.0.1:{} -n 5", server.port)).succeeded();
    assert!(server.process.await_stderr("serving").ends_with("over shared memory"));
}
