//! Large messages: exposed by the sender, read by the receiver, revoked once.

use std::sync::Arc;

use crate::aliased::Aliased;
use crate::kernel;
use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_mebibyte_between_vecs_is_read_and_never_copied),
    case!(auto_takes_the_best_exposure_that_works).hardware(),
    case!(type_2_windows_can_be_forced).hardware(),
    case!(type_1_windows_can_be_forced).hardware(),
    case!(regions_can_be_forced).hardware(),
    case!(a_send_completes_only_after_its_revocation).large(),
    case!(a_window_outlives_its_256_keys).hardware().seeds(1),
    case!(many_transfers_are_in_flight_and_eager_messages_pass_them).large(),
    case!(the_last_of_many_large_sends_can_be_received_first).large().seeds(1),
    case!(two_windows_and_one_read_are_enough).large(),
    case!(reads_keep_to_the_endpoints_cap).hardware().pins_much(),
    case!(peers_share_the_reads_in_turn).simulated(),
    case!(reads_are_short_only_while_answers_wait_behind_them)
        .simulated()
        .on(&[Profile::Mlx5, Profile::Rxe])
        .seeds(2),
    case!(a_message_may_exceed_the_largest_transfer).seeds(1),
    case!(a_message_may_exceed_4_gibibytes)
        .seeds(1)
        .on(&[Profile::Mlx5, Profile::NoWindows])
        .long(),
    case!(a_constant_in_read_only_memory_is_delivered),
    case!(binds_go_without_a_fence_where_none_is_wanted).hardware(),
    case!(pool_buffers_need_no_registration).large(),
    case!(a_pool_lends_each_buffer_once_and_outlives_its_endpoint),
];

fn a_mebibyte_between_vecs_is_read_and_never_copied(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    w.transfer(&a, &b, MIB);
    let exposure = a.route(a.peer(&b)).unwrap().exposure;
    assert_eq!(exposure.is_none(), w.is_shm());
    let regions = exposure == Some(Exposure::Region);
    let windows = exposure.is_some() && !regions;
    assert!(reads(&b) > 0);
    let (a, b) = (a.counters(), b.counters());
    assert_eq!((a.window_binds, a.window_invalidations), (windows.into(), windows.into()));
    assert_eq!((a.regions_exposed, a.regions_revoked), (regions.into(), regions.into()));
    assert_eq!((a.bytes_copied, b.bytes_copied), (0, 0));
}

/// The exposures that must work, where that is known.
fn exposures(w: &World) -> Option<Vec<Exposure>> {
    w.family().map(Profile::exposures)
}

fn auto_takes_the_best_exposure_that_works(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let works = |&way: &Exposure| w.try_open(Endpoint::builder().exposure(way)).is_ok();
    let best = [Exposure::Type2, Exposure::Type1, Exposure::Region].into_iter().find(works);
    assert_eq!(a.route(a.peer(&b)).unwrap().exposure, best);
    assert!(exposures(w).is_none_or(|known| Some(known[0]) == best));
}

fn force(w: &World, exposure: Exposure) {
    let opened = w.try_open(Endpoint::builder().exposure(exposure));
    if let Some(known) = exposures(w) {
        assert_eq!(opened.is_ok(), known.contains(&exposure), "{:?}", opened.as_ref().err());
    }
    let a = match opened {
        Ok(a) => a,
        Err(error) => {
            return assert!(
                matches!(error, Error::Device(DeviceError::NoWindows { .. })),
                "{error}"
            );
        }
    };
    let b = w.open(Endpoint::builder());
    w.burst(&a, &b, 4, 100 * KIB);
    assert_eq!(a.route(a.peer(&b)).unwrap().exposure, Some(exposure));
    let expected = if exposure == Exposure::Region { (0, 4) } else { (4, 0) };
    assert_eq!((a.counters().window_binds, a.counters().regions_exposed), expected);
    assert_eq!(b.counters().bytes_copied, 0);
}

fn type_2_windows_can_be_forced(w: &World) {
    force(w, Exposure::Type2);
}

fn type_1_windows_can_be_forced(w: &World) {
    force(w, Exposure::Type1);
}

fn regions_can_be_forced(w: &World) {
    force(w, Exposure::Region);
}

fn a_send_completes_only_after_its_revocation(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let open = || {
        let now = a.counters();
        now.window_binds + now.regions_exposed - now.window_invalidations - now.regions_revoked
    };
    let send = a.isend(a.peer(&b), 1, pattern(1, MIB));
    w.idle(ms(50));
    assert_eq!((send.is_done(), open(), reads(&b)), (false, (!w.is_shm()).into(), 0));
    let receive = b.irecv(1, vec![0; MIB]);
    w.until(|| send.is_done());
    assert_eq!(open(), 0);
    w.expect(receive, 1, MIB);
}

fn a_window_outlives_its_256_keys(w: &World) {
    for exposure in exposures(w).unwrap_or(vec![Exposure::Auto]) {
        let builder = Endpoint::builder().protocol(Protocol::ZeroCopy).max_windows(2);
        let (a, b) = w.pair(builder.exposure(exposure));
        (0..w.amount(600, 270)).for_each(|_| w.transfer(&a, &b, 64));
        assert_eq!(a.counters().zero_copy_fallbacks, 0);
    }
}

fn many_transfers_are_in_flight_and_eager_messages_pass_them(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let sends: Vec<_> = (0..32).map(|id| a.isend(a.peer(&b), id, pattern(id, 64 * KIB))).collect();
    w.transfer(&a, &b, 8);
    let counters = a.counters();
    assert!(counters.window_binds + counters.regions_exposed >= 4 || w.is_shm());
    assert!(!sends.iter().any(Request::is_done));
    let receives: Vec<_> = (0..32).rev().map(|id| (id, b.irecv(id, vec![0; 64 * KIB]))).collect();
    for (id, receive) in receives {
        w.expect(receive, id, 64 * KIB);
    }
    w.finish(sends);
}

fn the_last_of_many_large_sends_can_be_received_first(w: &World) {
    // An emulated device would take a minute to read them all, so there the rest are discarded.
    let (len, wanted) = w.amount((40 * KIB, 10_000), (64, 100));
    let (a, b) = w.pair(Endpoint::builder().protocol(Protocol::ZeroCopy).max_windows(8));
    let (peer, bytes) = (a.peer(&b), Arc::<[u8]>::from(pattern(1, len)));
    let sends: Vec<_> = (0..10_000).map(|tag| a.isend(peer, tag, bytes.clone())).collect();
    for tag in (0..10_000).rev().take(wanted) {
        w.expect(b.irecv(tag, vec![0; len]), 1, len);
    }
    for _ in wanted..10_000 {
        drop(b.claim(Filter::any(), None).unwrap().unwrap());
    }
    w.finish(sends);
}

fn two_windows_and_one_read_are_enough(w: &World) {
    let scarce = Endpoint::builder().max_windows(2).max_reads(1).max_pinned(64 * KIB);
    let (a, b) = w.pair(scarce.send_buffers(4).send_queue_depth(8).max_credits(4));
    let post = |from: &Node, to: &Node| -> Vec<_> {
        (0..6).map(|id| from.isend(from.peer(to), id, pattern(id, 150 * KIB))).collect()
    };
    let sends = [post(&a, &b), post(&b, &a)];
    let receives =
        [&a, &b].map(|at| [5, 0, 3, 1, 4, 2].map(|id| (id, at.irecv(id, vec![0; 150 * KIB]))));
    for (id, receive) in receives.into_iter().flatten() {
        w.expect(receive, id, 150 * KIB);
    }
    w.finish(sends.into_iter().flatten());
}

fn reads_keep_to_the_endpoints_cap(w: &World) {
    let root = w.open(Endpoint::builder().max_reads(3));
    let senders: [Node; 2] = w.pair(Endpoint::builder()).into();
    let sends = senders.each_ref().map(|from| from.isend(from.peer(&root), 1, pattern(1, 3 * MIB)));
    w.until(|| root.counters().unexpected_messages == 2);
    let paused = testing::pause_service(&root);
    let receives = [(); 2].map(|()| root.irecv(1, vec![0; 3 * MIB]));
    assert_eq!(root.counters().rdma_reads, 3);
    drop(paused);
    for receive in receives {
        w.expect(receive, 1, 3 * MIB);
    }
    w.finish(sends);
}

fn peers_share_the_reads_in_turn(w: &World) {
    let root = w.open(Endpoint::builder().max_reads(1));
    let (greedy, modest) = w.pair(Endpoint::builder());
    let sends = [(&greedy, 1, 12 * MIB), (&modest, 2, 64 * KIB)]
        .map(|(from, id, len)| from.isend(from.peer(&root), id, pattern(id, len)));
    w.until(|| root.counters().unexpected_messages == 2);
    let (long, short) = (root.irecv(1, vec![0; 12 * MIB]), root.irecv(2, vec![0; 64 * KIB]));
    w.expect(short, 2, 64 * KIB);
    assert!(!long.is_done(), "one peer kept the only read to itself");
    w.expect(long, 1, 12 * MIB);
    w.finish(sends);
}

fn reads_are_short_only_while_answers_wait_behind_them(w: &World) {
    const LEN: usize = 8 * MIB;
    let (reader, sender) = w.connected(Endpoint::builder().max_reads(2));
    let pool = reader.pool(1, LEN).unwrap();
    let reads_beside = |id: u64, small_messages: &dyn Fn()| {
        let before = reads(&reader);
        let receive = reader.irecv(1, pool.take().unwrap());
        let send = sender.isend(sender.peer(&reader), 1, pattern(id, LEN));
        w.until(|| reads(&reader) > before);
        small_messages();
        let (status, buffer) = w.wait(receive);
        assert_eq!(status.unwrap().len, LEN);
        check(id, &buffer);
        w.finish([send]);
        reads(&reader) - before
    };
    let tell = || reader.send(reader.peer(&sender), 2, &[]).unwrap();
    let answer = || {
        w.transfer(&sender, &reader, 8);
        tell();
    };
    assert_eq!(reads_beside(1, &tell), 8, "a program that only sends may be about to compute");
    assert_eq!(reads_beside(2, &answer), 4 + 64, "4 MiB go in reads of 64 KiB");
    assert_eq!(reads_beside(3, &|| ()), 8);
}

fn a_message_may_exceed_the_largest_transfer(w: &World) {
    // The lowest limit of a real adapter is the 8 MiB of SoftRoCE on Linux 6.1.
    let (a, b) = w.pair(Endpoint::builder());
    w.transfer(&a, &b, 9 * MIB + 1);
    assert!(reads(&b) > 1);
    assert_eq!(b.counters().bytes_copied, 0);
}

fn a_message_may_exceed_4_gibibytes(w: &World) {
    let (tiles, zeros) = ((4 << 30) / Aliased::TILE + 2, vec![0; Aliased::TILE]);
    let source = Aliased::new(tiles, &pattern(1, Aliased::TILE), &pattern(2, Aliased::TILE));
    let target = Aliased::new(tiles, &zeros, &zeros);
    let (a, b) = w.pair(Endpoint::builder());
    // SAFETY: both mappings outlive the endpoints, and are untouched until both have completed.
    unsafe {
        b.post_recv(1, &target.iov(), 0);
        a.post_send(a.peer(&b), 1, &source.iov(), 0);
    }
    let mut done = Vec::new();
    w.until(|| {
        a.poll(&mut done, 1);
        b.poll(&mut done, 1);
        done.len() == 2
    });
    assert!(done.into_iter().all(|completion| completion.result.unwrap().len == source.len));
    assert_same(target.last_two_tiles(), source.last_two_tiles());
    assert!(reads(&b) >= (source.len / MIB) as u64 || w.is_shm());
}

fn a_constant_in_read_only_memory_is_delivered(w: &World) {
    static CONSTANT: [u8; 100_000] = [0x5a; 100_000];
    if let Some(sim) = w.simulation() {
        sim.mark_read_only(&CONSTANT);
    }
    let (a, b) = w.pair(Endpoint::builder());
    let send = a.isend(a.peer(&b), 1, &CONSTANT[..]);
    assert_same(&w.wait(b.irecv(1, vec![0; CONSTANT.len()])).1, &CONSTANT);
    w.finish([send]);
    let counters = a.counters();
    assert_eq!((counters.window_binds, counters.bytes_copied), (0, 0));
    assert_eq!(counters.regions_exposed, u64::from(!w.is_shm()));
}

/// This is the path of every real adapter. SoftRoCE bears it as long as no packet is lost.
fn binds_go_without_a_fence_where_none_is_wanted(w: &World) {
    for exposure in [Exposure::Type2, Exposure::Type1] {
        let builder = Endpoint::builder().fence_binds(false).protocol(Protocol::ZeroCopy);
        let Ok(a) = w.try_open(builder.clone().exposure(exposure)) else {
            assert!(!kernel::is_softroce(w.device()));
            continue;
        };
        let b = w.open(builder);
        w.burst(&a, &b, 300, 5000);
        let it = a.counters();
        assert!(it.window_binds > 0);
        assert_eq!(it.work_requests, it.frames_sent + it.window_binds + it.window_invalidations);
    }
}

fn pool_buffers_need_no_registration(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (source, target) = (a.pool(2, 256 * KIB).unwrap(), b.pool(2, 256 * KIB).unwrap());
    let before = [&a, &b].map(|node| node.counters().registrations);
    for (id, len) in (0..).zip([256 * KIB, 8, 100 * KIB]) {
        let mut buffer = source.take().unwrap();
        buffer.set_len(len).unwrap();
        buffer.copy_from_slice(&pattern(id, len));
        let send = a.isend(a.peer(&b), 1, buffer);
        let (status, buffer) = w.wait(b.irecv(1, target.take().unwrap()));
        assert_same(&buffer[..status.unwrap().len], &pattern(id, len));
        w.finish([send]);
    }
    // A pool grants no remote access, so a region exposure and an iWARP read register all the same.
    if a.route(a.peer(&b)).unwrap().exposure != Some(Exposure::Region) {
        assert_eq!(a.counters().registrations, before[0]);
    }
    if w.profile()
        .map_or(kernel::is_softroce(w.device()) || w.is_shm(), |profile| profile != Profile::Iwarp)
    {
        assert_eq!(b.counters().registrations, before[1]);
    }
}

fn a_pool_lends_each_buffer_once_and_outlives_its_endpoint(w: &World) {
    let a = w.open(Endpoint::builder());
    let pool = a.pool(2, 1000).unwrap();
    let (mut first, mut second) = (pool.take().unwrap(), pool.take().unwrap());
    assert!(pool.take().is_none());
    assert!(first.set_len(first.capacity() + 1).is_err());
    first.fill(1);
    second.fill(2);
    drop(a);
    assert_same(&first, &[1; 1000]);
    drop(second);
    assert!(pool.take().is_some());
}
