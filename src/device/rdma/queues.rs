//! Completion queues that cannot overflow.
//!
//! Overflow would end every connection on the queue, and a failed queue pair flushes even its
//! unsignalled work. So each link reserves an entry for every slot that it can fill.
//!
//! A queue is never resized: bnxt_re does that by polling it, for up to two seconds, and frees the
//! ring in use if the command fails. When one is full another is added, of twice the size.

use nix::errno::Errno;

use crate::device::adapter::{CqId, Driver, NicId};

const FIRST_SIZE: u32 = 2047;

struct Queue {
    id: CqId,
    size: u32,
    reserved: u32,
    /// Reserved by closed links, whose completions may still be queued.
    draining: u32,
}

pub(super) struct CompletionQueues {
    nic: NicId,
    max_size: u32,
    /// The entries of each queue that are left for its links' credit limits to grow into.
    headroom: u32,
    queues: Vec<Queue>,
}

impl CompletionQueues {
    pub fn new(nic: NicId, max_size: u32, spare_credits: usize) -> Self {
        let headroom = (max_size / 8).min(spare_credits.min(1 << 16) as u32);
        Self { nic, max_size, headroom, queues: Vec::new() }
    }

    /// Finds or makes a queue with `entries` free and reserves them.
    pub fn place(&mut self, adapter: &mut Driver, entries: u32) -> Result<(usize, CqId), Errno> {
        let needed = entries + self.headroom;
        if let Some(index) = self.queues.iter().position(|it| it.reserved + needed <= it.size) {
            self.queues[index].reserved += entries;
            return Ok((index, self.queues[index].id));
        }
        if entries > self.max_size {
            return Err(Errno::EINVAL);
        }
        let size = self.queues.last().map_or(FIRST_SIZE, |last| last.size.saturating_mul(2) | 1);
        let size = size.max((2 * needed).next_power_of_two() - 1).min(self.max_size);
        let id = adapter.create_cq(self.nic, size)?;
        self.queues.push(Queue { id, size, reserved: entries, draining: 0 });
        Ok((self.queues.len() - 1, id))
    }

    pub fn reserve(&mut self, index: usize, entries: u32) -> bool {
        let queue = &mut self.queues[index];
        let fits = queue.reserved + entries <= queue.size;
        if fits {
            queue.reserved += entries;
        }
        fits
    }

    /// Frees entries that no work can fill any more.
    pub fn release(&mut self, index: usize, entries: u32) {
        self.queues[index].reserved -= entries;
    }

    /// Frees a closed link's entries once the queue has been seen empty.
    pub fn release_when_drained(&mut self, index: usize, entries: u32) {
        self.queues[index].draining += entries;
    }

    pub fn is_draining(&self) -> bool {
        self.queues.iter().any(|queue| queue.draining > 0)
    }

    pub fn on_drained(&mut self) {
        self.queues
            .iter_mut()
            .for_each(|queue| queue.reserved -= std::mem::take(&mut queue.draining));
    }

    pub fn destroy(self, adapter: &mut Driver) {
        self.queues.iter().for_each(|queue| adapter.destroy_cq(queue.id));
    }
}
