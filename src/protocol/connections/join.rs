//! The handshake of a side link, which joins a connection that has a link for its frames.
//!
//! It has the usual three steps and their proofs. The request names that link's epoch, and the end of
//! that link ends every such handshake. So no write on a side link can land after an outage is over.

use std::time::Duration;

use super::attempts::{ANSWER_TIME, Attempt, send_first_frame};
use super::proof::{Prover, Transcript};
use super::{Change, Connections};
use crate::device::{Device, LinkId, PACKET, TransportAddress};
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::protocol::wire::{Header, Hello, Purpose, Record};

/// What a request gets. One that was lost would be repeated only after several seconds.
pub(in crate::protocol) const JOIN_TIME: Duration = Duration::from_secs(2);
/// A CACK has this for an address. A path that drops full packets then fails before it carries data.
const PADDING: [u8; PACKET - Header::SIZE - Record::MAX_FIXED] = [0; _];

impl<W> Connections<W> {
    /// The handshakes of side links that are under way.
    pub fn joins(&self) -> usize {
        self.joins
    }

    pub fn join(&mut self, env: &mut Env<impl Device>, key: Peer, way: TransportAddress) {
        let peer = &self.peers[key];
        let (epoch, expects) = (peer.handshake.epoch(), Hello::digest(peer.address.name()));
        let request = Hello { epoch, expects, ..self.hello(Purpose::Join) }.encode(self.version);
        let (secret, attempt) = (peer.address.secret(), Attempt::Joining { peer: key, rail: None });
        // One that cannot start is tried again in its turn, like one that fails later.
        _ = self.request(env, way, secret, request, attempt, JOIN_TIME);
    }

    /// The peer whose present link this request or its answer names.
    fn joined_by(&self, hello: Hello) -> Option<Peer> {
        let key = *self.names.get(&hello.name)?;
        let peer = &self.peers[key];
        let is_current = peer.circuit?.id.incarnation == hello.incarnation
            && peer.handshake.epoch() == hello.epoch
            && self.active_link(key).is_some();
        is_current.then_some(key)
    }

    pub(super) fn answer_join(&self, hello: Hello) -> Option<(Purpose, u32, Attempt)> {
        let is_ours = hello.expects == Hello::digest(self.address.name());
        let peer = self.joined_by(hello).filter(|_| is_ours)?;
        Some((Purpose::Lack, hello.epoch, Attempt::Admitting(peer)))
    }

    pub(super) fn on_join_answer(
        &mut self,
        env: &mut Env<impl Device>,
        (link, peer): (LinkId, Peer),
        hello: Hello,
        (said, prover): (Transcript, Prover),
    ) {
        let rail = env.device.capabilities(link).rail;
        let cack = Record::Cack { rail, proof: [0; _], address: &PADDING, resumes: None };
        let cack = prover.seal_cack(&said, cack);
        #[cfg(feature = "__testing")]
        self.record_handshake(said.request, cack);
        let is_welcome = hello.purpose == Purpose::Lack && self.joined_by(hello) == Some(peer);
        if is_welcome && send_first_frame(env, link, Header::default(), cack, true) {
            let attempt = Attempt::Joining { peer, rail: Some(hello.rail) };
            self.track(env, link, attempt, (said, prover), ANSWER_TIME);
        } else {
            env.device.close(link);
        }
    }

    /// The last frame of a handshake is in the peer's memory.
    pub fn on_confirmed(&mut self, env: &mut Env<impl Device>, link: LinkId) {
        match self.untrack(env, link) {
            Some(Attempt::Joining { peer, rail: Some(rail) }) => {
                self.changes.push_back(Change::Joined { peer, link, rail })
            }
            _ => env.device.close(link),
        }
    }

    /// Call this when the peer's frames lose their link.
    pub fn drop_joins(&mut self, env: &mut Env<impl Device>, peer: Peer) {
        if self.joins == 0 {
            return;
        }
        let its = self.attempts.iter().filter(|(_, (attempt, ..))| attempt.joins() == Some(peer));
        for link in its.map(|(link, _)| link).collect::<Vec<_>>() {
            self.drop_attempt(env, link);
        }
    }
}
