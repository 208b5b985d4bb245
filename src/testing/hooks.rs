//! Ways to make an endpoint stall, misbehave or die.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::endpoint::Shared;
use crate::protocol::Recording;
use crate::{Endpoint, Peer, RemoteKey};

/// Keeps an endpoint's service idle until it is dropped.
#[must_use]
pub struct Paused(Arc<Shared>);

/// Stops the endpoint from handling connection events and timers.
pub fn pause_service(endpoint: &Endpoint) -> Paused {
    endpoint.shared.lock().paused = true;
    Paused(endpoint.shared.clone())
}

impl Drop for Paused {
    fn drop(&mut self) {
        self.0.lock().paused = false;
    }
}

/// Stops the service's periodic poll, which would make up for a lost wake-up.
pub fn stop_ticks(endpoint: &Endpoint) {
    endpoint.shared.lock().core.stop_ticks();
}

/// Changes the defaults of `connect_timeout` and `close_timeout`, which is not to set them.
pub fn shorten_default_timeouts(endpoint: &Endpoint, timeout: Duration) {
    endpoint.shared.lock().core.shorten_timeouts(timeout);
}

/// Makes the endpoint claim, and insist on, another wire version.
pub fn set_wire_version(endpoint: &Endpoint, version: u8) {
    endpoint.shared.lock().core.set_wire_version(version);
}

/// Sends a frame with a valid header and these bytes as its records. The connection must be idle.
pub fn send_raw_frame(endpoint: &Endpoint, peer: Peer, records: &[u8]) {
    let sent = try_raw_frame(endpoint, peer, records);
    assert!(sent, "the connection has a credit and a slot to spare");
}

/// Like [`send_raw_frame`], but returns false if there is no credit, slot or connection for it.
pub fn try_raw_frame(endpoint: &Endpoint, peer: Peer, records: &[u8]) -> bool {
    let mut state = endpoint.shared.lock();
    state.core.progress();
    state.core.send_raw_frame(peer, records)
}

/// Sends these bytes as a whole frame, outside the credit account. Returns false if it could not.
pub fn send_without_credit(endpoint: &Endpoint, peer: Peer, frame: &[u8]) -> bool {
    endpoint.shared.lock().core.send_without_credit(peer, frame)
}

/// Sends a connection request with this private data.
pub fn send_raw_request(endpoint: &Endpoint, to: SocketAddr, private_data: [u8; 56]) {
    endpoint.shared.lock().core.send_raw_request(to, &private_data);
}

/// Sends a connected peer the request that connected it once more, as a delayed duplicate.
pub fn repeat_request(endpoint: &Endpoint, peer: Peer) {
    endpoint.shared.lock().core.repeat_request(peer);
}

/// Gives up the link to `peer` and all that it has not reported. Returns false if there is none.
pub fn break_link(endpoint: &Endpoint, peer: Peer) -> bool {
    endpoint.shared.lock().core.break_link(peer)
}

/// Asks `peer` to close their link if the connection is idle, whatever `max_connections` says.
pub fn close_idle(endpoint: &Endpoint, peer: Peer) {
    endpoint.shared.lock().core.ask_to_close_idle(peer);
}

/// A key for a get from the window that `peer` has opened for its latest unmatched message.
pub fn offered_window(endpoint: &Endpoint, peer: Peer) -> Option<RemoteKey> {
    endpoint.shared.lock().core.offered_window(peer)
}

/// What the protocol holds that an endpoint at rest does not, and how much of each.
pub fn leftovers(endpoint: &Endpoint) -> Vec<(&'static str, usize)> {
    endpoint.shared.lock().core.leftovers()
}

/// Drops every connection with no goodbye, as a killed process would.
pub fn crash(endpoint: Endpoint) {
    endpoint.shared.lock().core.abort();
}

/// What an eavesdropper saw of the last connection that the endpoint made.
pub fn last_handshake(endpoint: &Endpoint) -> Recording {
    endpoint.shared.lock().core.last_handshake()
}

/// Plays a handshake back to a listener, with a message behind it.
pub fn replay(endpoint: &Endpoint, to: SocketAddr, recording: Recording) {
    endpoint.shared.lock().core.replay(to, recording);
}
