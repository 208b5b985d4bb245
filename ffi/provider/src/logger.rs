//! Where the log goes. Warnings go to standard error, since an MPI shows only an error's number
//! and libfabric's log is off by default. The rest goes to that log.

use std::ffi::CStr;
use std::io::Write;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::boundary::c_text;
use crate::sys::*;

static PROVIDER: AtomicPtr<fi_provider> = AtomicPtr::new(std::ptr::null_mut());

pub fn install(provider: *mut fi_provider) {
    PROVIDER.store(provider, Relaxed);
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // SAFETY: the provider is static.
        metadata.level() <= Level::Warn
            || unsafe { fi_log_enabled(PROVIDER.load(Relaxed), FI_LOG_INFO, FI_LOG_CORE) } != 0
    }

    fn log(&self, record: &Record<'_>) {
        const FORMAT: &CStr = c"%s\n";
        if record.level() <= Level::Warn {
            let _ =
                std::io::stderr().write_all(format!("verbline: {}\n", record.args()).as_bytes());
        } else if self.enabled(record.metadata()) {
            let (place, text) = (c_text(record.target()), c_text(&record.args().to_string()));
            let line = record.line().unwrap_or(0) as i32;
            // SAFETY: the strings outlive the call, and the format takes one.
            unsafe {
                fi_log(
                    PROVIDER.load(Relaxed),
                    FI_LOG_INFO,
                    FI_LOG_CORE,
                    place.as_ptr(),
                    line,
                    FORMAT.as_ptr(),
                    text.as_ptr(),
                );
            }
        }
    }

    fn flush(&self) {}
}
