//! The JSON that each release wrote, in `samples/VERSION`, which this one must keep faith with.
//!
//! `SAVE_SAMPLES=1` first writes those that this version lacks. Before committing them, take the
//! host's names and paths out of them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::launcher::launch;
use crate::process::{Outcome, assert_near, number, run, tool};
use crate::{HostTests, tests};

pub const TESTS: HostTests = tests![
    every_field_of_every_sample_is_still_written,
    compare_reads_every_row_of_a_sample_or_says_what_it_is,
];

/// Each sample's name, and the arguments that make it, in its own directory.
const SAMPLES: &[(&str, &str)] = &[
    ("bw", "bw --loopback --transport shm -s 8 -n 5000 --label sample"),
    ("lat", "lat --loopback --transport shm -s 8 -n 500 --verify"),
    ("put", "bw --loopback --transport shm --op put -s 8 -n 5000"),
    ("failure", "bw --loopback --plot missing/a.svg"),
    ("compare", "compare bw.json bw.json --max-regression 5"),
    ("matrix", "matrix --transport shm -s 64k -D 0.05"),
    ("doctor", "doctor -d missing0"),
    ("selftest", "selftest --transport shm --report /dev/null"),
];

/// What is inside these is for people, and may change.
const OPAQUE: [&str; 4] = [".host_checks", ".system", ".adapters", ".notes"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tool/samples")
}

/// The name, the path and the content of every sample.
fn saved() -> Vec<(String, PathBuf, Value)> {
    let list = |path: PathBuf| fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        let document = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        (path.file_stem().unwrap().to_str().unwrap().to_owned(), path, document)
    };
    let saved: Vec<_> = list(root()).flat_map(list).map(read).collect();
    let names: BTreeSet<_> = saved.iter().map(|(name, ..)| name.as_str()).collect();
    assert_eq!(names, SAMPLES.iter().map(|(name, _)| *name).collect());
    saved
}

fn make(name: &str, directory: &Path) -> Outcome {
    let (_, arguments) = SAMPLES.iter().find(|(known, _)| *known == name).unwrap();
    let mut command = tool(&format!("{arguments} --json"));
    command.current_dir(directory);
    if name == "matrix" { launch(3, &mut command) } else { run(&mut command) }
}

/// Each field's place, such as `.results[].size`, and again with its type unless it is null.
fn fields(value: &Value, place: &str) -> BTreeSet<String> {
    let kind = match value {
        Value::Null => return [place.into()].into(),
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a number",
        Value::Number(_) => "a whole number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    };
    let mut found = BTreeSet::from([place.into(), format!("{place} as {kind}")]);
    if !OPAQUE.contains(&place) {
        for item in value.as_array().into_iter().flatten() {
            found.extend(fields(item, &format!("{place}[]")));
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            found.extend(fields(field, &format!("{place}.{name}")));
        }
    }
    found
}

fn save_missing() {
    let directory = root().join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(&directory).unwrap();
    for (name, _) in SAMPLES {
        let path = directory.join(format!("{name}.json"));
        if !path.exists() {
            fs::write(path, make(name, &directory).stdout.join("\n") + "\n").unwrap();
        }
    }
}

fn every_field_of_every_sample_is_still_written() {
    if std::env::var_os("SAVE_SAMPLES").is_some() {
        save_missing();
    }
    for (name, path, then) in saved() {
        let now = make(&name, path.parent().unwrap()).json();
        let lost = &fields(&then, "") - &fields(&now, "");
        assert!(lost.is_empty(), "{} has {lost:#?}, and this lacks them: {now:#}", path.display());
        for name in ["format", "test", "op", "transport"] {
            assert_eq!(now[name], then[name], "`{name}` of {}", path.display());
        }
    }
}

fn compare_reads_every_row_of_a_sample_or_says_what_it_is() {
    for (_, path, sample) in saved() {
        let outcome = run(tool("compare --json").args([&path, &path]));
        let figure = match sample["test"].as_str() {
            Some("bw") => "/mib_per_s",
            Some("lat") => "/latency_us/median",
            Some("matrix") => {
                let changes = outcome.succeeded().json()["results"].take();
                for (link, change) in sample["links"].as_array().unwrap().iter().zip(0..) {
                    let change = &changes[change];
                    assert_eq!([&link["from"], &link["to"]], [&change["from"], &change["to"]]);
                    assert_near(number(&change["before"]), number(&link["mib_per_s"]), 1e-9);
                }
                continue;
            }
            other => {
                let cause = other.map_or("its run failed".into(), |it| format!("result of {it},"));
                outcome.failed(1, &[&cause]);
                continue;
            }
        };
        let changes = outcome.succeeded().json()["results"].take();
        let [rows, changes] = [&sample["results"], &changes].map(|list| list.as_array().unwrap());
        assert_eq!(rows.len(), changes.len());
        for (row, change) in rows.iter().zip(changes) {
            assert_eq!(row["size"], change["size"]);
            assert_near(number(&change["before"]), number(row.pointer(figure).unwrap()), 1e-9);
            let noise = number(&change["noise_percent"]) - 2.0 * number(&row["noise_percent"]);
            assert!(noise.abs() < 1e-9, "{row} gave {change}");
        }
    }
}
