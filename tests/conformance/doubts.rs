//! One-sided operations whose link fails: none takes effect twice, and none is wrongly vouched for.

use verbline_kit::Simulation;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_get_outlives_its_link).hardware().seeds(10),
    case!(no_atomic_takes_effect_twice).hardware().seeds(10),
    case!(a_put_in_doubt_fails_the_next_notice_and_flush_and_never_lands_later).simulated(),
    case!(a_notice_that_arrives_has_its_puts_in_place_wherever_the_link_breaks)
        .hardware()
        .seeds(10),
    case!(notices_with_and_without_payloads_keep_their_order_and_their_word_across_a_break)
        .hardware()
        .seeds(4),
    case!(a_put_that_a_later_frame_vouches_for_is_in_no_doubt).simulated(),
    case!(a_revoked_key_fails_its_access_and_no_message),
];

const IN_DOUBT: Error = Error::Access(AccessError::InDoubt);
const WITHHELD: Error = Error::Access(AccessError::NoticeWithheld);

/// Breaks the link after a while that differs from one `turn` to the next.
fn break_soon(w: &World, a: &Node, b: &Node, turn: u64) {
    w.pass(Duration::from_nanos(turn * w.scale(700, 300_000)));
    let (at, other) = if turn.is_multiple_of(2) { (a, b) } else { (b, a) };
    let before = [a, b].map(|node| node.counters().resumes);
    assert!(testing::break_link(at, at.peer(other)));
    w.until(|| a.counters().resumes > before[0] && b.counters().resumes > before[1]);
}

fn a_get_outlives_its_link(w: &World) {
    let (a, b) = w.connected(patient());
    let (peer, (_region, key)) = (a.peer(&b), filled(&b, 1, 300 * KIB));
    for turn in 0..w.scale(8, 2) {
        let lens = [8, 300 * KIB, 5000];
        let gets = lens.map(|len| a.iget(peer, key.at(0), vec![0; len]));
        break_soon(w, &a, &b, turn);
        gets.into_iter().zip(lens).for_each(|(get, len)| _ = w.expect(get, 1, len));
    }
    a.flush(peer).unwrap();
}

fn no_atomic_takes_effect_twice(w: &World) {
    let (a, b) = w.connected(patient());
    let (peer, region) = (a.peer(&b), word(&b));
    let (mut doubts, mut sum) = (0, 0);
    for turn in 0..w.scale(8, 4) {
        // Each adds a digit of its own, so the word shows how often each took effect.
        let digits = (0..4).map(|index| 1 << (2 * (4 * turn + index)));
        let add = |digit| (digit, a.iatomic(peer, region.key().at(0), Atomic::FetchAdd(digit)));
        let adds: Vec<_> = digits.map(add).collect();
        break_soon(w, &a, &b, turn);
        for (digit, add) in adds {
            let (outcome, times) = (w.wait(add).0, value(&region) / digit % 4);
            match outcome {
                Ok(status) => assert_eq!((times, status.data), (1, Some(sum))),
                Err(error) => {
                    assert!(error == IN_DOUBT && times <= 1, "{times} times: {error}");
                    doubts += 1;
                }
            }
            sum += times * digit;
        }
    }
    assert_eq!((value(&region), a.counters().accesses_in_doubt), (sum, doubts));
    // The peer's processor counts what it has done, and an adapter does not.
    let is_emulated = a.counters().emulated_atomics > 0;
    assert!(if is_emulated { doubts == 0 } else { doubts > 0 || w.simulation().is_none() });
}

fn a_put_in_doubt_fails_the_next_notice_and_flush_and_never_lands_later(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, 16));
    let put = a.iput(peer, key.at(0), pattern(1, 8));
    testing::break_link(&a, peer);
    let notify = |tag| a.iput(peer, key.at(8).notify(tag), pattern(tag, 8));
    let (withheld, flushes) = (notify(1), [(); 2].map(|()| a.iflush(peer)));
    assert_eq!(w.wait(put).0, Err(IN_DOUBT));
    let found = contents(&region)[..8].to_vec();
    assert_eq!(w.wait(withheld).0, Err(WITHHELD));
    assert_eq!(flushes.map(|flush| w.wait(flush).0.map(drop)), [Err(IN_DOUBT), Ok(())]);
    w.finish([notify(2)]);
    assert_eq!(w.wait(b.irecv(Filter::any(), Vec::<u8>::new())).0.unwrap().tag, 2);
    assert_eq!(contents(&region)[..8], found);
}

fn a_notice_that_arrives_has_its_puts_in_place_wherever_the_link_breaks(w: &World) {
    const LEN: usize = 20 * KIB;
    let (a, b) = w.connected(patient());
    let (peer, (region, key), mut failures) = (a.peer(&b), filled(&b, 0, 2 * LEN), 0);
    for turn in 0..w.scale(16, 4) {
        let bytes = pattern(turn + 1, 2 * LEN);
        let first = a.iput(peer, key.at(0), bytes[..LEN].to_vec());
        let last = a.iput(peer, key.at(LEN).notify(1), bytes[LEN..].to_vec());
        let message = a.isend(peer, 1, pattern(turn, 8));
        break_soon(w, &a, &b, turn);
        let (first, last) = (w.wait(first).0, w.wait(last).0);
        w.finish([message, a.isend(peer, 1, pattern(turn, 8))]);
        let lens = (0..2 + usize::from(last.is_ok())).map(|_| w.wait(b.irecv(1, vec![0u8; 8])).0);
        let notices = lens.filter(|status| status.as_ref().unwrap().len == 0).count();
        assert_eq!(notices, usize::from(last.is_ok()));
        match last {
            Ok(_) => assert_same(&contents(&region), first.map(|_| &bytes).unwrap()),
            Err(error) => {
                assert!([IN_DOUBT, WITHHELD].contains(&error), "{error}");
                failures += 1;
            }
        }
    }
    assert!(failures > 0 || w.simulation().is_none());
}

fn notices_with_and_without_payloads_keep_their_order_and_their_word_across_a_break(w: &World) {
    const PAGE: usize = 5000;
    let (a, b) = w.connected(patient());
    let (peer, (region, key), (_source, from)) =
        (a.peer(&b), filled(&b, 0, 8 * PAGE), filled(&b, 1, 4 * PAGE));
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(w.now().as_nanos() as u64), [0; 2]);
    for turn in 0..w.scale(24, 4) {
        // A get that is repeated holds back the notices that are decided anew, and no reply.
        let get = a.iget(peer, from.at(0).pages(PAGE, &[3, 2, 1, 0]), vec![0u8; 4 * PAGE]);
        let bytes = |tag: usize| pattern(4 * turn + tag as u64, 2 * PAGE);
        // Each notice is an empty put of its own, or ends the put of its pages.
        let puts = [0, 1, 2, 3].map(|tag| {
            let (numbers, payload) = ([tag + 4, tag], vec![7; 9 * random.usize(..2)]);
            let (pages, alone) = (key.at(0).pages(PAGE, &numbers), random.bool());
            let _first = alone.then(|| a.iput(peer, pages, bytes(tag)));
            let (target, data) = if alone { (key.at(0), vec![]) } else { (pages, bytes(tag)) };
            a.iput(peer, target.notify(tag as u64).payload(&payload), data)
        });
        break_soon(w, &a, &b, turn);
        let (got, pages) = w.wait(get);
        got.unwrap();
        check(1, &pages.chunks(PAGE).rev().collect::<Vec<_>>().concat());
        for (tag, put) in puts.into_iter().enumerate() {
            let outcome = w.wait(put).0;
            outcomes[usize::from(outcome.is_ok())] += 1;
            if let Err(error) = outcome {
                assert!([IN_DOUBT, WITHHELD].contains(&error), "{error}");
                continue;
            }
            assert_eq!(w.wait(b.irecv(Filter::any(), vec![0u8; 9])).0.unwrap().tag, tag as u64);
            let found = contents(&region);
            assert_same(
                &[tag + 4, tag].map(|it| &found[it * PAGE..][..PAGE]).concat(),
                &bytes(tag),
            );
        }
        w.transfer(&a, &b, 0);
        assert_eq!(b.probe(Filter::any(), Some(Duration::ZERO)), Ok(None));
    }
    assert!(outcomes.iter().all(|&count| count > 0) || w.simulation().is_none(), "{outcomes:?}");
}

fn a_put_that_a_later_frame_vouches_for_is_in_no_doubt(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, region, paused) = (a.peer(&b), word(&b), testing::pause_service(&a));
    let put = a.iput(peer, region.key().at(0).notify(1), pattern(1, 8));
    let notice = b.irecv(1, Vec::<u8>::new());
    w.only(&b, || notice.is_done());
    // Its completion is lost with the link.
    testing::break_link(&a, peer);
    drop(paused);
    w.finish([put]);
    a.flush(peer).unwrap();
    assert_eq!(b.counters().unexpected_messages, 0);
}

fn a_revoked_key_fails_its_access_and_no_message(w: &World) {
    w.simulation().into_iter().for_each(Simulation::expect_trespass);
    let (a, b) = w.connected(patient());
    let (peer, revoked, (live, _)) = (a.peer(&b), word(&b), filled(&b, 0, 100));
    revoked.revoke();
    let (key, lens) = (revoked.key(), [8, 100 * KIB, 10 * KIB]);
    for kind in ["put", "get", "add"] {
        let send = |from: &Node, to| lens.map(|len| from.isend(from.peer(to), 1, pattern(1, len)));
        let (before, back) = (send(&a, &b), send(&b, &a));
        let refused = match kind {
            "put" => a.iput(peer, key.at(0).delivered(), vec![1u8; 8]),
            _ => a.iget(peer, key.at(0), vec![0u8; 8 * usize::from(kind == "get")]),
        };
        let add = (kind == "add").then(|| a.iatomic(peer, key.at(0), Atomic::FetchAdd(1)));
        let after = send(&a, &b);
        for (at, len) in [&b, &b, &a].into_iter().flat_map(|at| lens.map(|len| (at, len))) {
            w.expect(at.irecv(1, vec![0; len]), 1, len);
        }
        w.finish([before, back, after].into_iter().flatten());
        let refused = w.wait(refused).0;
        assert_eq!(add.map_or(refused, |add| w.wait(add).0), Err(AccessError::Revoked.into()));
    }
    round_trip(w, &a, peer, &live, 1);
    assert_eq!((value(&revoked), a.counters().connections), (0, 1));
}
