//! Ways for tests to misbehave.

use std::net::SocketAddr;

use super::Core;
use super::connect::Attempt;
use super::operations::State;
use super::proof::{Proof, Transcript};
use super::wire::{Header, Hello, Purpose, Record, Writer};
use crate::address::{Address, Peer};
use crate::device::{Device, Greeting, Lane, LinkId};
use crate::key::RemoteKey;

/// What a connector said in a handshake: its request, and the proof and address of its CACK.
#[derive(Clone)]
pub struct Recording {
    request: Greeting,
    proof: Proof,
    address: Vec<u8>,
}

impl<D: Device> Core<D> {
    pub(super) fn record_handshake(&mut self, request: Greeting, proof: Proof) {
        self.recording =
            Some(Recording { request, proof, address: self.address.public().to_bytes() });
    }

    pub fn last_handshake(&self) -> Recording {
        self.recording.clone().expect("the endpoint has connected")
    }

    /// Sends the recorded request, and the recorded CACK whatever the answer.
    pub fn replay(&mut self, to: SocketAddr, recording: Recording) {
        self.send_raw_request(to, &recording.request);
        self.replaying = Some(recording);
    }

    /// Returns false unless a replay was waiting for this answer.
    pub(super) fn go_on_replaying(&mut self, link: LinkId) -> bool {
        let Some(Recording { proof, address, .. }) = self.replaying.take() else { return false };
        self.device.open_frame(link, Lane::Control).expect("a new link has room");
        let mut used = Header::SIZE;
        Header::default().write(self.device.frame());
        let eager = Record::Eager { label: Default::default(), payload: b"replayed" };
        for record in [Record::Cack { rail: 0, proof, address: &address }, eager] {
            Writer { frame: self.device.frame(), used: &mut used }.write(record);
        }
        self.device.send_frame(link, used, false);
        self.device.flush(link);
        true
    }

    fn link_to(&self, peer: Peer) -> LinkId {
        self.peers[peer.key()].handshake.active().expect("the peer is connected")
    }

    /// The first window of an unmatched transfer from `peer`, dressed up as a region.
    pub fn offered_window(&self, peer: Peer) -> Option<RemoteKey> {
        let connection = &self.connections[self.link_to(peer)];
        let remote = self.incoming.get(connection.newest)?.windows.front()?.remote;
        Some(RemoteKey {
            incarnation: connection.incarnation,
            address: remote.address,
            len: remote.len,
            rails: [(connection.peer_rail, remote.key)].into_iter().collect(),
            ..RemoteKey::none()
        })
    }

    pub fn leftovers(&self) -> Vec<(&'static str, usize)> {
        let counts = [
            ("operations", self.ops.iter().filter(|(_, op)| op.state != State::Done).count()),
            ("transfers out", self.outgoing.len()),
            ("transfers in", self.incoming.len()),
            ("reads", self.reads),
            ("exposures", self.exposed.total()),
            ("accesses", self.accesses.count()),
            ("claims", self.claims.len()),
            ("messages given back", self.returned.len()),
            ("unexpected bytes", self.backlog.charged()),
            ("handshakes", self.attempts.len() + self.callers),
            ("lookups", self.lookups.len()),
            ("closing connections", self.closing),
            ("timers", usize::from(self.timers.next().is_some())),
        ];
        counts.into_iter().filter(|&(_, count)| count > 0).collect()
    }

    pub fn stop_ticks(&mut self) {
        self.next_tick = self.device.now() + std::time::Duration::from_secs(24 * 3600);
    }

    pub fn set_wire_version(&mut self, version: u8) {
        self.version = version;
    }

    /// Returns false if there is no credit or no room for it yet, or no connection.
    pub fn send_raw_frame(&mut self, peer: Peer, records: &[u8]) -> bool {
        let Some(link) = self.active_link(peer) else { return false };
        if !self.connections[link].credits.may_send()
            || self.device.open_frame(link, Lane::Control).is_err()
        {
            return false;
        }
        let frame = self.device.frame();
        Header { credits: self.connections[link].credits.spend(), ..Header::default() }
            .write(frame);
        frame[Header::SIZE..][..records.len()].copy_from_slice(records);
        self.device.send_frame(link, Header::SIZE + records.len(), false);
        self.device.flush(link);
        true
    }

    /// Sends a whole frame and spends no credit. Returns false if the link has no room or has ended.
    pub fn send_without_credit(&mut self, peer: Peer, frame: &[u8]) -> bool {
        let fill = |room: &mut [u8]| room.copy_from_slice(frame);
        self.active_link(peer).is_some_and(|link| self.device.send_at_once(link, frame.len(), fill))
    }

    /// Sends a request that is an orphan from the start.
    pub fn send_raw_request(&mut self, to: SocketAddr, greeting: &Greeting) {
        let doors = self.device.doors(&Address::new(self.address.name(), to));
        let link = doors
            .and_then(|doors| self.device.connect(doors[0], greeting))
            .expect("the address has a route");
        let said = Transcript { request: *greeting, answer: [0; _] };
        let (attempt, prover) = (Attempt::Dialing(self.this.key()), self.key.prover(None));
        self.track(link, attempt, (said, prover), self.settings.connect_timeout);
    }

    pub fn repeat_request(&mut self, peer: Peer) {
        self.link_to(peer);
        let peer = &self.peers[peer.key()];
        let (epoch, expects) = (peer.handshake.epoch() - 1, Hello::digest(peer.address.name()));
        let greeting =
            Hello { epoch, expects, ..self.hello(Purpose::Connect) }.encode(self.version);
        let (socket, prover) = (peer.address.sockets()[0], self.key.prover(peer.address.secret()));
        let greeting = prover.seal_request(greeting);
        self.send_raw_request(socket, &greeting);
    }
}
