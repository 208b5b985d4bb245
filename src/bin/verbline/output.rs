//! Writing results and notes: the standard streams, versioned JSON, CSV, figures and files.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use crate::terminal;

/// Within one format, fields are only ever added.
pub const FORMAT: u32 = 1;
/// What a shell reports for a program that SIGPIPE ended.
pub const OUTPUT_CLOSED: u8 = 141;

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(text: &str) -> Result<()> {
    let _progress = terminal::clear();
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")
}

/// Writes one line to standard error. Part of it may come from a peer, so control characters go.
pub fn say(message: impl Display) {
    let line = plain(&message.to_string());
    let _progress = terminal::clear();
    // One write, so that two processes on a terminal do not mix their lines.
    let _ = io::stderr().write_all(format!("verbline: {line}\n").as_bytes());
}

/// The present time, in RFC 3339 and UTC.
pub fn date() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// Prints a document, with the fields that every document has.
pub fn print_json(body: impl Serialize, error: Option<&anyhow::Error>) -> Result<()> {
    #[derive(Serialize)]
    struct Document<T> {
        format: u32,
        version: &'static str,
        date: String,
        #[serde(flatten)]
        body: T,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    }
    let (version, error) = (env!("CARGO_PKG_VERSION"), error.map(|error| format!("{error:#}")));
    print(&serde_json::to_string_pretty(&Document {
        format: FORMAT,
        version,
        date: date(),
        body,
        error,
    })?)
}

/// One line of CSV. Text is always quoted, and kept from being taken for a spreadsheet's formula.
pub fn csv_line(cells: impl IntoIterator<Item = Value>) -> String {
    let cell = |value| match value {
        Value::Null => String::new(),
        Value::String(text) => {
            let text = plain(&text);
            let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
            format!("\"{guard}{}\"", text.replace('"', "\"\""))
        }
        other => other.to_string(),
    };
    cells.into_iter().map(cell).collect::<Vec<_>>().join(",")
}

/// Text from elsewhere, without the characters that would steer a terminal or that XML forbids.
pub fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// As many findings of one kind as tell a reader anything, and how many more there are.
pub fn first_lines(findings: Vec<String>) -> impl Iterator<Item = String> {
    const MOST: usize = 20;
    let rest = findings.len().saturating_sub(MOST);
    let more = (rest > 0).then(|| format!("and {rest} more: see --csv or --plot"));
    findings.into_iter().take(MOST).map(|line| plain(&line)).chain(more)
}

/// Two decimals, or as many as it takes to show two digits.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (1.0 - value.log10().floor()).clamp(2.0, 9.0) } else { 2.0 };
    format!("{value:.*}", decimals as usize)
}

/// Fails now, and not after a long run, if the file cannot be written. It is left as it is.
pub fn check_writable(path: &Path) -> Result<()> {
    let existed = path.symlink_metadata().is_ok();
    File::options().append(true).create(true).open(path).with_context(|| unwritable(path))?;
    if !existed {
        let _ = fs::remove_file(path);
    }
    Ok(())
}

pub fn write_file(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| unwritable(path))
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}, so name another file", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_figure_is_not_rounded_to_zero() {
        assert_eq!(
            [0.0, 0.000_123, 0.056, 0.5, 12_345.678].map(figure),
            ["0.00", "0.00012", "0.056", "0.50", "12345.68"]
        );
    }
}
