//! Addresses, and adding and removing peers.

use std::ffi::{c_char, c_int};

use crate::active::forbid_in_handler;
use crate::argument::{input, output, outputs, text};
use crate::endpoint::Endpoint;
use crate::error::{Failure, Outcome, VERBLINE_ERROR_TRUNCATED, VERBLINE_OK, boundary};

/// One endpoint's handle for another. Equal handles mean the same peer, and none is 0.
pub type Peer = u64;

impl Endpoint {
    #[inline]
    pub(crate) fn peer(&self, peer: Peer) -> Outcome<verbline::Peer> {
        if peer == 0 {
            return Err(Failure::argument("the peer is 0: get a handle from `verbline_add_peer`"));
        }
        Ok(self.this.with_bits(peer))
    }
}

/// Gives the endpoint's handle for itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_self(endpoint: *mut Endpoint, peer: *mut Peer) -> c_int {
    boundary(|| {
        // SAFETY: the header's promise.
        let (endpoint, peer) = unsafe { (input(endpoint, "endpoint")?, output(peer, "peer")?) };
        peer.write(endpoint.this.to_bits());
        Ok(VERBLINE_OK)
    })
}

/// Writes a peer's address, or with `verbline_self`'s handle our own, as text for
/// `verbline_add_peer`.
///
/// `*size` is the room at `address`, and becomes the bytes needed, with the final zero. If that is
/// more, only `*size` is written and the error is VERBLINE_ERROR_TRUNCATED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_address(
    endpoint: *mut Endpoint,
    peer: Peer,
    address: *mut c_char,
    size: *mut usize,
) -> c_int {
    // SAFETY: the header's promise.
    boundary(|| unsafe {
        let endpoint = input(endpoint, "endpoint")?;
        let room = outputs(address, *input(size, "size")?, "address")?.len();
        let text = format!("{}\0", endpoint.inner.peer_address(endpoint.peer(peer)?)?);
        *size = text.len();
        if text.len() > room {
            let advice =
                format_args!("the address needs {} bytes and has {room}: give it more", text.len());
            return Err(Failure::new(VERBLINE_ERROR_TRUNCATED, advice));
        }
        text.as_ptr().copy_to(address.cast(), text.len());
        Ok(VERBLINE_OK)
    })
}

/// Gives the handle for the endpoint at `address`. This does not connect.
///
/// A peer that connects to us is added by itself. Once a peer has failed or closed, operations on
/// it fail until it is added again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_add_peer(
    endpoint: *mut Endpoint,
    address: *const c_char,
    peer: *mut Peer,
) -> c_int {
    boundary(|| {
        // SAFETY: the header's promise.
        let (endpoint, address, peer) = unsafe {
            (input(endpoint, "endpoint")?, text(address, "address")?, output(peer, "peer")?)
        };
        peer.write(endpoint.inner.add_peer(&address.parse()?)?.to_bits());
        Ok(VERBLINE_OK)
    })
}

/// Asks who listens at `host` and `port`, and adds that peer. It keeps trying for the setting
/// `connect_timeout`, so the peer may start later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_lookup(
    endpoint: *mut Endpoint,
    host: *const c_char,
    port: c_int,
    peer: *mut Peer,
) -> c_int {
    boundary(|| {
        forbid_in_handler()?;
        // SAFETY: the header's promise.
        let (endpoint, host, peer) =
            unsafe { (input(endpoint, "endpoint")?, text(host, "host")?, output(peer, "peer")?) };
        let Ok(port @ 1..) = u16::try_from(port) else {
            return Err(Failure::argument(format_args!("`port` cannot be {port}: use 1 to 65535")));
        };
        peer.write(endpoint.inner.lookup(host, port)?.to_bits());
        Ok(VERBLINE_OK)
    })
}

/// Delivers the sends to `peer` that are under way, says goodbye, and forgets it. Its whole messages
/// can still be received. After VERBLINE_ERROR_PEER it is forgotten too, but was not given all that
/// was sent to it, or had more messages than could be kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbline_remove_peer(endpoint: *mut Endpoint, peer: Peer) -> c_int {
    boundary(|| {
        forbid_in_handler()?;
        // SAFETY: the header's promise.
        let endpoint = unsafe { input(endpoint, "endpoint") }?;
        endpoint.inner.remove_peer(endpoint.peer(peer)?)?;
        Ok(VERBLINE_OK)
    })
}
