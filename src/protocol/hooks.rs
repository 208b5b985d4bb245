//! Ways for tests to misbehave.

use std::net::SocketAddr;

use super::Core;
use super::connect::Attempt;
use super::wire::{Header, Hello, Purpose};
use crate::address::{Address, Peer};
use crate::device::{Device, Greeting, Lane, LinkId};

impl<D: Device> Core<D> {
    fn link_to(&self, peer: Peer) -> LinkId {
        self.peers[peer.key()].handshake.active().expect("the peer is connected")
    }

    pub fn stop_ticks(&mut self) {
        self.next_tick = self.device.now() + std::time::Duration::from_secs(24 * 3600);
    }

    pub fn set_wire_version(&mut self, version: u8) {
        self.version = version;
    }

    /// Returns false if there is no credit or no room for it yet.
    pub fn send_raw_frame(&mut self, peer: Peer, records: &[u8]) -> bool {
        let link = self.link_to(peer);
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

    /// Sends a request that is an orphan from the start.
    pub fn send_raw_request(&mut self, to: SocketAddr, greeting: &Greeting) {
        let doors = self.device.doors(&Address::new(self.address.name(), to));
        let link = doors
            .and_then(|doors| self.device.connect(doors[0], greeting))
            .expect("the address has a route");
        self.track(link, Attempt::Dialing(self.this.key()), self.settings.connect_timeout);
    }

    pub fn repeat_request(&mut self, peer: Peer) {
        self.link_to(peer);
        let peer = &self.peers[peer.key()];
        let (epoch, expects) = (peer.handshake.epoch() - 1, Hello::digest(peer.address.name()));
        let greeting =
            Hello { epoch, expects, ..self.hello(Purpose::Connect) }.encode(self.version);
        self.send_raw_request(peer.address.sockets()[0], &greeting);
    }
}
