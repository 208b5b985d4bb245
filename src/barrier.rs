//! What the endpoint's lock needs of the system: a memory barrier whose whole cost falls on one of
//! the two threads, a thread's id, and a way to wait. `tests/loom` has its own.

use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};
use std::thread;
use std::time::Duration;

use nix::libc;

/// About so many pairs of atomic instructions cost what one [`heavy`] does.
pub(crate) const PRICE: u32 = 256;

const PRIVATE_EXPEDITED: libc::c_int = 8;
const REGISTER_PRIVATE_EXPEDITED: libc::c_int = 16;

static IS_AVAILABLE: AtomicBool = AtomicBool::new(false);

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes only numbers.
    !cfg!(miri) && unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0
}

/// The first call takes some milliseconds if the process has several threads.
pub(crate) fn prepare() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| IS_AVAILABLE.store(membarrier(REGISTER_PRIVATE_EXPEDITED), Relaxed));
}

/// Whether to start relying on [`light`].
pub(crate) fn is_available() -> bool {
    IS_AVAILABLE.load(Relaxed)
}

/// It acts as a full fence towards a thread that calls [`heavy`].
#[inline(always)]
pub(crate) fn light() {
    compiler_fence(SeqCst);
}

pub(crate) fn heavy() {
    fence(SeqCst);
    if !membarrier(PRIVATE_EXPEDITED) {
        // The program has forbidden the call since. A store reaches memory within microseconds.
        IS_AVAILABLE.store(false, Relaxed);
        thread::sleep(Duration::from_millis(20));
    }
    fence(SeqCst);
}

/// The address of the thread's control block, which no other living thread has. A thread-local
/// variable would cost a call in a shared library.
#[inline(always)]
pub(crate) fn this_thread() -> usize {
    let id: usize;
    // SAFETY: each only reads the thread pointer.
    unsafe {
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        std::arch::asm!("mov {}, fs:0", out(reg) id, options(pure, readonly, nostack, preserves_flags));
        #[cfg(all(target_arch = "aarch64", not(miri)))]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) id, options(pure, readonly, nostack, preserves_flags));
        #[cfg(any(miri, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
        {
            // Miri numbers its threads from 0.
            id = libc::pthread_self() as usize + 1;
        }
    }
    id
}

/// Gives up after a few microseconds.
pub(crate) fn spin_until(is_done: impl Fn() -> bool) -> bool {
    for _ in 0..128 {
        if is_done() {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}

/// Lets other threads run between the tries.
pub(crate) fn retry<T>(attempt: impl Fn() -> Option<T>) -> T {
    let mut yields = 0..2;
    loop {
        match attempt() {
            Some(value) => return value,
            None if yields.next().is_some() => thread::yield_now(),
            None => thread::sleep(Duration::from_micros(20)),
        }
    }
}
