//! Writes and atomics that keep the rules, and a region that is revoked under them.

use verbline::testing::internals::device::adapter::ACCESS_REFUSED;

use super::*;

#[test]
fn only_an_iwarp_write_completes_before_it_is_placed() {
    for (profile, at_completion) in [(Profile::Mlx5, 7), (Profile::Iwarp, 0)] {
        let mut pair = Pair::new(profile);
        let region = pair.b.register(Access::Shared { write: true, atomic: false }).unwrap();
        pair.a.bytes[0] = 7;
        pair.a.write(pair.b.span.first(1), region.remote_key);
        while pair.a.poll().is_empty() {
            assert!(pair.step());
        }
        assert_eq!(pair.b.bytes[0], at_completion);
        pair.a.bytes[0] = 8;
        pair.run();
        assert_eq!(pair.b.bytes[0], 7);
        pair.b.adapter.deregister(region.id);
        pair.release();
    }
}

#[test]
fn a_revoked_region_fails_the_access_and_both_queue_pairs() {
    let mut pair = Pair::new(Profile::Mlx5);
    pair.b.adapter.on_loan(pair.b.span, false);
    let (live, gone) = (pair.b.register(SHARED).unwrap(), pair.b.register(SHARED).unwrap());
    pair.b.adapter.deregister(gone.id);
    pair.b.post_receives(1);
    pair.a.read(pair.b.span.first(1), live.remote_key);
    pair.a.write(pair.b.span.first(1), gone.remote_key);
    pair.a.send(true);
    pair.run();
    let outcomes: Vec<_> = pair.a.poll().iter().map(|done| done.outcome).collect();
    assert!(matches!(outcomes[..], [Ok(_), Err(ACCESS_REFUSED), Err(_)]), "{outcomes:?}");
    assert!(pair.b.poll()[0].outcome.is_err());
    pair.b.adapter.deregister(live.id);
    pair.release();
}

#[test]
fn an_atomic_on_a_loopback_link_completes_while_the_clock_stands_still() {
    let mut side = Side::new(&SharedFabric::new(1), Profile::Mlx5);
    side.link = side.adapter.loopback(0, side.cq, SIZES).unwrap();
    let region = side.register(SHARED).unwrap();
    for found in [0u64, 5, 10] {
        side.add(side.word() + 64, region.remote_key);
        assert!(side.poll()[0].outcome.is_ok());
        assert_eq!(side.bytes[..8], found.to_ne_bytes());
    }
    side.adapter.deregister(region.id);
    side.release();
}
