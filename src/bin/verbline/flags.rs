//! The command line. Flags that perftest has keep its names and meanings.

use std::ffi::OsString;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand, ValueEnum};
use verbline::{Builder, Endpoint};

use crate::plan::{Limit, MAX_DEPTH, MAX_DURATION, Memory, Op, Plan, Protocol, Test};
use crate::report::Style;
use crate::{mpi, size};

pub const DEFAULT_PORT: u16 = 18515;

/// Measures bandwidth and latency over RDMA or shared memory.
///
/// Start `verbline bw` on one host and `verbline bw HOST` on another, or try `verbline bw --loopback`.
#[derive(Parser)]
#[command(name = "verbline", version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure bandwidth and message rate
    Bw {
        #[command(flatten)]
        flags: Flags,
        #[command(flatten)]
        stream: StreamFlags,
    },
    /// Measure latency, as half of a round trip
    Lat {
        #[command(flatten)]
        flags: Flags,
    },
    #[command(flatten)]
    Mpi(mpi::Command),
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
struct Flags {
    /// The server's name or IP address, which `:PORT` may follow. Without it, this is the server
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// As the server, serve one client and exit
    #[arg(long, conflicts_with_all = ["host", "loopback"])]
    once: bool,
    /// Start a server on this host and measure against it
    #[arg(long, conflicts_with = "host")]
    loopback: bool,
    /// Be the process that --loopback starts
    #[arg(long, hide = true, conflicts_with_all = ["host", "loopback"])]
    loopback_server: bool,
    /// What carries the traffic [default: auto, which is shared memory on one host and else verbs]
    #[arg(long)]
    transport: Option<Transport>,
    /// The RDMA device to use [default: the route decides]
    #[arg(short = 'd', long = "ib-dev", visible_alias = "device", value_parser = NonEmptyStringValueParser::new())]
    device: Option<String>,
    /// The port to listen on or connect to [default: 18515]
    #[arg(short, long)]
    port: Option<u16>,
    /// Give up on a peer that is silent this long, plus a second per MiB in flight
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "10")]
    timeout: Duration,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Transport {
    Auto,
    Verbs,
    Shm,
}

impl From<Transport> for verbline::Transport {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Auto => Self::Auto,
            Transport::Verbs => Self::Verbs,
            Transport::Shm => Self::Shm,
        }
    }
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
    /// Messages or round trips per size [default: as many as fit in 1 s, or less in a sweep]
    #[arg(short = 'n', long, value_parser = iterations)]
    iters: Option<u64>,
    /// Run each size for this long
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "iters")]
    duration: Option<Duration>,
    /// Check every byte against a pattern that differs per message
    #[arg(long)]
    verify: bool,
    /// The path that messages take [default: auto]
    #[arg(long)]
    protocol: Option<Protocol>,
    /// Pre-registered or ordinary buffers [default: pool, if it can be locked]
    #[arg(long)]
    memory: Option<Memory>,
    /// Show bandwidth in Gbit/s (10^9 bits) and not MiB/s (2^20 bytes)
    #[arg(long = "report_gbits", alias = "report-gbits")]
    report_gbits: bool,
    /// Print one JSON document and no table
    #[arg(long)]
    json: bool,
}

#[derive(Args, Default, PartialEq)]
struct StreamFlags {
    /// Send both ways at once, and report the sum
    #[arg(short, long)]
    bidirectional: bool,
    /// Sends in flight [default: 128, or as many as make 16 MiB]
    #[arg(short, long, value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_DEPTH as u64))]
    tx_depth: Option<usize>,
}

fn iterations(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("use a whole number, 1 or more")
}

fn seconds(text: &str) -> Result<Duration, String> {
    let time = text
        .strip_suffix('s')
        .unwrap_or(text)
        .parse()
        .ok()
        .and_then(|time| Duration::try_from_secs_f64(time).ok());
    time.filter(|time| (Duration::from_millis(1)..=MAX_DURATION).contains(time))
        .ok_or_else(|| format!("use a number of seconds from 0.001 to {}", MAX_DURATION.as_secs()))
}

/// Splits `node1:18515` or `[2001:db8::1]:18515`, and leaves a bare IPv6 address alone.
fn split_port(host: &str) -> Option<(&str, u16)> {
    let (name, port) = host.rsplit_once(':')?;
    (name.ends_with(']') || !name.contains(':')).then_some((name, port.parse().ok()?))
}

pub enum Role {
    Server { once: bool },
    LoopbackServer,
    Client(Target),
}

/// The server that a client measures against.
pub enum Target {
    Host(String),
    Loopback,
}

/// What the command line asks for.
pub enum Task {
    Measure(Invocation),
    Mpi(mpi::Command),
}

/// The command line of a measurement, understood.
pub struct Invocation {
    pub role: Role,
    pub transport: Option<Transport>,
    pub device: Option<String>,
    pub port: Option<u16>,
    pub timeout: Duration,
    pub style: Style,
    test: Test,
    client: ClientFlags,
    stream: StreamFlags,
}

impl Invocation {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Task, clap::Error> {
        let (test, flags, stream) = match CommandLine::try_parse_from(arguments)?.command {
            Command::Bw { flags, stream } => (Test::Bw, flags, stream),
            Command::Lat { flags } => (Test::Lat, flags, StreamFlags::default()),
            Command::Mpi(command) => return Ok(Task::Mpi(command)),
        };
        let Flags {
            host,
            once,
            loopback,
            loopback_server,
            transport,
            device,
            port,
            timeout,
            client,
        } = flags;
        let refuse = |mistake| Err(clap::Error::raw(ErrorKind::InvalidValue, mistake));
        let (host, port) = match host.as_deref().and_then(split_port) {
            Some((_, own)) if port.is_some_and(|port| port != own) => {
                return refuse("HOST names one port and --port another: give only one");
            }
            Some((name, own)) => (Some(name.into()), Some(own)),
            None => (host, port),
        };
        if transport == Some(Transport::Shm) && device.is_some() {
            return refuse(
                "--transport shm uses no RDMA device: drop -d, or use --transport verbs",
            );
        }
        if client.op.is_some_and(|op| op != Op::Send)
            && (stream.bidirectional || client.protocol.is_some())
        {
            return refuse("-b and --protocol are for --op send: drop them, or --op");
        }
        if client.op == Some(Op::Atomic)
            && (client.all || client.size.is_some_and(|size| size != 8))
        {
            return refuse("--op atomic works on 8 bytes: drop -s and -a");
        }
        let role = match host {
            Some(_) if port == Some(0) => {
                return refuse("a client cannot connect to port 0: give the server's port");
            }
            Some(host) => Role::Client(Target::Host(host)),
            None if loopback => Role::Client(Target::Loopback),
            None if loopback_server => Role::LoopbackServer,
            None => Role::Server { once },
        };
        let style =
            if client.json { Style::Json } else { Style::Table { gigabits: client.report_gbits } };
        Ok(Task::Measure(Self {
            role,
            transport,
            device,
            port,
            timeout,
            style,
            test,
            client,
            stream,
        }))
    }

    pub fn has_client_flags(&self) -> bool {
        self.client != ClientFlags::default() || self.stream != StreamFlags::default()
    }

    pub fn builder(&self) -> Builder {
        let is_unset = |variable| std::env::var_os(variable).is_none_or(|value| value.is_empty());
        let mut builder = Endpoint::builder();
        if let Some(transport) = self.transport {
            builder = builder.transport(transport.into());
        }
        if let Some(device) = &self.device {
            builder = builder.device(device);
        }
        // The library's deadlines suit a large job. Here a person is waiting.
        if is_unset("VERBLINE_CONNECT_TIMEOUT") {
            builder = builder.connect_timeout(Duration::from_secs(8));
        }
        if is_unset("VERBLINE_CLOSE_TIMEOUT") {
            builder = builder.close_timeout(Duration::from_secs(3));
        }
        builder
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
            bidirectional: self.stream.bidirectional,
            verify: flags.verify,
            seed: fastrand::u64(..),
            protocol: protocol.unwrap_or(Protocol::Auto),
            memory: flags.memory,
        }
    }
}

/// What is wrong with a command line, in one line. `None` if clap has help or a version to print.
pub fn mistake(error: &clap::Error) -> Option<String> {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return None;
    }
    let text = error.render().to_string();
    let is_advice = |paragraph: &&str| {
        !paragraph.starts_with("Usage:")
            && !paragraph.starts_with("For more")
            && !paragraph.contains("as a value, use")
    };
    let paragraphs = text.trim().trim_start_matches("error: ").split("\n\n").filter(is_advice);
    let parts: Vec<_> = paragraphs
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    Some(format!("{}; see --help", parts.join("; ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_split_from_any_host_but_a_bare_ipv6_address() {
        assert_eq!(split_port("node1:7"), Some(("node1", 7)));
        assert_eq!(split_port("[2001:db8::1]:7"), Some(("[2001:db8::1]", 7)));
        for host in ["node1", "2001:db8::1", "::1", "[2001:db8::1]"] {
            assert_eq!(split_port(host), None, "{host}");
        }
    }
}
