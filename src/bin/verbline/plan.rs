//! What a client asks a server to measure, and the bounds on it.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::size::{self, MAX_SIZE, MAX_SIZES};

pub const MAX_DEPTH: usize = 16384;
pub const MAX_CONNECTIONS: usize = 64;
pub const MAX_PIECES: usize = 1024;
pub const MAX_DURATION: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub test: Test,
    pub op: Op,
    pub sizes: Vec<usize>,
    pub limit: Limit,
    /// Sends in flight, if the user chose.
    pub depth: Option<usize>,
    pub connections: usize,
    pub threads: usize,
    /// How many pieces each message is cut into.
    pub pieces: usize,
    pub bidirectional: bool,
    pub verify: bool,
    /// Makes this run's patterns differ from those that an earlier run left in memory.
    pub seed: u64,
    pub protocol: Protocol,
    /// Where buffers come from, if the user chose.
    pub memory: Option<Memory>,
}

impl Plan {
    /// One verified round trip at each size.
    pub fn round_trips(sizes: Vec<usize>) -> Self {
        Self {
            test: Test::Lat,
            op: Op::Send,
            sizes,
            limit: Limit::Iterations(1),
            depth: None,
            connections: 1,
            threads: 1,
            pieces: 1,
            bidirectional: false,
            verify: true,
            seed: fastrand::u64(..),
            protocol: Protocol::Auto,
            memory: None,
        }
    }

    /// Refuses what would take unbounded memory. A server cannot rely on the client's flag parser.
    pub fn check(&self) -> Result<()> {
        ensure!((1..=MAX_SIZES).contains(&self.sizes.len()), "a run takes 1 to {MAX_SIZES} sizes");
        ensure!(
            self.largest_size() <= MAX_SIZE,
            "a message may have {} at most",
            size::show(MAX_SIZE)
        );
        ensure!(
            self.depth.is_none_or(|depth| (1..=MAX_DEPTH).contains(&depth)),
            "the depth must be from 1 to {MAX_DEPTH}"
        );
        let most = if self.test == Test::Lat { 1 } else { MAX_CONNECTIONS };
        ensure!((1..=most).contains(&self.connections), "this test takes 1 to {most} connections");
        ensure!((1..=self.connections).contains(&self.threads), "each thread needs a connection");
        ensure!((1..=MAX_PIECES).contains(&self.pieces), "a message has 1 to {MAX_PIECES} pieces");
        match self.limit {
            Limit::Iterations(count) => ensure!(count > 0, "a size takes one iteration at least"),
            Limit::Duration(time) => {
                ensure!(time <= MAX_DURATION, "a size may take {MAX_DURATION:?} at most")
            }
        }
        Ok(())
    }

    pub fn largest_size(&self) -> usize {
        self.sizes.iter().copied().max().unwrap_or(0)
    }

    /// Whether that side sends messages, or starts one-sided operations.
    pub fn sends(&self, side: Side) -> bool {
        side == Side::Client || self.bidirectional || (self.test, self.op) == (Test::Lat, Op::Send)
    }

    pub fn receives(&self, side: Side) -> bool {
        self.sends(side.other())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Client => "client",
            Self::Server => "server",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Test {
    Bw,
    Lat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    Send,
    #[value(alias = "write")]
    Put,
    #[value(alias = "read")]
    Get,
    Atomic,
}

/// When a sender stops, at each size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Iterations(u64),
    Duration(Duration),
}

impl Limit {
    /// Whether another message may follow those `sent` in the time `elapsed`. The first always may.
    pub fn allows_more(self, sent: u64, elapsed: Duration) -> bool {
        match self {
            Self::Iterations(count) => sent < count,
            Self::Duration(time) => sent == 0 || elapsed < time,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Auto,
    Eager,
    ZeroCopy,
}

impl From<Protocol> for verbline::Protocol {
    fn from(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Auto => Self::Auto,
            Protocol::Eager => Self::Eager,
            Protocol::ZeroCopy => Self::ZeroCopy,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Memory {
    Pool,
    Heap,
}

/// A choice as it is typed on the command line.
pub fn spelling(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
