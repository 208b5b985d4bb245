//! Reading the results that `bw --json` and `lat --json` wrote, even after an editor has had them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Deserializer, Value};

use crate::output::{FORMAT, plain};
use crate::size::MAX_SIZE;
use crate::statistics::{median, noise_percent};

const MAX_FILE: u64 = 64 << 20;
const CURE: &str = "save a run with `verbline bw HOST --json > FILE`";

/// One size, over all the runs in a file.
#[derive(Clone, Copy)]
pub struct Figure {
    /// Messages per second for `bw`, and the median in microseconds for `lat`.
    pub value: f64,
    pub noise_percent: Option<f64>,
}

pub struct Saved {
    /// Its label, or else the file's name.
    pub name: String,
    /// The first run's document.
    pub first: Value,
    pub runs: usize,
    pub sizes: BTreeMap<usize, Figure>,
}

impl Saved {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() as u64 <= MAX_FILE,
                "it has more than 64 MiB, which no result has: {CURE}"
            );
            Self::parse(&decode(&bytes)?, path)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let documents: Vec<Value> = Deserializer::from_str(text)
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
        let first = documents.first().with_context(|| format!("it is empty: {CURE}"))?.clone();
        let mut samples = BTreeMap::<usize, (Vec<f64>, Vec<f64>)>::new();
        for document in &documents {
            let rows = rows(document)?;
            ensure!(
                ["test", "op"].iter().all(|field| document[field] == first[field]),
                "it holds runs of different tests: keep one kind in a file"
            );
            let field =
                if document["test"] == "lat" { "/latency_us/median" } else { "/messages_per_s" };
            for (index, row) in (1..).zip(rows) {
                let number = |field: &str, allowed: fn(&f64) -> bool| {
                    row.pointer(field).and_then(Value::as_f64).filter(allowed).with_context(|| {
                        format!(
                            "row {index} has no usable `{}`: {CURE}",
                            field[1..].replace('/', ".")
                        )
                    })
                };
                let size = number("/size", |size| {
                    (0.0..=MAX_SIZE as f64).contains(size) && size.fract() == 0.0
                })?;
                let (values, noises) = samples.entry(size as usize).or_default();
                values.push(number(field, |value| (1e-12..1e15).contains(value))?);
                noises.extend(row["noise_percent"].as_f64().filter(|it| (0.0..1e15).contains(it)));
            }
        }
        let figure = |(size, (values, noises)): (usize, (Vec<f64>, Vec<f64>))| {
            let noise = median(noises).into_iter().chain(noise_percent(&values)).reduce(f64::max);
            Some((size, Figure { value: median(values)?, noise_percent: noise }))
        };
        let name = plain(&first["label"].as_str().map_or(path.to_string_lossy(), Into::into));
        let sizes = samples.into_iter().filter_map(figure).collect();
        Ok(Self { name, first, runs: documents.len(), sizes })
    }
}

/// The rows of a document, if it is the result of a run that worked.
fn rows(document: &Value) -> Result<&[Value]> {
    let Some(format) = document["format"].as_f64() else {
        bail!("it has no `format`, so it is not a result of this tool: {CURE}");
    };
    ensure!(
        format == f64::from(FORMAT),
        "it has format {format}, and this release reads format {FORMAT}: use the release that wrote it"
    );
    if let Some(error) = document["error"].as_str() {
        bail!("its run failed ({error}): run that again");
    }
    let test = document["test"].as_str().unwrap_or("no known test");
    ensure!(
        ["bw", "lat"].contains(&test),
        "it is the result of {test}, and not of bw or lat: {CURE}"
    );
    let rows = document["results"].as_array().filter(|rows| !rows.is_empty());
    Ok(rows.with_context(|| format!("it has no `results`: {CURE}"))?)
}

/// UTF-8, or UTF-16 with a byte-order mark, as Windows programs save it.
fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.into()).ok(),
    };
    // Files that were joined have a mark each.
    Ok(text.context("it is not text in UTF-8 or UTF-16: save it as UTF-8")?.replace('\u{feff}', ""))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::collection::btree_map;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::seeded;

    fn read(bytes: &[u8]) -> Result<Saved> {
        Saved::parse(&decode(bytes)?, Path::new("a.json"))
    }

    fn result(test: &str, label: &str, figures: impl IntoIterator<Item = (usize, f64)>) -> Value {
        let row = |(size, figure)| match test {
            "bw" => json!({"size": size, "messages_per_s": figure, "noise_percent": 2}),
            _ => json!({"size": size, "latency_us": {"median": figure}, "noise_percent": 2}),
        };
        let rows: Value = figures.into_iter().map(row).collect();
        json!({"format": FORMAT, "test": test, "op": "send", "label": label, "results": rows})
    }

    #[test]
    fn a_result_reads_the_same_in_every_layout_and_encoding() {
        let figures =
            btree_map(0..=MAX_SIZE, (1..u32::MAX).prop_map(|it| f64::from(it) / 8.0), 1..6);
        let run = ("bw|lat", "[ -~é€𝄞]{1,9}", figures);
        let form = ("\r?\n?[ \t]{0,2}", 1..4_usize, 0..4);
        proptest!(seeded::config(), |((test, label, figures) in run, (newline, runs, encoding) in form)| {
            let text = format!("{:#}\n", result(&test, &label, figures.clone())).replace('\n', &newline);
            let marked = format!("\u{feff}{text}");
            let bytes: Vec<u8> = match encoding {
                0 => text.into(),
                1 => marked.into(),
                2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            };
            let saved = read(&bytes.repeat(runs)).unwrap();
            let found: BTreeMap<_, _> = saved.sizes.iter().map(|(&size, it)| (size, it.value)).collect();
            prop_assert_eq!((saved.name, saved.runs, found), (label, runs, figures));
        });
    }

    #[test]
    fn a_damaged_result_gives_figures_that_can_be_compared_or_names_a_cure() {
        let results = ["bw", "lat"].map(|test| result(test, "a", [(8, 5.0), (8, 6.0), (64, 7.0)]));
        let (taken, refused) = (Cell::new(0), Cell::new(0));
        proptest!(seeded::config(), |(bytes in seeded::damaged(results.into()))| match read(&bytes) {
            Ok(saved) => {
                taken.set(taken.get() + 1);
                prop_assert!(!saved.sizes.is_empty() && !saved.name.contains(char::is_control));
                for (size, Figure { value, noise_percent }) in saved.sizes {
                    prop_assert!(size <= MAX_SIZE && value > 0.0 && (value * value).is_normal());
                    // Two results' noises are added.
                    let noise = 2.0 * noise_percent.unwrap_or(0.0);
                    prop_assert!(noise >= 0.0 && noise.is_finite());
                }
            }
            Err(error) => {
                refused.set(refused.get() + 1);
                let text = error.to_string();
                prop_assert!([CURE, ": use ", ": save "].iter().any(|cure| text.contains(cure)), "{text}");
            }
        });
        assert!(taken.get() > 50 && refused.get() > 50, "{taken:?} and {refused:?}");
    }
}
