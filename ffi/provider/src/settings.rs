//! The provider's variables, and where its log goes.

use std::ffi::{CStr, CString};
use std::io::Write;

use log::{Level, LevelFilter, Log, Metadata, Record};
use verbline::raw::INJECT_LIMIT;
use verbline::{Builder, Endpoint};

use crate::boundary::Result;
use crate::failure::refuse;
use crate::provider;
use crate::sys::*;

const INJECT_SIZE: &str = "FI_VERBLINE_INJECT_SIZE";

/// Tells libfabric of every setting, for `fi_info -e`.
pub fn declare() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
    for (variable, help) in Builder::variables() {
        define(&setting(&variable), &format!("{help} Also read from {variable}."));
    }
    define(
        "inject_size",
        &format!(
            "The inject size to advertise, up to {INJECT_LIMIT}. An MPI injects what fits, and an injected message never shares a frame. Default: 0 if verbs may be used, or else {INJECT_LIMIT}."
        ),
    );
}

fn define(name: &str, help: &str) {
    let (name, help) = (c_text(name), c_text(help));
    // SAFETY: libfabric copies both strings, and the format takes one.
    unsafe {
        fi_param_define(provider(), name.as_ptr(), FI_PARAM_STRING, c"%s".as_ptr(), help.as_ptr())
    };
}

fn c_text(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// The name of the setting that a `VERBLINE_*` variable stands for.
fn setting(variable: &str) -> String {
    variable.trim_start_matches("VERBLINE_").to_lowercase()
}

/// libfabric lists each variable with `FI_` in front, so that spelling counts too, and wins.
pub fn builder() -> Result<Builder> {
    Builder::variables().iter().try_fold(Endpoint::builder(), |builder, (name, _)| {
        match variable(&format!("FI_{name}")) {
            Some(value) => builder.set(&setting(name), &value).map_err(refuse),
            None => Ok(builder),
        }
    })
}

/// Over verbs, message rate comes from sends that wait to share a frame, as no injected one may.
pub fn inject_size() -> Result<usize> {
    let Some(text) = variable(INJECT_SIZE) else {
        return Ok(if may_use_verbs() { 0 } else { INJECT_LIMIT });
    };
    text.parse().ok().filter(|&size| size <= INJECT_LIMIT).ok_or_else(|| {
        log::warn!("{INJECT_SIZE} cannot be `{text}`: use 0 to {INJECT_LIMIT}");
        FI_EINVAL
    })
}

fn may_use_verbs() -> bool {
    let transport = variable("FI_VERBLINE_TRANSPORT").or_else(|| variable("VERBLINE_TRANSPORT"));
    !transport.is_some_and(|transport| transport.eq_ignore_ascii_case("shm"))
        && std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut all| all.next().is_some())
}

/// Warnings go to standard error, since an MPI shows only an error's number and libfabric's log
/// is off by default. The rest goes to that log.
struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // SAFETY: the provider is static.
        metadata.level() <= Level::Warn
            || unsafe { fi_log_enabled(provider(), FI_LOG_INFO, FI_LOG_CORE) } != 0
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
                    provider(),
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
