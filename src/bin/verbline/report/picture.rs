//! The rows as the curves that `--plot` draws.

use super::findings::{Row, Setup};
use super::table;
use crate::flags::Output;
use crate::measure::Latency;
use crate::plan::{Test, spelling};
use crate::plot::{self, Curve, Panel};

pub fn draw(setup: &Setup, rows: &[Row], output: &Output) -> String {
    let curve = |name: &str, value: &dyn Fn(&Row) -> f64| Curve {
        name: name.into(),
        points: rows.iter().map(|row| (row.size, value(row))).collect(),
    };
    let latency =
        |name, pick: fn(Latency) -> f64| curve(name, &|row| row.latency_us.map_or(0.0, pick));
    let panels = match setup.plan.test {
        Test::Bw => vec![
            Panel {
                title: format!("Bandwidth, {}", output.unit()),
                logarithmic: false,
                curves: vec![curve(output.unit(), &|row| output.bandwidth(row.mib_per_s))],
            },
            Panel {
                title: "Messages per second".into(),
                logarithmic: true,
                curves: vec![curve("messages/s", &|row| row.messages_per_s)],
            },
        ],
        Test::Lat => vec![Panel {
            title: "Latency, µs".into(),
            logarithmic: true,
            curves: vec![
                latency("median", |it| it.median),
                latency("p99", |it| it.p99),
                latency("min", |it| it.min),
            ],
        }],
    };
    let (title, Setup { plan, route, .. }) = (table::title(setup), setup);
    let path = match setup.single_copy() {
        Some(_) => "shared memory".into(),
        None => format!("{} on {}", route.transport, route.device),
    };
    let details = format!("{} over {path}", spelling(plan.op));
    let heading = match &output.label {
        Some(label) => [label.clone(), format!("{title}, {details}")],
        None => [title, details],
    };
    plot::curves([&heading[0], &heading[1]], &panels)
}
