//! One connection's puts, gets or atomics at one size: those that this end starts, and under `-b`
//! or at the server, the reports of those that the peer starts.
//!
//! A target sees none of the traffic. So an initiator reports its count now and then, to show that
//! it lives. At the end, and after each pass under `--verify`, it flushes first and awaits a receipt.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbline::raw::Completion;
use verbline::{Atomic, Envelope, Protocol, RemoteKey};

use super::buffers::{Buffer, Depths};
use super::pace::Pace;
use super::pattern::Pattern;
use super::pieces::Buffers;
use super::ping_pong::{Latency, Times};
use super::slots::{self, Slots};
use super::turns::{self, Completions, Traffic};
use crate::connection::{CUT_SHORT, Connection, Message, tag};
use crate::plan::{Op, Plan, Side, Test};
use crate::terminal;

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// In the data word of a report, beside the count.
const LAST: u64 = 1 << 62;

/// User data. That of an operation is `ACCESS`, as they end in order.
const ACCESS: u64 = 0;
const FLUSH: u64 = 1;
const SENT: u64 = 2;
const REPORT: u64 = 3;
const RECEIPT: u64 = 4;

/// Where this end's own operations stand.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Posting,
    /// For a flush, and then for the receipt of its report.
    Waiting {
        is_last: bool,
    },
    Done,
}

pub struct Accesses<'a> {
    conn: Connection<'a>,
    completions: Completions<'a>,
    op: Op,
    stage: Stage,
    /// The peer's region and its number of slots, if this end starts operations.
    target: Option<(RemoteKey, u64)>,
    /// Operations take turns with them.
    buffers: Buffers,
    pattern: Option<Pattern>,
    depth: u64,
    pub posted: u64,
    ended: u64,
    /// The slot and the buffer of the next operation.
    next: (u64, usize),
    /// The count of the last report that the peer has answered.
    confirmed: u64,
    pub pace: Pace,
    next_report: Duration,
    /// For `lat`.
    times: Option<Times>,
    /// When the last operation was seen to end, or the last byte was known to be in place.
    last_end: Instant,
    slots: Option<Slots>,
    peer_cut_short: bool,
    /// Flushes, reports and receipts that are posted and have not ended.
    controls: usize,
}

/// Runs one thread's connections, and returns when the last byte was in place.
pub fn run(all: &mut [Accesses], plan: &Plan, size: usize, start: Instant) -> Result<Instant> {
    for accesses in &mut *all {
        (accesses.pace, accesses.last_end) = (Pace::new(plan.limit, size, start), start);
        if accesses.slots.is_some() {
            accesses.expect(tag::ACCESSED, REPORT);
        }
    }
    turns::run(all)?;
    Ok(all.iter().fold(start, |end, accesses| end.max(accesses.last_end)))
}

impl<'a> Accesses<'a> {
    /// Makes the buffers and the region that this end needs.
    pub fn new<B: Buffer>(
        conn: Connection<'a>,
        plan: &Plan,
        size: usize,
        depths: &Depths,
    ) -> Result<Self> {
        // Their completions would be taken for ours.
        ensure!(!conn.station.has_orphans(), conn.confused());
        let expose = || Slots::expose(conn, plan, size, depths.receives);
        Ok(Self {
            conn,
            completions: Completions::new(conn, depths.sends + 4),
            op: plan.op,
            stage: if plan.sends(conn.side) { Stage::Posting } else { Stage::Done },
            target: None,
            buffers: Buffers::new::<B>(conn.endpoint(), depths.send_buffers, size, plan.pieces)?,
            pattern: slots::pattern(plan, size, conn.side),
            depth: depths.sends as u64,
            posted: 0,
            ended: 0,
            next: (0, 0),
            confirmed: 0,
            pace: Pace::new(plan.limit, size, Instant::now()),
            next_report: REPORT_INTERVAL,
            times: (plan.test == Test::Lat && conn.side == Side::Client).then(Times::whole),
            last_end: Instant::now(),
            slots: plan.receives(conn.side).then(expose).transpose()?,
            peer_cut_short: false,
            controls: 0,
        })
    }

    /// Gives the peer the key of this end's region, if there is one.
    pub fn offer_key(&self) -> Result<()> {
        let Some(slots) = &self.slots else { return Ok(()) };
        self.conn.send(&Message::Exposed { key: slots.region.key().to_bytes(), slots: slots.count })
    }

    /// Waits for the peer's key, if this end starts operations.
    pub fn await_key(&mut self) -> Result<()> {
        if self.stage == Stage::Posting {
            let Message::Exposed { key, slots: slots @ 1.. } = self.conn.receive()? else {
                return Err(self.conn.confused());
            };
            self.target = Some((RemoteKey::from_bytes(&key)?, slots));
        }
        Ok(())
    }

    /// The operations that the peer has started.
    pub fn peer_count(&self) -> u64 {
        self.slots.as_ref().map_or(0, |slots| slots.accessed)
    }

    pub fn latency(&self) -> Option<Latency> {
        self.times.as_ref().map(Times::latency)
    }

    /// Starts the next operation, unless it is time to flush.
    #[inline(always)]
    fn step(&mut self) {
        let (endpoint, peer) = (self.conn.endpoint(), self.conn.peer);
        let (key, slots) = self.target.as_ref().expect("the key came before the start");
        let is_last = self.pace.allowance(self.posted) == 0 || self.peer_cut_short;
        if is_last || self.pattern.is_some() && self.posted - self.confirmed == *slots {
            endpoint.post_flush(peer, FLUSH);
            (self.stage, self.controls) = (Stage::Waiting { is_last }, self.controls + 1);
            return;
        }
        let (slot, index) = self.next;
        let target = key.at(slot as usize * self.buffers.size);
        if let (Op::Put, Some(pattern)) = (self.op, self.pattern) {
            // SAFETY: there is a buffer for each put in flight, and the last to use this has ended.
            pattern.fill(self.posted, unsafe { self.buffers.bytes(index) });
        }
        let pieces = self.buffers.pieces(index);
        match self.op {
            // SAFETY: nothing writes to the buffer until this ends, and `drop` keeps it until then.
            Op::Put => unsafe { endpoint.post_put(peer, target, pieces, ACCESS) },
            // SAFETY: there is a buffer for each get in flight, which `drop` keeps until it ends.
            Op::Get => unsafe { endpoint.post_get(peer, target, pieces, ACCESS) },
            _ => endpoint.post_atomic(peer, target, Atomic::FetchAdd(1), ACCESS),
        }
        self.posted += 1;
        self.next = (
            if slot + 1 == *slots { 0 } else { slot + 1 },
            if index + 1 == self.buffers.starts.len() { 0 } else { index + 1 },
        );
    }

    fn say(&mut self, tag: u64, word: u64) {
        let envelope = Envelope::new(tag).data(word).protocol(Protocol::Eager);
        // SAFETY: it names no memory.
        unsafe { self.conn.endpoint().post_send(self.conn.peer, envelope, &[], SENT) };
        self.controls += 1;
    }

    fn expect(&mut self, tag: u64, user: u64) {
        // SAFETY: it names no memory.
        unsafe { self.conn.endpoint().post_recv(self.conn.filter(tag), &[], user) };
        self.controls += 1;
    }

    #[inline(always)]
    fn end_access(&mut self, found: Option<u64>) -> Result<()> {
        let number = self.ended;
        self.ended += 1;
        if let (Op::Get, Some(pattern)) = (self.op, self.pattern) {
            let index = (number % self.buffers.starts.len() as u64) as usize;
            // SAFETY: its get has ended, and no other is posted before this returns.
            pattern.check(number, unsafe { self.buffers.bytes(index) })?;
        }
        let found = found.unwrap_or_default();
        ensure!(
            self.op != Op::Atomic || found == number,
            "fetch-add number {number} found {found}: check the adapters' error counters"
        );
        if let Some(times) = &mut self.times {
            let before = mem::replace(&mut self.last_end, Instant::now());
            times.record(self.last_end - before);
        }
        Ok(())
    }

    #[inline(never)]
    fn end_control(&mut self, user: u64, word: u64) -> Result<()> {
        self.controls -= 1;
        match (user, self.stage, &mut self.slots) {
            (FLUSH, Stage::Waiting { is_last }, _) => {
                self.last_end = Instant::now();
                let cut_short = if terminal::is_interrupted() { CUT_SHORT } else { 0 };
                self.expect(tag::RECEIPT, RECEIPT);
                self.say(tag::ACCESSED, self.posted | if is_last { LAST | cut_short } else { 0 });
            }
            (RECEIPT, Stage::Waiting { is_last }, _) => {
                ensure!(word == self.posted, self.conn.confused());
                self.confirmed = word;
                self.stage = if is_last { Stage::Done } else { Stage::Posting };
                if !is_last {
                    self.last_end = Instant::now();
                }
            }
            (REPORT, _, Some(slots)) => {
                let (count, is_last) = (word & !(LAST | CUT_SHORT), word & LAST != 0);
                self.last_end = Instant::now();
                slots.advance_to(self.conn, count)?;
                slots.is_released = is_last;
                if is_last || slots.is_verified() {
                    self.say(tag::RECEIPT, count);
                }
                self.peer_cut_short = word & CUT_SHORT != 0;
                if !is_last {
                    self.expect(tag::ACCESSED, REPORT);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl<'a> Traffic<'a> for Accesses<'a> {
    #[inline(always)]
    fn advance(&mut self) -> bool {
        let is_due = self.pattern.is_none() && self.pace.elapsed() > self.next_report;
        if is_due && self.stage == Stage::Posting {
            self.say(tag::ACCESSED, self.posted);
            self.next_report = self.pace.elapsed() + REPORT_INTERVAL;
            self.last_end = Instant::now();
        }
        while self.stage == Stage::Posting && self.posted - self.ended < self.depth {
            self.step();
        }
        self.stage != Stage::Done || self.controls > 0
    }

    #[inline(always)]
    fn completions(&mut self) -> &mut Completions<'a> {
        &mut self.completions
    }

    #[inline(always)]
    fn absorb(&mut self) -> Result<()> {
        let mut list = mem::take(&mut self.completions.list);
        for Completion { user, result, .. } in list.drain(..) {
            match user {
                ACCESS => self.end_access(result?.data)?,
                _ => self.end_control(user, result?.data.unwrap_or_default())?,
            }
        }
        self.completions.list = list;
        Ok(())
    }
}

impl Drop for Accesses<'_> {
    fn drop(&mut self) {
        if self.stage != Stage::Done || self.controls > 0 || self.ended < self.posted {
            self.buffers.leave_to(self.conn.station);
        }
        // Revoking the region of a run that failed would fail the peer before it has heard why.
        if let Some(slots) = self.slots.take().filter(|slots| !slots.is_released) {
            self.conn.station.adopt(Box::new(slots.region));
        }
    }
}
