//! The sends in flight and the receives posted, each a ring of reused buffers.
//!
//! Each call on a request takes the endpoint's lock, so a small message gets two at each end: one
//! that starts it and one that collects it.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use verbline::{Envelope, Filter, Request};

use super::buffers::Buffer;
use super::pattern::Pattern;
use crate::link::{Link, tag};
use crate::plan::{Plan, Protocol};

/// How many requests one test may speak for. Eager messages that fit a frame end in order. Larger
/// ones need not, and collecting one that has not ended would be a wait with no deadline.
fn reach(plan: &Plan, size: usize) -> usize {
    if size <= 1024 && plan.protocol != Protocol::ZeroCopy { 64 } else { 1 }
}

/// How many of the oldest requests a few tests show to have ended. It is 0 only if none has.
#[inline]
fn ended<B: Send>(requests: &VecDeque<Request<B>>, reach: usize) -> usize {
    let mut count = reach.min(requests.len());
    while count > 0 && !requests[count - 1].is_done() {
        count = if count == 1 { 0 } else { count.div_ceil(4) };
    }
    count
}

pub struct Outbox<'a, B: Buffer> {
    link: Link<'a>,
    envelope: Envelope,
    pattern: Option<Pattern>,
    reach: usize,
    spare: Vec<B::Shared>,
    in_flight: VecDeque<Request<B::Shared>>,
    sent: u64,
}

impl<'a, B: Buffer> Outbox<'a, B> {
    /// With fewer buffers than `depth`, sends share them.
    pub fn new(link: Link<'a>, plan: &Plan, size: usize, buffers: Vec<B>, depth: usize) -> Self {
        let buffers: Vec<_> = buffers.into_iter().map(B::share).collect();
        Self {
            link,
            envelope: Envelope::new(tag::PAYLOAD).protocol(plan.protocol.into()),
            pattern: plan.verify.then(|| Pattern::new(plan.seed, size, link.side)),
            reach: reach(plan, size),
            spare: buffers.iter().cycle().take(depth).cloned().collect(),
            in_flight: VecDeque::with_capacity(depth),
            sent: 0,
        }
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn has_room(&self) -> bool {
        !self.spare.is_empty()
    }

    /// Posts one send, for which there must be room. It does not poll, so sends in a row can share
    /// frames. The `last` tells the receiver how many there were.
    #[inline]
    pub fn post(&mut self, last: bool) {
        let mut buffer = self.spare.pop().expect("there is room for a send");
        if let Some(pattern) = self.pattern {
            pattern.fill(
                self.sent,
                B::unshared(&mut buffer).expect("each verified send has its own buffer"),
            );
        }
        self.sent += 1;
        let envelope = if last { self.envelope.data(self.sent) } else { self.envelope };
        self.in_flight.push_back(self.link.endpoint.isend(self.link.peer, envelope, buffer));
    }

    /// Takes back the buffers of the oldest sends that have ended.
    pub fn reap(&mut self) -> Result<()> {
        while let count @ 1.. = ended(&self.in_flight, self.reach) {
            (0..count).try_for_each(|_| self.collect_oldest())?;
        }
        Ok(())
    }

    /// Waits for the oldest send, and takes back its buffer.
    #[inline]
    pub fn finish_oldest(&mut self) -> Result<()> {
        self.link.await_done(&self.in_flight[0])?;
        self.collect_oldest()
    }

    #[inline]
    fn collect_oldest(&mut self) -> Result<()> {
        let (result, buffer) = self.in_flight.pop_front().expect("a send is in flight").wait();
        result?;
        self.spare.push(buffer);
        Ok(())
    }

    pub fn drain(&mut self) -> Result<()> {
        (0..self.in_flight.len()).try_for_each(|_| self.finish_oldest())
    }
}

/// Dropping it cancels the receives that the end of the stream left unmatched.
pub struct Inbox<'a, B: Buffer> {
    link: Link<'a>,
    filter: Filter,
    size: usize,
    pattern: Option<Pattern>,
    reach: usize,
    posted: VecDeque<Request<B>>,
    /// The last message's buffer.
    idle: Option<B>,
    received: u64,
}

impl<'a, B: Buffer> Inbox<'a, B> {
    pub fn new(link: Link<'a>, plan: &Plan, size: usize, buffers: Vec<B>) -> Self {
        let filter = link.filter(tag::PAYLOAD);
        Self {
            link,
            filter,
            size,
            pattern: plan.verify.then(|| Pattern::new(plan.seed, size, link.side.other())),
            reach: reach(plan, size),
            posted: buffers.into_iter().map(|buffer| link.endpoint.irecv(filter, buffer)).collect(),
            idle: None,
            received: 0,
        }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// How many messages are known to be there for [`Inbox::take`]. This does not poll.
    pub fn arrivals(&self) -> usize {
        ended(&self.posted, self.reach)
    }

    #[inline]
    pub fn await_arrival(&self) -> Result<()> {
        self.link.await_done(&self.posted[0])
    }

    /// Checks and counts a message that has arrived, and says whether more follow. If so, its
    /// buffer is posted again.
    #[inline]
    pub fn take(&mut self) -> Result<bool> {
        let (result, buffer) = self.posted.pop_front().expect("a message has arrived").wait();
        let status = result?;
        ensure!(
            status.len == self.size,
            "message {} from the {} has {} bytes, not {}: report this as a bug",
            self.received,
            self.link.side.other(),
            status.len,
            self.size
        );
        if let Some(pattern) = self.pattern {
            pattern.check(self.received, &buffer)?;
        }
        self.received += 1;
        let Some(sent) = status.data else {
            self.posted.push_back(self.link.endpoint.irecv(self.filter, buffer));
            return Ok(true);
        };
        ensure!(
            sent == self.received,
            "the {} sent {sent} messages and {} arrived: report this as a bug",
            self.link.side.other(),
            self.received
        );
        // Freeing a large buffer takes time, and the clock is still running.
        self.idle = Some(buffer);
        Ok(false)
    }
}
