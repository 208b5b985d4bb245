//! What two endpoints are asked to do, and what may go wrong meanwhile.

use verbline::testing::internals::settings::{self, Settings};
use verbline::{Builder, Endpoint};

/// The length of a message of three frames.
pub(super) const LONG: usize = 9000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Call {
    Send,
    SendLong,
    SendSynchronous,
    /// Adds the peer again, which lifts its failure, and sends.
    Greet,
    Receive,
    /// A receive that names the peer, and so connects to it.
    ReceiveFromPeer,
    /// Asks to close the link, if the connection is idle.
    CloseIdle,
    Remove,
    Close,
}

/// How often each of these may still happen in one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Budget {
    /// A link fails at one end, at any stage. The other end hears of it at any later time.
    pub losses: u8,
    /// A process dies and starts again at its address. Its packets may outlive it.
    pub restarts: u8,
    /// A deadline passes although the peer is about to answer.
    pub timeouts: u8,
    /// A back-off ends while packets are on their way. That is no fault, and nor is a tick.
    pub hurries: u8,
    /// The service looks for quiet windows to shrink.
    pub ticks: u8,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scenario {
    /// Each side makes its calls in order, at any time. A restarted side makes them again.
    pub calls: [Vec<Call>; 2],
    /// Receives from any peer that each side has posted beforehand.
    pub posted: usize,
    /// Whether they start out connected.
    pub connected: bool,
    /// Whether one poll can find several frames.
    pub batches: bool,
    pub budget: Budget,
    pub settings: Vec<(&'static str, &'static str)>,
    /// The cases in `rules.rs` that some run must reach.
    pub cases: Vec<&'static str>,
}

impl Scenario {
    pub fn new(first: &[Call], second: &[Call]) -> Self {
        Self { calls: [first.into(), second.into()], ..Self::default() }
    }

    pub fn reaching(mut self, case: &'static str) -> Self {
        self.cases.push(case);
        self
    }

    pub fn settings(&self) -> Settings {
        let set = |builder: Builder, &(name, value)| builder.set(name, value).expect("a setting");
        settings::chosen(&self.settings.iter().fold(Endpoint::builder(), set))
            .expect("valid settings")
    }

    /// Whether a side closes, or removes the other.
    pub fn parts(&self) -> bool {
        self.calls.iter().flatten().any(|call| matches!(call, Call::Close | Call::Remove))
    }
}
