//! Holds the clock and the service threads still, so that a count does not depend on time.
//!
//! The linker prefers this program's `clock_gettime` and `ppoll` to the C library's, so the library
//! under test is the one that users get.

use std::ffi::{c_int, c_long};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use libc::{clockid_t, nfds_t, pollfd, sigset_t, timespec};

const SECOND: i64 = 1_000_000_000;
/// The size of the kernel's signal set.
const SIGNAL_SET: c_long = 8;

/// What the clock shows in nanoseconds, or 0 while it runs.
static STOPPED_AT: AtomicI64 = AtomicI64::new(0);
/// Reads of the stopped clock.
static READS: AtomicU64 = AtomicU64::new(0);
static GATE: Mutex<Gate> = Mutex::new(Gate { shut: false, behind: 0 });
static CHANGED: Condvar = Condvar::new();

/// A service thread is behind the gate from the start of its sleep until it is let out.
struct Gate {
    shut: bool,
    behind: usize,
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, into: *mut timespec) -> c_int {
    let now = STOPPED_AT.load(Relaxed);
    // SAFETY: the caller passes what the C library's function takes.
    unsafe {
        if now == 0 {
            return libc::syscall(libc::SYS_clock_gettime, clock, into) as c_int;
        }
        *into = timespec { tv_sec: now / SECOND, tv_nsec: now % SECOND };
    }
    READS.fetch_add(1, Relaxed);
    0
}

pub fn clock_reads() -> u64 {
    READS.load(Relaxed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ppoll(
    fds: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    signals: *const sigset_t,
) -> c_int {
    GATE.lock().unwrap().behind += 1;
    // SAFETY: the caller passes what the C library's function takes. The kernel writes to the
    // timeout, so it gets a copy.
    let ready = unsafe {
        let mut timeout = timeout.as_ref().copied();
        let timeout = timeout.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut);
        libc::syscall(libc::SYS_ppoll, fds, count, timeout, signals, SIGNAL_SET)
    };
    CHANGED.wait_while(GATE.lock().unwrap(), |gate| gate.shut).unwrap().behind -= 1;
    ready as c_int
}

/// While this lives, no service thread runs, and only [`Still::pass`] moves the clock.
pub struct Still(());

impl Still {
    pub fn new(service_threads: usize) -> Self {
        GATE.lock().unwrap().shut = true;
        let start = Instant::now();
        while GATE.lock().unwrap().behind < service_threads {
            assert!(start.elapsed().as_secs() < 60, "a service thread does not sleep in ppoll");
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `now` is writable.
        unsafe { clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
        // Subtracting two times takes another branch when the nanoseconds borrow. From the middle
        // of a second that would depend on when the endpoint was opened, and from its end it cannot.
        STOPPED_AT.store((now.tv_sec + 1) * SECOND - 1, Relaxed);
        Self(())
    }

    /// Moves the clock on by a second, after which no frame counts as in flight.
    pub fn pass(&self) {
        STOPPED_AT.fetch_add(SECOND, Relaxed);
    }
}
