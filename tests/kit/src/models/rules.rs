//! What must hold in every state, and the hard cases that a search must show it has met.

use super::network::{Network, Stage, State};
use super::node::{Message, Node, Outcome};
use super::scenario::Call;
use crate::mock::{Alarm, Packet};

type Condition = fn(&Network, &State) -> bool;

pub(super) const RULES: &[(&str, Condition)] = &[
    ("nothing panics", |_, state| both(state, |node, _| !node.panicked)),
    ("no peer is accused", |_, state| both(state, |node, _| node.protocol_errors == 0)),
    ("messages come once and in order", |_, state| {
        both(state, |node, _| node.received().is_sorted_by(|earlier, later| earlier < later))
    }),
    ("a loss is reported", |_, state| both(state, |node, other| !has_unreported_gap(node, other))),
    ("every frame has a buffer", |_, state| {
        state.links.iter().all(|link| {
            link.iter().zip(&state.nodes).all(|(end, node)| {
                let frames = end.coming.iter().filter(|its| matches!(***its, Packet::Frame { .. }));
                let mut ports = node.ports.iter();
                let port = ports.find(|&&(port, _)| end.stage == Stage::Open(port));
                port.is_none_or(|&(_, buffers)| frames.count() <= buffers.into())
            })
        })
    }),
    ("every credit has a buffer", |_, state| {
        let is_shared = state.connection(0).is_some() && state.connection(0) == state.connection(1);
        !(is_shared && state.is_quiet())
            || both(state, |node, other| {
                let mut ports = other.ports.iter();
                ports.any(|&(port, buffers)| Some(port) == other.active && node.credits <= buffers)
            })
    }),
    ("only one connection is made", |network, state| {
        !is_undisturbed(network, state) || both(state, |node, _| node.connections <= 1)
    }),
    ("both sides keep the same link", |_, state| {
        let link = state.connection(0);
        !state.is_quiet() || link == state.connection(1) && state.links.len() == link.iter().len()
    }),
    ("a dead process never displaces its successor", |_, state| {
        (0..2).all(|side| {
            (state.connection(side))
                .is_none_or(|link| state.links[link][1 - side].life == state.met[side])
        })
    }),
    ("no connection moves to a restarted process", |network, state| {
        !network.scenario.connected
            || both(state, |node, _| {
                node.life > 0 || state.met[node.side] == 0 || node.connections > 1
            })
    }),
    ("without a fault everything arrives", |network, state| {
        !(is_undisturbed(network, state) && network.is_over(state))
            || both(state, |node, other| {
                let receivable = node.sends.len().min(other.receives.len());
                node.sends.iter().all(|&(_, outcome)| outcome == Outcome::Done(()))
                    && (0..receivable).all(|number| has_arrived(node, number as u8, other))
            })
    }),
    ("a restarted process is heard", |network, state| {
        let (budget, start) = (state.budget, network.scenario.budget);
        let only_restart =
            (budget.timeouts, budget.restarts + 1) == (start.timeouts, start.restarts);
        !(only_restart && !network.scenario.parts() && network.is_over(state))
            || both(state, |node, other| {
                let mut sends = 0..node.sends.len() as u8;
                node.life == 0 || sends.all(|number| has_arrived(node, number, other))
            })
    }),
    ("a side that removes its peer and comes back is heard", |network, state| {
        network.has_had_fault(state)
            || !network.is_over(state)
            || both(state, |node, other| {
                let mut sends = node.sends.iter().zip(0..other.receives.len() as u8);
                other.parting.is_some()
                    || sends
                        .all(|(&(call, _), at)| call != Call::Greet || has_arrived(node, at, other))
            })
    }),
    ("the pair can always connect again", |network, state| {
        state.recovering.filter(|_| network.is_over(state)).is_none_or(|side| {
            let node = &state.nodes[side];
            has_arrived(node, node.sends.len() as u8 - 1, &state.nodes[1 - side])
                || state.may_try_again(side)
        })
    }),
    ("every wait ends", |network, state| {
        !network.is_over(state)
            || both(state, |node, other| {
                let is_abandoned =
                    node.is_closed() || other.is_closed() && names_peer(network, node);
                !node.is_parting()
                    && node.sends.iter().all(|&(_, outcome)| outcome != Outcome::Waiting)
                    && !(is_abandoned && node.receives.contains(&Outcome::Waiting))
            })
    }),
    ("closing needs no deadline", |network, state| {
        let is_closing = |alarm: &Alarm| matches!(alarm, Alarm::Close);
        !network.is_at_rest(state)
            || !both(state, |node, _| !node.is_interrupted)
            || both(state, |node, _| !node.alarms.iter().any(is_closing))
    }),
    ("a close that succeeds has delivered", |_, state| {
        both(state, |node, other| {
            // The other side takes nothing new once it parts too, and forgets if it restarts.
            let has_promised = matches!(node.parting, Some((_, Outcome::Done(()))))
                && (other.parting, other.life) == (None, 0);
            let is_sent = |&&number: &&u8| node.sends[usize::from(number)].1 == Outcome::Done(());
            let mut sent = node.vouched.iter().filter(is_sent);
            let receives = other.receives.iter().filter(|&&its| its != Outcome::Failed).count();
            let has_receive = |number: u8| usize::from(number) < receives;
            !has_promised
                || sent.all(|&number| !has_receive(number) || has_arrived(node, number, other))
        })
    }),
    ("a lone close loses nothing", |network, state| {
        network.has_had_fault(state)
            || both(state, |node, other| {
                let has_failed = |outcome| outcome == Outcome::Failed;
                node.parting.is_none_or(|(_, outcome)| {
                    other.parting.is_some()
                        || !has_failed(outcome)
                            && !node
                                .vouched
                                .iter()
                                .any(|&at| has_failed(node.sends[usize::from(at)].1))
                })
            })
    }),
    ("a synchronous send that succeeds was received", |_, state| {
        both(state, |node, other| {
            node.sends.iter().zip(0..).all(|(&send, number)| {
                send != (Call::SendSynchronous, Outcome::Done(()))
                    || other.life > 0
                    || has_arrived(node, number, other)
            })
        })
    }),
];

pub(super) const CASES: &[(&str, Condition)] = &[
    ("requests cross", |_, state| {
        (0..2).all(|side| state.links.iter().any(|link| link[side].stage == Stage::Unborn))
    }),
    ("a connection is replaced", |_, state| {
        (0..2).any(|side| {
            let is_new = |link: usize| state.links[link][1 - side].life > 0;
            state.nodes[side].connections > 1 && state.connection(side).is_some_and(is_new)
        })
    }),
    ("a side is told of a connection that it missed", |_, state| {
        !both(state, |node, _| !node.has_missed_messages)
    }),
    ("both resume at once", |_, state| {
        both(state, |node, _| node.is_interrupted)
            && (0..2).all(|side| state.links.iter().any(|link| link[side].stage == Stage::Unborn))
    }),
    ("a resume follows a resume", |network, state| {
        state.budget.losses + 2 <= network.scenario.budget.losses
            && !both(state, |node, _| !(node.has_resumed && node.is_interrupted))
    }),
    ("a close resumes", |_, state| {
        !both(state, |node, _| !(node.has_resumed && node.is_parting()))
    }),
    ("a restart meets a resume", |_, state| {
        !both(state, |node, other| !(node.is_interrupted && other.life > 0))
    }),
    ("a send crosses an idle close", |_, state| {
        !both(state, |node, other| !(node.has_reopened && other.is_interrupted))
    }),
    ("a send fails", |_, state| {
        !both(state, |node, _| node.sends.iter().all(|&(_, outcome)| outcome != Outcome::Failed))
    }),
    ("a sender waits for credit", |_, state| {
        !both(state, |node, _| {
            node.active.is_none() || node.sends.iter().all(|&(_, its)| its != Outcome::Waiting)
        })
    }),
    ("a window grows", |_, state| !both(state, |node, _| node.ports.iter().all(|its| its.1 <= 4))),
    ("a window shrinks", |_, state| {
        state.is_quiet()
            && !both(state, |node, _| !node.has_grown || node.ports.iter().all(|its| its.1 > 4))
    }),
    ("both close at once", |_, state| both(state, |node, _| node.is_parting())),
    ("a close fails", |_, state| {
        !both(state, |node, _| !matches!(node.parting, Some((_, Outcome::Failed))))
    }),
];

/// Whether `holds` for each side, given with the other.
fn both(state: &State, holds: impl Fn(&Node, &Node) -> bool) -> bool {
    let [first, second] = &state.nodes;
    holds(first, second) && holds(second, first)
}

fn is_undisturbed(network: &Network, state: &State) -> bool {
    !network.has_had_fault(state) && !network.scenario.parts()
}

fn has_arrived(from: &Node, number: u8, at: &Node) -> bool {
    at.received().any(|message| message == Message { life: from.life, number })
}

/// Whether a message has overtaken one that was lost, and neither program has had a sign of it.
fn has_unreported_gap(from: &Node, at: &Node) -> bool {
    let knows = |node: &Node| {
        node.life > 0
            || node.parting.is_some()
            || node.receives.contains(&Outcome::Failed)
            || node
                .sends
                .iter()
                .any(|&(call, outcome)| call == Call::Greet || outcome == Outcome::Failed)
    };
    at.received().zip(0..).any(|(message, place)| message.number != place)
        && !knows(from)
        && !knows(at)
}

/// Whether all the node's receives name its peer.
fn names_peer(network: &Network, node: &Node) -> bool {
    network.scenario.posted == 0 && !network.scenario.calls[node.side].contains(&Call::Receive)
}
