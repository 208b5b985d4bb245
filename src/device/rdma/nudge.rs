//! Having soft iWARP read a connector's first frame.
//!
//! Its listener sends the MPA reply before it hands the socket to the queue pair. What arrives in
//! between lies unread until more does, and the connector may have nothing more to say. So empty
//! writes follow that frame.

use std::time::Duration;

use super::Rdma;
use super::link::Held;
use crate::device::adapter::Verb;
use crate::device::{Lane, LinkId};

/// The gap lasts for as long as the listener's thread has no processor.
const AFTER_MILLIS: [u64; 4] = [50, 250, 1000, 4000];

impl Rdma {
    /// The link has just been accepted.
    pub(super) fn plan_nudges(&mut self, id: LinkId) {
        if self.is_soft_iwarp(self.links[id].nic) {
            let now = self.adapter.now();
            self.nudges.extend(AFTER_MILLIS.map(|after| (now + Duration::from_millis(after), id)));
        }
    }

    pub(super) fn send_due_nudges(&mut self) {
        let now = self.adapter.now();
        let due: Vec<_> = self.nudges.extract_if(.., |&mut (time, _)| time <= now).collect();
        for (_, id) in due {
            let link = &mut self.links[id];
            if link.admits(Lane::Control, 1) {
                link.stage(Verb::Probe { read: false }, Held::Nothing);
                self.post_uncounted(id);
            }
        }
    }
}
