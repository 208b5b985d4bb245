//! The private items that the kit builds on, under the names of their modules.

pub use crate::endpoint::{Scheduler, Service, open_simulated};
pub use crate::job::internals as job;
pub use crate::memory::{Layout, Loan, SharedMemory, Span};
pub use crate::operations::{OpId, Reports};
pub use crate::settings::internals as settings;
pub use crate::time::Time;
use crate::{Address, DeviceError, Envelope, RemoteKey};

pub mod device {
    pub use crate::device::{
        Busy, Capabilities, Connect, Device, Event, ExposureId, ExposureLimits, FIRST_RECEIVES,
        FRAME_SIZE, Frame, Frames, LOCAL_FRAME_SIZE, Lane, LinkId, Loss, PACKET, PrivateData,
        Remains, Remote, RemoteMemory, TransportAddress, TransportAddresses, adapter,
        shm_internals as shm,
    };
}

pub mod protocol {
    pub use crate::protocol::{Action, Core, inspection, proof, wire};
}

/// The error of an adapter's call that failed.
pub fn system_error(action: &'static str, errno: nix::errno::Errno) -> DeviceError {
    DeviceError::system(action, errno)
}

/// The error for a `device` setting that names none of those present.
pub fn unknown_device(name: &str, present: Box<str>) -> DeviceError {
    DeviceError::UnknownDevice { name: name.into(), present }
}

/// The key of no region.
pub fn no_key() -> RemoteKey {
    RemoteKey::none()
}

/// A key for `len` bytes at `address`, with an rkey for each of these rails.
pub fn key_to(address: u64, len: usize, rails: &[(u8, u32)]) -> RemoteKey {
    RemoteKey { address, len, rails: rails.into(), ..RemoteKey::none() }
}

/// Where a key's region starts.
pub fn start_of(key: &RemoteKey) -> u64 {
    key.address
}

/// The address without the IPv6 scopes of its sockets, and without its secret.
pub fn unscoped(address: &Address) -> Address {
    let mut sockets: Vec<_> = address.rated_sockets().collect();
    sockets.iter_mut().for_each(|it| it.address = (it.address.ip(), it.address.port()).into());
    let unscoped = Address::with_sockets(address.name(), sockets).expect("it has sockets");
    unscoped.with_local(address.local())
}

/// The tag that an envelope carries.
pub fn tag_of(envelope: &Envelope) -> u64 {
    envelope.label.tag
}
