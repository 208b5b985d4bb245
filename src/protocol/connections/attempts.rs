//! Links in their handshake, until each is dropped or becomes a connection. `dial.rs` has the
//! connector's moves, and `listen.rs` the listener's.

use std::time::Duration;

use super::Connections;
use super::handshake::Session;
use super::lookup::LookupId;
use super::peers::Unreached;
use super::proof::{Prover, Transcript};
use crate::device::{Device, Lane, LinkId, Loss};
use crate::peer::{Name, Peer};
use crate::protocol::env::Env;
use crate::protocol::timers::Timer;
use crate::protocol::wire::{Header, Hello, Purpose, Record, Violation};

/// A connector or a listener has sent a frame that its part of the handshake does not allow.
pub(super) const EARLY: Violation = "a frame before the handshake ended";

/// The least time that a connector gets to send its CACK or CNAK.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(10);

/// A link in its handshake.
#[derive(Clone, Copy)]
pub(super) enum Attempt {
    /// Our request. It is an orphan unless the peer's handshake names it.
    Dialing(Peer),
    /// We sent a CACK with a claim, and await the listener's count. It can be an orphan likewise.
    Resuming {
        peer: Peer,
        session: Session,
        order: u64,
        rail: u8,
        frame_size: usize,
    },
    /// Our request for a side link. Once the answer has named the peer's `rail`, our CACK is on its way.
    Joining {
        peer: Peer,
        rail: Option<u8>,
    },
    /// We sent LACK to the peer's.
    Admitting(Peer),
    Lookup(LookupId),
    /// We sent LACK, as the endpoint's answer number `order`.
    Accepted {
        name: Name,
        session: Session,
        order: u64,
        frame_size: usize,
    },
    /// We sent LNAK.
    Refused,
    /// We sent LNAK, with the news that this peer has missed messages.
    Warned(Peer),
    /// We sent CNAK, or refused a claim.
    Withdrawn,
}

impl Attempt {
    fn is_callers(self) -> bool {
        matches!(self, Self::Refused | Self::Warned(_) | Self::Accepted { .. })
    }

    /// The peer whose connection it is to join.
    pub fn joins(self) -> Option<Peer> {
        match self {
            Self::Joining { peer, .. } | Self::Admitting(peer) => Some(peer),
            _ => None,
        }
    }
}

impl<W> Connections<W> {
    /// Who we are, with the fields that depend on the link still zero.
    pub(super) fn hello(&self, purpose: Purpose) -> Hello {
        Hello {
            purpose,
            frame_size: self.frame_size,
            rail: 0,
            name: self.address.name(),
            incarnation: self.incarnation,
            epoch: 0,
            expects: 0,
        }
    }

    pub(super) fn track(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        attempt: Attempt,
        (said, prover): (Transcript, Prover),
        limit: Duration,
    ) {
        self.callers += usize::from(attempt.is_callers());
        self.joins += usize::from(attempt.joins().is_some());
        self.attempts.insert(link, (attempt, said, prover));
        env.set_timer(Timer::Handshake(link), limit);
    }

    pub(super) fn untrack(&mut self, env: &mut Env<impl Device>, link: LinkId) -> Option<Attempt> {
        env.timers.clear(Timer::Handshake(link));
        let (attempt, ..) = self.attempts.remove(link)?;
        self.callers -= usize::from(attempt.is_callers());
        self.joins -= usize::from(attempt.joins().is_some());
        Some(attempt)
    }

    /// Ends a handshake with one record, and then the link.
    pub(super) fn withdraw(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        said: (Transcript, Prover),
        record: Record<'_>,
    ) {
        self.untrack(env, link);
        match send_first_frame(env, link, Header::default(), record, true) {
            true => self.track(env, link, Attempt::Withdrawn, said, ANSWER_TIME),
            // A listener takes a disconnect for a CNAK as well, and a connector asks again.
            false => env.device.close(link),
        }
    }

    pub fn drop_attempt(&mut self, env: &mut Env<impl Device>, link: LinkId) {
        self.untrack(env, link);
        env.device.close(link);
    }

    /// The peer has no link that counts from now on.
    pub(super) fn drop_own_attempt(&mut self, env: &mut Env<impl Device>, key: Peer) {
        if let Some(link) =
            self.peers[key].handshake.end().filter(|&it| self.attempts.contains_key(it))
        {
            self.drop_attempt(env, link);
        }
    }

    pub fn on_handshake_timeout(&mut self, env: &mut Env<impl Device>, link: LinkId) {
        self.on_attempt_lost(env, link, Unreached::Lost(Loss::NoAnswer));
    }

    pub fn on_attempt_lost(&mut self, env: &mut Env<impl Device>, link: LinkId, why: Unreached) {
        env.device.close(link);
        match self.untrack(env, link) {
            Some(Attempt::Lookup(lookup)) => self.settle_lookup(env, lookup, Err(why)),
            Some(Attempt::Dialing(key) | Attempt::Resuming { peer: key, .. }) => {
                if self.peers.get_mut(key).is_some_and(|peer| peer.handshake.on_end(link)) {
                    self.retry(env, key, why);
                }
            }
            // The peer's own timer makes us connect afresh if we have to.
            Some(
                Attempt::Accepted { .. }
                | Attempt::Joining { .. }
                | Attempt::Admitting(_)
                | Attempt::Refused
                | Attempt::Warned(_)
                | Attempt::Withdrawn,
            )
            | None => {}
        }
    }
}

/// Sends a frame on a link that no connection has. Returns false if the device has no room.
pub(super) fn send_first_frame(
    env: &mut Env<impl Device>,
    link: LinkId,
    header: Header,
    record: Record<'_>,
    confirm: bool,
) -> bool {
    let opened = env.device.open_frame(link, Lane::Control).is_ok();
    if opened {
        let record = record.to_bytes();
        header.write(env.device.frame());
        env.device.frame()[Header::SIZE..][..record.len()].copy_from_slice(&record);
        env.device.send_frame(link, Header::SIZE + record.len(), confirm);
        env.device.flush(link);
        env.counters.frames_sent += 1;
    }
    opened
}
