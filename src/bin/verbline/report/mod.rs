//! What the client prints. Nothing else writes to its standard output.

mod json;
mod table;

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use serde::Serialize;
use verbline::Route;

use crate::link::is_shared_memory;
use crate::measure::{Latency, Measurement};
use crate::plan::{Memory, Op, Plan, Protocol};
use crate::tally::Tally;
use crate::terminal;

#[derive(Clone, Copy)]
pub enum Style {
    /// A banner, then each row as it finishes.
    Table { gigabits: bool },
    /// One document at the end, whether the run succeeded or not.
    Json,
}

/// What a run is made with.
pub struct Setup {
    pub plan: Plan,
    pub route: Route,
    pub server: String,
    pub client_memory: Memory,
    pub server_memory: Memory,
    /// Those that the client's threads are pinned to.
    pub cpus: Vec<usize>,
    pub settings: Vec<(&'static str, String)>,
}

impl Setup {
    /// On shared memory, whether large messages are copied once and not twice.
    pub fn single_copy(&self) -> Option<bool> {
        // Puts and gets always go through the rings.
        let read = self.plan.op == Op::Send && self.plan.protocol != Protocol::Eager;
        is_shared_memory(&self.route).then_some(read && self.route.reads_in_flight > 0)
    }
}

/// One size's result. The field names are those of the JSON.
#[derive(Serialize)]
struct Row {
    size: usize,
    iterations: u64,
    messages: u64,
    seconds: f64,
    tx_depth: usize,
    mib_per_s: f64,
    gbit_per_s: f64,
    messages_per_s: f64,
    cpu_percent: f64,
    server_cpu_percent: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_us: Option<Latency>,
}

impl From<Measurement> for Row {
    fn from(measurement: Measurement) -> Self {
        let Measurement { size, iterations, messages, elapsed, depth, latency, .. } = measurement;
        let seconds = elapsed.as_secs_f64();
        let messages_per_s = messages as f64 / seconds;
        let bytes_per_s = messages_per_s * size as f64;
        Self {
            size,
            iterations,
            messages,
            seconds,
            tx_depth: depth,
            mib_per_s: bytes_per_s / f64::from(1 << 20),
            gbit_per_s: bytes_per_s * 8.0 / 1e9,
            messages_per_s,
            cpu_percent: measurement.cpu_percent,
            server_cpu_percent: measurement.server_cpu_percent,
            latency_us: latency,
        }
    }
}

/// What is known of a run so far.
#[derive(Default)]
struct Findings {
    setup: Option<Setup>,
    rows: Vec<Row>,
    counters: Tally,
    finished: bool,
}

/// Shared, since after Ctrl-C another thread may have to finish it.
pub struct Report {
    style: Style,
    findings: Mutex<Findings>,
}

impl Report {
    pub fn new(style: Style) -> Self {
        Self { style, findings: Mutex::default() }
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(&self, setup: Setup) -> Result<()> {
        let mut findings = self.findings();
        let setup = findings.setup.insert(setup);
        match self.style {
            Style::Table { gigabits } => print(&table::banner(setup, gigabits)),
            Style::Json => Ok(()),
        }
    }

    pub fn add(&self, measurement: Measurement) -> Result<()> {
        let (row, mut findings) = (Row::from(measurement), self.findings());
        if let Style::Table { gigabits } = self.style {
            print(&table::row(&row, gigabits))?;
        }
        findings.rows.push(row);
        Ok(())
    }

    pub fn count(&self, counters: Tally) {
        self.findings().counters = counters;
    }

    /// Ends the report of a run that failed with `error`, or succeeded. Only the first call counts.
    pub fn finish(&self, error: Option<String>) -> Result<()> {
        let mut findings = self.findings();
        if std::mem::replace(&mut findings.finished, true) {
            return Ok(());
        }
        let verified =
            error.is_none() && findings.setup.as_ref().is_some_and(|setup| setup.plan.verify);
        match self.style {
            Style::Json => print(&json::document(&findings, verified, error)?),
            Style::Table { .. } if verified => print(&table::verdict(&findings.rows)),
            Style::Table { .. } => Ok(()),
        }
    }
}

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(text: &str) -> Result<()> {
    let _progress = terminal::clear();
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")
}
