//! Accesses that are refused, keys that are wrong, and regions and connections that end under them.

use std::sync::Arc;

use verbline::raw::IoVec;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(an_access_out_of_range_harms_nothing).large(),
    case!(a_read_only_region_allows_only_gets).large(),
    case!(a_constant_can_be_exposed_for_reading).large(),
    case!(a_misaligned_atomic_harms_nothing).large(),
    case!(a_foreign_key_harms_nothing).large(),
    case!(a_key_from_before_a_restart_harms_nothing).large(),
    case!(only_a_put_notifies_and_never_synchronously),
    case!(an_impossible_region_is_refused),
    case!(a_key_survives_its_bytes_and_damaged_bytes_are_refused).large().seeds(1),
    case!(an_access_after_revocation_fails_and_changes_nothing).large(),
    case!(a_put_to_a_revoked_region_never_notifies).large(),
    case!(a_put_revoked_half_way_never_notifies).local(),
    case!(a_region_is_still_once_it_is_revoked_under_puts).large().seeds(10),
    case!(dropped_accesses_finish_and_free_their_buffers).large(),
    case!(leaked_regions_and_accesses_do_not_stop_a_close).large(),
    case!(a_close_finishes_the_accesses_under_way).large(),
    case!(accesses_end_when_their_target_goes).large().seeds(10),
    case!(accesses_to_an_absent_peer_fail_at_the_deadline),
];

const ADD: Atomic = Atomic::FetchAdd(1);

/// How a put of a word, a get of it and an atomic on it end.
fn try_each(w: &World, from: &Endpoint, peer: Peer, target: Target<'_>) -> [Result<()>; 3] {
    let put = w.wait(from.iput(peer, target, vec![0xee; 8])).0;
    let get = w.wait(from.iget(peer, target, vec![0; 8])).0;
    [put, get, w.wait(from.iatomic(peer, target, ADD)).0].map(|end| end.map(drop))
}

/// Checks that the region holds message 0 still, and that the first connection lives.
#[track_caller]
fn assert_unharmed(w: &World, a: &Node, peer: Peer, region: &Region) {
    w.expect(a.iget(peer, region.key().at(0), vec![0; region.len()]), 0, region.len());
    assert_eq!(a.counters().connections, 1);
}

fn an_access_out_of_range_harms_nothing(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, 100));
    for (from, peer) in [(&a, peer), (&b, b.this())] {
        for at in [93, 96, 100, 4096, usize::MAX - 7, usize::MAX] {
            for end in try_each(w, from, peer, key.at(at)) {
                let Err(Error::Access(AccessError::OutOfRange { offset, len, size, .. })) = end
                else {
                    panic!("an access at {at} ends with {end:?}");
                };
                assert_eq!((offset, len, size), (at, 8, 100));
            }
        }
        assert!(from.put(peer, key.at(100), &[]).is_ok());
        assert!(from.put(peer, key.at(101), &[]).is_err());
    }
    assert!(region.write(93, &[0; 8]).is_err() && region.read(usize::MAX, &mut [0]).is_err());
    assert_unharmed(w, &a, peer, &region);
}

fn a_read_only_region_allows_only_gets(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, region) = (a.peer(&b), b.expose(50 * KIB, Permission::ReadOnly).unwrap());
    region.write(0, &pattern(0, region.len())).unwrap();
    let refused = || Err(AccessError::ReadOnly.into());
    for (from, peer) in [(&a, peer), (&b, b.this())] {
        assert_eq!(try_each(w, from, peer, region.key().at(8)), [refused(), Ok(()), refused()]);
    }
    assert_unharmed(w, &a, peer, &region);
}

fn a_constant_can_be_exposed_for_reading(w: &World) {
    static CONSTANT: [u8; 20_000] = [0x3c; 20_000];
    w.simulation().inspect(|sim| sim.mark_read_only(&CONSTANT));
    let (a, b) = w.pair(Endpoint::builder());
    let memory = IoVec { base: CONSTANT.as_ptr().cast_mut(), len: CONSTANT.len() };
    // SAFETY: a static stays mapped, and nobody may write it.
    let region = unsafe { b.expose_raw(memory, Permission::ReadOnly) }.unwrap();
    assert_eq!(region.write(0, &[1]), Err(AccessError::ReadOnly.into()));
    let get = a.iget(a.peer(&b), region.key().at(0), vec![0; CONSTANT.len()]);
    assert_same(&w.wait(get).1, &CONSTANT);
}

fn a_misaligned_atomic_harms_nothing(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, 64));
    for (from, peer) in [(&a, peer), (&b, b.this())] {
        for at in [1, 4, 15] {
            assert_eq!(from.atomic(peer, key.at(at), ADD), Err(AccessError::Misaligned.into()));
        }
    }
    assert_unharmed(w, &a, peer, &region);
}

fn foreign() -> [Result<()>; 3] {
    [(); 3].map(|()| Err(AccessError::ForeignKey.into()))
}

fn a_foreign_key_harms_nothing(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, (ours, our_key), (theirs, key)) = (a.peer(&b), filled(&a, 0, 64), filled(&b, 0, 64));
    assert_eq!(try_each(w, &a, peer, our_key.at(0)), foreign());
    assert_eq!(try_each(w, &a, a.this(), key.at(0)), foreign());
    check(0, &contents(&ours));
    assert_unharmed(w, &a, peer, &theirs);
}

fn a_key_from_before_a_restart_harms_nothing(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (address, (_old, stale)) = (b.address(), filled(&b, 0, 64));
    drop(b);
    let b = w.reopen(&address, Endpoint::builder());
    let (peer, (region, _)) = (a.peer(&b), filled(&b, 0, 64));
    assert_eq!(try_each(w, &a, peer, stale.at(0)), foreign());
    assert_unharmed(w, &a, peer, &region);
}

fn only_a_put_notifies_and_never_synchronously(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, 64));
    let ends = [
        a.get(peer, key.at(0).notify(1), &mut [0]),
        a.atomic(peer, key.at(0).notify(1), ADD).map(drop),
        a.put(peer, key.at(0).notify(Envelope::new(1).synchronous()), &[0]),
    ];
    assert!(ends.iter().all(|end| matches!(end, Err(Error::Argument(_)))), "{ends:?}");
    assert!(a.put(peer, key.at(64).notify(1), &[0]).is_err());
    assert_unharmed(w, &a, peer, &region);
    assert_eq!(b.probe(1, Some(ms(5))), Ok(None), "a put that failed has notified");
}

fn an_impossible_region_is_refused(w: &World) {
    let a = w.open(Endpoint::builder());
    let before = a.counters().pinned_bytes;
    assert!(matches!(a.expose(0, Permission::ReadWrite), Err(Error::Argument(_))));
    assert!(matches!(a.expose(usize::MAX, Permission::ReadWrite), Err(Error::Device(_))));
    let null = IoVec { base: std::ptr::null_mut(), len: 8 };
    // SAFETY: a null pointer is refused before it is used.
    assert!(matches!(unsafe { a.expose_raw(null, Permission::ReadOnly) }, Err(Error::Argument(_))));
    drop(filled(&a, 0, MIB));
    assert_eq!(a.counters().pinned_bytes, before);
}

fn a_key_survives_its_bytes_and_damaged_bytes_are_refused(w: &World) {
    let a = w.open(Endpoint::builder());
    for permission in [Permission::ReadOnly, Permission::ReadWrite] {
        let key = a.expose(100, permission).unwrap().key();
        let bytes = key.to_bytes();
        assert_eq!(RemoteKey::from_bytes(&bytes).as_ref(), Ok(&key));
        assert_eq!(RemoteKey::from_bytes(&[&bytes[..], &[0; 9]].concat()), Ok(key));
        let mut damaged: Vec<_> = (0..bytes.len()).map(|len| bytes[..len].to_vec()).collect();
        damaged.extend([[&bytes[..], &[0, 1]].concat(), a.address().to_bytes(), vec![0; 64]]);
        // The format, the flags, the number of adapters, and a length that wraps the address.
        for field in [0..1, 1..2, 2..3, 27..35] {
            damaged.push(bytes.clone());
            damaged.last_mut().unwrap()[field].fill(0xff);
        }
        for bytes in damaged {
            assert!(matches!(RemoteKey::from_bytes(&bytes), Err(Error::Argument(_))), "{bytes:?}");
        }
    }
}

fn an_access_after_revocation_fails_and_changes_nothing(w: &World) {
    for (kind, len) in [("put", 8), ("put", 50 * KIB), ("get", 8), ("get", 50 * KIB), ("add", 8)] {
        let (a, b) = w.connected(Endpoint::builder());
        let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, len));
        region.revoke();
        region.revoke();
        let revoked = [(); 3].map(|()| Err(AccessError::Revoked.into()));
        assert_eq!(try_each(w, &b, b.this(), key.at(0)), revoked);
        let mut found = vec![0; len];
        let end = match kind {
            "put" => a.put(peer, key.at(0), &found).and_then(|()| a.flush(peer)),
            "get" => a.get(peer, key.at(0), &mut found),
            _ => a.atomic(peer, key.at(0), ADD).map(drop),
        };
        // An iWARP write may have completed before it is refused, which leaves only the flush to fail.
        let is_late = kind == "put" && w.family() == Some(Profile::Iwarp);
        if !(is_late && end == Err(AccessError::InDoubt.into())) {
            assert_eq!(end, Err(AccessError::Revoked.into()), "{kind}");
        }
        a.flush(peer).unwrap();
        assert!(found.iter().all(|&byte| byte == 0));
        check(0, &contents(&region));
        w.idle(ms(300));
        round_trip(w, &a, a.peer(&b), &filled(&b, 0, 100).0, 1);
    }
}

fn a_put_to_a_revoked_region_never_notifies(w: &World) {
    for len in [8, 5000, 300 * KIB] {
        let (a, b) = w.connected(Endpoint::builder());
        let (region, key) = filled(&b, 0, len);
        region.revoke();
        let put = w.wait(a.iput(a.peer(&b), key.at(0).notify(1), pattern(1, len))).0;
        assert!(put.is_err() || w.family() == Some(Profile::Iwarp));
        w.idle(ms(50));
        assert_eq!(b.probe(1, Some(Duration::ZERO)), Ok(None));
    }
}

fn a_put_revoked_half_way_never_notifies(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().single_copy(false));
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, MIB));
    let _paused = [&a, &b].map(|node| testing::pause_service(node));
    let put = a.iput(peer, key.at(0).notify(1), pattern(1, MIB));
    w.until(|| contents(&region)[..8] == pattern(1, 8));
    region.revoke();
    assert_eq!(w.wait(put).0, Err(AccessError::Revoked.into()));
    w.transfer(&a, &b, 8);
    assert_eq!(b.probe(1, Some(Duration::ZERO)), Ok(None));
}

fn a_region_is_still_once_it_is_revoked_under_puts(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, 64 * KIB));
    let puts: Vec<_> = (1..100).map(|id| a.iput(peer, key.at(0), pattern(id, key.len()))).collect();
    w.until(|| puts[0].is_done());
    region.revoke();
    let revoked = contents(&region);
    let late = a.iput(peer, key.at(0), pattern(0, 8));
    let flushed = w.wait(a.iflush(peer)).0;
    // An iWARP write may have completed before it is refused.
    let is_blamed = w.family() == Some(Profile::Iwarp) && flushed.is_err();
    assert!(late.wait().0 == Err(AccessError::Revoked.into()) || is_blamed);
    assert!(puts.iter().all(Request::is_done));
    assert_same(&contents(&region), &revoked);
}

fn dropped_accesses_finish_and_free_their_buffers(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, (region, key), pool) = (a.peer(&b), filled(&b, 0, MIB), a.pool(1, MIB).unwrap());
    let (bytes, paused) = (Arc::<[u8]>::from(pattern(1, MIB)), testing::pause_service(&a));
    drop(a.iput(peer, key.at(0), bytes.clone()));
    drop(a.iget(peer, key.at(0), pool.take().unwrap()));
    assert!(Arc::strong_count(&bytes) == 2 && pool.take().is_none(), "freed mid-transfer");
    drop(paused);
    a.flush(peer).unwrap();
    assert!(Arc::strong_count(&bytes) == 1 && pool.take().is_some());
    check(1, &contents(&region));
}

fn leaked_regions_and_accesses_do_not_stop_a_close(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let ((leaked, key), (kept, _)) = (filled(&b, 0, MIB), filled(&b, 2, 100));
    w.forget(leaked);
    w.forget(a.iput(a.peer(&b), key.at(0), pattern(1, MIB)));
    w.forget(a.iget(a.peer(&b), key.at(0), vec![0u8; MIB]));
    let hosts = w.simulation().map(|sim| [&a, &b].map(|node| sim.host_of(node)));
    a.detach().close().unwrap();
    b.detach().close().unwrap();
    for host in hosts.into_iter().flatten() {
        assert_eq!(w.sim().resources(host), verbline_kit::Resources::default());
    }
    check(2, &contents(&kept));
}

fn a_close_finishes_the_accesses_under_way(w: &World) {
    for open in [World::pair, World::connected] {
        let (a, b) = open(w, Endpoint::builder());
        let (peer, (region, key), word) = (a.peer(&b), filled(&b, 0, MIB), word(&b));
        let put = a.iput(peer, key.at(0).notify(4), pattern(1, MIB));
        drop(a.iflush(peer));
        let get = a.iget(peer, key.at(0), vec![0; MIB]);
        let add = a.iatomic(peer, word.key().at(0), ADD);
        a.detach().close().unwrap();
        check(1, &contents(&region));
        w.finish([put]);
        w.expect(get, 1, MIB);
        assert_eq!((add.wait().0.unwrap().data, b.recv(4, &mut []).unwrap().len), (Some(0), 0));
    }
}

fn accesses_end_when_their_target_goes(w: &World) {
    let endings: [fn(Endpoint); 2] = [drop, testing::crash];
    for (end, budget) in endings.into_iter().flat_map(|end| [(end, 0), (end, MIB)]) {
        let (a, b) = w.connected(Endpoint::builder().unexpected_budget(budget));
        let (peer, address, (_region, key)) = (a.peer(&b), b.address(), filled(&b, 0, 64 * KIB));
        let start = |round: usize| {
            let len = [8, 5000, key.len()][round % 3];
            let put = a.iput(peer, key.at(0).notify(1), pattern(0, len));
            [put, a.iget(peer, key.at(0), vec![0; len])]
        };
        let requests: Vec<_> = (0..60).flat_map(start).collect();
        w.until(|| b.counters().unexpected_messages > 0);
        end(b.detach());
        let ends: Vec<_> = requests.into_iter().map(|request| w.wait(request)).collect();
        for (end, bytes) in ends {
            match end {
                Ok(_) => check(0, &bytes),
                Err(_) => drop(cause(end, &address)),
            }
        }
        cause(a.get(peer, key.at(0), &mut [0]), &address);
    }
}

fn accesses_to_an_absent_peer_fail_at_the_deadline(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().connect_timeout(ms(300)));
    let (peer, address, (_region, key)) = (a.peer(&b), b.address(), filled(&b, 0, 64));
    drop(b);
    let (put, flush) = (a.iput(peer, key.at(0).notify(1), vec![0u8; 8]), a.iflush(peer));
    assert_absent(w, &cause(w.wait(put).0, &address));
    assert!(w.wait(flush).0.is_err() && a.flush(peer).is_err());
}
