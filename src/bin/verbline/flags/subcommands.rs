//! The flags of the subcommands other than `bw`, `lat` and `doctor`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};

use super::examination::Examination;
use super::fabric::Fabric;
use super::output::Output;
use super::values::{percent, seconds};
use crate::size;

#[derive(Args)]
pub struct Matrix {
    #[command(flatten)]
    pub fabric: Fabric,
    /// The message size for bandwidth. Latency is for 8 bytes
    #[arg(short, long, value_parser = payload, default_value = "1MiB")]
    pub size: usize,
    /// Stream in each direction of a link, and for each total, for this long
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = seconds, default_value = "0.2")]
    pub duration: Duration,
    /// Measure one pair at a time, and not as many as share no rank
    #[arg(long)]
    pub serial: bool,
    /// Call a link slow below this share of the typical bandwidth
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "70")]
    pub threshold: f64,
    /// Call a link slow above this many times the typical latency
    #[arg(long, value_name = "FACTOR", value_parser = factor, default_value = "3")]
    pub latency_threshold: f64,
    /// Give up on a link that is silent this long, plus a second per MiB in flight
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "10")]
    pub timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.parse().ok().filter(|factor| (1.0..=1e9).contains(factor));
    factor.ok_or("use a number from 1 up, such as 3")
}

fn payload(text: &str) -> Result<usize, String> {
    Some(size::parse(text)?).filter(|&size| size > 0).ok_or("use 1 byte or more".into())
}

#[derive(Args)]
pub struct Compare {
    /// The earlier result of `bw`, `lat` or `matrix` with --json. Several runs in one file give better noise
    #[arg(value_name = "A.json")]
    pub before: PathBuf,
    /// The later one
    #[arg(value_name = "B.json")]
    pub after: PathBuf,
    /// Exit with 3 if a size or a link is worse by more than this, and by more than its noise. One that B lacks is then an error
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub max_regression: Option<f64>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Selftest {
    #[command(flatten)]
    pub examination: Examination,
    /// Write the report to this file
    #[arg(long, value_name = "FILE", default_value = "verbline-selftest.txt")]
    pub report: PathBuf,
}

#[derive(Subcommand)]
pub enum Mpi {
    /// Run an MPI job on Verbline: `verbline exec -- mpiexec -n 4 ./app`
    Exec {
        /// The launcher and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Print what `exec` sets, for a job script: `eval "$(verbline env)"`
    Env {
        /// The command that the script will run, to check its MPI [default: mpiexec]
        #[arg(trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}
