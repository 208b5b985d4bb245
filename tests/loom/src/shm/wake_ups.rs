//! No frame is missed: a poll finds it, or its sender wakes the receiver.

use loom::thread::{self, JoinHandle};

use super::Shm;
use super::bell::Bell;
use crate::check;
use crate::device::Event;

/// A sender and a receiver, which `watches` the ring or has never listed it.
fn pair(watches: bool) -> [Shm; 2] {
    let [mut sender, mut receiver] = Shm::pair();
    if watches {
        sender.send(0);
        assert_eq!(receiver.poll(), [0]);
        assert!(receiver.links.values().all(|link| link.watching));
    }
    [sender, receiver]
}

/// The device comes back, since dropping it would fence.
fn send_meanwhile(mut sender: Shm, bytes: &'static [u8]) -> JoinHandle<Shm> {
    thread::spawn(move || {
        bytes.iter().for_each(|&byte| sender.send(byte));
        sender
    })
}

pub fn knocks(sender: &Shm) -> u64 {
    sender.channels.values().map(|channel| channel.socket.0.get()).sum()
}

#[test]
fn a_receiver_that_falls_asleep_finds_the_frame_or_is_woken() {
    for watches in [false, true] {
        check(move || {
            let [sender, mut receiver] = pair(watches);
            let sender = send_meanwhile(sender, &[1]);
            receiver.prepare_to_sleep();
            let found = receiver.poll();
            let sender = sender.join().unwrap();
            assert!(!found.is_empty() || knocks(&sender) == 1, "it sleeps on a frame");
            assert_eq!([found, receiver.poll()].concat(), [1]);
        });
    }
}

#[test]
fn a_frame_that_is_taken_on_the_way_to_sleep_does_not_silence_the_next() {
    check(|| {
        let [mut sender, mut receiver] = pair(false);
        sender.send(1);
        receiver.prepare_to_sleep();
        let sender = send_meanwhile(sender, &[2]);
        let found = receiver.poll();
        let sender = sender.join().unwrap();
        assert!(found == [1, 2] || knocks(&sender) == 1, "it sleeps on a frame");
    });
}

#[test]
fn a_ring_that_goes_quiet_is_not_dismissed_with_a_frame_in_it() {
    check(|| {
        let [sender, mut receiver] = pair(true);
        // Other rings have overtaken this one, and the next poll does the chores.
        (receiver.frames, receiver.frames_at_chores) = (1000, 1000);
        (receiver.next_chores, receiver.next_attention) = (0, 0);
        let sender = send_meanwhile(sender, &[1]);
        let found = receiver.poll();
        assert!(!found.is_empty() || receiver.links.values().all(|link| !link.watching));
        let _sender = sender.join().unwrap();
        assert_eq!([found, receiver.poll()].concat(), [1]);
    });
}

#[test]
fn frames_are_found_while_the_receiver_starts_to_watch() {
    check(|| {
        let [sender, mut receiver] = pair(false);
        let sender = send_meanwhile(sender, &[1, 2]);
        let found = receiver.poll();
        let _sender = sender.join().unwrap();
        assert_eq!([found, receiver.poll()].concat(), [1, 2]);
    });
}

#[test]
fn a_sleeper_is_woken_once_by_a_peer_or_by_its_own_event() {
    check(|| {
        let [sender, mut receiver] = pair(false);
        receiver.prepare_to_sleep();
        let sender = send_meanwhile(sender, &[1]);
        receiver.raise(Event::Room { link: receiver.numbered[0] });
        assert_eq!(knocks(&sender.join().unwrap()) + receiver.alarm.0.get(), 1);
    });
}

#[test]
fn answering_the_bell_loses_no_peers_ring() {
    // The second peer's bit is in the first one's word, or in the next.
    for number in [1, 64] {
        check(move || {
            let (bell, file) = Bell::create().unwrap();
            let peers = Bell::attach(file).unwrap().unwrap();
            peers.ring(0);
            let peer = thread::spawn(move || peers.ring(number));
            let mut rung: Vec<_> = bell.answer().collect();
            peer.join().unwrap();
            if bell.has_rung() {
                rung.extend(bell.answer());
            }
            assert_eq!(rung, [0, number]);
        });
    }
}
