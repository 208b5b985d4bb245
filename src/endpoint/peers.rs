//! Adding, finding and removing peers.

use std::net::{SocketAddr, ToSocketAddrs};

use super::Endpoint;
use super::wait::Interest;
use crate::address::Address;
use crate::device::{Connect, Device, TransportAddress};
use crate::error::{Error, Result};
use crate::peer::{Name, Peer};
use crate::protocol::{Unreached, back_off};
use crate::route::Route;

impl Endpoint {
    /// The handle for sending to this endpoint itself.
    pub fn this(&self) -> Peer {
        self.shared.lock().core.this()
    }

    /// Returns the handle for the endpoint at `address`. Nothing connects until the first send, or
    /// until a receive that names it has waited two seconds.
    ///
    /// One name has one handle. A peer that connects to us is added by itself, and its handle
    /// arrives in [`Status::source`](crate::Status::source).
    ///
    /// Once a peer has failed or closed, operations on it fail at once, so that a lost message
    /// cannot go unnoticed. Adding it again lifts that.
    pub fn add_peer(&self, address: &Address) -> Result<Peer> {
        self.shared.lock().core.add_peer(address)
    }

    /// Asks who listens at `host` and `port`, and adds that peer.
    ///
    /// This blocks, and keeps trying for [`connect_timeout`](crate::Builder::connect_timeout), so
    /// the peer may start later.
    pub fn lookup(&self, host: &str, port: u16) -> Result<Peer> {
        let sockets = resolve(host, port)?;
        let state = self.shared.lock();
        let (started, timeout) = (state.core.device().now(), state.core.settings().connect_timeout);
        let (mut addresses, mut last) = (Vec::new(), None);
        for &socket in &sockets {
            match state.core.device().addresses(&Address::new(Name::new(0, 0), socket)) {
                Ok(found) => addresses.extend(found),
                Err(loss) => last = Some(Unreached::Lost(loss)),
            }
        }
        drop(state);
        // Of a host's several addresses, one that leads to shared memory is the best.
        addresses.sort_by_key(|address| matches!(address, TransportAddress::Verbs(_)));
        last = last.filter(|_| addresses.is_empty());
        let mut random = fastrand::Rng::with_seed(started.0);
        for round in 0.. {
            for &address in &addresses {
                let mut state = self.shared.lock();
                let left = (started + timeout).since(state.core.device().now());
                let lookup =
                    state.core.start_lookup(address, left.min(timeout / addresses.len() as u32));
                match self
                    .shared
                    .wait_for(state, Interest::Anything, |state| state.core.collect_lookup(lookup))
                {
                    Ok(name) => return self.add_peer(&Address::new(name, address.socket())),
                    Err(why) => last = Some(why.or(last)),
                }
            }
            let state = self.shared.lock();
            let left = (started + timeout).since(state.core.device().now());
            if left.is_zero() || last.as_ref().is_some_and(Unreached::is_final) {
                break;
            }
            self.shared.wait(
                state,
                Some(left.min(back_off(round, &mut random))),
                Interest::Ops(&|_| ()),
                |_| None::<()>,
            );
        }
        Err(last.expect("there is a socket to try").into_error(None, sockets[0], timeout))
    }

    /// Delivers the sends to `peer` that are under way, says goodbye, and forgets it.
    ///
    /// Its messages that have arrived whole can still be received, from any source or by the old
    /// handle. Other receives that name it fail.
    ///
    /// The result is an error if it could not be given all that was sent to it, or if its messages
    /// were dropped: removed peers together may keep a quarter of
    /// [`unexpected_budget`](crate::Builder::unexpected_budget). Either way it is removed.
    pub fn remove_peer(&self, peer: Peer) -> Result<()> {
        let mut state = self.shared.lock();
        state.core.start_removal(peer)?;
        self.shared.wait_for(state, Interest::Anything, |state| state.core.finish_removal(peer))
    }

    /// The peers that have failed or closed, each with the error that its operations give. A peer
    /// leaves this list when it is added again, removed, or connects afresh.
    pub fn failed_peers(&self) -> Vec<(Peer, Error)> {
        self.shared.lock().core.failed_peers()
    }

    /// The peer's name and where it listens.
    pub fn peer_address(&self, peer: Peer) -> Result<Address> {
        self.shared.lock().core.peer_address(peer)
    }

    /// How the peer is reached, while it is connected.
    pub fn route(&self, peer: Peer) -> Option<Route> {
        self.shared.lock().core.route(peer)
    }
}

/// At least one socket address for `host`, which may be an IPv6 address in brackets.
fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let unknown = |reason: &str| Error::UnknownHost {
        host: host.into(),
        reason: reason.trim_start_matches("failed to lookup address information: ").into(),
    };
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let sockets: Vec<SocketAddr> =
        (bare, port).to_socket_addrs().map_err(|error| unknown(&error.to_string()))?.collect();
    if sockets.is_empty() { Err(unknown("it has no address")) } else { Ok(sockets) }
}
