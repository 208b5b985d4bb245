//! The command line: its subcommands, and one line for each mistake in it.

mod examination;
mod fabric;
mod measure;
mod output;
mod perftest;
mod subcommands;
mod values;

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

pub use self::examination::Examination;
pub use self::fabric::Fabric;
pub use self::measure::{Bounds, Invocation, Role, Target, Terms};
use self::measure::{Flags, StreamFlags};
pub use self::output::Output;
use self::perftest::Sorted;
pub use self::subcommands::{Compare, Matrix, Mpi, Selftest, Shell};
use crate::output::{list, say};
use crate::plan::Test;

pub const DEFAULT_PORT: u16 = 18515;
/// The subcommand of the server that `--loopback` starts. It takes the flags of `bw`.
pub const LOOPBACK_SERVER: &str = "__loopback-server";

/// Measures bandwidth and latency over RDMA or shared memory.
///
/// Start `verbline bw` on one host and `verbline bw HOST` on another, or try `verbline bw --loopback`.
/// A line of perftest's may follow `verbline` as it is: `verbline ib_write_bw -a -F HOST`.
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
    Matrix(Matrix),
    /// Give the change between two saved results, size by size or link by link
    Compare(Compare),
    /// Check this host, and the path to another, and say how to cure what is wrong
    Doctor(Examination),
    /// Try this host's adapter against the rules that Verbline relies on, and write a report
    Selftest(Selftest),
    #[command(flatten)]
    Mpi(Mpi),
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
    Matrix(Matrix),
    Compare(Compare),
    Doctor(Examination),
    Selftest(Selftest),
    Mpi(Mpi),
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
        && word == LOOPBACK_SERVER
    {
        return parse(&[&[program.clone(), "bw".into()], rest].concat()).map(|task| match task {
            Task::Measure(invocation) => Task::LoopbackServer(invocation),
            other => other,
        });
    }
    let Some(Sorted { command, mut own, harmless, mut refusals }) =
        perftest::sort(&grammar(), arguments)
    else {
        return understand(arguments);
    };
    let mut task = understand(&[command.clone(), own.concat()].concat());
    if task.as_ref().is_err_and(|error| error.use_stderr()) {
        // clap stops at the first mistake, so each argument is tried alone, and then the good ones.
        own.retain(|argument| {
            let error = CommandLine::try_parse_from(command.iter().chain(argument)).err();
            error.as_ref().and_then(cause).map(|cause| refusals.push(cause)).is_none()
        });
        task = understand(&[command, own.concat()].concat());
        refusals.extend(task.as_ref().err().and_then(cause));
    }
    if !refusals.is_empty() {
        return Err(refusal(refusals.join("; ")));
    }
    if task.is_ok() && !harmless.is_empty() {
        say(format_args!("note: these flags of perftest change nothing here: {}", list(harmless)));
    }
    task
}

fn understand(arguments: &[OsString]) -> Result<Task, clap::Error> {
    let line = CommandLine::try_parse_from(arguments)?;
    let measure = |test, flags, stream| {
        Invocation::new(test, flags, stream).map(|run| Task::Measure(run.into())).map_err(refusal)
    };
    match line.command {
        Command::Bw { flags, stream } => measure(Test::Bw, flags, stream),
        Command::Lat { flags } => measure(Test::Lat, flags, StreamFlags::default()),
        Command::Matrix(command) => {
            command.fabric.check().map(|()| Task::Matrix(command)).map_err(refusal)
        }
        Command::Compare(command) => Ok(Task::Compare(command)),
        Command::Doctor(mut flags) => flags.settle().map(|()| Task::Doctor(flags)).map_err(refusal),
        Command::Selftest(mut command) => {
            command.examination.settle().map(|()| Task::Selftest(command)).map_err(refusal)
        }
        Command::Mpi(command) => Ok(Task::Mpi(command)),
        Command::Manual => Ok(Task::Manual),
        Command::Completions { shell } => Ok(Task::Completions(shell)),
    }
}

fn refusal(mistake: impl std::fmt::Display) -> clap::Error {
    clap::Error::raw(ErrorKind::InvalidValue, mistake)
}

/// What is wrong with a command line, in one line. `None` if clap has help or a version to print.
pub fn mistake(error: &clap::Error) -> Option<String> {
    Some(cause(error)? + "; see --help")
}

fn cause(error: &clap::Error) -> Option<String> {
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
    Some(parts.join("; "))
}
