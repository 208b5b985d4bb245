//! Puts and gets that succeed: sizes, layouts, scarce memory, flushes, notifications and counters.

use verbline::raw::IoVec;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(puts_and_gets_of_every_size_touch_only_their_bytes).large().seeds(1),
    case!(long_accesses_are_not_copied).hardware(),
    case!(lists_are_put_and_got_back_to_back).large(),
    case!(strided_accesses_leave_their_gaps_alone).large(),
    case!(a_put_may_come_from_read_only_memory).large(),
    case!(accesses_stay_within_max_pinned).hardware().seeds(1),
    case!(an_access_may_exceed_the_locked_memory_left).hardware().seeds(1),
    case!(accesses_are_copied_when_nothing_can_be_pinned).simulated(),
    case!(accesses_queue_in_order_while_connecting).large(),
    case!(a_stream_of_puts_holds_up_no_message).simulated(),
    case!(a_key_serves_whoever_is_passed_its_bytes).large(),
    case!(an_endpoint_can_access_its_own_region),
    case!(one_key_serves_every_adapter).in_guest(),
    case!(the_target_of_an_access_makes_no_call).hardware(),
    case!(a_flush_ends_after_every_earlier_access).large().seeds(10),
    case!(a_notification_comes_after_its_data).large().seeds(10),
    case!(a_counter_counts_each_end_once).large(),
    case!(raw_accesses_reach_the_callers_own_memory).large(),
];

fn puts_and_gets_of_every_size_touch_only_their_bytes(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let sizes = [0, 1, 8, 220, 221, 4095, 4096, 4097, 32 * KIB, MIB, 3 * MIB + 1];
    for (id, len) in (1..).zip(sizes) {
        let (region, key) = filled(&b, 0, len + 10);
        let (peer, mut expected) = (a.peer(&b), contents(&region));
        expected[3..3 + len].copy_from_slice(&pattern(id, len));
        a.put(peer, key.at(3), &pattern(id, len)).unwrap();
        a.flush(peer).unwrap();
        assert_same(&contents(&region), &expected);
        let mut found = vec![0xee; len + 2];
        a.get(peer, key.at(3), &mut found[1..=len]).unwrap();
        assert_same(&found, &[&[0xee], &pattern(id, len)[..], &[0xee]].concat());
    }
    assert_eq!([a.counters().puts, a.counters().gets], [sizes.len() as u64; 2]);
}

fn a_stream_of_puts_holds_up_no_message(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (_region, key)) = (a.peer(&b), filled(&b, 0, 64));
    let puts: Vec<_> = (0..2000).map(|id| a.iput(peer, key.at(0), pattern(id, 64))).collect();
    w.transfer(&a, &b, 3000);
    let ended = puts.iter().filter(|put| put.is_done()).count();
    assert!(ended < 1000, "the message waited for {ended} puts");
    w.finish(puts);
}

fn long_accesses_are_not_copied(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    round_trip(w, &a, a.peer(&b), &filled(&b, 0, MIB).0, 1);
    let counters = a.counters();
    assert_eq!((counters.bytes_copied, b.counters().bytes_copied), (0, 0));
    assert!(counters.rdma_writes > 0 && counters.rdma_reads > 0);
}

fn lists_are_put_and_got_back_to_back(w: &World) {
    const LEN: usize = 200_000;
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, LEN));
    let cuts: [&[usize]; 4] = [&[70_000], &[5, 0, 40_000, 4097], &[5000], &[1, 900, 4096, 33_000]];
    for (id, lengths) in (1..).zip(cuts) {
        w.finish([a.iput(peer, key.at(0), cut(&pattern(id, LEN), lengths))]);
        w.finish([a.iflush(peer)]);
        check(id, &contents(&region));
        let (status, pieces) = w.wait(a.iget(peer, key.at(0), cut(&vec![0; LEN], lengths)));
        assert_eq!(status.unwrap().len, LEN);
        check(id, &pieces.concat());
    }
}

fn strided_accesses_leave_their_gaps_alone(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for (block, count) in [(3, 100), (1000, 50), (5000, 20), (40_000, 4)] {
        let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, block * count));
        let spread = |bytes: Vec<u8>| -> Vec<u8> {
            bytes.chunks(block).flat_map(|block| [block, &[0xee; 5]].concat()).collect()
        };
        let (stride, source) = (Stride::new(block, block + 5, count), pattern(1, block * count));
        w.finish([a.iput(peer, key.at(0), Strided::new(spread(source.clone()), stride))]);
        w.finish([a.iflush(peer)]);
        check(1, &contents(&region));
        let target = Strided::new(spread(vec![0; source.len()]), stride);
        let (status, target) = w.wait(a.iget(peer, key.at(0), target));
        assert_eq!(status.unwrap().len, source.len());
        assert_same(&target.into_inner(), &spread(source));
    }
}

fn a_put_may_come_from_read_only_memory(w: &World) {
    static CONSTANT: [u8; 100_000] = [0xa5; 100_000];
    w.simulation().inspect(|sim| sim.mark_read_only(&CONSTANT));
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, CONSTANT.len()));
    a.put(peer, key.at(0), &CONSTANT).unwrap();
    a.flush(peer).unwrap();
    assert_same(&contents(&region), &CONSTANT);
    let most = if w.is_shm() { CONSTANT.len() } else { 4096 };
    assert!(a.counters().bytes_copied <= most as u64, "too much was copied");
}

fn accesses_stay_within_max_pinned(w: &World) {
    const LEN: usize = 300 * KIB;
    let a = w.open(Endpoint::builder().max_pinned(64 * KIB).max_credits(4));
    let owners = [(); 6].map(|()| w.open(Endpoint::builder()));
    let regions = owners.each_ref().map(|owner| filled(owner, 7, 2 * LEN));
    owners.iter().for_each(|owner| w.transfer(&a, owner, 0));
    let most = a.counters().pinned_bytes + 64 * KIB as u64;
    let targets = || owners.iter().zip(&regions).map(|(owner, (_, key))| (a.peer(owner), key));
    let gets: Vec<_> = targets().map(|(peer, key)| a.iget(peer, key.at(0), vec![0; LEN])).collect();
    let puts: Vec<_> =
        targets().map(|(peer, key)| a.iput(peer, key.at(LEN), pattern(1, LEN))).collect();
    w.until(|| {
        assert!(a.counters().pinned_bytes <= most);
        puts.iter().all(Request::is_done)
    });
    w.finish(puts);
    w.finish(targets().map(|(peer, _)| a.iflush(peer)));
    for (get, (region, _)) in gets.into_iter().zip(&regions) {
        w.expect(get, 7, LEN);
        check(1, &contents(region)[LEN..]);
    }
}

fn an_access_may_exceed_the_locked_memory_left(w: &World) {
    let Some(open) = crate::child::limited(w, 8 * MIB) else { return };
    let a = open().unwrap();
    let b = open().unwrap();
    let refusal = b.expose(9 * MIB, Permission::ReadWrite).unwrap_err();
    assert!(matches!(refusal, Error::Device(DeviceError::LockedMemory { .. })), "{refusal}");
    let _ballast = w.simulation().map(|_| filled(&a, 0, 6 * MIB));
    round_trip(w, &a, a.peer(&b), &filled(&b, 0, 4 * MIB).0, 1);
}

fn accesses_are_copied_when_nothing_can_be_pinned(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, 300 * KIB));
    let host = w.sim().host_of(&a);
    w.sim().limit_locked_memory(host, w.sim().resources(host).pinned);
    a.put(peer, key.at(0), &pattern(1, key.len())).unwrap();
    a.flush(peer).unwrap();
    check(1, &contents(&region));
    assert!(a.counters().zero_copy_fallbacks > 0);
    let get = a.iget(peer, key.at(0), vec![0; key.len()]);
    if w.family() == Some(Profile::Iwarp) {
        assert_eq!(w.wait(get).0, Err(DeviceError::CannotPin.into()));
    } else {
        w.expect(get, 1, key.len());
    }
    w.transfer(&a, &b, 8);
}

fn accesses_queue_in_order_while_connecting(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, (_region, key)) = (a.peer(&b), filled(&b, 0, 100 * KIB));
    a.flush(peer).unwrap();
    assert_eq!(a.counters().connect_attempts, 0, "a flush of nothing needs no connection");
    let sizes = [100 * KIB, 8, 50 * KIB, 5000, 1];
    let mut expected = vec![0; key.len()];
    let puts = sizes.map(|len| {
        expected[..len].copy_from_slice(&pattern(len as u64, len));
        a.iput(peer, key.at(0), pattern(len as u64, len))
    });
    let (flush, get) = (a.iflush(peer), a.iget(peer, key.at(0), vec![0; key.len()]));
    assert_same(&w.wait(get).1, &expected);
    assert!(flush.is_done() && puts.iter().all(Request::is_done));
}

fn a_key_serves_whoever_is_passed_its_bytes(w: &World) {
    let [owner, second, third] = [(); 3].map(|()| w.open(Endpoint::builder()));
    let (region, key) = filled(&owner, 1, 50 * KIB);
    owner.send(owner.peer(&second), 1, &key.to_bytes()).unwrap();
    second.send(second.peer(&third), 1, &second.recv_vec(1).unwrap().1).unwrap();
    let key = RemoteKey::from_bytes(&third.recv_vec(1).unwrap().1).unwrap();
    w.expect(third.iget(third.peer(&owner), key.at(0), vec![0; key.len()]), 1, region.len());
    second.put(second.peer(&owner), key.at(0), &pattern(2, key.len())).unwrap();
    second.flush(second.peer(&owner)).unwrap();
    w.expect(third.iget(third.peer(&owner), key.at(0), vec![0; key.len()]), 2, region.len());
}

fn an_endpoint_can_access_its_own_region(w: &World) {
    let a = w.open(Endpoint::builder());
    for len in [1, 5000, MIB + 3] {
        let (region, key) = filled(&a, 0, len);
        round_trip(w, &a, a.this(), &region, 1);
        a.put(a.this(), key.at(0).notify(9), &pattern(2, len)).unwrap();
        assert_eq!(a.recv(9, &mut []).unwrap().source, a.this());
        check(2, &contents(&region));
    }
    assert_eq!(a.counters().connect_attempts, 0);
}

fn one_key_serves_every_adapter(w: &World) {
    let Some([owner, first, second]) = w.on_two_networks() else { return };
    let ((region, _), word) = (filled(&owner, 0, 100 * KIB), word(&owner));
    let devices = [(0, &first), (1, &second)].map(|(turn, node)| {
        w.transfer(&owner, node, 0);
        round_trip(w, node, node.peer(&owner), &region, turn + 1);
        assert_eq!(node.atomic(node.peer(&owner), word.key().at(0), Atomic::FetchAdd(1)), Ok(turn));
        assert_eq!(node.counters().emulated_atomics, 1, "two adapters cannot share a word");
        owner.route(owner.peer(node)).unwrap().device
    });
    assert_ne!(devices[0], devices[1]);
}

fn the_target_of_an_access_makes_no_call(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (_region, key)) = (a.peer(&b), filled(&b, 0, 200 * KIB));
    let (_paused, before) = (testing::pause_service(&b), b.counters());
    for len in [8, key.len()] {
        let mut found = vec![0; len];
        a.put(peer, key.at(0), &pattern(len as u64, len)).unwrap();
        // An iWARP flush is the one access that asks the target's processor.
        if w.family() != Some(Profile::Iwarp) {
            a.flush(peer).unwrap();
        }
        a.get(peer, key.at(0), &mut found).unwrap();
        check(len as u64, &found);
    }
    assert_eq!(b.counters(), before);
}

fn a_flush_ends_after_every_earlier_access(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, 100_000));
    for (id, piece) in [(1, 100_000), (2, 1000), (3, 10_000)] {
        let pieces = (0..).step_by(piece).zip(cut(&pattern(id, key.len()), &[piece]));
        let puts: Vec<_> = pieces.map(|(at, bytes)| a.iput(peer, key.at(at), bytes)).collect();
        w.finish([a.iflush(peer)]);
        check(id, &contents(&region));
        assert!(puts.iter().all(Request::is_done));
    }
    // More than may await the peer's answer at once.
    w.finish((0..200).map(|_| a.iflush(peer)).collect::<Vec<_>>());
}

fn a_notification_comes_after_its_data(w: &World) {
    for budget in [0, MIB] {
        let (a, b) = w.pair(Endpoint::builder().unexpected_budget(budget));
        for (id, len) in (1..).zip([200 * KIB, 0, 8, 5000]) {
            let (region, key) = filled(&b, 0, len + 1);
            let envelope = Envelope::new(id).context(3).data(!id);
            let notice = b.irecv(Filter::new(id).context(3), Vec::<u8>::new());
            let put = a.iput(a.peer(&b), key.at(1).notify(envelope), pattern(id, len));
            let status = w.wait(notice).0.unwrap();
            check(id, &contents(&region)[1..]);
            assert_eq!((status.source, status.data, status.len), (b.peer(&a), Some(!id), 0));
            w.finish([put]);
        }
    }
}

fn a_counter_counts_each_end_once(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, (region, key), counter) = (a.peer(&b), filled(&b, 0, 60_000), a.counter());
    assert_eq!((counter.wait(0, None), counter.wait(1, Some(ms(5)))), (Ok(true), Ok(false)));
    for (at, bytes) in (0..).step_by(6000).zip(cut(&pattern(1, key.len()), &[6000])) {
        a.iput(peer, key.at(at), bytes).count_on(&counter);
    }
    a.iflush(peer).count_on(&counter);
    assert_eq!(counter.wait(11, None), Ok(true));
    check(1, &contents(&region));

    a.irecv(5, vec![0u8; 8]).count_on(&counter);
    a.iput(peer, key.at(key.len()), vec![0u8]).count_on(&counter);
    assert!(matches!(counter.wait(13, None), Err(Error::Access(AccessError::OutOfRange { .. }))));
    assert_eq!(counter.wait(13, Some(ms(5))), Ok(false), "the receive was not cancelled");
    b.send(b.peer(&a), 5, &[1]).unwrap();
    assert_eq!((counter.wait(13, None), counter.succeeded(), counter.failed()), (Ok(true), 12, 1));

    a.iput(peer, key.at(0), pattern(2, key.len())).count_on(&a.counter());
    a.flush(peer).unwrap();
    check(2, &contents(&region));
    a.detach().close().unwrap();
    assert_eq!(counter.wait(14, None), Err(Error::Closed));
}

fn raw_accesses_reach_the_callers_own_memory(w: &World) {
    const LEN: usize = 100_000;
    let (mut memory, mut source, mut found) = (vec![0; LEN + 2], pattern(1, LEN), vec![0; LEN]);
    let (a, b) = w.pair(Endpoint::builder());
    // SAFETY: the memory outlives the region, and is untouched until that is dropped.
    let region = unsafe { b.expose_raw(iov(&mut memory[1..=LEN]), Permission::ReadWrite) }.unwrap();
    let (peer, key, (head, tail)) = (a.peer(&b), region.key(), source.split_at_mut(7));
    // SAFETY: the buffers outlive the endpoints, and are untouched until their completions.
    unsafe {
        a.post_put(peer, key.at(0), &[iov(head), iov(tail)], 1);
        a.post_flush(peer, 2);
        a.post_get(peer, key.at(0), &[iov(&mut found)], 3);
        a.post_put(peer, key.at(0), &[IoVec { base: std::ptr::null_mut(), len: 1 }], 4);
    }
    // The refused put never starts, so it ends before, among or after the others.
    let (refused, started): (Vec<_>, _) =
        collect(w, &a, 4, 8).into_iter().partition(|done| done.user == 4);
    assert!(matches!(refused[0].result, Err(Error::Argument(_))), "{:?}", refused[0].result);
    let ends: Vec<_> = started.into_iter().map(|c| (c.user, c.result.unwrap().len)).collect();
    assert_eq!(ends, [(1, LEN), (2, 0), (3, LEN)]);
    drop(region);
    check(1, &found);
    assert_same(&memory, &[&[0], &source[..], &[0]].concat());
}
