//! The region that the peer's one-sided operations aim at: a row of slots of one message each.
//!
//! Under `--verify` the peer stops after each pass over them, for this end to check them or fill
//! them afresh.

use anyhow::{Result, ensure};
use verbline::{Permission, Region};

use super::pattern::Pattern;
use super::pieces::cuts;
use crate::connection::Connection;
use crate::plan::{Op, Plan, Side};

/// The bytes that `initiator`'s operations move, if they are checked.
pub fn pattern(plan: &Plan, size: usize, initiator: Side) -> Option<Pattern> {
    let sender = if plan.op == Op::Get { initiator.other() } else { initiator };
    // An atomic's value is checked with or without `--verify`.
    (plan.verify && plan.op != Op::Atomic).then(|| Pattern::new(plan.seed, size, sender))
}

pub struct Slots {
    pub region: Region,
    pub count: u64,
    /// The operations that the peer has reported.
    pub accessed: u64,
    /// Whether the peer has said that it is done with the region.
    pub is_released: bool,
    size: usize,
    pieces: usize,
    op: Op,
    pattern: Option<Pattern>,
    copy: Vec<u8>,
}

impl Slots {
    pub fn expose(conn: Connection, plan: &Plan, size: usize, count: usize) -> Result<Self> {
        let permission =
            if plan.op == Op::Get { Permission::ReadOnly } else { Permission::ReadWrite };
        let mut slots = Self {
            region: conn.endpoint().expose((count * size).max(1), permission)?,
            count: count as u64,
            accessed: 0,
            is_released: false,
            size,
            pieces: plan.pieces,
            op: plan.op,
            pattern: pattern(plan, size, conn.side.other()),
            copy: Vec::new(),
        };
        slots.advance_to(conn, 0)?;
        Ok(slots)
    }

    pub fn is_verified(&self) -> bool {
        self.pattern.is_some()
    }

    /// Takes the peer's count of operations. It checks the puts before `next`, or fills the slots
    /// for the gets from `next` on.
    pub fn advance_to(&mut self, conn: Connection, next: u64) -> Result<()> {
        let first = std::mem::replace(&mut self.accessed, next);
        let Some(pattern) = self.pattern else { return Ok(()) };
        ensure!(next.checked_sub(first).is_some_and(|new| new <= self.count), conn.confused());
        self.copy.resize(self.size, 0);
        for number in if self.op == Op::Put { first..next } else { next..next + self.count } {
            if self.op == Op::Get {
                pattern.fill(number, &mut self.copy);
            }
            // The pieces lie back to back in the slot.
            let mut offset = (number % self.count) as usize * self.size;
            for cut in cuts(self.size, self.pieces) {
                let piece = &mut self.copy[cut];
                match self.op {
                    Op::Put => self.region.read(offset, piece)?,
                    _ => self.region.write(offset, piece)?,
                }
                offset += piece.len();
            }
            if self.op == Op::Put {
                pattern.check(number, &self.copy)?;
            }
        }
        Ok(())
    }
}
