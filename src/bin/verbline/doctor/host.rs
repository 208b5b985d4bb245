//! The checks of what the kernel allows this process.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::check::Check;
use crate::size;
use crate::sysfs::read;

/// An endpoint and one connection, and the same with large messages sent in place.
const LEAST_LOCKED: u64 = 1 << 20;
const AMPLE_LOCKED: u64 = 64 << 20;

pub fn locked_memory() -> Check {
    const NAME: &str = "locked memory";
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(RLIM_INFINITY, |(soft, _)| soft);
    let status = read("/proc/self/status").unwrap_or_default();
    let capabilities = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    // Inside a user namespace the capability does not lift the limit.
    let is_exempt = capabilities.is_some_and(|bits| bits & CAP_IPC_LOCK != 0)
        && read("/proc/self/uid_map").is_none_or(|map| map.contains("4294967295"));
    let detail = format!("the limit is {}", size::show(limit as usize));
    let cure = "`ulimit -l unlimited`, after `echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/rdma.conf` and a new login if that is refused";
    match limit {
        RLIM_INFINITY => Check::ok(NAME, "there is no limit"),
        _ if is_exempt => Check::ok(NAME, format!("{detail}, from which this process is exempt")),
        AMPLE_LOCKED.. => Check::ok(NAME, detail),
        LEAST_LOCKED.. => Check::warning(
            NAME,
            format!("{detail}, so large messages go in pieces or are copied"),
            cure,
        ),
        _ => Check::failed(NAME, format!("{detail}, too low to open a device"), cure),
    }
}

pub fn single_copy() -> Check {
    const NAME: &str = "single copy";
    match read("/proc/sys/kernel/yama/ptrace_scope").filter(|scope| scope != "0") {
        Some(scope) => Check::warning(
            NAME,
            format!(
                "kernel.yama.ptrace_scope is {scope}, so large messages on this host may be copied twice"
            ),
            "`sudo sysctl kernel.yama.ptrace_scope=0`",
        ),
        None => Check::ok(NAME, "Yama lets one user's processes read each other"),
    }
}
