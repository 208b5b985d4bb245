//! A verified stream of large operations between two simulated hosts of several rails.

use std::time::Duration;

use verbline::raw::IoVec;
use verbline::{AccessError, Builder, Endpoint, Peer, Permission, Region, Registration};
use verbline_kit::{Host, Port, Profile, Simulation};

use crate::pattern::{assert_same, pattern};

const PAGE: usize = 32 << 10;
/// Each operation takes its bytes from one of so many places, 8 bytes apart.
const SHIFTS: usize = 251;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Send,
    Put,
    Get,
    /// A put to a list of pages, which are in reverse order.
    Pages,
}

pub struct Hosts<'a> {
    pub sim: &'a Simulation,
    pub hosts: [Host; 2],
    pub ends: [Endpoint; 2],
    /// Each end's handle for the other.
    pub peers: [Peer; 2],
}

impl<'a> Hosts<'a> {
    /// Each knows only the other's first address, as after a lookup. The `connector` has connected.
    pub fn new(
        sim: &'a Simulation,
        profile: Profile,
        ports: &[Port],
        builder: Builder,
        connector: usize,
    ) -> Self {
        let hosts = [(); 2].map(|()| sim.host_with(profile, ports));
        let ends = hosts.map(|host| sim.open_on(host, builder.clone()).unwrap());
        let peers = [0, 1].map(|side| {
            let bytes = ends[1 - side].address().to_bytes_within(0);
            ends[side].add_peer(&verbline::Address::from_bytes(&bytes).unwrap()).unwrap()
        });
        ends[connector].send(peers[connector], 0, &[]).unwrap();
        ends[1 - connector].recv(0, &mut []).unwrap();
        Self { sim, hosts, ends, peers }
    }

    /// What the first end has moved through an adapter.
    pub fn moved(&self, adapter: usize) -> u64 {
        let rails = self.ends[0].rails(self.peers[0]);
        rails.iter().find(|it| it.device == format!("sim{adapter}")).map_or(0, |it| it.bytes)
    }
}

/// The first end starts each operation, and keeps `depth` of them under way.
pub struct Stream<'a> {
    hosts: &'a Hosts<'a>,
    kind: Kind,
    size: usize,
    depth: usize,
    /// These come before the memory, so that they are dropped first.
    region: Option<Region>,
    _registrations: [Registration; 2],
    source: Vec<u8>,
    slots: Vec<u8>,
    posted: usize,
    /// At the first end, and at the receiver of messages.
    ended: [Vec<bool>; 2],
    pub done: usize,
    pub doubts: usize,
}

fn piece(memory: &mut [u8], start: usize, len: usize) -> [IoVec; 1] {
    assert!(start + len <= memory.len());
    [IoVec { base: memory.as_mut_ptr().wrapping_add(start), len }]
}

impl<'a> Stream<'a> {
    pub fn new(hosts: &'a Hosts<'a>, kind: Kind, size: usize, depth: usize) -> Self {
        let mut memory = [pattern(1, size + 8 * SHIFTS), vec![0; size * depth]];
        let mut all = memory.each_mut().map(|it| IoVec { base: it.as_mut_ptr(), len: it.len() });
        all.rotate_left(usize::from(kind == Kind::Get));
        // SAFETY: the stream keeps the memory for longer than these.
        let (region, _registrations) = unsafe {
            let expose = || hosts.ends[1].expose_raw(all[1], Permission::ReadWrite).unwrap();
            let register =
                |side: usize| hosts.ends[side].register_raw(all[side].base, all[side].len);
            ((kind != Kind::Send).then(expose), [0, 1].map(|side| register(side).unwrap()))
        };
        let ([source, slots], ended) = (memory, Default::default());
        let [posted, done, doubts] = [0; 3];
        Self {
            hosts,
            kind,
            size,
            depth,
            region,
            _registrations,
            source,
            slots,
            posted,
            ended,
            done,
            doubts,
        }
    }

    fn post(&mut self) {
        let (Hosts { ends: [a, b], peers: [peer, _], .. }, size) = (self.hosts, self.size);
        let (id, shift, slot) =
            (self.posted as u64, self.posted % SHIFTS * 8, self.posted % self.depth * size);
        let (from, into) =
            (piece(&mut self.source, shift, size), piece(&mut self.slots, slot, size));
        let key = self.region.as_ref().map(Region::key);
        let at = |offset| key.as_ref().unwrap().at(offset);
        let pages: Vec<_> = (0..size / PAGE).rev().collect();
        // SAFETY: the source never changes, and a slot is looked at only once its operation has ended.
        unsafe {
            match self.kind {
                Kind::Send => {
                    b.post_recv(1, &into, id);
                    a.post_send(*peer, 1, &from, id);
                }
                Kind::Put => a.post_put(*peer, at(slot).delivered(), &from, id),
                Kind::Pages => {
                    a.post_put(*peer, at(slot).pages(PAGE, &pages).delivered(), &from, id)
                }
                Kind::Get => a.post_get(*peer, at(shift), &into, id),
            }
        }
        self.ended[0].push(false);
        self.ended[1].push(self.kind != Kind::Send);
        self.posted += 1;
    }

    fn check(&self, id: usize) {
        let found = &self.slots[id % self.depth * self.size..][..self.size];
        let sent = &self.source[id % SHIFTS * 8..][..self.size];
        match self.kind {
            Kind::Pages => assert!(found.rchunks(PAGE).eq(sent.chunks(PAGE)), "put {id} is wrong"),
            _ => assert_same(found, sent),
        }
    }

    /// Takes what has ended. The target of a put or a get makes no call.
    fn poll(&mut self) {
        let mut completions = Vec::new();
        for side in 0..1 + usize::from(self.kind == Kind::Send) {
            self.hosts.ends[side].poll(&mut completions, self.depth);
            for completion in completions.drain(..) {
                let id = completion.user as usize;
                self.ended[side][id] = true;
                match (completion.result, self.kind) {
                    (Ok(_), Kind::Send) if side == 0 => {}
                    (Ok(_), _) => self.check(id),
                    (Err(error), Kind::Put | Kind::Pages)
                        if error == AccessError::InDoubt.into() =>
                    {
                        self.doubts += 1
                    }
                    (Err(error), _) => panic!("operation {id} failed: {error}"),
                }
            }
        }
        while self.done < self.posted && self.ended.iter().all(|side| side[self.done]) {
            self.done += 1;
        }
    }

    /// Polls once in each `step` until `is_over`, and returns how long that took.
    #[track_caller]
    pub fn run(&mut self, step: Duration, is_over: impl Fn(&Self) -> bool) -> Duration {
        let start = self.hosts.sim.now();
        while !is_over(self) {
            while self.posted < self.done + self.depth {
                self.post();
            }
            self.hosts.sim.run_for(step);
            self.poll();
            let took = self.hosts.sim.now() - start;
            assert!(took.as_secs() < 20, "it takes too long: {}", self.hosts.ends[0].report());
        }
        self.hosts.sim.now() - start
    }

    /// The Gb/s that it reaches once it is warm, from a start with nothing under way to such an end.
    pub fn rate(&mut self, step: Duration) -> f64 {
        let (sim, count) = (self.hosts.sim, 4 * self.depth.max(3));
        let warm = sim.now() + Duration::from_millis(1);
        self.run(step, |it| it.done >= count && sim.now() >= warm);
        self.drain(step);
        let (first, start) = (self.done, sim.now());
        self.run(step, |it| it.posted >= first + count);
        self.drain(step);
        8.0 * ((self.done - first) * self.size) as f64 / (sim.now() - start).as_nanos() as f64
    }

    fn drain(&mut self, step: Duration) {
        while self.done < self.posted && !std::thread::panicking() {
            self.hosts.sim.run_for(step);
            self.poll();
        }
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        self.drain(Duration::from_micros(20));
        // After a failure, operations may still have the memory.
        if self.done < self.posted {
            std::mem::forget([&mut self.source, &mut self.slots].map(std::mem::take));
        }
    }
}
