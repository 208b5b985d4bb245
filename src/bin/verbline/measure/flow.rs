//! One connection's messages at one size: the sends in flight and the receives posted.
//!
//! This is on the library's raw layer, where a message costs one call to post it and a share of one
//! poll.

use std::{mem, slice};

use anyhow::{Result, ensure};
use verbline::raw::{Completion, INJECT_LIMIT, IoVec};
use verbline::{Endpoint, Envelope, Filter, Status};

use super::buffers::{Buffer, Depths};
use super::noise::Marks;
use super::pattern::Pattern;
use super::pieces::Buffers;
use super::turns::Completions;
use crate::connection::{CUT_SHORT, Connection, tag};
use crate::plan::{Plan, Protocol};

/// An operation's user data is its buffer's index, and for a send this bit too.
const SEND: u64 = 1 << 32;
const OUR_RECEIPT: u64 = 1 << 33;
const THEIR_RECEIPT: u64 = 1 << 34;

/// What `--verify` adds.
struct Checks {
    ours: Pattern,
    theirs: Pattern,
    /// The send buffers that are not in flight.
    spare: Vec<usize>,
    /// The number of the message that each receive will get. Receives may end out of order.
    numbers: Vec<u64>,
}

pub struct Flow<'a> {
    pub conn: Connection<'a>,
    endpoint: &'a Endpoint,
    envelope: Envelope,
    filter: Filter,
    sources: Buffers,
    sinks: Buffers,
    checks: Option<Checks>,
    /// Whether a message may be sent with no completion.
    injects: bool,
    pub completions: Completions<'a>,
    depth: usize,
    /// How many more sends may be in flight.
    pub room: usize,
    pub sent: u64,
    pub received: u64,
    pub marks: Marks,
    /// The data word of the peer's last message, once that has come.
    last: Option<u64>,
    /// Receipts, in either direction, that are posted and have not ended.
    receipts: u8,
    /// Whether the library is done with the buffers.
    settled: bool,
}

impl<'a> Flow<'a> {
    /// Fills the buffers and posts the receives.
    pub fn new<B: Buffer>(
        conn: Connection<'a>,
        plan: &Plan,
        size: usize,
        depths: &Depths,
    ) -> Result<Self> {
        // Their completions would be taken for ours.
        ensure!(!conn.station.has_orphans(), conn.confused());
        let endpoint = conn.endpoint();
        let is_eager = match plan.protocol {
            Protocol::Auto => endpoint.route(conn.peer).is_some_and(|it| size <= it.eager_limit),
            forced => forced == Protocol::Eager,
        };
        let mut flow = Self {
            conn,
            endpoint,
            envelope: Envelope::new(tag::PAYLOAD).protocol(plan.protocol.into()),
            filter: conn.filter(tag::PAYLOAD),
            sources: Buffers::new::<B>(endpoint, depths.send_buffers, size, plan.pieces)?,
            sinks: Buffers::new::<B>(endpoint, depths.receives, size, plan.pieces)?,
            checks: plan.verify.then(|| Checks {
                ours: Pattern::new(plan.seed, size, conn.side),
                theirs: Pattern::new(plan.seed, size, conn.side.other()),
                spare: (0..depths.send_buffers).collect(),
                numbers: (0..depths.receives as u64).collect(),
            }),
            injects: is_eager && size <= INJECT_LIMIT && plan.pieces == 1 && !plan.verify,
            completions: Completions::new(conn, depths.sends + depths.receives + 2),
            depth: depths.sends,
            room: depths.sends,
            sent: 0,
            received: 0,
            marks: Marks::new(),
            last: None,
            receipts: 0,
            settled: false,
        };
        (0..depths.receives).for_each(|index| flow.post_receive(index));
        Ok(flow)
    }

    fn post_receive(&mut self, index: usize) {
        // SAFETY: the buffer is left alone until this completes, and `drop` keeps it until then.
        unsafe { self.endpoint.post_recv(self.filter, self.sinks.pieces(index), index as u64) };
    }

    /// Posts sends, for which there must be room. It does not poll, so they can share frames.
    #[inline(always)]
    pub fn post(&mut self, count: usize) {
        let (None, &[piece]) = (&self.checks, self.sources.pieces(0)) else {
            return (0..count).for_each(|_| self.post_with(self.envelope));
        };
        let (endpoint, peer, envelope) = (self.endpoint, self.conn.peer, self.envelope);
        for _ in 0..count {
            // SAFETY: without checks nothing writes to this buffer, and `drop` keeps it while it is read.
            unsafe { endpoint.post_send(peer, envelope, &[piece], SEND) };
        }
        self.room -= count;
        self.sent += count as u64;
    }

    /// Posts the last send, which tells the receiver how many there were.
    pub fn post_last(&mut self, cut_short: bool) {
        let word = (self.sent + 1) | if cut_short { CUT_SHORT } else { 0 };
        self.post_with(self.envelope.data(word));
    }

    #[inline(never)]
    fn post_with(&mut self, envelope: Envelope) {
        let mut index = 0;
        if let Some(checks) = &mut self.checks {
            index = checks.spare.pop().expect("each verified send has its own buffer");
            // SAFETY: a spare buffer is in no send.
            checks.ours.fill(self.sent, unsafe { self.sources.bytes(index) });
        }
        let pieces = self.sources.pieces(index);
        // SAFETY: the buffer is not spare until this completes, and `drop` keeps it until then.
        unsafe { self.endpoint.post_send(self.conn.peer, envelope, pieces, SEND | index as u64) };
        self.room -= 1;
        self.sent += 1;
    }

    /// Sends one message that no other will follow soon, by the quickest call that takes it.
    #[inline(always)]
    pub fn send_alone(&mut self) -> Result<()> {
        if self.injects {
            // SAFETY: without checks nothing writes to this buffer.
            let bytes = unsafe { slice::from_raw_parts(self.sources.starts[0], self.sources.size) };
            if self.endpoint.inject(self.conn.peer, self.envelope, bytes)? {
                self.sent += 1;
                return Ok(());
            }
        }
        self.post_with(self.envelope);
        Ok(())
    }

    /// Posts the receive for the peer's receipt, which says that it holds all that we sent.
    pub fn expect_receipt(&mut self) {
        self.receipts += 1;
        // SAFETY: it names no memory.
        unsafe { self.endpoint.post_recv(self.conn.filter(tag::RECEIPT), &[], THEIR_RECEIPT) };
    }

    pub fn send_receipt(&mut self) {
        self.receipts += 1;
        let envelope = Envelope::new(tag::RECEIPT).data(self.received);
        // SAFETY: it names no memory.
        unsafe { self.endpoint.post_send(self.conn.peer, envelope, &[], OUR_RECEIPT) };
    }

    /// Whether every message of the peer's has arrived.
    #[inline(always)]
    pub fn has_all(&self) -> bool {
        self.last.is_some_and(|word| word & !CUT_SHORT == self.received)
    }

    pub fn peer_cut_short(&self) -> bool {
        self.last.is_some_and(|word| word & CUT_SHORT != 0)
    }

    /// Whether every send and receipt has ended.
    pub fn is_quiet(&self) -> bool {
        self.room == self.depth && self.receipts == 0
    }

    /// Waits until the peer's message number `count` is here and a send may be posted. Where it can,
    /// it leaves that message to a later [`Flow::absorb`], so that an answer need not wait for it.
    #[inline(always)]
    pub fn await_turn(&mut self, count: u64) -> Result<()> {
        while self.received < count || self.room == 0 {
            self.completions.wait()?;
            if let [Completion { user: ..SEND, result: Ok(_), .. }] = self.completions.list[..]
                && self.room > 0
            {
                break;
            }
            self.absorb()?;
        }
        Ok(())
    }

    /// Handles what has ended: checks and counts each message, and posts its buffer again.
    #[inline(always)]
    pub fn absorb(&mut self) -> Result<()> {
        let (endpoint, filter, size) = (self.endpoint, self.filter, self.sinks.size);
        let is_plain = self.checks.is_none() && self.sinks.per_buffer == 1;
        let mut completions = mem::take(&mut self.completions.list);
        for completion in &completions {
            match (completion.user, &completion.result) {
                (SEND, Ok(_)) if is_plain => self.room += 1,
                (index @ ..SEND, Ok(Status { len, data: None, .. }))
                    if is_plain && *len == size =>
                {
                    self.received += 1;
                    let piece = IoVec { base: self.sinks.starts[index as usize], len: size };
                    // SAFETY: as in `post_receive`.
                    unsafe { endpoint.post_recv(filter, &[piece], index) };
                }
                _ => self.absorb_any(completion)?,
            }
        }
        completions.clear();
        self.completions.list = completions;
        Ok(())
    }

    #[inline(never)]
    fn absorb_any(&mut self, completion: &Completion) -> Result<()> {
        match (completion.user, completion.result.clone()?) {
            (index @ ..SEND, status) => {
                self.inspect(index as usize, &status)?;
                self.received += 1;
                self.post_receive(index as usize);
            }
            (OUR_RECEIPT, _) => self.receipts -= 1,
            (THEIR_RECEIPT, status) => {
                ensure!(status.data == Some(self.sent), self.conn.confused());
                self.receipts -= 1;
            }
            (user, _) => {
                self.room += 1;
                if let Some(checks) = &mut self.checks {
                    checks.spare.push((user - SEND) as usize);
                }
            }
        }
        Ok(())
    }

    fn inspect(&mut self, index: usize, status: &Status) -> Result<()> {
        let (sender, size) = (self.conn.side.other(), self.sinks.size);
        ensure!(
            status.len == size,
            "message {} from the {sender} has {} bytes, not {size}: report this as a bug",
            self.received,
            status.len
        );
        if let Some(checks) = &mut self.checks {
            let next = self.received + checks.numbers.len() as u64;
            let number = mem::replace(&mut checks.numbers[index], next);
            // SAFETY: its receive has ended, and has not been posted again.
            checks.theirs.check(number, unsafe { self.sinks.bytes(index) })?;
        }
        if let Some(word) = status.data {
            // Small messages end in order. Of large ones, only those with a receive can be behind.
            let (sent, arrived) = (word & !CUT_SHORT, self.received + 1);
            ensure!(
                (arrived..arrived + self.sinks.starts.len() as u64).contains(&sent),
                "the {sender} sent {sent} messages and {arrived} arrived: report this as a bug"
            );
            self.last = Some(word);
        }
        Ok(())
    }

    /// Waits for the last sends, and takes back the receives that no message needed.
    pub fn finish(mut self) -> Result<()> {
        while !self.is_quiet() {
            self.completions.wait()?;
            self.absorb()?;
        }
        let receives = self.sinks.starts.len();
        let cancelled = (0..receives as u64).all(|index| self.endpoint.cancel(index));
        self.completions.poll();
        ensure!(cancelled && self.completions.list.len() == receives, self.conn.confused());
        self.settled = true;
        Ok(())
    }
}

impl Drop for Flow<'_> {
    fn drop(&mut self) {
        if !self.settled {
            self.sources.leave_to(self.conn.station);
            self.sinks.leave_to(self.conn.station);
        }
    }
}
