//! Bandwidth: a stream of messages, one way or both.
//!
//! A completed send may still be in a queue on its way. So the clock stops only at the receiver's
//! receipt, which it sends once it holds every byte.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbline::Request;

use super::buffers::Buffer;
use super::queues::{Inbox, Outbox};
use crate::link::{Link, tag};
use crate::plan::{Limit, Plan, Side};

/// Runs this end's part, and returns the time until both directions were delivered.
pub fn run<B: Buffer>(
    link: Link,
    plan: &Plan,
    outbox: &mut Outbox<B>,
    inbox: &mut Inbox<B>,
) -> Result<Duration> {
    let receipt = plan.sends(link.side).then(|| link.expect_signal(tag::RECEIPT));
    let start = start_clock(link, plan)?;
    let mut stream =
        Stream { link, limit: plan.limit, start, outbox, inbox, signals: Vec::with_capacity(2) };
    stream.run(plan.sends(link.side), plan.receives(link.side))?;

    let Stream { outbox, signals, .. } = stream;
    outbox.drain()?;
    if let Some(receipt) = receipt {
        let confirmed = link.complete(receipt)?.data;
        ensure!(confirmed == Some(outbox.sent()), link.confused());
    }
    let elapsed = start.elapsed();
    signals.into_iter().try_for_each(|signal| link.complete(signal).map(drop))?;
    Ok(elapsed)
}

/// No byte may move before the client's clock runs, or it would be counted and not timed.
fn start_clock(link: Link, plan: &Plan) -> Result<Instant> {
    if plan.bidirectional && link.side == Side::Server {
        link.complete(link.expect_signal(tag::START))?;
    }
    let start = Instant::now();
    if plan.bidirectional && link.side == Side::Client {
        link.complete(link.signal(tag::START, 0))?;
    }
    Ok(start)
}

struct Stream<'a, 'o, 'i, B: Buffer> {
    link: Link<'a>,
    limit: Limit,
    start: Instant,
    outbox: &'a mut Outbox<'o, B>,
    inbox: &'a mut Inbox<'i, B>,
    /// The end mark and the receipt. Waiting for one at once would stall the other direction.
    signals: Vec<Request<&'static [u8]>>,
}

impl<B: Buffer> Stream<'_, '_, '_, B> {
    /// Returns once every send is posted and every message of the peer's has arrived.
    fn run(&mut self, mut sending: bool, mut receiving: bool) -> Result<()> {
        loop {
            sending = sending && self.send_more()?;
            receiving = receiving && self.receive_more()?;
            match (sending, receiving) {
                (true, true) => self.await_either()?,
                (true, false) => self.outbox.await_oldest()?,
                (false, true) => self.inbox.await_arrival()?,
                (false, false) => return Ok(()),
            }
        }
    }

    /// Refills the send window, and says whether more will follow.
    fn send_more(&mut self) -> Result<bool> {
        self.outbox.reap()?;
        let sent = self.outbox.sent();
        let remaining = self.limit.remaining(sent, self.start.elapsed());
        self.outbox.post(remaining);
        let more = self.outbox.sent() - sent < remaining;
        if !more {
            self.signals.push(self.outbox.end());
        }
        Ok(more)
    }

    /// Handles what has arrived, and says whether more will follow.
    fn receive_more(&mut self) -> Result<bool> {
        while self.inbox.has_arrival() {
            let Some(message) = self.inbox.take()? else {
                self.signals.push(self.link.signal(tag::RECEIPT, self.inbox.received()));
                return Ok(false);
            };
            self.inbox.recycle(message)?;
        }
        Ok(true)
    }

    /// Polls, because `wait_any` takes requests of one buffer type and these have two.
    fn await_either(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            let busy = self.link.endpoint.progress();
            if self.outbox.reap()? || self.inbox.has_arrival() {
                return Ok(());
            }
            ensure!(start.elapsed() < self.link.patience, self.link.silent());
            if !busy {
                // SoftRoCE's kernel worker, or the peer, may need this core.
                thread::yield_now();
            }
        }
    }
}
