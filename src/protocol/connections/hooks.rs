//! Ways for tests to misbehave in a handshake.

use std::net::SocketAddr;

use super::Connections;
use super::attempts::Attempt;
use super::proof::Transcript;
use crate::address::Address;
use crate::device::{Device, Lane, LinkId, PrivateData};
use crate::peer::Peer;
use crate::protocol::env::Env;
use crate::protocol::wire::{Header, Hello, Purpose, Record, Writer};

/// What a connector said in a handshake: its request, and its CACK.
#[derive(Clone)]
pub struct Recording {
    request: PrivateData,
    cack: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Tape {
    recorded: Option<Recording>,
    replaying: Option<Recording>,
}

impl<W> Connections<W> {
    pub(super) fn record_handshake(&mut self, request: PrivateData, cack: Record<'_>) {
        self.tape.recorded = Some(Recording { request, cack: cack.to_bytes() });
    }

    pub fn last_handshake(&self) -> Recording {
        self.tape.recorded.clone().expect("the endpoint has connected")
    }

    /// Sends the recorded request, and the recorded CACK whatever the answer.
    pub fn replay(&mut self, env: &mut Env<impl Device>, to: SocketAddr, recording: Recording) {
        self.send_raw_request(env, to, &recording.request);
        self.tape.replaying = Some(recording);
    }

    /// Returns false unless a replay was waiting for this answer.
    pub(super) fn go_on_replaying(&mut self, env: &mut Env<impl Device>, link: LinkId) -> bool {
        let Some(Recording { cack, .. }) = self.tape.replaying.take() else {
            return false;
        };
        env.device.open_frame(link, Lane::Control).expect("a new link has room");
        let mut used = Header::SIZE + cack.len();
        env.device.frame()[Header::SIZE..used].copy_from_slice(&cack);
        Header::default().write(env.device.frame());
        let eager = Record::Eager { label: Default::default(), payload: b"replayed" };
        Writer { frame: env.device.frame(), used: &mut used }.write(eager);
        env.device.send_frame(link, used, false);
        env.device.flush(link);
        true
    }

    pub fn set_wire_version(&mut self, version: u8) {
        self.version = version;
    }

    /// Sends a request that is an orphan from the start.
    pub fn send_raw_request(
        &mut self,
        env: &mut Env<impl Device>,
        to: SocketAddr,
        private_data: &PrivateData,
    ) {
        let addresses = env.device.addresses(&Address::new(self.address.name(), to));
        let link = addresses
            .and_then(|addresses| env.device.connect(addresses[0], private_data))
            .expect("the address has a route");
        let said = Transcript { request: *private_data, answer: [0; _] };
        let (attempt, prover, limit) =
            (Attempt::Dialing(env.this), self.key.prover(None), env.settings.connect_timeout);
        self.track(env, link, attempt, (said, prover), limit);
    }

    pub fn repeat_request(&mut self, env: &mut Env<impl Device>, peer: Peer) {
        let peer = &self.peers[peer];
        assert!(peer.handshake.active().is_some(), "the peer is connected");
        let (epoch, expects) = (peer.handshake.epoch() - 1, Hello::digest(peer.address.name()));
        let private_data =
            Hello { epoch, expects, ..self.hello(Purpose::Connect) }.encode(self.version);
        let (socket, prover) = (peer.address.sockets()[0], self.key.prover(peer.address.secret()));
        self.send_raw_request(env, socket, &prover.seal_request(private_data));
    }

    pub fn leftovers(&self) -> [(&'static str, usize); 2] {
        [("handshakes", self.attempts.len() + self.callers), ("lookups", self.lookups.len())]
    }
}
