//! Reading the results that `--json` wrote, even after an editor has had them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Deserializer, Value};

use crate::output::{FORMAT, plain};
use crate::size::MAX_SIZE;

/// Room for a matrix of about 700 ranks. Parsed, it takes several times as much.
const MAX_FILE: u64 = 256 << 20;
pub const CURE: &str = "save a run of `verbline bw`, `lat` or `matrix` with `--json > FILE`";

pub struct Saved {
    /// Its label, or else the file's name.
    pub name: String,
    /// The command that made it, such as `bw --op put`.
    pub test: String,
    /// One document or more.
    pub runs: Vec<Value>,
    path: String,
}

impl Saved {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() as u64 <= MAX_FILE,
                "it has more than 256 MiB: keep fewer runs in it, or save a matrix of fewer ranks"
            );
            Self::parse(&bytes, path)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        // A byte-order mark, as Windows programs write, overrides the encoding.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        ensure!(!is_malformed, "it is not text in UTF-8 or UTF-16: save it as UTF-8");
        // Files that were joined have a mark each.
        let text = text.replace('\u{feff}', "");
        let values: Vec<Value> = Deserializer::from_str(&text)
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|error| match text.trim_start() {
                _ if error.is_eof() => {
                    anyhow!("it ends in the middle of a result, at line {}: {CURE}", error.line())
                }
                text if text.starts_with("Verbline ") => {
                    anyhow!("it holds a table and not JSON: {CURE}")
                }
                text if text.starts_with("label,") => anyhow!("it holds CSV and not JSON: {CURE}"),
                _ => anyhow!("it is not JSON ({error}): mend it there, or {CURE}"),
            })?;
        // `jq --slurp` makes a list of the runs.
        let runs: Vec<_> = values
            .into_iter()
            .flat_map(|value| match value {
                Value::Array(runs) => runs,
                run => vec![run],
            })
            .collect();
        let first = runs.first().with_context(|| format!("it is empty: {CURE}"))?;
        let test = test_of(first)?;
        for run in &runs {
            ensure!(
                test_of(run)? == test,
                "it holds runs of different tests: keep one kind in a file"
            );
        }
        let name = plain(&first["label"].as_str().map_or(path.to_string_lossy(), Into::into));
        Ok(Self { name, test, runs, path: path.display().to_string() })
    }

    /// Takes each run's figures, and names the file if they cannot be used.
    pub fn each_run(&self, take: impl FnMut(&Value) -> Result<()>) -> Result<()> {
        self.runs.iter().try_for_each(take).with_context(|| format!("cannot read {}", self.path))
    }

    pub fn heading(&self) -> String {
        let (count, first) = (self.runs.len(), &self.runs[0]);
        let known = |word, field: &str| first[field].as_str().map(|text| format!(" {word} {text}"));
        let origin: String =
            [known("from", "client_host"), known("at", "date")].into_iter().flatten().collect();
        plain(&format!("{}, {count} run{}{origin}", self.name, if count == 1 { "" } else { "s" }))
    }
}

/// The command whose result a document is, if it has figures to compare.
fn test_of(run: &Value) -> Result<String> {
    ensure!(
        !run["format"].is_string(),
        "it has its numbers in quotes: use the file that the tool wrote"
    );
    let Some(format) = run["format"].as_f64() else {
        bail!("it has no `format`, so it is not a result of this tool: {CURE}");
    };
    ensure!(
        format == f64::from(FORMAT),
        "it has format {format}, and this release reads format {FORMAT}: use the release that wrote it"
    );
    // A matrix that finds a dead link has done its work, if it has tried all the others.
    let is_tried = |link: &Value| link["mib_per_s"].is_number() || link["error"].is_string();
    let is_whole = run["links"]
        .as_array()
        .is_some_and(|links| !links.is_empty() && links.iter().all(is_tried));
    if let Some(error) = run["error"].as_str().filter(|_| !is_whole) {
        bail!("its run failed ({error}): run that again");
    }
    match run["test"].as_str().unwrap_or("no known test") {
        "matrix" => Ok("matrix".into()),
        test @ ("bw" | "lat") => {
            Ok(format!("{test} --op {}", run["op"].as_str().unwrap_or("send")))
        }
        test => bail!("it is the result of {test}, and not of bw, lat or matrix: {CURE}"),
    }
}

/// The entries of a run's list, of which there must be some.
pub fn entries<'a>(run: &'a Value, field: &str) -> Result<&'a [Value]> {
    let entries = run[field].as_array().filter(|entries| !entries.is_empty());
    Ok(entries.with_context(|| format!("it has no `{field}`: {CURE}"))?)
}

/// The rate or the time at `pointer` in `entry`. Errors call the entry `what`.
pub fn amount(entry: &Value, pointer: &str, what: &str) -> Result<f64> {
    number(entry, pointer, what, |value| (1e-12..1e15).contains(&value))
}

/// A size or a rank.
pub fn whole(entry: &Value, pointer: &str, what: &str) -> Result<usize> {
    let is_whole = |value: f64| (0.0..=MAX_SIZE as f64).contains(&value) && value.fract() == 0.0;
    Ok(number(entry, pointer, what, is_whole)? as usize)
}

fn number(entry: &Value, pointer: &str, what: &str, allowed: fn(f64) -> bool) -> Result<f64> {
    let number = entry.pointer(pointer).and_then(Value::as_f64).filter(|&value| allowed(value));
    number.with_context(|| {
        format!("{what} has no usable `{}`: {CURE}", pointer[1..].replace('/', "."))
    })
}
