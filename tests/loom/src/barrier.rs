//! What the lock needs of the system. The two halves of the barrier are fences, which is what the
//! kernel makes of them once the heavy one is called.

use loom::sync::atomic::{Ordering, fence};

/// A thread is favoured from its second turn in a row.
pub const PRICE: u32 = 1;

loom::thread_local! {
    static PLACE: Box<u8> = Box::new(0);
}

pub fn prepare() {}

pub fn is_available() -> bool {
    true
}

pub fn light() {
    fence(Ordering::SeqCst);
}

pub use light as heavy;

/// A thread may get the id of one that has ended, as in the library.
pub fn this_thread() -> usize {
    PLACE.with(|place| std::ptr::from_ref(&**place).addr())
}

pub fn spin_until(is_done: impl Fn() -> bool) -> bool {
    is_done()
}

pub fn retry<T>(attempt: impl Fn() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}
