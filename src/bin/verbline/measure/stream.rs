//! Bandwidth: a stream of messages on each connection, one way or both.
//!
//! A completed send may still be in a queue on its way. So the clock stops only at the receiver's
//! receipt, which it sends once it holds every byte.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::flow::Flow;
use super::pace::Pace;
use crate::plan::Plan;
use crate::terminal;

/// A thread with several connections cannot sleep on them all, so it naps once they are all idle.
const NAP: Duration = Duration::from_millis(1);
const NAP_AFTER: Duration = Duration::from_millis(20);

struct Stream<'f, 'a> {
    flow: &'f mut Flow<'a>,
    pace: Pace,
    sending: bool,
    receiving: bool,
}

/// Runs one thread's connections until both directions of each are delivered.
pub fn run(flows: &mut [Flow], plan: &Plan, size: usize, start: Instant) -> Result<()> {
    let side = flows[0].conn.side;
    let (sending, receiving) = (plan.sends(side), plan.receives(side));
    let mut streams = Vec::new();
    for flow in flows {
        if sending {
            flow.expect_receipt();
        }
        streams.push(Stream { flow, pace: Pace::new(plan.limit, size, start), sending, receiving });
    }
    if let [stream] = &mut streams[..] {
        while stream.advance() {
            stream.flow.wait()?;
            stream.flow.absorb()?;
        }
    } else {
        take_turns(&mut streams)?;
    }
    streams.into_iter().for_each(|stream| stream.flow.marks = stream.pace.marks);
    Ok(())
}

fn take_turns(streams: &mut [Stream]) -> Result<()> {
    let conn = streams[0].flow.conn;
    let (mut idle_since, mut round) = (None, 0_u32);
    loop {
        let (mut unfinished, mut busy) = (false, false);
        for stream in &mut *streams {
            unfinished |= stream.advance();
            if stream.flow.poll() {
                stream.flow.absorb()?;
                busy = true;
            }
        }
        if !unfinished {
            return Ok(());
        }
        idle_since = idle_since.filter(|_| !busy);
        round = round.wrapping_add(1);
        if !round.is_multiple_of(16) {
            continue;
        }
        conn.watch.check()?;
        if !busy {
            let silence = idle_since.get_or_insert_with(Instant::now).elapsed();
            ensure!(silence < conn.patience, conn.silent());
            // A large message is on its way long before it ends, and needs these polls.
            let moving = streams.iter().filter(|it| it.flow.conn.endpoint().progress()).count() > 0;
            if silence > NAP_AFTER && !moving {
                thread::sleep(NAP);
            } else {
                // SoftRoCE's kernel worker, or the peer, may need this core.
                thread::yield_now();
            }
        }
    }
}

impl Stream<'_, '_> {
    /// Posts all that it can, and says whether anything is left to wait for.
    #[inline(always)]
    fn advance(&mut self) -> bool {
        let flow = &mut *self.flow;
        while self.sending && flow.room > 0 {
            // One message is always kept back, to be the last.
            match self.pace.allowance(flow.sent + 1) {
                count @ 1.. if !flow.peer_cut_short() => flow.post(flow.room.min(count as usize)),
                _ => {
                    flow.post_last(terminal::is_interrupted());
                    self.sending = false;
                }
            }
        }
        if self.receiving && flow.has_all() {
            flow.send_receipt();
            self.receiving = false;
        }
        self.sending || self.receiving || !flow.is_quiet()
    }
}
