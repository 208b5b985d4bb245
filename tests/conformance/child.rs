//! A process of its own for a rule: the same test, run again while this one waits.

use std::process::Command;

use crate::prelude::*;

/// Marks a process that [`World::run_in_child`] started.
const CHILD: &str = "RDMA_TEST_CHILD";

/// Runs `test` in a new process, behind `wrapper` and with `marker` set. Returns what it printed.
pub fn run_again(test: &str, wrapper: &[&str], marker: &str) -> Result<String, String> {
    let mut command = Command::new("env");
    command.args(wrapper).arg(std::env::current_exe().unwrap()).args(["--exact", test]);
    let output = command.env(marker, "1").output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    match output.status.success() && said.contains(" 1 passed") {
        true => Ok(said),
        false => Err(format!("the child failed ({}):\n{said}", output.status)),
    }
}

impl World {
    pub fn is_child(&self) -> bool {
        std::env::var_os(CHILD).is_some()
    }

    /// Runs this test again in a process of its own, behind `wrapper`, for a rule that changes
    /// what a process cannot change back. Returns what it printed.
    pub fn run_in_child(&self, wrapper: &[&str]) -> String {
        run_again(self.test(), wrapper, CHILD).unwrap_or_else(|error| panic!("{error}"))
    }
}

/// A way to open endpoints under a limit. On a device that takes a process of its own, so the
/// parent gets `None` once its child has passed.
pub fn limited(w: &World, limit: usize) -> Option<impl Fn() -> Result<Node>> {
    if w.simulation().is_none() && !w.is_child() {
        let memlock = format!("--memlock={limit}");
        // Root pins without limit unless it gives up the capability.
        let unprivileged = ["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"];
        let is_root = nix::unistd::geteuid().is_root();
        w.run_in_child(
            &[&["prlimit", &memlock][..], if is_root { &unprivileged[..] } else { &[] }].concat(),
        );
        return None;
    }
    Some(move || match w.simulation() {
        Some(sim) => {
            let host = w.new_host();
            sim.limit_locked_memory(host, limit);
            sim.open_on(host, Endpoint::builder()).map(|endpoint| w.adopt(endpoint))
        }
        None => w.try_open(Endpoint::builder()),
    })
}
