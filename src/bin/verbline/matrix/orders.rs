//! What rank 0 tells the other ranks, and what they answer.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use verbline::{Address, Endpoint, Filter, Job, Peer};

use super::traffic::{Finding, Load, Part, Step};
use crate::flags::Fabric;

/// The tag of orders and their answers. Steps count up from it.
pub const TALK: u64 = 0;
const CONFUSED: &str =
    "it says what this tool does not expect: run one `verbline` release on all hosts";

#[derive(Serialize, Deserialize)]
pub enum Order {
    Play {
        tag: u64,
        load: Load,
        part: Part,
    },
    /// Later steps are to run on an endpoint that has only this device. The answer is its address.
    OpenRail(String),
    /// The address that each rank has on that rail.
    Meet(BTreeMap<u32, Vec<u8>>),
    Leave,
}

/// What a rank has done, or why it could not.
pub type Answer<T> = Result<T, String>;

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

/// One rank, as it carries out orders.
pub struct Player<'a> {
    job: &'a Job,
    fabric: &'a Fabric,
    rail: Option<(Endpoint, BTreeMap<u32, Peer>)>,
}

impl<'a> Player<'a> {
    pub fn new(job: &'a Job, fabric: &'a Fabric) -> Self {
        Self { job, fabric, rail: None }
    }

    pub fn obey(&mut self) -> Result<()> {
        while self.carry_out(hear(self.job, 0, None).context("lost rank 0")?)? {}
        Ok(())
    }

    /// Sends rank 0 the answer, and says whether more orders will come.
    pub fn carry_out(&mut self, order: Order) -> Result<bool> {
        let in_words = |error: anyhow::Error| format!("{error:#}");
        // A step on a rail does not poll the job's endpoint, where others' orders may be queued.
        self.job.endpoint().progress();
        match order {
            Order::Play { tag, load, part } => {
                tell(self.job, 0, &self.play(tag, load, &part).map_err(in_words))
            }
            Order::OpenRail(device) => {
                tell(self.job, 0, &self.open_rail(&device).map_err(in_words))
            }
            Order::Meet(addresses) => tell(self.job, 0, &self.meet(addresses).map_err(in_words)),
            Order::Leave => return Ok(false),
        }?;
        Ok(true)
    }

    fn play(&self, tag: u64, load: Load, part: &Part) -> Result<Finding> {
        ensure!(load.is_valid(), "rank 0: {CONFUSED}");
        let peer = |rank| match &self.rail {
            Some((_, peers)) => {
                peers.get(&rank).copied().with_context(|| format!("rank 0: {CONFUSED}"))
            }
            None => Ok(self.job.peer(rank)?),
        };
        let endpoint = self.rail.as_ref().map_or(self.job.endpoint(), |(endpoint, _)| endpoint);
        Step { endpoint, tag, load }.play(part, peer)
    }

    fn open_rail(&mut self, device: &str) -> Result<Vec<u8>> {
        self.rail = None;
        // The job's key is not ours to read, so the address itself keeps strangers out.
        let endpoint = self.fabric.on(device).on_verbs().builder()?.private(true).open()?;
        Ok(self.rail.insert((endpoint, BTreeMap::new())).0.address().to_bytes())
    }

    fn meet(&mut self, addresses: BTreeMap<u32, Vec<u8>>) -> Result<()> {
        let (endpoint, peers) =
            self.rail.as_mut().with_context(|| format!("rank 0: {CONFUSED}"))?;
        for (rank, address) in addresses.into_iter().filter(|&(rank, _)| rank != self.job.rank()) {
            peers.insert(rank, endpoint.add_peer(&Address::from_bytes(&address)?)?);
        }
        Ok(())
    }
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
