//! A stream of messages over one connection of a modelled link, and what each of them costs.

use std::collections::VecDeque;
use std::time::Duration;

use verbline::raw::IoVec;
use verbline::{Builder, Endpoint, Registration};
use verbline_kit::{Call, LinkModel, Port, Profile, Simulation};

/// Each end polls this often, and takes no other time.
const POLL: Duration = Duration::from_nanos(200);
pub const REGISTRATION: Duration = Duration::from_micros(40);
/// The calls that enter the kernel on an adapter. Each hit in the cache adds an `ioctl`.
const SYSTEM_CALLS: [Call; 4] =
    [Call::Register, Call::Deregister, Call::CreateWindow, Call::DestroyWindow];

/// A rate in Gb/s, and a round trip in µs.
#[derive(Clone, Copy, Debug)]
pub struct Link(pub u32, pub u64);

pub const LINKS: [Link; 2] = [Link(400, 5), Link(25, 50)];
pub const SIZES: [usize; 12] = [
    4096,
    4097,
    6000,
    8192,
    12_000,
    16_384,
    32_768,
    32_769,
    65_536,
    262_144,
    1 << 20,
    (2 << 20) + 1,
];

/// The arrays are the sender's and the receiver's, for each message once the stream is warm.
#[derive(Debug)]
pub struct Figures {
    /// The messages' bytes, as a part of the link's raw rate.
    pub fill: f64,
    pub system_calls: [f64; 2],
    pub work_requests: [f64; 2],
}

pub struct Pair<'a> {
    sim: &'a Simulation,
    link: Link,
    pub ends: [Endpoint; 2],
}

impl<'a> Pair<'a> {
    pub fn new(sim: &'a Simulation, profile: Profile, link: Link, builder: Builder) -> Self {
        sim.model_links(LinkModel {
            round_trip: Duration::from_micros(link.1),
            registration: REGISTRATION,
        });
        let port = Port { rate: link.0, ..Port::on(0) };
        let open = |builder| sim.open_on(sim.host_with(profile, &[port]), builder).unwrap();
        Self { sim, link, ends: [builder.clone(), builder].map(open) }
    }

    fn counts(&self) -> [[u64; 2]; 2] {
        self.ends.each_ref().map(|end| {
            let (host, counters) = (self.sim.host_of(end), end.counters());
            let calls = SYSTEM_CALLS.map(|call| self.sim.calls(host, call));
            [calls.iter().sum::<u64>() + counters.cache_hits, counters.work_requests]
        })
    }

    /// Keeps 2 MiB of messages posted at each end, and at least 24.
    pub fn stream(&self, size: usize, is_registered: bool) -> Figures {
        let ([a, b], depth) = (&self.ends, ((2 << 20) / size).max(24));
        let peer = a.add_peer(&b.address()).unwrap();
        let mut memory = [vec![1u8; size], vec![0u8; size]];
        let [from, into] = memory.each_mut().map(|it| [IoVec { base: it.as_mut_ptr(), len: size }]);
        let register = |(end, [it]): (&Endpoint, [IoVec; 1])| {
            // SAFETY: the memory outlives the registrations.
            unsafe { end.register_raw(it.base, size) }.unwrap()
        };
        let _registrations: Vec<Registration> =
            [(a, from), (b, into)].into_iter().filter(|_| is_registered).map(register).collect();

        // The part in the middle is measured. The first warms the stream, and the last drains it.
        let (mut marks, total) = (VecDeque::from([2 * depth, 6 * depth]), 7 * depth);
        let (mut posted, mut done, mut completions, mut samples) =
            ([0; 2], [0; 2], Vec::new(), Vec::new());
        while done != [total; 2] {
            for side in [1, 0] {
                while posted[side] < total.min(done[side] + depth) {
                    // SAFETY: the memory outlives every completion, and nobody looks at its bytes.
                    unsafe {
                        if side == 0 {
                            a.post_send(peer, 1, &from, 0)
                        } else {
                            b.post_recv(1, &into, 0)
                        }
                    };
                    posted[side] += 1;
                }
                done[side] += self.ends[side].poll(&mut completions, depth);
                completions.drain(..).for_each(|completion| _ = completion.result.unwrap());
            }
            if marks.front().is_some_and(|&mark| done[1] >= mark) {
                marks.pop_front();
                samples.push((done[1], self.sim.now(), self.counts()));
            }
            self.sim.run_for(POLL);
        }
        let [(first, start, before), (last, end, after)] = samples[..] else { unreachable!() };
        let messages = (last - first) as f64;
        let each = |kind: usize| {
            [0, 1].map(|side| (after[side][kind] - before[side][kind]) as f64 / messages)
        };
        let bits = (end - start).as_nanos() as f64 * f64::from(self.link.0);
        Figures {
            fill: 8.0 * messages * size as f64 / bits,
            system_calls: each(0),
            work_requests: each(1),
        }
    }
}
