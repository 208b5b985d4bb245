//! How far a connection has come in closing. Each side says goodbye once, after all its other
//! records, and the link ends when ours is confirmed and the peer's is heard.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Closing {
    #[default]
    Open,
    /// It takes no new message, and finishes what is under way.
    Draining,
    /// Our goodbye has been sent.
    Said,
    /// It is in the peer's memory, and so is everything before it.
    Confirmed,
    /// The peer's goodbye has come first.
    Heard,
    /// Both have been sent, and ours is not yet confirmed.
    Parting,
    Closed,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Drain,
    Say,
    Confirm,
    Hear,
}

impl Closing {
    #[must_use]
    pub fn after(self, step: Step) -> Self {
        match (self, step) {
            (Self::Open, Step::Drain) => Self::Draining,
            (Self::Draining, Step::Say) => Self::Said,
            (Self::Said, Step::Confirm) => Self::Confirmed,
            (Self::Open | Self::Draining, Step::Hear) => Self::Heard,
            (Self::Heard, Step::Say) | (Self::Said, Step::Hear) => Self::Parting,
            (Self::Parting, Step::Confirm) | (Self::Confirmed, Step::Hear) => Self::Closed,
            (state, _) => state,
        }
    }

    pub fn has_said(self) -> bool {
        matches!(self, Self::Said | Self::Confirmed | Self::Parting | Self::Closed)
    }

    pub fn has_heard(self) -> bool {
        matches!(self, Self::Heard | Self::Parting | Self::Closed)
    }

    /// Whether we are leaving, and the peer may lack some of what we sent.
    pub fn is_undrained(self) -> bool {
        matches!(self, Self::Draining | Self::Said)
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    #[test]
    fn it_closes_at_the_last_step_wherever_the_peers_goodbye_falls() {
        for place in 0..4 {
            let mut steps = vec![Drain, Say, Confirm];
            steps.insert(place, Hear);
            let mut state = Closing::Open;
            for (index, step) in steps.into_iter().enumerate() {
                assert_ne!(state, Closing::Closed);
                state = state.after(step);
                assert_eq!(state.has_heard(), index >= place);
                assert_eq!(state.is_undrained(), index < place.min(2));
            }
            assert_eq!(state, Closing::Closed);
        }
    }
}
