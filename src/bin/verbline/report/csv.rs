//! The rows as CSV. Columns have the JSON's names, and are only ever added at the end.

use serde_json::json;

use super::findings::{Row, Setup};
use crate::output::{csv_line, date};

const OF_RUN: [&str; 9] = [
    "label",
    "test",
    "op",
    "transport",
    "device",
    "server",
    "bidirectional",
    "connections",
    "threads",
];
const OF_ROW: [&str; 11] = [
    "size",
    "iterations",
    "messages",
    "seconds",
    "tx_depth",
    "mib_per_s",
    "gbit_per_s",
    "messages_per_s",
    "noise_percent",
    "cpu_percent",
    "server_cpu_percent",
];
const OF_LATENCY: [&str; 6] = ["min", "median", "mean", "p99", "p999", "max"];
const OF_PLACE: [&str; 6] = ["date", "client_host", "server_host", "gid", "mtu", "interface_mtu"];

pub fn header() -> String {
    let latencies = OF_LATENCY.map(|name| format!("{name}_us")).join(",");
    [OF_RUN.join(","), OF_ROW.join(","), latencies, OF_PLACE.join(",")].join(",")
}

pub fn row(setup: &Setup, label: Option<&str>, row: &Row) -> String {
    let (mut run, row) = (json!(super::json::Run::from(setup)), json!(row));
    (run["label"], run["date"]) = (json!(label), json!(date()));
    let cells = OF_RUN.iter().map(|name| &run[name]).chain(OF_ROW.iter().map(|name| &row[name]));
    let cells = cells.chain(OF_LATENCY.iter().map(|name| &row["latency_us"][name]));
    csv_line(cells.chain(OF_PLACE.iter().map(|name| &run[name])).cloned())
}
