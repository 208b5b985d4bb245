//! Which of the host's adapters to listen on first, and which to reach a peer through.
//!
//! A port is better if it is active, then if it is faster, then if it is near the process. Among
//! equals each endpoint starts at the adapter that the fewest others on the host have taken.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::errno::Errno;

use crate::address::{Address, Socket};
use crate::device::adapter::{Driver, LocalAddress, NicId};
use crate::device::{TransportAddress, TransportAddresses};
use crate::error::DeviceError;

/// A port that is free in one family may be taken in the other, so this many are tried.
const PORT_TRIES: usize = 32;
/// More endpoints than this on each adapter are not spread any further.
const SEATS: usize = 1024;

/// The best sorts first.
type Merit = Reverse<(bool, u32, bool)>;

fn merit(address: &LocalAddress) -> Merit {
    Reverse((address.is_active, address.rate, address.is_near))
}

pub(super) fn is_in_subnet(ip: IpAddr, own: &LocalAddress) -> bool {
    own.prefix
        <= match (ip, own.ip) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        }
}

pub(super) struct Choice {
    /// Among equal adapters this one comes first, and the others follow it in a circle.
    first: NicId,
}

impl Choice {
    pub fn new(adapter: &mut Driver) -> Self {
        let addresses = adapter.addresses();
        let best = addresses.iter().map(merit).min();
        let mut equals: Vec<NicId> =
            addresses.iter().filter(|it| Some(merit(it)) == best).map(|it| it.nic).collect();
        equals.sort_unstable();
        equals.dedup();
        let rows = if equals.len() > 1 { SEATS } else { 0 };
        let mut seats = (0..rows).flat_map(|seat| equals.iter().map(move |&nic| (nic, seat)));
        Self { first: seats.find(|&(nic, seat)| adapter.take_seat(nic, seat)).map_or(0, |it| it.0) }
    }

    pub fn rank(&self, address: &LocalAddress) -> (Merit, usize) {
        (merit(address), address.nic.wrapping_sub(self.first))
    }

    /// Listens, and returns where peers should try, best first. `[::]` stands for both families.
    pub fn listen(&self, adapter: &mut Driver, on: SocketAddr) -> Result<Vec<Socket>, DeviceError> {
        let (port, has_ipv6) = match on.ip() {
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => listen_in_both_families(adapter, on.port())?,
            _ => (adapter.listen(on)?, false),
        };
        if !on.ip().is_unspecified() {
            return Ok(vec![Socket { address: SocketAddr::new(on.ip(), port), is_slow: false }]);
        }
        let mut own = adapter.addresses();
        own.retain(|it| has_ipv6 || it.ip.is_ipv4());
        if own.iter().any(|it| it.is_active) {
            own.retain(|it| it.is_active);
        }
        // An address has room for few sockets, so each adapter gets one before any gets its IPv6.
        let with_ipv4: Vec<_> = own.iter().filter(|it| it.ip.is_ipv4()).map(|it| it.nic).collect();
        own.sort_by_key(|it| (it.ip.is_ipv6() && with_ipv4.contains(&it.nic), self.rank(it)));
        let fastest = own.iter().map(|it| it.rate).max();
        let socket = |it: &LocalAddress| Socket {
            address: SocketAddr::new(it.ip, port),
            is_slow: Some(it.rate) < fastest,
        };
        Ok(own.iter().map(socket).collect())
    }

    /// The ways to a peer, in the order to try them.
    pub fn ways(&self, adapter: &Driver, to: &Address) -> TransportAddresses {
        let own = adapter.addresses();
        // An endpoint that has only shared memory gives a loopback address.
        let listens = |it: &Socket| to.local().is_none() || !it.address.ip().is_loopback();
        let way = |Socket { address, is_slow }| {
            let itself = own.iter().find(|it| it.ip == address.ip());
            let beside = || own.iter().filter(|it| is_in_subnet(address.ip(), it));
            let nearest = itself.or_else(|| beside().min_by_key(|it| self.rank(it)));
            // The route takes one port of a subnet for everybody, even if it is down.
            let way = match nearest.filter(|_| itself.is_none() && beside().count() > 1) {
                Some(from) => TransportAddress::VerbsFrom(address, from.ip),
                None => TransportAddress::Verbs(address),
            };
            let port = nearest.or_else(|| {
                let source = adapter.source_for(address.ip())?;
                own.iter().find(|it| it.ip == source)
            });
            let is_dead = port.is_some_and(|it| !it.is_active);
            ((is_dead, port.is_none(), is_slow, port.map(|it| self.rank(it))), way)
        };
        let mut ways: Vec<_> = to.rated_sockets().filter(listens).map(way).collect();
        ways.sort_by_key(|&(order, _)| order);
        // Ports of one subnet need not all reach the peer, so the route's own choice comes last.
        let routed = ways.iter().find_map(|&(_, way)| match way {
            TransportAddress::VerbsFrom(address, _) => Some(TransportAddress::Verbs(address)),
            _ => None,
        });
        ways.into_iter().map(|(_, way)| way).chain(routed).collect()
    }
}

/// On iWARP a listener takes one family only. Returns the port, and whether IPv6 has it too.
fn listen_in_both_families(adapter: &mut Driver, wanted: u16) -> Result<(u16, bool), DeviceError> {
    let mut tries = if wanted == 0 { PORT_TRIES } else { 1 };
    loop {
        let outcome = adapter.listen((Ipv4Addr::UNSPECIFIED, wanted).into()).and_then(|port| {
            match adapter.listen((Ipv6Addr::UNSPECIFIED, port).into()) {
                Err(DeviceError::System { errno, .. }) if errno == Errno::EAFNOSUPPORT as i32 => {
                    Ok((port, false))
                }
                outcome => outcome.map(|_| (port, true)),
            }
        });
        tries -= 1;
        match outcome {
            Err(DeviceError::PortInUse(_)) if tries > 0 => adapter.stop_listening(),
            outcome => return outcome,
        }
    }
}
