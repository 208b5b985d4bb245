//! Which errors and losses the faults so far can explain. Any other is a bug.

use verbline::{AccessError, DeviceError, Error, PeerError};
use verbline_kit::Call;

use super::census::{Effect, Event};
use super::{MOST_RANKS, Storm};

type Pairs = [[bool; MOST_RANKS]; MOST_RANKS];

#[derive(Default)]
pub struct Blame {
    /// Operations between the two may fail.
    pub parted: Pairs,
    /// What the first sent to the second may be lost.
    pub lossy: Pairs,
    /// A link between the two may have failed, which costs nothing but the puts and atomics on it.
    pub shaken: Pairs,
    /// How many messages the ledger had when the first was told that it missed some of the second's.
    pub missed_at: [[usize; MOST_RANKS]; MOST_RANKS],
    /// One of the two has been told that the other failed.
    pub told: Pairs,
    /// A put of the first's to the second has failed, or has ended unseen. A notice and a flush
    /// remember that after they have mended.
    pub put_failed: Pairs,
    /// A device call of the rank's has failed.
    pub broken: [bool; MOST_RANKS],
    /// The rank may be unable to pin memory.
    pub squeezed: [bool; MOST_RANKS],
    /// The rank has gone with receives whose outcome nobody saw.
    pub blind: [bool; MOST_RANKS],
    /// The rank has removed a peer.
    pub removed: [bool; MOST_RANKS],
}

impl Blame {
    /// `a` leaves `b` in good order, so only what `b` sent may be lost.
    pub fn part(&mut self, a: usize, b: usize) {
        (self.parted[a][b], self.parted[b][a], self.lossy[b][a]) = (true, true, true);
    }

    pub fn sever(&mut self, a: usize, b: usize) {
        self.part(a, b);
        self.part(b, a);
    }

    pub fn isolate(&mut self, rank: usize) {
        (0..MOST_RANKS).for_each(|other| self.sever(rank, other));
    }

    pub fn shake(&mut self, a: usize, b: usize) {
        (self.shaken[a][b], self.shaken[b][a]) = (true, true);
    }

    pub fn tell(&mut self, a: usize, b: usize) {
        (self.told[a][b], self.told[b][a]) = (true, true);
    }

    pub fn is_clear(&self) -> bool {
        ![self.parted, self.shaken].as_flattened().as_flattened().contains(&true)
    }
}

impl Storm<'_> {
    /// Takes note of the device calls that have failed, and says whether there were any.
    pub(super) fn note_strikes(&mut self) -> bool {
        let mut any = false;
        for rank in 0..self.ranks.len() {
            for call in self.sim.struck(self.ranks[rank].host) {
                self.trace(format_args!("{rank} was struck at {call:?}"));
                self.census.count(Event::Struck(call));
                any = true;
                self.blame.squeezed[rank] |= call == Call::Register;
                // There is a way round each of these, once the adapter is ready. A second one is
                // readied at its first use.
                let harmless = match call {
                    Call::Reject => true,
                    Call::Register | Call::CreateWindow => !self.ranks[rank].has_two_adapters,
                    _ => false,
                };
                if !harmless {
                    self.blame.broken[rank] = true;
                    self.blame.isolate(rank);
                }
            }
        }
        any
    }

    /// Panics unless some fault explains this error of `at`'s, in dealing with `peer` or with anyone.
    #[track_caller]
    pub(super) fn excuse(&mut self, at: usize, peer: Option<usize>, error: &Error) {
        self.note_strikes();
        self.trace(format_args!("{at} is told of {peer:?}: {error}"));
        let blame = &mut self.blame;
        let parted = peer.is_none_or(|peer| blame.parted[at][peer]);
        let shaken = parted || peer.is_some_and(|peer| blame.shaken[at][peer]);
        let put_failed = peer.is_some_and(|peer| blame.put_failed[at][peer]);
        let (effect, explained) = match error {
            Error::Peer { name: Some(name), cause, .. } => {
                let named = name.rank() as usize;
                let is_honest = !matches!(
                    cause,
                    PeerError::Violation(_)
                        | PeerError::WrongKey
                        | PeerError::WrongPeer
                        | PeerError::NotVerbline
                );
                blame.tell(at, named);
                let fits = peer.is_none_or(|peer| peer == named);
                (Effect::PeerError, is_honest && fits && blame.parted[at][named])
            }
            Error::Device(DeviceError::CannotPin) => (Effect::DeviceError, blame.squeezed[at]),
            Error::Device(_) => {
                let concerned = (0..MOST_RANKS).filter(|&rank| peer.is_none_or(|p| p == rank));
                concerned.for_each(|rank| blame.tell(at, rank));
                (Effect::DeviceError, blame.broken[at])
            }
            Error::Closed => (Effect::Closed, self.ranks[at].endpoint.is_none()),
            Error::UnknownPeer => (Effect::Closed, parted && blame.removed[at]),
            Error::Access(AccessError::ForeignKey) => (Effect::AccessError, parted),
            Error::Access(AccessError::Revoked) => (Effect::AccessError, shaken),
            Error::Access(AccessError::InDoubt) => (Effect::InDoubt, shaken || put_failed),
            Error::Access(AccessError::NoticeWithheld) => {
                (Effect::AccessError, shaken || put_failed)
            }
            _ => (Effect::PeerError, false),
        };
        assert!(explained, "no fault explains what {at} is told of {peer:?}: {error}");
        if let Some(peer) = peer.filter(|_| error.to_string().contains("messages that it had sent"))
        {
            self.blame.missed_at[at][peer] = self.ledger.messages.len();
        }
        self.census.saw(effect);
    }
}
