//! A queue pair that is its own peer, for rare work whose result is needed at once.

use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::device::LinkId;
use crate::device::adapter::{CqId, Driver, NicId, QueueSizes, Verb, Work};

/// The work takes microseconds, and the endpoint is locked meanwhile. So a wait yields for this
/// long, and then naps, which leaves the processor to a software adapter.
const YIELDING: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_micros(100);
/// The end comes by count and not by the clock, since this process may be the one that was stopped.
const NAPS: u32 = 3000;

pub(super) struct Loopback {
    link: LinkId,
    cq: CqId,
}

impl Loopback {
    pub fn new(adapter: &mut Driver, nic: NicId) -> Result<Self, Errno> {
        let cq = adapter.create_cq(nic, 8)?;
        let link = adapter.loopback(nic, cq, QueueSizes { sends: 4, receives: 1, inline: 0 });
        Ok(Self { link: link.inspect_err(|_| adapter.destroy_cq(cq))?, cq })
    }

    /// Posts `verb` and waits for it. After an error the link is halted, and fit only to destroy.
    ///
    /// # Safety
    /// As for [`Adapter::post`].
    pub unsafe fn run(&self, adapter: &mut Driver, verb: Verb) -> Result<(), Errno> {
        let work = [Work { id: 0, signalled: true, verb }];
        // SAFETY: the caller's promise is the same one.
        let outcome = unsafe { adapter.post(self.link, &work) }.and_then(|()| self.wait(adapter));
        outcome.inspect_err(|_| adapter.halt(self.link))
    }

    fn wait(&self, adapter: &mut Driver) -> Result<(), Errno> {
        let (started, mut naps, mut completions) = (Instant::now(), 0, Vec::new());
        loop {
            adapter.poll(self.cq, &mut completions);
            match completions.first() {
                Some(completion) => return completion.outcome.map(drop).map_err(|_| Errno::EIO),
                None if naps == NAPS => return Err(Errno::ETIMEDOUT),
                None if started.elapsed() < YIELDING => std::thread::yield_now(),
                None => {
                    std::thread::sleep(NAP);
                    naps += 1;
                }
            }
        }
    }

    pub fn destroy(self, adapter: &mut Driver) {
        adapter.destroy_link(self.link);
        adapter.destroy_cq(self.cq);
    }
}
