//! A fuzzing harness for what a local peer hands over: its offer, its descriptors and its ring.
//!
//! The input is a choice of descriptors (1 byte), the offer's length (1), the offer, and then any
//! number of words (8) to write into the ring's segment, each after its place (2).

use std::fs::File;
use std::io::IoSlice;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use verbline::testing::internals::device::shm::{Bell, Inbound, Offer, Outbound, Shm, Socket};
use verbline::testing::internals::device::{
    Connect, Device, Event, Frames, LOCAL_FRAME_SIZE, Lane,
};
use verbline::testing::internals::settings;

use super::{Harness, padded};

pub(super) const SHARED_MEMORY: Harness = Harness { name: "shm", run, samples };

/// A real segment with a few frames in it.
static SEGMENT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (mut outbound, file) = Outbound::create(1).expect("a segment");
    let file = File::from(file);
    let copy = file.try_clone().expect("a descriptor").into();
    let inbound = Inbound::attach(copy).expect("a mapping").expect("our own segment");
    for len in [4, 100, 200, LOCAL_FRAME_SIZE] {
        assert!(outbound.send(len, &inbound, |_| ()).is_ok());
    }
    let mut bytes = vec![0; file.metadata().expect("its size").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("its bytes");
    bytes
});

fn samples() -> Vec<Vec<u8>> {
    let mut sample = vec![0, size_of::<Offer>() as u8];
    sample.extend((1..).take(size_of::<Offer>()));
    let words = SEGMENT.as_chunks::<8>().0.iter().zip(0..=u16::MAX);
    for (word, place) in words.filter(|(word, _)| **word != [0; 8]) {
        sample.extend(place.to_le_bytes().iter().chain(word));
    }
    vec![sample]
}

fn segment(len: usize, sealed: bool, words: &[u8]) -> File {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(c"fuzzed", flags).expect("a memory file"));
    file.set_len(len as u64).expect("its size");
    for &[low, high, ref word @ ..] in words.as_chunks::<10>().0.iter().take(100) {
        let place = usize::from(u16::from_le_bytes([low, high])) % (len / 8);
        file.write_all_at(word, 8 * place as u64).expect("a place inside");
    }
    if sealed {
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).expect("a seal");
    }
    file
}

fn run(bytes: &[u8]) -> bool {
    let Some((&[choice, len], rest)) = bytes.split_first_chunk() else { return false };
    let (offer, words) = rest.split_at(rest.len().min(len.into()));
    let choice = choice % 8;
    let ring = segment(SEGMENT.len() / if choice == 1 { 2 } else { 1 }, choice != 2, words);
    let (_bell, bell) = Bell::create().expect("a bell");
    let (ring, bell) = (ring.as_raw_fd(), bell.as_raw_fd());
    let files = match choice {
        3 => vec![bell, ring],
        4 => vec![ring],
        5 => vec![ring, bell, bell],
        6 => vec![ring; 7],
        _ => vec![ring, bell],
    };

    let settings = settings::resolve(&[]).expect("the defaults");
    let mut device = Shm::open((Ipv4Addr::LOCALHOST, 0).into(), None, &settings).expect("a device");
    let socket = Socket::connect(device.place().1).expect("our own listener");
    let (socket_fd, rights) = (socket.as_fd().as_raw_fd(), [ControlMessage::ScmRights(&files)]);
    sendmsg::<()>(socket_fd, &[IoSlice::new(offer)], &rights, MsgFlags::MSG_NOSIGNAL, None)
        .expect("the socket has room");
    device.service();
    let Some(Event::Request { link, private_data, .. }) = device.next_event() else { return false };
    assert_eq!(private_data, padded(offer));
    let is_accepted = device.accept(link, &private_data).is_ok();
    assert_eq!(is_accepted, matches!(choice, 0 | 7), "descriptors of kind {choice}");
    if !is_accepted {
        return false;
    }

    // The peer's words say which of our buffers are free, and whether and where to ring its bell.
    for _ in 0..8 {
        if device.open_frame(link, Lane::Data).is_ok() {
            device.send_frame(link, 200, false);
            device.flush(link);
        }
    }
    device.list(link);
    let mut frames = 0;
    while device.poll() && !device.has_events() {
        while let Some(frame) = device.take_frame() {
            assert!(frame.bytes().len() <= LOCAL_FRAME_SIZE);
            frames += 1;
            assert!(frames <= 100, "more frames than words were written");
            device.repost(frame, 0);
        }
    }
    let is_intact = !device.has_events();
    device.close(link);
    is_intact && frames > 0
}
