//! Log lines that are made under an endpoint's lock, and written once it is released.
//!
//! The logger is the program's code. It may wait for a lock whose holder waits for the endpoint.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use log::Level;

use crate::sync::hold;

static NOTES: Mutex<Vec<(Level, &str, String)>> = Mutex::new(Vec::new());
/// Only a hint to other threads: the one that makes a note sees its own store.
static ANY: AtomicBool = AtomicBool::new(false);

/// Takes the name of a [`Level`], and then what `format!` does.
macro_rules! note {
    ($level:ident, $($text:tt)+) => {
        $crate::notes::keep(log::Level::$level, module_path!(), format_args!($($text)+))
    };
}

#[cold]
pub(crate) fn keep(level: Level, target: &'static str, text: std::fmt::Arguments<'_>) {
    if level <= log::max_level() {
        let mut notes = hold(&NOTES);
        notes.push((level, target, text.to_string()));
        ANY.store(true, Relaxed);
    }
}

#[inline(always)]
pub(crate) fn any() -> bool {
    ANY.load(Relaxed)
}

/// Call this with no endpoint locked.
#[cold]
pub(crate) fn flush() {
    let mut notes = hold(&NOTES);
    ANY.store(false, Relaxed);
    let taken = std::mem::take(&mut *notes);
    drop(notes);
    for (level, target, text) in taken {
        log::log!(target: target, level, "{text}");
    }
}
