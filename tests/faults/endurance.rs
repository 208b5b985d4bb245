//! Long runs: a wait must cost no processor time, and traffic must leave nothing behind.
//!
//! `RDMA_TEST_SECONDS` is the traffic's length: 1800 unless it is set.

use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::time::ClockId;
use verbline::{Endpoint, Filter, Peer, Transport};

use crate::network::DEVICE;
use crate::traffic::{Traffic, wait};
use crate::{Side, heap, kernel};

const SAMPLES: u32 = 30;
/// Rounds on the lasting connection between two visits of others.
const ROUNDS: u64 = 5;
/// How long the guests rest for each second of work, which leaves the host to other things.
const REST: u32 = 1;
const KIB: i64 = 1 << 10;

/// A name, a level, and how much that may seem to grow from noise alone.
type Gauge = (&'static str, i64, i64);

pub fn a_wait_of_a_minute_takes_next_to_no_processor_time(side: &Side) {
    const MINUTE: Duration = Duration::from_secs(60);
    let (endpoint, peer) = side.open_with(Endpoint::builder().transport(Transport::Verbs), 0);
    let mut traffic = Traffic::start(&endpoint, peer, 1).unwrap();
    traffic.run_until(|_| true);
    let used = || Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap());
    let (receive, before) = (endpoint.irecv(Filter::any().source(peer), vec![0u8; 1]), used());
    assert!(!receive.wait_timeout(MINUTE));
    let used = used() - before;
    side.figure(format_args!("{used:.0?} of an emulated processor"));
    assert!(used < MINUTE / 20);
    side.board.meet("waited");
    endpoint.send(peer, 1, &[7]).unwrap();
    assert_eq!(wait(&endpoint, receive).1, [7]);
}

/// The number on the line of a file in `/proc` that starts with `label`.
fn field(file: &str, label: &str) -> i64 {
    let text = fs::read_to_string(file).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(label)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn sample(endpoints: [&Endpoint; 2]) -> Vec<Gauge> {
    let cached: u64 = endpoints.iter().map(|endpoint| endpoint.counters().cache_entries).sum();
    let mut gauges = vec![
        ("heap, KiB", heap::live_bytes() as i64 / KIB, 64),
        ("resident, KiB", field("/proc/self/status", "VmRSS:"), 2048),
        ("pinned, KiB", field("/proc/self/status", "VmPin:"), 512),
        ("kernel slab, KiB", field("/proc/meminfo", "SUnreclaim:"), 1024),
        ("descriptors", fs::read_dir("/proc/self/fd").unwrap().count() as i64, 0),
        ("threads", field("/proc/self/status", "Threads:"), 0),
        ("mappings", fs::read_to_string("/proc/self/maps").unwrap().lines().count() as i64, 8),
    ];
    gauges.extend(kernel::totals(DEVICE).into_iter().map(|(kind, count)| match kind {
        "mr" => ("mr outside the cache", count as i64 - cached as i64, 0),
        _ => (kind, count as i64, 0),
    }));
    gauges
}

/// One round on a connection that is made for it and then ended.
fn visit(side: &Side, endpoint: &Endpoint, peer: Peer, number: u32) -> u64 {
    let mut traffic = Traffic::start(endpoint, peer, number % 0x8000).unwrap();
    traffic.round().unwrap();
    side.board.meet(&format!("visited {number}"));
    endpoint.remove_peer(peer).unwrap();
    traffic.bytes
}

pub fn mixed_traffic_leaves_every_resource_flat(side: &Side) {
    let seconds = std::env::var("RDMA_TEST_SECONDS")
        .map_or(1800, |text| text.parse().expect("RDMA_TEST_SECONDS is a whole number of seconds"));
    // A cache this small is full within the first third.
    let builder = || Side::builder().cache_entries(16).cache_size(2 << 20);
    let ((endpoint, peer), (host, guest)) =
        (side.open_with(builder(), 0), side.open_with(builder(), 1));
    let guest = host.peer_address(guest).unwrap();
    side.board.meet("open");
    let mut traffic = Traffic::start(&endpoint, peer, 0).unwrap();
    let (start, mut visits, mut bytes) = (Instant::now(), 0, 0);
    let mut samples = Vec::with_capacity(SAMPLES as usize);
    for index in 1..=SAMPLES {
        let due = start + Duration::from_secs(seconds) * index / SAMPLES;
        loop {
            let (began, goal) = (Instant::now(), traffic.rounds + ROUNDS);
            traffic.run_until(|traffic| traffic.rounds >= goal);
            // An endpoint that comes and goes, and a peer that comes and goes on one that lasts.
            let (passing, other) = side.open_with(builder(), 2);
            let again = host.add_peer(&guest).unwrap();
            traffic.swap(true).unwrap();
            bytes += visit(side, &passing, other, visits) + visit(side, &host, again, visits + 1);
            passing.close().unwrap();
            visits += 2;
            thread::sleep(
                (began.elapsed() * REST).min(due.saturating_duration_since(Instant::now())),
            );
            let is_due = Instant::now() >= due;
            if traffic.swap(is_due).unwrap() || is_due {
                break;
            }
        }
        samples.push(sample([&endpoint, &host]));
    }
    let counters = endpoint.counters();
    side.figure(format_args!(
        "{:.0?}, {} rounds, {} messages received, {} bytes checked, {visits} connections made and ended",
        start.elapsed(),
        traffic.rounds + u64::from(visits),
        counters.messages_received,
        traffic.bytes + bytes
    ));
    assert_eq!(counters.connections, 1);
    side.board.meet("sampled");
    drop(traffic);
    endpoint.close().unwrap();
    assert_flat(side, &samples);
}

/// Levels swing with the traffic, but a leak lifts the last third's lowest above the first's highest.
fn assert_flat(side: &Side, samples: &[Vec<Gauge>]) {
    let third = samples.len() / 3;
    let mut grown = Vec::new();
    for (index, &(name, _, noise)) in samples[0].iter().enumerate() {
        let range = |part: &[Vec<Gauge>]| {
            let levels = part.iter().map(|sample| sample[index].1);
            (levels.clone().min().unwrap(), levels.max().unwrap())
        };
        let [first, middle, last] = [0, 1, 2].map(|part| range(&samples[part * third..][..third]));
        side.figure(format_args!("{name}, by thirds: {first:?}, {middle:?}, {last:?}"));
        grown.extend((last.0 > first.1 + noise).then_some(name));
    }
    assert!(grown.is_empty(), "these grew: {grown:?}");
}
