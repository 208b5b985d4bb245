//! Each buffer is an allocation of exactly its size, so that Miri sees any step outside it.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{ptr, thread};

use crate::blocks::{Paged, Stride, Strided};
use crate::buffer::{RecvBuffer, SendBuffer, Typed};
use crate::memory::{Cursor, Layout, Loan, Room, SharedMemory};
use crate::message::Atomic;
use crate::operations::{OpId, Operations, Receive, Reports, UserData};
use crate::peer::Peer;
use crate::status::{Label, Status};

fn pattern(len: usize) -> Vec<u8> {
    (1..=len as u8).collect()
}

fn status(len: usize) -> Status {
    Status::new(Peer::NONE, Label::default(), len)
}

/// Holds its buffer as the library's does, and moves to the heap once its operation has begun.
struct Request<B> {
    op: OpId,
    buffer: MaybeUninit<B>,
}

impl<B> Request<B> {
    fn start(buffer: B, start: impl FnOnce(&mut B) -> OpId) -> Box<Self> {
        let mut buffer = MaybeUninit::new(buffer);
        // SAFETY: it is initialised.
        let op = start(unsafe { buffer.assume_init_mut() });
        Box::new(Self { op, buffer })
    }

    fn finish(self, ops: &mut Operations) -> B {
        ops.collect(self.op).unwrap().unwrap();
        // SAFETY: it is initialised.
        unsafe { self.buffer.assume_init() }
    }
}

fn isend<B: SendBuffer>(ops: &mut Operations, buffer: B) -> Box<Request<B>> {
    Request::start(buffer, |buffer| {
        // SAFETY: the request keeps the buffer until the operation ends.
        ops.begin(false, Reports::Nobody, |layout| unsafe { buffer.describe(layout) }).unwrap()
    })
}

fn irecv<B: RecvBuffer>(ops: &mut Operations, buffer: B) -> Box<Request<B>> {
    // SAFETY: the request keeps the buffer until the operation ends.
    Request::start(buffer, |buffer| unsafe {
        match buffer.whole_mut() {
            Some(bytes) => ops.begin_receive(Room::new(bytes.as_mut_ptr(), bytes.len())).0,
            None => ops.begin(true, Reports::Nobody, |layout| buffer.describe_mut(layout)).unwrap(),
        }
    })
}

/// Moves a message as an adapter does: by the addresses in loans, and on a thread of its own.
fn copy_by_loans(from: &Layout, into: &Layout) {
    let (mut source, mut target, mut pieces) = (Cursor::default(), Cursor::default(), Vec::new());
    while let len @ 1.. = from.block_at(&source).min(into.block_at(&target)) {
        pieces.push((from.lend(&source).first(len), into.lend(&target)));
        from.skip(&mut source, len);
        into.skip(&mut target, len);
    }
    let start = |loan: &Loan| ptr::with_exposed_provenance_mut::<u8>(loan.span().start);
    let adapter = thread::spawn(move || {
        for (from, into) in pieces {
            // SAFETY: both are on loan, and the second is writable and no shorter.
            unsafe { start(&into).copy_from_nonoverlapping(start(&from), from.span().len) }
        }
    });
    adapter.join().unwrap();
}

fn copy_whole(from: &Layout, into: &Layout) {
    let mut frame = vec![0; from.len()];
    from.gather_all(&mut frame);
    into.scatter_all(&frame);
}

fn copy_in_pieces(from: &Layout, into: &Layout) {
    let (mut source, mut target) = (Cursor::default(), Cursor::default());
    while source.position() < from.len() {
        let mut piece = vec![0; 5.min(from.len() - source.position())];
        from.gather(&mut source, &mut piece);
        into.scatter(&mut target, &piece);
    }
}

/// Copies in each of the library's ways, and shows `check` the receive's buffer.
fn transfer<S: SendBuffer, R: RecvBuffer>(buffers: impl Fn() -> (S, R), check: impl Fn(R)) {
    let ways: [fn(&Layout, &Layout); _] =
        [copy_whole, copy_in_pieces, copy_by_loans, |from, into| into.copy_from(from)];
    // Later ways find the slots and the layouts that earlier ones have left.
    let ops = &mut Operations::default();
    for copy in ways {
        let (from, into) = buffers();
        let (send, receive) = (isend(ops, from), irecv(ops, into));
        copy(ops.layout(send.op), ops.layout(receive.op));
        [send.op, receive.op].into_iter().for_each(|op| ops.succeed(op, status(0)));
        send.finish(ops);
        check(receive.finish(ops));
    }
}

#[test]
fn every_kind_of_buffer_may_move_while_it_is_in_use() {
    static BYTES: [u8; 3] = [1, 2, 3];
    let boxed = |bytes: Vec<u8>| bytes.into_boxed_slice();
    transfer(|| (pattern(12), vec![0_u8; 12]), |into| assert_eq!(into, pattern(12)));
    transfer(|| (boxed(pattern(9)), boxed(vec![0; 9])), |into| assert_eq!(*into, pattern(9)));
    transfer(|| (Arc::<[u8]>::from(pattern(9)), vec![0_u8; 9]), |it| assert_eq!(it, pattern(9)));
    static mut ROOM: [u8; 3] = [0; 3];
    let room: *mut [u8] = &raw mut ROOM;
    // SAFETY: only this test has it, and each transfer ends before the next begins.
    transfer(|| (&BYTES[..], unsafe { &mut *room }), |into| assert_eq!(*into, BYTES));
}

#[test]
fn typed_and_shared_buffers_may_move_too() {
    transfer(
        || (Typed(Arc::new(vec![1.5_f32, 2.5])), Typed(vec![0_f32; 2])),
        |Typed(into)| assert_eq!(into, [1.5, 2.5]),
    );
    let boxed = |value| Typed(Box::<[u16]>::from([value; 3]));
    transfer(|| (boxed(7), boxed(0)), |Typed(into)| assert_eq!(*into, [7; 3]));
    transfer(
        || (bytes::Bytes::from(pattern(9)).slice(1..), bytes::BytesMut::zeroed(8)),
        |into| assert_eq!(into, pattern(9)[1..]),
    );
}

#[test]
fn lists_and_strides_touch_only_their_blocks() {
    let list = |lens: [usize; 3]| Vec::from(lens.map(|len| pattern(len).into_boxed_slice()));
    // The last block of each ends with its buffer.
    let column = |bytes: Vec<u8>| Strided::new(bytes, Stride::new(2, 4, 3).offset(1));
    transfer(
        || (list([2, 0, 4]), column(vec![0; 11])),
        |into| assert_eq!(into.into_inner(), [0, 1, 2, 0, 0, 1, 2, 0, 0, 3, 4]),
    );
    transfer(
        || (column(pattern(11)), list([0, 5, 1])),
        |into| assert_eq!(into.concat(), [2, 3, 6, 7, 10, 11]),
    );
}

#[test]
fn a_list_of_pages_touches_only_those() {
    transfer(
        || (Paged::new(pattern(8), 2, [3, 0, 3]), Paged::new(Typed(vec![0_u16; 4]), 2, [1, 3, 0])),
        |into| {
            assert_eq!(
                into.into_inner().0,
                [[7, 8], [7, 8], [0, 0], [1, 2]].map(u16::from_ne_bytes)
            )
        },
    );
}

#[test]
fn a_message_that_is_too_long_stops_at_the_buffers_end() {
    for len in [0, 7, 8, 16] {
        transfer(|| (pattern(17), vec![0_u8; len]), |into| assert_eq!(into, pattern(len)));
    }
}

#[test]
fn a_raw_receive_fills_uninitialised_memory_of_any_short_length() {
    let ops = &mut Operations::default();
    for len in 0..=18 {
        let mut into = Box::<[u8]>::new_uninit_slice(len);
        // SAFETY: the memory is not used until the receive has ended.
        let mut receive =
            unsafe { Receive::raw(Room::new(into.as_mut_ptr().cast(), len), UserData::new(7)) };
        assert!(!ops.fill(&mut receive, status(len + 1), &pattern(len + 1)));
        assert!(ops.fill(&mut receive, status(len), &pattern(len)));
        assert_eq!(ops.completions().take(&mut Vec::new(), 1), 1);
        // SAFETY: the message has filled it.
        assert_eq!(*unsafe { into.assume_init() }, pattern(len));
    }
}

#[test]
fn an_operation_that_has_ended_forgets_its_memory() {
    let ops = &mut Operations::default();
    let mut into = vec![0_u8; 8];
    // SAFETY: the memory is not used until the receive has ended.
    let (op, mut receive) = ops.begin_receive(unsafe { Room::new(into.as_mut_ptr(), 8) });
    assert!(ops.fill(&mut receive, status(8), &pattern(8)));
    drop(into);
    ops.layout(op).scatter_all(&pattern(8));
    ops.layout(op).gather_all(&mut [0; 8]);
}

#[test]
fn a_receive_that_is_given_back_is_read_again() {
    fn give_back<B: RecvBuffer>(buffer: B) {
        let (ops, mut kept) = (&mut Operations::default(), vec![0; 6]);
        let mut receive = irecv(ops, buffer);
        ops.layout(receive.op).scatter_all(&pattern(6));
        ops.succeed(receive.op, status(6));
        // SAFETY: the buffer is initialised, and is kept for as long as the review takes.
        let describe =
            |layout: &mut Layout| unsafe { receive.buffer.assume_init_mut().describe_mut(layout) };
        ops.review(receive.op, describe, |layout, _| layout.gather_all(&mut kept));
        assert_eq!(kept, pattern(6));
        receive.finish(ops);
    }
    give_back(vec![0_u8; 8].into_boxed_slice());
    give_back(vec![vec![0_u8; 2], vec![0; 4]]);
}

#[test]
fn a_region_is_read_and_written_at_every_alignment() {
    let mut words = [0_u64; 3];
    // SAFETY: the words outlast it, and nothing else uses them.
    let mut memory = unsafe { SharedMemory::new(words.as_mut_ptr().cast(), 24, true) };
    for (offset, len) in (0..=8).flat_map(|at| [0, 1, 8, 15, 24 - at].map(|len| (at, len))) {
        let mut read = vec![0; len];
        memory.write(offset, &pattern(len)).unwrap();
        memory.narrow(0..24, false).unwrap().read(offset, &mut read).unwrap();
        assert_eq!(read, pattern(len));
    }
    assert!(memory.write(17, &[0; 8]).is_err() && memory.read(usize::MAX, &mut [0; 2]).is_err());
    assert!([4, 24].iter().all(|&offset| memory.atomic(offset, Atomic::FetchAdd(1)).is_err()));
    memory.write(16, &5_u64.to_ne_bytes()).unwrap();
    assert_eq!(memory.atomic(16, Atomic::FetchAdd(1)).ok(), Some(5));
    assert_eq!(memory.atomic(16, Atomic::CompareSwap { expected: 6, new: 9 }).ok(), Some(6));
    memory.insist_on_return();
    assert_eq!(words[2], 9);
}
