//! What the kernel's RDMA subsystem says about leaks and missing receives, through `rdma`.
//!
//! Only this process's objects are counted, so other users of a real adapter do not disturb a
//! test. The kernel does not list windows, but a leaked one keeps its protection domain alive.

// Each test binary uses its own part of this.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

const KINDS: [&str; 6] = ["qp", "cq", "mr", "pd", "cm_id", "ctx"];

/// The counters in which drivers report a send that found no receive.
const NOT_READY: [&str; 4] = ["rcvd_rnr_err", "send_rnr_err", "out_of_buffer", "rnr_nak_retry_err"];

fn rdma(arguments: &[&str]) -> Result<Vec<Value>, String> {
    // Debian keeps `rdma` in a directory that an ordinary user's path may lack.
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    let output = Command::new("rdma").env("PATH", path).arg("-j").args(arguments).output();
    let output = output.map_err(|error| format!("cannot run `rdma` (from iproute2): {error}"))?;
    if !output.status.success() {
        return Err(format!("rdma {arguments:?}: {}", String::from_utf8_lossy(&output.stderr)));
    }
    let documents = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let mut rows = Vec::new();
    for document in documents {
        flatten(document.map_err(|error| format!("rdma {arguments:?}: {error}"))?, &mut rows);
    }
    Ok(rows)
}

/// Versions of iproute2 nest their rows differently.
fn flatten(value: Value, rows: &mut Vec<Value>) {
    match value {
        Value::Array(values) => values.into_iter().for_each(|value| flatten(value, rows)),
        row => rows.push(row),
    }
}

/// Whether the host has an RDMA device with this name.
pub fn has_device(device: &str) -> bool {
    std::path::Path::new("/sys/class/infiniband").join(device).exists()
}

/// Whether the device is SoftRoCE, going by its conventional name.
pub fn is_softroce(device: &str) -> bool {
    device.starts_with("rxe")
}

/// Whether the device is iWARP, on which neither windows nor the adapter's atomics are used.
pub fn is_iwarp(device: &str) -> bool {
    let kind = std::fs::read_to_string(format!("/sys/class/infiniband/{device}/node_type"));
    kind.is_ok_and(|kind| kind.contains("RNIC"))
}

/// Whether this process may pin `bytes`.
pub fn can_pin(bytes: u64) -> bool {
    use nix::sys::resource::{Resource, getrlimit};
    nix::unistd::geteuid().is_root() || getrlimit(Resource::RLIMIT_MEMLOCK).unwrap().0 >= bytes
}

/// How many objects of each kind the process `pid` holds, on any device.
fn held_by(pid: u32) -> BTreeMap<&'static str, usize> {
    let count = |kind| {
        let rows = rdma(&["res", "show", kind]).unwrap_or_else(|error| panic!("{error}"));
        // The kernel names the thread that made an object. Once that thread has ended, it gives
        // no id at all, and only the kernel's own objects have a name without an id.
        let ours = |row: &&Value| match row["pid"].as_u64() {
            Some(0) => true,
            Some(id) => std::path::Path::new(&format!("/proc/{pid}/task/{id}")).exists(),
            None => false,
        };
        (kind, rows.iter().filter(ours).count())
    };
    KINDS.into_iter().map(count).collect()
}

/// How many objects of each kind exist on `device`, whoever holds them. This is one call of
/// `rdma`, where [`held_by`] takes six.
pub fn totals(device: &str) -> BTreeMap<&'static str, u64> {
    let rows = rdma(&["res", "show", device]).unwrap_or_else(|error| panic!("{error}"));
    let row = rows.first().unwrap_or_else(|| panic!("`rdma res` does not list {device}"));
    KINDS.into_iter().map(|kind| (kind, row[kind].as_u64().unwrap_or(0))).collect()
}

/// The numbers of the reliable queue pairs on `device`.
pub fn queue_pairs(device: &str) -> Vec<u32> {
    let rows = rdma(&["res", "show", "qp", "link", &format!("{device}/1")]).unwrap();
    let reliable = rows.iter().filter(|row| row["type"] == "RC");
    reliable.filter_map(|row| row["lqpn"].as_u64()).map(|number| number as u32).collect()
}

/// The receiver-not-ready events on `device` so far, if its driver counts them.
fn receiver_not_ready(device: &str) -> Option<u64> {
    let rows = rdma(&["stat", "show", "link", &format!("{device}/1")]).ok()?;
    let counts =
        rows.iter().flat_map(|row| NOT_READY.iter().filter_map(|&name| row[name].as_u64()));
    counts.reduce(|sum, count| sum + count)
}

/// The kernel's state before a test.
#[derive(Clone, Debug)]
pub struct Baseline {
    device: String,
    totals: BTreeMap<&'static str, u64>,
    held: BTreeMap<&'static str, usize>,
    not_ready: Option<u64>,
}

impl Baseline {
    /// Notes the state of `device` now.
    pub fn take(device: &str) -> Self {
        Self {
            device: device.into(),
            totals: totals(device),
            held: held_by(std::process::id()),
            not_ready: receiver_not_ready(device),
        }
    }

    pub fn assert_no_leak(&self) {
        // The kernel finishes some teardowns in a worker.
        let deadline = Instant::now() + Duration::from_secs(45);
        while let Some(leak) = self.leak() {
            assert!(Instant::now() < deadline, "leaked on {}: {leak}", self.device);
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Panics if anything has leaked since, or if a send has found no receive.
    pub fn assert_clean(&self) {
        self.assert_no_leak();
        // The counters are per port, so on a shared adapter they prove nothing about this process.
        if self.is_alone() {
            let now = receiver_not_ready(&self.device);
            assert_eq!(now, self.not_ready, "a send on {} found no receive", self.device);
        }
    }

    /// Whether no other process had the device open.
    fn is_alone(&self) -> bool {
        self.totals["ctx"] <= self.held["ctx"] as u64
    }

    fn leak(&self) -> Option<String> {
        if self.is_alone() {
            let now = totals(&self.device);
            let grew = KINDS.iter().any(|kind| now[kind] > self.totals[kind]);
            grew.then(|| format!("{now:?}, after {:?}", self.totals))
        } else {
            let now = held_by(std::process::id());
            let grew = KINDS.iter().any(|kind| now[kind] > self.held[kind]);
            grew.then(|| format!("{now:?}, after {:?}", self.held))
        }
    }
}
