//! Rules that need two hosts. The same program runs on both, and each test is one side's part.
//!
//! `RDMA_TEST_DEVICE` names the device, `RDMA_TEST_PEER` is the other host's IP address, and
//! `RDMA_TEST_SIDE` is 1 on one host and 2 on the other. `RDMA_TEST_PEER6` adds its IPv6 address.

#[path = "support/guest.rs"]
mod guest;
#[path = "support/kernel.rs"]
mod kernel;
#[path = "support/pattern.rs"]
mod pattern;

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Completion, Trial};
use verbline::{
    Address, Builder, Endpoint, Envelope, Error, Exposure, Filter, Name, Peer, PeerError, Protocol,
    Request, Transport,
};

use self::pattern::{assert_same, check, cut, pattern};

const PATIENCE: Duration = Duration::from_secs(60);

type Rule = fn(&Side) -> Completion;

const RULES: &[(&str, Rule)] = &[
    ("checked_traffic_flows_both_ways_over_ipv4", |side| side.over(IpAddr::is_ipv4)),
    ("checked_traffic_flows_both_ways_over_ipv6", |side| side.over(IpAddr::is_ipv6)),
    ("requests_that_really_cross_leave_one_connection", requests_cross),
    ("a_close_right_after_the_last_send_loses_nothing", close_after_sending),
    ("a_crash_fails_the_other_hosts_receive", crash),
    ("windows_of_both_types_survive_lost_packets", lost_packets),
    ("a_link_that_goes_silent_fails_a_receive", silence),
    ("a_dial_to_a_silent_host_holds_up_no_other_peer", silent_host),
];

#[derive(Clone)]
struct Side {
    device: String,
    /// 1 or 2.
    number: u32,
    others: Vec<IpAddr>,
    /// Each test has two ports of its own, so one that lags cannot reach the next.
    port: u16,
}

impl Side {
    fn from_environment(port: u16) -> Option<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (device, peer) = (variable("RDMA_TEST_DEVICE")?, variable("RDMA_TEST_PEER")?);
        let number =
            variable("RDMA_TEST_SIDE")?.parse().ok().filter(|number| matches!(number, 1 | 2));
        let number = number.expect("RDMA_TEST_SIDE is 1 or 2");
        let in_guest = guest::is_guest().then(|| format!("2001:db8::{}", 3 - number));
        let others = [Some(peer), variable("RDMA_TEST_PEER6").or(in_guest)];
        let others =
            others.into_iter().flatten().map(|ip| ip.parse().expect("the peer's IP address"));
        Some(Self { device, number, others: others.collect(), port })
    }

    fn open(&self, ip: IpAddr, port: u16) -> (Endpoint, Peer) {
        self.open_with(Endpoint::builder(), ip, port)
    }

    fn open_with(&self, builder: Builder, ip: IpAddr, port: u16) -> (Endpoint, Peer) {
        let name = |number| Name::new(port.into(), number);
        let builder =
            builder.transport(Transport::Verbs).device(&self.device).connect_timeout(PATIENCE);
        let endpoint = builder.name(name(self.number)).port(port).open().unwrap();
        let peer =
            endpoint.add_peer(&Address::new(name(3 - self.number), SocketAddr::new(ip, port)));
        (endpoint, peer.unwrap())
    }

    fn over(&self, family: fn(&IpAddr) -> bool) -> Completion {
        let Some(ip) = self.others.iter().copied().find(family) else {
            return Completion::ignored_with(
                "neither RDMA_TEST_PEER nor RDMA_TEST_PEER6 is of this family",
            );
        };
        let (endpoint, peer) = self.open(ip, self.port);
        self.exchange(&endpoint, peer);
        let counters = endpoint.counters();
        assert!(counters.rdma_reads > 0 && counters.window_binds + counters.regions_exposed > 0);
        assert_eq!(counters.window_binds, counters.window_invalidations);
        endpoint.close().unwrap();
        Completion::Completed
    }

    /// Sends messages of every kind while receiving the other side's.
    fn exchange(&self, endpoint: &Endpoint, peer: Peer) {
        let sizes = [8, 1 << 20, 0, 4096, 20_000, 1, 100_000, 300, 4200].repeat(4);
        let id = |side: u32, index: u64| u64::from(side) * 1000 + index;
        let sends: Vec<_> = (0..)
            .zip(&sizes)
            .map(|(index, &len)| cut(&pattern(id(self.number, index), len), &[300_000, 9]))
            .map(|pieces| endpoint.isend(peer, 1, pieces))
            .collect();
        for (index, &len) in (0..).zip(&sizes) {
            let (status, bytes) = wait(endpoint.irecv(Filter::new(1).source(peer), vec![0u8; len]));
            assert_eq!(status.unwrap().len, len);
            check(id(3 - self.number, index), &bytes);
        }
        for send in sends {
            wait(send).0.unwrap();
        }
    }
}

#[track_caller]
fn wait<B: Send + 'static>(request: Request<B>) -> (verbline::Result<verbline::Status>, B) {
    assert!(request.wait_timeout(PATIENCE), "the other side did not do its part");
    request.wait()
}

/// Returns on both sides within one trip of each other.
fn meet(endpoint: &Endpoint, peer: Peer) {
    endpoint.send(peer, 0, &[]).unwrap();
    wait(endpoint.irecv(Filter::new(0).source(peer), Vec::<u8>::new())).0.unwrap();
}

fn requests_cross(side: &Side) -> Completion {
    if !guest::is_guest() {
        return Completion::ignored_with(guest::NOT_A_GUEST);
    }
    let unprobed = Endpoint::builder().peer_timeout(Duration::ZERO);
    let (control, other) = side.open_with(unprobed, side.others[0], side.port + 1);
    // Both requests leave at one moment, and cross if they spend longer on the way than the sides
    // differ. One connection is left either way, and a slower link is tried until they have crossed.
    for milliseconds in [200, 600, 1800] {
        let (endpoint, peer) = side.open(side.others[0], side.port);
        meet(&control, other);
        meet(&control, other);
        let moment = Instant::now() + Duration::from_millis(10 * milliseconds);
        let delay = guest::Change::make(
            &[&format!("tc qdisc change dev eth0 root netem limit 100000 delay {milliseconds}ms")],
            &["tc qdisc change dev eth0 root netem limit 100000 delay 0ms"],
        );
        std::thread::sleep(moment.saturating_duration_since(Instant::now()));
        meet(&endpoint, peer);
        meet(&control, other);
        drop(delay);
        meet(&control, other);
        side.exchange(&endpoint, peer);
        let counters = endpoint.counters();
        assert!(counters.connections == 1 && counters.head_to_head <= 1, "{counters}");
        endpoint.close().unwrap();
        control.send(other, 1, &[counters.head_to_head as u8]).unwrap();
        if wait(control.irecv(1, vec![0u8])).1 == [1] && counters.head_to_head == 1 {
            // The loser may ask again if the winner's CACK takes longer than its back-off.
            let is_winner = counters.lnaks_sent > 0;
            assert_eq!(is_winner, side.number == 1, "the lower name wins: {counters}");
            return Completion::Completed;
        }
    }
    panic!("the requests never crossed");
}

fn close_after_sending(side: &Side) -> Completion {
    let (endpoint, peer) = side.open(side.others[0], side.port);
    if side.number == 1 {
        (0..200).for_each(|id| endpoint.send(peer, 1, &pattern(id, 3000)).unwrap());
    } else {
        // This fails once the goodbye has arrived, and only then is the first message asked for.
        let (ended, _) = wait(endpoint.irecv(Filter::new(2).source(peer), Vec::<u8>::new()));
        assert!(matches!(ended, Err(Error::Peer { cause: PeerError::Closed, .. })), "{ended:?}");
        (0..200).for_each(|id| assert_same(&endpoint.recv_vec(1).unwrap().1, &pattern(id, 3000)));
    }
    endpoint.close().unwrap();
    Completion::Completed
}

fn crash(side: &Side) -> Completion {
    let (endpoint, peer) = side.open(side.others[0], side.port);
    if side.number == 1 {
        wait(endpoint.irecv(1, Vec::<u8>::new())).0.unwrap();
        verbline::testing::crash(endpoint);
    } else {
        let receive = endpoint.irecv(Filter::new(2).source(peer), Vec::<u8>::new());
        endpoint.send(peer, 1, &[]).unwrap();
        let ended = wait(receive).0;
        let Err(Error::Peer { cause, .. }) = ended else { panic!("{ended:?}") };
        assert!(matches!(cause, PeerError::Disconnected | PeerError::LinkFailed(_)), "{cause:?}");
    }
    Completion::Completed
}

fn lost_packets(side: &Side) -> Completion {
    if !guest::is_guest() {
        return Completion::ignored_with(guest::NOT_A_GUEST);
    }
    if !kernel::is_softroce(&side.device) {
        return Completion::ignored_with("soft iWARP has no windows");
    }
    let exposure = if side.number == 1 { Exposure::Type1 } else { Exposure::Type2 };
    let builder = Endpoint::builder().exposure(exposure).protocol(Protocol::ZeroCopy);
    let (endpoint, peer) = side.open_with(builder, side.others[0], side.port);
    meet(&endpoint, peer);
    let loss = guest::Change::make(
        &["tc qdisc change dev eth0 root netem limit 100000 loss 2%"],
        &["tc qdisc change dev eth0 root netem limit 100000 loss 0%"],
    );
    meet(&endpoint, peer);
    let sends: Vec<_> = (0..150).map(|id| endpoint.isend(peer, 1, pattern(id, 64))).collect();
    let receives: Vec<_> = (0..150).map(|_| endpoint.irecv(1, vec![0u8; 64])).collect();
    for (id, (receive, send)) in (0..).zip(receives.into_iter().zip(sends)) {
        let (status, bytes) = wait(receive);
        status.unwrap();
        check(id, &bytes);
        wait(send).0.unwrap();
    }
    drop(loss);
    meet(&endpoint, peer);
    assert!(endpoint.counters().window_binds >= 150);
    endpoint.close().unwrap();
    Completion::Completed
}

fn silence(side: &Side) -> Completion {
    if !guest::is_guest() {
        return Completion::ignored_with(guest::NOT_A_GUEST);
    }
    // The second side never probes, so only the first can notice. It then connects to say so.
    let builder = || match side.number {
        1 => Endpoint::builder(),
        _ => Endpoint::builder().peer_timeout(Duration::ZERO),
    };
    let (control, other) = side.open_with(builder(), side.others[0], side.port + 1);
    let (endpoint, peer) = side.open_with(builder(), side.others[0], side.port);
    if side.number == 1 {
        endpoint.send(peer, Envelope::new(0).synchronous(), &[]).unwrap();
        // Packets are lost, and no event says so.
        let outage = guest::Change::make(
            &["tc qdisc change dev eth0 root netem limit 100000 loss 100%"],
            &["tc qdisc change dev eth0 root netem limit 100000 loss 0%"],
        );
        let ended = wait(endpoint.irecv(Filter::new(2).source(peer), Vec::<u8>::new())).0;
        let has_failed = matches!(ended, Err(Error::Peer { cause: PeerError::LinkFailed(_), .. }));
        assert!(has_failed && endpoint.counters().probes > 0, "{ended:?}");
        drop(outage);
        control.send(other, 0, &[]).unwrap();
    } else {
        for endpoint in [&endpoint, &control] {
            wait(endpoint.irecv(0, Vec::<u8>::new())).0.unwrap();
        }
    }
    Completion::Completed
}

fn silent_host(side: &Side) -> Completion {
    if !guest::is_guest() {
        return Completion::ignored_with(guest::NOT_A_GUEST);
    }
    let _nobody = guest::Change::make(
        &["ip neighbour add 192.0.2.77 lladdr 52:54:00:00:00:77 dev eth0"],
        &["ip neighbour delete 192.0.2.77 dev eth0"],
    );
    let (endpoint, peer) = side.open(side.others[0], side.port);
    let silent = Address::new(Name::new(0, 77), SocketAddr::from(([192, 0, 2, 77], side.port)));
    let silent = endpoint.add_peer(&silent).unwrap();
    let send = endpoint.isend(silent, Envelope::new(0).synchronous(), vec![0u8; 8]);
    side.exchange(&endpoint, peer);
    assert!(!send.is_done(), "the exchange has outlasted connect_timeout");
    endpoint.abort_peer(silent).unwrap();
    endpoint.close().unwrap();
    Completion::Completed
}

fn main() -> std::process::ExitCode {
    let trial = |(&(name, rule), port): (&(&str, Rule), u16)| {
        Trial::ignorable_test(format!("pair::{name}"), move || {
            let Some(side) = Side::from_environment(port) else {
                let reason = "needs RDMA_TEST_DEVICE, RDMA_TEST_PEER and RDMA_TEST_SIDE";
                return Ok(Completion::ignored_with(reason));
            };
            // librdmacm keeps each device open from its first use on.
            Endpoint::builder().transport(Transport::Verbs).device(&side.device).open()?.close()?;
            let baseline = kernel::Baseline::take(&side.device);
            let completion = rule(&side);
            baseline.assert_clean();
            Ok(completion)
        })
    };
    // SoftRoCE fails a queue pair that sends while a queueing discipline is added or deleted. So
    // one is added before any traffic, and the tests only change it.
    if guest::is_guest() && Side::from_environment(0).is_some() {
        guest::Change::make(&["tc qdisc replace dev eth0 root netem limit 100000"], &[]);
    }
    // Both sides must take the tests in the same order.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, RULES.iter().zip((18600..).step_by(2)).map(trial).collect())
        .exit_code()
}
