//! What one rank does in one step of a matrix: a ping-pong, or streams to and from other ranks.
//!
//! Each step has a tag of its own, so that what a failed one leaves behind matches nothing later.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use verbline::{Endpoint, Envelope, Filter, Peer, PeerEvent, Request, Status};

use crate::measure::Marks;
use crate::plan::MAX_DURATION;
use crate::size::MAX_SIZE;
use crate::statistics::{median, noise_percent};

/// The buffers for each direction, however many ranks there are.
const BYTES_IN_FLIGHT: usize = 4 << 20;
/// The size of the messages whose latency is measured.
pub const PING_SIZE: usize = 8;
const ROUND_TRIPS: usize = 1000;
/// Data words. Any other says that a stream has ended, and with how many messages.
const READY: u64 = u64::MAX;
const RECEIPT: u64 = u64::MAX - 1;

/// What is the same for every step.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Load {
    pub size: usize,
    pub time: Duration,
    pub patience: Duration,
}

impl Load {
    /// Whether rank 0's flags could have given it.
    pub fn is_valid(&self) -> bool {
        (1..=MAX_SIZE).contains(&self.size) && self.time.max(self.patience) <= MAX_DURATION
    }

    fn depth(&self) -> usize {
        (BYTES_IN_FLIGHT / self.size).clamp(2, 64)
    }

    /// How long a stream may show no sign of life: a second more for each MiB in flight.
    pub fn silence(&self) -> Duration {
        self.patience + Duration::from_secs((self.depth() * self.size) as u64 >> 20)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Part {
    Ping(u32),
    Pong(u32),
    Stream { to: Vec<u32>, from: Vec<u32> },
}

/// What a rank has found. Only one that pinged or sent has figures.
#[derive(Default, Serialize, Deserialize)]
pub struct Finding {
    pub bytes: u64,
    /// Until the last byte was confirmed, or half of the median round trip.
    pub time: Duration,
    /// How much the rate or the round trips varied.
    pub noise_percent: Option<f64>,
    /// The transport and the device that led to the first of its partners.
    pub route: Option<(String, String)>,
    /// Its partners, once for each time that the connection to one was resumed.
    pub resumed: Vec<u32>,
}

pub struct Step<'a> {
    pub endpoint: &'a Endpoint,
    pub tag: u64,
    pub load: Load,
}

impl Step<'_> {
    /// `peer` gives the handle of a rank.
    pub fn play(&self, part: &Part, peer: impl Fn(u32) -> Result<Peer>) -> Result<Finding> {
        let peers =
            |ranks: &[u32]| -> Result<Vec<Peer>> { ranks.iter().map(|&rank| peer(rank)).collect() };
        let events = self.endpoint.peer_events();
        let (partners, mut finding) = match part {
            &Part::Ping(rank) => (vec![rank], self.ping(peer(rank)?)?),
            &Part::Pong(rank) => (vec![rank], self.pong(peer(rank)?).map(|()| Finding::default())?),
            Part::Stream { to, from } => {
                ([&to[..], from].concat(), self.stream(&peers(to)?, &peers(from)?)?)
            }
        };
        let handles = peers(&partners)?;
        let route = handles.first().and_then(|&peer| self.endpoint.route(peer));
        finding.route = route.map(|route| (route.transport.to_string(), route.device));
        while let Some(event) = events.wait(Some(Duration::ZERO))? {
            let place = handles.iter().position(|&peer| event == PeerEvent::Resumed(peer));
            finding.resumed.extend(place.map(|place| partners[place]));
        }
        Ok(finding)
    }

    fn complete<B: Send>(&self, request: Request<B>) -> Result<(Status, B)> {
        ensure!(request.wait_timeout(self.load.patience), silent(self.load.patience));
        let (result, buffer) = request.wait();
        Ok((result?, buffer))
    }

    fn ping(&self, peer: Peer) -> Result<Finding> {
        let (endpoint, filter) = (self.endpoint, Filter::new(self.tag).source(peer));
        let (mut trips, mut buffer, mut spent) =
            (Vec::with_capacity(ROUND_TRIPS), vec![0_u8; PING_SIZE], 0.0);
        loop {
            // The first also connects, so its time does not count.
            let is_last = trips.len() == ROUND_TRIPS
                || trips.len() > 4 && spent > self.load.time.as_secs_f64() / 4.0;
            let answer = endpoint.irecv(filter, buffer);
            let start = Instant::now();
            let envelope = Envelope::new(self.tag).data(is_last.into());
            self.complete(endpoint.isend(peer, envelope, &[0_u8; PING_SIZE][..]))?;
            buffer = self.complete(answer)?.1;
            let trip = start.elapsed().as_secs_f64();
            spent += if trips.is_empty() { 0.0 } else { trip };
            trips.push(trip);
            if is_last {
                let noise_percent = noise_percent(&trips);
                let time = Duration::from_secs_f64(median(trips).unwrap_or(trip) / 2.0);
                return Ok(Finding { time, noise_percent, ..Finding::default() });
            }
        }
    }

    fn pong(&self, peer: Peer) -> Result<()> {
        let (endpoint, filter) = (self.endpoint, Filter::new(self.tag).source(peer));
        let mut buffer = vec![0_u8; PING_SIZE];
        loop {
            let status;
            (status, buffer) = self.complete(endpoint.irecv(filter, buffer))?;
            self.complete(endpoint.isend(peer, self.tag, &[0_u8; PING_SIZE][..]))?;
            if status.data == Some(1) {
                return Ok(());
            }
        }
    }

    /// Sends to each of `to` in turn, once all of them are ready, and takes what `from` send.
    fn stream(&self, to: &[Peer], from: &[Peer]) -> Result<Finding> {
        let (endpoint, Load { size, time, .. }) = (self.endpoint, self.load);
        let buffers = |count: usize, size: usize| vec![vec![0x5a_u8; size]; count];
        let depth = self.load.depth();
        let mut spare = buffers(if to.is_empty() { 0 } else { depth }, size);
        // Receives come first, and stay in place. Sends follow.
        let receives = buffers(depth, if from.is_empty() { 0 } else { size });
        let mut requests: Vec<_> =
            receives.into_iter().map(|buffer| endpoint.irecv(self.tag, buffer)).collect();
        let word =
            |peer, word| endpoint.isend(peer, Envelope::new(self.tag).data(word), Vec::<u8>::new());
        requests.extend(from.iter().map(|&peer| word(peer, READY)));

        // For each source: how many messages have come, and how many it says that it sent.
        let mut sources: HashMap<Peer, (u64, Option<u64>)> =
            from.iter().map(|&peer| (peer, (0, None))).collect();
        let (mut unready, mut unconfirmed) = (to.len(), to.len());
        let (mut start, mut elapsed, mut sent, mut sending) =
            (Instant::now(), Duration::ZERO, 0, false);
        let mut marks = Marks::new();
        while unconfirmed > 0 || !sources.is_empty() || requests.len() > depth {
            let silence = self.load.silence();
            let index =
                endpoint.wait_any(&requests, Some(silence)).with_context(|| silent(silence))?;
            let (result, buffer) = requests.remove(index).wait();
            let status = result?;
            if index >= depth {
                spare.extend((!buffer.is_empty()).then_some(buffer));
            } else {
                requests.insert(depth - 1, endpoint.irecv(self.tag, buffer));
                match (status.data, sources.get_mut(&status.source)) {
                    (Some(READY), _) if unready > 0 => {
                        unready -= 1;
                        (start, sending) = (Instant::now(), unready == 0);
                    }
                    (Some(RECEIPT), _) if unconfirmed > 0 => {
                        (unconfirmed, elapsed) = (unconfirmed - 1, start.elapsed());
                    }
                    (count, Some((arrived, total))) => {
                        *arrived += u64::from(count.is_none());
                        *total = count.or(*total);
                        if *total == Some(*arrived) {
                            sources.remove(&status.source);
                            requests.push(word(status.source, RECEIPT));
                        }
                    }
                    _ => bail!(
                        "a rank sent what nobody asked for: run one `verbline` release on all hosts"
                    ),
                }
            }
            if sending && !spare.is_empty() {
                marks.offer(sent as u64, start.elapsed());
            }
            while sending && let Some(buffer) = spare.pop() {
                requests.push(endpoint.isend(to[sent % to.len()], self.tag, buffer));
                sent += 1;
                // Only whole rounds, so that every receiver gets as much.
                if sent % to.len() == 0 && start.elapsed() >= time {
                    requests.extend(to.iter().map(|&peer| word(peer, (sent / to.len()) as u64)));
                    sending = false;
                }
            }
        }
        let (bytes, noise_percent) = (sent as u64 * size as u64, marks.noise_percent());
        Ok(Finding { bytes, time: elapsed, noise_percent, ..Finding::default() })
    }
}

fn silent(time: Duration) -> String {
    format!(
        "nothing came for {time:.1?}: try `verbline doctor HOST` between these hosts, or raise --timeout"
    )
}

#[cfg(test)]
mod tests {
    use verbline_kit::{Profile, Simulation};

    use super::*;

    #[test]
    fn a_step_names_the_partner_whose_connection_was_resumed_and_no_bystander() {
        let sim = Simulation::new(1);
        let [own, others @ ..] =
            [(); 3].map(|()| sim.open(Profile::Mlx5, Endpoint::builder()).unwrap());
        let peers = others.each_ref().map(|other| own.add_peer(&other.address()).unwrap());
        peers.iter().for_each(|&peer| own.send(peer, 0, &[]).unwrap());
        sim.run_for(Duration::from_secs(1));
        let load = Load { size: 8, time: Duration::ZERO, patience: Duration::from_secs(5) };
        let pong = |tag| {
            let to = others[1].add_peer(&own.address()).unwrap();
            drop(others[1].isend(to, Envelope::new(tag).data(1), vec![0; PING_SIZE]));
            let step = Step { endpoint: &own, tag, load };
            step.play(&Part::Pong(1), |rank| Ok(peers[rank as usize])).unwrap().resumed
        };
        assert!(pong(1).is_empty());
        peers.iter().for_each(|&peer| assert!(verbline::testing::break_link(&own, peer)));
        assert_eq!(pong(2), [1]);
    }
}
