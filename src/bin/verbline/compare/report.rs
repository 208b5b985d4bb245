//! A comparison as a table, as CSV and as curves.

use serde::Serialize;
use serde_json::json;

use super::saved::Saved;
use crate::flags::Output;
use crate::output::{csv_line, figure};
use crate::plot::{self, Curve, Panel};

const COLUMNS: [&str; 8] =
    ["size", "before", "after", "unit", "change_percent", "noise_percent", "verdict", "regressed"];

/// The field names are those of the JSON and the CSV.
#[derive(Serialize)]
pub struct Change {
    pub size: usize,
    pub before: f64,
    pub after: f64,
    pub unit: &'static str,
    pub change_percent: f64,
    pub noise_percent: Option<f64>,
    /// `better`, `worse`, or `same` if the change is within the noise.
    pub verdict: &'static str,
    pub regressed: bool,
}

pub fn csv(changes: &[Change], output: &Output) -> String {
    let row = |change| {
        let mut change = json!(change);
        csv_line([json!(output.label)].into_iter().chain(COLUMNS.map(|name| change[name].take())))
    };
    let header = format!("label,{}", COLUMNS.join(","));
    [header].into_iter().chain(changes.iter().map(row)).collect::<Vec<_>>().join("\n")
}

pub fn table(saved: &[Saved; 2], changes: &[Change]) -> String {
    let line = |cells: [&str; 6]| {
        let [size, a, b, change, noise, verdict] = cells;
        format!("{size:>11} {a:>15} {b:>15} {change:>9} {noise:>9}  {verdict}")
            .trim_end()
            .to_owned()
    };
    let mut lines = Vec::new();
    for (letter, Saved { name, runs, .. }) in ["A", "B"].iter().zip(saved) {
        lines.push(format!("{letter}  {name}, {runs} run{}", if *runs == 1 { "" } else { "s" }));
    }
    let [a, b] = ["A", "B"].map(|letter| format!("{letter} ({})", changes[0].unit));
    lines.extend([String::new(), line(["size (B)", &a, &b, "change", "noise", ""])]);
    lines.extend(changes.iter().map(|change| {
        line([
            &change.size.to_string(),
            &figure(change.before),
            &figure(change.after),
            &format!("{:+.1}%", change.change_percent),
            &change.noise_percent.map_or("unknown".into(), |noise| format!("{noise:.1}%")),
            if change.regressed { "REGRESSED" } else { change.verdict },
        ])
    }));
    lines.join("\n")
}

pub fn picture([a, b]: &[Saved; 2], changes: &[Change], output: &Output) -> String {
    let curve = |saved: &Saved, value: fn(&Change) -> f64| Curve {
        name: saved.name.clone(),
        points: changes.iter().map(|change| (change.size, value(change))).collect(),
    };
    let unit = changes[0].unit;
    let panel = Panel {
        title: match unit {
            "us" => "Median latency, µs".into(),
            "messages/s" => "Messages per second".into(),
            _ => format!("Bandwidth, {unit}"),
        },
        logarithmic: unit == "us",
        curves: vec![curve(a, |change| change.before), curve(b, |change| change.after)],
    };
    let title = output.label.as_deref().unwrap_or("Verbline: two results compared");
    plot::curves([title, &format!("{} and {}", a.name, b.name)], &[panel])
}
