//! Opening the program's memory to peers, and the keys by which they name it.

use std::ffi::{c_int, c_void};

use verbline::{Permission, RemoteKey};

use crate::argument::{bytes, flags, input, output, outputs, piece};
use crate::endpoint::Endpoint;
use crate::error::{Failure, VERBLINE_ERROR_TRUNCATED, VERBLINE_OK, boundary};

/// For `verbline_expose`: peers may only get.
pub const VERBLINE_READ_ONLY: u32 = 1;

/// Memory that is open to puts, gets and atomics.
pub struct Region(verbline::Region);

/// Lets any peer of a region's endpoint use the region. It belongs to no endpoint.
pub struct Key(pub(crate) RemoteKey);

/// Opens `len` bytes to every connected peer that is given their key. `options` is 0 or
/// VERBLINE_READ_ONLY, with which the memory may itself be read-only.
///
/// The memory must stay mapped until `verbline_revoke`, or until the endpoint is closed. A peer may
/// write it at any moment, so read a part only once a notice or a message has said that it is there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_expose(
    endpoint: *mut Endpoint,
    memory: *mut c_void,
    len: usize,
    options: u32,
    region: *mut *mut Region,
) -> c_int {
    // SAFETY: the header's promise, and this function's.
    boundary(|| unsafe {
        let region = output(region, "region")?.write(std::ptr::null_mut());
        let (endpoint, memory) = (input(endpoint, "endpoint")?, piece(memory, len, "memory")?);
        let permission = match flags(options, VERBLINE_READ_ONLY)? {
            0 => Permission::ReadWrite,
            _ => Permission::ReadOnly,
        };
        *region = Box::into_raw(Box::new(Region(endpoint.inner.expose_raw(memory, permission)?)));
        Ok(VERBLINE_OK)
    })
}

/// Closes a region to peers and frees it, before or after its endpoint is closed. Once this returns,
/// none of them reads or changes the memory. One that tries gets an error, so tell them first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_revoke(region: *mut Region) -> c_int {
    // SAFETY: the header's promise. The box is `verbline_expose`'s, and nobody else uses it.
    boundary(|| unsafe {
        input(region, "region")?;
        drop(Box::from_raw(region));
        Ok(VERBLINE_OK)
    })
}

/// Writes a region's key as bytes, for a peer's `verbline_unpack_key`.
///
/// `*size` is the room at `packed`, and becomes the bytes needed. If that is more, only `*size` is
/// written and the error is VERBLINE_ERROR_TRUNCATED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_pack_key(
    region: *const Region,
    packed: *mut c_void,
    size: *mut usize,
) -> c_int {
    // SAFETY: the header's promise.
    boundary(|| unsafe {
        let key = input(region, "region")?.0.key().to_bytes();
        let room = outputs(packed.cast::<u8>(), *input(size, "size")?, "packed")?.len();
        *size = key.len();
        if key.len() > room {
            let advice =
                format_args!("the key needs {} bytes and has {room}: give it more", key.len());
            return Err(Failure::new(VERBLINE_ERROR_TRUNCATED, advice));
        }
        key.as_ptr().copy_to(packed.cast(), key.len());
        Ok(VERBLINE_OK)
    })
}

/// Makes a key of what `verbline_pack_key` wrote. Zeros may follow that, as padding to a fixed size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_unpack_key(
    packed: *const c_void,
    size: usize,
    key: *mut *mut Key,
) -> c_int {
    // SAFETY: the header's promise.
    boundary(|| unsafe {
        let key = output(key, "key")?.write(std::ptr::null_mut());
        let unpacked = RemoteKey::from_bytes(bytes(packed, size, "packed")?).map_err(|_| {
            Failure::argument("`packed` is no key: pass on all that `verbline_pack_key` wrote")
        })?;
        *key = Box::into_raw(Box::new(Key(unpacked)));
        Ok(VERBLINE_OK)
    })
}

/// Frees a key. Operations that were posted with it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_free_key(key: *mut Key) -> c_int {
    // SAFETY: the header's promise. The box is `verbline_unpack_key`'s, and nobody else uses it.
    boundary(|| unsafe {
        input(key, "key")?;
        drop(Box::from_raw(key));
        Ok(VERBLINE_OK)
    })
}
