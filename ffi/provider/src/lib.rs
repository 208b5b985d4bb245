//! A libfabric provider named `verbline`. `docs/c.md` says what it offers.
//!
//! From the top down: `calls` are libfabric's tables, `engine` turns an endpoint's calls into
//! Verbline's, and `objects` are what an endpoint is bound to.

#[macro_use]
mod boundary;
#[macro_use]
mod burst;
mod calls;
mod engine;
mod failure;
mod info;
mod logger;
mod objects;
mod places;
mod program;
mod registry;
mod settings;
mod sys;

use std::ptr;

use crate::sys::*;

/// libfabric keeps its own state in `context`, so this must be writable.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    // A provider is skipped if this is below what the program asks for, and programs ask for the
    // release that they were built with. Releases of one major number only add to the interface.
    fi_version: version(2, 255),
    context: fi_context { internal: [ptr::null_mut(); 4] },
    name: info::NAME.as_ptr(),
    getinfo: Some(info::getinfo),
    fabric: Some(calls::fabric::open),
    cleanup: Some(cleanup),
};

const fn number(text: &str) -> u32 {
    match u32::from_str_radix(text, 10) {
        Ok(number) => number,
        Err(_) => panic!("cargo gives a number"),
    }
}

extern "C" fn cleanup() {}

/// What libfabric calls when it has loaded the library.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut fi_provider {
    let provider = &raw mut PROVIDER;
    let start = || {
        logger::install(provider);
        settings::declare(provider);
    };
    std::panic::catch_unwind(start).map_or(ptr::null_mut(), |()| provider)
}
