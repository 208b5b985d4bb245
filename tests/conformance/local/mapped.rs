//! Peers on one host use the regions that Verbline has allocated by themselves.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::other::{self, Other};
use crate::prelude::*;
use crate::{leaks, seccomp};

pub const CASES: &[Case] = &[
    case!(an_access_needs_no_frame_no_system_call_and_nothing_of_the_owner).local(),
    case!(a_mapped_access_does_not_pass_one_that_the_owner_has_yet_to_do).local(),
    case!(a_stopped_writer_keeps_its_bytes_from_being_used_again).local(),
    case!(an_altered_key_reaches_no_more_than_its_grant).local().large(),
    case!(a_dropped_region_is_unmapped_and_its_descriptor_serves_the_next).local(),
    case!(regions_leave_the_program_its_descriptors).local(),
];

const RW: Permission = Permission::ReadWrite;

fn an_access_needs_no_frame_no_system_call_and_nothing_of_the_owner(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, (region, key)) = (a.peer(&b), filled(&b, 0, 3 * MIB));
    let _paused = [&a, &b].map(|node| testing::pause_service(node));
    let (a, before) = (&*a, (a.counters(), b.counters()));
    let (bytes, mut found) = (pattern(1, key.len()), vec![0; key.len()]);
    a.put(peer, key.at(0), &bytes).and_then(|()| a.flush(peer)).unwrap();
    a.get(peer, key.at(0).pages(MIB, &[0, 1, 2]), &mut found).unwrap();
    assert_same(&found, &bytes);
    assert_eq!(a.counters().bytes_copied - before.0.bytes_copied, 2 * key.len() as u64);
    let calls = seccomp::count_calls(|| {
        for round in 0..1000_u64 {
            a.put(peer, key.at(0), &round.to_ne_bytes()).unwrap();
            assert_eq!(a.atomic(peer, key.at(0), Atomic::FetchAdd(7)), Ok(round));
            a.get(peer, key.at(0), &mut found[..8]).unwrap();
            assert_eq!(found[..8], (round + 7).to_ne_bytes());
        }
    });
    assert!(calls.values().sum::<u64>() < 100, "{calls:?}");
    assert_eq!((value(&region), a.counters().frames_sent), (1006, before.0.frames_sent));
    assert_eq!(b.counters(), before.1);
}

fn a_mapped_access_does_not_pass_one_that_the_owner_has_yet_to_do(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, mapped, mut own) = (a.peer(&b), word(&b), [0; 8]);
    // SAFETY: the bytes outlive the region, and nothing else uses them.
    let raw = unsafe { b.expose_raw(iov(&mut own), RW) }.unwrap();
    let _paused = testing::pause_service(&b);
    let puts = [&raw, &mapped].map(|it| a.iput(peer, it.key().at(0), Typed(vec![1u64])));
    a.progress();
    assert_eq!(value(&mapped), 0);
    w.finish(puts);
    assert_eq!([value(&raw), value(&mapped)], [1, 1]);
}

fn a_stopped_writer_keeps_its_bytes_from_being_used_again(w: &World) {
    if other::role().is_some() {
        let ((node, owner), bytes) = (other::join(w, Endpoint::builder()), vec![1; MIB]);
        loop {
            let key = RemoteKey::from_bytes(&node.recv_vec(1).unwrap().1).unwrap();
            while node.put(owner, key.at(0), &bytes).is_ok() {}
        }
    }
    let (owner, writer) = (w.open(Endpoint::builder()), Other::start(w, "write"));
    let (peer, pid) = (writer.meet(&owner), Pid::from_raw(writer.id() as i32));
    let region = owner.expose(2 * MIB, Permission::ByGrant).unwrap();
    let still_written = Err(AccessError::StillWritten.into());
    for ending in [Signal::SIGCONT, Signal::SIGKILL] {
        // It may be stopped between two puts.
        let is_caught = (0..200).any(|_| {
            region.write(0, &[0; 8]).unwrap();
            let grant = region.grant(peer, 0..MIB, RW).unwrap();
            owner.send(peer, 1, &grant.key().to_bytes()).unwrap();
            w.until(|| value(&region) != 0);
            kill(pid, Signal::SIGSTOP).unwrap();
            waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
            drop(grant);
            region.part(0..1).is_err() || kill(pid, Signal::SIGCONT).is_err()
        });
        assert!(is_caught);
        assert_eq!(region.part_mut(MIB - 1..MIB).map(drop), still_written);
        assert_eq!(region.grant(peer, 0..8, RW).map(drop), still_written);
        assert_eq!(region.write(0, &[0]), still_written);
        region.part_mut(MIB..2 * MIB).unwrap();
        if ending == Signal::SIGKILL {
            owner.abort_peer(peer).unwrap();
            assert_eq!(region.part(0..1).map(drop), still_written);
        }
        kill(pid, ending).unwrap();
        match ending {
            Signal::SIGKILL => region.revoke(),
            _ => w.until(|| region.part(0..1).is_ok()),
        }
        let mut part = region.part_mut(0..MIB).unwrap();
        part.fill(2);
        w.idle(ms(20));
        assert!(part.iter().all(|&byte| byte == 2));
    }
}

fn an_altered_key_reaches_no_more_than_its_grant(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let region = b.expose(24, Permission::ByGrant).unwrap();
    let grants = [Permission::ReadOnly, RW].map(|it| region.grant(b.peer(&a), 8..16, it).unwrap());
    for (grant, offset) in grants.iter().zip([0, 8]) {
        // Its flag that allows writing, and its length.
        let mut bytes = grant.key().to_bytes();
        (bytes[1], bytes[27]) = (bytes[1] | 1, 16);
        let key = RemoteKey::from_bytes(&bytes).unwrap();
        assert!(w.wait(a.iput(a.peer(&b), key.at(offset), vec![1u8; 8])).0.is_err());
    }
    // An owner that does the access also knows whom it is for. This drops the grantee and its flag.
    if w.copies_twice() {
        let (stranger, mut bytes) = (w.open(Endpoint::builder()), grants[1].key().to_bytes());
        bytes.truncate(bytes.len() - 12);
        bytes[1] &= !8;
        let key = RemoteKey::from_bytes(&bytes).unwrap();
        let put = stranger.iput(stranger.peer(&b), key.at(0), vec![1u8; 8]);
        assert_eq!(w.wait(put).0, Err(AccessError::Revoked.into()));
    }
    assert_eq!(contents(&region), [0; 24]);
}

fn a_dropped_region_is_unmapped_and_its_descriptor_serves_the_next(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, before, mut stale) = (a.peer(&b), leaks::held(), Vec::<RemoteKey>::new());
    for id in 0..3 {
        let (region, key) = filled(&b, 0, 100);
        for key in &stale {
            assert_eq!(a.put(peer, key.at(0), &[1]), Err(AccessError::Revoked.into()));
        }
        let frames = b.counters().frames_received;
        round_trip(w, &a, peer, &region, id);
        assert_eq!(b.counters().frames_received, frames);
        stale.push(key);
    }
    assert_eq!(a.put(peer, stale[2].at(0), &[1]), Err(AccessError::Revoked.into()));
    w.until(|| leaks::held() == before);
}

fn regions_leave_the_program_its_descriptors(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    setrlimit(Resource::RLIMIT_NOFILE, 128, getrlimit(Resource::RLIMIT_NOFILE).unwrap().1).unwrap();
    let regions: Vec<_> = (0..200).map(|_| word(&b)).collect();
    let spare: Vec<_> = (0..60).map(|_| std::fs::File::open("/dev/null").unwrap()).collect();
    drop(spare);
    for region in [&regions[0], &regions[199]] {
        round_trip(w, &a, a.peer(&b), region, 1);
    }
}
