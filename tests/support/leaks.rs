//! What this process holds that an endpoint on shared memory could leave behind.

use std::fs;

/// What each open descriptor refers to, and each mapping of a segment or a bell, sorted.
pub fn held() -> Vec<String> {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let shared = maps.lines().filter(|line| line.contains("memfd:verbline"));
    let mut held: Vec<_> =
        targets.map(|target| target.display().to_string()).chain(shared.map(Into::into)).collect();
    held.sort();
    held
}
