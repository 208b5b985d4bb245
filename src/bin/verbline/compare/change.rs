//! One figure of two results: how it changed, and whether noise explains that.

use serde::Serialize;
use serde_json::Value;

use crate::output::{figure, say};
use crate::statistics::{median, noise_percent};

/// The CSV's columns after `label`. New ones go at the end.
pub const COLUMNS: [&str; 9] = [
    "size",
    "before",
    "after",
    "unit",
    "change_percent",
    "noise_percent",
    "verdict",
    "regressed",
    "margin_percent",
];
pub const MICROSECONDS: &str = "us";

/// Two results compared, in each form.
pub struct Comparison {
    pub rows: Vec<Value>,
    /// The fields that the rows have beside a [`Change`]'s.
    pub columns: &'static [&'static str],
    pub table: String,
    pub picture: String,
    /// Where B has regressed, as the end of a sentence.
    pub regressed: Option<String>,
}

/// One figure, in each run of a file that has it.
#[derive(Default)]
pub struct Samples {
    values: Vec<f64>,
    noises: Vec<f64>,
}

impl Samples {
    pub fn push(&mut self, value: f64, noise_percent: &Value) {
        self.values.push(value);
        self.noises.extend(noise_percent.as_f64().filter(|noise| (0.0..1e15).contains(noise)));
    }

    /// `None` for a link that failed in every run.
    pub fn value(&self) -> Option<f64> {
        median(self.values.iter().copied())
    }

    /// The greater of the spread within the runs and that between them.
    pub fn noise_percent(&self) -> Option<f64> {
        let within = median(self.noises.iter().copied());
        within.into_iter().chain(noise_percent(&self.values)).reduce(f64::max)
    }
}

/// The field names are those of the JSON and the CSV.
#[derive(Serialize)]
pub struct Change {
    pub size: usize,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub unit: &'static str,
    pub change_percent: Option<f64>,
    /// By how much the greater figure may exceed the lesser.
    pub noise_percent: Option<f64>,
    /// That noise as a percentage of `before`, in the direction of the change.
    pub margin_percent: Option<f64>,
    /// `better`, `worse` or `same`, and for a link `failed` or `mended`.
    pub verdict: &'static str,
    pub regressed: bool,
}

impl Change {
    /// `scale` turns the samples into `unit`. A loss of more than `limit` percent is a regression.
    pub fn new(
        size: usize,
        samples: [&Samples; 2],
        (scale, unit): (f64, &'static str),
        limit: Option<f64>,
    ) -> Self {
        let [before, after] = samples.map(|samples| Some(samples.value()? * scale));
        let change_percent =
            before.zip(after).map(|(before, after)| 100.0 * (after / before - 1.0));
        let noise_percent = samples.iter().filter_map(|it| it.noise_percent()).reduce(|a, b| a + b);
        // A fall is never more than 100%, so its margin is that of the inverse ratio.
        let margin_percent =
            noise_percent.zip(change_percent).map(|(noise, change)| match change {
                ..0.0 => 100.0 * noise / (100.0 + noise),
                _ => noise,
            });
        let loss = change_percent.map(|change| if unit == MICROSECONDS { change } else { -change });
        let verdict = match (loss, after) {
            (Some(loss), _) if loss.abs() <= margin_percent.unwrap_or(0.0) => "same",
            (Some(0.0..), _) => "worse",
            (Some(_), _) => "better",
            (None, None) => "failed",
            (None, Some(_)) => "mended",
        };
        let regressed = limit.is_some_and(|most| match verdict {
            "failed" => before.is_some(),
            _ => verdict == "worse" && loss > Some(most),
        });
        Self {
            size,
            before,
            after,
            unit,
            change_percent,
            noise_percent,
            margin_percent,
            verdict,
            regressed,
        }
    }

    /// Whether it counts as a change only because no noise is known.
    pub fn is_unsure(&self) -> bool {
        self.noise_percent.is_none() && ["better", "worse"].contains(&self.verdict)
    }

    /// A row of a table, without its first column.
    pub fn cells(&self) -> String {
        let [before, after] =
            [self.before, self.after].map(|it| it.map_or("failed".into(), figure));
        let change = self.change_percent.map_or("-".into(), |change| format!("{change:+.1}%"));
        let unknown = if self.change_percent.is_some() { "unknown" } else { "-" };
        let noise = self.margin_percent.map_or(unknown.into(), |noise| format!("{noise:.1}%"));
        cells([
            &before,
            &after,
            &change,
            &noise,
            if self.regressed { "REGRESSED" } else { self.verdict },
        ])
    }
}

/// The headings of [`Change::cells`].
pub fn headings(unit: &str) -> String {
    cells([&format!("A ({unit})"), &format!("B ({unit})"), "change", "noise", ""])
}

fn cells([a, b, change, noise, verdict]: [&str; 5]) -> String {
    format!("{a:>15} {b:>15} {change:>9} {noise:>9}  {verdict}").trim_end().to_owned()
}

pub fn note_unknown_noise(place: &str) {
    say(format_args!(
        "note: the runs do not show their noise {place}, so any change there counts: use a longer -D, or several runs in each file"
    ));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn a_change_counts_just_when_it_exceeds_the_margin_beside_it() {
        proptest!(seeded::config(), |(figures in [1.0..9.0_f64, 1.0..9.0], noise in 0.0..200.0_f64)| {
            let [a, b] = figures.map(|value| Samples { values: vec![value], noises: vec![noise] });
            let change = Change::new(8, [&a, &b], (1.0, "MiB/s"), None);
            let ratio = (figures[0] / figures[1]).max(figures[1] / figures[0]);
            let counts = 100.0 * (ratio - 1.0) > 2.0 * noise;
            prop_assert_eq!(change.verdict != "same", counts);
            prop_assert_eq!(change.change_percent.map(f64::abs) > change.margin_percent, counts);
        });
    }
}
