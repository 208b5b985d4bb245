//! What only the raw layer has: user words, injecting, cancelling by word, and posting claims and
//! atomics.

use std::ffi::c_void;

use verbline::raw::{Completion, INJECT_LIMIT, IoVec, Packer};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(the_raw_layer_returns_each_user_word_once).large(),
    case!(a_null_pointer_of_length_zero_is_delivered),
    case!(injected_messages_keep_their_place_among_sends),
    case!(an_injected_message_arrives_with_no_further_call),
    case!(injecting_does_not_wait_for_receives),
    case!(injecting_refuses_what_it_cannot_promise),
    case!(cancelling_by_word_ends_only_an_unmatched_receive),
    case!(a_claim_is_received_through_the_raw_layer),
    case!(a_packer_gives_and_takes_a_message_in_pieces).large(),
    case!(tried_sends_keep_their_place_and_have_no_completion),
    case!(a_posted_atomic_and_flush_end_in_order),
];

fn next(w: &World, at: &Node) -> Completion {
    collect(w, at, 1, 1).remove(0)
}

fn the_raw_layer_returns_each_user_word_once(w: &World) {
    let sizes = [8, 10_000, 200 * KIB, 8, 8];
    let mut sources: Vec<_> = (0..).zip(sizes).map(|(id, len)| pattern(id, len)).collect();
    let mut targets = sizes.map(|len| vec![0; len]);
    let (a, b) = w.pair(Endpoint::builder());
    for (id, (source, target)) in (0..).zip(sources.iter_mut().zip(&mut targets)) {
        let (head, tail) = source.split_at_mut(3);
        // SAFETY: the buffers outlive the endpoints, and are untouched until their completions.
        unsafe {
            a.post_send(a.peer(&b), id, &[iov(head), iov(tail)], u64::MAX - 4 + id);
            b.post_recv(id, &[iov(target)], id);
        }
    }
    for (node, first_word) in [(&b, 0), (&a, u64::MAX - 4)] {
        let mut done = collect(w, node, 5, 2);
        done.sort_by_key(|completion| completion.user);
        let found: Vec<_> =
            done.into_iter().map(|c| (c.user - first_word, c.result.unwrap().len)).collect();
        assert_eq!(found, (0..).zip(sizes).collect::<Vec<_>>());
        assert_eq!(node.poll(&mut Vec::new(), 8), 0);
    }
    (0..).zip(&targets).for_each(|(id, target)| check(id, target));
}

fn a_null_pointer_of_length_zero_is_delivered(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let null = [IoVec { base: std::ptr::null_mut(), len: 0 }];
    for protocol in [Protocol::Eager, Protocol::ZeroCopy] {
        // SAFETY: no byte is named.
        unsafe {
            a.post_send(a.peer(&b), Envelope::new(1).protocol(protocol), &null, 1);
            b.post_recv(1, &null, 2);
        }
        for node in [&a, &b] {
            assert_eq!(next(w, node).result.unwrap().len, 0);
        }
    }
}

fn inject(w: &World, from: &Node, to: Peer, id: u64, len: usize) {
    w.until(|| from.inject(to, Envelope::new(1).data(id), &pattern(id, len)).unwrap());
}

fn injected_messages_keep_their_place_among_sends(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let size = |id: u64| [0, 8, 8, INJECT_LIMIT, 20 * KIB, 100][id as usize % 6];
    for (receiver, peer) in [(&b, a.peer(&b)), (&a, a.this())] {
        let mut sends = Vec::new();
        for id in 0..60 {
            if id % 6 == 2 || size(id) > INJECT_LIMIT {
                sends.push(a.isend(peer, Envelope::new(1).data(id), pattern(id, size(id))));
            } else {
                inject(w, &a, peer, id, size(id));
            }
        }
        for id in 0..60 {
            assert_eq!(w.expect(receiver.irecv(1, vec![0; 20 * KIB]), id, size(id)).data, Some(id));
        }
        w.finish(sends);
    }
    assert_eq!(a.counters().messages_sent, 120);
}

fn an_injected_message_arrives_with_no_further_call(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let peer = a.peer(&b);
    for id in 0..2 {
        let receive = b.irecv(1, vec![0; 8]);
        inject(w, &a, peer, id, 8);
        w.only(&b, || receive.is_done());
        w.expect(receive, id, 8);
    }
}

fn injecting_does_not_wait_for_receives(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().unexpected_budget(0));
    let peer = a.peer(&b);
    (0..100).for_each(|id| inject(w, &a, peer, id, 500));
    w.idle(ms(5));
    assert_eq!(b.counters().unexpected_bytes, 0);
    (0..100).for_each(|id| _ = w.expect(b.irecv(1, vec![0; 500]), id, 500));
}

fn injecting_refuses_what_it_cannot_promise(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, address) = (a.peer(&b), b.address());
    assert!(matches!(a.inject(peer, 1, &[0; INJECT_LIMIT + 1]), Err(Error::Argument(_))));
    assert!(matches!(a.inject(peer, Envelope::new(1).synchronous(), &[]), Err(Error::Argument(_))));
    assert_eq!(a.inject(b.this(), 1, &[]), Err(Error::UnknownPeer));
    drop(b);
    w.until(|| a.route(peer).is_none());
    assert_eq!(cause(a.inject(peer, 1, &[]), &address), PeerError::Closed);
}

fn cancelling_by_word_ends_only_an_unmatched_receive(w: &World) {
    let mut buffers = [[0; 8]; 2];
    let (a, b) = w.connected(Endpoint::builder());
    for (user, buffer) in (1..).zip(&mut buffers) {
        // SAFETY: the buffers outlive the endpoints, and are untouched until their completions.
        unsafe { b.post_recv(1, &[iov(buffer)], user) };
    }
    assert_eq!([b.cancel(3), b.cancel(1), b.cancel(1)], [false, true, false]);
    inject(w, &a, a.peer(&b), 5, 8);
    let (cancelled, matched) = (next(w, &b), next(w, &b));
    assert_eq!((cancelled.user, cancelled.result), (1, Err(Error::Cancelled)));
    assert_eq!((matched.user, matched.result.unwrap().len, b.cancel(2)), (2, 8, false));
    check(5, &buffers[1]);
}

fn a_claim_is_received_through_the_raw_layer(w: &World) {
    let mut buffer = vec![0; 200 * KIB];
    let (a, b) = w.connected(Endpoint::builder());
    for (id, len) in [(1, 8), (2, 200 * KIB)] {
        let send = a.isend(a.peer(&b), 1, pattern(id, len));
        w.until(|| b.probe(1, Some(Duration::ZERO)).unwrap().is_some());
        let claim = b.claim(1, None).unwrap().unwrap();
        // SAFETY: the buffer outlives the endpoints, and is untouched until its completion.
        unsafe { claim.post_recv(&[iov(&mut buffer)], id) };
        let done = next(w, &b);
        assert_eq!((done.user, done.result.unwrap().len), (id, len));
        check(id, &buffer[..len]);
        w.finish([send]);
    }
}

fn a_posted_atomic_and_flush_end_in_order(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, word) = (a.peer(&b), word(&b));
    a.post_atomic(peer, word.key().at(0), Atomic::FetchAdd(5), 1);
    a.post_atomic(peer, word.key().at(0), Atomic::CompareSwap { expected: 5, new: 9 }, 2);
    a.post_flush(peer, 3);
    let found = [(); 3].map(|()| next(w, &a)).map(|done| (done.user, done.result.unwrap().data));
    assert_eq!(found, [(1, Some(0)), (2, Some(5)), (3, None)]);
}

/// The message lies in `memory` backwards.
fn backwards(memory: &mut Vec<u8>, sends: bool) -> Packer {
    unsafe extern "C" fn copy<const SENDS: bool>(
        memory: *mut c_void,
        position: usize,
        piece: *mut u8,
        len: usize,
    ) {
        // SAFETY: the context is the vector, and the endpoint lends the piece.
        unsafe {
            let memory = &mut *memory.cast::<Vec<u8>>();
            assert!(position + len <= memory.len());
            for (index, byte) in memory.iter_mut().rev().skip(position).take(len).enumerate() {
                if SENDS { *piece.add(index) = *byte } else { *byte = *piece.add(index) }
            }
        }
    }
    let copy = if sends { copy::<true> } else { copy::<false> };
    Packer { copy, len: memory.len(), context: std::ptr::from_mut(memory).cast() }
}

fn a_packer_gives_and_takes_a_message_in_pieces(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let ways = [(true, true), (true, false), (false, true)];
    for (len, cut) in [(0, 0), (5, 0), (10_000, 0), (200 * KIB, 0), (200 * KIB, 999)] {
        for ((packs, unpacks), to) in ways.into_iter().flat_map(|way| [(way, &a), (way, &b)]) {
            let (mut source, mut target) = (pattern(1, len), vec![0; len - cut]);
            let is_own = std::ptr::eq(to, &a);
            let peer = if is_own { a.this() } else { a.peer(to) };
            // SAFETY: the buffers are untouched until both completions.
            unsafe {
                if packs {
                    source.reverse();
                    a.post_send_packed(peer, 1, backwards(&mut source, true), 1);
                } else {
                    a.post_send(peer, 1, &[iov(&mut source)], 1);
                }
                match unpacks {
                    true => to.post_recv_packed(1, backwards(&mut target, false), 2),
                    false => to.post_recv(1, &[iov(&mut target)], 2),
                }
            }
            for done in [next(w, to), next(w, &a)] {
                let is_cut = matches!(done.result, Err(Error::Truncated { .. }));
                assert!(if done.user == 2 && cut > 0 { is_cut } else { done.result.is_ok() });
            }
            if unpacks {
                target.reverse();
            }
            assert!(target == pattern(1, len)[..len - cut]);
        }
    }
}

fn tried_sends_keep_their_place_and_have_no_completion(w: &World) {
    let mut words: Vec<_> = (0..2000u64).map(u64::to_le_bytes).collect();
    let (a, b) = w.pair(Endpoint::builder());
    let (to, mut posted) = (a.peer(&b), 0);
    let before = a.counters().messages_sent;
    assert!(
        !a.try_send(to, Envelope::new(1).synchronous(), &[], true)
            && !a.try_send(to, 1, &[0; 3000], false)
    );
    for burst in words.chunks_mut(100) {
        let mut expected = 0;
        for word in burst.iter_mut() {
            if !a.try_send(to, 1, word, true) {
                // SAFETY: the words outlive the endpoints, and stay as they are.
                unsafe { a.post_send(to, 1, &[iov(word)], 7) };
                expected += 1;
            }
        }
        assert!(collect(w, &a, expected, 256).len() == expected);
        posted += expected;
        burst.iter().for_each(|word| assert_eq!(b.recv_vec(1).unwrap().1, word));
    }
    assert!(posted < words.len() && a.poll(&mut Vec::new(), 8) == 0);
    assert_eq!(a.counters().messages_sent - before, words.len() as u64);
}
