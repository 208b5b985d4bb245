//! What is known of a run, which each form of the report shows.

use std::collections::BTreeMap;

use serde::Serialize;
use verbline::Route;

use crate::connection::{Settings, is_shared_memory};
use crate::egress::Egress;
use crate::measure::{Latency, Measurement};
use crate::plan::{Memory, Op, Plan, Protocol};
use crate::tally::Tally;

/// What a run is made with.
pub struct Setup {
    pub plan: Plan,
    pub route: Route,
    pub client_host: String,
    pub egress: Egress,
    pub server: String,
    pub server_host: String,
    pub server_settings: Settings,
    pub client_memory: Memory,
    pub server_memory: Memory,
    /// Those that the client's threads are pinned to.
    pub cpus: Vec<usize>,
    pub settings: Vec<(&'static str, String)>,
}

impl Setup {
    pub fn exposure(&self) -> String {
        self.route.exposure.map_or("none".into(), |exposure| exposure.to_string())
    }

    /// On shared memory, whether large messages are copied once and not twice.
    pub fn single_copy(&self) -> Option<bool> {
        // Puts and gets always go through the rings.
        let read = self.plan.op == Op::Send && self.plan.protocol != Protocol::Eager;
        is_shared_memory(&self.route).then_some(read && self.route.reads_in_flight > 0)
    }
}

/// One size's result. The field names are those of the JSON.
#[derive(Serialize)]
pub struct Row {
    pub size: usize,
    pub iterations: u64,
    pub messages: u64,
    pub seconds: f64,
    pub tx_depth: usize,
    pub mib_per_s: f64,
    pub gbit_per_s: f64,
    pub messages_per_s: f64,
    pub noise_percent: Option<f64>,
    pub cpu_percent: f64,
    pub server_cpu_percent: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<Latency>,
    /// Each adapter's share of the bytes that moved in place, if there are several.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rail_percent: BTreeMap<String, f64>,
}

impl From<Measurement> for Row {
    fn from(measurement: Measurement) -> Self {
        let Measurement { size, iterations, messages, elapsed, depth, latency, .. } = measurement;
        let seconds = elapsed.as_secs_f64();
        let messages_per_s = messages as f64 / seconds;
        let bytes_per_s = messages_per_s * size as f64;
        let moved: u64 = measurement.rails.values().sum();
        let rails = measurement.rails.into_iter().filter(|_| moved > 0);
        Self {
            size,
            iterations,
            messages,
            seconds,
            tx_depth: depth,
            mib_per_s: bytes_per_s / f64::from(1 << 20),
            gbit_per_s: bytes_per_s * 8.0 / 1e9,
            messages_per_s,
            noise_percent: measurement.noise_percent,
            cpu_percent: measurement.cpu_percent,
            server_cpu_percent: measurement.server_cpu_percent,
            latency_us: latency,
            rail_percent: rails
                .map(|(name, bytes)| (name, 100.0 * bytes as f64 / moved as f64))
                .collect(),
        }
    }
}

/// What is known of a run so far.
#[derive(Default)]
pub struct Findings {
    pub setup: Option<Setup>,
    pub rows: Vec<Row>,
    pub counters: Tally,
    pub finished: bool,
}
