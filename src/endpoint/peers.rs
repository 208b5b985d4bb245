//! Adding and removing peers.

use super::Endpoint;
use super::shared::State;
use super::wait::Interest;
use crate::address::Address;
use crate::error::{Error, Result};
use crate::peer::{Name, Peer};
use crate::route::{Rail, Route};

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

    /// The handle of the peer with this name, if that has been added or has connected. Unlike
    /// [`Endpoint::add_peer`], this lifts no failure.
    pub fn find_peer(&self, name: Name) -> Option<Peer> {
        self.shared.lock().core.find_peer(name)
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

    /// [`Endpoint::remove_peer`] as a future.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the removal goes on even if it is dropped. An error then goes to the log.
    pub async fn remove_peer_async(&self, peer: Peer) -> Result<()> {
        self.shared.lock().core.start_removal(peer)?;
        let has_parted = move |state: &mut State| state.core.finish_removal(peer);
        let log = |outcome: Result<()>| {
            outcome.err().into_iter().for_each(|error| note!(Warn, "removing: {error}"))
        };
        self.shared.see_through(has_parted, log).await
    }

    /// Removes `peer` at once, with no goodbye, or cuts short a removal that is under way. It never blocks.
    ///
    /// Every operation on the peer has ended when this returns, so each request gives its buffer back.
    /// Those that were unfinished fail with [`Error::UnknownPeer`]. The peer may lack sends that were
    /// reported complete, and takes this endpoint for dead. Its own messages are kept as
    /// [`Endpoint::remove_peer`] keeps them.
    ///
    /// A peer on this host may finish the MiB of a put that it is copying. To use memory again that it
    /// could write, give it a [`Grant`](super::Grant) and drop that.
    pub fn abort_peer(&self, peer: Peer) -> Result<()> {
        self.shared.lock().core.abort_peer(peer)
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

    /// The adapters that the connection to `peer` has used, from the first on. It is empty where there is
    /// no choice: on shared memory, and for an endpoint that has one adapter.
    pub fn rails(&self, peer: Peer) -> Vec<Rail> {
        self.shared.lock().core.rails(peer)
    }
}
