//! Real faults between two SoftRoCE guests, with every byte checked. The same program runs in both.
//!
//! It takes each guest's network apart, so it runs only under `scripts/soak faults endurance`,
//! and one rule of it last in `ci/two-hosts`.
//! `RDMA_TEST_BOARD` names an empty directory that both guests can write.

#[path = "../support/guest.rs"]
mod guest;
#[path = "../conformance/heap.rs"]
mod heap;
#[path = "../support/kernel.rs"]
mod kernel;
#[path = "../support/pattern.rs"]
mod pattern;

mod board;
mod network;
mod traffic;

mod crossing;
mod deaths;
mod endurance;
mod outages;
mod packets;
mod rails;

use std::net::SocketAddr;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use verbline::{Address, Builder, Endpoint, Error, Name, Peer, PeerError, Transport};

use self::board::Board;
use self::network::{DEVICE, Network};

/// How long to wait for what must happen, on a machine that may be busy with other things.
const PATIENCE: Duration = Duration::from_secs(90);
/// The default `peer_timeout`.
const DEADLINE: Duration = Duration::from_secs(10);

/// Tells a process of this program which rule it is to run.
const RULE: &str = "RDMA_TEST_RULE";

type Rule = fn(&Side);

macro_rules! rules {
    ($($file:ident::$rule:ident,)*) => { &[$((stringify!($rule), $file::$rule),)*] };
}

const RULES: &[(&str, Rule)] = rules![
    endurance::mixed_traffic_leaves_every_resource_flat,
    packets::one_percent_loss_loses_nothing,
    packets::reordering_loses_no_eager_message,
    packets::reordering_under_reads_loses_nothing,
    packets::briefly_reordered_packets_lose_nothing,
    packets::repeated_packets_lose_nothing,
    packets::unequal_mtus_fail_with_a_hint,
    outages::a_silent_outage_of_2_s_loses_nothing,
    outages::a_silent_outage_of_45_s_loses_nothing_with_a_timeout_of_90,
    outages::a_cable_pulled_for_2_s_loses_nothing,
    outages::a_port_that_is_down_holds_new_work,
    outages::a_cable_pulled_for_good_fails_a_receive,
    outages::a_cable_pulled_for_good_fails_transfers,
    outages::a_lost_address_is_named,
    outages::a_removed_device_fails_both_hosts,
    rails::each_rail_is_left_when_it_fails_and_used_when_it_returns,
    rails::a_removed_adapter_is_a_rail_that_does_not_return,
    deaths::a_killed_process_is_noticed_and_reached_after_its_restart,
    deaths::a_restart_that_went_unnoticed_replaces_the_connection,
    deaths::a_stopped_process_is_not_dead,
    crossing::two_hundred_head_to_head_pairs_leave_one_connection_each,
    crossing::the_losers_late_request_leaves_the_winner_connected,
    crossing::requests_past_the_backlog_are_retried,
    endurance::a_wait_of_a_minute_takes_next_to_no_processor_time,
];

/// One guest's part in one test.
pub struct Side {
    /// 1 or 2.
    number: u32,
    /// Each test has ports of its own from here on, so one that lags cannot reach the next.
    port: u16,
    board: Board,
    network: Network,
    /// Whether the test leaves the device's counters meaningless.
    spoils_counters: AtomicBool,
}

impl Side {
    fn new(index: usize) -> Option<Self> {
        let directory = std::env::var_os("RDMA_TEST_BOARD").filter(|_| guest::is_guest())?;
        let number = std::fs::read_to_string("/run/job/number").ok()?.trim().parse().ok()?;
        let board = Board::new(directory.into(), index, number);
        let (port, network) = (18000 + 100 * index as u16, Network::of(number));
        Some(Self { number, port, board, network, spoils_counters: false.into() })
    }

    fn other(&self) -> u32 {
        3 - self.number
    }

    /// Waits sleep at once, since each guest has one processor for the program and SoftRoCE.
    fn builder() -> Builder {
        Endpoint::builder().transport(Transport::Verbs).spin_time(Duration::ZERO)
    }

    /// Opens this side's endpoint number `index`, and adds the other side's.
    fn open_with(&self, builder: Builder, index: u16) -> (Endpoint, Peer) {
        let port = self.port + index;
        let name = |number| Name::new(port.into(), number);
        let endpoint = builder.name(name(self.number)).port(port).open().unwrap();
        let socket = SocketAddr::new(network::address(self.other()), port);
        let peer = endpoint.add_peer(&Address::new(name(self.other()), socket)).unwrap();
        (endpoint, peer)
    }

    fn open(&self) -> (Endpoint, Peer) {
        self.open_with(Self::builder(), 0)
    }

    /// What went wrong with the other side, whom the error must name.
    #[track_caller]
    fn cause(&self, error: &Error) -> PeerError {
        match error {
            Error::Peer { name: Some(name), cause, .. } if name.rank() == self.other() => {
                cause.clone()
            }
            _ => panic!("expected an error that names the other side, found {error:?}"),
        }
    }

    /// Prints what was measured.
    fn figure(&self, text: std::fmt::Arguments<'_>) {
        println!("\n    {text}");
    }

    fn run(&self, rule: Rule) {
        heap::count_all_threads();
        // librdmacm keeps each device open from its first use on.
        drop(Self::builder().open().unwrap());
        let baseline = kernel::Baseline::take(DEVICE);
        self.board.meet("start");
        rule(self);
        self.board.meet("end");
        if self.network.is_removed() {
            return;
        }
        baseline.assert_no_leak();
        if !self.spoils_counters.load(Ordering::Relaxed) {
            baseline.assert_clean();
        }
    }
}

/// Each rule gets a new device, and so a new process: some faults stop SoftRoCE's connection
/// manager for good.
fn run_alone(index: usize) -> Result<Completion, Failed> {
    let Some(side) = Side::new(index) else {
        return Ok(Completion::ignored_with("runs only under `scripts/soak`"));
    };
    side.network.renew(RULES[index].0.contains("rail"));
    guest::run("dmesg --clear");
    let status = Command::new(std::env::current_exe()?).env(RULE, index.to_string()).status()?;
    let warnings = guest::command("dmesg --level warn,err").output()?.stdout;
    match status.success() {
        true => Ok(Completion::Completed),
        false => Err(format!("{status}\n{}", String::from_utf8_lossy(&warnings)).into()),
    }
}

fn main() -> ExitCode {
    if let Ok(index) = std::env::var(RULE) {
        let index = index.parse().unwrap();
        let side = Side::new(index).unwrap();
        match deaths::context_of_this_victim() {
            Some(context) => deaths::be_victim(&side, context),
            None => side.run(RULES[index].1),
        }
        return ExitCode::SUCCESS;
    }
    let trial = |(index, (name, _)): (usize, &(&str, Rule))| {
        Trial::ignorable_test(format!("faults::{name}"), move || run_alone(index))
    };
    // Both sides must take the tests in the same order.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, RULES.iter().enumerate().map(trial).collect()).exit_code()
}
