//! Links in their handshake, until each is dropped or becomes a connection. `dial.rs` has the
//! connector's moves, and `listen.rs` the listener's.

use std::time::Duration;

use super::Connections;
use super::handshake::Session;
use super::lookup::LookupId;
use super::peers::Unreached;
use super::proof::{Prover, Transcript};
use crate::device::{Device, LinkId, Loss};
use crate::peer::{Name, Peer};
use crate::protocol::env::Env;
use crate::protocol::timers::Timer;
use crate::protocol::wire::{Hello, Purpose};

/// The least time that a connector gets to send its CACK or CNAK.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(10);

/// A link in its handshake.
#[derive(Clone, Copy)]
pub(super) enum Attempt {
    /// Our request. It is an orphan unless the peer's handshake names it.
    Dialing(Peer),
    Lookup(LookupId),
    /// We sent LACK, as the endpoint's answer number `order`.
    Accepted {
        name: Name,
        session: Session,
        order: u64,
    },
    /// We sent LNAK.
    Refused,
    /// We sent LNAK, with the news that this peer has missed messages.
    Warned(Peer),
    /// We sent CNAK.
    Withdrawn,
}

impl Attempt {
    fn is_callers(self) -> bool {
        matches!(self, Self::Refused | Self::Warned(_) | Self::Accepted { .. })
    }
}

impl<W> Connections<W> {
    /// Who we are, with the fields that depend on the link still zero.
    pub(super) fn hello(&self, purpose: Purpose) -> Hello {
        Hello {
            purpose,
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
        self.attempts.insert(link, (attempt, said, prover));
        env.set_timer(Timer::Handshake(link), limit);
    }

    pub(super) fn untrack(&mut self, env: &mut Env<impl Device>, link: LinkId) -> Option<Attempt> {
        env.timers.clear(Timer::Handshake(link));
        let (attempt, ..) = self.attempts.remove(link)?;
        self.callers -= usize::from(attempt.is_callers());
        Some(attempt)
    }

    pub fn drop_attempt(&mut self, env: &mut Env<impl Device>, link: LinkId) {
        self.untrack(env, link);
        env.device.close(link);
    }

    pub fn on_handshake_timeout(&mut self, env: &mut Env<impl Device>, link: LinkId) {
        self.on_attempt_lost(env, link, Unreached::Lost(Loss::NoAnswer));
    }

    pub fn on_attempt_lost(&mut self, env: &mut Env<impl Device>, link: LinkId, why: Unreached) {
        env.device.close(link);
        match self.untrack(env, link) {
            Some(Attempt::Lookup(lookup)) => self.settle_lookup(env, lookup, Err(why)),
            Some(Attempt::Dialing(key)) => {
                if self.peers.get_mut(key).is_some_and(|peer| peer.handshake.on_end(link)) {
                    self.retry(env, key, why);
                }
            }
            // The peer's own timer makes us connect afresh if we have to.
            Some(
                Attempt::Accepted { .. }
                | Attempt::Refused
                | Attempt::Warned(_)
                | Attempt::Withdrawn,
            )
            | None => {}
        }
    }
}
