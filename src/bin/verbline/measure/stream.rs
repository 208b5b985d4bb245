//! Bandwidth: a stream of messages on each connection, one way or both.
//!
//! A completed send may still be in a queue on its way. So the clock stops only at the receiver's
//! receipt, which it sends once it holds every byte.

use std::time::Instant;

use anyhow::Result;

use super::flow::Flow;
use super::pace::Pace;
use super::turns::{self, Completions, Traffic};
use crate::plan::Plan;
use crate::terminal;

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
    turns::run(&mut streams)?;
    streams.into_iter().for_each(|stream| stream.flow.marks = stream.pace.marks);
    Ok(())
}

impl<'a> Traffic<'a> for Stream<'_, 'a> {
    #[inline(always)]
    fn completions(&mut self) -> &mut Completions<'a> {
        &mut self.flow.completions
    }

    #[inline(always)]
    fn absorb(&mut self) -> Result<()> {
        self.flow.absorb()
    }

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
