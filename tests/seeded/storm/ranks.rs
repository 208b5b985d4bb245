//! The endpoints: their settings, their start and their end.

use std::time::Duration;

use fastrand::Rng;
use verbline::testing;
use verbline::{Address, Builder, Endpoint, Error, Name, Peer};
use verbline_kit::{Host, Profile, Resources};

use super::buffers::SOURCE;
use super::census::{Effect, Op};
use super::messages::set_handlers;
use super::raw::Words;
use super::{MOST_RANKS, Storm};
use crate::cluster::pick;

/// Short timeouts keep a run short. They are still far above any harmless delay.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Rank {
    /// `None` once it has gone.
    pub endpoint: Option<Endpoint>,
    /// How often it has been started.
    pub life: u32,
    pub host: Host,
    pub has_two_adapters: bool,
    /// Whether a put that has succeeded may still be lost with its link.
    pub is_iwarp: bool,
    pub eager_limit: usize,
    pub builder: Builder,
    pub address: Option<Address>,
    /// Its handle for each rank, and every handle that it has had.
    pub peers: Vec<Peer>,
    handles: Vec<(Peer, usize)>,
    pub words: Words,
    /// Whether a stranger has called, which counts as a protocol error. Its request may come late.
    pub visited: bool,
}

impl Rank {
    pub fn rank_of(&self, peer: Peer) -> usize {
        let known = self.handles.iter().find(|&&(handle, _)| handle == peer);
        known.expect("a handle that was never given out").1
    }

    pub fn address(&self) -> &Address {
        self.address.as_ref().expect("it has been started")
    }
}

fn random_settings(random: &mut Rng, profile: Profile) -> Builder {
    let builder = Endpoint::builder()
        .stripe_size(4 << 10)
        .in_place_size(pick(random, &[500, 4000, 16 << 10]))
        .frame_sharing(random.u8(..4) > 0)
        .adapter_atomics(random.u8(..4) > 0)
        .max_connections(pick(random, &[1, 2, 1024, 1024]))
        .progress_thread(random.u8(..4) == 0);
    if random.u8(..4) == 0 {
        return builder;
    }
    builder
        // From a copy, so that the seeds in `regressions.rs` keep their stories.
        .frame_size(pick(&mut random.clone(), &[4 << 10, 8 << 10, 12 << 10, 32 << 10]))
        .exposure(pick(random, &profile.exposures()))
        .inline_size(pick(random, &[0, 64, 220]))
        .send_queue_depth(pick(random, &[8, 8, 9, 31, 260]))
        .send_buffers(pick(random, &[4, 5, 16]))
        .max_credits(pick(random, &[4, 5, 7, 63]))
        .spare_credits(pick(random, &[0, 3, 192]))
        .max_windows(pick(random, &[2, 3, 16]))
        .max_reads(pick(random, &[1, 2, 64]))
        .max_pinned(pick(random, &[64 << 10, 1 << 30]))
        .unexpected_budget(pick(random, &[0, 3000, 20_000, 1 << 20]))
}

impl Storm<'_> {
    pub(super) fn is_up(&self, rank: usize) -> bool {
        self.ranks[rank].endpoint.is_some()
    }

    pub(super) fn at(&self, rank: usize) -> &Endpoint {
        self.ranks[rank].endpoint.as_ref().expect("it is up")
    }

    pub(super) fn route(&self, from: usize, to: usize) -> (&Endpoint, Peer) {
        (self.at(from), self.ranks[from].peers[to])
    }

    pub(super) fn living(&self) -> impl Iterator<Item = usize> + use<> {
        let up: [bool; MOST_RANKS] =
            std::array::from_fn(|rank| rank < self.ranks.len() && self.is_up(rank));
        (0..MOST_RANKS).filter(move |&rank| up[rank])
    }

    pub(super) fn start(&mut self, profile: Option<Profile>) {
        self.sim.mark_read_only(&SOURCE);
        if self.random.u8(..8) == 0 {
            self.sim.never_give_up();
        }
        self.census.ran(if self.has_key { Op::Keyed } else { Op::Unkeyed });
        let size = pick(&mut self.random, &[2, 2, 2, 3, 3, 3, 3, 3, 3, 4, 4, MOST_RANKS]);
        for rank in 0..size {
            let profile = profile.unwrap_or_else(|| pick(&mut self.random, &Profile::ALL));
            let (networks, random) = (self.draw_networks(), &mut self.random);
            let eager_limit = pick(random, &[0, 100, 5000, 32 << 10]);
            let name = Name::new(random.u64(1..=2), rank as u32);
            let builder = random_settings(random, profile).eager_limit(eager_limit).name(name);
            let builder = builder
                .peer_timeout(self.scaled(PEER_TIMEOUT))
                .connect_timeout(self.scaled(CONNECT_TIMEOUT))
                .close_timeout(self.scaled(CLOSE_TIMEOUT));
            self.trace(format_args!("{rank} is {profile:?} on {networks:?}: {builder:?}"));
            self.ranks.push(Rank {
                endpoint: None,
                life: 0,
                host: self.sim.host_on(profile, networks),
                has_two_adapters: networks.len() > 1,
                is_iwarp: profile == Profile::Iwarp,
                eager_limit,
                builder: if self.has_key { builder.key("the key of this job") } else { builder },
                address: None,
                peers: Vec::new(),
                handles: Vec::new(),
                words: Words::default(),
                visited: false,
            });
        }
        (0..size).for_each(|rank| self.open(rank, 0));
        (0..size).for_each(|rank| self.meet_all(rank));
    }

    /// Opens the rank's endpoint, as often as device faults make that necessary.
    fn open(&mut self, rank: usize, port: u16) {
        let endpoint = loop {
            let Rank { host, ref builder, .. } = self.ranks[rank];
            let builder = builder.clone().port(port);
            self.plan_a_fault_in_opening(rank);
            let opened = self.sim.open_on(host, builder);
            let struck = self.note_strikes();
            match opened {
                Ok(endpoint) => break endpoint,
                Err(Error::Device(_)) if struck || self.blame.squeezed[rank] => {
                    assert_eq!(self.sim.resources(host), Resources::default());
                    self.census.saw(Effect::FailedOpen);
                    self.sim.repair(host);
                }
                Err(error) => panic!("{rank} cannot open: {error}"),
            }
        };
        set_handlers(&endpoint, rank, &self.calls);
        let rank = &mut self.ranks[rank];
        (rank.address, rank.life) = (Some(endpoint.address()), rank.life + 1);
        rank.endpoint = Some(endpoint);
    }

    pub(super) fn restart(&mut self, rank: usize) {
        let port = if self.random.u8(..4) == 0 {
            0
        } else {
            self.ranks[rank].address().sockets()[0].port()
        };
        self.trace(format_args!("{rank} restarts on port {port}"));
        self.blame.isolate(rank);
        self.open(rank, port);
        self.meet_all(rank);
    }

    pub(super) fn meet_all(&mut self, rank: usize) {
        let this = self.at(rank).this();
        let size = self.ranks.len();
        self.ranks[rank].peers.resize(size, this);
        (0..size).for_each(|other| self.meet(rank, other));
    }

    pub(super) fn meet(&mut self, rank: usize, other: usize) {
        let peer = self.at(rank).add_peer(self.ranks[other].address()).unwrap();
        let rank = &mut self.ranks[rank];
        rank.peers[other] = peer;
        if !rank.handles.contains(&(peer, other)) {
            rank.handles.push((peer, other));
        }
    }

    /// Asks which peers have failed, as a program that recovers would.
    pub(super) fn ask_for_failures(&mut self, rank: usize, add_again: bool) {
        for (peer, error) in self.at(rank).failed_peers() {
            let other = self.ranks[rank].rank_of(peer);
            self.excuse(rank, Some(other), &error);
            if add_again {
                self.trace(format_args!("{rank} adds {other} again"));
                self.meet(rank, other);
                self.census.ran(Op::AddAgain);
            }
        }
    }

    /// Finds a peer by its port, unless that would hide its failure.
    pub(super) fn look_up(&mut self, rank: usize, other: usize) {
        if self.blame.parted[rank][other] || rank == other || self.cut_rail.is_some() {
            return;
        }
        self.trace(format_args!("{rank} looks up {other}"));
        let socket = self.ranks[other].host.addresses(0)[0];
        let port = self.ranks[other].address().sockets()[0].port();
        let found = self.at(rank).lookup(&socket.to_string(), port);
        self.note_strikes();
        match found {
            Ok(peer) => {
                assert_eq!(peer, self.ranks[rank].peers[other]);
                self.blame.told[rank][other] |= self.blame.parted[rank][other];
                self.blame.told[other][rank] |= self.blame.parted[rank][other];
                self.census.ran(Op::Lookup);
                // It now knows the peer on one rail, which may be cut next.
                if self.has_rails {
                    self.at(rank).add_peer(self.ranks[other].address()).unwrap();
                }
            }
            Err(error) => assert!(self.blame.parted[rank][other], "a lookup failed: {error}"),
        }
    }

    /// Ends the rank's life with `end`, after which none of its requests may be left waiting.
    pub(super) fn end<T>(&mut self, rank: usize, end: impl FnOnce(&mut Self, Endpoint) -> T) -> T {
        if !self.ranks[rank].words.borrow().is_empty() {
            self.poll(rank);
        }
        self.collect();
        let counters = self.at(rank).counters();
        assert!(counters.protocol_errors == 0 || self.ranks[rank].visited, "{rank}: {counters}");
        self.census.add_paths(&counters);
        let endpoint = self.ranks[rank].endpoint.take().expect("it is up");
        let outcome = end(self, endpoint);
        self.freeze_areas(rank);
        self.forfeit_claims(rank);
        self.forget_raw(rank);
        self.collect();
        assert!(self.pending.iter().all(|pending| pending.at != rank), "a request outlives {rank}");
        assert_eq!(self.sim.resources(self.ranks[rank].host), Resources::default());
        outcome
    }

    /// Whether the rank holds no more than its idle connections need.
    pub(super) fn is_bare(&self, rank: usize) -> bool {
        let (at, Rank { host, peers, .. }) = (self.at(rank), &self.ranks[rank]);
        let connections = peers.iter().filter(|&&peer| at.route(peer).is_some()).count();
        let rails = |&peer| at.rails(peer).iter().filter(|rail| rail.is_up).skip(1).count();
        let links =
            connections + peers.iter().map(rails).sum::<usize>() + self.sim.loopbacks(*host);
        let (now, held) = (at.counters(), self.sim.resources(*host));
        testing::leftovers(at).is_empty()
            && (now.window_binds, now.regions_exposed)
                == (now.window_invalidations, now.regions_revoked)
            && (held.links, held.loans) == (links, 0)
            && now.receive_buffers == 4 * connections as u64
    }
}
