//! Endpoints with random names and settings, whose owners poll at random.

use std::time::Duration;

use fastrand::Rng;
use verbline::{Builder, Endpoint, Name, Peer, Request};
use verbline_kit::{Host, Profile, Resources, Simulation};

#[derive(Clone, Copy, PartialEq)]
pub enum Supplies {
    Usual,
    /// Each endpoint draws its own settings, mostly from the bottom of their ranges.
    Scarce,
}

pub struct Cluster {
    /// `None` once closed or killed.
    pub endpoints: Vec<Option<Endpoint>>,
    /// `peers[a][b]` is a's handle for b.
    pub peers: Vec<Vec<Peer>>,
    pub hosts: Vec<Host>,
    /// The endpoints that keep a link to themselves, for atomics on their own regions.
    pub looped: Vec<usize>,
    pub random: Rng,
    pub sim: Simulation,
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn scarce(random: &mut Rng, profile: Profile) -> Builder {
    Endpoint::builder()
        .eager_limit(pick(random, &[0, 100, 5000, 32 << 10, 1 << 20]))
        .in_place_size(pick(random, &[500, 4000, 32 << 10]))
        .exposure(pick(random, &profile.exposures()))
        .frame_sharing(random.bool())
        .inline_size(pick(random, &[0, 64, 220]))
        .send_queue_depth(pick(random, &[8, 9, 31]))
        .send_buffers(pick(random, &[4, 5, 16]))
        .max_credits(pick(random, &[4, 5, 7, 16, 63]))
        .spare_credits(pick(random, &[0, 3, 192]))
        .max_windows(pick(random, &[2, 3, 16]))
        .max_reads(pick(random, &[1, 2, 64]))
        .max_pinned(pick(random, &[64 << 10, 300_000, 1 << 30]))
        .unexpected_budget(pick(random, &[0, 10_000, 1 << 20]))
        .progress_thread(random.u8(..4) == 0)
}

impl Cluster {
    pub fn new(profile: Option<Profile>, seed: u64, size: usize, supplies: Supplies) -> Self {
        let (sim, mut random) = (Simulation::new(seed), Rng::with_seed(!seed));
        let open = |rank| {
            let profile = profile.unwrap_or_else(|| pick(&mut random, &Profile::ALL));
            let builder = match supplies {
                Supplies::Usual => Endpoint::builder(),
                Supplies::Scarce => scarce(&mut random, profile),
            };
            sim.open(profile, builder.name(Name::new(random.u64(1..=3), rank as u32))).unwrap()
        };
        let endpoints: Vec<_> = (0..size).map(open).collect();
        let addresses: Vec<_> = endpoints.iter().map(Endpoint::address).collect();
        let handles = |at: &Endpoint| addresses.iter().map(|to| at.add_peer(to).unwrap()).collect();
        let peers = endpoints.iter().map(handles).collect();
        let hosts = endpoints.iter().map(|endpoint| sim.host_of(endpoint)).collect();
        Self {
            endpoints: endpoints.into_iter().map(Some).collect(),
            peers,
            hosts,
            looped: Vec::new(),
            random,
            sim,
        }
    }

    pub fn size(&self) -> usize {
        self.endpoints.len()
    }

    pub fn at(&self, index: usize) -> &Endpoint {
        self.endpoints[index].as_ref().expect("it is open")
    }

    /// What may happen between two calls: mostly nothing or little, and now and then a lull long
    /// enough for windows to shrink.
    pub fn dawdle(&mut self) {
        let nanoseconds = match self.random.u16(..1000) {
            0..400 => return,
            400..900 => 3_000,
            900..990 => 100_000,
            990..998 => 5_000_000,
            _ => 600_000_000,
        };
        self.sim.run_for(Duration::from_nanos(self.random.u64(..nanoseconds)));
        for _ in 0..self.random.usize(..4) {
            let index = self.random.usize(..self.size());
            self.endpoints[index].as_ref().map(Endpoint::progress);
        }
    }

    /// Drives every endpoint until the request is done.
    pub fn drive<B: Send + 'static>(&mut self, request: &Request<B>, what: &dyn std::fmt::Debug) {
        let deadline = self.sim.now() + Duration::from_secs(100);
        while !request.is_done() {
            let busy = self.endpoints.iter().flatten().fold(false, |any, at| at.progress() | any);
            if !busy && !request.is_done() {
                self.sim.step();
            }
            self.sim.run_for(Duration::from_nanos(self.random.u64(..5_000)));
            assert!(self.sim.now() < deadline, "{what:?} never completes{}", self.counters());
        }
    }

    fn counters(&self) -> String {
        let open =
            self.endpoints.iter().enumerate().filter_map(|(index, at)| Some((index, at.as_ref()?)));
        open.take(12).map(|(index, at)| format!("\n{index}: {}", at.counters())).collect()
    }

    /// Closes the endpoints in a random order, and returns how each close ended.
    pub fn close(&mut self) -> Vec<verbline::Result<()>> {
        let mut endpoints: Vec<_> = self.endpoints.iter_mut().filter_map(Option::take).collect();
        self.random.shuffle(&mut endpoints);
        let outcomes = endpoints.into_iter().map(Endpoint::close).collect();
        for &host in &self.hosts {
            assert_eq!(self.sim.resources(host), Resources::default());
        }
        outcomes
    }
}
