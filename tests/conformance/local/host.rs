//! What the host has to give or to refuse: users, descriptors and many peers.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};
use nix::time::ClockId;

use crate::other::{self, Other, ping};
use crate::prelude::*;
use crate::warnings::Warnings;

pub const CASES: &[Case] = &[
    case!(another_user_cannot_attach).as_root(),
    case!(nothing_is_offered_to_another_users_listener).as_root(),
    case!(a_lack_of_descriptors_is_named_and_leaks_none).local(),
    case!(a_listener_without_descriptors_rests_and_recovers).local(),
    case!(two_hundred_local_peers_are_all_heard).local().large(),
];

/// A plain socket, and the name at which root's endpoint with this address listens.
fn socket_for(address: &Address) -> (OwnedFd, UnixAddr) {
    let name = format!("verbline/0/*/{}", address.sockets()[0].port());
    let socket = socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::empty(), None);
    (socket.unwrap(), UnixAddr::new_abstract(name.as_bytes()).unwrap())
}

#[track_caller]
fn assert_closed_unanswered(socket: &OwnedFd) {
    assert_eq!(socket::recv(socket.as_raw_fd(), &mut [0; 128], MsgFlags::empty()), Ok(0));
}

fn impatient() -> Builder {
    Endpoint::builder().connect_timeout(ms(200))
}

fn another_user_cannot_attach(w: &World) {
    if other::role().is_some() {
        other::become_ordinary_user();
        let (address, b) = (other::first_address(), w.open(impatient()));
        let send = |to: &Address| cause(b.send(b.add_peer(to).unwrap(), 1, &[]), to);
        assert_eq!(send(&address), PeerError::NoPath);
        let bare = Address::new(address.name(), address.sockets()[0]);
        assert!(matches!(send(&bare), PeerError::Refused(_)));
        // An abstract name has no permissions, so the listener itself must refuse.
        let (socket, name) = socket_for(&address);
        socket::connect(socket.as_raw_fd(), &name).unwrap();
        return assert_closed_unanswered(&socket);
    }
    let (a, other) = (w.open(Endpoint::builder()), Other::start(w, "stranger"));
    other.tell(&a.address());
    other.finish();
    assert_eq!((a.counters().protocol_errors, a.counters().connections), (1, 0));
}

fn nothing_is_offered_to_another_users_listener(w: &World) {
    if other::role().is_some() {
        other::become_ordinary_user();
        let (listener, name) = socket_for(&other::first_address());
        socket::bind(listener.as_raw_fd(), &name).unwrap();
        socket::listen(&listener, Backlog::MAXCONN).unwrap();
        return assert_closed_unanswered(&socket::accept4(&listener, SockFlag::empty()).unwrap());
    }
    let (address, a) = (w.vacant_address(), w.open(Endpoint::builder()));
    let other = Other::start(w, "stranger");
    other.tell(&address);
    let _send = a.isend(a.add_peer(&address).unwrap(), 1, Vec::<u8>::new());
    other.finish();
    assert!(a.counters().protocol_errors > 0 && a.counters().connections == 0);
    testing::crash(a.detach());
}

fn limit_descriptors(most: u64) {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most.min(hard), hard).unwrap();
}

/// Takes all of this process's descriptors but `spare`.
fn hoard(spare: usize) -> Vec<File> {
    limit_descriptors(128);
    let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    hoard.truncate(hoard.len() - spare);
    hoard
}

#[track_caller]
fn assert_names_descriptors(error: &Error) {
    let errno = Errno::EMFILE as i32;
    assert!(
        matches!(error, Error::Device(DeviceError::System { errno: e, .. }) if *e == errno),
        "{error}"
    );
    assert!(error.to_string().contains("open files") && error.to_string().contains("ulimit"));
}

/// Each count of spare descriptors fails at a later step, until one is enough.
fn a_lack_of_descriptors_is_named_and_leaks_none(w: &World) {
    if other::role().is_some() {
        return other::echo(&other::join(w, Endpoint::builder()).0);
    }
    let opens = |&spare: &usize| {
        let _hoard = hoard(spare);
        w.try_open(Endpoint::builder()).inspect_err(assert_names_descriptors).is_ok()
    };
    assert!((0..32).find(opens).unwrap() > 0);

    let (a, other) = (w.open(Endpoint::builder()), Other::start(w, "echo"));
    let address = a.peer_address(other.meet(&a)).unwrap();
    let connects = |&spare: &usize| {
        let b = w.open(Endpoint::builder());
        let (peer, _hoard) = (b.add_peer(&address).unwrap(), hoard(spare));
        b.send(peer, 1, &[]).inspect_err(assert_names_descriptors).is_ok()
    };
    assert!((0..32).find(connects).unwrap() > 0);
}

fn a_listener_without_descriptors_rests_and_recovers(w: &World) {
    if other::role().is_some() {
        return other::echo(&other::join(w, Endpoint::builder()).0);
    }
    let warnings = Warnings::collect();
    let used = || Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap());
    for spare in 0..3 {
        let (a, other) = (w.open(Endpoint::builder()), Other::start(w, "echo"));
        let (hoard, earlier) = (hoard(spare), warnings.so_far().len());
        other.tell(&a.address());
        w.until(|| warnings.so_far().len() > earlier);
        assert!(warnings.so_far()[earlier].contains("open files"), "{:?}", warnings.so_far());
        let before = used();
        w.pass(ms(200));
        assert!(used() - before < ms(50), "the service thread spins");
        drop(hoard);
        ping(&a, Other::greet(&a), 1, 8);
    }
}

fn two_hundred_local_peers_are_all_heard(w: &World) {
    limit_descriptors(8192);
    let root = w.open(Endpoint::builder());
    let peers: Vec<_> = (0..200).map(|_| w.open(Endpoint::builder())).collect();
    for len in [8, 40 * KIB, 100] {
        let sends: Vec<_> = (0..)
            .zip(&peers)
            .map(|(id, node)| node.isend(node.peer(&root), id, pattern(id, len)))
            .collect();
        for _ in &peers {
            let (status, bytes) = w.wait(root.irecv(Filter::any(), vec![0; len]));
            let Status { source, tag, .. } = status.unwrap();
            assert_eq!(source, root.peer(&peers[tag as usize]));
            check(tag, &bytes);
        }
        w.finish(sends);
        // Every ring goes quiet, and must be found again through the bell alone.
        testing::stop_ticks(&root);
        (0..2000).for_each(|_| _ = root.progress());
    }
    peers.iter().for_each(|node| w.transfer(&root, node, 8));
    assert_eq!(root.counters().connections, 200);
    // One close says all the goodbyes at once.
    root.detach().close().unwrap();
}
