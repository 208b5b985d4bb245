//! Random messages among healthy peers, and the model that says which receive gets which.
//!
//! All receives in one context are equally specific. They then fall into classes that no message
//! can match two of, so the run cannot deadlock, and MPI's order leaves one freedom only: which
//! sender's next message a wildcard takes.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use verbline::{Counters, Envelope, Error, Filter, Protocol, Request};

use crate::cluster::{Cluster, pick};
use crate::pattern::{assert_same, cut, pattern};

pub type Pieces = Vec<Vec<u8>>;

const UNTOUCHED: u8 = 0xee;

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub id: u64,
    pub from: usize,
    pub to: usize,
    /// Bit 0 makes receives ignore the source, and bit 1 the tag.
    pub context: u32,
    pub tag: u64,
    pub data: Option<u64>,
    pub len: usize,
}

/// The receiver, the context, and the source and tag unless they are ignored.
type Class = (usize, u32, Option<usize>, Option<u64>);

pub fn random_len(random: &mut Rng) -> usize {
    match random.u8(..20) {
        0 => 0,
        1..10 => random.usize(1..300),
        10..13 => random.usize(4000..4300),
        13..17 => random.usize(..40_000),
        _ => random.usize(..200_000),
    }
}

pub fn random_pieces(random: &mut Rng, bytes: Vec<u8>) -> Pieces {
    if random.u8(..3) > 0 {
        return vec![bytes];
    }
    cut(&bytes, &[random.usize(..200), random.usize(..3), random.usize(200..70_000)])
}

impl Message {
    pub fn random(random: &mut Rng, id: u64, from: usize, to: usize) -> Self {
        let (context, tag) = (random.u32(..4), random.u64(..3) << 62);
        let data = random.bool().then(|| random.u64(..));
        Self { id, from, to, context, tag, data, len: random_len(random) }
    }

    fn class(&self) -> Class {
        let from = (self.context & 1 == 0).then_some(self.from);
        (self.to, self.context, from, (self.context & 2 == 0).then_some(self.tag))
    }

    pub fn send(&self, cluster: &mut Cluster) -> Request<Pieces> {
        let random = &mut cluster.random;
        let mut envelope = Envelope::new(self.tag).context(self.context);
        envelope = self.data.map_or(envelope, |data| envelope.data(data));
        if random.u8(..8) == 0 {
            envelope = envelope.synchronous();
        }
        if random.u8(..4) == 0 {
            envelope = envelope.protocol(pick(random, &[Protocol::Eager, Protocol::ZeroCopy]));
        }
        let pieces = random_pieces(random, pattern(self.id, self.len));
        cluster.at(self.from).isend(cluster.peers[self.from][self.to], envelope, pieces)
    }

    /// Posts a receive of this message's class.
    pub fn receive(&self, cluster: &mut Cluster, capacity: usize) -> Request<Pieces> {
        let (_, context, from, tag) = self.class();
        let mut filter = tag.map_or(Filter::any(), Filter::new).context(context);
        filter = from.map_or(filter, |from| filter.source(cluster.peers[self.to][from]));
        let pieces = random_pieces(&mut cluster.random, vec![UNTOUCHED; capacity]);
        let by_claim = cluster.random.u8(..4) == 0;
        let at = cluster.at(self.to);
        match by_claim.then(|| at.claim(filter, Some(Duration::ZERO))) {
            Some(Ok(Some(claim))) => claim.irecv(pieces),
            _ => at.irecv(filter, pieces),
        }
    }
}

#[derive(Default)]
struct Model {
    /// By class and sender, in sending order.
    unreceived: BTreeMap<(Class, usize), VecDeque<Message>>,
    sends: Vec<(Message, Request<Pieces>)>,
    /// In posting order.
    receives: Vec<(Class, Request<Pieces>)>,
}

impl Model {
    fn send(&mut self, cluster: &mut Cluster, message: Message) {
        self.unreceived.entry((message.class(), message.from)).or_default().push_back(message);
        self.sends.push((message, message.send(cluster)));
    }

    fn receive(&mut self, cluster: &mut Cluster, like: Message) {
        let capacity =
            if cluster.random.u8(..5) == 0 { random_len(&mut cluster.random) } else { like.len };
        self.receives.push((like.class(), like.receive(cluster, capacity)));
    }

    fn check(mut self, cluster: &mut Cluster) {
        for (class, request) in self.receives {
            cluster.drive(&request, &class);
            let (result, pieces) = request.wait();
            let (status, truncated) = match result {
                Ok(status) => (status, false),
                Err(Error::Truncated { status, .. }) => (status, true),
                Err(error) => panic!("a receive of {class:?} failed: {error}"),
            };
            let from =
                cluster.peers[class.0].iter().position(|&peer| peer == status.source).unwrap();
            let sent = self.unreceived.get_mut(&(class, from)).and_then(VecDeque::pop_front);
            let sent =
                sent.unwrap_or_else(|| panic!("{class:?} got {status:?}, which {from} never sent"));
            let found = pieces.concat();
            assert_eq!(
                (status.context, status.tag, status.data, status.len, truncated),
                (sent.context, sent.tag, sent.data, sent.len, sent.len > found.len()),
                "{sent:?}"
            );
            let mut expected = pattern(sent.id, sent.len);
            expected.resize(found.len(), UNTOUCHED);
            assert_same(&found, &expected);
        }
        for (message, request) in self.sends {
            cluster.drive(&request, &message);
            let (result, pieces) = request.wait();
            assert_eq!(result.map(|status| status.len), Ok(message.len));
            assert_same(&pieces.concat(), &pattern(message.id, message.len));
        }
        assert!(self.unreceived.values().all(VecDeque::is_empty));
    }
}

/// Checks that the finished traffic has left nothing behind, and closes.
pub fn settle(mut cluster: Cluster) -> Vec<Counters> {
    cluster.sim.run_for(Duration::from_secs(3));
    let mut all = Vec::new();
    for (index, &host) in cluster.hosts.iter().enumerate() {
        let (at, held) = (cluster.at(index), cluster.sim.resources(host));
        for context in 0..4 {
            assert_eq!(at.probe(Filter::any().context(context), Some(Duration::ZERO)), Ok(None));
        }
        let now = at.counters();
        assert_eq!(
            (now.window_binds, now.regions_exposed),
            (now.window_invalidations, now.regions_revoked)
        );
        assert_eq!(
            (now.unexpected_bytes, now.protocol_errors, held.loans),
            (0, 0, 0),
            "{index}: {now}"
        );
        assert_eq!(
            held.links as u64,
            now.connections + u64::from(cluster.looped.contains(&index)),
            "{index} keeps an orphan or lost a connection"
        );
        assert_eq!(
            now.receive_buffers,
            4 * now.connections,
            "{index} keeps a wide window while quiet"
        );
        all.push(now);
    }
    assert!(cluster.close().into_iter().all(|outcome| outcome.is_ok()));
    all
}

pub fn mixed(cluster: Cluster, count: u64) {
    trace(cluster, count);
}

/// Runs mixed traffic, and returns the time that it took and every endpoint's counters.
pub fn trace(mut cluster: Cluster, count: u64) -> (Duration, Vec<Counters>) {
    let (size, random) = (cluster.size(), &mut cluster.random);
    // A lead of many sends makes messages unexpected, and a lead of receives makes none so.
    let lead = pick(random, &[-1000, -20, 0, 20, 1000]);
    let mut calls = Vec::new();
    for id in 0..count {
        let from = random.usize(..size);
        let to = if random.u8(..3) == 0 { 0 } else { (from + random.usize(1..size)) % size };
        let message = Message::random(random, id, from, to);
        calls.push((id as i64, true, message));
        calls.push((id as i64 + lead + random.i64(-30..30), false, message));
    }
    calls.sort_by_key(|&(turn, ..)| turn);
    let mut model = Model::default();
    for (_, sends, message) in calls {
        if sends {
            model.send(&mut cluster, message);
        } else {
            model.receive(&mut cluster, message);
        }
        cluster.dawdle();
    }
    model.check(&mut cluster);
    (cluster.sim.now(), settle(cluster))
}

/// Every endpoint sends to every other in the same instant.
pub fn head_to_head(mut cluster: Cluster) {
    let size = cluster.size();
    // Without this delay some requests land before the other side has sent its own.
    let slow = cluster.random.bool();
    for &host in cluster.hosts.iter().filter(|_| slow) {
        cluster.sim.delay_connections(host, Duration::from_micros(cluster.random.u64(..3000)));
    }
    let mut messages = Vec::new();
    for (from, to) in
        (0..size * size).map(|pair| (pair / size, pair % size)).filter(|(a, b)| a != b)
    {
        for _ in 0..2 {
            let message = Message::random(&mut cluster.random, messages.len() as u64, from, to);
            messages.push(Message { len: message.len % (400_000 / size), ..message });
        }
    }
    let mut model = Model::default();
    messages.iter().for_each(|&message| model.send(&mut cluster, message));
    messages.iter().for_each(|&message| model.receive(&mut cluster, message));
    model.check(&mut cluster);
    let counters = settle(cluster);
    assert!(counters.iter().all(|at| at.connections == size as u64 - 1));
    let crossings: u64 = counters.iter().map(|at| at.head_to_head).sum();
    assert!(crossings >= (size * (size - 1) / 2) as u64, "only {crossings} requests crossed");
}
