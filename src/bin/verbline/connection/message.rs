//! The conversation between a client and a server, which runs over Verbline itself.
//!
//! ```text
//! client                    server
//! Hello(plan)        ->                 at the server's listener
//!                    <-     Admitted
//! the ticket         ->                 on each new connection
//!                    <-     Accepted    from here on, on the first connection
//! Next               ->                 once for each size
//!                    <-     Ready
//!          the measurement
//!                    <-     Done
//! Finish             ->
//!                    <-     Counted
//! ```
//!
//! Either side may say `Failed` at any point, and leave.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use verbline::{Address, Endpoint, Name};

use crate::plan::{Memory, Plan};
use crate::tally::Tally;

/// The kinds of message. A change to the conversation changes these numbers, so that two versions
/// of the tool refuse each other.
pub mod tag {
    const BASE: u64 = u64::from_be_bytes(*b"vltool4\0");
    /// A [`Message`](super::Message), as JSON.
    pub const CONTROL: u64 = BASE;
    /// What is measured. The client's last one, and a stream's, has a data word that counts them.
    pub const PAYLOAD: u64 = BASE + 1;
    /// The receiver has the whole stream, or has dealt with a report. The data word is their count.
    pub const RECEIPT: u64 = BASE + 2;
    /// The client's clock is running, so the server may send.
    pub const START: u64 = BASE + 3;
    /// The data word counts the one-sided operations that the sender has started.
    pub const ACCESSED: u64 = BASE + 4;
}

/// In the data word of a last message or report, beside the count: the sender was interrupted.
pub const CUT_SHORT: u64 = 1 << 63;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Message {
    Hello(Plan),
    /// A place for each connection. If there is one fewer, the first stays at the listener.
    Admitted {
        places: Vec<Place>,
        /// The tag by which the client is known there.
        ticket: u64,
    },
    Accepted(Server),
    Next,
    /// In place of `Next`, for a self-test.
    Mirror,
    Ready,
    /// In place of `Ready`, for a one-sided operation: the key of a region with this many slots.
    Exposed {
        key: Vec<u8>,
        slots: u64,
    },
    Done {
        cpu_percent: f64,
    },
    Finish,
    Counted(Tally),
    Failed(String),
}

impl Message {
    pub const MAX_LEN: usize = 8192;

    /// Cuts the reason so that it fits, even if JSON spends six bytes on each character.
    pub fn failed(reason: &str) -> Self {
        Self::Failed(reason.chars().take(Self::MAX_LEN / 8).collect())
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is text")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}

/// What a server says of itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Server {
    pub host: String,
    pub memory: Memory,
    pub settings: Settings,
}

pub type Settings = BTreeMap<String, String>;

/// The library's settings, by name.
pub fn settings(endpoint: &Endpoint) -> Settings {
    endpoint.settings().into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// An endpoint on the server's host.
#[derive(Debug, Serialize, Deserialize)]
pub struct Place {
    group: u64,
    port: u16,
}

impl Place {
    pub fn of(endpoint: &Endpoint) -> Self {
        let address = endpoint.address();
        Self { group: address.name().group(), port: address.sockets()[0].port() }
    }

    pub fn on(&self, mut host: SocketAddr) -> Address {
        host.set_port(self.port);
        Address::new(Name::new(self.group, 0), host)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::plan::MAX_CONNECTIONS;
    use crate::seeded;

    /// The longest of each kind.
    fn messages() -> Vec<Message> {
        let places = (0..MAX_CONNECTIONS).map(|_| Place { group: u64::MAX, port: u16::MAX });
        let settings = (0..64).map(|index| (format!("{index:24}"), "v".repeat(64))).collect();
        let counters = verbline::Counters::default();
        let counters = counters.iter().map(|(name, _)| (name, u64::MAX)).collect();
        vec![
            Message::Hello(Plan::round_trips(vec![usize::MAX; 64])),
            Message::Admitted { places: places.collect(), ticket: u64::MAX },
            Message::Accepted(Server { host: "h".repeat(64), memory: Memory::Pool, settings }),
            Message::Next,
            Message::Mirror,
            Message::Ready,
            Message::Exposed { key: vec![u8::MAX; 35 + 5 * 255], slots: u64::MAX },
            Message::Done { cpu_percent: 99.5 },
            Message::Finish,
            Message::Counted(serde_json::from_value(counters).unwrap()),
            Message::failed(&"\0".repeat(Message::MAX_LEN)),
        ]
    }

    #[test]
    fn the_longest_message_of_each_kind_fits_and_reads_back() {
        for message in messages() {
            let bytes = message.encode();
            assert!(bytes.len() <= Message::MAX_LEN, "{message:?}");
            assert_eq!(format!("{:?}", Message::decode(&bytes).unwrap()), format!("{message:?}"));
        }
    }

    #[test]
    fn a_damaged_message_is_refused_or_can_be_acted_on() {
        let host = SocketAddr::from(([192, 0, 2, 1], 1));
        let documents = messages().iter().map(|message| json!(message)).collect();
        proptest!(seeded::config(), |(bytes in seeded::damaged(documents))| {
            let Some(message) = Message::decode(&bytes) else { return Ok(()) };
            prop_assert!(Message::decode(&message.encode()).is_some());
            if let Message::Admitted { places, .. } = message {
                // A server chooses the port, and never another host.
                let is_there = |place: &Place| place.on(host).sockets()[0].ip() == host.ip();
                prop_assert!(places.iter().all(is_there));
            }
        });
    }
}
