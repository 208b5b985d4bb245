//! Two endpoints and the links between them: every move that can come next, and what it does.
//!
//! A link keeps its packets in order, and nothing orders two links. A confirmation travels apart
//! from the frames. When one end closes, the other gets any first part of what was on its way.

use std::sync::Mutex;

use super::node::{Input, Known, Machine, Node, Outcome};
use super::scenario::{Budget, Call, Scenario};
use crate::mock::{Alarm, Deed, Packet, Port};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    /// The request has not arrived.
    #[default]
    Unborn,
    Open(Port),
    Closed,
}

/// One side's end of a link.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct End {
    pub stage: Stage,
    /// Which life of that side opened it.
    pub life: u8,
    pub coming: Vec<Known<Packet>>,
    /// Confirmations on their way.
    confirmed: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Move {
    Call {
        side: usize,
        call: Call,
    },
    Deliver {
        side: usize,
        link: usize,
        packets: usize,
    },
    Confirm {
        side: usize,
        link: usize,
    },
    /// The side finds that the link has ended.
    Lose {
        side: usize,
        link: usize,
    },
    Ring {
        side: usize,
        alarm: Alarm,
    },
    Tick {
        side: usize,
    },
    Restart {
        side: usize,
    },
    /// After all else is over, the side adds its peer again and sends one last message.
    Recover {
        side: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct State {
    pub nodes: [Known<Node>; 2],
    pub links: Vec<[End; 2]>,
    /// How many of its calls each side has made.
    made: [usize; 2],
    pub budget: Budget,
    /// The latest life of the other side that each has been connected to.
    pub met: [u8; 2],
    /// The side that sent the last message.
    pub recovering: Option<usize>,
    /// Whether that is its second try.
    tried_again: bool,
}

pub(super) struct Network {
    pub scenario: Scenario,
    pub machine: Mutex<Machine>,
}

fn is_back_off(alarm: Alarm) -> bool {
    matches!(alarm, Alarm::Redial | Alarm::Awaited)
}

impl State {
    /// Whether nothing is on its way, not even the news of a link's end.
    pub fn is_quiet(&self) -> bool {
        let is_quiet = |end: &End| end.coming.is_empty() && end.confirmed == 0;
        self.links.iter().flatten().all(|end| is_quiet(end) && end.stage != Stage::Closed)
    }

    /// Whether the side's last message failed, as one does to tell it of a connection that it missed.
    pub fn may_try_again(&self, side: usize) -> bool {
        self.nodes[side].has_missed_messages && !self.tried_again
    }

    /// The link of the side's connection.
    pub fn connection(&self, side: usize) -> Option<usize> {
        self.link_at(side, self.nodes[side].active?)
    }

    fn link_at(&self, side: usize, port: Port) -> Option<usize> {
        self.links.iter().position(|link| link[side].stage == Stage::Open(port))
    }
}

impl Network {
    pub fn new(scenario: Scenario) -> Self {
        Self { machine: Mutex::new(Machine::new(&scenario)), scenario }
    }

    fn boot(&self, side: usize, life: u8) -> Known<Node> {
        let mut machine = self.machine.lock().expect("no panic");
        let new = machine.start(side, life);
        (0..self.scenario.posted)
            .fold(new, |node, _| machine.step(&node, Input::Call(Call::Receive)).0)
    }

    pub fn start(&self) -> State {
        let mut state = State {
            nodes: [0, 1].map(|side| self.boot(side, 0)),
            links: Vec::new(),
            made: [0; 2],
            budget: self.scenario.budget,
            met: [0; 2],
            recovering: None,
            tried_again: false,
        };
        if self.scenario.connected {
            self.feed(&mut state, 1, Input::Call(Call::Receive), None);
            self.feed(&mut state, 0, Input::Call(Call::Send), None);
            for side in [1, 0, 1] {
                state = self.apply(&state, Move::Deliver { side, link: 0, packets: 1 });
            }
            assert!(state.is_quiet() && state.nodes.iter().all(|node| node.active.is_some()));
        }
        state
    }

    fn next_call(&self, state: &State, side: usize) -> Option<Call> {
        let call = self.scenario.calls[side].get(state.made[side]);
        call.copied().filter(|_| !state.nodes[side].is_parting())
    }

    /// The moves that happen sooner or later unless a fault comes first.
    fn duties(&self, state: &State, moves: &mut Vec<Move>) {
        for side in 0..2 {
            moves.extend(self.next_call(state, side).map(|call| Move::Call { side, call }));
            for (link, ends) in state.links.iter().enumerate() {
                let End { stage, coming, confirmed, .. } = &ends[side];
                let most = if self.scenario.batches { coming.len() } else { coming.len().min(1) };
                moves.extend((1..=most).map(|packets| Move::Deliver { side, link, packets }));
                moves.extend((*confirmed > 0).then_some(Move::Confirm { side, link }));
                if *stage != Stage::Closed && ends[1 - side].stage == Stage::Closed {
                    moves.push(Move::Lose { side, link });
                }
            }
        }
        if !state.is_quiet() {
            return;
        }
        // Time passes. Back-offs are short, and a deadline comes only if nothing else can help.
        // Nobody answers for a closed endpoint, so further attempts would change nothing. One that
        // resumes only to close refuses them too, and its own back-off must get its turn.
        let alarms = || {
            (0..2).flat_map(|side| state.nodes[side].alarms.iter().map(move |&alarm| (side, alarm)))
        };
        let is_futile = |side: usize| {
            let (node, other) = (&state.nodes[side], &state.nodes[1 - side]);
            let is_finishing =
                other.is_interrupted && other.is_parting() && other.alarms.contains(&Alarm::Redial);
            (other.is_closed() || is_finishing && !node.is_interrupted)
                && node.alarms.contains(&Alarm::GiveUp)
        };
        let ring = |(side, alarm)| Move::Ring { side, alarm };
        moves.extend(
            alarms().filter(|&(side, alarm)| is_back_off(alarm) && !is_futile(side)).map(ring),
        );
        if moves.is_empty() {
            moves.extend(alarms().filter(|&(_, alarm)| !is_back_off(alarm)).map(ring));
        }
    }

    /// Whether all that was begun has run its course, with no help from a deadline.
    pub fn is_at_rest(&self, state: &State) -> bool {
        state.is_quiet() && (0..2).all(|side| self.next_call(state, side).is_none())
    }

    pub fn is_over(&self, state: &State) -> bool {
        self.is_at_rest(state) && {
            let mut moves = Vec::new();
            self.duties(state, &mut moves);
            moves.is_empty()
        }
    }

    /// A lost link does not count, since it must cost nothing.
    pub fn has_had_fault(&self, state: &State) -> bool {
        let faults = |budget: Budget| (budget.restarts, budget.timeouts);
        faults(state.budget) != faults(self.scenario.budget)
    }

    pub fn moves(&self, state: &State, moves: &mut Vec<Move>) {
        if state.nodes.iter().any(|node| node.panicked) {
            return;
        }
        self.duties(state, moves);
        if let Some(side) = state.recovering {
            let tries_again = moves.is_empty() && state.may_try_again(side);
            moves.extend(tries_again.then_some(Move::Recover { side }));
            return;
        }
        let Budget { losses, restarts, timeouts, hurries, ticks } = state.budget;
        if moves.is_empty() && !state.nodes.iter().any(|node| node.is_closed()) {
            moves.extend([0, 1].map(|side| Move::Recover { side }));
        }
        let duties = moves.len();
        for side in (0..2).filter(|&side| !state.nodes[side].is_closed()) {
            for &alarm in &state.nodes[side].alarms {
                let (ring, left) = (
                    Move::Ring { side, alarm },
                    if is_back_off(alarm) { hurries } else { timeouts },
                );
                moves.extend((left > 0 && !moves[..duties].contains(&ring)).then_some(ring));
            }
            for (link, ends) in state.links.iter().enumerate() {
                let is_whole = ends.iter().all(|end| end.stage != Stage::Closed);
                moves.extend((losses > 0 && is_whole).then_some(Move::Lose { side, link }));
            }
            moves.extend((restarts > 0).then_some(Move::Restart { side }));
            moves.extend((ticks > 0).then_some(Move::Tick { side }));
        }
    }

    pub fn apply(&self, before: &State, next: Move) -> State {
        let mut state = before.clone();
        let port = |side: usize, link: usize| match before.links[link][side].stage {
            Stage::Open(port) => port,
            Stage::Unborn | Stage::Closed => Port::MAX,
        };
        match next {
            Move::Call { side, call } => {
                state.made[side] += 1;
                self.feed(&mut state, side, Input::Call(call), None);
            }
            Move::Deliver { side, link, packets } => {
                let ends = &mut state.links[link];
                let packets: Vec<_> = ends[side].coming.drain(..packets).collect();
                let confirms =
                    |it: &&Known<Packet>| matches!(***it, Packet::Frame { confirm: true, .. });
                if ends[1 - side].stage != Stage::Closed {
                    ends[1 - side].confirmed += packets.iter().filter(confirms).count() as u8;
                }
                self.feed(&mut state, side, Input::Arrive(port(side, link), packets), Some(link));
            }
            Move::Confirm { side, link } => {
                state.links[link][side].confirmed -= 1;
                self.feed(&mut state, side, Input::Confirm(port(side, link)), None);
            }
            Move::Lose { side, link } => {
                state.budget.losses -=
                    u8::from(before.links[link][1 - side].stage != Stage::Closed);
                match before.links[link][side].stage {
                    Stage::Open(port) if before.nodes[1 - side].is_closed() => {
                        self.feed(&mut state, side, Input::LoseForGood(port), None)
                    }
                    Stage::Open(port) => self.feed(&mut state, side, Input::Lose(port), None),
                    _ => state.links[link][side].close(),
                }
            }
            Move::Ring { side, alarm } => {
                let mut duties = Vec::new();
                self.duties(before, &mut duties);
                let Budget { hurries, timeouts, .. } = &mut state.budget;
                *if is_back_off(alarm) { hurries } else { timeouts } -=
                    u8::from(!duties.contains(&next));
                self.feed(&mut state, side, Input::Ring(alarm), None);
            }
            Move::Tick { side } => {
                state.budget.ticks -= 1;
                self.feed(&mut state, side, Input::Tick, None);
            }
            Move::Restart { side } => {
                state.budget.restarts -= 1;
                state.nodes[side] = self.boot(side, before.nodes[side].life + 1);
                (state.made[side], state.met[side]) = (0, 0);
                let ends = state.links.iter_mut().map(|link| &mut link[side]);
                ends.filter(|end| end.stage != Stage::Unborn).for_each(End::close);
            }
            Move::Recover { side } => {
                state.tried_again = state.recovering.replace(side).is_some();
                // Receives take any earlier messages first, until one is left waiting.
                let is_waiting = |state: &State| {
                    let node = &state.nodes[1 - side];
                    node.panicked || node.receives.last() == Some(&Outcome::Waiting)
                };
                while !is_waiting(&state) {
                    self.feed(&mut state, 1 - side, Input::Call(Call::Receive), None);
                }
                self.feed(&mut state, side, Input::Call(Call::Greet), None);
            }
        }
        state.links.retain(|link| link.iter().any(|end| end.stage != Stage::Closed));
        for side in 0..2 {
            let life = state.connection(side).map_or(0, |link| state.links[link][1 - side].life);
            state.met[side] = state.met[side].max(life);
        }
        state
    }

    /// Gives a side its input, and carries out what it does. A request has arrived on `calling`.
    fn feed(&self, state: &mut State, side: usize, input: Input, calling: Option<usize>) {
        let (node, deeds) = self.machine.lock().expect("no panic").step(&state.nodes[side], input);
        for (port, deed, packet) in deeds.iter() {
            let link = match deed {
                Deed::Called => calling,
                Deed::Sent(Packet::Request(_)) => {
                    state.links.push(Default::default());
                    Some(state.links.len() - 1)
                }
                Deed::Sent(_) | Deed::Closed => state.link_at(side, *port),
            };
            let ends = &mut state.links[link.expect("the port is open")];
            (ends[side].stage, ends[side].life) = (Stage::Open(*port), node.life);
            if *deed == Deed::Closed {
                ends[side].close();
            } else if ends[1 - side].stage != Stage::Closed {
                ends[1 - side].coming.extend(packet.clone());
            }
        }
        state.nodes[side] = node;
    }
}

impl End {
    fn close(&mut self) {
        *self = Self { stage: Stage::Closed, life: self.life, ..Self::default() };
    }
}
