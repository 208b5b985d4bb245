//! An endpoint takes the best adapter: active, then fastest, then near, then least taken.

use std::time::Duration;

use verbline::{Address, Endpoint, Transport};
use verbline_kit::{Host, ONE_SUBNET, Port, Profile, Simulation};

use crate::{Simulated, connect, guest, tests};

pub const TESTS: Simulated = tests![
    a_slow_port_never_wins_by_coming_first,
    a_port_that_is_slow_at_the_peer_alone_does_not_win_either,
    a_slow_port_serves_a_peer_that_has_no_other,
    ranks_spread_over_the_adapters_of_their_node,
    an_endpoint_that_closes_leaves_its_adapter_to_the_next,
    a_fast_port_on_another_node_beats_a_slow_one_nearby,
    a_dead_port_costs_no_timeout,
];

const MANAGEMENT: u8 = 9;

fn port(network: u8, rate: u32, node: usize) -> Port {
    Port { rate, node, ..Port::on(network) }
}

/// `sim0` is a management port. `sim1` to `sim4` are on node 0, and `sim5` to `sim8` on node 1.
fn big_host(sim: &Simulation, first_network: u8) -> Host {
    let fast = (0..8).map(|n| port(first_network + n, 400, usize::from(n / 4)));
    sim.host_with(Profile::Mlx5, &Vec::from_iter([port(MANAGEMENT, 1, 0)].into_iter().chain(fast)))
}

fn open(sim: &Simulation, host: Host) -> Endpoint {
    sim.open_on(host, Endpoint::builder()).unwrap()
}

fn open_with(sim: &Simulation, ports: &[Port]) -> Endpoint {
    open(sim, sim.host_with(Profile::Mlx5, ports))
}

/// The adapter at each end, of a connection that took one attempt and no timeout.
#[track_caller]
fn devices(sim: &Simulation, from: &Endpoint, to: &Endpoint) -> [String; 2] {
    let (start, before) = (sim.now(), from.counters().connect_attempts);
    let devices = connect(from, to).map(|route| route.device);
    assert!(sim.now() - start < Duration::from_millis(50));
    assert_eq!(from.counters().connect_attempts, before + 1);
    devices
}

fn a_slow_port_never_wins_by_coming_first(sim: &Simulation) {
    let [a, b] = [0; 2].map(|first| open(sim, big_host(sim, first)));
    assert_eq!(devices(sim, &a, &b), ["sim1", "sim1"]);
}

fn a_port_that_is_slow_at_the_peer_alone_does_not_win_either(sim: &Simulation) {
    let a = open_with(sim, &[port(0, 400, 0), port(1, 400, 0)]);
    let b = open_with(sim, &[port(0, 25, 0), port(1, 400, 0)]);
    assert_eq!(devices(sim, &a, &b), ["sim1", "sim1"]);
    let address = b.address();
    assert_eq!(address.to_string().matches(",slow:").count(), 2);
    assert_eq!(address.to_string().parse(), Ok(address.clone()));
    assert_eq!(Address::from_bytes(&address.to_bytes()), Ok(address));
}

fn a_slow_port_serves_a_peer_that_has_no_other(sim: &Simulation) {
    let a = open_with(sim, &[port(MANAGEMENT, 1, 0)]);
    let b = open_with(sim, &[port(0, 400, 0), port(1, 400, 0), port(MANAGEMENT, 1, 0)]);
    assert_eq!(devices(sim, &a, &b), ["sim0", "sim2"]);
}

fn ranks_spread_over_the_adapters_of_their_node(sim: &Simulation) {
    for first_network in [0, ONE_SUBNET] {
        let (here, there) = (big_host(sim, first_network), big_host(sim, first_network));
        let (server, mut ranks) = (open(sim, there), Vec::new());
        for node in [1, 0] {
            sim.run_on_node(here, node);
            let mut taken = Vec::new();
            for _ in 0..8 {
                let rank = open(sim, here);
                let [device, _] = devices(sim, &rank, &server);
                // A peer with no preference of its own comes in by the same adapter.
                if first_network == ONE_SUBNET {
                    let caller = open_with(sim, &[port(ONE_SUBNET, 400, 0)]);
                    assert_eq!(devices(sim, &caller, &rank)[1], device);
                }
                taken.push(device);
                ranks.push(rank);
            }
            taken.sort();
            assert_eq!(taken, [1, 1, 2, 2, 3, 3, 4, 4].map(|n| format!("sim{}", n + 4 * node)));
        }
    }
}

fn an_endpoint_that_closes_leaves_its_adapter_to_the_next(sim: &Simulation) {
    let (here, server) = (big_host(sim, 0), open(sim, big_host(sim, 0)));
    let [_first, second, _third] = [here; 3].map(|host| open(sim, host));
    drop(second);
    assert_eq!(devices(sim, &open(sim, here), &server)[0], "sim2");
}

fn a_fast_port_on_another_node_beats_a_slow_one_nearby(sim: &Simulation) {
    let ports = [port(0, 25, 0), port(1, 400, 1)];
    let here = sim.host_with(Profile::Mlx5, &ports);
    sim.run_on_node(here, 0);
    assert_eq!(devices(sim, &open(sim, here), &open_with(sim, &ports)), ["sim1", "sim1"]);
}

fn a_dead_port_costs_no_timeout(sim: &Simulation) {
    for (first_network, expected) in [(0, ["sim3", "sim3"]), (ONE_SUBNET, ["sim2", "sim1"])] {
        let (here, there) = (big_host(sim, first_network), big_host(sim, first_network));
        sim.unplug(there, 2);
        let (a, b) = (open(sim, here), open(sim, there));
        sim.unplug(here, 1);
        assert_eq!(devices(sim, &a, &b), expected);
    }
}

fn open_real() -> Endpoint {
    Endpoint::builder().transport(Transport::Verbs).device("").progress_thread(true).open().unwrap()
}

pub fn two_equal_devices() {
    let server = open_real();
    let ranks = [(); 4].map(|()| open_real());
    let taken = ranks.each_ref().map(|rank| connect(rank, &server)[0].device.clone());
    let on_second = taken.iter().filter(|&device| device == "rxe1").count();
    assert_eq!(on_second, 2, "{taken:?}");
}

/// The first device is on an interface of no known speed, and the second on one of 10 Gb/s.
pub fn a_faster_second_device() {
    let [a, b, c] = [(); 3].map(|()| open_real());
    assert_eq!(connect(&a, &b).map(|route| route.device), ["rxe1", "rxe1"]);
    drop((a, b));
    guest::run("ip link set second1 down");
    let state = || std::fs::read_to_string("/sys/class/infiniband/rxe1/ports/1/state").unwrap();
    while state().contains("ACTIVE") {
        std::thread::sleep(Duration::from_millis(20));
    }
    let late = open_real();
    assert!(late.address().sockets().iter().all(|it| it.ip().to_string() != "198.51.100.1"));
    // The other's address still lists the dead port first.
    assert_ne!(connect(&late, &c)[0].device, "rxe1");
    assert_eq!(late.counters().connect_attempts, 1);
}
