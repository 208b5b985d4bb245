//! A matrix's results as a table, as CSV and as heat maps.

use serde_json::json;

use super::survey::{Findings, Path, Rail, Rate, Survey};
use crate::flags::{Matrix, Output};
use crate::output::{csv_line, date, figure, first_lines, plain};
use crate::plot::{self, Cell, Map, Scale};
use crate::size;
use crate::statistics::quantile;

/// More ranks than this do not fit a terminal.
const MAX_GRID: usize = 12;

fn title(survey: &Survey, command: &Matrix) -> String {
    format!(
        "Verbline {}: {} ranks, messages of {}, {} s for each link",
        env!("CARGO_PKG_VERSION"),
        survey.ranks.len(),
        size::show(command.size),
        command.duration.as_secs_f64()
    )
}

fn totals(findings: &Findings, command: &Matrix) -> Vec<String> {
    let output = &command.output;
    let total = |(name, rate): (&str, Option<Rate>)| {
        Some(format!(
            "{name} {} {} in all",
            figure(output.bandwidth(rate?.mib_per_s)),
            output.unit()
        ))
    };
    let totals =
        [("all-to-all:", findings.all_to_all), ("many-to-one, to rank 0:", findings.many_to_one)];
    totals.into_iter().filter_map(total).collect()
}

fn names(survey: &Survey) -> Vec<String> {
    survey.ranks.iter().map(|rank| format!("{} {}", rank.rank, plain(&rank.host))).collect()
}

pub fn table(findings: &Findings, command: &Matrix) -> String {
    let (survey, output) = (&findings.survey, &command.output);
    let bandwidth = |path: &Path| path.rate.map(|rate| output.bandwidth(rate.mib_per_s));
    let mut lines = vec![title(survey, command)];
    lines.extend(grid(survey, &format!("bandwidth ({})", output.unit()), bandwidth));
    lines.extend(grid(survey, "latency (us)", |path| path.latency_us));
    lines.push(String::new());
    lines.extend(totals(findings, command));
    let mut found = complaints(survey, "", output);
    for Rail { device, absent, survey } in &findings.rails {
        let (rates, latencies) = (range(survey, bandwidth), range(survey, |path| path.latency_us));
        lines.push(plain(&format!("{device} alone: {} {rates}; us {latencies}", output.unit())));
        found.extend(complaints(survey, &format!("on {device}, "), output));
        let absent = absent.iter().map(|host| format!("absent: {host} has no address on {device}"));
        found.extend(first_lines(absent.collect()));
    }
    if found.is_empty() {
        let Matrix { threshold, latency_threshold, .. } = command;
        found.push(format!(
            "no link is below {threshold}% of the typical bandwidth, or above {latency_threshold} times the typical latency"
        ));
    }
    [lines, found].concat().join("\n")
}

/// A line for each link or host that is at fault. `rail` starts the name of each.
fn complaints(survey: &Survey, rail: &str, output: &Output) -> Vec<String> {
    let ends = |path: &Path| {
        let [from, to] =
            [path.from, path.to].map(|rank| format!("rank {rank} ({})", survey.host(rank)));
        format!("{rail}{from} to {to}")
    };
    let failed = survey
        .links
        .iter()
        .filter_map(|path| Some(format!("failed: {}: {}", ends(path), path.error.as_ref()?)));
    let slow = survey.slow().into_iter().filter_map(|path| {
        let (rate, percent) =
            (figure(output.bandwidth(path.rate?.mib_per_s)), path.percent_of_typical?);
        Some(format!(
            "slow: {}: {rate} {}, {percent:.0}% of the typical",
            ends(path),
            output.unit()
        ))
    });
    let late = survey.slow_latency().into_iter().filter_map(|path| {
        let (latency, factor) = (figure(path.latency_us?), path.latency_times_typical?);
        Some(format!(
            "slow: {} and back: {latency} us, {factor:.1} times the typical latency",
            ends(path)
        ))
    });
    let resumed = survey.resumed().into_iter().map(|(path, count)| {
        let outages = if count == 1 { "an outage".into() } else { format!("{count} outages") };
        format!("resumed: {}: {outages}, so check its cables and its ports' errors", ends(path))
    });
    let suspects = survey.suspects().into_iter().map(|suspect| format!("suspect: {rail}{suspect}"));
    let kinds =
        [failed.collect(), resumed.collect(), slow.collect(), late.collect(), suspects.collect()];
    kinds.into_iter().flat_map(first_lines).collect()
}

/// The least, the median and the most.
fn range(survey: &Survey, value: impl Fn(&Path) -> Option<f64>) -> String {
    let at = |fraction| {
        quantile(survey.links.iter().filter_map(&value), fraction).map_or("-".into(), figure)
    };
    format!("least {}, median {}, most {}", at(0.0), at(0.5), at(1.0))
}

fn grid(survey: &Survey, heading: &str, value: impl Fn(&Path) -> Option<f64>) -> Vec<String> {
    let (names, size) = (names(survey), survey.ranks.len() as u32);
    if names.len() > MAX_GRID {
        return vec![format!("{heading}: {}", range(survey, value))];
    }
    let width = names.iter().map(|name| name.chars().count()).fold(heading.len(), usize::max);
    let line = |name: &str, cell: &dyn Fn(u32) -> String| {
        (0..size).fold(format!("{name:width$}"), |line, to| format!("{line} {:>9}", cell(to)))
    };
    let mut lines = vec![String::new(), line(heading, &|to| format!("to {to}"))];
    lines.extend((0..).zip(&names).map(|(from, name)| {
        line(name, &|to| match from == to {
            true => "-".into(),
            false => value(&survey.links[survey.index(from, to)]).map_or("failed".into(), figure),
        })
    }));
    lines
}

pub fn csv(findings: &Findings, command: &Matrix) -> String {
    const COLUMNS: [&str; 21] = [
        "label",
        "pattern",
        "size",
        "from",
        "from_host",
        "to",
        "to_host",
        "transport",
        "device",
        "mib_per_s",
        "gbit_per_s",
        "latency_us",
        "percent_of_typical",
        "slow",
        "error",
        "noise_percent",
        "latency_times_typical",
        "slow_latency",
        "latency_noise_percent",
        "date",
        "resumes",
    ];
    let links = |pattern, survey: &Survey, device: Option<&str>| -> Vec<_> {
        let row = |path: &Path| {
            let mut row = json!(path);
            row["from_host"] = json!(survey.host(path.from));
            row["to_host"] = json!(survey.host(path.to));
            row["device"] = json!(device.or(path.device.as_deref()));
            (pattern, row)
        };
        survey.links.iter().map(row).collect()
    };
    let pairs = links("pair", &findings.survey, None).into_iter();
    let rails =
        findings.rails.iter().flat_map(|rail| links("rail", &rail.survey, Some(&rail.device)));
    let totals = [("all_to_all", findings.all_to_all), ("many_to_one", findings.many_to_one)];
    let totals = totals.into_iter().filter_map(|(pattern, rate)| Some((pattern, json!(rate?))));
    let date = date();
    let rows = pairs.chain(totals).chain(rails).map(|(pattern, mut row)| {
        row["label"] = json!(command.output.label);
        row["pattern"] = json!(pattern);
        row["date"] = json!(date);
        row["size"] = json!(command.size);
        csv_line(COLUMNS.map(|name| row[name].take()))
    });
    [COLUMNS.join(",")].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

pub fn picture(findings: &Findings, command: &Matrix) -> String {
    let (survey, output) = (&findings.survey, &command.output);
    let map = |title: String, is_slow: fn(&Path) -> bool, value: &dyn Fn(&Path) -> Option<f64>| {
        let cell = |path: &Path| Cell {
            from: path.from as usize,
            to: path.to as usize,
            value: value(path),
            is_marked: is_slow(path),
        };
        Map { title, scale: Scale::Amount, cells: survey.links.iter().map(cell).collect() }
    };
    let maps = [
        map(format!("Bandwidth, {}", output.unit()), |path| path.slow, &|path| {
            path.rate.map(|rate| output.bandwidth(rate.mib_per_s))
        }),
        map("Latency, µs".into(), |path| path.slow_latency, &|path| path.latency_us),
    ];
    let mut details = totals(findings, command);
    if survey.links.iter().any(|path| path.slow || path.slow_latency) {
        let Matrix { threshold, latency_threshold, .. } = command;
        details.push(format!(
            "in red: below {threshold}% or above {latency_threshold} times the typical"
        ));
    }
    let title = title(survey, command);
    if output.label.is_some() {
        details.insert(0, title.clone());
    }
    let heading = [output.label.as_ref().unwrap_or(&title), &details.join("; ")];
    plot::heat_maps(heading.map(String::as_str), &names(survey), &maps)
}
