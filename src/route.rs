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
    /// The longest frame that is sent inline, in bytes.
    pub inline_size: usize,
    /// The reads in flight that both sides agreed on. On shared memory it is 1, or 0 if large
    /// messages are copied twice in either direction.
    pub reads_in_flight: usize,
}
