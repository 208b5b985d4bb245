//! The shared-memory device around its real rings, pipe, bell and watch. It has the library's fields, but
//! its sockets and its eventfd only count.

// Only the sockets' side of the library uses the rest of these files.
#[allow(dead_code)]
#[path = "../../../../src/device/shm/bell.rs"]
mod bell;
#[path = "../../../../src/device/shm/pipe.rs"]
mod pipe;
#[path = "../../../../src/device/shm/reads.rs"]
mod reads;
#[allow(dead_code)]
#[path = "../../../../src/device/shm/ring.rs"]
mod ring;
#[allow(dead_code)]
#[path = "../../../../src/device/shm/watch.rs"]
mod watch;

mod contest;
mod pipes;
mod rings;
mod segment;
mod single_copy;
mod wake_ups;

use std::cell::Cell;
use std::collections::VecDeque;

use slotmap::{SecondaryMap, SlotMap};

use self::bell::Bell;
use self::contest::Contests;
use self::reads::{Read, Reads};
use self::ring::{Inbound, NextCell, Outbound};
use self::single_copy::Process;
use crate::device::{Event, LOCAL_FRAME_SIZE, LinkId, Loss};
use crate::memory::Loan;

struct Shm {
    alarm: Wakes,
    bell: Bell,
    channels: SlotMap<LinkId, Channel>,
    numbered: Vec<LinkId>,
    links: SecondaryMap<LinkId, Box<Link>>,
    listed: Vec<(LinkId, NextCell)>,
    turn: usize,
    batch: u32,
    polls: u64,
    next_attention: u64,
    next_chores: u64,
    busy_poll: u64,
    frames: u32,
    frames_at_chores: u32,
    hurried: Vec<LinkId>,
    exposed: Vec<(LinkId, Loan)>,
    reads: Reads,
    landing: Vec<u8>,
    landing_lent: bool,
    events: VecDeque<Event>,
    counters: Counters,
}

struct Link {
    outbound: Outbound,
    inbound: Inbound,
    bell: Bell,
    number: usize,
    process: Process,
    read: Option<Read>,
    requests: u32,
    contests: Contests,
    lost: bool,
    has_asked: bool,
    listed: bool,
    watching: bool,
    last_frame: u32,
    hurried: Option<bool>,
}

#[derive(Default)]
struct Channel {
    socket: Wakes,
    loss: Option<Loss>,
}

#[derive(Default)]
struct Counters {
    shm_wake_ups: u64,
    shm_reads: u64,
    shm_bytes_piped: u64,
}

#[derive(Default)]
struct Wakes(Cell<u64>);

impl Wakes {
    fn knock(&self) {
        self.write(1);
    }

    fn write(&self, count: u64) -> u64 {
        self.0.replace(self.0.get() + count)
    }
}

/// Both ends of one link.
fn ring_pair() -> [(Outbound, Inbound); 2] {
    let [(first, first_file), (second, second_file)] =
        [1, 3].map(|it| Outbound::create(it).unwrap());
    let attach = |file| Inbound::attach(file).unwrap().unwrap();
    [(first, attach(second_file)), (second, attach(first_file))]
}

impl Shm {
    /// Two devices with one link between them.
    fn pair() -> [Self; 2] {
        let [(first, first_file), (second, second_file)] =
            [(); 2].map(|()| Bell::create().unwrap());
        let attach = |file| Bell::attach(file).unwrap().unwrap();
        let [near, far] = ring_pair();
        [Self::new(first, attach(second_file), near), Self::new(second, attach(first_file), far)]
    }

    fn new(bell: Bell, peers_bell: Bell, (outbound, inbound): (Outbound, Inbound)) -> Self {
        let mut channels = SlotMap::with_key();
        let id = channels.insert(Channel::default());
        let link = Link {
            outbound,
            inbound,
            bell: peers_bell,
            number: 0,
            process: Process { is_readable: false },
            read: None,
            requests: 0,
            contests: Contests,
            lost: false,
            has_asked: false,
            listed: false,
            watching: false,
            last_frame: 0,
            hurried: None,
        };
        Self {
            alarm: Wakes::default(),
            bell,
            channels,
            numbered: vec![id],
            links: [(id, Box::new(link))].into_iter().collect(),
            listed: Vec::new(),
            turn: 0,
            batch: 0,
            polls: 0,
            next_attention: 0,
            next_chores: 0,
            busy_poll: 0,
            frames: 0,
            frames_at_chores: 0,
            hurried: Vec::new(),
            exposed: Vec::new(),
            reads: Reads::default(),
            landing: vec![0; LOCAL_FRAME_SIZE],
            landing_lent: false,
            events: VecDeque::new(),
            counters: Counters::default(),
        }
    }

    fn lose(&mut self, _: LinkId, loss: Loss) {
        panic!("{loss:?}");
    }

    /// The steps of the library's `send_at_once`.
    fn send(&mut self, byte: u8) {
        let id = self.numbered[0];
        let link = &mut self.links[id];
        assert!(link.outbound.send(1, &link.inbound, |frame| frame[0] = byte).is_ok());
        if link.must_ring() {
            self.ring_bell(id);
        }
    }

    /// Polls once, and returns the byte of each frame.
    fn poll(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if self.start_pass() {
            while let Some(frame) = self.take_frame() {
                assert_eq!((frame.link, frame.len), (self.numbered[0], 1));
                assert_eq!(frame.buffer.0, self.landing.as_mut_ptr());
                bytes.push(self.landing[0]);
                self.landing_lent = false;
            }
        }
        bytes
    }
}
