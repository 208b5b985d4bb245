//! The memory formula of `docs/guide.md`, held against the simulator's accounts and the heap's.

use std::collections::VecDeque;
use std::time::Duration;

use verbline::{Address, Endpoint, Name};
use verbline_kit::{Profile, Simulation};

use crate::cluster::{Cluster, Pair};
use crate::heap::live_bytes;

/// A rule takes the seed.
type Rule = fn(u64);

pub const RULES: &[(&str, Rule)] = &[
    ("all_to_all_costs_the_same_for_each_connection_at_any_size", all_to_all),
    ("requests_that_all_cross_leave_one_connection_for_each_pair", crossing),
    ("a_rank_pays_for_its_neighbours_and_not_for_the_job", neighbours),
    ("one_endpoint_serves_thousands_of_peers", hub),
    ("a_peer_that_is_only_known_costs_little_and_pins_nothing", known_peers),
    ("an_endpoint_pays_little_for_the_peers_that_it_has_talked_to", former_peers),
];

const KIB: usize = 1024;

/// The most heap that these ends of connections add to these endpoints. The simulator has a share
/// in both terms: its links, and the completion queue that an endpoint's first link makes. An end
/// that has sent little has 1 KiB for the frames that it keeps.
fn heap_for(endpoints: usize, ends: usize) -> usize {
    endpoints * 16 * KIB + ends * (14 + 1) * KIB
}

/// What an endpoint pins for this many links: 96 send buffers, and 4 receive buffers a link, which
/// are mapped 63 at a time.
fn pinned_for(links: usize) -> usize {
    392 * KIB + (4 * links).div_ceil(63).max(1) * 256 * KIB
}

fn heap_growth(work: impl FnOnce()) -> usize {
    let before = live_bytes();
    work();
    (live_bytes() - before) as usize
}

#[track_caller]
fn assert_links(cluster: &Cluster, rank: usize, links: usize) {
    let found = cluster.resources(rank);
    assert_eq!(found.links, links, "rank {rank}");
    // The first queue holds 50 links and each further one twice as many. Crossed requests take two.
    let most = 1 + (1 + 2 * links / 50).ilog2() as usize;
    assert!((1..=most).contains(&found.completion_queues), "rank {rank}: {found:?}");
    assert_eq!(cluster.ranks[rank].counters().receive_buffers, 4 * links as u64, "rank {rank}");
}

fn close(cluster: Cluster) {
    cluster.ranks.into_iter().for_each(|rank| rank.close().unwrap());
}

fn all_to_all(seed: u64) {
    for size in [16, 64, 192] {
        let (cluster, others) = (Cluster::new(seed, size, &Endpoint::builder()), size as usize - 1);
        let ends = size as usize * others;
        let round = || cluster.all_to_all().iter().for_each(|step| cluster.exchange(step));
        let heap = heap_growth(round);
        cluster.settle();
        assert!(
            heap <= heap_for(size as usize, ends),
            "{} bytes for each end of {ends}",
            heap / ends
        );
        for rank in 0..size as usize {
            assert_links(&cluster, rank, others);
            // The requests of the two ranks that are opposite in the ring cross.
            let pinned = cluster.resources(rank).pinned;
            assert!((pinned_for(others)..=pinned_for(others + 1)).contains(&pinned), "{pinned}");
        }

        let work = || {
            let attempts = cluster.total(|counters| counters.connect_attempts);
            (cluster.total(|counters| counters.work_requests), attempts)
        };
        let (requests, attempts) = work();
        round();
        assert_eq!(work(), (requests + ends as u64, attempts), "a message is one work request");
        close(cluster);
    }
}

fn crossing(seed: u64) {
    const SIZE: usize = 64;
    let cluster = Cluster::new(seed, SIZE as u32, &Endpoint::builder());
    cluster.exchange(&cluster.all_to_all().concat());
    cluster.settle();
    assert!(cluster.total(|counters| counters.head_to_head) >= (SIZE * (SIZE - 1) / 2) as u64);
    for rank in 0..SIZE {
        assert_links(&cluster, rank, SIZE - 1);
        assert!(cluster.resources(rank).pinned <= pinned_for(2 * (SIZE - 1)));
    }
    close(cluster);
}

fn neighbours(seed: u64) {
    const SIZE: usize = 1024;
    let cluster = Cluster::new(seed, SIZE as u32, &Endpoint::builder());
    // The six faces of a block in a three-dimensional grid.
    let faces = || [1, 8, 64].into_iter().for_each(|step| cluster.exchange(&cluster.shift(step)));
    let heap = heap_growth(faces);
    assert!(heap <= heap_for(SIZE, 6 * SIZE), "{} bytes for each rank", heap / SIZE);
    for rank in 0..SIZE {
        assert_links(&cluster, rank, 6);
        assert_eq!(cluster.resources(rank).pinned, pinned_for(6));
    }
    close(cluster);
}

fn hub(seed: u64) {
    // The hard limit on descriptors is often 4,096.
    const PEERS: usize = 4000;
    let cluster = Cluster::new(
        seed,
        PEERS as u32 + 1,
        &Endpoint::builder().frame_sharing(false).max_connections(PEERS),
    );
    let spokes = cluster.spokes();
    let replies: Vec<_> = spokes.iter().copied().map(Pair::reversed).collect();
    let heap =
        heap_growth(|| [&spokes, &replies].into_iter().for_each(|pairs| cluster.exchange(pairs)));
    assert!(heap <= heap_for(PEERS + 1, 2 * PEERS), "{} bytes for each end", heap / PEERS / 2);
    assert_eq!(cluster.resources(0).pinned, pinned_for(PEERS));

    // Busy peers share the 192 spare credits, however many they are, and give them back.
    let bursts: Vec<_> = spokes.iter().flat_map(|&spoke| [spoke; 12]).collect();
    cluster.exchange(&bursts);
    let grown = cluster.ranks[0].counters().receive_buffers as usize - 4 * PEERS;
    assert!((1..=192).contains(&grown), "credit windows grew by {grown} buffers");
    // Exchanging the last spare buffer takes several round trips, at one tick of the service each.
    cluster.simulation.run_for(std::time::Duration::from_secs(2));
    assert_links(&cluster, 0, PEERS);
    assert_eq!(cluster.resources(0).pinned, pinned_for(PEERS));
    close(cluster);
}

fn known_peers(seed: u64) {
    const PEERS: usize = 100_000;
    let cluster = Cluster::new(seed, 1, &Endpoint::builder());
    let socket = cluster.ranks[0].address().sockets()[0];
    let add = |rank| cluster.ranks[0].add_peer(&Address::new(Name::new(2, rank), socket)).unwrap();
    let heap = heap_growth(|| (0..PEERS as u32).for_each(|rank| _ = add(rank)));
    assert!(heap <= PEERS * KIB, "{} bytes for each peer", heap / PEERS);
    assert_eq!((cluster.resources(0).links, cluster.resources(0).pinned), (0, pinned_for(0)));
    close(cluster);
}

/// Peers come in waves, and each goes once its link is closed, so that they all fit in memory.
fn former_peers(seed: u64) {
    const WAVE: usize = 500;
    let is_long = std::env::var_os("RDMA_TEST_LONG").is_some_and(|it| it == "1");
    let (count, simulation) = (if is_long { 100_000 } else { 4000 }, Simulation::new(seed));
    let hub = simulation.open(Profile::Mlx5, Endpoint::builder()).unwrap();
    let hosts: Vec<_> = (0..WAVE).map(|_| simulation.host(Profile::Mlx5)).collect();
    let (mut living, mut heap) = (VecDeque::new(), Vec::new());
    for _ in 0..count / WAVE {
        let sends = hosts.iter().map(|&host| {
            let spoke = simulation.open_on(host, Endpoint::builder().send_buffers(4)).unwrap();
            let peer = hub.add_peer(&spoke.address()).unwrap();
            living.push_back((spoke, peer));
            hub.isend(peer, 1, vec![1u8; 8])
        });
        sends.collect::<Vec<_>>().into_iter().for_each(|send| _ = send.wait().0.unwrap());
        living.iter().rev().take(WAVE).for_each(|(spoke, _)| _ = spoke.recv_vec(1).unwrap());
        simulation.run_for(Duration::from_millis(5));
        living.retain(|&(_, peer)| hub.route(peer).is_some());
        assert!(living.len() <= 1024, "{} links are open", living.len());
        heap.push(live_bytes());
    }
    let (counters, host) = (hub.counters(), simulation.host_of(&hub));
    assert_eq!((counters.idle_closes as usize, hub.failed_peers()), (count - 1024, vec![]));
    let pinned = simulation.resources(host).pinned + simulation.queue_memory(host);
    // From the fourth wave on, only the closed ones grow in number.
    let each = (heap[heap.len() - 1] - heap[3]) as usize / (count - 4 * WAVE);
    println!("{count} peers: {} MiB pinned, {each} bytes for each closed one", pinned >> 20);
    assert!(pinned < 128 * KIB * KIB && each < KIB, "{pinned} bytes pinned, {each} for each peer");
}
