//! How a connected peer is reached.

use crate::settings::{Exposure, Transport};

/// The path to a peer, from [`Endpoint::route`](crate::Endpoint::route).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The kind of device: never [`Transport::Auto`].
    pub transport: Transport,
    /// The device's name, such as `mlx5_0` or `rxe0`, or else `shm`.
    pub device: String,
    /// How large messages are exposed to the peer. Never [`Exposure::Auto`], and `None` on shared memory.
    pub exposure: Option<Exposure>,
    /// The longest message that [`Protocol::Auto`](crate::Protocol::Auto) sends eagerly.
    pub eager_limit: usize,
    /// The longest frame that is sent inline, in bytes.
    pub inline_size: usize,
    /// The reads in flight that both sides agreed on. On shared memory it is 1, or 0 if large
    /// messages are copied twice in either direction.
    pub reads_in_flight: usize,
}

/// One adapter's part in a connection, from [`Endpoint::rails`](crate::Endpoint::rails).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rail {
    /// The adapter's name on this host.
    pub device: String,
    /// Whether the connection has a queue pair on it now.
    pub is_up: bool,
    /// The bytes of large messages both ways, and of this endpoint's puts and gets, that it has moved.
    pub bytes: u64,
}
