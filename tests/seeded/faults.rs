//! Traffic while one endpoint meets a fault. Whatever is reported as received is whole and right,
//! the other endpoints lose nothing, every request ends, and nothing leaks.

use std::time::Duration;

use verbline::testing;
use verbline::{Endpoint, Error, Request};
use verbline_kit::Profile;

use crate::cluster::{Cluster, Supplies};
use crate::pattern::{assert_same, pattern};
use crate::traffic::{Message, Pieces};

const VICTIM: usize = 0;

/// Posts `count` messages, each with a tag of its own, and strikes before the one numbered `when`.
fn survive(mut cluster: Cluster, count: u64, when: u64, strike: impl Fn(&mut Cluster)) -> Cluster {
    let mut requests: Vec<(Message, bool, Request<Pieces>)> = Vec::new();
    for id in 0..count {
        if id == when {
            strike(&mut cluster);
        }
        let (size, random) = (cluster.size(), &mut cluster.random);
        let from = random.usize(..size);
        let to = (from + random.usize(1..size)) % size;
        let message = Message { context: 0, tag: id, ..Message::random(random, id, from, to) };
        let first = random.bool();
        for sends in [first, !first] {
            if sends && cluster.endpoints[from].is_some() {
                requests.push((message, true, message.send(&mut cluster)));
            } else if !sends && cluster.endpoints[to].is_some() {
                requests.push((message, false, message.receive(&mut cluster, message.len)));
            }
            cluster.dawdle();
        }
    }
    let is_safe = |message: &Message| message.from != VICTIM && message.to != VICTIM;
    for (message, _, request) in requests.iter().filter(|(message, ..)| is_safe(message)) {
        cluster.drive(request, message);
    }
    // A receive from a host that died in silence may wait until its endpoint closes.
    cluster.sim.run_for(Duration::from_secs(40));
    cluster.close();
    for (message, sends, request) in requests {
        assert!(request.is_done(), "{message:?} outlives its endpoint");
        match request.wait() {
            (Ok(_), pieces) => assert_same(&pieces.concat(), &pattern(message.id, message.len)),
            (
                Err(Error::Peer { .. } | Error::Closed | Error::Device(_) | Error::UnknownPeer),
                _,
            ) if !is_safe(&message) => {}
            (Err(error), _) => panic!("{message:?}, sends: {sends}, failed: {error}"),
        }
    }
    cluster
}

pub fn strike_one_of_four(profile: Option<Profile>, seed: u64) {
    let supplies = if seed.is_multiple_of(4) { Supplies::Usual } else { Supplies::Scarce };
    let mut cluster = Cluster::new(profile, seed, 4, supplies);
    let when = cluster.random.u64(..60);
    survive(cluster, 80, when, |cluster| {
        let (victim, host) = (&mut cluster.endpoints[VICTIM], cluster.hosts[VICTIM]);
        match cluster.random.u8(..7) {
            0 => cluster.sim.kill(victim.take().unwrap()),
            1 => testing::crash(victim.take().unwrap()),
            2 => drop(victim.take()),
            3 => cluster.sim.partition(host, cluster.hosts[1]),
            4 => cluster.sim.limit_locked_memory(host, cluster.sim.resources(host).pinned),
            5 => cluster.sim.fail_call(host, cluster.random.u64(..30)),
            _ => drop(cluster.at(VICTIM).remove_peer(cluster.peers[VICTIM][1])),
        }
    });
}

/// Fails the first device call of a run, then the second, and so on to the last.
pub fn fail_each_call(profile: Option<Profile>, seed: u64) {
    for successes in 0.. {
        let cluster = Cluster::new(profile, seed, 1, Supplies::Usual);
        let host = cluster.sim.host(profile.unwrap_or(Profile::Mlx5));
        cluster.sim.fail_call(host, successes);
        match cluster.sim.open_on(host, Endpoint::builder()) {
            Ok(_) if cluster.sim.withdraw_failure(host) => break,
            Ok(_) | Err(Error::Device(_)) => {}
            Err(error) => panic!("opening blames the wrong party: {error}"),
        }
    }
    for successes in 0.. {
        let cluster = Cluster::new(profile, seed, 3, Supplies::Usual);
        let cluster = survive(cluster, 24, 0, |c| c.sim.fail_call(c.hosts[VICTIM], successes));
        if cluster.sim.withdraw_failure(cluster.hosts[VICTIM]) {
            return assert!(successes > 20, "the run made only {successes} device calls");
        }
    }
}
