//! Hands a network to `stateright`, and explains what it finds.

use std::fmt::Write;
use std::time::Instant;

use rustc_hash::FxHashSet;
use stateright::{Checker, HasDiscoveries, Model, Property};

use super::network::{Move, Network, State};
use super::node::digest;
use super::rules::{CASES, RULES};
use super::scenario::Scenario;

/// The rule that `stateright` cannot check, since it overlooks cycles. The rules about the end of a
/// run rest on it.
const NO_LOOP: &str = "no run goes on for ever";
/// No honest run has nearly so many moves. Epochs and counts of frames can keep a loop's states apart.
const FOR_EVER: usize = 400;

/// Whether to check `rule`. `MODEL_RULE` picks one, so that no other can hide it.
fn is_wanted(rule: &str) -> bool {
    std::env::var("MODEL_RULE").map_or(true, |only| only.is_empty() || only == rule)
}

impl Model for Network {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        vec![self.start()]
    }

    fn actions(&self, state: &State, moves: &mut Vec<Move>) {
        self.moves(state, moves);
    }

    fn next_state(&self, state: &State, next: Move) -> Option<State> {
        Some(self.apply(state, next))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let rules = RULES.iter().filter(|(name, _)| is_wanted(name));
        let cases = CASES.iter().filter(|(name, _)| self.scenario.cases.contains(name));
        // The checker stops when no property is open, so one of them must stay so.
        let unfinished = Property::always("the search goes on", |_, _| true);
        (rules.map(|&(name, holds)| Property::always(name, holds)))
            .chain(cases.map(|&(name, holds)| Property::sometimes(name, holds)))
            .chain([unfinished])
            .collect()
    }
}

/// Visits every state of the scenario, and panics with the moves that break a rule.
pub(super) fn check(scenario: Scenario) {
    let started = Instant::now();
    let names = || RULES.iter().map(|&(name, _)| name);
    assert!(names().chain([NO_LOOP]).any(is_wanted), "MODEL_RULE names no rule");
    let (network, mut moves) = (Network::new(scenario), Vec::new());
    // This comes first, since such a run could keep the other search from ending.
    if is_wanted(NO_LOOP)
        && finds_loop(&network, &network.start(), &mut moves, &mut Default::default())
    {
        fail(&network, NO_LOOP, &moves);
    }
    let builder = network.checker().finish_when(HasDiscoveries::AnyFailures);
    let checker = builder.spawn_bfs().join();
    let (network, mut found) = (checker.model(), checker.discoveries());
    if let Some((rule, path)) = names().find_map(|rule| found.remove_entry(rule)) {
        fail(network, rule, &path.into_actions());
    }
    for case in &network.scenario.cases {
        assert!(found.contains_key(case), "no run reaches the case \"{case}\"");
    }
    let machine = network.machine.lock().expect("no panic");
    let checks_digests = std::env::var_os("MODEL_DIGESTS").is_some();
    let compared = if checks_digests { machine.check_digests() } else { 0 };
    println!(
        "{}: {} states, {} moves, depth {}, {} states of one endpoint, {compared} steps compared, {:.1?}",
        std::thread::current().name().and_then(|name| name.split("models::").last()).unwrap_or(""),
        checker.unique_state_count(),
        checker.state_count(),
        checker.max_depth(),
        machine.states(),
        started.elapsed(),
    );
}

/// The states that a walk has entered, and those of them that it has left.
#[derive(Default)]
struct Walk {
    entered: FxHashSet<u64>,
    left: FxHashSet<u64>,
}

/// If a run from `state` comes back to a state on its way or has no end, leaves its moves in `path`.
fn finds_loop(network: &Network, state: &State, path: &mut Vec<Move>, walk: &mut Walk) -> bool {
    let id = digest(state);
    if path.len() == FOR_EVER || !walk.entered.insert(id) {
        return !walk.left.contains(&id);
    }
    let mut moves = Vec::new();
    network.moves(state, &mut moves);
    for next in moves {
        path.push(next);
        if finds_loop(network, &network.apply(state, next), path, walk) {
            return true;
        }
        path.pop();
    }
    walk.left.insert(id);
    false
}

fn fail(network: &Network, rule: &str, moves: &[Move]) -> ! {
    let (mut state, mut story) = (network.start(), String::new());
    for &next in moves {
        state = network.apply(&state, next);
        let connections = [0, 1].map(|side| state.connection(side));
        let _ = writeln!(
            story,
            "  {next:?}: {} links, connected on {connections:?}",
            state.links.len()
        );
    }
    let [first, second] = state.nodes.each_ref().map(|node| &**node);
    panic!("the rule \"{rule}\" is broken by:\n{story}which leaves\n  {first:?}\n  {second:?}");
}
