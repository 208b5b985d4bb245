//! What the kernel says of this host's RDMA devices, in sysfs. Reading it needs no permission.

use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::ifaddrs::getifaddrs;
use serde::Serialize;

use crate::output::list;
use crate::sysfs::{entries, read};

#[derive(Serialize)]
pub struct Adapter {
    pub name: String,
    pub driver: Option<String>,
    /// The PCI vendor and device, such as `0x15b3:0x1017`.
    pub model: Option<String>,
    pub firmware: Option<String>,
    pub ports: Vec<Port>,
    /// EFA and usNIC have no connected queue pairs.
    pub has_connections: bool,
}

#[derive(Serialize)]
pub struct Port {
    pub number: u8,
    /// `ACTIVE`, `DOWN`, `INIT` or `ARMED`.
    pub state: String,
    /// `Ethernet` or `InfiniBand`.
    pub link_layer: String,
    pub rate: Option<String>,
    /// Its network interface comes first, then any VLANs on that.
    pub interfaces: Vec<String>,
    pub gids: Vec<Gid>,
    pub is_iwarp: bool,
}

#[derive(Serialize)]
pub struct Gid {
    pub index: u16,
    pub value: Ipv6Addr,
    /// `RoCE v2` or `IB/RoCE v1`.
    pub kind: String,
}

pub fn all() -> Vec<Adapter> {
    let adapter = |(name, path): (String, PathBuf)| Adapter {
        name,
        driver: fs::read_link(path.join("device/driver"))
            .ok()
            .and_then(|driver| Some(driver.file_name()?.to_str()?.into())),
        model: read(path.join("device/vendor"))
            .zip(read(path.join("device/device")))
            .map(|(vendor, device)| format!("{vendor}:{device}")),
        firmware: read(path.join("fw_ver")),
        has_connections: read(path.join("node_type"))
            .is_none_or(|kind| kind.starts_with("1:") || kind.starts_with("4:")),
        ports: entries(path.join("ports"))
            .into_iter()
            .map(|port| Port::read(&path, port))
            .collect(),
    };
    entries("/sys/class/infiniband").into_iter().map(adapter).collect()
}

impl Port {
    fn read(adapter: &Path, (number, path): (u8, PathBuf)) -> Self {
        let is_iwarp = read(adapter.join("node_type")).is_some_and(|kind| kind.starts_with("4:"));
        let attribute =
            |name: &str, index: u16| read(path.join(format!("gid_attrs/{name}/{index}")));
        let gid = |(index, file): (u16, PathBuf)| {
            let value: Ipv6Addr = read(file)?.parse().ok()?;
            // An empty entry is all zeros, or on InfiniBand a bare prefix. iWARP's is a MAC address.
            let is_used = value.segments()[4..] != [0; 4] || is_iwarp && !value.is_unspecified();
            is_used.then(|| Gid {
                index,
                value,
                kind: attribute("types", index).unwrap_or_default(),
            })
        };
        let gids: Vec<_> = entries(path.join("gids")).into_iter().filter_map(gid).collect();
        let is_ours = |(_, interface): &(String, PathBuf)| {
            read(interface.join("dev_port")) == Some(number.saturating_sub(1).to_string())
        };
        let own =
            entries(adapter.join("device/net")).into_iter().filter(is_ours).map(|(name, _)| name);
        let mut interfaces = Vec::new();
        let of_gids = gids.iter().filter_map(|gid| attribute("ndevs", gid.index));
        // Older kernels name no interface for that GID.
        let has_mac = |(name, interface): (String, PathBuf)| {
            let octets = gids.first().filter(|_| is_iwarp)?.value.octets();
            let mac = Vec::from_iter(octets[..6].iter().map(|octet| format!("{octet:02x}")));
            (read(interface.join("address"))? == mac.join(":")).then_some(name)
        };
        let by_mac = entries("/sys/class/net").into_iter().filter_map(has_mac);
        for name in of_gids.chain(read(adapter.join("parent"))).chain(own).chain(by_mac) {
            if !interfaces.contains(&name) {
                interfaces.push(name);
            }
        }
        let state = read(path.join("state")).unwrap_or_default();
        Self {
            number,
            state: state.rsplit(' ').next().unwrap_or_default().into(),
            link_layer: read(path.join("link_layer")).unwrap_or_default(),
            rate: read(path.join("rate")),
            interfaces,
            gids,
            is_iwarp,
        }
    }

    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    pub fn is_infiniband(&self) -> bool {
        self.link_layer == "InfiniBand"
    }

    /// Its interfaces' IP addresses that mean something on another host, IPv4 first.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let ours = getifaddrs().into_iter().flatten();
        let ours = ours.filter(|interface| self.interfaces.contains(&interface.interface_name));
        let mut found: Vec<IpAddr> = ours
            .filter_map(|interface| {
                let address = interface.address?;
                let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
                let v6 = address.as_sockaddr_in6().map(|v6| v6.ip());
                v4.or(v6.filter(|ip| !ip.is_unicast_link_local()).map(Into::into))
            })
            .collect();
        found.sort_by_key(IpAddr::is_ipv6);
        found
    }

    /// The GIDs by which the connection manager can route, which is by IP address.
    pub fn routable_gids(&self) -> impl Iterator<Item = (&Gid, IpAddr)> {
        let has_v2 = self.gids.iter().any(|gid| gid.kind == "RoCE v2");
        let usable = move |gid: &&Gid| {
            !self.is_iwarp
                && !gid.value.is_unicast_link_local()
                && (gid.kind == "RoCE v2" || !has_v2)
        };
        self.gids.iter().filter(usable).map(|gid| (gid, gid.value.to_canonical()))
    }

    pub fn list_routable_gids(&self) -> String {
        list(self.routable_gids().map(|(gid, ip)| format!("{} ({ip})", gid.index)))
    }

    pub fn mtu(&self) -> Option<u32> {
        read(format!("/sys/class/net/{}/mtu", self.interfaces.first()?))?.parse().ok()
    }

    pub fn is_roce(&self) -> bool {
        self.gids.iter().any(|gid| gid.kind == "RoCE v2")
    }
}

/// The largest RoCE packet that fits an interface of this MTU.
pub fn roce_packet(interface_mtu: u32) -> Option<u32> {
    /// What RoCE's headers take of an Ethernet frame, as the kernel reckons it.
    const HEADERS: u32 = 96;
    [4096, 2048, 1024, 512, 256].into_iter().find(|packet| packet + HEADERS <= interface_mtu)
}

/// The device and the IP address that stand for a port and a GID index. As in perftest, the device
/// is the first unless one is named, and so is the port.
pub fn source(
    device: Option<&str>,
    port: Option<u8>,
    gid: Option<u16>,
) -> Result<(String, IpAddr)> {
    let adapters = all();
    ensure!(!adapters.is_empty(), "no RDMA device found for -i or -x: see `verbline doctor`");
    let Some(Adapter { name, ports, .. }) =
        adapters.iter().find(|adapter| device.is_none_or(|name| name == adapter.name))
    else {
        let names = list(adapters.iter().map(|adapter| &adapter.name));
        bail!("no RDMA device is named `{}`: use one of {names}", device.unwrap_or_default());
    };
    let number = port.unwrap_or(1);
    let port = ports.iter().find(|port| port.number == number).with_context(|| {
        let numbers = list(ports.iter().map(|port| port.number));
        format!("{name} has no port {number}: give -i one of {numbers}")
    })?;
    let place = format!("port {number} of {name}");
    ensure!(port.is_active(), "{place} is {}: see `verbline doctor`", port.state);
    let Some(&first) = port.addresses().first() else {
        bail!("{place} has no IP address: see `verbline doctor`");
    };
    let address = match gid {
        None => first,
        Some(0) if port.is_infiniband() || port.is_iwarp => first,
        Some(_) if port.is_infiniband() || port.is_iwarp => {
            let kind = if port.is_iwarp { "iWARP" } else { "InfiniBand" };
            bail!("{place} is {kind}, which uses GID 0: drop -x")
        }
        Some(index) => {
            let found = port.routable_gids().find(|(gid, _)| gid.index == index);
            found.map(|(_, address)| address).with_context(|| {
                format!(
                    "GID {index} of {place} is empty, link-local or RoCE v1: give -x one of {}",
                    port.list_routable_gids()
                )
            })?
        }
    };
    Ok((name.clone(), address))
}
