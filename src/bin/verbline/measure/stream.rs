//! Bandwidth: a stream of messages, one way or both.
//!
//! A completed send may still be in a queue on its way. So the clock stops only at the receiver's
//! receipt, which it sends once it holds every byte.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbline::Request;

use super::buffers::Buffer;
use super::pace::Pace;
use super::queues::{Inbox, Outbox};
use crate::link::{Link, tag};
use crate::plan::{Plan, Side};

/// Runs this end's part, and returns the time until both directions were delivered.
pub fn run<B: Buffer>(
    link: Link,
    plan: &Plan,
    size: usize,
    outbox: &mut Outbox<B>,
    inbox: &mut Inbox<B>,
) -> Result<Duration> {
    let receipt = plan.sends(link.side).then(|| link.expect_signal(tag::RECEIPT));
    let start = start_clock(link, plan)?;
    let pace = Pace::new(plan.limit, size, start);
    let mut stream = Stream { link, pace, outbox, inbox, our_receipt: None };
    stream.run(plan.sends(link.side), plan.receives(link.side))?;

    let Stream { outbox, our_receipt, .. } = stream;
    outbox.drain()?;
    if let Some(receipt) = receipt {
        let confirmed = link.complete(receipt)?.data;
        ensure!(confirmed == Some(outbox.sent()), link.confused());
    }
    let elapsed = start.elapsed();
    our_receipt.map(|receipt| link.complete(receipt)).transpose()?;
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
    pace: Pace,
    outbox: &'a mut Outbox<'o, B>,
    inbox: &'a mut Inbox<'i, B>,
    /// Waiting for it at once would stall the other direction.
    our_receipt: Option<Request<&'static [u8]>>,
}

impl<B: Buffer> Stream<'_, '_, '_, B> {
    /// Returns once every send is posted and every message of the peer's has arrived.
    fn run(&mut self, mut sending: bool, mut receiving: bool) -> Result<()> {
        loop {
            sending = sending && self.send_more()?;
            receiving = receiving && self.receive_more()?;
            match (sending, receiving) {
                (true, true) => self.await_either()?,
                (true, false) => self.outbox.finish_oldest()?,
                (false, true) => self.inbox.await_arrival()?,
                (false, false) => return Ok(()),
            }
        }
    }

    /// Refills the send window, and says whether more will follow.
    fn send_more(&mut self) -> Result<bool> {
        self.outbox.reap()?;
        while self.outbox.has_room() {
            let more = self.pace.allows_more(self.outbox.sent() + 1);
            self.outbox.post(!more);
            if !more {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Handles what has arrived, and says whether more will follow.
    fn receive_more(&mut self) -> Result<bool> {
        while let count @ 1.. = self.inbox.arrivals() {
            for _ in 0..count {
                if !self.inbox.take()? {
                    self.our_receipt = Some(self.link.signal(tag::RECEIPT, self.inbox.received()));
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Polls, because `wait_any` takes requests of one buffer type and these have two.
    fn await_either(&mut self) -> Result<()> {
        let mut idle_since = None;
        loop {
            let busy = self.link.endpoint.progress();
            self.outbox.reap()?;
            if self.outbox.has_room() || self.inbox.arrivals() > 0 {
                return Ok(());
            }
            if !busy {
                let silence = idle_since.get_or_insert_with(Instant::now).elapsed();
                ensure!(silence < self.link.patience, self.link.silent());
                // SoftRoCE's kernel worker, or the peer, may need this core.
                thread::yield_now();
            }
        }
    }
}
