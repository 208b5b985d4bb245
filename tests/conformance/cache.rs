//! The registration cache: it saves registrations, keeps to its budgets, and is never stale.
//!
//! A device sends the old pages of a stale registration. The simulator always sends the present
//! ones, so there only the counters can tell.

use std::fs::File;
use std::io::{Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::thread;
use std::time::Instant;

use linux_raw_sys::{general, ioctl};
use nix::libc::{self, c_int};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::case::is_long_run;
use crate::pages::{ANONYMOUS, Pages, map};
use crate::prelude::*;

/// Only a buffer that is exposed through a window can be cached for sending. The process has
/// one monitor, and another test's changes would turn hits into misses.
const fn cached(case: Case) -> Case {
    case.on(&[Profile::Rxe]).seeds(1).hardware().not_on_iwarp("iWARP caches nothing").alone()
}

pub const CASES: &[Case] = &[
    cached(case!(a_reused_vec_is_registered_once)),
    cached(case!(memory_mapped_where_a_buffer_was_is_registered_anew)),
    cached(case!(memory_mapped_over_a_buffer_is_registered_anew)),
    cached(case!(discarded_pages_are_registered_anew)),
    cached(case!(a_moved_buffer_is_registered_anew)),
    cached(case!(another_threads_unmapping_is_seen)),
    cached(case!(more_changes_than_the_monitor_keeps_hide_none)),
    cached(case!(pages_of_a_file_are_never_cached)),
    cached(case!(a_buffer_across_mappings_is_cached_unless_one_has_a_file)),
    cached(case!(freed_memory_is_unpinned_with_no_call)),
    cached(case!(nothing_stays_pinned_for_transfers_once_the_last_peer_has_gone)),
    cached(case!(buffers_used_once_keep_the_cache_within_its_budgets)),
    cached(case!(a_cached_mapping_grows_moves_and_shrinks_whole)),
    cached(case!(a_mapping_cut_by_mprotect_or_madvise_joins_again)),
    cached(case!(shared_memory_attached_over_a_buffer_is_registered_anew)),
    cached(case!(pages_that_a_guard_has_discarded_are_registered_anew)),
    cached(case!(a_program_with_its_own_userfaultfd_keeps_its_memory)),
    cached(case!(nothing_stays_watched_once_the_last_cache_has_gone)),
    cached(case!(transfers_go_on_while_the_monitor_gets_no_processor)),
    case!(a_child_has_the_pages_of_a_buffer_that_was_sent).hardware().real(),
    case!(transfers_are_correct_where_userfaultfd_is_forbidden).hardware().real(),
    case!(a_forked_child_leaves_its_parents_transfers_alone).large().real(),
];

const PAGE: usize = 4096;
const LEN: usize = 16 * PAGE;

/// Pages far from where the kernel puts mappings, so that no other thread takes their address
/// while it is vacant.
fn secluded() -> Pages {
    Pages(map(0x20_0000_0000, LEN, ANONYMOUS | libc::MAP_FIXED_NOREPLACE, -1), LEN)
}

/// A new userfaultfd, if this kernel lets this process watch its mappings.
fn userfaultfd() -> Option<OwnedFd> {
    let flags = libc::O_CLOEXEC | general::UFFD_USER_MODE_ONLY as c_int;
    let mut api = [general::UFFD_API.into(), 0u64, 0];
    // SAFETY: the descriptor is new and ours, and the kernel writes only `api`.
    let answered = unsafe {
        let fd = libc::syscall(libc::SYS_userfaultfd, flags) as c_int;
        let fd = (fd >= 0).then(|| OwnedFd::from_raw_fd(fd));
        fd.filter(|fd| libc::ioctl(fd.as_raw_fd(), ioctl::UFFDIO_API as _, &mut api) == 0)
    };
    answered.filter(|_| api[1] & u64::from(general::UFFD_FEATURE_PAGEFAULT_FLAG_WP) != 0)
}

fn can_watch() -> bool {
    userfaultfd().is_some()
}

/// Has the program's own userfaultfd, if it can have one, watch the pages for write faults.
#[track_caller]
fn assert_may_watch(own: Option<OwnedFd>, pages: &Pages) {
    let Some(own) = own else { return };
    let mut request = [pages.0 as u64, pages.1 as u64, 2, 0];
    // SAFETY: the kernel writes only `request`, and no page is ever write-protected.
    let code = unsafe { libc::ioctl(own.as_raw_fd(), ioctl::UFFDIO_REGISTER as _, &mut request) };
    assert_eq!(code, 0, "{}", std::io::Error::last_os_error());
}

/// Resizes the pages with `mremap`, which fails unless they are one mapping to the kernel.
#[track_caller]
fn resize(pages: &mut Pages, len: usize) {
    // SAFETY: the pages are ours, and no reference points into them.
    let start = unsafe { libc::mremap(pages.start(), pages.1, len, libc::MREMAP_MAYMOVE) };
    assert_ne!(start, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
    (pages.0, pages.1) = (start.expose_provenance(), len);
}

/// [`LEN`] bytes of `pages`, which keep the mapping.
fn part(pages: &Pages, offset: usize) -> ManuallyDrop<Pages> {
    ManuallyDrop::new(Pages(pages.0 + offset, LEN))
}

/// Two endpoints. `a` has a cache, if the kernel allows one.
struct Rig<'a> {
    w: &'a World,
    a: Node,
    b: Node,
}

impl<'a> Rig<'a> {
    fn new(w: &'a World) -> Self {
        Self::with(w, Endpoint::builder().cache_entries(64))
    }

    fn with(w: &'a World, builder: Builder) -> Self {
        testing::insist_on_caching(true);
        let (a, b) = (w.open(builder), w.open(Endpoint::builder().cache_entries(0)));
        Self { w, a, b }
    }

    fn finish_raw(&self, count: usize) {
        let done = collect(self.w, &self.a, count, count);
        done.into_iter().for_each(|completion| assert!(completion.result.is_ok()));
    }

    /// Sends message `id` from the pages, and returns how many registrations that took.
    #[track_caller]
    fn send(&self, pages: &Pages, id: u64) -> u64 {
        let (Self { w, a, b, .. }, before) = (self, self.a.counters().registrations);
        pages.write(&pattern(id, pages.1));
        // SAFETY: the pages are untouched until the completion.
        unsafe { a.post_send(a.peer(b), 1, &pages.iov(0, pages.1), 0) };
        w.expect(b.irecv(1, vec![0; pages.1]), id, pages.1);
        self.finish_raw(1);
        a.counters().registrations - before
    }

    /// Like [`Rig::send`], into the pages.
    #[track_caller]
    fn receive(&self, pages: &Pages, id: u64) -> u64 {
        let (Self { w, a, b, .. }, before) = (self, self.a.counters().registrations);
        // SAFETY: the pages are untouched until the completion.
        unsafe { a.post_recv(1, &pages.iov(0, pages.1), 0) };
        w.finish([b.isend(b.peer(a), 1, pattern(id, pages.1))]);
        self.finish_raw(1);
        check(id, &pages.to_vec());
        a.counters().registrations - before
    }
}

fn a_reused_vec_is_registered_once(w: &World) {
    let Rig { a, b, .. } = &Rig::new(w);
    let (peer, (_region, key), mut buffer) = (a.peer(b), filled(b, 0, MIB), vec![0; MIB]);
    for id in 0..3 {
        buffer.copy_from_slice(&pattern(id, MIB));
        let send = a.isend(peer, 1, buffer);
        w.expect(b.irecv(1, vec![0; MIB]), id, MIB);
        buffer = w.wait(send).1;
        a.put(peer, key.at(0), &buffer[..LEN]).and_then(|()| a.flush(peer)).unwrap();
        a.get(peer, key.at(0), &mut buffer[LEN..2 * LEN]).unwrap();
        check(id, &buffer[LEN..2 * LEN]);
    }
    let counters = a.counters();
    let found = (counters.registrations, counters.cache_hits, counters.cache_entries);
    assert!(can_watch() || w.is_child() || !crate::guest::is_guest(), "the cache goes untested");
    assert_eq!(found, if can_watch() { (1, 8, 1) } else { (9, 0, 0) });
}

/// Checks that `change` costs the pages their registration, for sending and for receiving.
fn assert_seen(w: &World, change: impl Fn(&Pages)) {
    let (rig, watched) = (Rig::new(w), u64::from(can_watch()));
    let pages = secluded();
    assert_eq!((rig.send(&pages, 1), rig.send(&pages, 2)), (1, 1 - watched));
    for round in 1..=w.amount(20, 5) {
        change(&pages);
        assert_eq!(rig.send(&pages, 2 * round + 1), 1);
        change(&pages);
        assert_eq!(rig.receive(&pages, 2 * round + 2), 1);
    }
    assert_eq!(rig.a.counters().cache_invalidations.min(1), watched);
}

fn memory_mapped_where_a_buffer_was_is_registered_anew(w: &World) {
    assert_seen(w, |pages| {
        pages.unmap();
        pages.map_again();
    });
}

fn memory_mapped_over_a_buffer_is_registered_anew(w: &World) {
    for (offset, len) in [(0, LEN), (0, PAGE), (LEN - PAGE, PAGE)] {
        assert_seen(w, |pages| pages.map_over(offset, len));
    }
}

fn discarded_pages_are_registered_anew(w: &World) {
    for (offset, len) in [(0, LEN), (5 * PAGE, PAGE)] {
        assert_seen(w, |pages| pages.discard(offset, len));
    }
}

fn a_moved_buffer_is_registered_anew(w: &World) {
    let mremap = |from: &Pages, to: &Pages| {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: both sets of pages are ours, and no reference points into them.
        assert_eq!(unsafe { libc::mremap(from.start(), LEN, LEN, flags, to.start()) }, to.start());
    };
    assert_seen(w, |pages| {
        mremap(pages, &Pages::new(LEN));
        pages.map_again();
    });
    assert_seen(w, |pages| {
        let other = Pages::new(LEN);
        mremap(&other, pages);
        std::mem::forget(other);
    });
}

/// The address is free again before `munmap` reports it, so the test does not wait for that thread.
fn another_threads_unmapping_is_seen(w: &World) {
    let (rig, pages) = (Rig::new(w), secluded());
    rig.send(&pages, 0);
    for id in 1..w.amount(300, 50) {
        thread::scope(|scope| {
            scope.spawn(|| pages.unmap());
            let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_FIXED_NOREPLACE);
            // SAFETY: this replaces no mapping, and unmaps only one that it has just made.
            unsafe {
                while let found = libc::mmap(pages.start(), LEN, rights, ANONYMOUS | flags, -1, 0)
                    && found != pages.start()
                {
                    // Valgrind takes the address for a hint.
                    if found != libc::MAP_FAILED {
                        libc::munmap(found, LEN);
                    }
                    thread::yield_now();
                }
            }
            assert_eq!(rig.send(&pages, id), 1);
        });
    }
    drop(pages);
}

fn more_changes_than_the_monitor_keeps_hide_none(w: &World) {
    let rig = Rig::new(w);
    let (quiet, busy) = (Pages::new(LEN), Pages::new(LEN));
    rig.send(&quiet, 1);
    rig.send(&busy, 2);
    let paused = testing::pause_service(&rig.a);
    quiet.discard(0, LEN);
    (0..1500).for_each(|_| busy.discard(0, PAGE));
    drop(paused);
    assert_eq!(rig.send(&quiet, 3), 1);
}

fn pages_of_a_file_are_never_cached(w: &World) {
    let rig = Rig::new(w);
    let file = File::from(memfd_create("buffer", MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(LEN as u64).unwrap();
    for sharing in [libc::MAP_SHARED, libc::MAP_PRIVATE] {
        let pages = Pages(map(0, LEN, sharing, file.as_raw_fd()), LEN);
        assert_eq!(rig.send(&pages, 1), 1);
        let punch = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: the call names no memory, and no reference points into the file's pages.
        assert_eq!(unsafe { libc::fallocate(file.as_raw_fd(), punch, 0, LEN as _) }, 0);
        assert_eq!(rig.send(&pages, 2), 1);
        // Truncation takes even the private copies of a file's pages.
        file.set_len(0).and_then(|()| file.set_len(LEN as u64)).unwrap();
        assert_eq!(rig.receive(&pages, 3), 1);
    }
}

fn a_buffer_across_mappings_is_cached_unless_one_has_a_file(w: &World) {
    let (rig, pages) = (Rig::new(w), Pages::new(LEN));
    let middle = pages.start().wrapping_byte_add(5 * PAGE);
    // SAFETY: this advice only splits the mapping.
    assert_eq!(unsafe { libc::madvise(middle, PAGE, libc::MADV_DONTDUMP) }, 0);
    assert_eq!((rig.send(&pages, 1), rig.send(&pages, 2)), (1, u64::from(!can_watch())));
    let file = File::from(memfd_create("page", MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(PAGE as u64).unwrap();
    map(middle.addr(), PAGE, libc::MAP_PRIVATE | libc::MAP_FIXED, file.as_raw_fd());
    assert_eq!((rig.send(&pages, 3), rig.send(&pages, 4)), (1, 1));
}

fn freed_memory_is_unpinned_with_no_call(w: &World) {
    let (rig, pages) = (Rig::new(w), Pages::new(LEN));
    rig.send(&pages, 1);
    assert_eq!(rig.a.counters().cache_entries, u64::from(can_watch()));
    drop(pages);
    let deadline = Instant::now() + ms(45_000);
    while rig.a.counters().cache_entries > 0 {
        assert!(Instant::now() < deadline);
        w.pass(ms(20));
    }
}

fn nothing_stays_pinned_for_transfers_once_the_last_peer_has_gone(w: &World) {
    let (rig, pages) = (Rig::new(w), Pages::new(LEN));
    rig.send(&pages, 1);
    let Rig { a, b, .. } = rig;
    drop(b);
    w.until(|| a.counters().cache_entries == 0);
}

fn buffers_used_once_keep_the_cache_within_its_budgets(w: &World) {
    const BATCH: usize = 20;
    let count = if is_long_run() { 1_000_000 } else { w.amount(5000, 300) };
    for (entries, bytes) in [(8, MIB), (1000, 5 * 5000)] {
        let builder = Endpoint::builder().cache_entries(entries).cache_size(bytes).max_credits(4);
        let (rig, pages) = (Rig::with(w, builder), Pages::new(8 * count + 5000));
        let (Rig { a, b, .. }, (_region, key)) = (&rig, filled(&rig.b, 0, 5000));
        w.transfer(a, b, 0);
        let (peer, idle) = (a.peer(b), a.counters().pinned_bytes);
        // No buffer contains an earlier one, so each needs a registration of its own.
        for first in (0..count).step_by(BATCH) {
            for index in first..first + BATCH {
                // SAFETY: the pages are untouched until the completion.
                unsafe { a.post_put(peer, key.at(0), &pages.iov(8 * index, 5000), 0) };
            }
            rig.finish_raw(BATCH);
            let now = a.counters();
            assert!(now.cache_entries <= entries as u64, "{now}");
            assert!(now.pinned_bytes <= idle + bytes as u64, "{now}");
        }
        let now = a.counters();
        assert_eq!((now.registrations, now.cache_entries > 0), (count as u64, can_watch()));
    }
}

fn a_cached_mapping_grows_moves_and_shrinks_whole(w: &World) {
    let (rig, mut pages, again) = (Rig::new(w), Pages::new(16 * MIB), u64::from(!can_watch()));
    for (id, len) in [(1, 32 * MIB), (4, 4 * MIB), (7, 8 * MIB), (10, 64 * MIB)] {
        // Each round uses new pages, both as a source and as a target.
        let [from, into] = [0, 2 * LEN].map(|gap| part(&pages, id as usize * 4 * LEN + gap));
        assert_eq!((rig.send(&from, id), rig.send(&from, id + 1)), (1, again));
        assert_eq!(rig.receive(&into, id + 2), 1);
        let offset = into.0 - pages.0;
        resize(&mut pages, len);
        check(id + 2, &part(&pages, offset).to_vec());
    }
}

fn a_mapping_cut_by_mprotect_or_madvise_joins_again(w: &World) {
    type Call = unsafe extern "C" fn(*mut libc::c_void, usize, c_int) -> c_int;
    let rig = Rig::new(w);
    let cuts: [(Call, _); 2] = [
        (libc::mprotect, [libc::PROT_NONE, libc::PROT_READ | libc::PROT_WRITE]),
        (libc::madvise, [libc::MADV_DONTDUMP, libc::MADV_DODUMP]),
    ];
    for (call, [cut, join]) in cuts {
        let mut pages = Pages::new(4 * LEN);
        pages.write(&pattern(0, 4 * LEN));
        // SAFETY: the pages are ours, and nothing uses these meanwhile.
        let set = |value| assert_eq!(unsafe { call(part(&pages, 2 * LEN).start(), LEN, value) }, 0);
        set(cut);
        let first = part(&pages, 0);
        assert_eq!((rig.send(&first, 1), rig.send(&first, 2)), (1, u64::from(!can_watch())));
        set(join);
        resize(&mut pages, MIB);
    }
}

/// The kernel raises no event for this.
fn shared_memory_attached_over_a_buffer_is_registered_anew(w: &World) {
    let (rig, pages) = (Rig::new(w), Pages::new(LEN));
    rig.send(&pages, 1);
    // SAFETY: the segment replaces only our pages, into which no reference points.
    unsafe {
        let segment = libc::shmget(libc::IPC_PRIVATE, LEN, 0o600);
        let start = libc::shmat(segment, pages.start(), libc::SHM_REMAP);
        libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut());
        assert_eq!(start, pages.start());
    }
    assert_eq!((rig.send(&pages, 2), rig.receive(&pages, 3)), (1, 1));
}

/// Nor for this, which Linux has from 6.13 on.
fn pages_that_a_guard_has_discarded_are_registered_anew(w: &World) {
    const INSTALL_AND_REMOVE: [c_int; 2] = [102, 103];
    let (rig, pages) = (Rig::new(w), Pages::new(LEN));
    rig.send(&pages, 0);
    testing::insist_on_caching(false);
    // A send writes the pages first, and a receive finds one of them absent.
    for transfer in [Rig::send, Rig::receive] {
        let is_cached = (1..=500).any(|id| transfer(&rig, &pages, id) == 0);
        assert_eq!(is_cached, can_watch(), "a process that takes no fault has its cache");
        let page = pages.start().wrapping_byte_add(3 * PAGE);
        // SAFETY: the page is ours, and no reference points into it.
        let codes = INSTALL_AND_REMOVE.map(|advice| unsafe { libc::madvise(page, PAGE, advice) });
        let registrations = transfer(&rig, &pages, 501);
        assert!(codes != [0, 0] || registrations == 1, "the old page was used");
    }
}

fn a_program_with_its_own_userfaultfd_keeps_its_memory(w: &World) {
    let (own, rig, pages) = (userfaultfd(), Rig::new(w), Pages::new(LEN));
    assert_eq!((rig.send(&pages, 1), rig.send(&pages, 2)), (1, 1));
    assert_may_watch(own, &pages);
}

fn nothing_stays_watched_once_the_last_cache_has_gone(w: &World) {
    let (rig, mut pages) = (Rig::new(w), Pages::new(LEN));
    rig.send(&pages, 1);
    resize(&mut pages, 64 * MIB);
    drop(rig);
    assert_may_watch(userfaultfd(), &pages);
}

/// Lookups that waited for it would not end, or would take this rule past the world's patience.
fn transfers_go_on_while_the_monitor_gets_no_processor(w: &World) {
    let (rig, pages) = (Rig::new(w), Pages::new(LEN));
    rig.send(&pages, 0);
    testing::insist_on_caching(false);
    testing::stall_mapping_monitor(true);
    let deadline = Instant::now() + ms(45_000);
    let all_afresh = (1..=50).all(|id| rig.send(&pages, id) == 1 && Instant::now() < deadline);
    testing::stall_mapping_monitor(false);
    assert!(all_afresh);
    testing::insist_on_caching(true);
    assert_eq!(rig.send(&pages, 51), u64::from(!can_watch()));
}

/// With this variable, libibverbs may keep registered pages from a child.
fn a_child_has_the_pages_of_a_buffer_that_was_sent(w: &World) {
    if !w.is_child() {
        w.run_in_child(&["RDMAV_FORK_SAFE=1"]);
        return;
    }
    let (rig, mut pages) = (Rig::new(w), Pages::new(4 * LEN));
    let sent = part(&pages, LEN);
    rig.send(&sent, 1);
    let first = sent.to_vec()[0];
    // SAFETY: the child only reads a byte of our pages, and ends.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        // SAFETY: as above. Nothing of the parent's may run at this exit.
        unsafe { libc::_exit((sent.start().cast::<u8>().read() != first).into()) }
    };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    resize(&mut pages, MIB);
}

fn transfers_are_correct_where_userfaultfd_is_forbidden(w: &World) {
    if !w.is_child() {
        w.run_in_child(&[]);
        return;
    }
    crate::seccomp::forbid(libc::SYS_userfaultfd);
    assert!(!can_watch());
    memory_mapped_where_a_buffer_was_is_registered_anew(w);
    a_reused_vec_is_registered_once(w);
}

fn a_forked_child_leaves_its_parents_transfers_alone(w: &World) {
    let (rig, pages) = (Rig::new(w), Pages::new(LEN));
    let (region, _) = filled(&rig.a, 0, LEN);
    rig.send(&pages, 1);
    let (mut parent, mut child) = std::os::unix::net::UnixStream::pair().unwrap();
    // SAFETY: the child takes no lock but the allocator's, which `fork` keeps usable.
    let ForkResult::Parent { child: id } = unsafe { fork() }.unwrap() else {
        drop((parent, region, rig.a.detach(), rig.b.detach()));
        let stayed = child.write_all(&[1]).and_then(|()| child.read(&mut [0]));
        // SAFETY: nothing of the parent's may run at this exit.
        unsafe { libc::_exit(stayed.is_err().into()) }
    };
    drop(child);
    parent.read_exact(&mut [0]).unwrap();
    // The child lives on, so these writes meet whatever pages it shares.
    let transfer = |id| {
        rig.send(&pages, id);
        rig.receive(&pages, id + 1);
        region.write(0, &pattern(id, LEN)).unwrap();
        round_trip(w, &rig.b, rig.b.peer(&rig.a), &region, id + 2);
    };
    transfer(2);
    drop(parent);
    assert_eq!(waitpid(id, None), Ok(WaitStatus::Exited(id, 0)));
    transfer(5);
    assert_eq!(rig.a.counters().connections, 1);
}
