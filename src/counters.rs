//! What an endpoint has done, counted.

use std::fmt;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A snapshot from [`Endpoint::counters`](crate::Endpoint::counters). Each figure counts up
        /// from the endpoint's start, unless it says "now".
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            /// Every counter with its name.
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name),)*].into_iter()
            }

            pub(crate) fn add(&mut self, other: &Self) {
                $(self.$name += other.$name;)*
            }
        }
    };
}

counters! {
    /// Sends that completed.
    messages_sent,
    /// Receives that completed, truncated ones included.
    messages_received,
    /// Bytes of the sends that completed.
    bytes_sent,
    /// Bytes delivered to receives.
    bytes_received,
    /// Payload bytes packed into frames or unpacked from them, and bytes sent to oneself.
    bytes_copied,
    /// Messages that arrived before their receive.
    unexpected_messages,
    /// Payload bytes of unexpected messages held now.
    unexpected_bytes,
    /// Frames sent, of every kind.
    frames_sent,
    /// Frames received, of every kind.
    frames_received,
    /// Frames sent only to return credits.
    credit_frames,
    /// Frames sent inline.
    inline_frames,
    /// Times that a connection had a frame to send and no credit for it.
    credit_stalls,
    /// Receive buffers posted now for open connections: the sum of their credit limits.
    receive_buffers,
    /// Posts to a send queue, each of one chain of work requests.
    doorbells,
    /// Work requests posted to send queues.
    work_requests,
    /// Work requests that asked for a completion.
    signalled_requests,
    /// Posts to a receive queue, each of one chain of buffers.
    receive_posts,
    /// Memory windows bound.
    window_binds,
    /// Memory windows invalidated, or destroyed with their connection.
    window_invalidations,
    /// Regions registered to expose one transfer, in place of a window.
    regions_exposed,
    /// Such regions deregistered.
    regions_revoked,
    /// Registrations of the caller's memory.
    registrations,
    /// Registrations saved by the cache.
    cache_hits,
    /// Cached registrations dropped because their memory was unmapped or discarded.
    cache_invalidations,
    /// Registrations in the cache now.
    cache_entries,
    /// Bytes registered now, bounce buffers included.
    pinned_bytes,
    /// RDMA reads issued.
    rdma_reads,
    /// RDMA writes issued.
    rdma_writes,
    /// Atomics that an adapter was asked to do.
    rdma_atomics,
    /// Atomics that a peer's processor was asked to do.
    emulated_atomics,
    /// Of the frames sent, those that went through shared memory.
    shm_frames,
    /// Reads from the memory of a peer on this host.
    shm_reads,
    /// Bytes of large messages copied into a pipe to such a peer, or out of one from it.
    shm_bytes_piped,
    /// Puts, gets and atomics that this processor did on such a peer's region.
    shm_accesses,
    /// System calls that woke a peer on this host.
    shm_wake_ups,
    /// Puts that completed.
    puts,
    /// Gets that completed.
    gets,
    /// Active messages whose handler has run.
    active_messages,
    /// Pieces of large messages copied because no window or pinned memory could be had.
    zero_copy_fallbacks,
    /// Empty work requests that asked whether a silent peer's adapter is still there.
    probes,
    /// Connection requests started.
    connect_attempts,
    /// Connections that became active.
    connections,
    /// Requests that arrived while our own to the same peer was under way.
    head_to_head,
    /// Requests refused with LNAK.
    lnaks_sent,
    /// Attempts given up with CNAK.
    cnaks_sent,
    /// Requests refused because `max_handshakes` others were under way.
    handshakes_refused,
    /// Requests from strangers, and connections dropped for breaking the protocol.
    protocol_errors,
    /// Sends that asked the peer to acknowledge their delivery.
    delivery_requests,
    /// Times that a connection's queue pair failed and was to be replaced.
    outages,
    /// Outages after which the connection went on.
    resumes,
    /// Their total length, in microseconds.
    outage_micros,
    /// Idle connections closed, at the wish of either side, for `max_connections`.
    idle_closes,
    /// Such connections that were needed again.
    reopens,
    /// Frames sent again after an outage.
    frames_repeated,
    /// Puts and atomics that an outage left in doubt.
    accesses_in_doubt,
    /// Unacknowledged frames copied out of their send buffers, because those ran low.
    kept_frames_copied,
    /// Queue pairs that have joined a connection on another rail.
    rails_joined,
    /// Those that failed while unused. A failure under work counts as an outage.
    rails_dropped,
    /// Bytes that they have moved.
    bytes_striped,
}

/// Writes `name=value` for each counter, separated by spaces.
impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.iter().enumerate() {
            write!(f, "{}{name}={value}", if index == 0 { "" } else { " " })?;
        }
        Ok(())
    }
}
