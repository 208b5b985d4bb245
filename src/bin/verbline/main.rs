//! `verbline`: measures bandwidth and latency between two processes, through the library's public
//! API alone. `docs/tool.md` is its manual.

mod adapters;
mod check;
mod client;
mod compare;
mod completions;
mod connection;
mod cpu;
mod doctor;
mod egress;
mod flags;
mod loopback;
mod manual;
mod matrix;
mod measure;
mod mpi;
mod output;
mod plan;
mod plot;
mod report;
#[cfg(test)]
mod seeded;
mod selftest;
mod server;
mod size;
mod station;
mod statistics;
mod sysfs;
mod tally;
mod terminal;

use std::io;
use std::process::{self, ExitCode};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::flags::{Invocation, Output, Role, Target, Task};
use crate::output::{OUTPUT_CLOSED, say};
use crate::report::Report;

const BAD_FLAG: u8 = 2;
/// What a shell reports for a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("off")).init();
    let outcome = match flags::parse(&std::env::args_os().collect::<Vec<_>>()) {
        Ok(Task::Measure(invocation)) => match &invocation.role {
            &Role::Server { once, bounds } => server::run(&invocation, once, bounds),
            Role::Client(target) => measure(&invocation, target),
        }
        .map(|()| 0),
        Ok(Task::LoopbackServer(invocation)) => loopback::serve(&invocation).map(|()| 0),
        Ok(Task::Matrix(command)) => matrix::run(&command).map(|()| 0),
        Ok(Task::Compare(command)) => compare::run(&command),
        Ok(Task::Doctor(examination)) => doctor::run(&examination),
        Ok(Task::Selftest(command)) => selftest::run(&command),
        Ok(Task::Manual) => manual::print().map(|()| 0),
        Ok(Task::Completions(shell)) => completions::print(shell).map(|()| 0),
        Ok(Task::Mpi(command)) => return mpi::run(&command),
        Err(error) => return refuse(&error),
    };
    conclude(outcome).into()
}

/// Says why the run failed, if it did, and returns the exit status.
fn conclude(outcome: Result<u8>) -> u8 {
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => OUTPUT_CLOSED,
        Err(error) => {
            say(format_args!("error: {error:#}"));
            if terminal::is_interrupted() { INTERRUPTED } else { 1 }
        }
        Ok(_) if terminal::is_interrupted() => INTERRUPTED,
        Ok(status) => status,
    }
}

fn measure(invocation: &Invocation, target: &Target) -> Result<()> {
    let finish = |report: &Report, outcome: Result<()>| {
        terminal::end();
        let written = report.finish(outcome.as_ref().err());
        outcome.and(written)
    };
    let report = Arc::new(Report::new(invocation.output().clone()));
    let so_far = report.clone();
    terminal::attend(move || {
        let stuck = anyhow!("interrupted while waiting for the server: check that it is running");
        process::exit(conclude(finish(&so_far, Err(stuck)).map(|()| 0)).into());
    })?;
    finish(&report, client::run(invocation, target, &report))
}

/// Answers a command line that starts no run: a mistake, or a request for help.
fn refuse(error: &clap::Error) -> ExitCode {
    let Some(mistake) = flags::mistake(error) else {
        let _ = error.print();
        return if error.use_stderr() { BAD_FLAG.into() } else { ExitCode::SUCCESS };
    };
    say(format_args!("error: {mistake}"));
    if std::env::args_os().any(|argument| argument == "--json") {
        let _ =
            Report::new(Output { json: true, ..Output::default() }).finish(Some(&anyhow!(mistake)));
    }
    BAD_FLAG.into()
}
