//! Forbidding, counting and holding up this process's own system calls.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::{OnceLock, mpsc};
use std::thread;

use nix::libc::{self, c_long, c_ulong, sock_filter};
use nix::poll::{PollFd, PollFlags, poll};

const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;

/// A jump goes on to the next step, or skips `otherwise` steps.
fn step(code: u32, k: u32, otherwise: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: otherwise, k }
}

fn install(steps: &mut [sock_filter], flags: c_ulong) -> c_long {
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the kernel only reads the program.
    let result = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
    assert!(result >= 0, "seccomp: {}", std::io::Error::last_os_error());
    result
}

/// Makes `call` fail with `EPERM` in every thread, as container runtimes do.
pub fn forbid(call: c_long) {
    let mut steps = [
        step(LOAD, 0, 0),
        step(EQUAL, call as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    assert_eq!(install(&mut steps, libc::SECCOMP_FILTER_FLAG_TSYNC), 0);
}

/// Kills the process if it opens a file with `O_CREAT`, as `shm_open` and `mkstemp` do.
pub fn forbid_creating_files() {
    let flags = std::mem::offset_of!(libc::seccomp_data, args) + 2 * 8;
    let mut steps = [
        step(LOAD, 0, 0),
        step(EQUAL, libc::SYS_openat as u32, 3),
        step(LOAD, flags as u32, 0),
        step(libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K, libc::O_CREAT as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    assert_eq!(install(&mut steps, libc::SECCOMP_FILTER_FLAG_TSYNC), 0);
}

/// Runs `work` in a thread, and returns how often it made each system call.
pub fn count_calls(work: impl FnOnce() + Send) -> BTreeMap<c_long, u64> {
    let listener = OnceLock::new();
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let mut steps = [step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0)];
            let fd = install(&mut steps, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
            // SAFETY: the descriptor is new and ours.
            listener.get_or_init(|| unsafe { OwnedFd::from_raw_fd(fd as i32) });
            // These two calls mark the start and the end.
            nix::unistd::getppid();
            work();
            nix::unistd::getppid();
        });
        // To wake this thread would take a system call, which only this thread can let through.
        while listener.get().is_none() {
            assert!(!worker.is_finished());
            thread::yield_now();
        }
        let calls: Vec<_> = std::iter::from_fn(|| next_call(listener.get()?, || ())).collect();
        let mut counts = BTreeMap::new();
        for &call in calls.split(|&call| call == libc::SYS_getppid).nth(1).unwrap() {
            *counts.entry(call).or_default() += 1;
        }
        counts
    })
}

/// Runs `work` in a thread, and holds its first `call` at the kernel's door while `meanwhile` runs.
/// It panics if there is no such call.
pub fn interrupt<T: Send>(
    call: c_long,
    work: impl FnOnce() -> T + Send,
    meanwhile: impl FnOnce(),
) -> T {
    let (tell, told) = mpsc::channel();
    thread::scope(|scope| {
        let worker = scope.spawn(move || {
            let mut steps = [
                step(LOAD, 0, 0),
                step(EQUAL, call as u32, 1),
                step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
                step(EQUAL, libc::SYS_exit as u32, 1),
                step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
                step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
            ];
            let fd = install(&mut steps, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
            // SAFETY: the descriptor is new and ours.
            tell.send(unsafe { OwnedFd::from_raw_fd(fd as i32) }).unwrap();
            work()
        });
        let listener = told.recv().unwrap();
        assert_eq!(next_call(&listener, meanwhile), Some(call), "the call was never made");
        while next_call(&listener, || ()).is_some() {}
        worker.join().unwrap()
    })
}

/// Lets the watched thread's next call through, once `first` has run. Returns `None` after its last.
fn next_call(listener: &OwnedFd, first: impl FnOnce()) -> Option<c_long> {
    poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], None::<u16>).unwrap();
    // SAFETY: both structures are plain numbers, and each request takes the one that it is given.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        assert_eq!(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call), 0);
        first();
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        assert_eq!(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer), 0);
        Some(call.data.nr.into()).filter(|&number| number != libc::SYS_exit)
    }
}
