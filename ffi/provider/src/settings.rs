//! The provider's variables.

use std::net::SocketAddr;

use verbline::raw::INJECT_LIMIT;
use verbline::{Builder, Endpoint};

use crate::boundary::{Result, c_text};
use crate::failure::refuse;
use crate::program;
use crate::sys::*;

const INJECT_SIZE: &str = "FI_VERBLINE_INJECT_SIZE";

/// Tells libfabric of every setting, for `fi_info -e`.
pub fn declare(provider: *mut fi_provider) {
    let define = |name: &str, help: &str| {
        let (name, help) = (c_text(name), c_text(help));
        // SAFETY: libfabric copies both strings, and the format takes one.
        unsafe {
            fi_param_define(provider, name.as_ptr(), FI_PARAM_STRING, c"%s".as_ptr(), help.as_ptr())
        };
    };
    for (variable, help) in Builder::variables() {
        define(&setting(&variable), &format!("{help} Also read from {variable}."));
    }
    define(
        "inject_size",
        &format!(
            "The inject size to advertise, up to {INJECT_LIMIT}. An MPI injects what fits, and an injected message never shares a frame. Default: 0 if some peer may be reached over verbs, or else {INJECT_LIMIT}."
        ),
    );
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// The name of the setting that a `VERBLINE_*` variable stands for.
fn setting(variable: &str) -> String {
    variable.trim_start_matches("VERBLINE_").to_lowercase()
}

/// Unless it is to be found at a port, peers get an endpoint's name from its owner, and nobody else
/// need be let in.
///
/// libfabric lists each variable with `FI_` in front, so that spelling counts too, and wins.
pub fn builder(supervised: bool, place: SocketAddr) -> Result<Builder> {
    let builder =
        Endpoint::builder().listen(place).private(place.port() == 0).supervised(supervised);
    Builder::variables().iter().try_fold(builder, |builder, (name, _)| {
        match variable(&format!("FI_{name}")) {
            Some(value) => builder.set(&setting(name), &value).map_err(refuse),
            None => Ok(builder),
        }
    })
}

/// Whether the user has set `close_timeout`.
pub fn has_close_timeout() -> bool {
    variable("FI_VERBLINE_CLOSE_TIMEOUT").or_else(|| variable("VERBLINE_CLOSE_TIMEOUT")).is_some()
}

/// Over verbs, message rate comes from sends that wait to share a frame, as no injected one may.
/// libfabric has one size for all of an endpoint's peers, and asks before it knows any.
pub fn inject_size(place: SocketAddr) -> Result<usize> {
    let Some(text) = variable(INJECT_SIZE) else {
        return Ok(if may_use_verbs(place) { 0 } else { INJECT_LIMIT });
    };
    text.parse().ok().filter(|&size| size <= INJECT_LIMIT).ok_or_else(|| {
        log::warn!("{INJECT_SIZE} cannot be `{text}`: use 0 to {INJECT_LIMIT}");
        FI_EINVAL
    })
}

fn may_use_verbs(place: SocketAddr) -> bool {
    let transport = variable("FI_VERBLINE_TRANSPORT").or_else(|| variable("VERBLINE_TRANSPORT"));
    match transport.unwrap_or_default().to_lowercase().as_str() {
        "shm" => false,
        "verbs" => true,
        _ if place.ip().is_loopback() || program::is_on_one_host() => false,
        _ => std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut all| all.next().is_some()),
    }
}
