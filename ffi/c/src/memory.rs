//! Registering the program's memory ahead of its transfers.

use std::ffi::{c_int, c_void};

use crate::argument::{input, output, piece};
use crate::endpoint::Endpoint;
use crate::error::{VERBLINE_OK, boundary};

/// Memory that stays pinned for the transfers of one endpoint.
pub struct Registration {
    _inner: verbline::Registration,
}

/// Pins `len` writable bytes. Where the adapter has memory windows, a transfer to or from any part
/// of them then makes no system call. Peers get no access by this.
///
/// Until `verbline_deregister`, the memory must not be freed, unmapped, moved or discarded. If it
/// cannot be pinned and the endpoint has shared memory, it works as ordinary memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_register(
    endpoint: *mut Endpoint,
    memory: *mut c_void,
    len: usize,
    registration: *mut *mut Registration,
) -> c_int {
    // SAFETY: the header's promise, and this function's.
    boundary(|| unsafe {
        let registration = output(registration, "registration")?.write(std::ptr::null_mut());
        let (endpoint, memory) = (input(endpoint, "endpoint")?, piece(memory, len, "memory")?);
        let _inner = endpoint.inner.register_raw(memory.base, memory.len)?;
        *registration = Box::into_raw(Box::new(Registration { _inner }));
        Ok(VERBLINE_OK)
    })
}

/// Frees a registration, before or after its endpoint is closed. Transfers that are under way go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_deregister(registration: *mut Registration) -> c_int {
    // SAFETY: the header's promise. The box is `verbline_register`'s, and nobody else uses it.
    boundary(|| unsafe {
        input(registration, "registration")?;
        drop(Box::from_raw(registration));
        Ok(VERBLINE_OK)
    })
}
