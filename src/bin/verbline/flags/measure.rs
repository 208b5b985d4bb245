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
use crate::size::{self, Sizes};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Flags {
    /// The server's name or IP address on the RDMA network. A port may follow: node1:7000, [2001:db8::1]:7000. Without it, this is the server
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// Start a server in a second process on this host, and measure against it
    #[arg(long, conflicts_with = "host")]
    loopback: bool,
    #[command(flatten)]
    fabric: Fabric,
    /// The port to listen on or connect to. A server given 0 takes a free one [default: 18515]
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
    /// Serve one client, and exit with its outcome
    #[arg(long)]
    once: bool,
    /// Clients served at once, up to 1024 [default: 16]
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
    /// Tagged messages, or a one-sided operation: put (or write), get (or read), or an 8 B fetch-add [default: send]
    #[arg(long)]
    op: Option<Op>,
    /// The message size up to 1 GiB, in powers of 1024: 65536, 64k or 64KiB. Or a list, 8,4k,1M, or a range that doubles, 4k-1M [default: 64KiB for bw, -a for bw --loopback, 2 for lat]
    #[arg(short, long)]
    size: Option<Sizes>,
    /// Run every power of two from 2 B to 8 MiB
    #[arg(short, long, conflicts_with = "size")]
    all: bool,
    /// Messages or round trips per size and connection [default: by time]
    #[arg(short = 'n', long, value_parser = iterations)]
    iters: Option<u64>,
    /// Run each size for this long [default: 1. In a sweep 0.5, or 0.2 with --loopback]
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "iters")]
    duration: Option<Duration>,
    /// Gather each message from this many pieces, and scatter it to as many, up to 1024 [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = up_to(MAX_PIECES))]
    iov: Option<usize>,
    /// Check every byte against a pattern that differs per message
    #[arg(long)]
    verify: bool,
    /// Copy messages through bounce buffers or the shared ring, have the receiver read them, or go by size [default: VERBLINE_PROTOCOL, or auto]
    #[arg(long)]
    protocol: Option<Protocol>,
    /// Buffers that are pre-registered and may have huge pages, or ordinary ones [default: pool, if it can be locked]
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
    /// Sends in flight on each connection, up to 16384 [default: 128, or as many as make 16 MiB]
    #[arg(short, long, value_parser = up_to(MAX_DEPTH))]
    tx_depth: Option<usize>,
    /// Connections to stream on at once, up to 64. A row gives their sum [default: one for each thread]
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
    pub fn new(test: Test, flags: Flags, stream: StreamFlags) -> Result<Self, String> {
        let Flags { host, loopback, fabric, port, timeout, cpus, server, client } = flags;
        let place = host_and_port(host, port);
        let op = client.op.unwrap_or(Op::Send);
        let is_no_word = client.size.as_ref().is_some_and(|sizes| sizes.0 != [8]);
        let mistakes = [
            place.as_ref().err().copied(),
            fabric.check().err(),
            (op != Op::Send && client.protocol.is_some())
                .then_some("--protocol is for --op send: drop it, or --op"),
            (op == Op::Atomic && (client.all || client.iov.is_some() || is_no_word))
                .then_some("--op atomic works on 8 bytes: drop -s, -a and --iov"),
            (stream.connections.is_some_and(|count| count < stream.threads.unwrap_or(1)))
                .then_some("each thread needs a connection: raise -q, or lower --threads"),
        ];
        let mistakes: Vec<_> = mistakes.into_iter().flatten().collect();
        let (Ok((host, port)), []) = (place, &mistakes[..]) else {
            return Err(mistakes.join("; "));
        };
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
        let sizes: Vec<usize> = match (&flags.size, self.test) {
            _ if flags.op == Some(Op::Atomic) => vec![8],
            _ if flags.all => sweep(),
            (Some(sizes), _) => sizes.0.clone(),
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
