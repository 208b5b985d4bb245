//! The flags of `bw` and `lat`. Those that perftest has keep its names and meanings.

use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use clap::{Args, ValueEnum};

use super::fabric::Fabric;
use super::output::Output;
use super::values::{host_and_port, seconds};
use crate::cpu::Cpus;
use crate::plan::{
    Limit, MAX_CONNECTIONS, MAX_DEPTH, MAX_PIECES, Memory, Op, Plan, Protocol, Test,
};
use crate::size;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Flags {
    /// The server's name or IP address, which `:PORT` may follow. Without it, this is the server
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// Start a server on this host and measure against it
    #[arg(long, conflicts_with = "host")]
    loopback: bool,
    #[command(flatten)]
    fabric: Fabric,
    /// The port to listen on or connect to [default: 18515]
    #[arg(short, long)]
    port: Option<u16>,
    /// Give up on a peer that is silent this long, plus a second per MiB in flight
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "10")]
    timeout: Duration,
    /// Pin the measuring threads to these CPUs in turn, such as 2 or 0,4-7. With --loopback the server's threads come next
    #[arg(long, value_name = "LIST")]
    cpus: Option<Cpus>,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Chosen by the server")]
#[group(conflicts_with_all = ["host", "loopback"])]
struct ServerFlags {
    /// Serve one client and exit
    #[arg(long)]
    once: bool,
    /// Clients served at once [default: 16]
    #[arg(long, value_name = "COUNT", value_parser = up_to(1024), conflicts_with = "once")]
    max_clients: Option<usize>,
    /// Buffers held for all clients together [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse_memory)]
    max_memory: Option<usize>,
    /// The time that one client may take [default: 3600]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    max_duration: Option<Duration>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Chosen by the client")]
struct ClientFlags {
    /// What to measure: tagged messages, or a one-sided operation [default: send]
    #[arg(long)]
    op: Option<Op>,
    /// The message size, such as 65536, 64k or 64KiB [default: 64KiB for bw, -a for bw --loopback, 2 for lat]
    #[arg(short, long, value_parser = size::parse)]
    size: Option<usize>,
    /// Run every power of two from 2 B to 8 MiB
    #[arg(short, long, conflicts_with = "size")]
    all: bool,
    /// Messages or round trips per size and connection [default: as many as fit in 1 s, or less in a sweep]
    #[arg(short = 'n', long, value_parser = iterations)]
    iters: Option<u64>,
    /// Run each size for this long
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "iters")]
    duration: Option<Duration>,
    /// Gather each message from this many pieces, and scatter it to as many [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = up_to(MAX_PIECES))]
    iov: Option<usize>,
    /// Check every byte against a pattern that differs per message
    #[arg(long)]
    verify: bool,
    /// The path that messages take [default: auto]
    #[arg(long)]
    protocol: Option<Protocol>,
    /// Pre-registered or ordinary buffers [default: pool, if it can be locked]
    #[arg(long)]
    memory: Option<Memory>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args, Default, PartialEq)]
pub struct StreamFlags {
    /// Send both ways at once, and report the sum
    #[arg(short, long)]
    bidirectional: bool,
    /// Sends in flight on each connection [default: 128, or as many as make 16 MiB]
    #[arg(short, long, value_parser = up_to(MAX_DEPTH))]
    tx_depth: Option<usize>,
    /// Connections to stream on at once [default: one for each thread]
    #[arg(short = 'q', long, visible_alias = "qp", value_name = "COUNT", value_parser = up_to(MAX_CONNECTIONS))]
    connections: Option<usize>,
    /// Threads at each end, which share out the connections [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = up_to(MAX_CONNECTIONS))]
    threads: Option<usize>,
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

fn iterations(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("use a whole number, 1 or more")
}

pub enum Role {
    Server { once: bool, bounds: Bounds },
    Client(Target),
}

/// What a server gives its clients.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub clients: usize,
    /// Buffers, for all clients together.
    pub memory: usize,
    /// For each client, from its request on.
    pub duration: Option<Duration>,
}

impl Bounds {
    /// For a server whose only client is the process that started it.
    pub const NONE: Self = Self { clients: 1, memory: usize::MAX, duration: None };
}

/// How clients are served.
pub struct Terms {
    pub fabric: Fabric,
    pub patience: Duration,
    pub cpus: Cpus,
    pub bounds: Bounds,
}

/// The server that a client measures against.
pub enum Target {
    Host(String),
    Loopback,
}

/// The command line of a measurement, understood.
pub struct Invocation {
    pub role: Role,
    pub fabric: Fabric,
    pub port: Option<u16>,
    pub timeout: Duration,
    pub cpus: Cpus,
    test: Test,
    client: ClientFlags,
    stream: StreamFlags,
}

impl Invocation {
    pub fn new(test: Test, flags: Flags, stream: StreamFlags) -> Result<Self, &'static str> {
        let Flags { host, loopback, fabric, port, timeout, cpus, server, client } = flags;
        let (host, port) = host_and_port(host, port)?;
        fabric.check()?;
        if client.op.is_some_and(|op| op != Op::Send)
            && (stream.bidirectional || client.protocol.is_some() || client.iov.is_some())
        {
            return Err("-b, --protocol and --iov are for --op send: drop them, or --op");
        }
        if client.op == Some(Op::Atomic)
            && (client.all || client.size.is_some_and(|size| size != 8))
        {
            return Err("--op atomic works on 8 bytes: drop -s and -a");
        }
        if stream.connections.is_some_and(|count| count < stream.threads.unwrap_or(1)) {
            return Err("each thread needs a connection: raise -q, or lower --threads");
        }
        let role = match host {
            Some(host) => Role::Client(Target::Host(host)),
            None if loopback => Role::Client(Target::Loopback),
            None => Role::Server {
                once: server.once,
                bounds: Bounds {
                    clients: server.max_clients.unwrap_or(16),
                    memory: server.max_memory.unwrap_or(4 << 30),
                    duration: Some(server.max_duration.unwrap_or(Duration::from_secs(3600))),
                },
            },
        };
        let cpus = cpus.unwrap_or_default();
        Ok(Self { role, fabric, port, timeout, cpus, test, client, stream })
    }

    pub fn output(&self) -> &Output {
        &self.client.output
    }

    pub fn terms(&self, bounds: Bounds) -> Terms {
        Terms {
            fabric: self.fabric.clone(),
            patience: self.timeout,
            cpus: self.cpus.clone(),
            bounds,
        }
    }

    pub fn has_client_flags(&self) -> bool {
        self.client != ClientFlags::default() || self.stream != StreamFlags::default()
    }

    pub fn threads(&self) -> usize {
        self.stream.threads.unwrap_or(1)
    }

    pub fn connections(&self) -> usize {
        self.stream.connections.unwrap_or(self.threads())
    }

    /// The plan that the flags ask for, where `settings` are the client endpoint's.
    pub fn plan(&self, settings: &[(&str, String)]) -> Plan {
        let flags = &self.client;
        let loopback = matches!(self.role, Role::Client(Target::Loopback));
        let sweep = || (1..=23).map(|shift| 1 << shift).collect();
        let sizes: Vec<usize> = match (flags.size, self.test) {
            _ if flags.op == Some(Op::Atomic) => vec![8],
            _ if flags.all => sweep(),
            (Some(size), _) => vec![size],
            // A first look should show the whole curve. Against a host, perftest's habits hold.
            (None, Test::Bw) if loopback => sweep(),
            (None, Test::Bw) => vec![65536],
            (None, Test::Lat) => vec![2],
        };
        // No one count suits both 2 B on an adapter and 8 MiB in an emulator.
        let time = flags.duration.unwrap_or(Duration::from_millis(match sizes.len() {
            1 => 1000,
            _ if loopback => 200,
            _ => 500,
        }));
        let setting = settings.iter().find(|(name, _)| *name == "protocol");
        let protocol = flags.protocol.or_else(|| Protocol::from_str(&setting?.1, false).ok());
        Plan {
            test: self.test,
            op: flags.op.unwrap_or(Op::Send),
            sizes,
            limit: flags.iters.map_or(Limit::Duration(time), Limit::Iterations),
            depth: self.stream.tx_depth,
            connections: self.connections(),
            threads: self.threads(),
            pieces: flags.iov.unwrap_or(1),
            bidirectional: self.stream.bidirectional,
            verify: flags.verify,
            seed: fastrand::u64(..),
            protocol: protocol.unwrap_or(Protocol::Auto),
            memory: flags.memory,
        }
    }
}
