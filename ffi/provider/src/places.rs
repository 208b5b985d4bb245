//! Addresses that give a host and a port, where an endpoint's own name says who it is too.
//!
//! Such a *place* is encoded like a name, and has a `Name` that no endpoint of the provider has.

use std::ffi::{CStr, c_char, c_void};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use verbline::{Address, Name};

use crate::boundary::{Result, list};
use crate::program;
use crate::sys::*;

/// Every endpoint name is this long, which is the most that the MPIs have room for.
pub const NAME_SIZE: usize = 64;
pub type RawName = [u8; NAME_SIZE];

/// Every address, and any free port.
pub const ANYWHERE: SocketAddr = SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0);

pub fn encode(address: &Address) -> RawName {
    let (bytes, mut name) = (address.to_bytes_within(NAME_SIZE), [0; NAME_SIZE]);
    name[..bytes.len()].copy_from_slice(&bytes);
    name
}

pub fn address_of(place: SocketAddr) -> Address {
    Address::new(Name::new(0, 0), place)
}

pub fn place_of(address: &Address) -> Option<SocketAddr> {
    (address.name() == Name::new(0, 0)).then(|| address.sockets()[0])
}

/// Where an `fi_info` asks to listen. `None` if its source is no place, or one that would let
/// strangers reach an MPI's rank.
///
/// # Safety
/// The source is null, or as long as `info` says.
pub unsafe fn source(info: &fi_info) -> Option<SocketAddr> {
    if info.src_addr.is_null() {
        return Some(ANYWHERE);
    }
    // SAFETY: the caller's promise.
    let bytes = unsafe { list(info.src_addr.cast::<u8>(), info.src_addrlen) }.ok()?;
    place_of(&Address::from_bytes(bytes).ok()?).filter(|&place| may_listen(place))
}

pub fn may_listen(place: SocketAddr) -> bool {
    place.port() == 0 || !program::is_mpi()
}

/// With `FI_SOURCE` no host means every address, and otherwise this host. IPv4 is preferred, so
/// that both ends take the same of a host's addresses.
///
/// # Safety
/// Each pointer is null or a C string.
pub unsafe fn resolve(host: *const c_char, port: *const c_char, flags: u64) -> Result<SocketAddr> {
    // SAFETY: the caller's promise.
    let text = |at: *const c_char| (!at.is_null()).then(|| unsafe { CStr::from_ptr(at) });
    let [host, port] = [host, port].map(|at| text(at).map(CStr::to_string_lossy));
    let is_source = flags & FI_SOURCE != 0;
    let number = port.as_ref().map_or(Some(0), |port| port.parse::<u16>().ok());
    let Some(number) = number.filter(|&number| number > 0 || is_source) else {
        log::warn!("`{}` is not a port: give a number up to 65535", port.unwrap_or_default());
        return Err(FI_EINVAL);
    };
    let ip = match &host {
        None if is_source => Some(ANYWHERE.ip()),
        None => Some(Ipv4Addr::LOCALHOST.into()),
        Some(host) if flags & FI_NUMERICHOST != 0 => host.parse().ok(),
        Some(host) => {
            let found = (&**host, number).to_socket_addrs().into_iter().flatten();
            found.map(|socket| socket.ip()).min_by_key(IpAddr::is_ipv6)
        }
    };
    ip.map(|ip| SocketAddr::new(ip, number)).ok_or_else(|| {
        log::warn!(
            "`{}` is not a known host: check it, or give its address",
            host.unwrap_or_default()
        );
        FI_EADDRNOTAVAIL
    })
}

/// A copy for `fi_freeinfo` to free, and its length.
pub fn give(name: &RawName) -> (*mut c_void, usize) {
    // SAFETY: the memory is new, and long enough.
    unsafe {
        let copy = libc::malloc(NAME_SIZE).cast::<RawName>();
        if copy.is_null() {
            return (copy.cast(), 0);
        }
        copy.write(*name);
        (copy.cast(), NAME_SIZE)
    }
}
