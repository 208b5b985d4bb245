//! Many simulated ranks and the traffic among them, for the scale tests and their benchmark.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use verbline::{Builder, Endpoint, Filter, Name, Peer, Request};
use verbline_kit::{Profile, Resources, Simulation};

/// Ranks on a host each. They all run in the calling thread.
pub struct Cluster {
    pub ranks: Vec<Endpoint>,
    pub simulation: Simulation,
}

/// A message that is under way, and says who sent it to whom.
pub struct Message {
    send: Request<Vec<u8>>,
    receive: Request<Vec<u8>>,
}

/// Two ranks, and the handle that each has for the other.
#[derive(Clone, Copy)]
pub struct Pair {
    ranks: [u32; 2],
    peers: [Peer; 2],
}

impl Pair {
    pub fn reversed(self) -> Self {
        let ([a, b], [to_b, to_a]) = (self.ranks, self.peers);
        Self { ranks: [b, a], peers: [to_a, to_b] }
    }
}

/// Every endpoint has a descriptor, and the usual soft limit is 1,024.
pub fn allow_many_descriptors() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
}

impl Cluster {
    pub fn new(seed: u64, size: u32, builder: &Builder) -> Self {
        let simulation = Simulation::new(seed);
        let open = |rank| simulation.open(Profile::Mlx5, builder.clone().name(Name::new(1, rank)));
        let ranks = (0..size).map(|rank| open(rank).unwrap_or_else(|error| panic!("{error}")));
        Self { ranks: ranks.collect(), simulation }
    }

    /// Makes two ranks known to each other. Nothing connects.
    pub fn introduce(&self, a: u32, b: u32) -> Pair {
        let add = |at: u32, other: u32| {
            self.ranks[at as usize].add_peer(&self.ranks[other as usize].address()).unwrap()
        };
        Pair { ranks: [a, b], peers: [add(a, b), add(b, a)] }
    }

    /// Each rank with the one that is `distance` above it, round the ring.
    pub fn shift(&self, distance: u32) -> Vec<Pair> {
        let size = self.ranks.len() as u32;
        (0..size).map(|rank| self.introduce(rank, (rank + distance) % size)).collect()
    }

    /// Every ordered pair, in the steps of an MPI's all-to-all.
    pub fn all_to_all(&self) -> Vec<Vec<Pair>> {
        (1..self.ranks.len() as u32).map(|distance| self.shift(distance)).collect()
    }

    /// Every other rank with rank 0.
    pub fn spokes(&self) -> Vec<Pair> {
        (1..self.ranks.len() as u32).map(|rank| self.introduce(rank, 0)).collect()
    }

    fn start(&self, pair: Pair) -> Message {
        let [from, to] = pair.ranks.map(|rank| &self.ranks[rank as usize]);
        let receive = to.irecv(Filter::new(0).source(pair.peers[1]), vec![0; 8]);
        let bytes = pair.ranks.map(u32::to_le_bytes).concat();
        Message { send: from.isend(pair.peers[0], 0, bytes), receive }
    }

    /// Sends 8 bytes from the first rank of each pair to the second, all at once, and checks them.
    pub fn exchange(&self, pairs: &[Pair]) {
        let messages: Vec<_> = pairs.iter().map(|&pair| self.start(pair)).collect();
        for Message { send, receive } in messages {
            let ((sent, bytes), (received, found)) = (send.wait(), receive.wait());
            assert_eq!((sent.unwrap().len, received.unwrap().len, found), (8, 8, bytes));
        }
    }

    /// Lets orphaned attempts end and credit windows shrink.
    pub fn settle(&self) {
        self.simulation.run_for(Duration::from_millis(500));
    }

    pub fn resources(&self, rank: usize) -> Resources {
        self.simulation.resources(self.simulation.host_of(&self.ranks[rank]))
    }

    /// A counter, summed over the ranks.
    pub fn total(&self, counter: fn(&verbline::Counters) -> u64) -> u64 {
        self.ranks.iter().map(|rank| counter(&rank.counters())).sum()
    }
}
