//! One breach of each rule, and the words with which the simulator must stop it.

use verbline::testing::internals::device::adapter::WindowKind::{Type1, Type2};

use super::*;

macro_rules! breaches {
    ($($name:ident($profile:ident, $words:literal) |$pair:ident| $breach:block)*) => {$(
        #[test]
        #[should_panic(expected = $words)]
        fn $name() {
            let mut $pair = Pair::new(Profile::$profile);
            $breach
            $pair.run();
        }
    )*};
}

breaches! {
    a_send_needs_a_receive(Mlx5, "finds no receive posted") |pair| {
        pair.a.send(true);
    }
    unsignalled_work_keeps_its_slot(Mlx5, "the send queue is full") |pair| {
        pair.b.post_receives(5);
        for _ in 0..5 {
            pair.a.send(false);
            pair.run();
            pair.a.poll();
        }
    }
    a_slot_is_free_only_once_its_completion_is_polled(Mlx5, "the send queue is full") |pair| {
        pair.b.post_receives(5);
        for _ in 0..5 {
            pair.a.send(true);
            pair.run();
        }
    }
    a_receive_queue_has_a_size(Mlx5, "the receive queue is full") |pair| {
        pair.a.post_receives(9);
    }
    a_flush_must_fit_the_completion_queue(Mlx5, "the completion queue is full") |pair| {
        pair.a.post_receives(7);
        pair.a.adapter.halt(pair.a.link);
    }
    reads_keep_to_the_agreed_number(Mlx5, "more reads are in flight than agreed") |pair| {
        let (_, key) = pair.expose(Type2);
        (0..=READS).for_each(|_| pair.a.read(pair.b.span.first(1), key));
    }
    a_transfer_has_a_largest_size(Tiny, "above the largest") |pair| {
        let key = pair.b.register(Access::RemoteRead).unwrap().remote_key;
        pair.a.read(pair.b.span, key);
    }
    an_inline_send_keeps_to_the_granted_size(Tiny, "above the granted size") |pair| {
        pair.a.post(Verb::Send { from: pair.a.segment(33), inline: true }, true);
    }
    a_local_access_stays_in_its_region(Mlx5, "outside its region") |pair| {
        let from = pair.a.segment(pair.a.span.len + 1);
        pair.a.post(Verb::Send { from, inline: false }, true);
    }
    a_receive_needs_write_access(Mlx5, "lacks the right") |pair| {
        pair.a.region = pair.a.register(Access::RemoteRead).unwrap();
        pair.a.post_receives(1);
    }
    a_bind_needs_a_bindable_region(Mlx5, "lacks the right") |pair| {
        pair.a.region = pair.a.register(Access::Local).unwrap();
        pair.a.bind(Type2);
    }
    an_iwarp_read_needs_remote_write(Iwarp, "lacks the right") |pair| {
        let key = pair.b.register(Access::RemoteRead).unwrap().remote_key;
        pair.a.read(pair.b.span.first(1), key);
    }
    a_read_stays_in_its_window(Mlx5, "outside what was exposed") |pair| {
        let (_, key) = pair.expose(Type2);
        pair.a.read(pair.b.span.first(101), key);
    }
    a_local_region_cannot_be_read_remotely(Mlx5, "lacks the right: Read of Bindable") |pair| {
        pair.a.read(pair.b.span.first(1), pair.b.region.remote_key);
    }
    a_read_cannot_follow_an_invalidation(Mlx5, "after its revocation") |pair| {
        let bound = pair.expose(Type1);
        pair.b.invalidate(bound);
        pair.run();
        pair.a.read(pair.b.span.first(1), bound.1);
    }
    a_region_must_outlast_the_data_of_a_read(Mlx5, "after its revocation") |pair| {
        let region = pair.b.register(Access::RemoteRead).unwrap();
        pair.a.read(pair.b.span.first(1), region.remote_key);
        pair.step();
        pair.b.adapter.deregister(region.id);
    }
    a_type_2_window_opens_to_one_queue_pair(Mlx5, "through the wrong queue pair") |pair| {
        let (_, key) = pair.expose(Type2);
        pair.connect();
        pair.a.read(pair.b.span.first(1), key);
    }
    a_bind_is_invalidated_once(Mlx5, "a second invalidation") |pair| {
        let bound = pair.expose(Type2);
        pair.b.invalidate(bound);
        pair.b.invalidate(bound);
    }
    a_bind_takes_the_next_key(Mlx5, "a bind has the wrong key") |pair| {
        let (window, key) = pair.a.adapter.create_window(0, Type2).unwrap();
        pair.a.post(Verb::Bind { window, region: pair.a.region.id, span: pair.a.span, key, write: false }, true);
    }
    a_region_outlasts_its_windows(Mlx5, "while a window is bound") |pair| {
        pair.expose(Type1);
        pair.b.adapter.deregister(pair.b.region.id);
    }
    a_region_outlasts_its_work(Mlx5, "while unfinished work names it") |pair| {
        pair.a.post_receives(1);
        pair.a.adapter.deregister(pair.a.region.id);
    }
    a_link_outlasts_its_type_2_windows(Mlx5, "with a bound type 2 window") |pair| {
        pair.expose(Type2);
        pair.b.adapter.destroy_link(pair.b.link);
    }
    the_iwarp_connector_sends_first(Iwarp, "the listener sends first") |pair| {
        pair.a.post_receives(1);
        pair.b.send(true);
    }
    a_loan_outlasts_an_unseen_invalidation(Mlx5, "while a window can still reach it") |pair| {
        let bound = pair.expose(Type2);
        pair.b.invalidate(bound);
        pair.run();
        pair.b.adapter.on_loan(pair.b.span, false);
    }
    a_loan_outlasts_its_remote_region(Mlx5, "a remotely accessible region can still") |pair| {
        pair.b.register(Access::RemoteRead).unwrap();
        pair.b.adapter.on_loan(pair.b.span, false);
    }
    a_loan_outlasts_its_read(Mlx5, "while a read can still reach it") |pair| {
        let (_, key) = pair.expose(Type2);
        pair.a.read(pair.b.span.first(1), key);
        pair.a.adapter.on_loan(pair.a.span, false);
    }
    the_last_of_overlapping_loans_counts(Mlx5, "a buffer of 200 bytes is given back") |pair| {
        pair.b.adapter.on_loan(pair.b.span.first(200), true);
        pair.expose(Type2);
        pair.b.adapter.on_loan(pair.b.span, false);
        pair.b.adapter.on_loan(pair.b.span.first(200), false);
    }
    only_lent_memory_is_exposed(Mlx5, "not on loan") |pair| {
        pair.b.adapter.on_loan(pair.b.span, false);
        pair.b.bind(Type2);
    }
    a_write_stays_in_its_shared_region(Mlx5, "outside what was exposed") |pair| {
        let key = pair.b.register(SHARED).unwrap().remote_key;
        pair.a.write(Span { start: pair.b.span.end() - 1, len: 2 }, key);
    }
    a_write_needs_a_writable_region(Mlx5, "lacks the right: Write") |pair| {
        let region = pair.b.register(Access::Shared { write: false, atomic: false }).unwrap();
        pair.a.write(pair.b.span.first(1), region.remote_key);
    }
    a_late_write_is_checked_too(Iwarp, "lacks the right: Write") |pair| {
        let key = pair.b.register(Access::RemoteRead).unwrap().remote_key;
        pair.a.write(pair.b.span.first(1), key);
    }
    an_atomic_needs_its_own_right(Mlx5, "lacks the right: Atomic") |pair| {
        let region = pair.b.register(Access::Shared { write: true, atomic: false }).unwrap();
        pair.a.add(pair.b.word(), region.remote_key);
    }
    an_atomic_is_aligned(Mlx5, "not on one aligned word") |pair| {
        let key = pair.b.register(SHARED).unwrap().remote_key;
        pair.a.add(pair.b.word() + 4, key);
    }
    an_atomic_needs_an_adapter_that_has_them(NoWindows, "has no atomics") |pair| {
        pair.a.add(pair.b.word(), 0);
    }
    a_region_for_atomics_needs_an_adapter_that_has_them(Iwarp, "has no atomics") |pair| {
        pair.b.register(SHARED).unwrap();
    }
    an_atomic_counts_as_a_read(Mlx5, "more reads are in flight than agreed") |pair| {
        let key = pair.b.register(SHARED).unwrap().remote_key;
        (0..READS).for_each(|_| pair.a.read(pair.b.span.first(1), key));
        pair.a.add(pair.b.word(), key);
    }
    a_read_cannot_land_in_a_region_for_local_reads(Mlx5, "a local access lacks the right") |pair| {
        pair.a.region = pair.a.register(Access::LocalRead).unwrap();
        pair.a.read(pair.b.span.first(1), 0);
    }
    a_loan_outlasts_its_write(Mlx5, "while a write can still reach it") |pair| {
        let key = pair.b.register(SHARED).unwrap().remote_key;
        pair.a.write(pair.b.span.first(1), key);
        pair.a.adapter.on_loan(pair.a.span, false);
    }
    nothing_is_left_when_the_adapter_is_dropped(Mlx5, "regions: 0, windows: 1") |pair| {
        pair.a.adapter.create_window(0, Type2).unwrap();
        pair.a.release();
        pair.b.release();
    }
}
