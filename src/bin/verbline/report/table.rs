//! The banner and the rows, for people. Only a row starts with a number.

use super::findings::{Row, Setup};
use crate::flags::Output;
use crate::output::figure;
use crate::plan::{Limit, Op, Plan, Protocol, Test, spelling};

/// What a run measures, and what it counts.
fn words(plan: &Plan) -> (&'static str, &'static str) {
    const BOTH_WAYS: &str = "bandwidth, summed over both directions, with";
    match (plan.test, plan.bidirectional) {
        (Test::Bw, false) if plan.op != Op::Send => ("bandwidth to", "operations"),
        (Test::Bw, true) if plan.op != Op::Send => (BOTH_WAYS, "operations each way"),
        (Test::Lat, _) if plan.op != Op::Send => ("latency, as whole operations, to", "operations"),
        (Test::Bw, false) => ("bandwidth to", "messages"),
        (Test::Bw, true) => (BOTH_WAYS, "messages each way"),
        (Test::Lat, _) => ("latency, as half round trips, to", "round trips"),
    }
}

pub fn title(setup: &Setup) -> String {
    format!("Verbline {}: {} {}", env!("CARGO_PKG_VERSION"), words(&setup.plan).0, setup.server)
}

pub fn banner(setup: &Setup, output: &Output) -> String {
    let Setup { plan, route, .. } = setup;
    let setting = |wanted| {
        setup.settings.iter().find(|(name, _)| *name == wanted).map_or("?", |(_, value)| value)
    };
    let (_, iteration) = words(plan);
    let protocol = match plan.protocol {
        // An adapter with no windows may have raised it.
        Protocol::Auto
            if crate::size::parse(setting("eager_limit"))
                .is_ok_and(|set| set < route.eager_limit) =>
        {
            format!("auto (eager up to {}KiB)", route.eager_limit >> 10)
        }
        Protocol::Auto => format!("auto (eager up to {})", setting("eager_limit")),
        forced => spelling(forced),
    };
    let transport = match setup.single_copy() {
        Some(true) => "shared memory, single copy for large messages".into(),
        Some(false) => "shared memory, double copy for large messages".into(),
        None => format!(
            "{} on {}, exposure {}, inline up to {} B, {} reads in flight",
            route.transport,
            route.device,
            setup.exposure(),
            route.inline_size,
            route.reads_in_flight
        ),
    };
    let length = match plan.limit {
        Limit::Iterations(count) => format!("{count} {iteration}"),
        Limit::Duration(time) => format!("{} s", time.as_secs_f64()),
    };
    let mut shape = String::new();
    if plan.connections > 1 {
        let threads = if plan.threads == 1 { "thread" } else { "threads" };
        shape +=
            &format!(" on each of {} connections, {} {threads}", plan.connections, plan.threads);
    }
    if plan.pieces > 1 {
        shape += &format!(", {} pieces", plan.pieces);
    }
    if !setup.cpus.is_empty() {
        let cpus: Vec<_> = setup.cpus.iter().map(usize::to_string).collect();
        shape += &format!(", pinned to CPU {}", cpus.join(","));
    }
    let headings = match plan.test {
        Test::Bw => columns(["size (B)", "iterations", "tx depth", output.unit(), "messages/s"]),
        Test::Lat => columns([
            "size (B)",
            "iterations",
            "min (us)",
            "median (us)",
            "p99 (us)",
            "p99.9 (us)",
            "max (us)",
        ]),
    };
    [
        title(setup),
        format!("transport {transport}"),
        match plan.op {
            Op::Send => format!(
                "protocol  {protocol}, frame sharing {}",
                on_or_off(setting("frame_sharing") == "1")
            ),
            op => format!("operation {}", spelling(op)),
        },
        format!(
            "memory    {} here, {} at the server",
            spelling(setup.client_memory),
            spelling(setup.server_memory)
        ),
        format!("run       {length} per size{shape}, verification {}", on_or_off(plan.verify)),
        String::new(),
        headings + &usage("CPU %", "server %"),
    ]
    .join("\n")
}

pub fn row(row: &Row, output: &Output) -> String {
    let mut cells = vec![row.size.to_string(), row.iterations.to_string()];
    match row.latency_us {
        Some(latency) => cells.extend(
            [latency.min, latency.median, latency.p99, latency.p999, latency.max].map(figure),
        ),
        None => {
            let bandwidth = output.bandwidth(row.mib_per_s);
            cells.extend([row.tx_depth.to_string(), figure(bandwidth), figure(row.messages_per_s)]);
        }
    }
    let percent = |value: f64| format!("{value:.0}");
    let rails = row.rail_percent.iter().map(|(device, share)| format!("  {device} {share:.0}%"));
    columns(cells)
        + &usage(&percent(row.cpu_percent), &percent(row.server_cpu_percent))
        + &rails.collect::<String>()
}

fn usage(client: &str, server: &str) -> String {
    format!(" {client:>6} {server:>8}")
}

pub fn verdict(rows: &[Row]) -> String {
    let messages: u64 = rows.iter().map(|row| row.messages).sum();
    format!("\nverified: every byte of {messages} message{}", if messages == 1 { "" } else { "s" })
}

fn columns(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    cells.into_iter().map(|cell| format!("{:>11}", cell.as_ref())).collect::<Vec<_>>().join(" ")
}

fn on_or_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}
