//! `verbline`: measures bandwidth and latency between two processes, through the library's public
//! API alone. `docs/tool.md` is its manual.

mod client;
mod flags;
mod link;
mod loopback;
mod measure;
mod mpi;
mod plan;
mod report;
mod server;
mod size;
mod tally;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::flags::{Invocation, Role, Task};
use crate::report::Report;

const BAD_FLAG: u8 = 2;
/// What a shell reports for a program that SIGPIPE ended.
const OUTPUT_CLOSED: u8 = 141;

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("off")).init();
    let invocation = match Invocation::parse(std::env::args_os()) {
        Ok(Task::Measure(invocation)) => invocation,
        Ok(Task::Mpi(command)) => return mpi::run(&command),
        Err(error) => return refuse(&error),
    };
    match run(&invocation) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            OUTPUT_CLOSED.into()
        }
        Err(error) => {
            say(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(invocation: &Invocation) -> Result<()> {
    match &invocation.role {
        Role::Server { once } => server::run(invocation, *once),
        Role::LoopbackServer => loopback::serve(invocation),
        Role::Client(target) => {
            let mut report = Report::new(invocation.style);
            let outcome = client::run(invocation, target, &mut report);
            let written = report.finish(outcome.as_ref().err().map(|error| format!("{error:#}")));
            outcome.and(written)
        }
    }
}

/// Answers a command line that starts no run: a mistake, or a request for help.
fn refuse(error: &clap::Error) -> ExitCode {
    let Some(mistake) = flags::mistake(error) else {
        let _ = error.print();
        return if error.use_stderr() { BAD_FLAG.into() } else { ExitCode::SUCCESS };
    };
    say(format_args!("error: {mistake}"));
    if std::env::args_os().any(|argument| argument == "--json") {
        let _ = Report::new(report::Style::Json).finish(Some(mistake));
    }
    BAD_FLAG.into()
}

/// Writes one line to standard error. Part of it may come from a peer, so control characters go.
fn say(message: impl Display) {
    let line = message.to_string().replace(char::is_control, " ");
    // One write, so that two processes on a terminal do not mix their lines.
    let _ = io::stderr().write_all(format!("verbline: {line}\n").as_bytes());
}
