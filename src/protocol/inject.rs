//! A small send that goes straight into a frame, with no operation to stand for it.

use std::time::Duration;

use super::Core;
use super::missed::Unseen;
use super::sends::Small;
use super::wire::{Header, Record};
use crate::address::Peer;
use crate::device::{Device, Lane, LinkId};
use crate::error::{Error, Result};
use crate::message::Label;
use crate::time::Time;

/// Messages that may wait for one peer's receives before injections are held back.
const FLOOD: usize = 1 << 16;
/// A peer that makes no room for this long may be waiting for a later message.
const PAUSE: Duration = Duration::from_millis(100);

/// Keeps a flood of injections to its receiver's pace, so that their copies do not fill the memory.
#[derive(Default)]
pub(super) struct Throttle {
    raised_limit: usize,
    held_since: Option<Time>,
}

impl Throttle {
    /// Whether one more may join those that are `waiting`. It always may in the end.
    fn admits(&mut self, waiting: usize, now: Time) -> bool {
        if waiting < FLOOD {
            self.raised_limit = 0;
        } else if waiting >= self.raised_limit {
            if now.since(*self.held_since.get_or_insert(now)) < PAUSE {
                return false;
            }
            self.raised_limit = 2 * waiting;
        }
        self.held_since = None;
        true
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Injection {
    Sent,
    /// Nothing was sent, and polling will cure that.
    Busy,
    /// Nothing was sent, and only an ordinary send can wait for what it lacks.
    NeedsCopy,
}

impl<D: Device> Core<D> {
    /// Sends `data`, which fits in one frame, if nothing is in its way. This makes no news.
    #[inline(always)]
    pub fn inject_alone(&mut self, to: Peer, label: Label, data: &[u8]) -> bool {
        // `send_alone` ends nothing, so the word is not used.
        self.link(to).is_some_and(|link| self.send_alone(link, label, Small::Bytes(data, 0)))
    }

    /// For a peer that is not connected, not idle or short of something.
    pub fn inject_behind(&mut self, to: Peer, label: Label, data: &[u8]) -> Result<Injection> {
        if self.closed {
            return Err(Error::Closed);
        }
        let peer = self.peer(to)?;
        let Some(link) = peer.handshake.active() else {
            return match &peer.failure {
                Some(error) => Err(error.clone()),
                // The first send starts the connection.
                None if peer.waiting.is_empty() => {
                    self.peers[to.key()].unseen = Unseen::Injection;
                    Ok(Injection::NeedsCopy)
                }
                None => Ok(Injection::Busy),
            };
        };
        let connection = &mut self.connections[link];
        if connection.peer_full {
            let has_room = connection.queue.is_empty()
                && connection.throttle.admits(connection.outgoing.len(), self.device.now());
            return Ok(if has_room { Injection::NeedsCopy } else { Injection::Busy });
        }
        if !(connection.is_idle() || self.clear_the_way(link))
            || !self.connections[link].credits.may_send()
            || !self.open_frame(link, Lane::Data)
        {
            return Ok(Injection::Busy);
        }
        let len = Header::SIZE + Record::eager_overhead(&label) + data.len();
        Record::write_eager(&mut self.device.frame()[Header::SIZE..len], label)
            .copy_from_slice(data);
        self.seal_frame(link, len, Lane::Data, false);
        self.flush(link);
        self.count_sent(1, data.len());
        Ok(Injection::Sent)
    }

    /// Sends what is ahead of a new message, and says whether all of that has gone.
    #[inline(never)]
    fn clear_the_way(&mut self, link: LinkId) -> bool {
        self.pump(link);
        let connection = &self.connections[link];
        !connection.has_messages() && connection.control.is_empty()
    }
}
