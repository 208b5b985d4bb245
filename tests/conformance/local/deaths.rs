//! Processes that are killed: their peers notice, and they leave nothing behind.

use std::{fs, thread};

use nix::libc;
use nix::unistd::fork;

use crate::other::{self, Other, ping};
use crate::prelude::*;
use crate::seccomp;

pub const CASES: &[Case] = &[
    case!(a_sleeping_wait_notices_a_killed_peer).local(),
    case!(a_spinning_wait_notices_a_killed_peer).local(),
    case!(a_sleeping_wait_notices_a_killed_peer_whose_child_lives).local(),
    case!(a_spinning_wait_notices_a_killed_peer_whose_child_lives).local(),
    case!(a_killed_process_leaves_nothing_in_the_file_system).local(),
];

const FOR_EVER: Duration = Duration::from_secs(3600);

/// The dead process stays unreaped, as it does when the waiter is its parent.
fn notice_death(w: &World, spin_time: Duration, forks: bool) {
    if other::role().is_some() {
        let (b, first) = other::join(w, Endpoint::builder());
        // SAFETY: the child only reads and exits.
        if forks && unsafe { fork() }.unwrap().is_child() {
            let _ = nix::unistd::read(std::io::stdin(), &mut [0]);
            // SAFETY: nothing of the parent's may run at this exit.
            unsafe { libc::_exit(0) }
        }
        b.send(first, 1, &[]).unwrap();
        return other::compute();
    }
    let (a, other) = (w.open(Endpoint::builder().spin_time(spin_time)), Other::start(w, "die"));
    let peer = other.meet(&a);
    a.recv(1, &mut []).unwrap();
    if !forks {
        testing::stop_ticks(&a);
    }
    let (address, send) = (a.peer_address(peer).unwrap(), a.isend(peer, 1, pattern(1, MIB)));
    let receive = a.irecv(Filter::any().source(peer), Vec::<u8>::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(ms(150));
            other.kill();
        });
        assert!(receive.wait_timeout(ms(45_000)), "the death went unnoticed");
    });
    assert_eq!(cause(receive.wait().0, &address), PeerError::Disconnected);
    assert_eq!(cause(send.wait().0, &address), PeerError::Disconnected);
}

fn a_sleeping_wait_notices_a_killed_peer(w: &World) {
    notice_death(w, Duration::ZERO, false);
}

fn a_spinning_wait_notices_a_killed_peer(w: &World) {
    notice_death(w, FOR_EVER, false);
}

fn a_sleeping_wait_notices_a_killed_peer_whose_child_lives(w: &World) {
    notice_death(w, Duration::ZERO, true);
}

fn a_spinning_wait_notices_a_killed_peer_whose_child_lives(w: &World) {
    notice_death(w, FOR_EVER, true);
}

/// The files that the process has open, standard streams apart, or shares a mapping of.
fn files_of(pid: u32) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().map(Result::unwrap);
    let open = descriptors
        .filter(|entry| !["0", "1", "2"].iter().any(|&stream| entry.file_name() == stream))
        .filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.display().to_string()));
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let shared = maps.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let shared = shared.filter(|fields| fields[1].ends_with('s')).map(|fields| fields[5].into());
    open.chain(shared).filter(|name| name.starts_with('/') && name != "/dev/null").collect()
}

/// Other programs use /tmp and /dev/shm too, so this shows that no file is ever made there.
fn a_killed_process_leaves_nothing_in_the_file_system(w: &World) {
    if other::role().is_some() {
        seccomp::forbid_creating_files();
        return other::echo(&other::join(w, Endpoint::builder()).0);
    }
    let home = std::env::temp_dir().join(format!("verbline-test-{}", std::process::id()));
    fs::create_dir(&home).unwrap();
    let other = Other::start_with(w, "echo", |command| {
        command.current_dir(&home).envs(["HOME", "TMPDIR", "XDG_RUNTIME_DIR"].map(|v| (v, &home)));
    });
    let a = w.open(Endpoint::builder());
    let peer = other.meet(&a);
    [8, MIB].into_iter().for_each(|len| ping(&a, peer, 1, len));

    let (address, files) = (a.peer_address(peer).unwrap(), files_of(other.id()));
    assert!(!files.is_empty() && files.iter().all(|name| name.starts_with("/memfd:")), "{files:?}");
    let (sockets, port) =
        (fs::read_to_string("/proc/net/unix").unwrap(), address.sockets()[0].port());
    let is_abstract =
        |line: &str| line.contains(" @verbline/") && line.ends_with(&format!("/{port}"));
    assert!(sockets.lines().any(is_abstract), "the listener has a name in the file system");

    drop(other);
    fs::remove_dir(&home).expect("the directory is empty");
    w.until(|| a.route(peer).is_none());
    w.transfer(&w.reopen(&address, Endpoint::builder()), &a, MIB);
}
