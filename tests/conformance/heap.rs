//! Counts the bytes that a test has allocated and not freed.
//!
//! Simulator tests run side by side, each wholly in one thread, so they count by thread. Tests on a
//! device run alone and have service threads, so they count the whole process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

static ALL_THREADS: AtomicBool = AtomicBool::new(false);
static IN_PROCESS: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static IN_THREAD: Cell<isize> = const { Cell::new(0) };
}

pub fn count_all_threads() {
    ALL_THREADS.store(true, Relaxed);
}

/// Only the difference between two calls means anything.
pub fn live_bytes() -> isize {
    if ALL_THREADS.load(Relaxed) { IN_PROCESS.load(Relaxed) } else { IN_THREAD.get() }
}

fn count(bytes: isize) {
    if ALL_THREADS.load(Relaxed) {
        IN_PROCESS.fetch_add(bytes, Relaxed);
    } else {
        IN_THREAD.set(IN_THREAD.get().wrapping_add(bytes));
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promise is the same one.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promise is the same one.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promise is the same one.
        unsafe { System.dealloc(pointer, layout) }
    }
}
