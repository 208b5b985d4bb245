//! Model checks: two real protocol cores under every order of calls, packets, timers and faults.
//!
//! Every scenario is held to every rule. Those in `deep` are for `scripts/soak models`.
//!
//! `MODEL_RULE='every wait ends'` checks one rule alone, and `scripts/soak mutants` that each can fail.
//!
//! The models have two endpoints, no job key, no RDMA reads, and a device that is never busy. The
//! simulator covers those. A state is named by a digest, so a new field that decides what the core does
//! belongs in `hash_insides`. `scripts/soak models` looks for a missing one.

mod network;
mod node;
mod rules;
mod scenario;
mod search;

use self::scenario::Call::*;
use self::scenario::{Budget, Call, Scenario};

const CALM: Budget = Budget { losses: 0, restarts: 0, timeouts: 0, hurries: 0, ticks: 0 };
const LOSS: Budget = Budget { losses: 1, ..CALM };

fn handshake(first: &[Call], second: &[Call], budget: Budget) -> Scenario {
    let mut cases = vec!["requests cross"];
    cases.extend((budget.restarts > 0).then_some("a connection is replaced"));
    cases.extend((budget.timeouts > 0).then_some("a send fails"));
    let posted = first.len().max(second.len()) * usize::from(1 + budget.restarts);
    Scenario { posted, budget, cases, ..Scenario::new(first, second) }
}

/// Each message has a frame to itself, and no receive.
fn credits(sends: [usize; 2], max_credits: &'static str, ticks: u8) -> Scenario {
    let mut cases = vec!["a sender waits for credit"];
    cases.extend((max_credits != "4").then_some("a window grows"));
    cases.extend((ticks > 1).then_some("a window shrinks"));
    Scenario {
        calls: sends.map(|count| vec![Send; count]),
        connected: true,
        batches: true,
        budget: Budget { ticks, ..CALM },
        settings: vec![("frame_sharing", "0"), ("max_credits", max_credits)],
        cases,
        ..Scenario::default()
    }
}

/// Neither side has room for a message without a receive, so each takes a question and an answer.
fn no_room(calls: &[Call]) -> Scenario {
    let settings = vec![("unexpected_budget", "0"), ("max_credits", "4")];
    Scenario { connected: true, settings, ..Scenario::new(calls, calls) }
}

fn closing(first: &[Call], second: &[Call], connected: bool, budget: Budget) -> Scenario {
    let mut scenario = Scenario { connected, posted: 3, budget, ..Scenario::new(first, second) };
    let parts = |calls: &[Call]| calls.contains(&Close) || calls.contains(&Remove);
    scenario.cases.extend((parts(first) && parts(second)).then_some("both close at once"));
    scenario.cases.extend((budget.losses > 0).then_some("a close resumes"));
    scenario.cases.extend((budget.timeouts > 0).then_some("a close fails"));
    scenario
}

fn resuming(first: &[Call], second: &[Call], budget: Budget) -> Scenario {
    let mut cases = vec!["both resume at once"];
    cases.extend((budget.losses > 1).then_some("a resume follows a resume"));
    cases.extend((budget.restarts > 0).then_some("a restart meets a resume"));
    Scenario { connected: true, posted: 2, budget, cases, ..Scenario::new(first, second) }
}

fn idling(first: &[Call], second: &[Call], budget: Budget) -> Scenario {
    let scenario = Scenario { connected: true, posted: 2, budget, ..Scenario::new(first, second) };
    scenario.reaching("a send crosses an idle close")
}

macro_rules! models {
    ($($(#[$attribute:meta])? $name:ident: $scenario:expr;)*) => {$(
        #[test]
        $(#[$attribute])?
        fn $name() {
            search::check($scenario);
        }
    )*};
    (ignored: $why:literal, $($name:ident: $scenario:expr;)*) => {
        models! { $(#[ignore = $why] $name: $scenario;)* }
    };
}

models! {
    handshake_head_to_head: handshake(&[Send, Send], &[Send, Send], Budget { hurries: 2, ..CALM });
    handshake_with_a_loss: handshake(&[Send], &[Send], LOSS);
    handshake_behind_lost_messages: Scenario {
        budget: Budget { timeouts: 1, ..LOSS },
        cases: vec!["a side is told of a connection that it missed"],
        ..Scenario::new(&[Send, Send], &[ReceiveFromPeer])
    };
    handshake_with_a_restart: handshake(&[Send], &[Send], Budget { restarts: 1, hurries: 1, ..CALM });
    handshake_with_a_timeout: handshake(&[Send, Greet], &[Send], Budget { timeouts: 1, ..CALM });
    handshake_for_a_receive: Scenario {
        budget: Budget { hurries: 1, ..CALM },
        ..Scenario::new(&[ReceiveFromPeer], &[Send, Close])
    };

    resuming_from_both_sides: resuming(&[SendLong, Send], &[SendSynchronous], LOSS);
    resuming_while_links_fail: resuming(&[Send], &[], Budget { losses: 2, ..CALM });
    resuming_with_a_restart: resuming(&[Send], &[], Budget { restarts: 1, ..LOSS });
    resuming_with_a_timeout: resuming(&[Greet], &[Send], Budget { timeouts: 1, ..LOSS });
    resuming_a_second_connection: Scenario {
        connected: true,
        posted: 2,
        budget: LOSS,
        ..Scenario::new(&[Remove, Greet, Send], &[])
    };

    idle_close_against_a_send: idling(&[CloseIdle, Send], &[CloseIdle, Send], CALM);
    idle_close_with_a_loss: idling(&[CloseIdle], &[Send], LOSS);
    idle_close_against_a_close: idling(&[CloseIdle, Send, Close], &[Send], CALM);

    credits_of_the_least_window: credits([6, 5], "4", 0);
    credits_that_grow_and_shrink: credits([5, 2], "6", 2);
    credits_with_no_room: no_room(&[Send, SendLong, Receive, Receive]);

    closing_behind_data: closing(&[SendLong, SendSynchronous, Close], &[], true, LOSS);
    closing_at_once: closing(&[Close], &[SendSynchronous, Close], true, LOSS);
    closing_with_a_timeout: closing(&[SendLong, Close], &[], true, Budget { timeouts: 1, ..LOSS });
    closing_with_no_receives: Scenario {
        posted: 0,
        ..closing(&[SendSynchronous, Close], &[SendSynchronous, Close], true, CALM)
    };
    closing_while_connecting: closing(&[Send, Close], &[Send, Close], false, CALM);
    closing_one_peer: closing(&[Send, Remove], &[Send], true, CALM);
    closing_and_coming_back:
        closing(&[Send, Remove, Greet], &[Send], false, Budget { hurries: 1, ..CALM });
}

mod deep {
    use super::*;

    models! {
        ignored: "for scripts/soak models",
        handshake_with_a_loss: handshake(&[Send], &[Send], Budget { hurries: 1, ..LOSS });
        handshake_with_a_restart_and_a_loss: handshake(&[Send], &[Send], Budget { restarts: 1, ..LOSS });
        handshake_for_a_receive: Scenario { budget: LOSS, ..Scenario::new(&[ReceiveFromPeer], &[Send, Close]) };
        handshake_with_two_restarts: handshake(&[Send], &[Send], Budget { restarts: 2, hurries: 1, ..CALM });
        resuming_while_links_fail: resuming(&[Send], &[Send], Budget { losses: 2, ..CALM });
        resuming_with_a_restart: resuming(&[Send], &[Send], Budget { restarts: 1, ..LOSS });
        resuming_with_a_timeout: resuming(&[Send, Greet], &[Send], Budget { timeouts: 1, ..LOSS });
        credits_of_the_least_window: credits([8, 8], "4", 0);
        credits_that_grow_and_shrink: credits([6, 4], "8", 2);
        closing_behind_data: closing(&[SendLong, SendSynchronous, Close], &[Send], true, LOSS);
        closing_at_once: closing(&[SendLong, Close], &[SendSynchronous, Close], true, LOSS);
        closing_while_connecting: closing(&[Send, Close], &[Send, Close], false, LOSS);
        closing_with_a_restart_and_a_timeout:
            closing(&[SendLong, Close], &[SendSynchronous], false, Budget { restarts: 1, timeouts: 1, ..CALM });
        closing_and_coming_back: closing(&[Send, Remove, Greet], &[Send, Remove, Greet], false, CALM);
    }
}
