//! Processes that are killed or stopped in the middle of traffic. Each is this program run again.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use verbline::{Endpoint, Filter, Peer, PeerError};

use crate::network::until;
use crate::traffic::{Traffic, wait};
use crate::{DEADLINE, Side};

const VICTIM: &str = "RDMA_TEST_VICTIM";
/// On each side.
const KILLS: u32 = 12;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);

pub fn context_of_this_victim() -> Option<u32> {
    std::env::var(VICTIM).ok()?.parse().ok()
}

/// Runs traffic until it is killed, or the other side leaves.
pub fn be_victim(side: &Side, context: u32) {
    let (endpoint, peer) = side.open();
    println!("listening");
    let mut traffic = Traffic::start(&endpoint, peer, context).unwrap();
    assert_eq!(side.cause(&traffic.run_to_failure()), PeerError::Closed);
}

struct Victim(Child);

impl Victim {
    /// Returns once it listens.
    fn start(context: u32) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(VICTIM, context.to_string()).stdout(Stdio::piped());
        let mut victim = Self(command.spawn().unwrap());
        let said = BufReader::new(victim.0.stdout.as_mut().unwrap()).lines().next();
        assert_eq!(said.unwrap().unwrap(), "listening");
        victim
    }

    fn signal(&mut self, signal: Signal) {
        assert_eq!(self.0.try_wait().unwrap(), None, "the victim ended by itself");
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// One endpoint outlives a dozen processes that have the same name and port. Then the sides swap.
pub fn a_killed_process_is_noticed_and_reached_after_its_restart(side: &Side) {
    for survivor in [1, 2] {
        let contexts = survivor * 100..survivor * 100 + KILLS;
        if side.number == survivor {
            let (endpoint, peer) =
                side.open_with(Side::builder().connect_timeout(CONNECT_TIMEOUT), 0);
            let mut times: Vec<_> =
                contexts.filter_map(|context| outlive(side, &endpoint, peer, context)).collect();
            times.sort();
            assert!(
                times.len() >= KILLS as usize / 2,
                "only {} restarts were reached",
                times.len()
            );
            let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
            side.figure(format_args!(
                "{KILLS} kills, {} of them connected: noticed in {median:.0?} (median), \
                 {longest:.0?} at most, {} bytes received",
                times.len(),
                endpoint.counters().bytes_received
            ));
            assert!(longest < Duration::from_secs(1), "{times:?}");
        } else {
            for context in contexts {
                side.board.wait(&format!("start {context}"));
                let mut victim = Victim::start(context);
                side.board.post(&format!("started {context}"), "");
                side.board.wait(&format!("kill {context}"));
                victim.signal(Signal::SIGKILL);
            }
        }
        side.board.meet(&format!("survived {survivor}"));
    }
}

/// Asks for the kill at a random moment. If the victim was connected by then, returns the time
/// from the asking until every operation had ended.
fn outlive(side: &Side, endpoint: &Endpoint, peer: Peer, context: u32) -> Option<Duration> {
    endpoint.add_peer(&endpoint.peer_address(peer).unwrap()).unwrap();
    side.board.post(&format!("start {context}"), "");
    let (error, took, was_connected) = thread::scope(|scope| {
        // Every fourth is killed about when it connects.
        let early = context.is_multiple_of(4);
        side.board.wait(&format!("started {context}"));
        let asked = scope.spawn(move || {
            if !early {
                until("the victim is reached", || endpoint.route(peer).is_some());
                thread::sleep(Duration::from_millis(fastrand::u64(..700)));
            }
            let asked = (Instant::now(), endpoint.route(peer).is_some());
            side.board.post(&format!("kill {context}"), "");
            asked
        });
        let error = Traffic::start(endpoint, peer, context)
            .map_or_else(|error| error, |mut traffic| traffic.run_to_failure());
        let (end, (start, was_connected)) = (Instant::now(), asked.join().unwrap());
        assert!(end > start, "it failed before the kill: {error}");
        (error, end - start, was_connected)
    });
    match side.cause(&error) {
        // The kernel takes a dead process's windows away before its queue pairs.
        PeerError::Disconnected | PeerError::LinkFailed(_) | PeerError::AccessRefused => {}
        PeerError::Refused(_) | PeerError::NoAnswer(_) if !was_connected => {}
        cause => panic!("{cause:?}"),
    }
    assert!(took < DEADLINE, "it took {took:?}");
    // What arrived whole is still there, and after that a receive fails at once.
    let left = Filter::any().context(context).source(peer);
    while endpoint.recv_vec(left).is_ok() {}
    was_connected.then_some(took)
}

/// The dead process's disconnect is lost, as when its host lost power.
pub fn a_restart_that_went_unnoticed_replaces_the_connection(side: &Side) {
    if side.number == 2 {
        let first = Victim::start(0);
        side.board.wait("connected");
        side.network.shape("loss 100%");
        let dropped = side.network.dropped();
        drop(first);
        until("the disconnect is lost", || side.network.dropped() > dropped);
        side.network.shape("");
        let mut second = Victim::start(1);
        side.board.wait("closed");
        return assert!(second.0.wait().unwrap().success());
    }
    // Neither a probe nor a credit may find the old connection dead.
    let (endpoint, peer) =
        side.open_with(Side::builder().peer_timeout(Duration::ZERO).max_credits(4), 0);
    endpoint.recv_vec(Filter::any()).unwrap();
    let old = endpoint.irecv(Filter::any().source(peer), Vec::<u8>::new());
    side.board.post("connected", "");
    assert_eq!(side.cause(&wait(&endpoint, old).0.unwrap_err()), PeerError::Replaced);
    let mut traffic = Traffic::start(&endpoint, peer, 1).unwrap();
    traffic.round().unwrap();
    assert_eq!(endpoint.counters().connections, 2);
    endpoint.remove_peer(peer).unwrap();
    side.board.post("closed", "");
}

pub fn a_stopped_process_is_not_dead(side: &Side) {
    if side.number == 2 {
        let mut victim = Victim::start(0);
        side.board.wait("stop");
        victim.signal(Signal::SIGSTOP);
        thread::sleep(DEADLINE * 3 / 2);
        victim.signal(Signal::SIGCONT);
        side.board.post("continued", "");
        side.board.wait("closed");
        return assert!(victim.0.wait().unwrap().success());
    }
    let (endpoint, peer) = side.open();
    let mut traffic = Traffic::start(&endpoint, peer, 0).unwrap();
    traffic.round().unwrap();
    side.board.post("stop", "");
    while side.board.read("continued").is_none() {
        traffic.round().unwrap();
    }
    traffic.round().unwrap();
    assert!(endpoint.counters().probes >= 3, "the victim was never silent");
    // The region outlives the connection, or the victim's next access would be refused.
    endpoint.remove_peer(peer).unwrap();
    side.board.post("closed", "");
}
