//! What really happened over many seeds. A run that has stopped doing something must not pass.

use std::collections::BTreeMap;
use std::fmt;

use verbline::Counters;
use verbline_kit::Call;

macro_rules! kinds {
    ($(#[$doc:meta])* $name:ident: $($kind:ident)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($kind,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];
        }
    };
}

kinds! {
    /// Counted when it has succeeded.
    Op: Eager MultiFrame ZeroCopy Synchronous ToSelf BlockingSend DroppedSend Inject
        Receive Truncated BlockingReceive DroppedReceive Cancel Probe Claim DroppedClaim
        Active Reply Put Get FetchAdd CompareSwap Flush Notify DroppedAccess Expose
        Vectored Strided Pooled ReadOnly Raw
        Lookup AddAgain CleanClose CleanRemoval Keyed Unkeyed
}

kinds! {
    /// Counted when it is dealt.
    Fault: DeviceCall Kill Crash Close Removal Restart Partition HealedPartition Outage Stop
        SlowHandshakes LateHandshakes Backlog PinLimit Revocation Stranger BrokenLink
}

kinds! {
    /// What the faults led to.
    Effect: PeerError DeviceError Closed AccessError FailedOpen LostMessage
        ReceiveFromTheDead InDoubt CutRail
}

/// The library's own word that each of its paths was taken.
const PATHS: &[&str] = &[
    "unexpected_messages",
    "credit_frames",
    "credit_stalls",
    "inline_frames",
    "window_binds",
    "regions_exposed",
    "rdma_reads",
    "rdma_writes",
    "rdma_atomics",
    "emulated_atomics",
    "zero_copy_fallbacks",
    "probes",
    "head_to_head",
    "lnaks_sent",
    "cnaks_sent",
    "resumes",
    "idle_closes",
    "reopens",
    "frames_repeated",
    "kept_frames_copied",
    "rails_joined",
    "rails_dropped",
    "bytes_striped",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Op(Op),
    Fault(Fault),
    Struck(Call),
    Effect(Effect),
    Path(&'static str),
}

#[derive(Default, PartialEq)]
pub struct Census(BTreeMap<Event, u64>);

impl Census {
    pub fn count(&mut self, event: Event) {
        *self.0.entry(event).or_default() += 1;
    }

    pub fn ran(&mut self, op: Op) {
        self.count(Event::Op(op));
    }

    pub fn saw(&mut self, effect: Effect) {
        self.count(Event::Effect(effect));
    }

    pub fn add_paths(&mut self, counters: &Counters) {
        for (name, count) in counters.iter().filter(|(name, n)| *n > 0 && PATHS.contains(name)) {
            *self.0.entry(Event::Path(name)).or_default() += count;
        }
    }

    pub fn missing(&self) -> Vec<Event> {
        (Op::ALL.iter().copied().map(Event::Op))
            .chain(Fault::ALL.iter().copied().map(Event::Fault))
            .chain(Call::ALL.iter().copied().map(Event::Struck))
            .chain(Effect::ALL.iter().copied().map(Event::Effect))
            .chain(PATHS.iter().copied().map(Event::Path))
            .filter(|event| !self.0.contains_key(event))
            .collect()
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(event, count)| write!(f, "\ncensus {event:?} {count}"))
    }
}
