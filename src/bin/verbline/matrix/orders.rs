//! What rank 0 tells the other ranks, and what they answer.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use verbline::{Filter, Job};

use super::traffic::{Finding, Load, Part, Step};

/// The tag of orders and their answers. Steps count up from it.
pub const TALK: u64 = 0;
const CONFUSED: &str =
    "it says what this tool does not expect: run one `verbline` release on all hosts";

#[derive(Serialize, Deserialize)]
pub enum Order {
    Play { tag: u64, load: Load, part: Part },
    Leave,
}

pub type Answer = Result<Finding, String>;

/// The send goes on unobserved. If it fails, so does the wait for its answer.
pub fn tell(job: &Job, rank: u32, message: &impl Serialize) -> Result<()> {
    drop(job.endpoint().isend(job.peer(rank)?, TALK, serde_json::to_vec(message)?));
    Ok(())
}

pub fn hear<T: DeserializeOwned>(job: &Job, rank: u32, patience: Option<Duration>) -> Result<T> {
    let claim = job.endpoint().claim(Filter::new(TALK).source(job.peer(rank)?), patience)?;
    let claim = claim.context("it is silent: check whether it is stopped, or raise --timeout")?;
    serde_json::from_slice(&claim.recv_vec()?.1).ok().context(CONFUSED)
}

pub fn play(job: &Job, tag: u64, load: Load, part: &Part) -> Answer {
    if !load.is_valid() {
        return Err(format!("rank 0: {CONFUSED}"));
    }
    Step { job, tag, load }.play(part).map_err(|error| format!("{error:#}"))
}

pub fn obey(job: &Job) -> Result<()> {
    while let Order::Play { tag, load, part } = hear(job, 0, None).context("lost rank 0")? {
        tell(job, 0, &play(job, tag, load, &part))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::seeded;

    #[test]
    fn a_damaged_order_is_refused_or_has_a_deadline() {
        const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);
        let load = Load { size: 8, time: Duration::from_secs(1), patience: Duration::from_secs(1) };
        assert!(load.is_valid());
        let parts = [Part::Ping(1), Part::Pong(0), Part::Stream { to: vec![1], from: vec![2] }];
        let orders = parts.map(|part| json!(Order::Play { tag: 1, load, part }));
        proptest!(seeded::config(), |(bytes in seeded::damaged(orders.into()))| {
            if let Ok(Order::Play { load, .. }) = serde_json::from_slice(&bytes) {
                prop_assert!(!load.is_valid() || load.time + load.silence() < MONTH);
            }
        });
    }
}
