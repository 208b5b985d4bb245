//! Connections that start at once: from both sides, or from many ranks.

use std::net::SocketAddr;
use std::time::Instant;

use verbline::{Address, Counters, Filter, Name};

use crate::network::{self, until};
use crate::pattern::{check, pattern};
use crate::traffic::{Traffic, wait};
use crate::{PATIENCE, Side, guest};

/// The endpoints on side 1 and on side 2. Each connects to all of the other side's.
const ENDPOINTS: [u16; 2] = [10, 20];
const SIZES: [usize; 3] = [8, 40_000, 5000];

pub fn two_hundred_head_to_head_pairs_leave_one_connection_each(side: &Side) {
    let count = |number: u32| ENDPOINTS[number as usize - 1];
    // The names interleave, so that each side wins some.
    let name = |number: u32, index: u16| Name::new((index * 20 / count(number)).into(), number);
    let id = |from: Name, to: Name, message: usize| {
        (from.group() * 100 + to.group()) * 100 + u64::from(from.rank()) * 10 + message as u64
    };
    let open = |index| {
        let builder = Side::builder().connect_timeout(PATIENCE).name(name(side.number, index));
        builder.port(side.port + index).open().unwrap()
    };
    let endpoints: Vec<_> = (0..count(side.number)).map(open).collect();
    let total = |counter: fn(Counters) -> u64| -> u64 {
        endpoints.iter().map(|endpoint| counter(endpoint.counters())).sum()
    };
    let mut pairs = Vec::new();
    for endpoint in &endpoints {
        for index in 0..count(side.other()) {
            let socket = SocketAddr::new(network::address(side.other()), side.port + index);
            let address = Address::new(name(side.other(), index), socket);
            pairs.push((endpoint, endpoint.add_peer(&address).unwrap(), address.name()));
        }
    }

    // No request gets through until both sides have begun all of theirs.
    side.network.shape("loss 100%");
    let dropped = side.network.dropped();
    side.board.meet("cut");
    let mut sends = Vec::new();
    for &(endpoint, peer, to) in &pairs {
        for (message, len) in SIZES.into_iter().enumerate() {
            let bytes = pattern(id(endpoint.address().name(), to, message), len);
            sends.push((endpoint, endpoint.isend(peer, 1, bytes)));
        }
    }
    until("every request has left", || side.network.dropped() - dropped >= 200);
    side.board.meet("dialing");
    side.network.shape("");
    let start = Instant::now();

    for &(endpoint, peer, from) in &pairs {
        for (message, len) in SIZES.into_iter().enumerate() {
            let receive = endpoint.irecv(Filter::new(1).source(peer), vec![0u8; len]);
            let (status, bytes) = wait(endpoint, receive);
            assert_eq!(status.unwrap().len, len);
            check(id(from, endpoint.address().name(), message), &bytes);
        }
    }
    sends.into_iter().for_each(|(endpoint, send)| _ = wait(endpoint, send).0.unwrap());
    let crossed = total(|counters| counters.head_to_head);
    side.figure(format_args!(
        "{crossed} requests met one of ours, {} got LNAK, all was delivered in {:.1?}",
        total(|counters| counters.lnaks_sent),
        start.elapsed()
    ));
    let theirs: u64 = side.board.swap("crossed", crossed).parse().unwrap();
    assert!(crossed + theirs >= 200, "some requests did not cross");
    assert_eq!(total(|counters| counters.connections), 200);
    assert_eq!(total(|counters| counters.messages_received), 200 * SIZES.len() as u64);
    for endpoint in &endpoints {
        assert_eq!(endpoint.probe(Filter::any(), Some(Default::default())), Ok(None));
        assert_eq!(endpoint.failed_peers(), []);
    }
    side.board.meet("checked");
    endpoints.into_iter().for_each(|endpoint| endpoint.close().unwrap());
}

/// Side 2's request is lost, and is sent again some seconds after side 1 has connected.
pub fn the_losers_late_request_leaves_the_winner_connected(side: &Side) {
    let (endpoint, peer) = side.open();
    let early = (side.number == 2).then(|| {
        side.network.shape("loss 100%");
        let dropped = side.network.dropped();
        let send = endpoint.isend(peer, 9, pattern(9, 100));
        until("the request is lost", || side.network.dropped() > dropped);
        side.network.shape("");
        send
    });
    side.board.meet("lost");
    let mut traffic = Traffic::start(&endpoint, peer, 1).unwrap();
    let deadline = Instant::now() + PATIENCE;
    traffic.run_until(|_| {
        let counters = endpoint.counters();
        assert!(Instant::now() < deadline, "the late request was never refused: {counters}");
        counters.lnaks_sent + counters.cnaks_sent > 0
    });
    traffic.run_until(|_| true);
    match early {
        Some(send) => _ = wait(&endpoint, send).0.unwrap(),
        None => check(9, &endpoint.recv_vec(9).unwrap().1),
    }
    assert_eq!(endpoint.counters().connections, 1);
    drop(traffic);
    endpoint.close().unwrap();
}

/// The kernel drops such a request without a word, and the sender's repeats it some seconds later.
pub fn requests_past_the_backlog_are_retried(side: &Side) {
    const RANKS: u32 = 6;
    const BACKLOG: &str = "/proc/sys/net/rdma_ucm/max_backlog";
    let root = Name::new(1, 0);
    if side.number == 1 {
        let usual = std::fs::read(BACKLOG).unwrap();
        std::fs::write(BACKLOG, "2").unwrap();
        let endpoint = Side::builder().name(root).port(side.port).open().unwrap();
        std::fs::write(BACKLOG, usual).unwrap();
        let paused = verbline::testing::pause_service(&endpoint);
        let before = side.network.count("rcvd_pkts");
        side.board.meet("open");
        until("all have asked", || side.network.count("rcvd_pkts") - before >= RANKS.into());
        let ids = guest::command("rdma resource show cm_id").output().unwrap().stdout;
        let held = String::from_utf8_lossy(&ids).matches("state CONNECT").count();
        assert!(held < RANKS as usize, "the backlog took all {held} requests");
        drop(paused);
        for rank in (1..=RANKS).map(u64::from) {
            let (status, bytes) = wait(&endpoint, endpoint.irecv(rank, vec![0u8; 100]));
            assert_eq!(status.unwrap().len, 100);
            check(rank, &bytes);
        }
        assert_eq!(endpoint.counters().connections, u64::from(RANKS));
        return side.board.meet("received");
    }
    let root = Address::new(root, SocketAddr::new(network::address(1), side.port));
    let open = |rank| Side::builder().connect_timeout(PATIENCE).name(Name::new(1, rank)).open();
    let ranks: Vec<_> = (1..=RANKS).map(|rank| open(rank).unwrap()).collect();
    side.board.meet("open");
    let sends: Vec<_> = (1..)
        .zip(&ranks)
        .map(|(id, rank)| rank.isend(rank.add_peer(&root).unwrap(), id, pattern(id, 100)))
        .collect();
    ranks.iter().zip(sends).for_each(|(rank, send)| _ = wait(rank, send).0.unwrap());
    side.board.meet("received");
}
