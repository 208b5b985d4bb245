//! Model checks: two real protocol cores under every order of calls, packets, timers and faults.
//!
//! Every scenario is held to every rule. Those in `deep` are for `scripts/soak models`.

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
    scenario.cases.extend((budget.losses > 0).then_some("a close fails"));
    scenario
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
    handshake_with_a_loss: handshake(&[Send, Greet], &[Send], Budget { hurries: 1, ..LOSS });
    handshake_behind_lost_messages: handshake(&[Send, Send], &[Send], LOSS)
        .reaching("a side is told of a connection that it missed");
    handshake_with_a_restart: handshake(&[Send], &[Send], Budget { restarts: 1, hurries: 1, ..CALM });
    handshake_with_a_restart_and_a_loss: handshake(&[Send], &[Send], Budget { restarts: 1, ..LOSS });
    handshake_with_a_timeout: handshake(&[Send, Greet], &[Send], Budget { timeouts: 1, ..CALM });
    handshake_for_a_receive: Scenario {
        budget: Budget { hurries: 1, ..LOSS },
        ..Scenario::new(&[ReceiveFromPeer], &[Send, Close])
    };

    credits_of_the_least_window: credits([6, 6], "4", 0);
    credits_that_grow_and_shrink: credits([5, 2], "6", 2);
    credits_with_no_room: no_room(&[Send, SendLong, Receive, Receive]);

    closing_behind_data: closing(&[SendLong, SendSynchronous, Close], &[Send], true, LOSS);
    closing_at_once: closing(&[SendLong, Close], &[SendSynchronous, Close], true, LOSS);
    closing_with_no_receives: Scenario {
        posted: 0,
        ..closing(&[SendSynchronous, Close], &[SendSynchronous, Close], true, CALM)
    };
    closing_while_connecting: closing(&[Send, Close], &[Send, Close], false, LOSS);
    closing_one_peer: closing(&[Send, Remove], &[Send], true, CALM);
    closing_and_coming_back:
        closing(&[Send, Remove, Greet], &[Send], false, Budget { hurries: 1, ..CALM });
}

mod deep {
    use super::*;

    models! {
        ignored: "for scripts/soak models",
        handshake_with_a_restart_and_a_loss:
            handshake(&[Send, Greet], &[Send], Budget { restarts: 1, hurries: 1, ..LOSS });
        handshake_with_two_restarts: handshake(&[Send], &[Send], Budget { restarts: 2, hurries: 1, ..CALM });
        handshake_with_two_losses_and_a_timeout:
            handshake(&[Send, Greet], &[Send, Greet], Budget { losses: 2, timeouts: 1, ..CALM });
        credits_of_the_least_window: credits([9, 9], "4", 0);
        credits_that_grow_and_shrink: credits([6, 4], "8", 2);
        closing_while_connecting:
            closing(&[SendSynchronous, Close], &[Send, Close], false, Budget { hurries: 1, ..LOSS });
        closing_with_a_restart_and_a_timeout:
            closing(&[SendLong, Close], &[SendSynchronous], false, Budget { restarts: 1, timeouts: 1, ..CALM });
        closing_and_coming_back: closing(&[Send, Remove, Greet], &[Send, Remove, Greet], false, CALM);
    }
}
