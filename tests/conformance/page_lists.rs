//! One request puts or gets a list of scattered pages, and can end in a notice with a payload.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(pages_go_from_their_places_to_their_places).large().seeds(1),
    case!(a_get_may_name_a_page_twice_and_cut_its_buffer_anywhere).large().seeds(1),
    case!(a_list_can_name_its_region_by_id).large().seeds(1),
    case!(a_bad_list_is_refused_before_anything_is_sent).seeds(1),
    case!(a_list_as_long_as_the_limit_is_taken).local(),
    case!(registered_pages_move_in_place_and_share_doorbells).hardware().seeds(1),
    case!(a_payload_arrives_after_its_pages_and_notices_keep_their_order).large(),
    case!(a_payload_never_arrives_without_its_pages).large(),
    case!(payloads_wait_for_a_receiver_that_is_full_and_outlast_closing).large().seeds(1),
];

fn shuffled(seed: u64, count: usize, among: usize) -> Vec<usize> {
    let mut numbers: Vec<_> = (0..among).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut numbers);
    numbers[..count].into()
}

fn gathered(bytes: &[u8], size: usize, numbers: &[usize]) -> Vec<u8> {
    numbers.iter().flat_map(|number| &bytes[number * size..][..size]).copied().collect()
}

fn scattered(mut into: Vec<u8>, size: usize, numbers: &[usize], bytes: &[u8]) -> Vec<u8> {
    for (number, page) in numbers.iter().zip(bytes.chunks(size)) {
        into[number * size..][..size].copy_from_slice(page);
    }
    into
}

fn pages_go_from_their_places_to_their_places(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for (owner, size) in [(&b, 1), (&b, 100), (&b, 5000), (&b, 32 * KIB), (&a, 5000)] {
        let (peer, len, offset) = (a.peer(owner), 16 * size, 3);
        let ((region, key), ours) = (filled(owner, 1, offset + len), pattern(2, len));
        let (from, to) = (shuffled(1, 10, 16), shuffled(2, 10, 16));
        let target = key.at(offset).pages(size, &to);
        let put = a.iput(peer, target.delivered(), Paged::new(ours.clone(), size, &*from));
        assert_eq!(w.wait(put).0.unwrap().len, 10 * size);
        let (before, pages) = (pattern(1, offset + len), gathered(&ours, size, &from));
        let expected = scattered(before[offset..].into(), size, &to, &pages);
        assert_same(&contents(&region), &[&before[..offset], &expected].concat());

        let into = shuffled(3, 10, 16);
        let (status, got) = w.wait(a.iget(peer, target, Paged::new(vec![0; len], size, &*into)));
        status.unwrap();
        assert_same(&got.into_inner(), &scattered(vec![0; len], size, &into, &pages));
    }
}

fn a_get_may_name_a_page_twice_and_cut_its_buffer_anywhere(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (size, numbers) = (20 * KIB, [2, 2, 0, 2]);
    let (_region, key) = filled(&b, 1, 3 * size);
    // The long pieces are read in place, and the short ones through bounce buffers.
    let pieces = [size, 10, 2 * size, size - 4010, 4000].map(|len| vec![0u8; len]);
    let (status, got) =
        w.wait(a.iget(a.peer(&b), key.at(0).pages(size, &numbers), Vec::from(pieces)));
    status.unwrap();
    assert_same(&got.concat(), &gathered(&pattern(1, 3 * size), size, &numbers));
}

fn a_list_can_name_its_region_by_id(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (region, _) = filled(&b, 1, 40);
    region.publish(Listing::new(7).base(100)).unwrap();
    let get = |numbers| {
        w.wait(a.iget(a.peer(&b), Target::by_id(7, 108).pages(8, numbers), vec![0u8; 16]))
    };
    assert_eq!(get(&[3, 0]).1, gathered(&pattern(1, 40)[8..], 8, &[3, 0]));
    for numbers in [&[4, 0], &[0, usize::MAX]] {
        assert!(matches!(get(numbers).0, Err(Error::Access(AccessError::OutOfRange { .. }))));
    }
}

fn a_bad_list_is_refused_before_anything_is_sent(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 1, 32));
    let refuses = |outcome: Result<Status>, words: &str| {
        let text = outcome.unwrap_err().to_string();
        assert!(text.contains(words), "{text}");
    };
    let too_many = vec![0; Target::MAX_PAGES + 1];
    for (target, len, words) in [
        (key.at(0).pages(8, &[0, 4, 1]), 24, "8 bytes at offset 32 do not fit"),
        (key.at(1).pages(8, &[3]), 8, "8 bytes at offset 25 do not fit"),
        (key.at(8).pages(8, &[1 << 61]), 8, "do not fit"),
        (key.at(0).pages(8, &[0, 1]), 8, "same number of pages"),
        (key.at(0).pages(8, &[]), 8, "same number of pages"),
        (key.at(0).pages(1 << 63, &[0, 0]), 0, "same number of pages"),
        (key.at(0).pages(0, &[0]), 0, "no bytes"),
        (key.at(0).pages(1, &too_many), too_many.len(), "MAX_PAGES"),
        (key.at(0).payload(b"alone"), 8, "needs a notice"),
    ] {
        refuses(a.iput(peer, target, vec![0u8; len]).wait().0, words);
        refuses(a.iget(peer, target, vec![0u8; len]).wait().0, words);
    }
    let paged = |size, numbers: [usize; 2]| Paged::new(vec![0u8; 20], size, numbers);
    for (size, numbers) in [(8, [0, 2]), (8, [1 << 61, 0]), (0, [0, 1])] {
        refuses(a.iput(peer, key.at(0), paged(size, numbers)).wait().0, "outside its buffer");
        refuses(a.iget(peer, key.at(0), paged(size, numbers)).wait().0, "outside its buffer");
    }
    refuses(a.iget(peer, key.at(0), paged(8, [1, 1])).wait().0, "twice");
    refuses(a.iatomic(peer, key.at(0).pages(8, &[0]), Atomic::FetchAdd(1)).wait().0, "only a put");
    assert_eq!(a.counters().connect_attempts, 0);
    check(1, &contents(&region));
}

/// Work that grew with the square of the length would outlast the test's time limit many times over.
fn a_list_as_long_as_the_limit_is_taken(w: &World) {
    let (a, count) = (w.open(Endpoint::builder()), Target::MAX_PAGES);
    let (region, key) = filled(&a, 1, count);
    let (forwards, backwards): (Vec<_>, Vec<_>) =
        ((0..count).collect(), (0..count).rev().collect());
    let into = Paged::new(vec![0u8; count], 1, forwards);
    let (status, got) = w.wait(a.iget(a.this(), key.at(0).pages(1, &backwards), into));
    status.unwrap();
    assert!(got.into_inner().iter().eq(contents(&region).iter().rev()));
}

fn registered_pages_move_in_place_and_share_doorbells(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (size, count) = (16 * KIB, w.scale(256, 48));
    let ((_region, key), numbers) = (filled(&b, 1, count * size), shuffled(1, count, count));
    let mut ours = Registered::new(pattern(2, count * size));
    a.register(&mut ours).unwrap();
    let before = a.counters();
    let pages = Paged::new(ours, size, shuffled(2, count, count));
    w.finish([a.iput(a.peer(&b), key.at(0).pages(size, &numbers), pages)]);
    let after = a.counters();
    assert_eq!(after.rdma_writes - before.rdma_writes, count as u64);
    assert_eq!(
        (after.registrations, after.bytes_copied),
        (before.registrations, before.bytes_copied)
    );
    let doorbells = after.doorbells - before.doorbells;
    assert!(doorbells <= count as u64 / 16, "{doorbells} doorbells for {count} pages");
}

fn a_payload_arrives_after_its_pages_and_notices_keep_their_order(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (size, lens) = (20 * KIB, [5, 0, 0, 3000, 20 * KIB, 0, 1]);
    for owner in [&b, &a] {
        let (peer, (region, key)) = (a.peer(owner), filled(owner, 9, 2 * lens.len() * size));
        let numbers = |id: usize| [2 * id + 1, 2 * id];
        let put = |(id, &len): (usize, &usize)| {
            let (numbers, payload) = (numbers(id), pattern(100 + id as u64, len));
            let target = key.at(0).pages(size, &numbers).notify(id as u64).payload(&payload);
            a.iput(peer, target, pattern(id as u64, 2 * size))
        };
        let puts: Vec<_> = lens.iter().enumerate().map(put).collect();
        for (id, len) in lens.into_iter().enumerate() {
            let notice = owner.irecv(Filter::any(), vec![0; len]);
            assert_eq!(w.expect(notice, 100 + id as u64, len).tag, id as u64);
            check(id as u64, &gathered(&contents(&region), size, &numbers(id)));
        }
        w.finish(puts);
        w.until(|| testing::leftovers(&a).is_empty());
    }
}

fn a_payload_never_arrives_without_its_pages(w: &World) {
    w.simulation().into_iter().for_each(verbline_kit::Simulation::expect_trespass);
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, live, revoked) = (a.peer(&b), word(&b), word(&b));
    revoked.revoke();
    let put = |region: &Region, page| {
        let (key, numbers) = (region.key(), [page]);
        w.wait(a.iput(peer, key.at(0).pages(8, &numbers).notify(1).payload(b"in"), vec![1u8; 8])).0
    };
    assert!(a.put(peer, live.key().at(8), &[0]).is_err());
    assert_eq!(put(&live, 0), Err(Error::Access(AccessError::NoticeWithheld)));
    assert!(put(&live, 1).is_err() && put(&revoked, 0).is_err());
    w.idle(ms(20));
    assert_eq!(b.probe(Filter::any(), Some(Duration::ZERO)), Ok(None));
    assert_eq!(a.counters().messages_sent, 1);
}

fn payloads_wait_for_a_receiver_that_is_full_and_outlast_closing(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().unexpected_budget(0));
    let (peer, region, count) = (a.peer(&b), word(&b), 40);
    let key = region.key();
    let put = |id| a.iput(peer, key.at(0).notify(1).payload(&pattern(id, 4000)), vec![0u8; 8]);
    w.finish((0..count).map(put).collect::<Vec<_>>());
    let closing = Task::pending(a.detach().close_async());
    let receives: Vec<_> = (0..count).map(|_| b.irecv(1, vec![0; 4000])).collect();
    assert_eq!(closing.finish(w, &b), Ok(()));
    (0..).zip(receives).for_each(|(id, receive)| _ = w.expect(receive, id, 4000));
}
