//! Reading a peer's memory: where the kernel forbids it, and when the sender goes meanwhile.

use std::thread;

use nix::libc;
use nix::sys::prctl::set_dumpable;

use crate::other::{self, Other, ping};
use crate::prelude::*;
use crate::seccomp;
use crate::warnings::Warnings;

pub const CASES: &[Case] = &[
    case!(two_processes_read_each_others_large_messages).local(),
    case!(reads_are_short_only_beside_small_messages).local(),
    case!(a_filtered_reader_gets_the_double_copy).local(),
    case!(a_reader_filtered_after_connecting_gets_the_double_copy).local(),
    case!(an_undumpable_sender_uses_the_double_copy).local(),
    case!(a_sender_undumpable_after_connecting_uses_the_double_copy).local(),
    case!(a_process_whose_main_thread_has_ended_still_sends).local(),
    case!(the_double_copy_is_pipelined).local(),
    case!(memory_is_not_read_once_its_link_has_closed).local(),
    case!(a_link_that_closes_under_a_read_yields_no_wrong_bytes).local(),
    case!(a_sender_killed_under_a_read_yields_no_wrong_bytes).local(),
    case!(a_sender_killed_between_pieces_yields_no_wrong_bytes).local().large(),
];

/// Too short for both ends to work on. A link reads its first few such messages in one call each.
const LEN: usize = 900 * KIB + 5;

/// Checks whether we read the answer in place.
#[track_caller]
fn assert_ping(a: &Node, peer: Peer, we_read: bool) {
    a.send(peer, other::ECHO, &pattern(1, LEN)).unwrap();
    let before = a.counters();
    assert_same(&a.recv_vec(other::ECHO).unwrap().1, &pattern(1, LEN));
    let after = a.counters();
    assert_eq!(
        (after.shm_reads > before.shm_reads, after.bytes_copied),
        (we_read, before.bytes_copied)
    );
    assert!(we_read || after.shm_bytes_piped - before.shm_bytes_piped >= LEN as u64);
    assert_eq!(a.route(peer).unwrap().reads_in_flight, usize::from(we_read));
}

fn two_processes_read_each_others_large_messages(w: &World) {
    if other::role().is_some() {
        return other::echo(&other::join(w, Endpoint::builder()).0);
    }
    let (a, other) = (w.open(Endpoint::builder()), Other::start(w, "echo"));
    assert_ping(&a, other.meet(&a), true);
}

fn reads_are_short_only_beside_small_messages(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    // A sender that polls could pipe what would otherwise be read.
    let _paused = testing::pause_service(&a);
    let reads_for_two_mebibytes = || {
        let before = b.counters().shm_reads;
        for id in 0..4 {
            let receive = b.irecv(1, vec![0; MIB / 2]);
            let send = a.isend(a.peer(&b), 1, pattern(id, MIB / 2));
            w.only(&b, || receive.is_done());
            w.expect(receive, id, MIB / 2);
            w.finish([send]);
        }
        b.counters().shm_reads - before
    };
    reads_for_two_mebibytes();
    assert_eq!(reads_for_two_mebibytes(), 4);
    w.transfer(&a, &b, 8);
    assert!(reads_for_two_mebibytes() > 16);
    assert_eq!(reads_for_two_mebibytes(), 4);
}

/// Checks the double copy from `peer`, which must bring no advice about pinned memory.
fn assert_falls_back(a: &Node, peer: Peer, warnings: &Warnings) {
    (0..2).for_each(|_| assert_ping(a, peer, false));
    assert_eq!(warnings.so_far(), [""; 0]);
    assert_eq!(a.counters().connections, 1);
}

fn filtered(w: &World, from_the_start: bool) {
    if other::role().is_some() {
        return other::echo(&other::join(w, Endpoint::builder()).0);
    }
    let (warnings, other) = (Warnings::collect(), Other::start(w, "echo"));
    if from_the_start {
        seccomp::forbid(libc::SYS_process_vm_readv);
    }
    let a = w.open(Endpoint::builder());
    let peer = other.meet(&a);
    if !from_the_start {
        assert_ping(&a, peer, true);
        seccomp::forbid(libc::SYS_process_vm_readv);
    }
    assert_falls_back(&a, peer, warnings);
}

fn a_filtered_reader_gets_the_double_copy(w: &World) {
    filtered(w, true);
}

fn a_reader_filtered_after_connecting_gets_the_double_copy(w: &World) {
    filtered(w, false);
}

fn undumpable(w: &World, from_the_start: bool) {
    if other::role().is_some() {
        other::become_ordinary_user();
        set_dumpable(!from_the_start).unwrap();
        let (b, _) = other::join(w, Endpoint::builder());
        b.set_handler(1, |_| set_dumpable(false).unwrap());
        return other::echo(&b);
    }
    let (warnings, other) = (Warnings::collect(), Other::start(w, "echo"));
    other::become_ordinary_user();
    let a = w.open(Endpoint::builder());
    let peer = other.meet(&a);
    if !from_the_start {
        assert_ping(&a, peer, true);
        a.send_active(peer, 1, &[], &[]).unwrap();
        (0..2).for_each(|id| ping(&a, peer, id, 8));
    }
    assert_falls_back(&a, peer, warnings);
}

fn an_undumpable_sender_uses_the_double_copy(w: &World) {
    undumpable(w, true);
}

fn a_sender_undumpable_after_connecting_uses_the_double_copy(w: &World) {
    undumpable(w, false);
}

/// The kernel then answers a read as if the process were gone.
fn a_process_whose_main_thread_has_ended_still_sends(w: &World) {
    if other::role().is_some() {
        let (b, first) = other::join(w, Endpoint::builder());
        b.recv(Filter::new(1).source(first), &mut []).unwrap();
        let b = b.detach();
        thread::spawn(move || other::echo(&b));
        // SAFETY: the other thread borrows nothing from this one.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
        unreachable!();
    }
    let warnings = Warnings::collect();
    let (a, other) = (w.open(Endpoint::builder()), Other::start(w, "echo"));
    let (peer, status) = (other.meet(&a), format!("/proc/{}/status", other.id()));
    a.send(peer, 1, &[]).unwrap();
    w.until(|| std::fs::read_to_string(&status).unwrap().contains("State:\tZ"));
    // Long enough for the process to be inspected.
    w.pass(ms(600));
    (0..2).for_each(|id| ping(&a, peer, id, LEN));
    assert_eq!(warnings.so_far(), [""; 0]);
}

fn the_double_copy_is_pipelined(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().single_copy(false));
    let _paused = [&a, &b].map(|node| testing::pause_service(node));
    let (receive, mut most) = (b.irecv(1, vec![0; LEN]), 0);
    let send = a.isend(a.peer(&b), 1, pattern(1, LEN));
    w.until(|| {
        a.progress();
        most = most.max(a.counters().shm_bytes_piped - b.counters().shm_bytes_piped);
        receive.is_done()
    });
    assert!(
        (32 * KIB..=256 * KIB).contains(&(most as usize)),
        "at most {most} bytes were on their way"
    );
    w.expect(receive, 1, LEN);
    w.finish([send]);
}

fn memory_is_not_read_once_its_link_has_closed(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (address, send) = (a.address(), a.isend(a.peer(&b), 1, pattern(1, 100 * KIB)));
    w.until(|| b.counters().unexpected_messages == 1);
    // The receiver hears nothing of the end before it reads.
    let _paused = testing::pause_service(&b);
    testing::crash(a.detach());
    let mut reused = send.wait().1;
    reused.fill(0xee);
    let (result, _) = w.wait(b.irecv(1, vec![0; 100 * KIB]));
    assert_eq!(cause(result, &address), PeerError::Disconnected);
    std::hint::black_box(reused);
}

/// A message that is read in one call, even beside small ones.
const ONE_READ: usize = 64 * KIB;

/// Receives a message that is announced already. `meanwhile` runs once its read has passed every
/// check, and before the kernel copies a byte. The receive must fail, and its buffer is returned.
fn receive_across(at: &Endpoint, from: Peer, meanwhile: impl FnOnce()) -> Vec<u8> {
    let address = at.peer_address(from).unwrap();
    let receive = || at.irecv(Filter::new(1).source(from), vec![0; ONE_READ]).wait();
    let (result, bytes) = seccomp::interrupt(libc::SYS_process_vm_readv, receive, meanwhile);
    assert_eq!(cause(result, &address), PeerError::Disconnected);
    bytes
}

fn a_link_that_closes_under_a_read_yields_no_wrong_bytes(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (from, send) = (b.peer(&a), a.isend(a.peer(&b), 1, pattern(1, ONE_READ)));
    w.until(|| b.counters().unexpected_messages == 1);
    let mut reused = Vec::new();
    let bytes = receive_across(&b, from, || {
        testing::crash(a.detach());
        reused = send.wait().1;
        reused.fill(0xee);
    });
    assert!(bytes == reused, "the read did not meet the reused buffer");
}

/// An endpoint, and a process that has announced a message of `len` bytes to it.
fn doomed_sender(w: &World, len: usize) -> Option<(Node, Other, Peer)> {
    if other::role().is_some() {
        let (b, first) = other::join(w, Endpoint::builder());
        b.send(first, 1, &pattern(1, len)).unwrap();
        return None;
    }
    let (a, other) = (w.open(Endpoint::builder()), Other::start(w, "send"));
    let peer = other.meet(&a);
    a.probe(Filter::new(1).source(peer), None).unwrap();
    Some((a, other, peer))
}

fn a_sender_killed_under_a_read_yields_no_wrong_bytes(w: &World) {
    let Some((a, other, peer)) = doomed_sender(w, ONE_READ) else { return };
    let bytes = receive_across(&a, peer, || drop(other));
    assert!(bytes == [0; ONE_READ], "the sender outlived the read");
}

fn a_sender_killed_between_pieces_yields_no_wrong_bytes(w: &World) {
    const LEN: usize = 32 * MIB;
    let Some((a, other, peer)) = doomed_sender(w, LEN) else { return };
    let (address, paused) = (a.peer_address(peer).unwrap(), testing::pause_service(&a));
    let receive = a.irecv(1, vec![0; LEN]);
    w.until(|| reads(&a) + a.counters().shm_bytes_piped > 0);
    drop(other);
    assert!(!receive.is_done(), "the message was whole before its sender died");
    drop(paused);
    assert_eq!(cause(w.wait(receive).0, &address), PeerError::Disconnected);
}
