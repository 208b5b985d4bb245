//! Putting our own buffers in the memory that is nearest to their adapter.

use nix::errno::Errno;
use nix::libc;
use nix::sched::sched_getaffinity;
use nix::unistd::Pid;

use crate::memory::Span;

/// The adapter's NUMA node. A software device has none, and nor has one in a host with one node.
pub(super) fn node_of(device: &str) -> Option<usize> {
    let text = std::fs::read_to_string(format!("/sys/class/infiniband/{device}/device/numa_node"));
    text.ok()?.trim().parse().ok()
}

/// Whether this thread may run on any of a list of processors, such as `0-15,32-47`.
pub(super) fn runs_on(list: &str) -> bool {
    let Ok(allowed) = sched_getaffinity(Pid::from_raw(0)) else { return true };
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().any(|cpu| allowed.is_set(cpu) == Ok(true))
}

/// Has the untouched pages of a mapping of ours come from `node`, while that has memory.
pub(super) fn prefer(node: usize, mapping: Span) -> Result<(), Errno> {
    let mut nodes = vec![0u64; node / 64 + 2];
    nodes[node / 64] = 1 << (node % 64);
    // SAFETY: the call reads only `nodes`, and changes no byte of the mapping.
    let result = unsafe {
        let (mask, bits) = (nodes.as_ptr(), 64 * nodes.len());
        libc::syscall(
            libc::SYS_mbind,
            mapping.start,
            mapping.len,
            libc::MPOL_PREFERRED,
            mask,
            bits,
            0,
        )
    };
    Errno::result(result).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_near_the_processors_that_it_may_run_on() {
        let here = nix::sched::sched_getcpu().unwrap();
        assert!(runs_on(&format!("5000-5003,{here}\n")) && runs_on(&format!("0-{here}")));
        assert!(!runs_on("5000-5003,6000\n") && !runs_on(""));
    }

    #[test]
    fn a_mapping_gets_the_node_that_it_prefers_or_the_kernel_refuses() {
        let memory = memmap2::MmapMut::map_anon(1 << 16).unwrap();
        let outcome = prefer(0, Span::new(memory.as_ptr(), memory.len()));
        let maps = std::fs::read_to_string("/proc/self/numa_maps").unwrap_or_default();
        let has_policy = maps.contains(&format!("{:x} prefer:0", memory.as_ptr().addr()));
        // Kernels without NUMA lack the call, and containers forbid it.
        assert!(matches!(outcome, Ok(()) | Err(Errno::ENOSYS | Errno::EPERM)), "{outcome:?}");
        assert_eq!(has_policy, outcome.is_ok());
    }
}
