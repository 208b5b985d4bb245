//! The adapters over which a connection may spread, and the way from one of them to a peer's.

use std::net::SocketAddr;

use super::Rdma;
use super::choice::is_in_subnet;
use super::rail::Rail;
use crate::device::adapter::{Driver, LocalAddress};
use crate::device::{Port, TransportAddress};
use crate::settings::Settings;

/// What a quiet link pins at most.
const LINK_SIZE: usize = 64 << 10;

/// Where an endpoint listens, and what its side links may take.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    port: u16,
    adapters: usize,
    pub side_links: usize,
}

impl Spread {
    /// Rails get a quarter of the locked-memory limit, and their links an eighth.
    pub fn new(adapter: &Driver, listen: SocketAddr, port: u16, settings: &Settings) -> Self {
        let limit = adapter.locked_memory_limit().unwrap_or(usize::MAX);
        let adapters = adapter.nics().len().min(limit / 4 / Rail::least_pinned(settings));
        let most = (settings.max_connections / 2).max(2 * adapters).min(limit / 8 / LINK_SIZE);
        let spreads = adapters > 1 && listen.ip().is_unspecified();
        Self { port, adapters, side_links: if spreads { most } else { 0 } }
    }
}

impl Rdma {
    /// The addresses of those adapters, the best first.
    fn rail_addresses(&self) -> Vec<LocalAddress> {
        let (mut own, mut nics) = (self.adapter.addresses(), Vec::new());
        own.sort_by_key(|it| (it.ip.is_ipv6(), self.choice.rank(it)));
        own.retain(|it| {
            if !nics.contains(&it.nic) && nics.len() < self.spread.adapters {
                nics.push(it.nic);
            }
            nics.contains(&it.nic)
        });
        own
    }

    pub(super) fn list_ports(&self) -> Vec<Port> {
        let socket = |ip| SocketAddr::new(ip, self.spread.port);
        let port =
            |it: LocalAddress| Port { rail: it.nic as u8, rate: it.rate, socket: socket(it.ip) };
        self.rail_addresses().into_iter().map(port).collect()
    }

    /// From a port on the peer's subnet, or if we have none from the one that the route takes.
    pub(super) fn find_way(
        &self,
        to: SocketAddr,
        may_use: &dyn Fn(u8) -> bool,
    ) -> Option<(TransportAddress, u8)> {
        let mut own = self.rail_addresses();
        if own.iter().any(|it| it.ip == to.ip()) {
            own.retain(|it| it.ip == to.ip());
        } else if own.iter().any(|it| is_in_subnet(to.ip(), it)) {
            own.retain(|it| is_in_subnet(to.ip(), it));
        } else {
            let source = self.adapter.source_for(to.ip())?;
            own.retain(|it| it.ip == source);
        }
        let from = own.into_iter().find(|it| it.is_active && may_use(it.nic as u8))?;
        Some((TransportAddress::VerbsFrom(to, from.ip), from.nic as u8))
    }
}
