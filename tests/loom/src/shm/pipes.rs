//! A read gets its own bytes, no chunk is written while it is read, and nobody sleeps on a pipe.

use loom::thread::{self, JoinHandle};

use super::Shm;
use super::pipe::CHUNK;
use super::ring::PIPE_SIZE;
use super::wake_ups::knocks;
use crate::check;
use crate::device::{LinkId, Remote};
use crate::memory::Loan;

struct Message {
    sent: Vec<u8>,
    received: Vec<u8>,
    remote: Remote,
}

impl Message {
    fn expose(sender: &mut Shm, len: usize) -> Self {
        let key = sender.exposed.len();
        let mut sent: Vec<u8> = (0..len).map(|at| (1 + (at + 100 * key) % 251) as u8).collect();
        let loan = Loan::of(&mut sent);
        let remote = Remote { address: loan.span().start as u64, len, key: key as u32 };
        sender.exposed.push((sender.numbered[0], loan));
        Self { sent, received: vec![0; len], remote }
    }

    fn start(&mut self, receiver: &mut Shm) {
        let (link, into) = (receiver.numbered[0], Loan::of(&mut self.received));
        receiver.start_read(link, into, self.remote, 0, false).unwrap();
    }

    fn finish(self, sender: &mut Shm, receiver: &mut Shm) {
        while receiver.events.pop_front().is_none() {
            assert!(sender.start_pass() | receiver.start_pass(), "the read is stuck");
        }
        assert_eq!(self.received, self.sent);
    }
}

/// The device comes back, since dropping it would fence.
fn poll_meanwhile(mut device: Shm) -> JoinHandle<Shm> {
    thread::spawn(move || (device.start_pass(), device).1)
}

#[test]
fn a_full_pipe_is_filled_again_only_behind_its_reader() {
    check(|| {
        let [mut sender, mut receiver] = Shm::pair();
        let mut message = Message::expose(&mut sender, PIPE_SIZE + 2 * CHUNK);
        message.start(&mut receiver);
        while sender.start_pass() {}
        // The receiver's poll takes two chunks, and no more.
        receiver.reads.bytes = 14 * CHUNK;
        let sender = poll_meanwhile(sender);
        receiver.flow();
        message.finish(&mut sender.join().unwrap(), &mut receiver);
    });
}

#[test]
fn a_sender_that_is_late_for_one_read_does_not_garble_the_next() {
    check(|| {
        let [mut sender, mut receiver] = Shm::pair();
        let [mut first, mut second] =
            [PIPE_SIZE, CHUNK].map(|len| Message::expose(&mut sender, len));
        let link = receiver.numbered[0];
        // The first read asks for help, and goes on in short pieces until one is left.
        receiver.links[link].process.is_readable = true;
        receiver.start_read(link, Loan::of(&mut first.received), first.remote, 0, true).unwrap();
        while receiver.counters.shm_reads < 16 {
            receiver.reads.bytes = 0;
            receiver.flow();
        }
        receiver.reads.bytes = 0;
        sender.reads.join(sender.numbered[0]);
        let sender = thread::spawn(move || (sender.flow(), sender).1);
        receiver.flow();
        assert!(receiver.events.pop_front().is_some() && first.received == first.sent);
        receiver.links[link].process.is_readable = false;
        second.start(&mut receiver);
        second.finish(&mut sender.join().unwrap(), &mut receiver);
    });
}

#[test]
fn a_receiver_whose_patience_runs_out_reads_the_rest_by_itself() {
    check(|| {
        let [mut sender, mut receiver] = Shm::pair();
        let mut message = Message::expose(&mut sender, 2 * CHUNK);
        receiver.links[receiver.numbered[0]].process.is_readable = true;
        let sender = poll_meanwhile(sender);
        message.start(&mut receiver);
        assert!(receiver.events.pop_front().is_some() && receiver.counters.shm_reads <= 1);
        sender.join().unwrap();
        assert_eq!(message.received, message.sent);
    });
}

#[test]
fn a_receiver_that_falls_asleep_finds_the_bytes_or_is_woken() {
    check(|| {
        let [mut sender, mut receiver] = Shm::pair();
        let mut message = Message::expose(&mut sender, CHUNK);
        message.start(&mut receiver);
        let sender = poll_meanwhile(sender);
        receiver.prepare_to_sleep();
        let has_moved = receiver.start_pass();
        let mut sender = sender.join().unwrap();
        assert!(has_moved || knocks(&sender) == 1, "it sleeps on a chunk");
        message.finish(&mut sender, &mut receiver);
    });
}

#[test]
fn a_sender_that_falls_asleep_finds_the_request_or_is_woken() {
    check(|| {
        let [mut sender, mut receiver] = Shm::pair();
        let mut message = Message::expose(&mut sender, CHUNK);
        let sender = thread::spawn(move || {
            sender.prepare_to_sleep();
            (sender.start_pass(), sender)
        });
        message.start(&mut receiver);
        let (has_moved, mut sender) = sender.join().unwrap();
        assert!(has_moved || knocks(&receiver) == 1, "it sleeps on a request");
        message.finish(&mut sender, &mut receiver);
    });
}

#[test]
fn nothing_is_piped_that_was_not_exposed_to_that_peer() {
    let forgeries: [fn(&mut Remote, &mut LinkId); 5] = [
        |remote, _| remote.address -= 1,
        |remote, _| remote.address += 1,
        |remote, _| remote.address = u64::MAX,
        |remote, _| remote.key += 1,
        |_, link| *link = LinkId::default(),
    ];
    for forge in forgeries {
        check(move || {
            let [mut sender, mut receiver] = Shm::pair();
            let mut message = Message::expose(&mut sender, CHUNK);
            forge(&mut message.remote, &mut sender.exposed[0].0);
            message.start(&mut receiver);
            assert!(!sender.start_pass() && sender.counters.shm_bytes_piped == 0);
        });
    }
}
