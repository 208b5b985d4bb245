//! IOV lists and strided layouts, cut differently on the two sides.

use std::io::{IoSlice, IoSliceMut};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(lists_may_be_cut_differently).large().seeds(1),
    case!(a_list_may_be_longer_than_a_frame_can_describe).large().seeds(1),
    case!(large_pieces_are_read_in_place_and_small_ones_packed).large(),
    case!(a_truncated_list_fills_what_fits).large(),
    case!(strided_layouts_leave_their_gaps_alone).large().seeds(1),
    case!(a_million_blocks_need_no_list).large().seeds(1).on(&[Profile::Mlx5]),
    case!(blocking_calls_take_lists_and_strides).large(),
];

fn send_cut(w: &World, a: &Node, b: &Node, len: usize, sent: &[usize], received: &[usize]) {
    let send = a.isend(a.peer(b), 1, cut(&pattern(1, len), sent));
    let (status, pieces) = w.wait(b.irecv(1, cut(&vec![0; len], received)));
    assert_eq!(status.unwrap().len, len);
    assert_same(&pieces.concat(), &pattern(1, len));
    w.finish([send]);
}

fn lists_may_be_cut_differently(w: &World) {
    let cuts: [&[usize]; 4] = [&[MIB], &[1, 0, 777], &[40_000, 3, 0, 70_001, 5000], &[33 * KIB]];
    for protocol in [Protocol::Auto, Protocol::Eager, Protocol::ZeroCopy] {
        let (a, b) = w.pair(Endpoint::builder().protocol(protocol));
        for (sent, received) in
            cuts.into_iter().flat_map(|sent| cuts.map(|received| (sent, received)))
        {
            send_cut(w, &a, &b, 3000, sent, received);
            send_cut(w, &a, &b, w.amount(500_000, 130_000), sent, received);
        }
    }
}

fn a_list_may_be_longer_than_a_frame_can_describe(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().in_place_size(64).max_windows(4096));
    send_cut(w, &a, &b, 100_000, &[100, 7, 200], &[333]);
    assert!(reads(&b) > 300 || w.copies_twice(), "the pieces were copied");
}

fn large_pieces_are_read_in_place_and_small_ones_packed(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    send_cut(w, &a, &b, 3 * (100 + 64 * KIB), &[100, 64 * KIB], &[MIB]);
    assert_eq!((a.counters().bytes_copied, b.counters().bytes_copied), (300, 300));
}

fn a_truncated_list_fills_what_fits(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    for room in [50, 100, 101, 64 * KIB + 150, 100 * KIB] {
        let send = a.isend(a.peer(&b), 1, cut(&pattern(1, 200 * KIB), &[100, 64 * KIB]));
        let (result, pieces) = w.wait(b.irecv(1, cut(&vec![0; room], &[40 * KIB, 9])));
        assert!(
            matches!(result, Err(Error::Truncated { capacity, .. }) if capacity == room),
            "{result:?}"
        );
        assert_same(&pieces.concat(), &pattern(1, room));
        w.finish([send]);
    }
}

const GAP: u8 = 0xee;

/// Lays `bytes` out in blocks, with `gap` bytes before each.
fn spread(bytes: &[u8], block: usize, gap: usize) -> (Vec<u8>, Stride) {
    let mut spread = Vec::new();
    for chunk in bytes.chunks(block) {
        spread.resize(spread.len() + gap, GAP);
        spread.extend(chunk);
    }
    (spread, Stride::new(block, block + gap, bytes.len() / block).offset(gap))
}

fn send_strided(w: &World, a: &Node, b: &Node, len: usize, sent: usize, received: usize) {
    let (source, stride) = spread(&pattern(1, len), sent, 3);
    let send = a.isend(a.peer(b), 1, Strided::new(source, stride));
    let (target, stride) = spread(&vec![0; len], received, 5);
    let (status, target) = w.wait(b.irecv(1, Strided::new(target, stride)));
    assert_eq!(status.unwrap().len, len);
    assert_same(&target.into_inner(), &spread(&pattern(1, len), received, 5).0);
    w.finish([send]);
}

fn strided_layouts_leave_their_gaps_alone(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    send_strided(w, &a, &b, 240, 8, 3);
    let blocks = [8, 1000, 40_000, 120_000];
    for (sent, received) in
        blocks.into_iter().flat_map(|sent| blocks.map(|received| (sent, received)))
    {
        send_strided(w, &a, &b, 240_000, sent, received);
    }
}

fn a_million_blocks_need_no_list(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (source, stride) = spread(&pattern(1, 1_000_000), 1, 1);
    let (target, before) = (vec![GAP; source.len()], crate::heap::live_bytes());
    let send = a.isend(a.peer(&b), 1, Strided::new(source, stride));
    let receive = b.irecv(1, Strided::new(target, stride));
    w.until(|| {
        assert!(crate::heap::live_bytes() - before < 500_000, "a list or a packed copy was built");
        receive.is_done()
    });
    assert_same(&receive.wait().1.into_inner(), &w.wait(send).1.into_inner());
}

fn blocking_calls_take_lists_and_strides(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().progress_thread(true));
    for block in [10, 50_000] {
        let (peer, bytes) = (a.peer(&b), pattern(1, 4 * block));
        let (spread_out, stride) = spread(&bytes, block, 7);
        let receives = [(); 2].map(|()| b.irecv(1, vec![0; bytes.len()]));
        let slices: Vec<_> = bytes.chunks(block + 1).map(IoSlice::new).collect();
        a.send_vectored(peer, 1, &slices).unwrap();
        a.send_strided(peer, 1, &spread_out, stride).unwrap();
        for receive in receives {
            w.expect(receive, 1, bytes.len());
        }

        let sends = [(); 2].map(|()| a.isend(peer, 2, bytes.clone()));
        let (mut packed, mut target) = (vec![0; bytes.len()], vec![GAP; spread_out.len()]);
        let mut slices: Vec<_> = packed.chunks_mut(block - 1).map(IoSliceMut::new).collect();
        b.recv_vectored(2, &mut slices).unwrap();
        b.recv_strided(2, &mut target, stride).unwrap();
        assert_same(&packed, &bytes);
        assert_same(&target, &spread_out);
        w.finish(sends);
    }
}
