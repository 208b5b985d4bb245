//! What depends on a host's adapters: which one is taken, and how their drivers and links differ.

#[path = "../support/guest.rs"]
mod guest;
#[path = "../support/pattern.rs"]
mod pattern;

mod choice;
mod drivers;
mod rails;
mod routes;
mod speed;
#[allow(dead_code)]
mod stream;
mod striping;
mod taking_back;

use std::env;
use std::process::Command;

use libtest_mimic::{Arguments, Completion, Trial};
use verbline::{Endpoint, Route};
use verbline_kit::{Profile, Simulation};

/// Lists test functions with their names.
macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test)),*] };
}
use tests;

type Simulated = &'static [(&'static str, fn(&Simulation))];
type Real = (&'static str, &'static [&'static str], fn());

const ROUTES: &str = "all_traffic_takes_the_adapter_that_routes_to_its_peer";
const INSIDE: &str = "--with-a-second-device";
const VETH: &[&str] = &[
    "ip link add second0 up mtu 4200 type veth peer name second1",
    "ip link set second1 up",
    "ip address add 198.51.100.1/24 dev second0",
    "rdma link add rxe1 type rxe netdev second0",
];

/// Each runs in a process of its own, after the commands that make `rxe1`.
const REAL: [Real; 3] = [
    (ROUTES, guest::ADD_RXE1, routes::on_softroce),
    ("endpoints_spread_over_two_equal_devices", guest::ADD_RXE1, choice::two_equal_devices),
    ("the_faster_device_wins_until_its_port_is_down", VETH, choice::a_faster_second_device),
];

/// Sends a first message, and returns the route at each end.
fn connect(from: &Endpoint, to: &Endpoint) -> [Route; 2] {
    let peer = from.add_peer(&to.address()).unwrap();
    from.send(peer, 0, &[]).unwrap();
    let source = to.recv(0, &mut []).unwrap().source;
    [from.route(peer).unwrap(), to.route(source).unwrap()]
}

fn with_a_second_device(name: &str, commands: &[&str]) -> Completion {
    if env::var_os("RDMA_TEST_DEVICE").is_none() || !guest::is_guest() {
        return Completion::ignored_with(guest::NOT_A_GUEST);
    }
    if name == ROUTES && env::var("RDMA_TEST_DEVICE").is_ok_and(|device| device != "rxe0") {
        return Completion::ignored_with("only SoftRoCE counts its packets");
    }
    let _device =
        guest::Change::make(commands, &["rdma link delete rxe1", "ip link delete second0"]);
    assert!(
        Command::new(env::current_exe().unwrap()).args([INSIDE, name]).status().unwrap().success()
    );
    Completion::Completed
}

fn main() {
    if let [_, flag, name] = &env::args().collect::<Vec<_>>()[..]
        && flag == INSIDE
    {
        return REAL.iter().find(|test| test.0 == name).unwrap().2();
    }
    let routes = Profile::ALL.map(|profile| {
        Trial::test(format!("sim::{}::{ROUTES}", profile.name()), move || {
            Simulation::seeds(3).for_each(|seed| routes::simulated(profile, seed));
            Ok(())
        })
    });
    let simulated = [choice::TESTS, drivers::TESTS, rails::TESTS, speed::TESTS, taking_back::TESTS]
        .concat()
        .into_iter()
        .map(|(name, test)| {
            Trial::test(format!("sim::{name}"), move || {
                Simulation::seeds(2).for_each(|seed| test(&Simulation::new(seed)));
                Ok(())
            })
        });
    let real = REAL.map(|(name, commands, _)| {
        Trial::ignorable_test(format!("verbs::{name}"), move || {
            Ok(with_a_second_device(name, commands))
        })
    });
    let mut arguments = Arguments::from_args();
    if guest::is_guest() {
        arguments.test_threads = Some(1);
    }
    libtest_mimic::run(&arguments, routes.into_iter().chain(simulated).chain(real).collect())
        .exit();
}
