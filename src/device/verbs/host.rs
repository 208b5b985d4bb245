//! What this host offers: device files, IP addresses on RDMA devices, and the locked-memory limit.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, bind, socket};

use super::cm::{Channel, Id};
use super::nic::{Nic, query_port};
use super::{numa, sys};
use crate::device::adapter::LocalAddress;
use crate::device::ip_of;
use crate::error::DeviceError;

fn attribute(device: &str, file: &str) -> Option<String> {
    fs::read_to_string(format!("/sys/class/infiniband/{device}/{file}")).ok()
}

/// Only a channel adapter or an RNIC has connected queue pairs. EFA and usNIC are neither.
fn has_connections(device: &str) -> bool {
    attribute(device, "node_type")
        .is_none_or(|kind| kind.starts_with("1:") || kind.starts_with("4:"))
}

/// In Mb/s. Only sysfs knows every speed, whatever the age of the libraries.
fn rate(device: &str, port: u8) -> Option<u32> {
    let text = attribute(device, &format!("ports/{port}/rate"))?;
    Some((text.split(' ').next()?.parse::<f32>().ok()? * 1000.0) as u32)
}

/// The libraries report every kind of trouble as "no device", so look for the real cause first.
pub(super) fn check_device_files(wanted: &str) -> Result<(), DeviceError> {
    let entries = fs::read_dir("/sys/class/infiniband_verbs").into_iter().flatten().flatten();
    let mut devices: Vec<(String, std::ffi::OsString)> = entries
        .filter_map(|entry| {
            Some((
                fs::read_to_string(entry.path().join("ibdev")).ok()?.trim().into(),
                entry.file_name(),
            ))
        })
        .collect();
    devices.sort();
    if devices.is_empty() {
        return Err(DeviceError::NoDevice);
    }
    let present = devices.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    devices.retain(|(name, _)| wanted.is_empty() || name == wanted);
    if devices.is_empty() {
        return Err(DeviceError::UnknownDevice { name: wanted.into(), present: present.into() });
    }
    let first = devices[0].0.as_str().into();
    devices.retain(|(name, _)| has_connections(name));
    if devices.is_empty() {
        return Err(DeviceError::Unsupported(first));
    }
    let denied = |file: &Path| {
        let path = Path::new("/dev/infiniband").join(file);
        let error = OpenOptions::new().read(true).write(true).open(&path).err()?;
        (error.kind() == ErrorKind::PermissionDenied)
            .then(|| DeviceError::Permission(path.to_string_lossy().into()))
    };
    // One device that opens is enough.
    let all_denied =
        devices.iter().map(|(_, file)| denied(file.as_ref())).collect::<Option<Vec<_>>>();
    all_denied
        .and_then(|errors| errors.into_iter().next())
        .or_else(|| denied("rdma_cm".as_ref()))
        .map_or(Ok(()), Err)
}

/// The IP addresses that the connection manager maps to one of `nics`, IPv4 first.
pub(super) fn addresses(channel: &Channel, nics: &[Nic]) -> Result<Vec<LocalAddress>, DeviceError> {
    let interfaces =
        getifaddrs().map_err(|errno| DeviceError::system("list the network interfaces", errno))?;
    let mut found: Vec<LocalAddress> = interfaces
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(|interface| Some((ip_of(&interface.address?)?, ip_of(&interface.netmask?)?)))
        // A link-local address means nothing on another host without its interface.
        .filter(|(ip, _)| {
            !ip.is_loopback() && !matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local())
        })
        .filter_map(|(ip, mask)| {
            let mut id = Id::new(channel).ok()?;
            id.bind(SocketAddr::new(ip, 0)).ok()?;
            let (nic, port) = (id.nic(nics)?, id.fields().port_num);
            let Nic { name, context, .. } = &nics[nic];
            let state = query_port(*context, port).ok()?.state;
            Some(LocalAddress {
                ip,
                prefix: match mask {
                    IpAddr::V4(mask) => mask.to_bits().count_ones(),
                    IpAddr::V6(mask) => mask.to_bits().count_ones(),
                },
                nic,
                is_active: state == sys::ibv_port_state::IBV_PORT_ACTIVE,
                rate: rate(name, port).unwrap_or(0),
                is_near: attribute(name, "device/local_cpulist")
                    .is_none_or(|cpus| numa::runs_on(&cpus)),
            })
        })
        .collect();
    found.sort_by_key(|address| address.ip.is_ipv6());
    if found.is_empty() { Err(DeviceError::NoAddress) } else { Ok(found) }
}

/// Asks the routing table by connecting a datagram socket, which sends nothing.
pub(super) fn source_for(to: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((to, 1)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// A seat is the name of a socket that never listens, so it comes free however its process ends.
pub(super) fn take_seat(device: &str, seat: usize) -> Result<OwnedFd, Errno> {
    let holder = socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    let name = UnixAddr::new_abstract(format!("rdma-seat/{device}/{seat}").as_bytes())?;
    bind(holder.as_raw_fd(), &name).map(|()| holder)
}

/// Whether some interface has this address. In doubt, it has.
pub(super) fn has_address(ip: IpAddr) -> bool {
    getifaddrs().map_or(true, |mut interfaces| {
        interfaces.any(|interface| interface.address.as_ref().and_then(ip_of) == Some(ip))
    })
}

pub(super) fn locked_memory_limit() -> Option<usize> {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let capabilities = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    // Inside a user namespace the capability does not lift the limit.
    let outermost =
        fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains("4294967295"));
    let exempt = outermost && capabilities.is_some_and(|bits| bits & CAP_IPC_LOCK != 0);
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (limit != RLIM_INFINITY && !exempt).then_some(limit as usize)
}
