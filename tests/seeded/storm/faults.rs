//! Dealing faults, and mending them.

use std::time::Duration;

use verbline::testing;
use verbline::{Endpoint, Error, PeerError};
use verbline_kit::{Call, Profile};

use super::blame::Blame;
use super::census::{Event, Fault, Op};
use super::ranks::PEER_TIMEOUT;
use super::{MOST_RANKS, Storm};
use crate::cluster::pick;

/// The calls that an endpoint makes while it opens.
const OPENING: &[Call] = &[
    Call::Listen,
    Call::Open,
    Call::Register,
    Call::CreateCq,
    Call::Loopback,
    Call::CreateWindow,
    Call::Post,
    Call::DestroyWindow,
    Call::DestroyCq,
];

impl Storm<'_> {
    pub(super) fn plan_a_fault_in_opening(&mut self, rank: usize) {
        if !self.mending && self.random.u8(..40) == 0 {
            self.sim.fail_at(self.ranks[rank].host, pick(&mut self.random, OPENING), 0);
        }
    }

    pub(super) fn deal_fault(&mut self, victim: usize) {
        let random = &mut self.random;
        let other = (victim + random.usize(1..self.ranks.len())) % self.ranks.len();
        let fault = match random.u8(..5) {
            _ if self.ranks[victim].endpoint.is_none() => Fault::Restart,
            0 | 1 => Fault::DeviceCall,
            _ => pick(random, Fault::ALL),
        };
        self.trace(format_args!("FAULT {fault:?} at {victim}, with {other}"));
        let (host, other_host) = (self.ranks[victim].host, self.ranks[other].host);
        match fault {
            Fault::DeviceCall => self.plan_a_failure(victim),
            Fault::Kill | Fault::Crash => self.kill(victim, fault == Fault::Kill),
            Fault::Close => self.close(victim),
            Fault::Removal => self.remove(victim, other),
            Fault::Restart => {
                if self.is_up(victim) {
                    let in_silence = self.random.bool();
                    self.kill(victim, in_silence);
                }
                self.restart(victim);
            }
            Fault::Partition | Fault::HealedPartition => {
                self.blame.sever(victim, other);
                self.sim.partition(host, other_host);
                self.cuts.push((victim, other));
                if fault == Fault::HealedPartition {
                    (0..self.random.u8(..6)).for_each(|_| self.act());
                    let span = self.random.u64(..2500);
                    self.idle(Duration::from_millis(span));
                    self.heal();
                }
            }
            Fault::BrokenLink => self.break_links(victim, other),
            Fault::Outage | Fault::Stop if self.pauses == 2 || !self.cuts.is_empty() => return,
            // The adapter's retries and the connection manager's outlast it, so nobody may notice.
            Fault::Outage => {
                self.begin_pause();
                self.sim.partition(host, other_host);
                self.idle(Duration::from_millis(100));
                self.sim.heal(host, other_host);
            }
            // As in a debugger, for longer than it takes to give up on a silent host.
            Fault::Stop => {
                self.begin_pause();
                let _paused = testing::pause_service(self.at(victim));
                self.sim.run_for(self.scaled(PEER_TIMEOUT).mul_f32(if self.pauses == 1 {
                    0.95
                } else {
                    0.1
                }));
            }
            Fault::SlowHandshakes => {
                self.sim.delay_connections(host, Duration::from_micros(self.random.u64(..20_000)));
            }
            Fault::LateHandshakes => {
                self.blame.isolate(victim);
                self.sim.delay_connections(host, Duration::from_millis(self.random.u64(200..2000)));
            }
            Fault::Backlog => self.sim.limit_backlog(host, 1),
            Fault::PinLimit => {
                let limit =
                    self.sim.resources(host).pinned + pick(&mut self.random, &[0, 9000, 40_000]);
                self.sim.limit_locked_memory(host, limit);
                self.blame.squeezed[victim] = true;
                // Its adapters get their buffers only when they are first used.
                if self.ranks[victim].has_two_adapters {
                    self.blame.broken[victim] = true;
                    self.blame.isolate(victim);
                }
            }
            Fault::Revocation => self.revoke(victim),
            Fault::Stranger => self.send_a_stranger(victim),
        }
        self.census.count(Event::Fault(fault));
    }

    /// Resuming needs both processes and the path, so any that is under way gets its time first.
    fn begin_pause(&mut self) {
        self.pauses += 1;
        self.mend_rail();
        self.idle(self.scaled(PEER_TIMEOUT));
    }

    /// The adapter fails them all, or the endpoint drops one with whatever it has not polled.
    pub(super) fn break_links(&mut self, victim: usize, other: usize) {
        self.trace(format_args!("links break at {victim}, with {other}"));
        if self.random.bool() {
            self.sim.break_queue_pairs(self.ranks[victim].host);
            (0..MOST_RANKS).for_each(|other| self.blame.shake(victim, other));
        } else {
            let (at, peer) = self.route(victim, other);
            testing::break_link(at, peer);
            self.blame.shake(victim, other);
        }
    }

    fn plan_a_failure(&mut self, victim: usize) {
        let call = pick(&mut self.random, Call::ALL);
        let most = match call {
            Call::Poll | Call::Arm | Call::NextEvent => 60,
            Call::Post | Call::PostReceives => 16,
            Call::Register | Call::Deregister => 5,
            Call::Resolve | Call::CreateQueuePair | Call::DestroyLink | Call::Halt => 2,
            _ => 1,
        };
        let successes = self.random.u64(..most);
        self.trace(format_args!("{call:?} will fail after {successes}"));
        self.sim.fail_at(self.ranks[victim].host, call, successes);
        if call == Call::Reject {
            self.send_a_stranger(victim);
        }
    }

    fn kill(&mut self, victim: usize, in_silence: bool) {
        self.blame.isolate(victim);
        self.end(victim, |storm, endpoint| match in_silence {
            true => storm.sim.kill(endpoint),
            false => testing::crash(endpoint),
        });
    }

    /// A close that succeeds has delivered all that was sent.
    fn close(&mut self, victim: usize) {
        (0..MOST_RANKS).for_each(|other| self.blame.part(victim, other));
        match self.end(victim, |_, endpoint| endpoint.close()) {
            Ok(()) => self.census.ran(Op::CleanClose),
            Err(error) => {
                self.excuse(victim, None, &error);
                self.blame.isolate(victim);
            }
        }
    }

    /// So has a removal that succeeds.
    fn remove(&mut self, victim: usize, other: usize) {
        self.blame.part(victim, other);
        self.blame.tell(victim, other);
        self.blame.removed[victim] = true;
        let (at, peer) = self.route(victim, other);
        match at.remove_peer(peer) {
            Ok(()) => self.census.ran(Op::CleanRemoval),
            Err(error) => {
                self.excuse(victim, Some(other), &error);
                self.blame.sever(victim, other);
            }
        }
        self.meet(victim, other);
    }

    /// Someone with the victim's peer's name and another key calls. It is refused, and that is all.
    fn send_a_stranger(&mut self, victim: usize) {
        self.mend_rail();
        let namesake = self.ranks[(victim + 1) % self.ranks.len()].address().name();
        let builder = Endpoint::builder().key("the key of another job").name(namesake);
        let builder = builder.send_buffers(4).connect_timeout(PEER_TIMEOUT);
        let stranger = self.sim.open(Profile::NoWindows, builder).unwrap();
        self.ranks[victim].visited = true;
        let peer = stranger.add_peer(self.ranks[victim].address()).unwrap();
        let error = stranger.send(peer, 0, &[]).unwrap_err();
        self.note_strikes();
        let is_plain = matches!(error, Error::Peer { cause: PeerError::WrongKey, .. });
        assert!(is_plain || self.blame.parted[victim][victim], "a stranger is told: {error}");
    }

    fn heal(&mut self) {
        for (a, b) in std::mem::take(&mut self.cuts) {
            self.sim.heal(self.ranks[a].host, self.ranks[b].host);
        }
    }

    /// Whether nothing can pass between two ranks, for as long as the faults last.
    pub(super) fn is_cut_off(&self, a: usize, b: usize) -> bool {
        let is_gone = |rank: usize| !self.is_up(rank) || self.sim.is_down(self.ranks[rank].host);
        a != b
            && (is_gone(a)
                || is_gone(b)
                || self.cuts.contains(&(a, b))
                || self.cuts.contains(&(b, a)))
    }

    /// Ends every fault, and starts afresh with whoever has failed. From here on no error is excused.
    pub(super) fn mend(&mut self) {
        self.trace(format_args!("MENDING"));
        self.mending = true;
        self.heal();
        self.mend_rail();
        self.ranks.iter().for_each(|rank| self.sim.repair(rank.host));
        for rank in 0..self.ranks.len() {
            if !self.is_up(rank) {
                self.restart(rank);
            }
        }
        self.note_strikes();
        // A fault that struck at the last moment may have left a connection that is open at one end.
        self.outwait_silence();
        for rank in 0..self.ranks.len() {
            self.ask_for_failures(rank, false);
            self.meet_all(rank);
        }
        self.blame = Blame { put_failed: self.blame.put_failed, ..Blame::default() };
    }
}
