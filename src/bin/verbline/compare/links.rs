//! Two results of `matrix`, link by link.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::change::{Change, Comparison, MICROSECONDS, Samples, headings, note_unknown_noise};
use super::saved::{CURE, Saved, amount, entries, whole};
use crate::flags::{Compare, Output};
use crate::matrix::PING_SIZE;
use crate::output::{first_lines, list, plain, say};
use crate::plot::{self, Cell, Map, Scale};
use crate::size;

const TOTALS: [&str; 2] = ["all_to_all", "many_to_one"];

/// A host, and which of its ranks. A launcher may give the hosts in another order the next time.
type Place = (String, usize);

/// All that a file's runs have measured.
#[derive(Default)]
struct Fabric {
    sizes: BTreeSet<usize>,
    /// The rank that each place had when it was first seen.
    ranks: BTreeMap<Place, usize>,
    /// Bandwidth in MiB/s and latency, by the link's ends and its rail, if it was measured on one alone.
    links: BTreeMap<(Option<String>, [Place; 2]), [Samples; 2]>,
    totals: [Samples; 2],
}

impl Fabric {
    fn read(saved: &Saved) -> Result<Self> {
        let mut fabric = Self::default();
        saved.each_run(|run| fabric.add(run))?;
        Ok(fabric)
    }

    fn add(&mut self, run: &Value) -> Result<()> {
        self.sizes.insert(whole(run, "/size", "it")?);
        let mut hosts = BTreeMap::new();
        for rank in entries(run, "ranks")? {
            let host =
                rank["host"].as_str().with_context(|| format!("a rank has no `host`: {CURE}"))?;
            hosts.insert(whole(rank, "/rank", "a rank")?, host);
        }
        let (mut places, mut counts) = (BTreeMap::new(), BTreeMap::new());
        for (rank, host) in hosts {
            let place =
                (host.to_owned(), *counts.entry(host).and_modify(|count| *count += 1).or_insert(0));
            self.ranks.entry(place.clone()).or_insert(rank);
            places.insert(rank, place);
        }
        let mut links: Vec<_> = entries(run, "links")?.iter().map(|link| (None, link)).collect();
        for rail in run["rails"].as_array().into_iter().flatten() {
            let device = rail["device"]
                .as_str()
                .with_context(|| format!("a rail has no `device`: {CURE}"))?;
            links.extend(entries(rail, "links")?.iter().map(|link| (Some(plain(device)), link)));
        }
        for (number, (rail, link)) in (1..).zip(links) {
            let what = &format!("link {number}");
            let end = |pointer| {
                let place = places.get(&whole(link, pointer, what)?).cloned();
                place.with_context(|| format!("{what} names a rank that is not listed: {CURE}"))
            };
            let [bandwidth, latency] =
                self.links.entry((rail, [end("/from")?, end("/to")?])).or_default();
            if link["error"].is_null() {
                bandwidth.push(amount(link, "/mib_per_s", what)?, &link["noise_percent"]);
            }
            // A link may have failed in one direction only, and after its latency was taken.
            if link["error"].is_null() || !link["latency_us"].is_null() {
                latency.push(amount(link, "/latency_us", what)?, &link["latency_noise_percent"]);
            }
        }
        for (name, samples) in TOTALS.iter().zip(&mut self.totals).filter(|it| !run[it.0].is_null())
        {
            samples.push(amount(&run[name], "/mib_per_s", name)?, &run[name]["noise_percent"]);
        }
        Ok(())
    }
}

/// The field names are those of the JSON and the CSV. Ranks are A's.
#[derive(Serialize)]
struct Row<'a> {
    pattern: &'a str,
    from: Option<usize>,
    from_host: Option<&'a str>,
    to: Option<usize>,
    to_host: Option<&'a str>,
    rail: Option<&'a str>,
    #[serde(flatten)]
    change: Change,
    /// The places of its ends among those that both results have.
    #[serde(skip)]
    ends: Option<[usize; 2]>,
}

pub fn compare(saved: &[Saved; 2], command: &Compare) -> Result<Comparison> {
    let ([a, b], output) = (saved, &command.output);
    let (before, after) = (Fabric::read(a)?, Fabric::read(b)?);
    let sizes = Vec::from_iter(&before.sizes | &after.sizes);
    let [size] = sizes[..] else {
        let sizes = list(sizes.into_iter().map(size::show));
        bail!("{} and {} have messages of {sizes}: run both with the same -s", a.name, b.name);
    };
    let mut shared: Vec<_> =
        before.ranks.iter().filter(|it| after.ranks.contains_key(it.0)).collect();
    shared.sort_by_key(|&(_, rank)| rank);
    let bandwidth = (output.bandwidth(1.0), output.unit());
    let places: BTreeMap<_, _> = shared.iter().map(|&(place, _)| place).zip(0..).collect();
    let mut rows = Vec::new();
    for (key @ (rail, [from, to]), first) in &before.links {
        let Some(second) = after.links.get(key) else { continue };
        let ends = [places[from], places[to]];
        // A pair has one latency.
        let measures = [(size, bandwidth), (PING_SIZE, (1.0, MICROSECONDS))];
        let measures = measures.into_iter().enumerate().take(if ends[0] < ends[1] { 2 } else { 1 });
        rows.extend(measures.map(|(index, (size, unit))| Row {
            pattern: if rail.is_some() { "rail" } else { "pair" },
            from: Some(before.ranks[from]),
            from_host: Some(&from.0),
            to: Some(before.ranks[to]),
            to_host: Some(&to.0),
            rail: rail.as_deref(),
            change: Change::new(
                size,
                [&first[index], &second[index]],
                unit,
                command.max_regression,
            ),
            ends: Some(ends),
        }));
    }
    rows.sort_by_key(|row| (row.rail, row.change.unit == MICROSECONDS, row.ends));
    ensure!(
        !rows.is_empty(),
        "{} and {} have no link in common: run both on the same hosts",
        a.name,
        b.name
    );
    let is_same_job = check_ranks(saved, [&before, &after], command)?;
    for (index, pattern) in TOTALS.into_iter().enumerate() {
        let samples = [&before.totals[index], &after.totals[index]];
        if is_same_job && samples.iter().all(|samples| samples.value().is_some()) {
            let change = Change::new(size, samples, bandwidth, command.max_regression);
            rows.push(Row {
                pattern,
                from: None,
                from_host: None,
                to: None,
                to_host: None,
                rail: None,
                change,
                ends: None,
            });
        }
    }
    let place = |holds: fn(&Row) -> bool| {
        let count = rows.iter().filter(|row| holds(row)).count();
        (count > 0).then(|| format!("in {count} of {} figures", rows.len()))
    };
    place(|row| row.change.is_unsure()).inspect(|place| note_unknown_noise(place));
    let names: Vec<_> =
        shared.iter().map(|((host, _), rank)| format!("{rank} {}", plain(host))).collect();
    Ok(Comparison {
        rows: rows.iter().map(|row| json!(row)).collect(),
        columns: &["pattern", "from", "from_host", "to", "to_host", "rail"],
        table: [output.unit(), MICROSECONDS].map(|unit| table(&rows, &names, unit)).join("\n\n"),
        picture: picture(saved, &rows, &names, output),
        regressed: place(|row| row.change.regressed),
    })
}

/// Says what only one result has, and returns whether both have the same ranks.
fn check_ranks(
    [a, b]: &[Saved; 2],
    [before, after]: [&Fabric; 2],
    command: &Compare,
) -> Result<bool> {
    let only_in = |one: &Fabric, other: &Fabric| {
        let absent = one.ranks.iter().filter(|(place, _)| !other.ranks.contains_key(place));
        let ranks = list(absent.map(|((host, _), rank)| format!("rank {rank} ({host})")));
        let mut links = one.links.keys().filter(|key| !other.links.contains_key(*key)).peekable();
        let (rail, [from, to]) = *links.peek()?;
        let rail = rail.as_ref().map_or(String::new(), |device| format!(" on {device}"));
        let links = format!("{} links, such as {} to {}{rail}", links.count(), from.0, to.0);
        Some(if ranks.is_empty() { links } else { ranks })
    };
    let (lost, new) = (only_in(before, after), only_in(after, before));
    if let Some((lost, _)) = lost.as_ref().zip(command.max_regression) {
        bail!(
            "{} lacks {lost}, where a regression would go unseen: run both on the same hosts",
            b.name
        );
    }
    for (only, saved) in [(&lost, a), (&new, b)] {
        only.as_ref().inspect(|only| say(format_args!("note: only {} has {only}", saved.name)));
    }
    Ok(before.ranks.keys().eq(after.ranks.keys()))
}

/// The links that changed in one measure, worst first, then the totals and a count.
fn table(rows: &[Row], names: &[String], unit: &str) -> String {
    let is_latency = unit == MICROSECONDS;
    let (mut links, totals): (Vec<_>, Vec<_>) =
        rows.iter().filter(|row| row.change.unit == unit).partition(|row| row.ends.is_some());
    let counts =
        ["failed", "worse", "same", "better", "mended"].into_iter().filter_map(|verdict| {
            let count = links.iter().filter(|row| row.change.verdict == verdict).count();
            (count > 0).then(|| format!("{count} {verdict}"))
        });
    let summary =
        format!("{} {}: {}", links.len(), if is_latency { "pairs" } else { "links" }, list(counts));
    let gain = |Row { change, .. }: &Row| match (change.change_percent, change.after) {
        (Some(percent), _) => {
            if is_latency {
                -percent
            } else {
                percent
            }
        }
        (None, None) => f64::MIN,
        (None, Some(_)) => f64::MAX,
    };
    links.retain(|row| row.change.verdict != "same");
    links.sort_by(|a, b| gain(a).total_cmp(&gain(b)));
    let name = |row: &Row| {
        let Some([from, to]) = row.ends else { return row.pattern.replace('_', "-") };
        let rail = row.rail.map_or(String::new(), |device| format!(" on {device}"));
        format!("{} {} {}{rail}", names[from], if is_latency { "and" } else { "to" }, names[to])
    };
    let width =
        rows.iter().map(|row| name(row).chars().count()).fold(" bandwidth".len(), usize::max) + 1;
    let line = |row: &Row| format!("{:width$} {}", name(row), row.change.cells());
    let mut lines = vec![format!(
        "{:width$} {}",
        if is_latency { "latency" } else { "bandwidth" },
        headings(unit)
    )];
    lines.extend(first_lines(links.into_iter().map(line).collect()));
    lines.extend(totals.into_iter().map(line).chain([summary]));
    lines.join("\n")
}

fn picture([a, b]: &[Saved; 2], rows: &[Row], names: &[String], output: &Output) -> String {
    let map = |title: &str, unit: &str| {
        let mut cells = Vec::new();
        for Row { change, ends, .. } in
            rows.iter().filter(|row| row.change.unit == unit && row.rail.is_none())
        {
            let Some([from, to]) = *ends else { continue };
            let value = change.after.zip(change.before).map(|(after, before)| after / before);
            let is_marked = change.regressed;
            // A link that was mended has no ratio, and stays grey.
            if change.verdict != "mended" {
                cells.push(Cell { from, to, value, is_marked });
                cells.extend((unit == MICROSECONDS).then_some(Cell {
                    from: to,
                    to: from,
                    value,
                    is_marked,
                }));
            }
        }
        Map {
            title: title.into(),
            scale: Scale::Change { more_is_better: unit != MICROSECONDS },
            cells,
        }
    };
    let maps = [map("Change in bandwidth", output.unit()), map("Change in latency", MICROSECONDS)];
    let title = output.label.as_deref().unwrap_or("Verbline: two matrices compared");
    let marks = if rows.iter().any(|row| row.change.regressed) {
        ", and a red outline a regression"
    } else {
        ""
    };
    let details = format!("from {} to {}; orange is worse, blue better{marks}", a.name, b.name);
    plot::heat_maps([title, &details], names, &maps)
}
