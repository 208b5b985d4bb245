//! The cost of a poll and of a message on an endpoint with 1 and with 256 idle local peers.
//!
//! Every peer has carried traffic both ways. One thread plays both ends of a message, so no time
//! goes to a scheduler. The two endpoints take turns, and each figure is a median.

use std::error::Error;
use std::time::Instant;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use verbline::{Endpoint, Peer, Result, Transport};

const IDLE: [usize; 2] = [1, 256];
const ROUNDS: usize = 1001;
/// So few that most samples see no interruption.
const REPEATS: u32 = 1000;

/// An endpoint, the peer that it talks to, and the peers that have gone quiet.
struct Host {
    root: Endpoint,
    partner: Link,
    _idle: Vec<Link>,
}

struct Link {
    endpoint: Endpoint,
    to_root: Peer,
    from_root: Peer,
}

fn open() -> Result<Endpoint> {
    Endpoint::builder().transport(Transport::Shm).open()
}

impl Link {
    fn new(root: &Endpoint) -> Result<Self> {
        let endpoint = open()?;
        let (to_root, from_root) =
            (endpoint.add_peer(&root.address())?, root.add_peer(&endpoint.address())?);
        let link = Self { endpoint, to_root, from_root };
        (0..100).try_for_each(|_| link.round_trip(root))?;
        Ok(link)
    }

    fn round_trip(&self, root: &Endpoint) -> Result<()> {
        let mut word = [0; 8];
        self.endpoint.send(self.to_root, 0, &word)?;
        root.recv(0, &mut word)?;
        root.send(self.from_root, 0, &word)?;
        self.endpoint.recv(0, &mut word).map(drop)
    }
}

impl Host {
    fn new(idle: usize) -> Result<Self> {
        let root = open()?;
        let _idle = (0..idle).map(|_| Link::new(&root)).collect::<Result<_>>()?;
        Ok(Self { partner: Link::new(&root)?, root, _idle })
    }

    /// Nanoseconds for a poll that finds nothing, and for a message of 8 bytes.
    fn measure(&self) -> Result<[f64; 2]> {
        let each = |start: Instant| start.elapsed().as_nanos() as f64 / f64::from(REPEATS);
        let start = Instant::now();
        (0..REPEATS).for_each(|_| _ = self.root.progress());
        let (poll, start) = (each(start), Instant::now());
        (0..REPEATS / 2).try_for_each(|_| self.partner.round_trip(&self.root))?;
        Ok([poll, each(start)])
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // All the peers' descriptors are in this one process.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let hosts = [Host::new(IDLE[0])?, Host::new(IDLE[1])?];
    let mut samples: [[Vec<f64>; 2]; 2] = Default::default();
    for _ in 0..ROUNDS {
        for (index, host) in hosts.iter().enumerate() {
            for (samples, cost) in samples.iter_mut().zip(host.measure()?) {
                samples[index].push(cost);
            }
        }
    }
    println!("{:<14} {:>8} {:>8} {:>8}", "idle peers", IDLE[0], IDLE[1], "ratio");
    for (name, samples) in ["poll (ns)", "message (ns)"].into_iter().zip(samples) {
        let [few, many] = samples
            .map(|mut samples| *samples.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
        println!("{name:<14} {few:>8.1} {many:>8.1} {:>8.2}", many / few);
    }
    Ok(())
}
