//! Which receive gets which message, and the calls that look before they receive.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(messages_match_in_sending_order_whatever_their_path).large(),
    case!(a_message_goes_to_the_receive_posted_first).large(),
    case!(contexts_sources_and_masks_select),
    case!(the_data_word_and_the_whole_label_travel).large(),
    case!(a_synchronous_send_waits_for_its_match).large(),
    case!(a_probe_sees_a_message_and_leaves_it).large(),
    case!(a_probe_times_out),
    case!(a_claimed_message_goes_to_no_other_receive).large(),
    case!(a_dropped_claim_discards_its_message).large(),
    case!(a_cancelled_receive_takes_nothing),
    case!(a_matched_receive_cannot_be_cancelled).large(),
    case!(a_message_of_unknown_size_gets_a_new_buffer).large(),
];

/// One frame, several frames, and the zero-copy path.
const SIZES: [usize; 3] = [100, 20 * KIB, 200 * KIB];

fn probed(w: &World, at: &Node, filter: impl Into<Filter> + Copy) -> Status {
    w.until(|| at.probe(filter, Some(Duration::ZERO)).unwrap().is_some());
    at.probe(filter, None).unwrap().unwrap()
}

fn claimed(w: &World, at: &Node, tag: u64) -> Claim {
    probed(w, at, tag);
    at.claim(tag, None).unwrap().unwrap()
}

fn messages_match_in_sending_order_whatever_their_path(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let size = |id: u64| [100 * KIB, 8, 20 * KIB, 40 * KIB, 0][id as usize % 5];
    let post = || (0..20).map(|_| b.irecv(Filter::any(), vec![0; 100 * KIB])).collect::<Vec<_>>();
    for posted_first in [true, false] {
        let early = posted_first.then(post);
        let sends: Vec<_> =
            (0..20).map(|id| a.isend(a.peer(&b), id, pattern(id, size(id)))).collect();
        let receives = early.unwrap_or_else(|| {
            probed(w, &b, 19);
            post()
        });
        for (id, receive) in (0..).zip(receives) {
            assert_eq!(w.expect(receive, id, size(id)).tag, id);
        }
        w.finish(sends);
    }
}

fn a_message_goes_to_the_receive_posted_first(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let from_a = b.peer(&a);
    let filters = [
        Filter::any(),
        Filter::new(5).source(from_a),
        Filter::new(4).ignore(1),
        Filter::new(5),
        Filter::any().source(from_a),
    ];
    let receives = filters.map(|filter| b.irecv(filter, vec![0; 8]));
    w.finish((0..5).map(|id| a.isend(a.peer(&b), 5, pattern(id, 8))));
    for (id, receive) in (0..).zip(receives) {
        w.expect(receive, id, 8);
    }
}

fn contexts_sources_and_masks_select(w: &World) {
    let [a, b, c] = [(); 3].map(|()| w.open(Endpoint::builder()));
    let messages = [(&a, 0, 0x1ff), (&a, 7, 0x1ff), (&a, 0, 0x2ff), (&b, 0, 0x1ff)];
    for (id, (from, context, tag)) in (0..).zip(messages) {
        w.finish([from.isend(from.peer(&c), Envelope::new(tag).context(context), pattern(id, 8))]);
    }
    w.until(|| c.counters().unexpected_messages == 4);
    assert_eq!(c.probe(Filter::any().context(8), Some(Duration::ZERO)), Ok(None));
    let wanted = [
        (Filter::any().source(c.peer(&b)), 3),
        (Filter::new(0x200).ignore(0xff), 2),
        (Filter::any().context(7), 1),
        (Filter::new(0x1ff), 0),
    ];
    for (filter, id) in wanted {
        w.expect(c.irecv(filter, vec![0; 8]), id, 8);
    }
}

fn the_data_word_and_the_whole_label_travel(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for (len, data) in
        SIZES.into_iter().flat_map(|len| [None, Some(0), Some(u64::MAX)].map(|data| (len, data)))
    {
        let envelope = Envelope::new(u64::MAX).context(u32::MAX);
        let envelope = data.map_or(envelope, |data| envelope.data(data));
        let send = a.isend(a.peer(&b), envelope, pattern(1, len));
        let got = w.expect(b.irecv(Filter::any().context(u32::MAX), vec![0; len]), 1, len);
        assert_eq!(
            (got.source, got.context, got.tag, got.data),
            (b.peer(&a), u32::MAX, u64::MAX, data)
        );
        let sent = w.wait(send).0.unwrap();
        assert_eq!((sent.source, sent.len), (a.this(), len));
    }
}

fn a_synchronous_send_waits_for_its_match(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for len in [0].into_iter().chain(SIZES) {
        let send = a.isend(a.peer(&b), Envelope::new(1).synchronous(), pattern(1, len));
        probed(w, &b, 1);
        w.transfer(&a, &b, 8);
        w.idle(ms(20));
        assert!(!send.is_done(), "{len} bytes");
        w.expect(b.irecv(1, vec![0; len]), 1, len);
        w.finish([send]);
    }
}

fn a_probe_sees_a_message_and_leaves_it(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for len in SIZES {
        let send = a.isend(a.peer(&b), Envelope::new(1).data(9), pattern(1, len));
        let seen = b.probe(Filter::any(), None).unwrap().unwrap();
        assert_eq!((seen.tag, seen.len, seen.data), (1, len, Some(9)));
        assert_eq!(b.probe(1, Some(Duration::ZERO)), Ok(Some(seen)));
        assert_eq!(w.expect(b.irecv(1, vec![0; len]), 1, len), seen);
        w.finish([send]);
    }
}

fn a_probe_times_out(w: &World) {
    let a = w.open(Endpoint::builder());
    let start = w.now();
    assert_eq!(a.probe(1, Some(ms(30))), Ok(None));
    assert!(a.claim(1, Some(ms(30))).unwrap().is_none());
    assert!(w.now() - start >= ms(60));
}

fn a_claimed_message_goes_to_no_other_receive(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().progress_thread(true));
    for len in SIZES {
        let sends = [0, 1, 2, 3].map(|id| a.isend(a.peer(&b), 1, pattern(id, len)));
        let [first, second, third] = [(); 3].map(|()| claimed(w, &b, 1));
        assert_eq!(first.status().len, len);
        w.expect(b.irecv(1, vec![0; len]), 3, len);
        assert_same(&third.recv_vec().unwrap().1, &pattern(2, len));
        let mut buffer = vec![0; len];
        second.recv(&mut buffer).unwrap();
        check(1, &buffer);
        w.expect(first.irecv(vec![0; len]), 0, len);
        w.finish(sends);
    }
}

fn a_dropped_claim_discards_its_message(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for len in SIZES {
        let sends = [0, 1].map(|id| a.isend(a.peer(&b), 1, pattern(id, len)));
        drop(claimed(w, &b, 1));
        w.expect(b.irecv(1, vec![0; len]), 1, len);
        w.finish(sends);
    }
    assert_eq!(b.counters().unexpected_bytes, 0);
}

fn a_cancelled_receive_takes_nothing(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let [cancelled, dropped, kept] = [(); 3].map(|()| b.irecv(1, vec![7; 8]));
    assert!(cancelled.cancel());
    drop(dropped);
    w.finish([a.isend(a.peer(&b), 1, pattern(1, 8))]);
    w.expect(kept, 1, 8);
    assert_eq!(cancelled.wait(), (Err(Error::Cancelled), vec![7; 8]));
}

fn a_matched_receive_cannot_be_cancelled(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for len in SIZES {
        let send = a.isend(a.peer(&b), 1, pattern(1, len));
        probed(w, &b, 1);
        let receive = b.irecv(1, vec![0; len]);
        assert!(!receive.cancel());
        w.expect(receive, 1, len);
        w.finish([send]);
    }
}

fn a_message_of_unknown_size_gets_a_new_buffer(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().progress_thread(true));
    for len in [0].into_iter().chain(SIZES) {
        let send = a.isend(a.peer(&b), 1, pattern(1, len));
        let (status, bytes) = b.recv_vec(Filter::any()).unwrap();
        assert_eq!(status.len, len);
        assert_same(&bytes, &pattern(1, len));
        w.finish([send]);
    }
}
