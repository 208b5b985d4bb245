//! Whether registrations are cached, and if not, why.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use linux_raw_sys::{general as uapi, ioctl};
use memmap2::MmapMut;
use nix::errno::Errno;
use nix::libc;
use nix::sys::utsname::uname;

use crate::adapters::Adapter;
use crate::check::Check;

const NAME: &str = "cache";
const INSTEAD: &str = "send large messages from a pool or from registered memory";

pub fn check(adapters: &[&Adapter]) -> [Check; 2] {
    const CALL: &str = "userfaultfd";
    let fd = open();
    let call = match fd {
        Ok(_) => Check::ok(CALL, "it is allowed"),
        Err(errno) => Check::warning(
            CALL,
            format!("it is refused ({errno})"),
            "`sudo sysctl vm.unprivileged_userfaultfd=1`, or in a container allow the call in its seccomp profile",
        ),
    };
    let is_iwarp = |adapter: &&Adapter| adapter.ports.iter().all(|port| port.is_iwarp);
    let cache = match obstacle(fd.ok()) {
        _ if !adapters.is_empty() && adapters.iter().all(is_iwarp) => Check::skipped(
            NAME,
            "iWARP opens both ends of a large message, so each is registered afresh",
        ),
        Some((why, cure)) => Check::warning(
            NAME,
            format!("it is off, as {why}, so each large message registers its buffer afresh"),
            format!("{cure}, or {INSTEAD}"),
        ),
        None => Check::ok(
            NAME,
            "registrations are cached, except of files, shared memory and hugetlb pages",
        ),
    };
    [call, cache]
}

fn open() -> Result<OwnedFd, Errno> {
    // SAFETY: the call takes only flags.
    let open = |flags: i32| Errno::result(unsafe { libc::syscall(libc::SYS_userfaultfd, flags) });
    let fd = open(libc::O_CLOEXEC | uapi::UFFD_USER_MODE_ONLY as i32)
        .or_else(|_| open(libc::O_CLOEXEC))?;
    // SAFETY: the descriptor is new and ours.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// The cause, and its cure.
fn obstacle(fd: Option<OwnedFd>) -> Option<(String, String)> {
    let variable = |name: &str| std::env::var(name).ok();
    let unset = |name: &str, why: &str| (format!("{name} {why}"), format!("`unset {name}`"));
    let is_zero = |name: &&str| {
        variable(name).is_some_and(|it| it.trim().trim_end_matches(char::is_alphabetic) == "0")
    };
    if let Some(name) = ["VERBLINE_CACHE_ENTRIES", "VERBLINE_CACHE_SIZE"].into_iter().find(is_zero)
    {
        return Some(unset(name, "is 0"));
    }
    if let Some(name) =
        ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].into_iter().find(|it| variable(it).is_some())
    {
        return Some(unset(name, "is set, which this kernel may not need"));
    }
    let tunables = variable("GLIBC_TUNABLES").unwrap_or_default();
    let hugetlb = tunables.split(':').find_map(|it| it.strip_prefix("glibc.malloc.hugetlb="));
    if hugetlb.is_some_and(|mode| mode != "0" && mode != "1") {
        let cure = "set glibc.malloc.hugetlb=1 there for transparent huge pages";
        return Some(("GLIBC_TUNABLES puts the heap on hugetlb pages".into(), cure.into()));
    }
    if variable("HUGETLB_MORECORE").is_some() {
        return Some(unset("HUGETLB_MORECORE", "puts the heap on hugetlb pages"));
    }
    let Some(fd) = fd else {
        return Some(("userfaultfd is refused".into(), "allow it as above".into()));
    };
    (is_before_5_13() || !can_watch(&fd)).then(|| {
        let why = "this kernel's userfaultfd cannot watch memory for it";
        (why.into(), "run Linux 5.13 or later, and on arm64 6.10".into())
    })
}

fn is_before_5_13() -> bool {
    let Ok(names) = uname() else { return false };
    let release = names.release().to_string_lossy();
    release.split('.').take(2).map(|part| part.parse().unwrap_or(u32::MAX)).lt([5, 13])
}

/// The cache watches in write-protection mode, which not every processor's kernel has.
fn can_watch(fd: &OwnedFd) -> bool {
    const LEN: u64 = 64 << 10;
    const WRITE_PROTECTION: u64 = 2;
    let control = |request: u32, mut words: [u64; 4]| {
        // SAFETY: the kernel touches only `words`, and neither request changes what a page holds.
        unsafe { libc::ioctl(fd.as_raw_fd(), request as _, words.as_mut_ptr()) == 0 }
    };
    MmapMut::map_anon(LEN as usize).is_ok_and(|pages| {
        control(ioctl::UFFDIO_API, [uapi::UFFD_API.into(), 0, 0, 0])
            && control(
                ioctl::UFFDIO_REGISTER,
                [pages.as_ptr().addr() as u64, LEN, WRITE_PROTECTION, 0],
            )
    })
}
