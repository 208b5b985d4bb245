//! Links in their handshake, until each is dropped or becomes a connection. `dial.rs` has the
//! connector's moves, and `listen.rs` the listener's.

use std::time::Duration;

use super::Core;
use super::connection::{Connection, Control};
use super::credits::MIN_WINDOW;
use super::handshake::Session;
use super::lookup::LookupId;
use super::missed::Unseen;
use super::operations::State;
use super::peers::Unreached;
use super::proof::{Prover, Transcript};
use super::timers::Timer;
use super::wire::{Hello, Purpose};
use crate::address::{Name, PeerKey};
use crate::device::{Device, LinkId, Loss};

/// The least time that a connector gets to send its CACK or CNAK.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(10);

/// A link in its handshake.
#[derive(Clone, Copy)]
pub(super) enum Attempt {
    /// Our request. It is an orphan unless the peer's handshake names it.
    Dialing(PeerKey),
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
    Warned(PeerKey),
    /// We sent CNAK.
    Withdrawn,
}

impl Attempt {
    fn is_callers(self) -> bool {
        matches!(self, Self::Refused | Self::Warned(_) | Self::Accepted { .. })
    }
}

impl<D: Device> Core<D> {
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
        link: LinkId,
        attempt: Attempt,
        (said, prover): (Transcript, Prover),
        limit: Duration,
    ) {
        self.callers += usize::from(attempt.is_callers());
        self.attempts.insert(link, (attempt, said, prover));
        self.timers.set(Timer::Handshake(link), self.device.now() + limit);
    }

    pub(super) fn untrack(&mut self, link: LinkId) -> Option<Attempt> {
        self.timers.clear(Timer::Handshake(link));
        let (attempt, ..) = self.attempts.remove(link)?;
        self.callers -= usize::from(attempt.is_callers());
        Some(attempt)
    }

    pub(super) fn drop_attempt(&mut self, link: LinkId) {
        self.untrack(link);
        self.device.close(link);
    }

    pub(super) fn open_connection(
        &mut self,
        link: LinkId,
        key: PeerKey,
        session: Session,
        peer_rail: u8,
        first: Option<Control>,
    ) {
        self.stop_dialing(key);
        let peer = &mut self.peers[key];
        note!(Debug, "connected to {}", peer.address.public());
        (peer.failure, peer.undrained) = (None, peer.undrained.take().filter(|_| peer.leaving));
        peer.unseen = if first.is_some() { Unseen::Connection(session) } else { Unseen::Nothing };
        peer.connections += 1;
        let waiting = std::mem::take(&mut peer.waiting).into_iter();
        let (queue, accesses) =
            waiting.partition(|&op| matches!(self.ops[op].state, State::Send { .. }));
        let mut connection = Connection {
            peer: key,
            incarnation: session.incarnation,
            peer_rail,
            queue,
            accesses,
            ..Connection::default()
        };
        connection.control.extend(first);
        self.connections.insert(link, connection);
        self.counters.connections += 1;
        self.receive_buffers += usize::from(MIN_WINDOW);
        // The service ticks only while there are connections.
        self.timers.wake_service();
        self.mark_dirty(link);
        if self.peers[key].leaving {
            self.start_draining(link);
        }
    }

    pub(super) fn on_handshake_timeout(&mut self, link: LinkId) {
        self.on_attempt_lost(link, Unreached::Lost(Loss::NoAnswer));
    }

    pub(super) fn on_attempt_lost(&mut self, link: LinkId, why: Unreached) {
        self.device.close(link);
        match self.untrack(link) {
            Some(Attempt::Lookup(lookup)) => self.settle_lookup(lookup, Err(why)),
            Some(Attempt::Dialing(key)) => {
                if self.peers.get_mut(key).is_some_and(|peer| peer.handshake.on_end(link)) {
                    self.retry(key, why);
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
