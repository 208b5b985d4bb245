//! Latency: one message at a time, there and back.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use serde::Serialize;

use super::flow::Flow;
use crate::plan::Limit;
use crate::terminal;

/// In microseconds: half of a message's round trip, or the whole of a one-sided operation.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub min: f64,
    pub median: f64,
    pub mean: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

/// Round trips in nanoseconds, to three digits, in constant memory however long the run.
pub struct Times {
    nanoseconds: Histogram<u64>,
    /// How many of the reported figure one round trip holds.
    parts: f64,
}

impl Times {
    pub fn whole() -> Self {
        const DAY: u64 = 24 * 3600 * 1_000_000_000;
        Self {
            nanoseconds: Histogram::new_with_max(DAY, 3).expect("the bounds are valid"),
            parts: 1.0,
        }
    }

    fn halved() -> Self {
        Self { parts: 2.0, ..Self::whole() }
    }

    pub fn record(&mut self, time: Duration) {
        self.nanoseconds.saturating_record(time.as_nanos() as u64);
    }

    pub fn latency(&self) -> Latency {
        let micros = |nanoseconds: f64| nanoseconds / 1000.0 / self.parts;
        let at = |quantile| micros(self.nanoseconds.value_at_quantile(quantile) as f64);
        Latency {
            min: at(0.0),
            median: at(0.5),
            mean: micros(self.nanoseconds.mean()),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        }
    }
}

/// The client's part. Each round trip runs from one send to the next, as perftest times it. Nothing
/// is done between an answer and the next question: even the clock is read while that travels.
pub fn ping(flow: &mut Flow, limit: Limit) -> Result<(Duration, Times)> {
    let mut round_trips = Times::halved();
    let mut asked = Instant::now();
    let start = asked;
    let mut is_last = !limit.allows_more(1, Duration::ZERO);
    loop {
        if is_last {
            flow.post_last(false);
        } else {
            flow.send_alone()?;
        }
        if flow.sent > 1 {
            let now = Instant::now();
            round_trips.record(now - std::mem::replace(&mut asked, now));
            flow.absorb()?;
        }
        if is_last {
            break;
        }
        if flow.sent.is_multiple_of(16) {
            terminal::count(16);
            flow.marks.offer(flow.sent, asked - start);
        }
        is_last = !limit.allows_more(flow.sent + 1, asked - start) || terminal::is_interrupted();
        flow.await_turn(flow.sent)?;
    }
    flow.await_turn(flow.sent)?;
    let end = Instant::now();
    round_trips.record(end - asked);
    flow.absorb()?;
    ensure!(flow.received == flow.sent, flow.conn.confused());
    Ok((end - start, round_trips))
}

/// The server's part. It answers first, and looks at the question while the answer travels.
pub fn pong(flow: &mut Flow) -> Result<()> {
    while !flow.has_all() {
        flow.await_turn(flow.sent + 1)?;
        flow.send_alone()?;
        flow.absorb()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latencies_are_quantiles_of_half_round_trips() {
        let mut round_trips = Times::halved();
        (1..=10_000).for_each(|micros| round_trips.record(Duration::from_micros(2 * micros)));
        let Latency { min, median, mean, p99, p999, max } = round_trips.latency();
        for (found, expected) in [
            (min, 1.0),
            (median, 5000.0),
            (mean, 5000.5),
            (p99, 9900.0),
            (p999, 9990.0),
            (max, 10_000.0),
        ] {
            assert!((found / expected - 1.0).abs() < 0.001, "{found} is not {expected}");
        }
    }
}
