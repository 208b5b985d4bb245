//! How a connected peer is reached.

use crate::settings::Exposure;

/// The path to a peer, from [`Endpoint::route`](crate::Endpoint::route).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The kind of device: `"verbs"`.
    pub transport: &'static str,
    /// The device's name, such as `mlx5_0` or `rxe0`.
    pub device: String,
    /// How large messages are exposed to the peer. Never [`Exposure::Auto`].
    pub exposure: Exposure,
    /// The longest frame that is sent inline, in bytes.
    pub inline_size: usize,
    /// The reads in flight that both sides agreed on.
    pub reads_in_flight: usize,
}
