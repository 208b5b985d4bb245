use proptest::prelude::*;

use super::posted::{Numbered, Posted};
use super::unexpected::Unexpected;
use super::*;

fn source(number: u64) -> Peer {
    Peer::new(number as u32, 1)
}

impl Numbered for usize {
    const NONE: Self = usize::MAX;

    fn number(&self) -> Option<usize> {
        Some(*self)
    }
}

#[derive(Clone, Debug)]
enum Step {
    Arrive(Heading),
    Receive(Filter),
    Probe(Filter),
    Cancel(prop::sample::Index),
    Leave(Peer),
    GiveBack(prop::sample::Index),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    // The first and the last are counted in one class.
    let context =
        || prop::sample::select(&[0, 1, 32][..]).prop_map(|id| Context { id, active: false });
    let heading = (1..4u64, context(), 0..32u64).prop_map(|(from, context, tag)| Heading {
        source: source(from),
        context,
        tag,
    });
    // More masks than there are indexes, so that some are evicted.
    let ignore = || prop_oneof![6 => Just(0), 1 => Just(u64::MAX), 2 => 0..32u64];
    let filter = || {
        (prop::option::of(1..4u64), context(), 0..32u64, ignore()).prop_map(
            |(from, context, tag, ignore)| Filter {
                context,
                source: from.map(source),
                tag,
                ignore,
            },
        )
    };
    let step = prop_oneof![
        40 => heading.prop_map(Step::Arrive),
        40 => filter().prop_map(Step::Receive),
        10 => filter().prop_map(Step::Probe),
        5 => any::<prop::sample::Index>().prop_map(Step::Cancel),
        10 => any::<prop::sample::Index>().prop_map(Step::GiveBack),
        1 => (1..4u64).prop_map(|from| Step::Leave(source(from))),
    ];
    prop::collection::vec(step, 0..600)
}

/// MPI's rule, written down directly.
fn accepts(filter: &Filter, heading: &Heading) -> bool {
    filter.context == heading.context
        && filter.source.is_none_or(|peer| peer == heading.source)
        && (filter.tag ^ heading.tag) & !filter.ignore == 0
}

proptest! {
    #[test]
    fn matching_agrees_with_two_plain_lists(steps in steps()) {
        let (mut posted, mut unexpected) = (Posted::new(), Unexpected::new());
        let mut receives: Vec<(Filter, usize)> = Vec::new();
        let mut messages: Vec<(Heading, usize)> = Vec::new();
        let (mut arrivals, mut received) = (std::collections::HashMap::new(), Vec::new());
        for (id, step) in steps.into_iter().enumerate() {
            match step {
                Step::Arrive(heading) => {
                    let first = receives.iter().position(|(filter, ..)| accepts(filter, &heading));
                    let taken = posted.take(heading);
                    prop_assert_eq!(taken, first.map(|first| receives.remove(first).1));
                    arrivals.insert(id, (heading, id as u64 + 1));
                    if first.is_none() {
                        unexpected.insert(heading, arrivals[&id].1, id);
                        messages.push((heading, id));
                    } else {
                        received.push(id);
                    }
                }
                Step::Receive(filter) | Step::Probe(filter) => {
                    let first = messages.iter().position(|(heading, _)| accepts(&filter, heading));
                    let place = unexpected.find(&filter);
                    prop_assert_eq!(place.map(|place| *unexpected.get(place)), first.map(|first| messages[first].1));
                    match (step, place.zip(first)) {
                        (Step::Probe(_), _) => {}
                        (_, Some((place, first))) => {
                            received.push(messages.remove(first).1);
                            prop_assert_eq!(Some(&unexpected.remove(place)), received.last());
                        }
                        (_, None) => {
                            posted.push(&filter, id);
                            receives.push((filter, id));
                        }
                    }
                }
                Step::Cancel(which) if !receives.is_empty() => {
                    let (_, id) = receives.remove(which.index(receives.len()));
                    prop_assert_eq!(posted.remove(id), id);
                }
                Step::GiveBack(which) if !received.is_empty() => {
                    let id = received.remove(which.index(received.len()));
                    let (heading, serial) = arrivals[&id];
                    unexpected.insert(heading, serial, id);
                    messages.insert(messages.partition_point(|message| message.1 < id), (heading, id));
                }
                Step::Cancel(_) | Step::GiveBack(_) => {}
                Step::Leave(gone) => {
                    let named = receives.extract_if(.., |(filter, ..)| filter.source == Some(gone));
                    prop_assert_eq!(posted.drain(Some(gone)), named.map(|(_, id)| id).collect::<Vec<_>>());
                    let sent = messages.extract_if(.., |(heading, _)| heading.source == gone);
                    prop_assert_eq!(unexpected.drain(|heading, _| heading.source == gone), sent.map(|(_, id)| id).collect::<Vec<_>>());
                }
            }
        }
    }
}

#[test]
fn the_line_is_served_again_once_the_queue_has_drained() {
    let heading = |tag| Heading { source: source(1), context: Context::default(), tag };
    let mut posted = Posted::new();
    (0..4_usize).for_each(|number| posted.push(&Filter::new(1), number));
    assert_eq!(posted.take(heading(2)), None);
    for number in 0..4 {
        assert_eq!(posted.take(heading(1)), Some(number));
        posted.push(&Filter::new(1), 4 + number);
    }
    assert!((0..4).all(|_| posted.serve_front(heading(1), |_| true)));
}

#[test]
fn a_receive_that_waits_holds_up_only_the_messages_that_it_could_take() {
    let heading = |tag| Heading { source: source(1), context: Context::default(), tag };
    for (waiting, is_passed) in [(Filter::new(1), true), (Filter::new(1).ignore(2), false)] {
        let mut posted = Posted::new();
        posted.push(&waiting, 0_usize);
        assert_eq!(posted.take(heading(4)), None);
        posted.push(&Filter::new(3), 1);
        assert_eq!(posted.serve_front(heading(3), |_| true), is_passed);
    }
}
