//! One peer's right to one range of a region, and the owner's use of the rest.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_grant_opens_its_range_to_its_peer_alone).large().seeds(1),
    case!(a_grant_ends_alone_or_with_its_region).large().seeds(1),
    case!(bytes_are_still_once_their_grant_is_dropped_under_puts).large(),
    case!(a_grant_is_a_window_where_there_are_any_and_outlasts_its_link).hardware().seeds(1),
    case!(atomics_by_grant_and_by_key_lose_nothing_to_each_other).large().seeds(1),
    case!(only_bytes_that_nobody_may_write_are_lent).seeds(1),
    case!(parts_are_sent_and_received_in_place).seeds(1),
    case!(an_impossible_grant_or_part_is_refused).seeds(1),
];

const RW: Permission = Permission::ReadWrite;
const ADD: Atomic = Atomic::FetchAdd(1);

fn closed(owner: &Endpoint, len: usize) -> Region {
    let region = owner.expose(len, Permission::ByGrant).unwrap();
    region.write(0, &pattern(0, len)).unwrap();
    region
}

fn refusal<T>(outcome: Result<T>) -> Option<AccessError> {
    outcome.err().map(|error| match error {
        Error::Access(error) => error,
        other => panic!("{other}"),
    })
}

fn put(w: &World, from: &Node, to: &Node, key: &RemoteKey, id: u64) -> Option<AccessError> {
    refusal(w.wait(from.iput(from.peer(to), key.at(0).delivered(), pattern(id, key.len()))).0)
}

fn a_grant_opens_its_range_to_its_peer_alone(w: &World) {
    let [owner, a, b] = [(); 3].map(|()| w.open(Endpoint::builder()));
    let (region, len) = (closed(&owner, 100 * KIB), 40 * KIB);
    let writing = region.grant(owner.peer(&a), 3..3 + len, RW).unwrap();
    let reading = region.grant(owner.peer(&b), 3..3 + len, Permission::ReadOnly).unwrap();
    let key = RemoteKey::from_bytes(&writing.key().to_bytes()).unwrap();
    for key in [&key, &region.key()] {
        assert_eq!(put(w, &b, &owner, key, 2), Some(AccessError::NotGranted));
    }
    assert_eq!(put(w, &b, &owner, &reading.key(), 2), Some(AccessError::ReadOnly));
    assert_eq!(b.counters().connect_attempts, 0);
    let beyond = refusal(a.put(a.peer(&owner), key.at(len), &[1]));
    assert!(matches!(beyond, Some(AccessError::OutOfRange { .. })));

    assert_eq!(put(w, &a, &owner, &key, 1), None);
    w.expect(b.iget(b.peer(&owner), reading.key().at(0), vec![0; len]), 1, len);
    let before = pattern(0, region.len());
    assert_same(&contents(&region), &[&before[..3], &pattern(1, len), &before[3 + len..]].concat());
    assert_eq!(put(w, &b, &owner, &key, 2), Some(AccessError::NotGranted));
}

fn a_grant_ends_alone_or_with_its_region(w: &World) {
    let (a, owner) = w.connected(patient());
    let region = closed(&owner, 24);
    let grant = |at| region.grant(owner.peer(&a), at..at + 8, RW).unwrap();
    let [first, second, third] = [0, 8, 16].map(grant);
    let keys = [&first, &second, &third].map(Grant::key);
    assert_eq!(keys.each_ref().map(|key| put(w, &a, &owner, key, 1)), [None, None, None]);
    first.revoke();
    drop(second);
    // These take the places of those two.
    let later = [0, 8].map(grant);
    first.revoke();
    let revoked = || Some(AccessError::Revoked);
    assert_eq!(keys.each_ref().map(|key| put(w, &a, &owner, key, 2)), [revoked(), revoked(), None]);
    assert_eq!(put(w, &a, &owner, &later[0].key(), 1), None);
    region.revoke();
    assert_eq!(put(w, &a, &owner, &keys[2], 3), revoked());
    assert_eq!(*region.part(0..24).unwrap(), [1, 1, 2].map(|id| pattern(id, 8)).concat());
    assert_eq!(refusal(region.grant(owner.peer(&a), 0..8, RW)), revoked());
}

fn bytes_are_still_once_their_grant_is_dropped_under_puts(w: &World) {
    let (a, owner) = w.connected(patient());
    let (peer, region) = (a.peer(&owner), closed(&owner, 64 * KIB));
    let grant = region.grant(owner.peer(&a), 0..region.len(), RW).unwrap();
    let key = grant.key();
    let put = |id| a.iput(peer, key.at(0).delivered(), pattern(id, key.len()));
    let early: Vec<_> = (1..w.amount(40, 10)).map(put).collect();
    w.until(|| early[0].is_done());
    drop(grant);
    let mut part = region.part_mut(0..key.len()).unwrap();
    part.fill(7);
    assert_eq!(refusal(w.wait(put(0)).0), Some(AccessError::Revoked));
    assert!(part.iter().all(|&byte| byte == 7));
}

fn a_grant_is_a_window_where_there_are_any_and_outlasts_its_link(w: &World) {
    let (a, owner) = w.connected(patient());
    let (peer, region, before) = (a.peer(&owner), closed(&owner, 8), owner.counters());
    // Enough for the first windows to be used again.
    let (count, mut keys) = (70, Vec::new());
    for id in 0..count {
        let grant = region.grant(owner.peer(&a), 0..8, RW).unwrap();
        if id == 1 {
            testing::close_idle(&a, peer);
            w.idle(ms(20));
        } else if id == 2 {
            testing::break_link(&a, peer);
        }
        assert_eq!(put(w, &a, &owner, &grant.key(), id), None);
        check(id, &contents(&region));
        keys.push(grant.key());
    }
    let _live = region.grant(owner.peer(&a), 0..8, RW).unwrap();
    assert_eq!(put(w, &a, &owner, &keys[5], 0), Some(AccessError::Revoked));
    if let Some(family) = w.family() {
        let has_windows = family.exposures().contains(&Exposure::Type1) && family != Profile::Tiny;
        let binds = owner.counters().window_binds - before.window_binds;
        assert_eq!(binds, if has_windows { count + 1 } else { 0 });
    }
}

fn atomics_by_grant_and_by_key_lose_nothing_to_each_other(w: &World) {
    let [owner, a, b] = [(); 3].map(|()| w.open(Endpoint::builder()));
    let region = word(&owner);
    let grant = region.grant(owner.peer(&a), 0..8, RW).unwrap();
    let users = [(&a, grant.key()), (&b, region.key())];
    let add = |(node, key): &(&Node, RemoteKey)| node.iatomic(node.peer(&owner), key.at(0), ADD);
    w.finish(users.iter().cycle().take(60).map(add).collect::<Vec<_>>());
    assert_eq!(value(&region), 60);
}

fn only_bytes_that_nobody_may_write_are_lent(w: &World) {
    const IN_USE: Option<AccessError> = Some(AccessError::InUse);
    let (owner, other) = w.pair(Endpoint::builder());
    let (peer, region) = (owner.peer(&other), closed(&owner, 40));
    let grant = region.grant(peer, 0..10, RW).unwrap();
    let (part, mut mutable) = (region.part(10..20).unwrap(), region.part_mut(20..30).unwrap());
    // Whether a byte can be borrowed, borrowed mutably, written, granted for writing and for reading.
    let uses = |at: usize| {
        let range = || at..at + 1;
        let grant = |permission| refusal(region.grant(peer, range(), permission));
        let (shared, exclusive) =
            (refusal(region.part(range())), refusal(region.part_mut(range())));
        [shared, exclusive, refusal(region.write(at, &[9])), grant(RW), grant(Permission::ReadOnly)]
    };
    assert_eq!(uses(9), [IN_USE, IN_USE, None, None, None]);
    assert_eq!(uses(10), [None, IN_USE, IN_USE, IN_USE, None]);
    assert_eq!(uses(29), [IN_USE, IN_USE, IN_USE, IN_USE, None]);
    assert_eq!(uses(30), [const { None }; 5]);
    let own = owner.put(owner.this(), region.key().at(10), &[1]);
    assert_eq!(refusal(own), Some(AccessError::ReadOnly));
    mutable.fill(3);
    drop((grant, mutable));
    assert_eq!([uses(9), uses(29)], [const { [const { None }; 5] }; 2]);
    assert_eq!(contents(&region)[20..29], [3; 9]);
    drop(region);
    assert_eq!(*part, pattern(0, 20)[10..]);

    let open = word(&owner);
    assert_eq!(refusal(open.part(0..8)), IN_USE);
    open.revoke();
    assert_eq!(*open.part(0..8).unwrap(), [0; 8]);
}

fn parts_are_sent_and_received_in_place(w: &World) {
    let (owner, other) = w.connected(Endpoint::builder());
    let (peer, len) = (owner.peer(&other), 200 * KIB);
    let region = owner.expose(2 * len, Permission::ReadOnly).unwrap();
    let before = owner.counters();
    let receive = owner.irecv(1, region.part_mut(len..2 * len).unwrap());
    w.finish([other.isend(other.peer(&owner), 1, pattern(1, len))]);
    w.finish([receive]);
    let send = owner.isend(peer, 2, region.part(len..2 * len).unwrap());
    w.expect(other.irecv(2, vec![0; len]), 1, len);
    w.finish([send]);
    let after = owner.counters();
    assert_eq!(after.bytes_copied, before.bytes_copied);
    let has_windows = owner.route(peer).unwrap().exposure != Some(Exposure::Region);
    assert!(after.registrations == before.registrations || !has_windows);
    w.expect(other.iget(other.peer(&owner), region.key().at(len), vec![0; len]), 1, len);
}

fn an_impossible_grant_or_part_is_refused(w: &World) {
    let (owner, other) = w.pair(Endpoint::builder());
    let (peer, region, mut own) = (owner.peer(&other), closed(&owner, 8), [0; 8]);
    // SAFETY: the bytes outlive the region, and nothing else uses them.
    let raw = unsafe { owner.expose_raw(iov(&mut own), Permission::ReadOnly) }.unwrap();
    let (start, end) = (5, 4);
    for (outcome, words) in [
        (region.grant(peer, 4..4, RW).map(drop), "at least one byte"),
        (region.grant(peer, 0..8, Permission::ByGrant).map(drop), "grant nothing"),
        (region.grant(peer, 4..9, RW).map(drop), "do not fit"),
        (region.grant(other.this(), 0..8, RW).map(drop), "another endpoint"),
        (raw.grant(peer, 0..8, RW).map(drop), "read-only"),
        (region.part(4..usize::MAX).map(drop), "do not fit"),
        (region.part_mut(start..end).map(drop), "ends before"),
        (raw.part(0..8).map(drop), "lends no parts"),
        (region.publish(1), "only by grant"),
    ] {
        let text = outcome.unwrap_err().to_string();
        assert!(text.contains(words), "{text}");
    }
    region.part_mut(0..8).unwrap();
}
