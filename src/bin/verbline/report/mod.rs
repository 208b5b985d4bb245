//! What the client prints. Nothing else writes to its standard output.

mod csv;
mod findings;
mod json;
mod picture;
mod table;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Error, Result};

pub use self::findings::Setup;
use self::findings::{Findings, Row};
use crate::flags::Output;
use crate::measure::Measurement;
use crate::output::{self, print};
use crate::tally::Tally;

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
