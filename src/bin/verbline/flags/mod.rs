//! The command line: its subcommands, and one line for each mistake in it.

mod examination;
mod fabric;
mod measure;
mod output;
mod perftest;

use std::ffi::OsString;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

pub use self::examination::Examination;
pub use self::fabric::Fabric;
use self::measure::{Flags, StreamFlags};
pub use self::measure::{Invocation, Role, Target};
pub use self::output::Output;
use crate::completions::Shell;
use crate::plan::{MAX_DURATION, Test};
use crate::{compare, loopback, matrix, mpi, selftest};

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
    /// Measure every link of a job, and name the slow ones: `mpiexec -n 8 verbline matrix`
    Matrix(matrix::Command),
    /// Give the change between two saved results, size by size
    Compare(compare::Command),
    /// Check this host, and the path to another, and say how to cure what is wrong
    Doctor(Examination),
    /// Try this host's adapter against the rules that Verbline relies on, and write a report
    Selftest(selftest::Command),
    #[command(flatten)]
    Mpi(mpi::Command),
    /// Print the man page: `verbline manual | man -l -`
    Manual,
    /// Print a shell's completions: `source <(verbline completions bash)`
    Completions {
        /// The shell that will read them
        shell: Shell,
    },
}

/// What the command line asks for.
pub enum Task {
    Measure(Box<Invocation>),
    LoopbackServer(Box<Invocation>),
    Matrix(matrix::Command),
    Compare(compare::Command),
    Doctor(Examination),
    Selftest(selftest::Command),
    Mpi(mpi::Command),
    Manual,
    Completions(Shell),
}

/// Every subcommand and flag, with its help.
pub fn grammar() -> clap::Command {
    CommandLine::command()
}

pub fn parse(arguments: &[OsString]) -> Result<Task, clap::Error> {
    // It is outside the grammar, since completions would offer even a hidden word.
    if let [program, word, rest @ ..] = arguments
        && word == loopback::WORD
    {
        return parse(&[&[program.clone(), "bw".into()], rest].concat()).map(|task| match task {
            Task::Measure(invocation) => Task::LoopbackServer(invocation),
            other => other,
        });
    }
    let line = CommandLine::try_parse_from(arguments)
        .map_err(|error| perftest::advice(&error, arguments).map_or(error, refusal))?;
    let measure = |test, flags, stream| {
        Invocation::new(test, flags, stream).map(|run| Task::Measure(run.into()))
    };
    let task = match line.command {
        Command::Bw { flags, stream } => measure(Test::Bw, flags, stream),
        Command::Lat { flags } => measure(Test::Lat, flags, StreamFlags::default()),
        Command::Matrix(command) => command.fabric.check().map(|()| Task::Matrix(command)),
        Command::Compare(command) => Ok(Task::Compare(command)),
        Command::Doctor(mut flags) => flags.settle().map(|()| Task::Doctor(flags)),
        Command::Selftest(mut command) => {
            command.examination.settle().map(|()| Task::Selftest(command))
        }
        Command::Mpi(command) => Ok(Task::Mpi(command)),
        Command::Manual => Ok(Task::Manual),
        Command::Completions { shell } => Ok(Task::Completions(shell)),
    };
    task.map_err(refusal)
}

fn refusal(mistake: impl std::fmt::Display) -> clap::Error {
    clap::Error::raw(ErrorKind::InvalidValue, mistake)
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let time = text
        .strip_suffix('s')
        .unwrap_or(text)
        .parse()
        .ok()
        .and_then(|time| Duration::try_from_secs_f64(time).ok());
    time.filter(|time| (Duration::from_millis(1)..=MAX_DURATION).contains(time))
        .ok_or_else(|| format!("use a number of seconds from 0.001 to {}", MAX_DURATION.as_secs()))
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("use a number from 0 to 100")
}

/// The host and the port of `HOST[:PORT]` and `--port` together.
fn host_and_port(
    host: Option<String>,
    port: Option<u16>,
) -> Result<(Option<String>, Option<u16>), &'static str> {
    let (host, port) = match host.as_deref().and_then(split_port) {
        Some((_, own)) if port.is_some_and(|port| port != own) => {
            return Err("HOST names one port and --port another: give only one");
        }
        Some((name, own)) => (Some(name.into()), Some(own)),
        None => (host, port),
    };
    if host.is_some() && port == Some(0) {
        return Err("a client cannot connect to port 0: give the server's port");
    }
    Ok((host, port))
}

/// Splits `node1:18515` or `[2001:db8::1]:18515`, and leaves a bare IPv6 address alone.
fn split_port(host: &str) -> Option<(&str, u16)> {
    let (name, port) = host.rsplit_once(':')?;
    (name.ends_with(']') || !name.contains(':')).then_some((name, port.parse().ok()?))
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
