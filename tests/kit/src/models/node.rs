//! One endpoint as a state machine, whose steps the real protocol core works out.
//!
//! A core cannot be cloned, so a state is kept as the inputs that first led to it, and replayed to
//! take a step. Each step is taken once and remembered. Two endpoints have few states each, however
//! many they have together.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use verbline::testing::internals::OpId;
use verbline::testing::internals::device::{Connect, FIRST_RECEIVES};
use verbline::testing::internals::protocol::wire::for_repeating;
use verbline::testing::internals::settings::Settings;
use verbline::{Envelope, Filter, Name, Peer};

use super::scenario::{Call, LONG, Scenario};
use crate::mock::{Alarm, Deed, Packet, Port};
use crate::rig::{Rig, Shape, address};

pub(super) fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A value that is cheap to copy and to compare, by its digest.
#[derive(Debug)]
pub(super) struct Known<T>(u64, Arc<T>);

impl<T: Hash> From<T> for Known<T> {
    fn from(value: T) -> Self {
        Self(digest(&value), Arc::new(value))
    }
}

impl<T> Clone for Known<T> {
    fn clone(&self) -> Self {
        Self(self.0, self.1.clone())
    }
}

impl<T> PartialEq for Known<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Known<T> {}

impl<T> Hash for Known<T> {
    fn hash<H: Hasher>(&self, into: &mut H) {
        self.0.hash(into);
    }
}

impl<T> Deref for Known<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.1
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Input {
    Call(Call),
    /// Packets that one poll finds.
    Arrive(Port, Vec<Known<Packet>>),
    Confirm(Port),
    Lose(Port),
    /// The same, once the other side has closed.
    LoseForGood(Port),
    Ring(Alarm),
    Tick,
}

/// How far an operation, a close or a removal has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Outcome<T = ()> {
    Waiting,
    Done(T),
    Failed,
}

/// A message's tag: which life of its sender, and which of that life's sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Message {
    pub life: u8,
    pub number: u8,
}

/// An endpoint's state.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Node {
    pub side: usize,
    /// How often it has restarted.
    pub life: u8,
    pub sends: Vec<(Call, Outcome)>,
    pub receives: Vec<Outcome<Message>>,
    /// Its last close or removal, and the sends that this answers for.
    pub parting: Option<(Call, Outcome)>,
    pub vouched: Vec<u8>,
    /// The open ports, each with its receive buffers.
    pub ports: Vec<(Port, u16)>,
    pub credits: u16,
    pub has_grown: bool,
    pub active: Option<Port>,
    pub alarms: Vec<Alarm>,
    pub connections: u64,
    pub has_resumed: bool,
    pub has_reopened: bool,
    /// Whether it has a connection without a link.
    pub is_interrupted: bool,
    pub has_missed_messages: bool,
    pub protocol_errors: u64,
    pub panicked: bool,
    insides: u64,
}

impl Node {
    pub fn is_closed(&self) -> bool {
        matches!(self.parting, Some((Call::Close, Outcome::Done(()) | Outcome::Failed)))
    }

    pub fn is_parting(&self) -> bool {
        matches!(self.parting, Some((_, Outcome::Waiting)))
    }

    pub fn received(&self) -> impl Iterator<Item = Message> + Clone {
        self.receives.iter().filter_map(|outcome| match *outcome {
            Outcome::Done(message) => Some(message),
            _ => None,
        })
    }
}

/// An endpoint while it is replayed.
struct Live {
    rig: Rig,
    node: Node,
    other: Name,
    peer: Peer,
    sends: Vec<OpId>,
    receives: Vec<OpId>,
    /// Digests of the records that came and went on its connection. They stand for the transfers.
    traffic: [u64; 2],
}

fn open(side: usize, life: u8, settings: &Settings) -> Rig {
    Rig::new(side as u32, 2 * u64::from(life) + side as u64, settings.clone())
}

impl Live {
    fn new(side: usize, life: u8, settings: &Settings) -> Self {
        let (mut rig, other) = (open(side, life, settings), address(1 - side as u32));
        let peer = rig.core.add_peer(&other).expect("a new peer");
        let (sends, receives, traffic) = Default::default();
        let node = Node { side, life, ..Node::default() };
        Self { rig, node, other: other.name(), peer, sends, receives, traffic }
    }

    fn call(&mut self, call: Call) {
        let Self { rig, node, peer, .. } = self;
        match call {
            Call::Send | Call::SendLong | Call::SendSynchronous | Call::Greet => {
                if call == Call::Greet {
                    *peer = rig.core.add_peer(&address(1 - node.side as u32)).expect("a peer");
                }
                let number = node.sends.len() as u8;
                let mut envelope = Envelope::new(u64::from(node.life << 6 | number));
                if call == Call::SendSynchronous {
                    envelope = envelope.synchronous();
                }
                let len = if call == Call::SendLong { LONG } else { 8 };
                self.sends.push(rig.send(*peer, envelope, Shape::plain(len)));
                node.sends.push((call, Outcome::Waiting));
            }
            Call::Receive | Call::ReceiveFromPeer => {
                let filter = if call == Call::ReceiveFromPeer {
                    Filter::any().source(*peer)
                } else {
                    Filter::any()
                };
                self.receives.push(rig.receive(filter, Shape::plain(LONG)));
                node.receives.push(Outcome::Waiting);
            }
            Call::CloseIdle => rig.core.ask_to_close_idle(*peer),
            Call::Close | Call::Remove => {
                // What an earlier failure lost was reported then, as a failed peer.
                let is_intact = node.connections <= 1 && rig.core.failed_peers().is_empty();
                node.vouched = (0..node.sends.len() as u8).filter(|_| is_intact).collect();
                node.parting = Some((call, Outcome::Waiting));
                match call {
                    Call::Close => rig.core.start_close(),
                    _ => rig.core.start_removal(*peer).expect("the peer is known"),
                }
            }
        }
    }

    fn note_traffic(&mut self, direction: usize, packet: &Packet) {
        if let Packet::Frame { bytes, .. } = packet {
            let hash = &mut self.traffic[direction];
            // Where one frame ends and the next begins must not matter. A payload's middle says nothing.
            for &byte in for_repeating(bytes.clone()).iter().take(256) {
                *hash = (*hash ^ u64::from(byte) ^ 0x100).wrapping_mul(0x100_0000_01b3);
            }
        }
    }

    fn take(&mut self, input: &Input) -> Vec<(Port, Deed)> {
        let (core, connections) = (&mut self.rig.core, self.node.connections);
        match *input {
            Input::Call(call) => self.call(call),
            Input::Arrive(port, ref packets) => {
                packets.iter().for_each(|packet| core.device_mut().arrive(port, packet))
            }
            Input::Confirm(port) => core.device_mut().confirm(port),
            Input::Lose(port) => core.device_mut().lose(port),
            Input::LoseForGood(port) => core.device_mut().lose_for_good(port),
            Input::Ring(alarm) => core.ring(self.other, &core.device().links(), alarm),
            Input::Tick => core.tick(),
        }
        if self.node.is_closed() {
            // Nobody listens any more.
            let device = self.rig.core.device_mut();
            device.ports().into_iter().for_each(|(_, link, _)| device.close(link));
        } else {
            self.rig.settle();
            self.collect();
        }
        let deeds = std::mem::take(&mut self.rig.core.device_mut().deeds);
        if self.node.connections != connections {
            self.traffic = [0; 2];
        }
        if let Input::Arrive(_, packets) = input {
            packets.iter().for_each(|packet| self.note_traffic(0, packet));
        }
        for (_, deed) in &deeds {
            if let Deed::Sent(packet) = deed {
                self.note_traffic(1, packet);
            }
        }
        if !self.rig.core.has_connection(self.other) {
            self.traffic = [0; 2];
        }
        deeds
    }

    fn collect(&mut self) {
        let Self { rig, node, peer, .. } = self;
        node.connections = rig.core.counters().connections;
        node.has_resumed = rig.core.counters().resumes > 0;
        node.has_reopened = rig.core.counters().reopens > 0;
        node.has_missed_messages = rig.core.has_missed_messages();
        node.has_grown |=
            rig.core.device().ports().iter().any(|&(.., posted)| posted > FIRST_RECEIVES);
        let ended = |is_ok| if is_ok { Outcome::Done(()) } else { Outcome::Failed };
        if let Some((call, outcome @ Outcome::Waiting)) = &mut node.parting {
            let result = match call {
                Call::Close => rig.core.finish_close(),
                _ => rig.core.finish_removal(*peer),
            };
            *outcome = result.map_or(Outcome::Waiting, |result| ended(result.is_ok()));
        }
        for (&op, (_, outcome)) in self.sends.iter().zip(&mut node.sends) {
            *outcome = rig.collect(op).map_or(*outcome, |(result, _)| ended(result.is_ok()));
        }
        for (&op, outcome) in self.receives.iter().zip(&mut node.receives) {
            match rig.collect(op) {
                Some((Ok(status), bytes)) => {
                    let tag = status.tag as u8;
                    let is_whole = bytes[..status.len].iter().all(|&byte| byte == tag);
                    assert!(is_whole && [8, LONG].contains(&status.len), "a damaged message");
                    *outcome = Outcome::Done(Message { life: tag >> 6, number: tag & 63 });
                }
                Some((Err(_), _)) => *outcome = Outcome::Failed,
                None => {}
            }
        }
    }

    fn describe(mut self, incarnations: &[u64]) -> Node {
        let links = self.rig.core.device().links();
        let mut alarms = self.rig.core.take_alarms(self.other, &links);
        alarms.retain(|_| !self.node.is_closed());
        let (core, counters) = (&self.rig.core, self.rig.core.counters());
        let mut insides = DefaultHasher::new();
        core.hash_insides(self.other, &links, incarnations, &mut insides);
        // What is left of messages that wait for a receive, and whether the handle is still good.
        (counters.unexpected_messages, counters.unexpected_bytes).hash(&mut insides);
        (&self.traffic, core.peer_address(self.peer).is_ok()).hash(&mut insides);
        core.device().kept().hash(&mut insides);
        let active = core.active_port(self.other, &links);
        Node {
            is_interrupted: active.is_none() && alarms.contains(&Alarm::Outage),
            ports: core.device().ports().iter().map(|&(port, _, posted)| (port, posted)).collect(),
            credits: core.credits_held(self.other),
            active,
            alarms,
            protocol_errors: counters.protocol_errors,
            insides: insides.finish(),
            ..self.node
        }
    }
}

/// Where an input leads, and what the endpoint does on the way. Each packet has its digest.
pub(super) type Step = (Known<Node>, Arc<[(Port, Deed, Option<Known<Packet>>)]>);
type Past = (Known<Node>, Input);

/// Every state and step that has been seen.
pub(super) struct Machine {
    settings: Settings,
    incarnations: Vec<u64>,
    /// The first way to each state but the initial ones, and the last other way.
    pasts: FxHashMap<Known<Node>, (Option<Past>, Option<Past>)>,
    steps: FxHashMap<Past, Step>,
}

impl Machine {
    pub fn new(scenario: &Scenario) -> Self {
        let settings = scenario.settings();
        let lives = (0..=scenario.budget.restarts).flat_map(|life| [(0, life), (1, life)]);
        let incarnations =
            lives.map(|(side, life)| open(side, life, &settings).core.incarnation()).collect();
        Self { settings, incarnations, pasts: Default::default(), steps: Default::default() }
    }

    pub fn states(&self) -> usize {
        self.pasts.len()
    }

    pub fn start(&mut self, side: usize, life: u8) -> Known<Node> {
        let node = Known::from(Live::new(side, life, &self.settings).describe(&self.incarnations));
        self.pasts.entry(node.clone()).or_default();
        node
    }

    pub fn step(&mut self, from: &Known<Node>, input: Input) -> Step {
        let past = (from.clone(), input);
        if let Some(step) = self.steps.get(&past) {
            return step.clone();
        }
        let step = self.replay(from, &[&past.1]);
        (self.pasts.entry(step.0.clone()))
            .and_modify(|(_, other)| *other = Some(past.clone()))
            .or_insert_with(|| (Some(past.clone()), None));
        self.steps.insert(past, step.clone());
        step
    }

    /// The last step of `inputs`, taken on a new core that has been brought to `from`.
    fn replay(&self, from: &Known<Node>, inputs: &[&Input]) -> Step {
        let before = |node| self.pasts[node].0.as_ref();
        let history = std::iter::successors(before(from), |(node, _)| before(node));
        let history: Vec<_> = history.map(|(_, input)| input).collect();
        let run = || {
            let (mut live, mut deeds) = (Live::new(from.side, from.life, &self.settings), vec![]);
            for input in history.iter().rev().chain(inputs) {
                deeds = live.take(input);
            }
            (live.describe(&self.incarnations), deeds)
        };
        let (node, deeds) = catch_unwind(AssertUnwindSafe(run))
            .unwrap_or_else(|_| (Node { panicked: true, ..Node::clone(from) }, Vec::new()));
        let deeds = deeds.into_iter().map(|(port, deed)| {
            let packet = if let Deed::Sent(packet) = &deed { Some(packet.clone()) } else { None };
            (port, deed, packet.map(Known::from))
        });
        (node.into(), deeds.collect())
    }

    /// Takes each step again by another way to its state. A difference shows that two states were
    /// taken for one, so the search was not complete. Returns how many steps it compared.
    pub fn check_digests(&self) -> usize {
        let compared = self.steps.iter().filter_map(|((node, input), step)| {
            let (before, way) = self.pasts[node].1.as_ref()?;
            let again = self.replay(before, &[way, input]);
            assert!(
                again == *step,
                "`hash_insides` misses something that decides what {input:?} does to {node:?}:\n{step:?}\n{again:?}"
            );
            Some(())
        });
        compared.count()
    }
}
