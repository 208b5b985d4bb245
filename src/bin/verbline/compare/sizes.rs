//! Two results of `bw` or `lat`, size by size.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;

use super::change::{Change, Comparison, MICROSECONDS, Samples, headings, note_unknown_noise};
use super::saved::{Saved, amount, entries, whole};
use crate::flags::{Compare, Output};
use crate::output::{list, say};
use crate::plot::{self, Curve, Panel};
use crate::size;

fn is_latency(saved: &Saved) -> bool {
    saved.test.starts_with("lat")
}

/// Messages per second for `bw`, and the median in microseconds for `lat`.
fn samples(saved: &Saved) -> Result<BTreeMap<usize, Samples>> {
    let mut sizes = BTreeMap::<_, Samples>::new();
    let figure = if is_latency(saved) { "/latency_us/median" } else { "/messages_per_s" };
    saved.each_run(|run| {
        for (number, row) in (1..).zip(entries(run, "results")?) {
            let what = &format!("row {number}");
            let samples = sizes.entry(whole(row, "/size", what)?).or_default();
            samples.push(amount(row, figure, what)?, &row["noise_percent"]);
        }
        Ok(())
    })?;
    Ok(sizes)
}

pub fn compare(saved: &[Saved; 2], command: &Compare) -> Result<Comparison> {
    let [a, b] = saved;
    let (before, after) = (samples(a)?, samples(b)?);
    let shared: Vec<_> = before.keys().copied().filter(|size| after.contains_key(size)).collect();
    ensure!(
        !shared.is_empty(),
        "{} and {} have no size in common: run both with the same -s or -a",
        a.name,
        b.name
    );
    let [lost, new] = [&before, &after].map(|sizes| {
        list(sizes.keys().filter(|size| !shared.contains(size)).map(|&size| size::show(size)))
    });
    ensure!(
        lost.is_empty() || command.max_regression.is_none(),
        "{} lacks {lost}, where a regression would go unseen: run both with the same -s or -a",
        b.name
    );
    for (sizes, saved) in [(lost, a), (new, b)].iter().filter(|(sizes, _)| !sizes.is_empty()) {
        say(format_args!("note: only {} has {sizes}", saved.name));
    }
    let output = &command.output;
    let change = |&size: &usize| {
        let unit = match () {
            () if is_latency(a) => (1.0, MICROSECONDS),
            // Empty messages have a rate and no bandwidth.
            () if shared.contains(&0) => (1.0, "messages/s"),
            () => (output.bandwidth(size as f64 / f64::from(1 << 20)), output.unit()),
        };
        Change::new(size, [&before[&size], &after[&size]], unit, command.max_regression)
    };
    let changes: Vec<_> = shared.iter().map(change).collect();
    let place = |holds: fn(&&Change) -> bool| {
        let sizes = list(changes.iter().filter(holds).map(|change| size::show(change.size)));
        (!sizes.is_empty()).then(|| format!("at {sizes}"))
    };
    place(|change| change.is_unsure()).inspect(|place| note_unknown_noise(place));
    let mut table = format!("{:>11} {}", "size (B)", headings(changes[0].unit));
    table.extend(changes.iter().map(|change| format!("\n{:>11} {}", change.size, change.cells())));
    Ok(Comparison {
        rows: changes.iter().map(|change| json!(change)).collect(),
        columns: &[],
        table,
        picture: picture(saved, &changes, output),
        regressed: place(|change| change.regressed),
    })
}

fn picture([a, b]: &[Saved; 2], changes: &[Change], output: &Output) -> String {
    let curve = |saved: &Saved, value: fn(&Change) -> Option<f64>| Curve {
        name: saved.name.clone(),
        points: changes.iter().filter_map(|change| Some((change.size, value(change)?))).collect(),
    };
    let unit = changes[0].unit;
    let panel = Panel {
        title: match unit {
            MICROSECONDS => "Median latency, µs".into(),
            "messages/s" => "Messages per second".into(),
            _ => format!("Bandwidth, {unit}"),
        },
        logarithmic: unit == MICROSECONDS,
        curves: vec![curve(a, |change| change.before), curve(b, |change| change.after)],
    };
    let title = output.label.as_deref().unwrap_or("Verbline: two results compared");
    plot::curves([title, &format!("{} and {}", a.name, b.name)], &[panel])
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::collection::btree_map;
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::compare::saved::CURE;
    use crate::output::FORMAT;
    use crate::seeded;
    use crate::size::MAX_SIZE;

    fn read(bytes: &[u8]) -> Result<(Saved, BTreeMap<usize, Samples>)> {
        let saved = Saved::parse(bytes, "a.json".as_ref())?;
        samples(&saved).map(|sizes| (saved, sizes))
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
            let (saved, sizes) = read(&bytes.repeat(runs)).unwrap();
            let found: BTreeMap<_, _> = sizes.iter().map(|(&size, it)| (size, it.value().unwrap())).collect();
            prop_assert_eq!((saved.name, saved.runs.len(), found), (label, runs, figures));
        });
    }

    #[test]
    fn a_damaged_result_gives_figures_that_can_be_compared_or_names_a_cure() {
        let results = ["bw", "lat"].map(|test| result(test, "a", [(8, 5.0), (8, 6.0), (64, 7.0)]));
        let (taken, refused) = (Cell::new(0), Cell::new(0));
        proptest!(seeded::config(), |(bytes in seeded::damaged(results.into()))| match read(&bytes) {
            Ok((saved, sizes)) => {
                taken.set(taken.get() + 1);
                prop_assert!(!sizes.is_empty() && !saved.name.contains(char::is_control));
                for (size, samples) in sizes {
                    let (value, noise_percent) = (samples.value().unwrap(), samples.noise_percent());
                    prop_assert!(size <= MAX_SIZE && value > 0.0 && (value * value).is_normal());
                    // Two results' noises are added.
                    let noise = 2.0 * noise_percent.unwrap_or(0.0);
                    prop_assert!(noise >= 0.0 && noise.is_finite());
                }
            }
            Err(error) => {
                refused.set(refused.get() + 1);
                let text = format!("{error:#}");
                prop_assert!([CURE, ": use ", ": save "].iter().any(|cure| text.contains(cure)), "{text}");
            }
        });
        assert!(taken.get() > 50 && refused.get() > 50, "{taken:?} and {refused:?}");
    }
}
