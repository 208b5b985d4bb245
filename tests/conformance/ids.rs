//! Regions that are named by an id, and the options of a target.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_first_access_by_id_needs_no_call_at_its_target),
    case!(what_needs_a_computing_target_does_not_wait_for_its_tick),
    case!(an_ordinary_message_leaves_a_computing_target_alone)
        .hardware()
        .not_on_iwarp("soft iWARP wakes for every frame or for none"),
    case!(accesses_by_id_and_by_key_keep_their_order),
    case!(an_id_is_asked_for_once),
    case!(an_access_that_its_listing_refuses_harms_nothing),
    case!(a_region_has_one_id_and_an_id_one_region),
    case!(a_reused_id_fails_once_and_then_reaches_its_new_region),
    case!(only_a_listing_by_address_takes_an_access_with_the_wrong_id),
    case!(a_notice_that_stands_alone_is_never_withheld),
    case!(a_delivered_put_is_in_place_when_it_ends),
];

const ADD: Atomic = Atomic::FetchAdd(1);

fn published(owner: &Endpoint, listing: impl Into<Listing>) -> Region {
    let region = word(owner);
    region.publish(listing).unwrap();
    region
}

fn store(from: &Endpoint, peer: Peer, target: Target<'_>, value: u64) -> Request<Vec<u8>> {
    from.iput(peer, target.delivered(), value.to_ne_bytes().to_vec())
}

#[track_caller]
fn refusal<B: Send + 'static>(w: &World, request: Request<B>) -> AccessError {
    match w.wait(request).0 {
        Err(Error::Access(error)) => error,
        other => panic!("it ends with {other:?}"),
    }
}

fn a_first_access_by_id_needs_no_call_at_its_target(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    // The first makes the connection, and the others find it quiet.
    for id in 1..=3 {
        let (region, start) = (published(&b, id), w.now());
        let put = store(&a, a.peer(&b), Target::by_id(id, 0), id);
        w.only(&a, || put.is_done());
        assert!(w.simulation().is_none() || w.now() - start < ms(500));
        put.wait().0.unwrap();
        assert_eq!(value(&region), id);
        w.pass(ms(10));
    }
}

fn what_needs_a_computing_target_does_not_wait_for_its_tick(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().adapter_atomics(false));
    testing::stop_ticks(&b);
    for id in 1..=5 {
        let region = published(&b, id);
        // Every other one comes straight after a poll of the target's own.
        match id % 2 {
            0 => _ = b.progress(),
            _ => w.pass(ms(150)),
        }
        let put = store(&a, a.peer(&b), Target::by_id(id, 0), id);
        w.only(&a, || put.is_done());
        let add = a.iatomic(a.peer(&b), region.key().at(0), ADD);
        w.only(&a, || add.is_done());
        assert_eq!((add.wait().0.unwrap().data, value(&region)), (Some(id), id + 1));
    }
}

fn an_ordinary_message_leaves_a_computing_target_alone(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    testing::stop_ticks(&b);
    // The first uses up whatever the handshake had armed.
    for round in 0..2 {
        w.pass(ms(150));
        let before = b.counters().frames_received;
        a.send(a.peer(&b), 0, &[1]).unwrap();
        w.pass(ms(50));
        assert!(round == 0 || b.counters().frames_received == before);
    }
}

fn accesses_by_id_and_by_key_keep_their_order(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, region, counter) = (a.peer(&b), published(&b, 1), published(&b, 2));
    let (key, counter_key) = (region.key(), counter.key());
    let puts = [store(&a, peer, Target::by_id(1, 0), 5), store(&a, peer, key.at(0), 6)];
    let targets = [Target::by_id(2, 0), counter_key.at(0), Target::by_id(2, 0)];
    let adds = targets.map(|target| a.iatomic(peer, target, ADD));
    assert_eq!(adds.map(|add| w.wait(add).0.unwrap().data), [0, 1, 2].map(Some));
    w.finish(puts);
    assert_eq!(value(&region), 6);
}

fn an_id_is_asked_for_once(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (region, _)) = (a.peer(&b), filled(&b, 1, 100));
    region.publish(Listing::new(7).base(1 << 40)).unwrap();
    let get = || a.iget(peer, Target::by_id(7, 1 << 40), vec![0; 100]);
    w.expect(get(), 1, 100);
    // Over verbs only a question needs the target's endpoint.
    let _paused = (!w.is_shm()).then(|| testing::pause_service(&b));
    let again = get();
    w.only(&a, || again.is_done());
    w.expect(again, 1, 100);
}

fn an_access_that_its_listing_refuses_harms_nothing(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let region = published(&b, Listing::new(1).base(64).write_only());
    let sealed = b.expose(8, Permission::ReadOnly).unwrap();
    sealed.publish(2).unwrap();
    for (from, peer) in [(&a, a.peer(&b)), (&b, b.this())] {
        let put = |id, address| refusal(w, store(from, peer, Target::by_id(id, address), 9));
        assert_eq!((put(3, 0), put(2, 0)), (AccessError::UnknownId(3), AccessError::ReadOnly));
        assert!(matches!(put(1, 63), AccessError::BelowBase { address: 63, base: 64, .. }));
        assert!(matches!(put(1, 65), AccessError::OutOfRange { offset: 1, .. }));
        assert!(matches!(put(1, u64::MAX), AccessError::OutOfRange { .. }));
        let place = Target::by_id(1, 64);
        assert_eq!(refusal(w, from.iget(peer, place, vec![0; 8])), AccessError::WriteOnly);
        assert_eq!(refusal(w, from.iatomic(peer, place, ADD)), AccessError::WriteOnly);
        assert_eq!(w.wait(from.iatomic(peer, place.without_fetch(), ADD)).0.unwrap().data, Some(0));
    }
    assert_eq!((value(&region), value(&sealed), a.counters().connections), (2, 0, 1));
}

fn a_region_has_one_id_and_an_id_one_region(w: &World) {
    let a = w.open(Endpoint::builder());
    let (first, second) = (published(&a, 1), word(&a));
    assert!(matches!(first.publish(2), Err(Error::Argument(_))));
    assert!(matches!(second.publish(1), Err(Error::Argument(_))));
    first.revoke();
    assert_eq!(first.publish(2), Err(AccessError::Revoked.into()));
    assert_eq!(refusal(w, store(&a, a.this(), Target::by_id(1, 0), 9)), AccessError::UnknownId(1));
    second.publish(1).unwrap();
}

fn a_reused_id_fails_once_and_then_reaches_its_new_region(w: &World) {
    w.simulation().into_iter().for_each(verbline_kit::Simulation::expect_trespass);
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, place, old, new) = (a.peer(&b), Target::by_id(1, 0), published(&b, 1), word(&b));
    w.finish([store(&a, peer, place, 5)]);
    old.revoke();
    new.publish(1).unwrap();
    assert!(w.wait(store(&a, peer, place, 6)).0.is_err());
    assert_eq!((value(&old), value(&new)), (5, 0));
    w.finish([store(&a, a.peer(&b), place, 7)]);
    assert_eq!((value(&old), value(&new)), (5, 7));
}

fn only_a_listing_by_address_takes_an_access_with_the_wrong_id(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let found = |id| Listing::new(id).base(8).by_address();
    let listings = [Listing::new(1), found(3), found(2), Listing::new(4).base(8)];
    let (peer, regions) = (a.peer(&b), listings.map(|listing| published(&b, listing)));
    // An unknown id, one that misses, the same once it is right and cached, and those that fit.
    for (id, address) in [(9, 8), (1, 8), (1, 0), (1, 8), (2, 8), (4, 8)] {
        w.finish([a.iatomic(peer, Target::by_id(id, address), ADD)]);
    }
    assert_eq!(regions.each_ref().map(value), [1, 3, 1, 1]);
    assert_eq!(refusal(w, store(&a, peer, Target::by_id(9, 0), 9)), AccessError::UnknownId(9));
}

fn a_notice_that_stands_alone_is_never_withheld(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, place, region) = (a.peer(&b), Target::by_id(1, 0), published(&b, 1));
    let refused = store(&a, peer, Target::by_id(2, 0).notify_alone(1), 1);
    let alone = store(&a, peer, place.notify_alone(2), 2);
    assert_eq!(refusal(w, refused), AccessError::UnknownId(2));
    assert_eq!(w.wait(b.irecv(Filter::any(), Vec::<u8>::new())).0.unwrap().tag, 2);
    assert_eq!(value(&region), 2);
    w.finish([alone]);
    // It has not spoken for the refused put, so the next ordinary notice does.
    assert_eq!(refusal(w, store(&a, peer, place.notify(3), 3)), AccessError::NoticeWithheld);
}

fn a_delivered_put_is_in_place_when_it_ends(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    for (id, len) in [(1, 8), (2, 100 * KIB)] {
        let (region, key) = filled(&b, 0, len);
        w.finish([a.iput(a.peer(&b), key.at(0).delivered(), pattern(id, len))]);
        check(id, &contents(&region));
    }
}
