//! Changing the network, which tests do only inside a throwaway guest of `scripts/softroce`.

// Each test binary uses its own part of this.
#![allow(dead_code)]

use std::process::Command;

pub const NOT_A_GUEST: &str = "changes the network, so it runs only under scripts/softroce";

pub fn is_guest() -> bool {
    std::path::Path::new("/run/job/boot").exists()
}

fn run(line: &str) -> bool {
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("PATH", path).status().is_ok_and(|status| status.success())
}

/// A change that is undone when this is dropped.
pub struct Change {
    undo: Vec<String>,
}

impl Change {
    pub fn make(commands: &[&str], undo: &[&str]) -> Self {
        assert!(is_guest());
        let change = Self { undo: undo.iter().map(|&line| line.into()).collect() };
        commands.iter().for_each(|line| assert!(run(line), "`{line}` failed"));
        change
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        for line in &self.undo {
            assert!(run(line) || std::thread::panicking(), "`{line}` failed");
        }
    }
}
