//! What the client prints. Nothing else writes to its standard output.

mod csv;
mod json;
mod picture;
mod table;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Error, Result};
use serde::Serialize;
use verbline::Route;

use crate::flags::Output;
use crate::link::is_shared_memory;
use crate::measure::{Latency, Measurement};
use crate::output::{self, print};
use crate::plan::{Memory, Op, Plan, Protocol};
use crate::tally::Tally;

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
    pub fn exposure(&self) -> String {
        self.route.exposure.map_or("none".into(), |exposure| exposure.to_string())
    }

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
    noise_percent: Option<f64>,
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
            noise_percent: measurement.noise_percent,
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
    output: Output,
    findings: Mutex<Findings>,
}

impl Report {
    pub fn new(output: Output) -> Self {
        Self { output, findings: Mutex::default() }
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(&self, setup: Setup) -> Result<()> {
        let mut findings = self.findings();
        let setup = findings.setup.insert(setup);
        match &self.output {
            Output { json: true, .. } => Ok(()),
            Output { csv: true, .. } => print(&csv::header()),
            output => print(&table::banner(setup, output)),
        }
    }

    pub fn add(&self, measurement: Measurement) -> Result<()> {
        let (row, mut findings) = (Row::from(measurement), self.findings());
        match (&self.output, &findings.setup) {
            (Output { json: true, .. }, _) | (_, None) => {}
            (Output { csv: true, label, .. }, Some(setup)) => {
                print(&csv::row(setup, label.as_deref(), &row))?
            }
            (output, _) => print(&table::row(&row, output))?,
        }
        findings.rows.push(row);
        Ok(())
    }

    pub fn count(&self, counters: Tally) {
        self.findings().counters = counters;
    }

    /// Ends the report of a run that failed with `error`, or succeeded. Only the first call counts.
    pub fn finish(&self, error: Option<&Error>) -> Result<()> {
        let mut findings = self.findings();
        if std::mem::replace(&mut findings.finished, true) {
            return Ok(());
        }
        let verified =
            error.is_none() && findings.setup.as_ref().is_some_and(|setup| setup.plan.verify);
        if self.output.json {
            output::print_json(
                json::body(&findings, self.output.label.as_deref(), verified),
                error,
            )?;
        } else if self.output.is_table() && verified {
            print(&table::verdict(&findings.rows))?;
        }
        match (&self.output.plot, &findings.setup, &findings.rows[..]) {
            (Some(path), Some(setup), rows @ [_, ..]) => {
                output::write_file(path, &picture::draw(setup, rows, &self.output))
            }
            _ => Ok(()),
        }
    }
}
