//! A message of any size arrives whole, on either path.

use std::io::{IoSlice, IoSliceMut};
use std::sync::Arc;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(every_size_near_a_boundary_arrives).large().seeds(1),
    case!(any_size_can_be_forced_onto_either_path).large(),
    case!(blocking_calls_work_on_borrowed_slices).large(),
    case!(empty_messages_and_empty_iovs_are_delivered).large(),
    case!(a_short_receive_gets_the_first_bytes_and_the_true_length).large(),
    case!(a_long_receive_keeps_its_spare_bytes).large(),
    case!(long_messages_from_several_peers_do_not_mix),
    case!(every_kind_of_owned_buffer_comes_back).large(),
    case!(an_endpoint_can_send_to_itself),
    case!(an_address_of_its_own_is_the_endpoint_itself),
    case!(a_delivered_send_waits_for_the_peers_endpoint_and_for_no_receive),
    case!(a_delivered_send_waits_for_its_receive_if_the_peer_cannot_keep_it).large(),
    case!(counters_add_up).large(),
];

const PATHS: [Protocol; 2] = [Protocol::Eager, Protocol::ZeroCopy];

fn a_delivered_send_waits_for_the_peers_endpoint_and_for_no_receive(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, envelope) = (a.peer(&b), Envelope::new(1).delivered().protocol(Protocol::Eager));
    assert!(a.inject(peer, envelope, &[]).is_err());
    for len in [0, 8, 10 * KIB] {
        let paused = testing::pause_service(&b);
        let send = a.isend(peer, envelope, pattern(1, len));
        w.pass(ms(10));
        assert!(!send.wait_timeout(ms(0)));
        drop(paused);
        w.only(&a, || send.is_done());
        w.finish([send, a.isend(a.this(), envelope, pattern(2, len))]);
        w.expect(b.irecv(1, vec![0; len]), 1, len);
        w.expect(a.irecv(1, vec![0; len]), 2, len);
    }
    let (receive, send) = (b.irecv(1, vec![0; 8]), a.isend(peer, envelope, pattern(3, 8)));
    w.finish([send]);
    w.expect(receive, 3, 8);
    assert_eq!(a.counters().delivery_requests, 4);
}

fn a_delivered_send_waits_for_its_receive_if_the_peer_cannot_keep_it(w: &World) {
    let (a, b) = (w.open(Endpoint::builder()), w.open(Endpoint::builder().unexpected_budget(0)));
    w.transfer(&b, &a, 0);
    let envelope = Envelope::new(1).delivered();
    let synchronous = Envelope::new(1).synchronous().delivered();
    for (envelope, len) in [(envelope, 100), (envelope, MIB), (synchronous, 0)] {
        let send = a.isend(a.peer(&b), envelope, pattern(1, len));
        w.idle(ms(10));
        assert!(!send.is_done());
        w.expect(b.irecv(1, vec![0; len]), 1, len);
        w.finish([send]);
    }
}

fn every_size_near_a_boundary_arrives(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    // The inline limit, the ends of the first and second frame, and the eager limit.
    let sizes = (0..300).chain(4050..4240).chain(8200..8330).chain(32 * KIB - 2..32 * KIB + 3);
    let sizes = sizes.chain(if w.is_shm() { 16_400..16_530 } else { 0..0 });
    sizes.step_by(w.amount(1, 3)).for_each(|len| w.transfer(&a, &b, len));
}

fn any_size_can_be_forced_onto_either_path(w: &World) {
    for protocol in PATHS {
        let (a, b) = w.pair(Endpoint::builder().protocol(protocol));
        for len in [1, 4096, 40 * KIB, 300 * KIB] {
            let before = reads(&b);
            w.transfer(&a, &b, len);
            assert_eq!(
                reads(&b) > before,
                protocol == Protocol::ZeroCopy && !w.copies_twice(),
                "{len} bytes"
            );
        }
        w.transfer(&a, &b, 0);
    }
}

fn blocking_calls_work_on_borrowed_slices(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().progress_thread(true));
    for len in [100, 20 * KIB, 300 * KIB] {
        let receive = b.irecv(1, vec![0; len]);
        a.send(a.peer(&b), 1, &pattern(1, len)).unwrap();
        w.expect(receive, 1, len);

        let (send, mut buffer) = (a.isend(a.peer(&b), 2, pattern(2, len)), vec![0; len]);
        assert_eq!(b.recv(2, &mut buffer).unwrap().len, len);
        check(2, &buffer);
        w.finish([send]);
    }
}

fn empty_messages_and_empty_iovs_are_delivered(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().progress_thread(true));
    let peer = a.peer(&b);
    for protocol in PATHS {
        let envelope = Envelope::new(1).protocol(protocol);
        let receives = [(); 3].map(|()| b.irecv(1, vec![]));
        a.send(peer, envelope, &[]).unwrap();
        a.send_vectored(peer, envelope, &[]).unwrap();
        a.send_vectored(peer, envelope, &[IoSlice::new(&[]); 3]).unwrap();
        for receive in receives {
            w.expect(receive, 0, 0);
        }
        let send = a.isend(peer, envelope, vec![vec![], vec![1u8, 2], vec![], vec![3], vec![]]);
        let mut three = [0; 3];
        let status =
            b.recv_vectored(1, &mut [IoSliceMut::new(&mut []), IoSliceMut::new(&mut three)]);
        assert_eq!((status.unwrap().len, three), (3, [1, 2, 3]));
        w.finish([send]);
    }
}

fn a_short_receive_gets_the_first_bytes_and_the_true_length(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let peer = a.peer(&b);
    let sizes = [(MIB, 4 * KIB), (MIB, 0), (20 * KIB, 5000), (20 * KIB, 0), (9, 8), (9, 0)];
    for ((len, room), unexpected) in
        sizes.into_iter().flat_map(|size| [(size, false), (size, true)])
    {
        let send = a.isend(peer, 1, pattern(1, len));
        if unexpected {
            w.until(|| b.probe(1, Some(Duration::ZERO)).unwrap().is_some());
        }
        let (result, buffer) = w.wait(b.irecv(1, vec![0; room]));
        let Err(Error::Truncated { status, capacity, .. }) = result else { panic!("{result:?}") };
        assert_eq!((status.len, status.tag, capacity, buffer.len()), (len, 1, room, room));
        check(1, &buffer);
        w.finish([send]);
        w.transfer(&a, &b, 100);
    }
}

fn a_long_receive_keeps_its_spare_bytes(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for len in [0, 7, 5000, 100 * KIB + 1] {
        let send = a.isend(a.peer(&b), 1, pattern(1, len));
        let (status, buffer) = w.wait(b.irecv(1, vec![0xee; len + 5000]));
        assert_eq!(status.unwrap().len, len);
        assert_same(&buffer, &[pattern(1, len), vec![0xee; 5000]].concat());
        w.finish([send]);
    }
}

fn long_messages_from_several_peers_do_not_mix(w: &World) {
    const LEN: usize = 30 * KIB;
    let root = w.open(Endpoint::builder());
    let senders = [(); 4].map(|()| w.open(Endpoint::builder()));
    let handles = senders.each_ref().map(|sender| root.peer(sender));
    senders.iter().for_each(|sender| w.transfer(sender, &root, 0));
    // Half find a receive posted, and half are unexpected.
    let mut receives: Vec<_> = (0..10).map(|_| root.irecv(Filter::any(), vec![0; LEN])).collect();
    let mut sends = Vec::new();
    for id in 0..20 {
        let sender = &senders[id as usize % 4];
        sends.push(sender.isend(sender.peer(&root), 1, pattern(id, LEN)));
    }
    w.finish(sends);
    receives.extend((0..10).map(|_| root.irecv(Filter::any(), vec![0; LEN])));
    let mut next = [0, 1, 2, 3];
    for receive in receives {
        let (status, buffer) = w.wait(receive);
        let source = status.unwrap().source;
        let next = &mut next[handles.iter().position(|&handle| handle == source).unwrap()];
        check(*next, &buffer);
        *next += 4;
    }
    assert_eq!(next, [20, 21, 22, 23]);
}

fn every_kind_of_owned_buffer_comes_back(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let peer = a.peer(&b);
    for len in [100, 100 * KIB] {
        let shared: Arc<[u8]> = pattern(1, len).into();
        let sends = [(); 3].map(|()| a.isend(peer, 1, shared.clone()));
        let boxed = a.isend(peer, 1, pattern(1, len).into_boxed_slice());
        for _ in 0..4 {
            let (status, buffer) = w.wait(b.irecv(1, vec![0u8; len].into_boxed_slice()));
            assert_eq!(status.unwrap().len, len);
            check(1, &buffer);
        }
        w.finish(sends);
        assert_eq!(Arc::strong_count(&shared), 1);
        assert_same(&w.wait(boxed).1, &shared);
    }
}

fn an_endpoint_can_send_to_itself(w: &World) {
    let a = w.open(Endpoint::builder());
    for len in [0, 100, MIB] {
        let receive = a.irecv(Filter::new(1).source(a.this()), vec![0; len]);
        a.send(a.this(), 1, &pattern(1, len)).unwrap();
        assert_eq!(w.expect(receive, 1, len).source, a.this());

        let send = a.isend(a.this(), 2, pattern(2, len));
        w.expect(a.irecv(2, vec![0; len]), 2, len);
        w.finish([send]);
    }
    let send = a.isend(a.this(), Envelope::new(3).synchronous(), pattern(3, 9));
    assert!(!send.test());
    assert!(matches!(a.recv(3, &mut [0; 8]), Err(Error::Truncated { capacity: 8, .. })));
    w.finish([send]);
    assert_eq!(a.counters().connect_attempts, 0);
}

fn an_address_of_its_own_is_the_endpoint_itself(w: &World) {
    let a = w.open(Endpoint::builder());
    assert_eq!(a.peer(&a), a.this());
    w.transfer(&a, &a, 100 * KIB);
    assert_eq!(a.counters().frames_sent, 0);
}

fn counters_add_up(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let sizes = [10, 10_000, 100_000];
    sizes.into_iter().for_each(|len| w.transfer(&a, &b, len));
    w.until(|| {
        let (a, b) = (a.counters(), b.counters());
        (a.frames_sent, a.frames_received) == (b.frames_received, b.frames_sent)
    });
    let (a, b) = (a.counters(), b.counters());
    let (copied, piped) = (10_010, if w.copies_twice() { 100_000 } else { 0 });
    assert_eq!((a.shm_bytes_piped, b.shm_bytes_piped), (piped, piped));
    assert_eq!(a.shm_frames, if w.is_shm() { a.frames_sent } else { 0 });
    assert_eq!((a.messages_sent, a.bytes_sent, a.bytes_copied), (3, 110_010, copied));
    assert_eq!((b.messages_received, b.bytes_received, b.bytes_copied), (3, 110_010, copied));
    assert_eq!((a.messages_received, b.messages_sent, b.unexpected_messages), (0, 0, 0));
}
