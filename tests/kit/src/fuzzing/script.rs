//! An endpoint that follows a script: packets from a suspect peer, among calls of its own.
//!
//! A step is its kind (1 byte), two arguments (2), the length of its body (2), and the body.

use std::time::Duration;

use verbline::testing::internals::device::{ExposureLimits, FRAME_SIZE};
use verbline::testing::internals::protocol::Action;
use verbline::testing::internals::{OpId, no_key, settings};
use verbline::{Atomic, Endpoint, Envelope, Filter, Peer, Protocol, RemoteKey};

use super::padded;
use crate::mock::{Packet, Port};
use crate::rig::{Rig, Shape, address};

/// The bits of a script's first byte.
pub(super) mod setup {
    pub const KEYED: u8 = 1;
    /// With `KEYED`: the suspect has another key.
    pub const STRANGER: u8 = 2;
    pub const NO_ROOM: u8 = 4;
    pub const UNREADABLE: u8 = 8;
    pub const FEW_WINDOWS: u8 = 16;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    // The first argument of these is a port.
    Frame,
    Request,
    Answer,
    Denial,
    Confirm,
    Lose,
    // The arguments of these are a place in `SHAPES`, and a variant.
    Send,
    Receive,
    /// The body is a key, if it is not to be the peer's.
    Access,
    /// Ends reads and revocations.
    Work,
    Wait,
    Pinning,
    AddPeer,
    Remove,
    Close,
}

const KINDS: [Kind; 15] = {
    use Kind::*;
    [
        Frame, Request, Answer, Denial, Confirm, Lose, Send, Receive, Access, Work, Wait, Pinning,
        AddPeer, Remove, Close,
    ]
};

/// Blocks of 64 bytes are read in place, and shorter ones are packed.
const SHAPES: [(usize, usize); 8] =
    [(8, 1), (0, 1), (256, 1), (64, 4), (16, 16), (100, 1), (5000, 1), (3, 5)];

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub kind: Kind,
    pub arguments: [u8; 2],
    pub body: &'a [u8],
}

impl<'a> Step<'a> {
    pub fn new(kind: Kind, first: u8, second: u8) -> Self {
        Self { kind, arguments: [first, second], body: &[] }
    }

    pub fn arrival(port: Port, packet: &'a Packet) -> Self {
        let (kind, body) = match packet {
            Packet::Request(private_data) => (Kind::Request, &private_data[..]),
            Packet::Answer(private_data) => (Kind::Answer, &private_data[..]),
            Packet::Denial(private_data) => (Kind::Denial, &private_data[..]),
            Packet::Frame { bytes, .. } => (Kind::Frame, &bytes[..]),
        };
        Self { body, ..Self::new(kind, port, 0) }
    }

    pub fn take(script: &mut &'a [u8]) -> Option<Self> {
        let (&[kind, first, second, low, high], rest) = script.split_first_chunk()?;
        let len = usize::from(u16::from_le_bytes([low, high])).min(FRAME_SIZE).min(rest.len());
        let body;
        (body, *script) = rest.split_at(len);
        Some(Self { body, ..Self::new(KINDS[usize::from(kind) % KINDS.len()], first, second) })
    }

    pub fn write(self, script: &mut Vec<u8>) {
        script.extend([self.kind as u8].iter().chain(&self.arguments));
        script.extend((self.body.len() as u16).to_le_bytes().iter().chain(self.body));
    }
}

pub(super) struct Actor {
    pub rig: Rig,
    pub ops: Vec<OpId>,
    /// Its own regions: one writable and one not.
    pub keys: [RemoteKey; 2],
    pub peer_keys: [RemoteKey; 2],
    pub peer: Peer,
    peer_rank: u32,
    is_removing: bool,
    pub is_closing: bool,
}

impl Actor {
    pub fn new(rank: u32, peer_rank: u32, setup: u8) -> Self {
        let has = |bit: u8| setup & bit != 0;
        let mut builder =
            Endpoint::builder().in_place_size(64).max_credits(8).max_handshakes(3).max_reads(2);
        if has(setup::KEYED) {
            let is_stranger = has(setup::STRANGER) && rank != 1;
            builder = builder.key(
                ["a key for fuzzing only", "a key that it never had"][usize::from(is_stranger)],
            );
        }
        if has(setup::NO_ROOM) {
            builder = builder.unexpected_budget(0);
        }
        let mut rig = Rig::new(rank, rank.into(), settings::chosen(&builder).expect("settings"));
        rig.core.device_mut().cannot_pin = has(setup::UNREADABLE);
        rig.core.device_mut().capabilities.limits =
            has(setup::FEW_WINDOWS).then_some(ExposureLimits { windows: 2, pinned_bytes: 256 });
        Self {
            keys: [true, false].map(|writable| rig.expose(512, writable)),
            peer_keys: [no_key(), no_key()],
            peer: rig.core.add_peer(&address(peer_rank)).expect("a new peer"),
            rig,
            peer_rank,
            ops: Vec::new(),
            is_removing: false,
            is_closing: false,
        }
    }

    pub fn perform(&mut self, Step { kind, arguments: [first, second], body }: Step<'_>) {
        let Self { rig, peer, ops, .. } = self;
        let (block, count) = SHAPES[usize::from(first) % SHAPES.len()];
        let (shape, has) = (Shape { block, count }, |bit: u8| second & bit != 0);
        let device = rig.core.device_mut();
        match kind {
            Kind::Frame => {
                device.arrive(first, &Packet::Frame { bytes: body.into(), confirm: false })
            }
            Kind::Request => device.arrive(first, &Packet::Request(padded(body))),
            Kind::Answer => device.arrive(first, &Packet::Answer(padded(body))),
            Kind::Denial => device.arrive(first, &Packet::Denial(padded(body))),
            Kind::Confirm => device.confirm(first),
            Kind::Lose => device.lose(first),
            Kind::Send => {
                let path = if has(1) { Protocol::ZeroCopy } else { Protocol::Eager };
                let mut envelope = Envelope::new(7).protocol(path);
                if has(2) {
                    envelope = envelope.synchronous();
                }
                if has(4) {
                    envelope = envelope.data(9);
                }
                ops.push(rig.send(*peer, envelope, shape));
            }
            Kind::Receive => {
                let filter = if has(1) { Filter::any().source(*peer) } else { Filter::any() };
                ops.push(rig.receive(filter, shape));
            }
            Kind::Access => {
                let action = [
                    Action::Put,
                    Action::Get,
                    Action::Atomic(Atomic::FetchAdd(1)),
                    Action::Atomic(Atomic::CompareSwap { expected: 0, new: 1 }),
                ][usize::from(second % 4)];
                let key = RemoteKey::from_bytes(body);
                let mut target = key.as_ref().unwrap_or(&self.peer_keys[usize::from(has(4))]).at(8);
                if has(8) {
                    target = target.notify(Envelope::new(7));
                }
                let to = if has(16) { rig.core.this() } else { *peer };
                let shape = if second % 4 < 2 { shape } else { Shape::plain(0) };
                ops.push(rig.begin(shape, 1, |core, op| core.access(op, to, action, target)));
            }
            Kind::Work => (0..=first % 4).for_each(|_| _ = device.finish_work()),
            Kind::Wait => self.wait(Duration::from_millis(100 << (first % 10))),
            Kind::Pinning => device.cannot_pin ^= true,
            Kind::AddPeer if self.is_removing => {}
            Kind::AddPeer => *peer = rig.core.add_peer(&address(self.peer_rank)).unwrap_or(*peer),
            Kind::Remove => self.is_removing |= rig.core.start_removal(*peer).is_ok(),
            Kind::Close if self.is_closing => {}
            Kind::Close => {
                self.is_closing = true;
                rig.core.start_close();
            }
        }
        self.rig.settle();
        self.is_removing = self.is_removing && self.rig.core.finish_removal(self.peer).is_none();
    }

    pub fn wait(&mut self, time: Duration) {
        let core = &mut self.rig.core;
        core.device_mut().now = core.device().now + time;
        core.service(false);
    }
}
