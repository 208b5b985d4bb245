//! Which of the connections between two endpoints survives. One of these per peer; it decides, and
//! `dial.rs` and `listen.rs` act.

/// One connection between a pair: which run of the peer, and which of their connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Session {
    pub incarnation: u64,
    pub epoch: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State<L> {
    /// Not connected, and no attempt of ours counts.
    Idle,
    /// Our attempt is under way. Any other of ours is an orphan.
    Dialing(L),
    Active(L, Session),
}

/// The listener's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Lack { epoch: u32 },
    Lnak,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handshake<L> {
    state: State<L>,
    /// Whether our name is the lower, so that our attempt wins head to head.
    wins: bool,
    /// The lowest epoch that a new connection may have.
    epoch: u32,
    /// The last connection that became active, and its place in the endpoint's order of events.
    latest: Option<(Session, u64)>,
}

impl<L: Copy + Eq> Handshake<L> {
    pub fn new(wins: bool) -> Self {
        Self { state: State::Idle, wins, epoch: 0, latest: None }
    }

    #[inline]
    pub fn active(&self) -> Option<L> {
        if let State::Active(link, _) = self.state { Some(link) } else { None }
    }

    pub fn dialing(&self) -> Option<L> {
        if let State::Dialing(link) = self.state { Some(link) } else { None }
    }

    pub fn is_idle(&self) -> bool {
        self.state == State::Idle
    }

    /// The epoch for our next request.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn dial(&mut self, link: L) {
        debug_assert!(self.is_idle());
        self.state = State::Dialing(link);
    }

    /// Makes our attempt an orphan, whichever name is the lower.
    pub fn give_way(&mut self) {
        if self.dialing().is_some() {
            self.state = State::Idle;
        }
    }

    pub fn on_request(&mut self, request: Session) -> Answer {
        match self.state {
            State::Active(_, ours)
                if ours.incarnation == request.incarnation && request.epoch <= ours.epoch =>
            {
                return Answer::Lnak;
            }
            State::Dialing(_) if self.wins => return Answer::Lnak,
            State::Dialing(_) => self.state = State::Idle,
            // A request alone changes nothing about an active connection.
            State::Active(..) | State::Idle => {}
        }
        Answer::Lack { epoch: request.epoch.max(self.epoch) }
    }

    /// Whether the LACK for `link` shows that our epoch counts connections with another run of the
    /// peer. This run would take it as word that we have seen its own, so we ask again from zero.
    pub fn must_ask_again(&mut self, link: L, incarnation: u64) -> bool {
        let has_restarted = self.latest.is_some_and(|(last, _)| last.incarnation != incarnation);
        let again = has_restarted && self.epoch > 0 && self.state == State::Dialing(link);
        if again {
            (self.state, self.epoch) = (State::Idle, 0);
        }
        again
    }

    /// An LACK came for `link`. Returns whether to answer CACK; an orphan gets CNAK.
    pub fn on_lack(&mut self, link: L, session: Session, order: u64) -> bool {
        let counts = self.dialing() == Some(link);
        if counts {
            self.activate(link, session, order);
        }
        counts
    }

    /// Whether a CACK is good for the request that got its LACK at `answered`. It is not if
    /// another connection has become active since, unless that one is its predecessor.
    pub fn admits(&self, session: Session, answered: u64) -> bool {
        self.latest.is_none_or(|(latest, activated)| {
            if latest.incarnation == session.incarnation {
                session.epoch > latest.epoch
            } else {
                answered > activated
            }
        })
    }

    /// Makes `link` the connection, which orphans our own attempt. For a CACK, `order` is when its
    /// request was answered.
    pub fn activate(&mut self, link: L, session: Session, order: u64) {
        self.state = State::Active(link, session);
        self.epoch = session.epoch.saturating_add(1);
        self.latest = Some((session, order));
    }

    /// Gives up the attempt or the link that counts, and returns it.
    pub fn end(&mut self) -> Option<L> {
        self.dialing().or(self.active()).inspect(|_| self.state = State::Idle)
    }

    /// `link` was refused, failed or closed. Returns false for an orphan, which changes nothing.
    pub fn on_end(&mut self, link: L) -> bool {
        let counted = self.dialing().or(self.active()) == Some(link);
        if counted {
            self.state = State::Idle;
        }
        counted
    }
}

#[cfg(test)]
mod tests;
