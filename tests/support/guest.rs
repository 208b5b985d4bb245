//! Changing the network, which tests do only inside a throwaway guest of `scripts/softroce`.

// Each test binary uses its own part of this.
#![allow(dead_code)]

use std::process::Command;

pub const NOT_A_GUEST: &str = "changes the network, so it runs only as root under scripts/softroce";

/// Whether this is root in a guest.
pub fn is_guest() -> bool {
    std::path::Path::new("/run/job/boot").exists() && nix::unistd::geteuid().is_root()
}

/// The command that `line` spells, with single spaces between its words.
pub fn command(line: &str) -> Command {
    assert!(is_guest());
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("PATH", path);
    command
}

fn succeeds(line: &str) -> bool {
    command(line).status().is_ok_and(|status| status.success())
}

#[track_caller]
pub fn run(line: &str) {
    assert!(succeeds(line), "`{line}` failed");
}

/// A change that is undone when this is dropped.
pub struct Change {
    undo: Vec<String>,
}

impl Change {
    pub fn make(commands: &[&str], undo: &[&str]) -> Self {
        let change = Self { undo: undo.iter().map(|&line| line.into()).collect() };
        commands.iter().for_each(|line| run(line));
        change
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        for line in &self.undo {
            assert!(succeeds(line) || std::thread::panicking(), "`{line}` failed");
        }
    }
}

/// Makes a second device, at 198.51.100.1.
pub const ADD_RXE1: &[&str] = &[
    "ip link add second0 up mtu 4200 type dummy",
    "ip address add 198.51.100.1/24 dev second0",
    "rdma link add rxe1 type rxe netdev second0",
];

/// librdmacm never closes a device, and one that is open cannot be deleted, so only a child process
/// may use this one.
pub fn second_device() -> Change {
    Change::make(ADD_RXE1, &["rdma link delete rxe1", "ip link delete second0"])
}

/// Starts a command that may outlive this process.
pub fn start(line: &str) {
    use std::process::Stdio;
    let mut child = command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    std::thread::spawn(move || child.wait());
}
