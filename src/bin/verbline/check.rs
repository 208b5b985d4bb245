//! The outcome of one check by `doctor` or `selftest`, and a run of them.

use std::fmt;

use anyhow::{Error, Result};
use serde::Serialize;

use crate::output::{plain, print};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Transfers work, but more slowly, or not everywhere.
    Warning,
    Failed,
    Skipped,
}

/// The field names are those of the JSON.
#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Status::Ok, detail: detail.into(), cure: None }
    }

    pub fn skipped(name: &'static str, why: impl Into<String>) -> Self {
        Self { status: Status::Skipped, ..Self::ok(name, why) }
    }

    pub fn failed(name: &'static str, detail: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { name, status: Status::Failed, detail: detail.into(), cure: Some(cure.into()) }
    }

    pub fn warning(name: &'static str, detail: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::failed(name, detail, cure).at_most_a_warning()
    }

    /// An error's text ends with its cure, after a colon.
    pub fn of_error(name: &'static str, error: &Error) -> Self {
        let text = format!("{error:#}");
        match text.rsplit_once(": ") {
            Some((cause, cure)) => Self::failed(name, cause, cure),
            None => Self::failed(name, text, "run it again with RUST_LOG=debug for the reason"),
        }
    }

    pub fn at_most_a_warning(self) -> Self {
        Self { status: if self.has_failed() { Status::Warning } else { self.status }, ..self }
    }

    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
            Status::Skipped => "skipped",
        };
        write!(f, "{status:8} {:14} {}", self.name, plain(&self.detail))?;
        self.cure
            .iter()
            .try_for_each(|cure| write!(f, "\n{:8} {:14} {}", "", "  cure:", plain(cure)))
    }
}

/// Checks so far, each printed as it comes unless they are for a document.
pub struct Checks {
    pub all: Vec<Check>,
    pub prints: bool,
}

impl Checks {
    pub fn add(&mut self, checks: impl IntoIterator<Item = Check>) -> Result<()> {
        for check in checks {
            if self.prints {
                print(&check.to_string())?;
            }
            self.all.push(check);
        }
        Ok(())
    }

    pub fn count(&self, status: Status) -> usize {
        self.all.iter().filter(|check| check.status == status).count()
    }

    pub fn summary(&self) -> String {
        let [ok, warnings, failed, skipped] =
            [Status::Ok, Status::Warning, Status::Failed, Status::Skipped].map(|it| self.count(it));
        format!("{ok} ok, {warnings} with a warning, {failed} failed, {skipped} skipped")
    }

    pub fn exit_status(&self) -> u8 {
        (self.count(Status::Failed) > 0).into()
    }
}
