//! Buffers of other elements than bytes, and of other crates' types.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_tensor_moves_with_no_copy).large().seeds(1),
    case!(every_kind_of_owner_is_a_buffer).seeds(1),
    case!(a_message_that_ends_inside_an_element_is_an_error).large().seeds(1),
    case!(each_buffer_of_a_list_has_its_own_elements).seeds(1),
    case!(a_dropped_receive_gives_back_a_message_that_it_found_cut).seeds(1),
];

fn tensor(len: usize) -> Vec<f32> {
    (0..len).map(|index| index as f32 + 0.5).collect()
}

fn a_tensor_moves_with_no_copy(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, len) = (a.peer(&b), MIB / 4);
    let (shared, room) = (Arc::new(tensor(len)), vec![0f32; len]);
    let place = room.as_ptr();
    let receive = b.irecv(1, Typed(room));
    w.finish([a.isend(peer, 1, Typed(shared.clone()))]);
    let (status, Typed(received)) = w.wait(receive);
    assert_eq!((status.unwrap().len, received.as_ptr()), (MIB, place));
    assert!(received == *shared);
    let copied = a.counters().bytes_copied + b.counters().bytes_copied;
    assert!(w.copies_twice() || copied == 0, "{copied} bytes were copied");

    let region = b.expose(MIB, Permission::ReadWrite).unwrap();
    w.finish([a.iput(peer, region.key().at(0), Typed(received))]);
    w.finish([a.iflush(peer)]);
    let (status, Typed(fetched)) = w.wait(a.iget(peer, region.key().at(0), Typed(vec![0f32; len])));
    assert!(status.is_ok() && fetched == *shared);
}

#[derive(Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Point {
    x: u32,
    y: [i16; 2],
}

struct Own<T>(Vec<T>);

impl<T> Deref for Own<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0[1..]
    }
}

impl<T> DerefMut for Own<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0[1..]
    }
}

// SAFETY: the slice is part of its `Vec`.
unsafe impl<T> StableBuffer<[T]> for Own<T> {}

fn every_kind_of_owner_is_a_buffer(w: &World) {
    fn pass<R: RecvBuffer>(w: &World, [a, b]: [&Node; 2], from: impl SendBuffer, into: R) -> R {
        w.finish([a.isend(a.peer(b), 1, from)]);
        let (status, into) = w.wait(b.irecv(1, into));
        assert_eq!(status.unwrap().len, 8);
        into
    }
    let (a, b) = w.pair(Endpoint::builder());
    let (ends, point) = ([&a, &b], || Point { x: 1, y: [-2, 3] });
    assert_eq!(pass(w, ends, Typed(vec![point()]), Typed(vec![Point::default()])).0, [point()]);
    let words = Typed(Arc::<[u32]>::from([4, 5]));
    assert_eq!(*pass(w, ends, words, Typed(vec![0u32; 3].into_boxed_slice())).0, [4, 5, 0]);
    let own = pass(w, ends, Arc::new(Typed(vec![6u64])), Typed(Own(vec![0u64; 2])));
    assert_eq!(own.0.0, [0, 6]);
    check(1, &pass(w, ends, Bytes::from(pattern(1, 8)), Own(vec![0u8; 9])));
    assert_eq!(pass(w, ends, Own(vec![7u8; 9]), BytesMut::zeroed(8)), [7; 8][..]);

    // Untyped numbers are bytes, and a bare `from` finds its target.
    assert_eq!(pass(w, ends, vec![8; 8], vec![vec![0; 8]]), [[8; 8]]);
    assert_eq!(*pass(w, ends, Box::from(vec![9; 8]), Box::from(vec![0; 8])), [9; 8]);
}

fn a_message_that_ends_inside_an_element_is_an_error(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let room = 100 * KIB;
    for len in [0, 3, 4, 6, 20 * KIB + 1, room - 4, room - 2, room, room + 1] {
        for is_expected in [true, false] {
            let post = || b.irecv(1, Typed(vec![0f32; room / 4]));
            let early = is_expected.then(post);
            let send = a.isend(a.peer(&b), 1, pattern(1, len));
            w.until(|| is_expected || b.probe(1, Some(Duration::ZERO)).unwrap().is_some());
            let (outcome, Typed(received)) = w.wait(early.unwrap_or_else(post));
            let status = match outcome {
                Err(Error::Truncated { status, .. }) if len > room => status,
                Err(Error::PartialElement { status, element: 4, .. }) if len % 4 != 0 => status,
                Ok(status) if len % 4 == 0 => status,
                other => panic!("{len} bytes gave {other:?}"),
            };
            assert_eq!(status.len, len);
            check(1, &received.as_bytes()[..len.min(room)]);
            w.finish([send]);
        }
    }
}

fn each_buffer_of_a_list_has_its_own_elements(w: &World) {
    let a = w.open(Endpoint::builder());
    let triples = |count| Typed(vec![[0u8; 3]; count]);
    for len in 0..=12 {
        let sends = [(); 2].map(|()| a.isend(a.this(), 1, pattern(1, len)));
        let list = w.wait(a.irecv(1, vec![triples(1), triples(0), triples(3)])).0;
        let column = w.wait(a.irecv(1, Strided::new(triples(5), Stride::new(6, 9, 2)))).0;
        assert_eq!([list.is_ok(), column.is_ok()], [len % 3 == 0; 2], "{len} bytes");
        w.finish(sends);
    }
}

fn a_dropped_receive_gives_back_a_message_that_it_found_cut(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let typed = b.irecv(1, Typed(vec![0u64; 2]));
    w.finish([a.isend(a.peer(&b), 1, pattern(1, 11))]);
    w.until(|| typed.is_done());
    drop(typed);
    w.expect(b.irecv(1, vec![0; 16]), 1, 11);
}
