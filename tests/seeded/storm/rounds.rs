//! The course of a run: calls at random, the wait for all of them to end, and the last checks.

use std::time::Duration;

use verbline::{Error, testing};

use super::Storm;
use super::accesses::Access;
use super::buffers::{BLANK, Shape, Waiting, bytes};
use super::census::{Effect, Op};
use super::ledger::{NOTICES, Wish};
use super::ranks::PEER_TIMEOUT;
use crate::cluster::pick;
use crate::pattern::assert_same;

/// Whatever has not ended after this long hangs. It is twice the longest chain of timeouts.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum Work {
    Send(usize),
    Receive { wish: Wish, probed: Option<usize> },
    Claimed(usize),
    Cancelled,
    Access(Access),
}

pub struct Pending {
    pub at: usize,
    peer: Option<usize>,
    work: Work,
    shape: Shape,
    request: Box<dyn Waiting>,
}

impl Storm<'_> {
    pub(super) fn rough_round(&mut self) {
        let (size, random) = (self.ranks.len(), &mut self.random);
        let (calls, victim) = (random.usize(10..50), random.usize(..size));
        let mut faults = Vec::new();
        for _ in 0..pick(random, &[0, 1, 1, 1, 2, 2, 3, 4]) {
            // Many fall among the first calls, while connections are made. Most fall on one rank,
            // so that there are others who must notice nothing.
            let latest = if random.u8(..3) == 0 { 5 } else { calls };
            let rank = if random.u8(..4) == 0 { random.usize(..size) } else { victim };
            faults.push((random.usize(..latest), rank));
        }
        // In a third of the runs links also break all the time, which must cost no message.
        let odds_of_a_break = pick(random, &[0, 0, 0, 0, 10, 35]);
        for call in 0..calls {
            faults
                .iter()
                .filter(|fault| fault.0 == call)
                .for_each(|fault| self.deal_fault(fault.1));
            let [at, other] = [(); 2].map(|()| self.random.usize(..size));
            if self.random.u8(..100) < odds_of_a_break && self.is_up(at) {
                self.break_links(at, other);
            }
            self.shake_rails();
            self.act();
        }
        self.settle();
    }

    /// Every rank reaches every other, whatever they have been through.
    pub(super) fn calm_round(&mut self) {
        let size = self.ranks.len();
        for (a, b) in (0..size).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let (from, to) = if self.random.bool() { (a, b) } else { (b, a) };
            self.send(from, to);
        }
        (0..4).for_each(|_| self.act());
        self.settle();
    }

    pub(super) fn finish(&mut self) {
        self.drive("a leak", |storm| storm.living().all(|rank| storm.is_bare(rank)));
        let mut ranks: Vec<_> = self.living().collect();
        self.random.shuffle(&mut ranks);
        for rank in ranks {
            assert_eq!(self.end(rank, |_, endpoint| endpoint.close()), Ok(()));
        }
    }

    /// One call by one rank, and then a little time.
    pub(super) fn act(&mut self) {
        let (size, random) = (self.ranks.len(), &mut self.random);
        let at = random.usize(..size);
        let other = if random.u8(..16) == 0 { at } else { (at + random.usize(1..size)) % size };
        match random.u8(..64) {
            _ if self.ranks[at].endpoint.is_none() => {}
            0..14 => self.send(at, other),
            14..16 => self.send_burst(at, other),
            16 => self.send_blocking(at, other),
            17..21 => self.inject(at, other),
            21..25 => self.send_active(at, other),
            25..36 => self.receive(at, other),
            36..44 => self.probe(at, other),
            44..46 => self.redeem(),
            46..56 => self.access(at, other),
            56..58 => self.flush(at, other),
            58 => self
                .random
                .choice(0..self.pending.len())
                .into_iter()
                .for_each(|any| self.cancel(any)),
            59 if self.random.u8(..4) == 0 => self.look_up(at, other),
            61 if at != other => {
                let (at, peer) = self.route(at, other);
                testing::close_idle(at, peer);
            }
            59 | 60 => self.pending.last().into_iter().for_each(|last| last.request.wait_briefly()),
            _ => self.ask_for_failures(at, true),
        }
        self.dawdle();
    }

    fn dawdle(&mut self) {
        let nanoseconds = match self.random.u16(..1000) {
            0..300 => return self.note_calls(),
            300..750 => 5_000,
            750..950 => 200_000,
            950..990 => 5_000_000,
            _ => 900_000_000,
        };
        self.sim.run_for(Duration::from_nanos(self.random.u64(..nanoseconds)));
        for rank in self.living() {
            self.random.bool().then(|| self.poll(rank));
        }
        self.collect();
    }

    /// Lets time pass while every rank polls now and then.
    pub(super) fn idle(&mut self, span: Duration) {
        for part in [1000, 100, 2, 2] {
            self.living().for_each(|rank| _ = self.poll(rank));
            self.sim.run_for(span / part);
        }
        self.collect();
    }

    pub(super) fn watch(
        &mut self,
        at: usize,
        peer: Option<usize>,
        work: Work,
        shape: Shape,
        request: Box<dyn Waiting>,
    ) {
        self.pending.push(Pending { at, peer, work, shape, request });
    }

    /// Checks the outcome of each request that has ended.
    pub(super) fn collect(&mut self) {
        self.note_calls();
        let ended: Vec<_> =
            self.pending.extract_if(.., |pending| pending.request.is_done()).collect();
        for Pending { at, peer, work, shape, request } in ended {
            let (outcome, buffer) = request.finish();
            shape.op().filter(|_| outcome.is_ok()).into_iter().for_each(|op| self.census.ran(op));
            match work {
                Work::Send(id) => {
                    self.trace(format_args!("the send of message {id} has ended"));
                    assert_same(&buffer, bytes(id, self.ledger.messages[id].len));
                    self.sent(id, outcome.map(drop));
                }
                Work::Receive { wish, probed } => self.received(wish, probed, outcome, &buffer),
                Work::Cancelled => {
                    assert_eq!(outcome, Err(Error::Cancelled));
                    assert_same(&buffer, &BLANK[..buffer.len()]);
                    self.census.ran(Op::Cancel);
                }
                Work::Claimed(id) => self.check_bytes(id, outcome, &buffer, Op::Claim),
                Work::Access(access) => {
                    self.accessed((at, peer.unwrap()), access, outcome, &buffer)
                }
            }
        }
    }

    /// Of all but sends, only a receive without a message lets itself be cancelled.
    fn cancel(&mut self, index: usize) {
        let Pending { at, work, request, .. } = &mut self.pending[index];
        if !matches!(work, Work::Send(_))
            && request.cancel(self.ranks[*at].endpoint.as_ref().expect("it is up"))
        {
            assert!(matches!(work, Work::Receive { probed: None, .. }), "{work:?} was cancelled");
            *work = Work::Cancelled;
        }
    }

    /// Forgets what a rank that has gone had posted through the raw layer, as nobody can poll for it.
    pub(super) fn forget_raw(&mut self, rank: usize) {
        let is_raw =
            |pending: &mut Pending| pending.at == rank && matches!(pending.shape, Shape::Raw);
        for Pending { work, .. } in self.pending.extract_if(.., is_raw) {
            self.blame.blind[rank] |= matches!(work, Work::Receive { .. });
        }
        self.ranks[rank].words.take();
    }

    /// Receives every message that waits, and says whether there was one.
    fn sweep(&mut self) -> bool {
        let mut found = false;
        for at in self.living() {
            // A probe costs more than this look.
            let has_messages = self.at(at).counters().unexpected_messages > 0;
            for context in (0..=NOTICES).filter(|_| has_messages) {
                loop {
                    let wish = self.ledger.wish(at, context);
                    self.claim(wish, Some(Duration::ZERO), false);
                    if self.held.is_empty() {
                        break;
                    }
                    self.redeem();
                    found = true;
                }
            }
        }
        found
    }

    /// Polls every rank and receives whatever comes, until `is_over` with nothing moving.
    fn drive(&mut self, what: &str, is_over: impl Fn(&Self) -> bool) {
        const SHORTEST: Duration = Duration::from_micros(20);
        let (deadline, mut span) = (self.sim.now() + self.scaled(PATIENCE), SHORTEST);
        loop {
            let busy = self.living().fold(false, |busy, rank| self.poll(rank) | busy);
            let busy = self.sweep() | busy;
            self.collect();
            if !busy && is_over(self) {
                return;
            }
            assert!(self.sim.now() < deadline, "{what} that never ends:{}", self.explain());
            span = if busy { SHORTEST } else { (span * 10).min(PEER_TIMEOUT / 2) };
            self.sim.run_for(span);
        }
    }

    fn explain(&self) -> String {
        let requests = self
            .pending
            .iter()
            .map(|Pending { at, peer, work, .. }| format!("\n{at} waits for {peer:?}: {work:?}"));
        let ranks = self.living().map(|rank| {
            let (at, held) = (self.at(rank), self.sim.resources(self.ranks[rank].host));
            format!("\n{}\n  {:?} {held:?}", at.report(), testing::leftovers(at))
        });
        requests.chain(ranks).collect()
    }

    fn rest(&mut self) {
        self.drive("work", |storm| {
            let is_idle = |rank| testing::leftovers(storm.at(rank)).is_empty();
            storm.pending.is_empty() && storm.living().all(is_idle)
        });
    }

    /// Waits until every connection whose other end has gone must have been given up.
    pub(super) fn outwait_silence(&mut self) {
        self.note_strikes();
        if !self.blame.is_clear() {
            self.sim.run_for(self.scaled(PEER_TIMEOUT));
            self.rest();
        }
    }

    /// With the faults still in force, everything must end and be accounted for.
    fn settle(&mut self) {
        self.trace(format_args!("SETTLING"));
        while !self.held.is_empty() {
            self.redeem();
        }
        let is_receive = |pending: &Pending| matches!(pending.work, Work::Receive { .. });
        self.drive("a request", |storm| storm.pending.iter().all(is_receive));
        // A receive from a peer that cannot be reached must fail by itself. Others may wait for ever.
        for index in 0..self.pending.len() {
            let Pending { at, peer, .. } = self.pending[index];
            match peer.is_some_and(|peer| self.is_cut_off(at, peer)) {
                true => self.census.saw(Effect::ReceiveFromTheDead),
                false => self.cancel(index),
            }
        }
        self.rest();
        // Frames may still be on their way, or being sent again.
        self.sim.run_for(Duration::from_millis(if self.pauses > 0 { 300 } else { 5 }));
        self.rest();
        self.outwait_silence();
        self.living().for_each(|rank| self.ask_for_failures(rank, false));
        self.check_ledger();
        self.check_areas();
    }
}
