//! The handshake's part in resuming: which virtual connection a new link belongs to, and when there
//! is no point in trying for one.
//!
//! It is the usual handshake at a higher epoch, so requests that cross are settled as ever. A request
//! can be a recording and changes nothing. The CACK, which is proven, claims a connection, and the
//! listener's first record answers that.

use std::net::IpAddr;
use std::time::Duration;

use super::attempts::{Attempt, EARLY};
use super::handshake::Session;
use super::peers::{PeerState, Unreached, Unseen};
use super::{Beginning, Change, Connections, Opening};
use crate::device::{Device, LinkId, Loss, TransportAddress, TransportAddresses};
use crate::error::{DeviceError, PeerError};
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::protocol::timers::Timer;
use crate::protocol::wire::{Claim, Record, Violation};

/// What the first attempts get. A request that was lost would be repeated only after several seconds.
const FIRST_ATTEMPT: Duration = Duration::from_secs(1);

/// The latest virtual connection with a peer.
#[derive(Clone, Copy, Hash)]
pub(super) struct Circuit {
    /// The session of its first link. Those of one run of the peer have rising epochs.
    pub id: Session,
    /// Whether we began it, which shows that we can reach the peer and have its secret.
    pub has_dialed: bool,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    Carried,
    /// With what our next CACK will say, and where the peer last was.
    Interrupted(Claim, Option<IpAddr>),
    /// The same, for one that was closed as idle and is dialed only when it is needed.
    Idle {
        claim: Claim,
        ip: Option<IpAddr>,
        sent: u64,
        /// The program has added the peer since, and so wants whichever process is there by now.
        is_added: bool,
    },
    /// We have heard the peer's goodbye, and so all that it sent.
    Parted,
    Ended,
}

impl<W> PeerState<W> {
    /// Whether there is a connection that takes operations or finishes them, with a link or without.
    pub fn is_connected(&self) -> bool {
        self.circuit.is_some_and(|it| matches!(it.stage, Stage::Carried | Stage::Interrupted(..)))
    }

    pub fn is_interrupted(&self) -> bool {
        self.circuit.is_some_and(|it| matches!(it.stage, Stage::Interrupted(..)))
    }

    pub fn is_closed_idle(&self) -> bool {
        self.circuit.is_some_and(|it| matches!(it.stage, Stage::Idle { .. }))
    }

    fn unlinked(&self) -> Option<(Claim, Option<IpAddr>)> {
        match self.circuit?.stage {
            Stage::Interrupted(claim, ip) | Stage::Idle { claim, ip, .. } => Some((claim, ip)),
            Stage::Carried | Stage::Parted | Stage::Ended => None,
        }
    }

    /// What our next CACK says, unless it begins a connection.
    pub fn claim(&self) -> Option<Claim> {
        self.unlinked().map(|(claim, _)| claim)
    }

    pub fn note_added(&mut self) {
        if let Some(Circuit { stage: Stage::Idle { is_added, .. }, .. }) = &mut self.circuit {
            *is_added = true;
        }
    }

    pub fn forget_idle(&mut self) {
        if self.is_closed_idle() {
            self.circuit.iter_mut().for_each(|circuit| circuit.stage = Stage::Ended);
        }
    }

    /// Whether the peer asks for a connection because the first frame of ours never reached it.
    pub fn has_not_seen_ours(&self, asked: Session) -> bool {
        self.circuit.is_some_and(|it| it.id.incarnation == asked.incarnation)
            && self.claim().is_some_and(|claim| claim.is_unheard && asked.epoch <= claim.epoch)
    }

    pub fn last_ip(&self) -> Option<IpAddr> {
        self.unlinked()?.1
    }

    /// Leaves the ways by which an interrupted connection can go on, the one that it had first.
    pub fn narrow(&self, addresses: &mut TransportAddresses) {
        addresses.retain(|address| !matches!(address, TransportAddress::Shm(_)));
        addresses.sort_by_key(|address| Some(address.socket().ip()) != self.last_ip());
        addresses.retain(|address| self.detours.iter().all(|it| it.socket() != address.socket()));
        addresses.insert_from_slice(0, &self.detours);
    }
}

/// The time for an attempt, after so many `rounds` of the peer's addresses.
pub(super) fn attempt_time(env: &Env<impl Device>, rounds: u32) -> Duration {
    (FIRST_ATTEMPT * (1 << rounds.min(8))).min((env.longest_outage() / 8).max(2 * FIRST_ATTEMPT))
}

/// The connector.
impl<W> Connections<W> {
    /// The connection has lost `link`, having `taken` so many frames with records.
    pub fn on_interrupted(
        &mut self,
        key: Peer,
        link: LinkId,
        (taken, has_heard): (u64, bool),
        peer_ip: Option<IpAddr>,
    ) {
        let peer = &mut self.peers[key];
        peer.handshake.on_end(link);
        let circuit = peer.circuit.as_mut().expect("the peer is connected");
        let is_unheard = circuit.has_dialed && !has_heard;
        let claim = Claim { epoch: circuit.id.epoch, taken, is_unheard };
        circuit.stage = Stage::Interrupted(claim, peer_ip);
    }

    pub fn set_detours(&mut self, peer: Peer, ways: &[TransportAddress]) {
        if !ways.is_empty() {
            self.peers[peer].detours = ways.into();
        }
    }

    /// The connection has been closed as idle, having `sent` and `taken` so many frames with records.
    pub fn on_closed_idle(
        &mut self,
        key: Peer,
        link: LinkId,
        (sent, taken): (u64, u64),
        ip: Option<IpAddr>,
    ) {
        let peer = &mut self.peers[key];
        peer.handshake.on_end(link);
        peer.unseen = Unseen::Nothing;
        let circuit = peer.circuit.as_mut().expect("the peer is connected");
        let claim = Claim { epoch: circuit.id.epoch, taken, is_unheard: false };
        circuit.stage = Stage::Idle { claim, ip, sent, is_added: false };
    }

    /// Those counts, if it is still closed.
    pub fn counts_of_idle(&self, peer: Peer) -> Option<(u64, u64)> {
        let Stage::Idle { claim, sent, .. } = self.peers[peer].circuit?.stage else { return None };
        Some((sent, claim.taken))
    }

    /// Whether the program takes a connection that was closed as idle to be still there.
    pub fn relies_on_idle(&self, peer: Peer) -> bool {
        let stage = self.peers[peer].circuit.map(|circuit| circuit.stage);
        matches!(stage, Some(Stage::Idle { is_added: false, .. }))
    }

    /// Whether this failure of an attempt shows that the connection cannot go on. The process is known
    /// to be gone if nobody listens where it was, or at any of its addresses. With several rails
    /// it takes two, since an adapter that has been removed may answer so too.
    pub(super) fn is_beyond_resuming(&mut self, key: Peer, why: &Unreached) -> bool {
        let peer = &mut self.peers[key];
        let (Some(dialing), Some(circuit)) = (&mut peer.dialing, peer.circuit) else {
            return false;
        };
        let is_gone = match why {
            Unreached::Peer(PeerError::Closed) => return true,
            // A private peer that began the connection denies us, and must resume it by itself.
            Unreached::Peer(PeerError::WrongKey) => circuit.has_dialed,
            Unreached::Peer(_) | Unreached::Lost(Loss::Vacant) => true,
            Unreached::Lost(_) => false,
        };
        let is_barred =
            matches!(why, Unreached::Lost(Loss::NoPath | Loss::Local(DeviceError::Failed { .. })));
        if is_gone || is_barred {
            dialing.note_vacancy();
        }
        let is_sure =
            if peer.detours.len() > 1 { dialing.vacancies() > 1 } else { dialing.is_at_last_ip };
        is_gone && is_sure || dialing.is_all_vacant()
    }

    /// The connection cannot go on, for this reason.
    pub(super) fn abandon(&mut self, env: &mut Env<impl Device>, key: Peer, why: Unreached) {
        if self.peers[key].is_interrupted() {
            return self.changes.push_back(Change::Abandoned { peer: key, has_parted: false });
        }
        let is_relied_on = self.relies_on_idle(key);
        self.drop_own_attempt(env, key);
        let peer = &mut self.peers[key];
        peer.forget_idle();
        if !is_relied_on {
            return env.set_timer(Timer::Redial(key), Duration::ZERO);
        }
        let error = match why {
            // It said no goodbye to a connection that had no link.
            Unreached::Lost(Loss::Vacant) => peer.address.error(PeerError::Closed),
            why => {
                why.into_error(Some(peer.address.name()), peer.address.sockets()[0], Duration::ZERO)
            }
        };
        self.fail_unconnected(env, key, error, true);
    }

    /// The listener's answer to our claim.
    pub(super) fn on_verdict(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        record: Record<'_>,
    ) -> Result<(), Violation> {
        let Some(&(Attempt::Resuming { peer, session, order, rail, frame_size }, ..)) =
            self.attempts.get(link)
        else {
            return Err(EARLY);
        };
        let counts = self.peers.get(peer).is_some_and(|it| it.handshake.active() == Some(link));
        match record {
            _ if !counts => self.drop_attempt(env, link),
            Record::Resumed { taken } => {
                self.untrack(env, link);
                let beginning = Beginning::Resumed { taken, has_dialed: true };
                let opening = Opening { peer, link, session, order, rail, frame_size, beginning };
                self.changes.push_back(Change::Opened(opening));
            }
            Record::Goodbye if self.peers[peer].is_interrupted() => {
                self.changes.push_back(Change::Abandoned { peer, has_parted: true })
            }
            Record::Cnak | Record::Goodbye => {
                self.abandon(env, peer, Unreached::Peer(PeerError::Closed))
            }
            _ => return Err(EARLY),
        }
        Ok(())
    }
}

/// The listener.
impl<W> Connections<W> {
    /// How a claim by that run of the peer goes on, or else the record that refuses it.
    pub(super) fn judge(
        &self,
        peer: Option<Peer>,
        incarnation: u64,
        claim: Claim,
    ) -> Result<Beginning, Record<'static>> {
        let circuit = peer.and_then(|peer| self.peers[peer].circuit);
        let is_new = match circuit.filter(|it| it.id.incarnation == incarnation) {
            Some(Circuit { id, stage, .. }) if id.epoch == claim.epoch => {
                return match stage {
                    Stage::Parted => Err(Record::Goodbye),
                    Stage::Ended => Err(Record::Cnak),
                    _ => Ok(Beginning::Resumed { taken: claim.taken, has_dialed: false }),
                };
            }
            Some(latest) => claim.epoch > latest.id.epoch,
            None => !self.forgotten.contains(&(incarnation as u16)),
        };
        // If we have had it before, its messages would be delivered twice.
        match is_new && claim.is_unheard {
            true => Ok(Beginning::Adopted { epoch: claim.epoch }),
            false => Err(Record::Cnak),
        }
    }
}
