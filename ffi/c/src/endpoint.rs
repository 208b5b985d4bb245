//! Opening and closing an endpoint, its settings and its counters.

use std::ffi::{c_char, c_int};

use verbline::{Builder, Name};

use crate::active::forbid_in_handler;
use crate::argument::{input, output, text};
use crate::error::{Failure, Outcome, VERBLINE_ERROR_SETTING, VERBLINE_OK, boundary};

/// One process's door to the fabric. It listens from the start, and connects when it has to.
pub struct Endpoint {
    pub(crate) inner: verbline::Endpoint,
    pub(crate) this: verbline::Peer,
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn verbline_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Opens an endpoint. `settings` is null, or a list such as {"eager_limit=64k", NULL}.
///
/// Each VERBLINE_* variable is a setting, in lower case and without the prefix. There are also
/// "port=PORT", "listen=IP:PORT" and "name=GROUP/RANK", with the group in hexadecimal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_open(
    settings: *const *const c_char,
    endpoint: *mut *mut Endpoint,
) -> c_int {
    // SAFETY: the header's promise, and the list is read no further than its null.
    boundary(|| unsafe {
        let endpoint = output(endpoint, "endpoint")?.write(std::ptr::null_mut());
        let mut builder = verbline::Endpoint::builder();
        let mut next = settings;
        while !next.is_null() && !input(next, "settings")?.is_null() {
            builder = apply(builder, text(*next, "settings")?)?;
            next = next.add(1);
        }
        let inner = builder.open()?;
        *endpoint = Box::into_raw(Box::new(Endpoint { this: inner.this(), inner }));
        Ok(VERBLINE_OK)
    })
}

fn apply(builder: Builder, setting: &str) -> Outcome<Builder> {
    let refuse = |expected| {
        Failure::new(
            VERBLINE_ERROR_SETTING,
            format_args!("a setting cannot be `{setting}`: use {expected}"),
        )
    };
    let (name, value) = setting.split_once('=').ok_or_else(|| refuse("NAME=VALUE"))?;
    Ok(match name {
        "port" => builder.port(value.parse().map_err(|_| refuse("a port from 0 to 65535"))?),
        "listen" => builder.listen(value.parse().map_err(|_| refuse("listen=IP:PORT"))?),
        "name" => builder.name(
            parse_name(value)
                .ok_or_else(|| refuse("name=GROUP/RANK, with the group in hexadecimal"))?,
        ),
        _ => builder.set(name, value)?,
    })
}

fn parse_name(text: &str) -> Option<Name> {
    let (group, rank) = text.split_once('/')?;
    Some(Name::new(u64::from_str_radix(group, 16).ok()?, rank.parse().ok()?))
}

/// Delivers the sends that are under way, says goodbye to every peer, and frees the endpoint. No
/// other thread may be using it. Operations that are left give no completion, and free their memory
/// for other use.
///
/// VERBLINE_ERROR_PEER means that some peer could not be given all that was sent to it. The
/// endpoint is freed after any error but VERBLINE_ERROR_ARGUMENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_close(endpoint: *mut Endpoint) -> c_int {
    boundary(|| {
        forbid_in_handler()?;
        // SAFETY: the header's promise. The box is `verbline_open`'s, and nobody else uses it.
        let Endpoint { inner, .. } = *unsafe {
            input(endpoint, "endpoint")?;
            Box::from_raw(endpoint)
        };
        inner.close()?;
        Ok(VERBLINE_OK)
    })
}

/// Reads the counter with this name, such as "messages_sent". VERBLINE_STATS=1 prints them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_counter(
    endpoint: *mut Endpoint,
    name: *const c_char,
    value: *mut u64,
) -> c_int {
    boundary(|| {
        // SAFETY: the header's promise.
        let (endpoint, name, value) =
            unsafe { (input(endpoint, "endpoint")?, text(name, "name")?, output(value, "value")?) };
        let found = endpoint.inner.counters().iter().find(|(known, _)| *known == name);
        let (_, count) = found.ok_or_else(|| {
            Failure::argument(format_args!(
                "no counter is named `{name}`: VERBLINE_STATS=1 lists them"
            ))
        })?;
        value.write(count);
        Ok(VERBLINE_OK)
    })
}
