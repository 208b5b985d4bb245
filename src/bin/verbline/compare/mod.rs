//! `verbline compare`: the change between two saved results, size by size, beside its noise.

mod report;
mod saved;

use anyhow::{Result, ensure};
use serde_json::json;

use self::report::Change;
use self::saved::{Figure, Saved};
use crate::flags::Compare;
use crate::output::{self, list, print, say};
use crate::size;

const REGRESSED: u8 = 3;
/// Runs that differ in one of these can be compared, but the user should know.
const CONDITIONS: [&str; 10] = [
    "transport",
    "device",
    "bidirectional",
    "connections",
    "threads",
    "iov",
    "protocol",
    "memory",
    "verified",
    "interrupted",
];

pub fn run(command: &Compare) -> Result<u8> {
    let (output, outcome) = (&command.output, compare(command));
    if output.json {
        let changes = outcome.as_ref().map_or(&[][..], |(_, changes)| changes);
        let body = json!({"test": "compare", "label": output.label, "results": changes});
        output::print_json(body, outcome.as_ref().err())?;
    }
    let (saved, changes) = outcome?;
    if output.csv {
        print(&report::csv(&changes, output))?;
    } else if !output.json {
        print(&report::table(&saved, &changes))?;
    }
    if let Some(path) = &output.plot {
        output::write_file(path, &report::picture(&saved, &changes, output))?;
    }
    let regressed = changes.iter().filter(|change| change.regressed);
    let sizes = list(regressed.map(|change| size::show(change.size)));
    let Some(most) = command.max_regression.filter(|_| !sizes.is_empty()) else { return Ok(0) };
    say(format_args!("{} is worse by more than {most}% at {sizes}", saved[1].name));
    Ok(REGRESSED)
}

fn compare(command: &Compare) -> Result<([Saved; 2], Vec<Change>)> {
    let saved = [Saved::read(&command.before)?, Saved::read(&command.after)?];
    let [a, b] = &saved;
    let kind = |saved: &Saved| {
        ["test", "op"]
            .map(|field| saved.first[field].as_str().unwrap_or("send").to_owned())
            .join(" --op ")
    };
    ensure!(
        kind(a) == kind(b),
        "{} is `{}` and {} is `{}`: compare runs of one test",
        a.name,
        kind(a),
        b.name,
        kind(b)
    );
    let both = |(&size, &before): (&usize, &Figure)| Some((size, before, *b.sizes.get(&size)?));
    let shared: Vec<_> = a.sizes.iter().filter_map(both).collect();
    ensure!(
        !shared.is_empty(),
        "{} and {} have no size in common: run both with the same -s or -a",
        a.name,
        b.name
    );
    let only_in = |one: &Saved, other: &Saved| {
        list(
            one.sizes
                .keys()
                .filter(|size| !other.sizes.contains_key(size))
                .map(|&size| size::show(size)),
        )
    };
    let (lost, new) = (only_in(a, b), only_in(b, a));
    ensure!(
        lost.is_empty() || command.max_regression.is_none(),
        "{} lacks {lost}, where a regression would go unseen: run both with the same -s or -a",
        b.name
    );
    for (sizes, saved) in [(lost, a), (new, b)].iter().filter(|(sizes, _)| !sizes.is_empty()) {
        say(format_args!("note: only {} has {sizes}", saved.name));
    }
    for field in CONDITIONS {
        let (first, second) = (&a.first[field], &b.first[field]);
        if first != second && !first.is_null() && !second.is_null() {
            say(format_args!(
                "note: `{field}` is {first} in {} and {second} in {}",
                a.name, b.name
            ));
        }
    }
    let is_latency = a.first["test"] == "lat";
    // Empty messages have a rate and no bandwidth.
    let by_rate = shared.iter().any(|&(size, ..)| size == 0);
    let change = |(size, before, after): (usize, Figure, Figure)| {
        let (scale, unit) = match () {
            () if is_latency => (1.0, "us"),
            () if by_rate => (1.0, "messages/s"),
            () => {
                (command.output.bandwidth(size as f64 / f64::from(1 << 20)), command.output.unit())
            }
        };
        let change_percent = 100.0 * (after.value / before.value - 1.0);
        let noises = before.noise_percent.into_iter().chain(after.noise_percent);
        let noise_percent = noises.reduce(|first, second| first + second);
        let loss = if is_latency { change_percent } else { -change_percent };
        // A fall is never more than 100%, so it is the ratio that is held against the noise.
        let ratio = (after.value / before.value).max(before.value / after.value);
        let verdict = match loss {
            _ if 100.0 * (ratio - 1.0) <= noise_percent.unwrap_or(0.0) => "same",
            0.0.. => "worse",
            _ => "better",
        };
        let regressed =
            verdict == "worse" && command.max_regression.is_some_and(|most| loss > most);
        let (before, after) = (before.value * scale, after.value * scale);
        Change { size, before, after, unit, change_percent, noise_percent, verdict, regressed }
    };
    let changes: Vec<_> = shared.into_iter().map(change).collect();
    let unsure = changes.iter().filter(|it| it.noise_percent.is_none() && it.verdict != "same");
    let unsure = list(unsure.map(|change| size::show(change.size)));
    if !unsure.is_empty() {
        say(format_args!(
            "note: the runs were too short to show their noise at {unsure}, so any change there counts: use a longer -D, or several runs in each file"
        ));
    }
    Ok((saved, changes))
}
