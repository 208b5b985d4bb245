//! Where an endpoint's connections leave this host: the port, the GID and the MTU that a result records.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};

use serde::{Deserialize, Serialize};
use verbline::{Endpoint, Transport};

use crate::adapters::{self, Port};

/// The field names in this file are those of the JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Egress {
    ib_port: Option<u8>,
    gid_index: Option<u16>,
    gid: Option<Ipv6Addr>,
    /// A packet's payload, as perftest shows it. sysfs tells it only for RoCE.
    mtu: Option<u32>,
    interface_mtu: Option<u32>,
}

/// One of an endpoint's addresses on an RDMA device.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    pub device: String,
    pub address: IpAddr,
    #[serde(flatten)]
    egress: Egress,
}

pub fn sources(endpoint: &Endpoint) -> Vec<Source> {
    let (own, mut found) = (endpoint.address(), Vec::new());
    if !endpoint.transports().contains(&Transport::Verbs) {
        return found;
    }
    for adapter in adapters::all() {
        for port in &adapter.ports {
            let is_own = |&ip: &IpAddr| own.sockets().iter().any(|socket| socket.ip() == ip);
            found.extend(port.addresses().into_iter().filter(is_own).map(|address| Source {
                device: adapter.name.clone(),
                address,
                egress: Egress::at(port, address),
            }));
        }
    }
    found
}

impl Egress {
    fn at(port: &Port, address: IpAddr) -> Self {
        let gid = match port.is_infiniband() || port.is_iwarp {
            true => port.gids.first(),
            false => port.routable_gids().find(|&(_, ip)| ip == address).map(|(gid, _)| gid),
        };
        Self {
            ib_port: Some(port.number),
            gid_index: gid.map(|gid| gid.index),
            gid: gid.map(|gid| gid.value),
            mtu: port.mtu().filter(|_| port.is_roce()).and_then(adapters::roce_packet),
            interface_mtu: port.mtu(),
        }
    }

    /// Empty on shared memory, and if more than one of the device's addresses could be in use.
    pub fn towards(server: SocketAddr, endpoint: &Endpoint, device: &str) -> Self {
        let mut sources = sources(endpoint);
        sources.retain(|it| it.device == device && it.address.is_ipv4() == server.is_ipv4());
        if sources.len() > 1 {
            let routed = routed_source(server);
            sources.retain(|it| Some(it.address) == routed);
        }
        sources.pop().map_or_else(Self::default, |source| source.egress)
    }
}

/// The source address that the routing table gives. Connecting a UDP socket sends nothing.
fn routed_source(to: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(to).and_then(|()| socket.local_addr()).ok().map(|local| local.ip())
}
