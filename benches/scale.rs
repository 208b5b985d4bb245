//! Time per message and memory per connection in the simulator, as the peers grow in number.
//!
//! `cargo bench --bench scale [-- MOST_RANKS MOST_PEERS]`. The full sizes need 12 GiB.
//!
//! Times are this process's user time, for both ends of a message and the simulator between them.
//! That leaves out the page faults of a receive buffer's first use, which pinning would have
//! taken beforehand.

#[path = "../tests/scale/cluster.rs"]
mod cluster;
#[allow(dead_code)]
#[path = "../tests/conformance/heap.rs"]
mod heap;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use verbline::{Endpoint, testing};

use self::cluster::{Cluster, Pair};

/// A figure covers at least this many messages, as user time advances in ticks.
const MESSAGES: usize = 200_000;

fn main() {
    cluster::allow_many_descriptors();
    let mut limits = std::env::args().filter_map(|argument| argument.parse().ok());
    let (most_ranks, most_peers) = (limits.next().unwrap_or(1024), limits.next().unwrap_or(10_000));

    println!("One endpoint and its peers. Times in ns, memory in KiB for each connection.");
    println!(
        " peers  connect    close  one busy  all busy  pinned  heap | ring: connect  all busy"
    );
    [10, 100, 1000, 10_000].into_iter().filter(|&peers| peers <= most_peers).for_each(hub);

    println!(
        "\nAll-to-all. Times in ns for each message, memory in KiB for each end of a connection."
    );
    println!(" ranks  connections  first round  second round  frames  pinned  heap");
    [16, 64, 256, 1024].into_iter().filter(|&ranks| ranks <= most_ranks).for_each(all_to_all);

    let peak = getrusage(UsageWho::RUSAGE_SELF).unwrap().max_rss();
    println!("\nThe process held {:.1} GiB at most.", peak as f64 / f64::from(1 << 20));
}

/// The nanoseconds of user time that `work` takes.
fn time(work: impl FnOnce()) -> f64 {
    let now = || getrusage(UsageWho::RUSAGE_SELF).unwrap().user_time().num_nanoseconds();
    let start = now();
    work();
    (now() - start) as f64
}

fn kib(bytes: usize, count: usize) -> f64 {
    bytes as f64 / 1024.0 / count as f64
}

/// The time of one message in round trips that go through `pairs` in turn.
fn round_trips(cluster: &Cluster, pairs: &[Pair]) -> f64 {
    let run = |messages: usize| {
        for &pair in pairs.iter().cycle().take(messages / 2) {
            cluster.exchange(&[pair]);
            cluster.exchange(&[pair.reversed()]);
        }
    };
    run(10 * pairs.len());
    time(|| run(MESSAGES)) / MESSAGES as f64
}

fn hub(peers: u32) {
    let (count, repeats) = (peers as usize, (10_000 / peers).max(1));
    let (mut connect, mut close, mut figures) = (0.0, 0.0, None);
    for seed in 0..repeats {
        let mut cluster = Cluster::new(
            seed.into(),
            peers + 1,
            &Endpoint::builder().max_connections(peers as usize),
        );
        let (pinned, heap) = (cluster.resources(0).pinned, heap::live_bytes());
        let spokes = cluster.spokes();
        connect += time(|| cluster.exchange(&spokes));
        figures.get_or_insert_with(|| {
            cluster.settle();
            assert_eq!(cluster.resources(0).links, count);
            let pinned = kib(cluster.resources(0).pinned - pinned, count);
            let heap = kib((heap::live_bytes() - heap) as usize, 2 * count);
            (round_trips(&cluster, &spokes[..1]), round_trips(&cluster, &spokes), pinned, heap)
        });
        close += time(|| cluster.ranks.swap_remove(0).close().unwrap());
    }
    let [connect, close] = [connect, close].map(|total| total / f64::from(repeats * peers));
    let (one, all, pinned, heap) = figures.unwrap();
    print!("{peers:6} {connect:8.0} {close:8.0} {one:9.0} {all:9.0} {pinned:7.1} {heap:5.1}");
    let (connect, all) = ring(peers, repeats);
    println!(" | {connect:13.0} {all:9.0}");
}

/// As many connections as the hub has, but two on each endpoint. What grows here too is the price
/// of holding all the ranks in one processor's caches, and not of having many peers.
fn ring(size: u32, repeats: u32) -> (f64, f64) {
    let (mut connect, mut all) = (0.0, None);
    for seed in 0..repeats {
        let cluster = Cluster::new(seed.into(), size, &Endpoint::builder());
        let pairs = cluster.shift(1);
        connect += time(|| cluster.exchange(&pairs));
        all.get_or_insert_with(|| {
            cluster.settle();
            round_trips(&cluster, &pairs)
        });
        // Closing them in turn would take a tick each, through which all the others tick too.
        cluster.ranks.into_iter().for_each(testing::crash);
    }
    (connect / f64::from(repeats * size), all.unwrap())
}

fn all_to_all(size: u32) {
    // With the usual depths, the queues of a million links would take another 6 GiB.
    let builder = Endpoint::builder().send_queue_depth(8).max_credits(4);
    let ends = (size * (size - 1)) as usize;
    let repeats = MESSAGES.div_ceil(ends);
    let (mut times, mut figures) = ([0.0; 2], None);
    for seed in 0..repeats {
        let cluster = Cluster::new(seed as u64, size, &builder);
        let (pinned, heap) = (cluster.resources(0).pinned, heap::live_bytes());
        let steps = cluster.all_to_all();
        // Each frame touches a new page of its link's buffers, so only half the steps are repeated.
        for (total, every) in times.iter_mut().zip([1, 2]) {
            let round = || steps.iter().step_by(every);
            let messages = round().len() * size as usize * repeats;
            *total += time(|| round().for_each(|step| cluster.exchange(step))) / messages as f64;
        }
        drop(steps);
        assert_eq!(cluster.total(|counters| counters.connections), ends as u64);
        figures = Some((
            cluster.total(|counters| counters.frames_sent) as f64
                / cluster.total(|counters| counters.messages_sent) as f64,
            kib(cluster.resources(0).pinned - pinned, size as usize - 1),
            kib((heap::live_bytes() - heap) as usize, ends),
        ));
        // A goodbye would touch one more page of every link's receive buffers.
        cluster.ranks.into_iter().for_each(testing::crash);
    }
    let [first, second] = times;
    let ((frames, pinned, heap), connections) = (figures.unwrap(), ends / 2);
    println!(
        "{size:6} {connections:12} {first:12.0} {second:13.0} {frames:7.2} {pinned:7.1} {heap:5.1}"
    );
}
