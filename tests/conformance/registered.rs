//! Memory that the program owns, and registers ahead of its transfers.

use crate::pages::Pages;
use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(any_part_of_a_registered_buffer_moves_with_no_further_pinning),
    case!(a_registration_that_has_ended_is_never_used_for_new_pages),
    case!(a_transfer_outlasts_its_registration),
    case!(memory_that_cannot_be_written_is_not_registered).hardware(),
];

const LEN: usize = 300 * KIB;

fn uncached() -> Builder {
    Endpoint::builder().cache_entries(0)
}

fn has_windows(a: &Node, b: &Node) -> bool {
    matches!(a.route(a.peer(b)).unwrap().exposure, Some(Exposure::Type1 | Exposure::Type2))
}

fn any_part_of_a_registered_buffer_moves_with_no_further_pinning(w: &World) {
    let (a, b) = w.pair(uncached());
    let (mut source, mut target) =
        (Registered::new(pattern(1, LEN)), Registered::new(vec![0; LEN]));
    let at_rest = a.counters().pinned_bytes;
    (0..2).for_each(|_| a.register(&mut source).unwrap());
    b.register(&mut target).unwrap();
    assert_eq!(a.counters().pinned_bytes - at_rest, if w.is_shm() { 0 } else { LEN as u64 });
    assert!(source.set_len(LEN + 1).is_err());
    for len in [100 * KIB, LEN] {
        source.set_len(len).unwrap();
        let (send, receive) = (a.isend(a.peer(&b), 1, source), b.irecv(1, target));
        (source, target) = (w.wait(send).1, w.wait(receive).1);
        assert_same(&target[..len], &source);
    }
    let send = a.isend(a.peer(&b), 1, Strided::new(source, Stride::new(50 * KIB, 0, 1).offset(7)));
    let target = w.wait(b.irecv(1, target)).1;
    let source = w.wait(send).1.into_inner().into_vec();
    assert_same(&target[..50 * KIB], &source[7..][..50 * KIB]);
    if has_windows(&a, &b) {
        assert_eq!([&a, &b].map(|node| node.counters().registrations), [0, 0]);
    }
    w.until(|| a.counters().pinned_bytes == at_rest);
}

fn a_registration_that_has_ended_is_never_used_for_new_pages(w: &World) {
    let (a, b) = w.connected(uncached());
    let pages = Pages::new(LEN);
    // Its service would otherwise release the region first.
    let _paused = testing::pause_service(&a);
    // SAFETY: the pages outlive it unchanged.
    drop(unsafe { a.register_raw(pages.start().cast(), LEN) }.unwrap());
    pages.map_over(0, LEN);
    pages.write(&pattern(2, LEN));
    let receive = b.irecv(1, vec![0; LEN]);
    let pieces = pages.iov(0, LEN);
    // SAFETY: the pages outlive the completion.
    unsafe { a.post_send(a.peer(&b), 1, &pieces, 0) };
    w.expect(receive, 2, LEN);
    collect(w, &a, 1, 1);
    assert!(w.is_shm() || a.counters().registrations > 0);
}

fn a_transfer_outlasts_its_registration(w: &World) {
    let (a, b) = w.connected(uncached());
    let (mut bytes, at_rest) = (pattern(3, LEN), a.counters().pinned_bytes);
    // SAFETY: the bytes outlive it.
    let registration = unsafe { a.register_raw(bytes.as_mut_ptr(), LEN) }.unwrap();
    let send = a.isend(a.peer(&b), 1, bytes);
    drop(registration);
    w.idle(ms(5));
    w.expect(b.irecv(1, vec![0; LEN]), 3, LEN);
    w.finish([send]);
    w.until(|| a.counters().pinned_bytes == at_rest);
}

fn memory_that_cannot_be_written_is_not_registered(w: &World) {
    static CONSTANT: [u8; 8192] = [1; 8192];
    w.simulation().into_iter().for_each(|sim| sim.mark_read_only(&CONSTANT));
    let a = w.open(Endpoint::builder());
    for len in [CONSTANT.len(), usize::MAX] {
        // SAFETY: a constant stays where it is.
        let outcome = unsafe { a.register_raw(CONSTANT.as_ptr().cast_mut(), len) };
        assert!(matches!(outcome, Err(Error::Argument(_))), "{outcome:?}");
    }
    a.register(&mut Registered::new([])).unwrap();
}
