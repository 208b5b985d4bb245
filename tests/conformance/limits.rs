//! Locked memory: a low limit slows a message down, and one that is too low is named.

use crate::child::limited;
use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_message_may_exceed_the_locked_memory_limit).seeds(1),
    case!(a_hopeless_limit_is_named_with_the_need_and_the_cure).hardware(),
    case!(a_pool_above_the_limit_is_refused_and_harms_nothing).hardware(),
    case!(messages_are_copied_when_nothing_more_can_be_pinned).simulated(),
    case!(pinned_memory_stays_within_max_pinned).hardware(),
];

fn a_message_may_exceed_the_locked_memory_limit(w: &World) {
    let Some(open) = limited(w, 8 * MIB) else { return };
    let (a, b) = (open().unwrap(), open().unwrap());
    w.transfer(&a, &b, 64 * MIB);
    assert!(reads(&b) > 0);
}

#[track_caller]
fn assert_names_limit(error: Option<Error>, expected: usize) {
    let Some(error @ Error::Device(DeviceError::LockedMemory { limit, needed, .. })) = error else {
        panic!("expected the locked-memory limit, found {error:?}");
    };
    assert!(limit == expected && needed > limit, "{error}");
    let text = error.to_string();
    assert!(text.contains(&format!("{} KiB", limit / KIB)) && text.contains("ulimit -l"), "{text}");
}

fn a_hopeless_limit_is_named_with_the_need_and_the_cure(w: &World) {
    let Some(open) = limited(w, 64 * KIB) else { return };
    assert_names_limit(open().err(), 64 * KIB);
}

fn a_pool_above_the_limit_is_refused_and_harms_nothing(w: &World) {
    let Some(open) = limited(w, 8 * MIB) else { return };
    let (a, b) = (open().unwrap(), open().unwrap());
    assert_names_limit(a.pool(9, MIB).err(), 8 * MIB);
    w.transfer(&a, &b, MIB);
}

fn messages_are_copied_when_nothing_more_can_be_pinned(w: &World) {
    for starved in [0, 1] {
        let nodes: [Node; 2] = w.connected(Endpoint::builder()).into();
        let (sim, host) = (w.sim(), w.sim().host_of(&nodes[starved]));
        sim.limit_locked_memory(host, sim.resources(host).pinned);
        w.burst(&nodes[0], &nodes[1], 3, 300 * KIB);
        assert!(nodes.iter().any(|node| node.counters().zero_copy_fallbacks > 0));
    }
}

fn pinned_memory_stays_within_max_pinned(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().max_pinned(256 * KIB).max_credits(4));
    let most = [&a, &b].map(|node| node.counters().pinned_bytes + 256 * KIB as u64);
    let receives: Vec<_> = (0..8).map(|_| b.irecv(1, vec![0; 400 * KIB])).collect();
    let sends: Vec<_> = (0..8).map(|id| a.isend(a.peer(&b), 1, pattern(id, 400 * KIB))).collect();
    w.until(|| {
        assert!(a.counters().pinned_bytes <= most[0] && b.counters().pinned_bytes <= most[1]);
        sends.iter().all(Request::is_done)
    });
    for (id, receive) in (0..).zip(receives) {
        w.expect(receive, id, 400 * KIB);
    }
}
