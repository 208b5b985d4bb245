//! The sends in flight and the receives posted, each a ring of reused buffers.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use verbline::{Envelope, Filter, Request};

use super::buffers::Buffer;
use super::pattern::Pattern;
use crate::link::{Link, tag};
use crate::plan::Plan;

pub struct Outbox<'a, B: Buffer> {
    link: Link<'a>,
    envelope: Envelope,
    pattern: Option<Pattern>,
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
            spare: buffers.iter().cycle().take(depth).cloned().collect(),
            in_flight: VecDeque::with_capacity(depth),
            sent: 0,
        }
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Posts up to `most` sends with no progress call between them, so that they can share frames.
    pub fn post(&mut self, most: u64) {
        for _ in 0..most {
            let Some(mut buffer) = self.spare.pop() else { break };
            if let Some(pattern) = self.pattern {
                pattern.fill(
                    self.sent,
                    B::unshared(&mut buffer).expect("each verified send has its own buffer"),
                );
            }
            self.in_flight.push_back(self.link.endpoint.isend(
                self.link.peer,
                self.envelope,
                buffer,
            ));
            self.sent += 1;
        }
    }

    /// Takes back the buffers of the oldest sends that are done, and says whether there were any.
    pub fn reap(&mut self) -> Result<bool> {
        let before = self.spare.len();
        while self.in_flight.front().is_some_and(Request::is_done) {
            let (result, buffer) = self.in_flight.pop_front().expect("it has a front").wait();
            result?;
            self.spare.push(buffer);
        }
        Ok(self.spare.len() > before)
    }

    pub fn await_oldest(&self) -> Result<()> {
        self.in_flight.front().map_or(Ok(()), |oldest| self.link.await_done(oldest))
    }

    pub fn drain(&mut self) -> Result<()> {
        while !self.in_flight.is_empty() {
            if !self.reap()? {
                self.await_oldest()?;
            }
        }
        Ok(())
    }

    /// Tells the receiver, behind the last message, that no more follow.
    pub fn end(&self) -> Request<&'static [u8]> {
        self.link.signal(tag::PAYLOAD, self.sent)
    }
}

/// Dropping it cancels the receives that the end of the stream left unmatched.
pub struct Inbox<'a, B: Buffer> {
    link: Link<'a>,
    filter: Filter,
    size: usize,
    pattern: Option<Pattern>,
    posted: VecDeque<Request<B>>,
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
            posted: buffers.into_iter().map(|buffer| link.endpoint.irecv(filter, buffer)).collect(),
            received: 0,
        }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn has_arrival(&self) -> bool {
        self.posted.front().is_some_and(Request::is_done)
    }

    pub fn await_arrival(&self) -> Result<()> {
        self.posted.front().map_or(Ok(()), |oldest| self.link.await_done(oldest))
    }

    /// The message that has arrived, for [`Inbox::recycle`], or `None` at the end of the stream.
    pub fn take(&mut self) -> Result<Option<B>> {
        let (result, buffer) = self.posted.pop_front().expect("a message has arrived").wait();
        let status = result?;
        let (sender, received) = (self.link.side.other(), self.received);
        if let Some(sent) = status.data {
            ensure!(
                sent == received,
                "the {sender} sent {sent} messages and {received} arrived: report this as a bug"
            );
            return Ok(None);
        }
        ensure!(
            status.len == self.size,
            "message {received} from the {sender} has {} bytes, not {}: report this as a bug",
            status.len,
            self.size
        );
        Ok(Some(buffer))
    }

    /// Checks and counts the message just taken, and posts its buffer again.
    pub fn recycle(&mut self, buffer: B) -> Result<()> {
        if let Some(pattern) = self.pattern {
            pattern.check(self.received, &buffer)?;
        }
        self.received += 1;
        self.posted.push_back(self.link.endpoint.irecv(self.filter, buffer));
        Ok(())
    }
}
