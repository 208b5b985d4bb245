//! Each way that a run cannot start or go on gets one line with its cause and cure.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::process::{Device, Outcome, TOOL, is_root, run};
use crate::{DeviceTests, tests};

pub const VERBS_TESTS: DeviceTests = tests![
    an_unknown_device_lists_the_real_ones,
    a_locked_memory_limit_of_64_kib_is_named,
    a_locked_memory_limit_of_8_mib_is_enough,
];
pub const TESTS: DeviceTests = tests![
    a_port_in_use_is_named,
    an_unknown_host_is_named,
    an_absent_server_is_named,
    a_server_that_dies_is_noticed,
    a_server_that_is_silent_is_given_up,
    another_wire_version_is_named,
];
pub const ROOT_TESTS: DeviceTests =
    tests![no_device_says_how_to_add_one, no_permission_names_the_file];

/// A copy of the tool that any user can reach, wherever the checkout is.
pub struct PublicCopy(PathBuf);

impl PublicCopy {
    pub fn new() -> Self {
        let path = std::env::temp_dir().join(format!("verbline-test-{}", std::process::id()));
        fs::copy(TOOL, &path).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        Self(path)
    }

    /// Runs it as an ordinary user, inside the `wrapper` command.
    fn run(&self, wrapper: &[&str], arguments: &str) -> Outcome {
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).env_remove("RUST_LOG").current_dir("/");
        if is_root() {
            command.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]);
        }
        run(command.arg(&self.0).args(arguments.split_whitespace()))
    }

    /// Runs it after `setup`, in a mount namespace of its own, so that the machine is untouched.
    pub fn run_with_mounts(&self, setup: &str, arguments: &str) -> Outcome {
        self.run(
            &["unshare", "--mount", "sh", "-ec", &format!("{setup}; exec \"$@\""), "sh"],
            arguments,
        )
    }
}

impl Drop for PublicCopy {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn no_device_says_how_to_add_one(_: &Device) {
    let hide =
        "for place in /dev/infiniband /sys/class/infiniband*; do mount -t tmpfs none $place; done";
    let tool = PublicCopy::new();
    for arguments in ["bw --transport verbs", "lat --loopback --transport verbs"] {
        tool.run_with_mounts(hide, arguments).failed(1, &["no RDMA device", "rdma link add"]);
    }
}

fn no_permission_names_the_file(_: &Device) {
    let tool = PublicCopy::new();
    for file in ["uverbs", "rdma_cm"] {
        let forbid = format!(
            "mount -t tmpfs none /dev/shm; cp -a /dev/infiniband /dev/shm; chmod 600 /dev/shm/infiniband/{file}*; \
             mount --bind /dev/shm/infiniband /dev/infiniband"
        );
        tool.run_with_mounts(&forbid, "bw --loopback --transport verbs")
            .failed(1, &["no permission", &format!("/dev/infiniband/{file}"), "chmod"]);
    }
}

fn an_unknown_device_lists_the_real_ones(device: &Device) {
    run(&mut crate::process::tool("bw -d mlx9_9")).failed(1, &["mlx9_9", device.name()]);
    device.run("bw -i 99").failed(1, &["no port 99", "give -i one of 1"]);
    device.run("bw -x 60000").failed(1, &["-x"]);
}

fn a_locked_memory_limit_of_64_kib_is_named(device: &Device) {
    let outcome = PublicCopy::new()
        .run(&["prlimit", "--memlock=65536"], &format!("bw --loopback -s 64k {}", device.flags()));
    outcome.failed(1, &["locked-memory limit of 64 KiB", "needed", "ulimit -l"]);
}

fn a_locked_memory_limit_of_8_mib_is_enough(device: &Device) {
    let tool = PublicCopy::new();
    let limited = |arguments| {
        tool.run(
            &["prlimit", "--memlock=8388608"],
            &format!("bw --loopback --json {} {arguments}", device.flags()),
        )
    };
    for (arguments, memory) in
        [("-s 64k -n 200 -b --verify", "pool"), ("-s 8M -n 3 --verify", "heap")]
    {
        let document = limited(arguments).succeeded().json();
        assert!(document["verified"] == true && document["memory"] == memory, "{document}");
    }
    limited("-s 8M --memory pool").failed(1, &["--memory heap", "locked-memory limit of 8192 KiB"]);
}

fn a_port_in_use_is_named(device: &Device) {
    let server = device.serve("");
    for arguments in ["bw", "lat --loopback"] {
        let outcome = device.run(&format!("{arguments} -p {}", server.port));
        outcome.failed(1, &[&format!("port {} is in use", server.port), "another port"]);
    }
    server.assert_serves();
}

fn an_unknown_host_is_named(device: &Device) {
    // A resolver rejects an empty label without asking any server.
    let document = device
        .run("bw no..such.invalid --json")
        .failed(1, &["no..such.invalid", "check the name"])
        .json();
    assert!(document["error"].as_str().unwrap().contains("no..such.invalid"));
}

fn an_absent_server_is_named(device: &Device) {
    let placeholder = device.builder().open().unwrap();
    let (target, socket) = (Device::host_of(&placeholder), placeholder.address().sockets()[0]);
    placeholder.close().unwrap();
    let outcome = run(device.tool(&format!("bw {target}")).env("VERBLINE_CONNECT_TIMEOUT", "2s"));
    outcome.failed(1, &[&socket.to_string(), "check that it is running"]);
}

fn a_server_that_dies_is_noticed(device: &Device) {
    for test in ["bw -s 8", "bw -s 1M", "bw -b", "lat"] {
        let server = device.serve("");
        // The timeout must not be what ends the wait.
        let client = server.busy_client(&format!("{test} --timeout 600"));
        let port = server.port;
        drop(server);
        client.finish().failed(1, &[&format!(":{port}"), "check"]);
    }
}

fn a_server_that_is_silent_is_given_up(device: &Device) {
    let server = device.serve("");
    let client = server.busy_client("lat --timeout 3");
    server.process.signal(Signal::SIGSTOP);
    client.finish().failed(1, &["the server was silent for 3.0s", "--timeout"]);
}

fn another_wire_version_is_named(device: &Device) {
    let server = device.builder().open().unwrap();
    verbline::testing::set_wire_version(&server, 99);
    let outcome = device.run(&format!("bw {}", Device::host_of(&server)));
    outcome.failed(1, &["wire version 99", "same Verbline release"]);
}
