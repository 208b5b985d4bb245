use std::collections::{HashSet, VecDeque};

use super::*;

/// Two sides, the frames on the way to each, and how many data frames each has left to send.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pair {
    credits: [Credits; 2],
    wire: [VecDeque<u16>; 2],
    unsent: [u8; 2],
    resizes: u8,
}

impl Pair {
    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        change(&mut next);
        next
    }

    /// Every step that the rules require of a side, in any order.
    fn duties(&self, side: usize) -> Vec<Self> {
        let send = |pair: &mut Self| {
            let granted = pair.credits[side].spend();
            pair.wire[1 - side].push_back(granted);
        };
        let mut steps = Vec::new();
        if self.unsent[side] > 0 && self.credits[side].may_send() {
            steps.push(self.with(|pair| {
                pair.unsent[side] -= 1;
                send(pair);
            }));
        }
        if self.credits[side].must_return() {
            steps.push(self.with(send));
        }
        if !self.wire[side].is_empty() {
            steps.push(self.with(|pair| {
                let granted = pair.wire[side].pop_front().unwrap();
                pair.credits[side].receive(granted).expect("every frame finds a posted buffer");
                pair.credits[side].recycle();
            }));
        }
        steps
    }

    fn resizings(&self, side: usize) -> Vec<Self> {
        let Some(resizes) = self.resizes.checked_sub(1) else { return Vec::new() };
        let pair = Self { resizes, ..self.clone() };
        vec![
            pair.with(|pair| pair.credits[side].grow(3)),
            pair.with(|pair| _ = pair.credits[side].aim_at(0)),
        ]
    }
}

#[test]
fn no_order_of_events_deadlocks_or_overruns() {
    let start =
        Pair { credits: Default::default(), wire: Default::default(), unsent: [5, 4], resizes: 2 };
    let (mut seen, mut open, mut quiet) = (HashSet::from([start.clone()]), vec![start], 0);
    while let Some(pair) = open.pop() {
        let duties = [pair.duties(0), pair.duties(1)].concat();
        if duties.is_empty() {
            assert_eq!(pair.unsent, [0, 0], "stuck with {:?}", pair.credits);
            assert!(pair.credits.iter().all(Credits::may_send), "quiet with {:?}", pair.credits);
            quiet += 1;
        }
        let next = [duties, pair.resizings(0), pair.resizings(1)].concat();
        open.extend(next.into_iter().filter(|pair| seen.insert(pair.clone())));
    }
    assert!(quiet > 0 && seen.len() > 10_000, "{quiet} quiet states of {}", seen.len());
}

#[test]
fn a_frame_without_credit_is_a_violation() {
    let mut credits = Credits::default();
    for _ in 0..MIN_LIMIT {
        credits.receive(0).unwrap();
        credits.recycle();
    }
    assert_eq!(credits.receive(0), Err("a frame without credit"));
}

#[test]
fn invented_credits_are_a_violation() {
    assert_eq!(Credits::default().receive(MAX_LIMIT - MIN_LIMIT), Ok(()));
    assert!(Credits::default().receive(MAX_LIMIT - MIN_LIMIT + 1).is_err());
    assert!(Credits::default().receive(u16::MAX).is_err());
}
