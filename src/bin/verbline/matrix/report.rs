//! A matrix's results as a table, as CSV and as heat maps.

use serde_json::json;

use super::survey::{Path, Rate, Survey};
use crate::flags::Matrix;
use crate::output::{csv_line, figure, plain};
use crate::plot::{self, Cell, Map};
use crate::size;

/// More ranks than this do not fit a terminal, and more lines of one kind tell nobody anything.
const MAX_GRID: usize = 12;
const MAX_LINES: usize = 20;

fn title(survey: &Survey, command: &Matrix) -> String {
    format!(
        "Verbline {}: {} ranks, messages of {}, {} s for each link",
        env!("CARGO_PKG_VERSION"),
        survey.ranks.len(),
        size::show(command.size),
        command.duration.as_secs_f64()
    )
}

fn totals(survey: &Survey, command: &Matrix) -> Vec<String> {
    let output = &command.output;
    let total = |(name, rate): (&str, Option<Rate>)| {
        Some(format!(
            "{name} {} {} in all",
            figure(output.bandwidth(rate?.mib_per_s)),
            output.unit()
        ))
    };
    let totals =
        [("all-to-all:", survey.all_to_all), ("many-to-one, to rank 0:", survey.many_to_one)];
    totals.into_iter().filter_map(total).collect()
}

fn names(survey: &Survey) -> Vec<String> {
    survey.ranks.iter().map(|rank| format!("{} {}", rank.rank, plain(&rank.host))).collect()
}

pub fn table(survey: &Survey, command: &Matrix) -> String {
    let output = &command.output;
    let bandwidth = |path: &Path| path.rate.map(|rate| output.bandwidth(rate.mib_per_s));
    let mut lines = vec![title(survey, command)];
    lines.extend(grid(survey, &format!("bandwidth ({})", output.unit()), bandwidth));
    lines.extend(grid(survey, "latency (us)", |path| path.latency_us));
    lines.push(String::new());
    lines.extend(totals(survey, command));

    let ends = |path: &Path| {
        let [from, to] =
            [path.from, path.to].map(|rank| format!("rank {rank} ({})", survey.host(rank)));
        format!("{from} to {to}")
    };
    let failed = survey
        .links
        .iter()
        .filter_map(|path| Some(format!("failed: {}: {}", ends(path), path.error.as_ref()?)));
    let mut slow: Vec<_> = survey.links.iter().filter(|path| path.slow).collect();
    slow.sort_by(|a, b| {
        a.percent_of_typical.unwrap_or(0.0).total_cmp(&b.percent_of_typical.unwrap_or(0.0))
    });
    let slow = slow.into_iter().filter_map(|path| {
        let (rate, percent) = (figure(bandwidth(path)?), path.percent_of_typical?);
        Some(format!(
            "slow: {}: {rate} {}, {percent:.0}% of the typical",
            ends(path),
            output.unit()
        ))
    });
    let suspects = survey.suspects().into_iter().map(|suspect| format!("suspect: {suspect}"));
    let before = lines.len();
    for found in [failed.collect::<Vec<_>>(), slow.collect(), suspects.collect()] {
        lines.extend(found.iter().take(MAX_LINES).map(|line| plain(line)));
        if found.len() > MAX_LINES {
            lines.push(format!("and {} more: see --csv or --plot", found.len() - MAX_LINES));
        }
    }
    if lines.len() == before {
        lines.push(format!("no link is below {}% of the typical", command.threshold));
    }
    lines.join("\n")
}

fn grid(survey: &Survey, heading: &str, value: impl Fn(&Path) -> Option<f64>) -> Vec<String> {
    let (names, size) = (names(survey), survey.ranks.len() as u32);
    if names.len() > MAX_GRID {
        let at = |fraction| {
            crate::statistics::quantile(survey.links.iter().filter_map(&value), fraction)
                .map_or("-".into(), figure)
        };
        return vec![format!("{heading}: least {}, median {}, most {}", at(0.0), at(0.5), at(1.0))];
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

pub fn csv(survey: &Survey, command: &Matrix) -> String {
    const COLUMNS: [&str; 15] = [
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
    ];
    let pairs = survey.links.iter().map(|path| {
        let mut row = json!(path);
        row["from_host"] = json!(survey.host(path.from));
        row["to_host"] = json!(survey.host(path.to));
        ("pair", row)
    });
    let totals = [("all_to_all", survey.all_to_all), ("many_to_one", survey.many_to_one)];
    let totals = totals.into_iter().filter_map(|(pattern, rate)| Some((pattern, json!(rate?))));
    let rows = pairs.chain(totals).map(|(pattern, mut row)| {
        row["label"] = json!(command.output.label);
        row["pattern"] = json!(pattern);
        row["size"] = json!(command.size);
        csv_line(COLUMNS.map(|name| row[name].take()))
    });
    [COLUMNS.join(",")].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

pub fn picture(survey: &Survey, command: &Matrix) -> String {
    let output = &command.output;
    let map = |title: String, marks: bool, value: &dyn Fn(&Path) -> Option<f64>| {
        let cell = |path: &Path| Cell {
            from: path.from as usize,
            to: path.to as usize,
            value: value(path),
            is_marked: marks && path.slow,
        };
        Map { title, cells: survey.links.iter().map(cell).collect() }
    };
    let maps = [
        map(format!("Bandwidth, {}", output.unit()), true, &|path| {
            path.rate.map(|rate| output.bandwidth(rate.mib_per_s))
        }),
        map("Latency, µs".into(), false, &|path| path.latency_us),
    ];
    let mut details = totals(survey, command);
    if survey.links.iter().any(|path| path.slow) {
        details.push(format!("outlined in red: below {}% of the typical", command.threshold));
    }
    let title = title(survey, command);
    if output.label.is_some() {
        details.insert(0, title.clone());
    }
    let heading = [output.label.as_ref().unwrap_or(&title), &details.join("; ")];
    plot::heat_maps(heading.map(String::as_str), &names(survey), &maps)
}
