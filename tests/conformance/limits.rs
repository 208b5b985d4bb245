//! Locked memory: a low limit slows a message down, and one that is too low is named.

use crate::child::limited;
use crate::pages::Pages;
use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_message_may_exceed_the_locked_memory_limit).seeds(1),
    case!(a_hopeless_limit_is_named_with_the_need_and_the_cure).hardware(),
    case!(a_pool_above_the_limit_is_refused_and_harms_nothing).hardware(),
    case!(a_hopeless_limit_fails_only_the_peers_that_need_verbs).hardware().real(),
    case!(a_hopeless_limit_is_named_on_a_host_with_two_adapters).simulated(),
    case!(a_forbidden_device_fails_only_the_peers_that_need_verbs).in_guest().real(),
    case!(memory_above_the_limit_fails_only_the_accesses_that_need_verbs).hardware().real(),
    case!(a_pool_that_a_later_adapter_cannot_pin_costs_no_connection).simulated(),
    case!(a_dropped_pool_is_unpinned_with_no_connection_and_no_call).hardware().seeds(1),
    case!(a_region_has_the_room_of_a_pool_that_was_just_dropped).hardware().seeds(1),
    case!(peers_see_the_first_write_to_a_page_that_they_may_only_read).seeds(1),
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

/// Checks that endpoints left to choose work on shared memory. Returns why they do not reach a
/// host that has verbs, and one that is in the same plight.
fn errors_without_verbs(w: &World) -> [Option<Error>; 2] {
    let [a, b] = [(); 2].map(|()| w.adopt(Endpoint::open().unwrap()));
    assert_eq!(a.transports(), [Transport::Shm]);
    let afar = Address::new(Name::new(1, 1), "192.0.2.2:18515".parse().unwrap());
    let stranded = testing::on_another_host(&Endpoint::open().unwrap().address());
    let errors = [afar, stranded].map(|to| a.send(a.add_peer(&to).unwrap(), 1, &[]).err());
    w.transfer(&a, &b, MIB);
    round_trip(w, &a, a.peer(&b), &filled(&b, 0, 100 * KIB).0, 1);
    errors
}

fn a_hopeless_limit_fails_only_the_peers_that_need_verbs(w: &World) {
    if limited(w, 64 * KIB).is_some() {
        errors_without_verbs(w).into_iter().for_each(|error| assert_names_limit(error, 64 * KIB));
    }
}

fn a_hopeless_limit_is_named_on_a_host_with_two_adapters(w: &World) {
    let host = w.sim().host_on(w.profile().unwrap(), &[0, 1]);
    w.sim().limit_locked_memory(host, 64 * KIB);
    assert_names_limit(w.sim().open_on(host, Endpoint::builder()).err(), 64 * KIB);
}

fn a_forbidden_device_fails_only_the_peers_that_need_verbs(w: &World) {
    const FILE: &str = "/dev/infiniband/rdma_cm";
    if !w.is_child() {
        // The file is covered by one that only root may open, for the child alone.
        let cover = format!("mount --bind \"$(mktemp)\" {FILE} && exec \"$@\"");
        w.run_in_child(&["unshare", "--mount", "sh", "-c", &cover, "sh"]);
        return;
    }
    crate::other::become_ordinary_user();
    let denied = Some(Error::Device(DeviceError::Permission(FILE.into())));
    assert_eq!(w.try_open(Endpoint::builder()).err(), denied);
    assert_eq!(errors_without_verbs(w), [denied.clone(), denied]);
}

fn memory_above_the_limit_fails_only_the_accesses_that_need_verbs(w: &World) {
    let Some(open) = limited(w, 8 * MIB) else { return };
    let [owner, local] = [(); 2].map(|()| w.adopt(Endpoint::open().unwrap()));
    let remote = open().unwrap();
    assert_names_limit(remote.expose(9 * MIB, Permission::ReadWrite).err(), 8 * MIB);
    let (region, key) = filled(&owner, 0, 9 * MIB);
    w.finish([local.iput(local.peer(&owner), key.at(8 * MIB), pattern(1, 8 * KIB))]);
    w.expect(local.iget(local.peer(&owner), key.at(8 * MIB), vec![0; 8 * KIB]), 1, 8 * KIB);

    let peer = remote.peer(&owner);
    for access in [Endpoint::iput, Endpoint::iget] {
        let error = w.wait(access(&remote, peer, key.at(0), vec![0; 8])).0.unwrap_err();
        assert!(matches!(error, Error::Access(AccessError::Unpinned { .. })), "{error}");
        let text = error.to_string();
        assert!(text.contains("9216 KiB") && text.contains("ulimit -l"), "{text}");
    }
    drop(region);
    round_trip(w, &remote, peer, &filled(&owner, 0, 8 * KIB).0, 2);

    let pool = owner.pool(90, 100 * KIB).unwrap();
    for to in [&local, &remote] {
        send_from_pool(w, &pool, &owner, to);
    }
}

fn send_from_pool(w: &World, pool: &Pool, from: &Node, to: &Node) {
    let mut buffer = pool.take().unwrap();
    let len = buffer.len();
    buffer.copy_from_slice(&pattern(3, len));
    let send = from.isend(from.peer(to), 1, buffer);
    w.expect(to.irecv(1, vec![0; len]), 3, len);
    w.finish([send]);
}

fn a_pool_that_a_later_adapter_cannot_pin_costs_no_connection(w: &World) {
    let host = w.sim().host_on(w.profile().unwrap(), &[0, 1]);
    w.sim().limit_locked_memory(host, 8 * MIB);
    let a = w.adopt(w.sim().open_on(host, Endpoint::builder()).unwrap());
    send_from_pool(w, &a.pool(90, 100 * KIB).unwrap(), &a, &w.open(Endpoint::builder()));
}

fn a_dropped_pool_is_unpinned_with_no_connection_and_no_call(w: &World) {
    let a = w.open(Endpoint::builder());
    let (before, pool) = (a.counters().pinned_bytes, a.pool(1, MIB).unwrap());
    // The service has had its first turn.
    w.pass(ms(50));
    drop(pool);
    let deadline = w.now() + ms(45_000);
    while a.counters().pinned_bytes > before {
        assert!(w.now() < deadline, "the pool stays pinned");
        w.pass(ms(5));
    }
}

fn a_region_has_the_room_of_a_pool_that_was_just_dropped(w: &World) {
    let Some(open) = limited(w, 8 * MIB) else { return };
    let a = open().unwrap();
    let _paused = testing::pause_service(&a);
    drop(a.pool(5, MIB).unwrap());
    a.expose(5 * MIB, Permission::ReadWrite).unwrap();
}

/// A driver that pinned the kernel's shared page of zeros would go on showing that.
fn peers_see_the_first_write_to_a_page_that_they_may_only_read(w: &World) {
    let ((a, b), pages) = (w.pair(Endpoint::builder()), Pages::new(32 * KIB));
    assert_same(&pages.to_vec(), &[0; 32 * KIB]);
    // SAFETY: the pages outlive the region.
    let region = unsafe { b.expose_raw(pages.iov(0, pages.1)[0], Permission::ReadOnly) }.unwrap();
    pages.write(&pattern(1, pages.1));
    w.expect(a.iget(a.peer(&b), region.key().at(0), vec![0; pages.1]), 1, pages.1);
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
