//! What a rule sees: endpoints and the passing of time, on the simulator or for real.
//!
//! One thread plays every endpoint's owner. While it waits through the world, all endpoints make
//! progress. While it blocks in one endpoint, the others have only their service threads.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::thread;
use std::time::Instant;

use verbline_kit::{Host, Simulation};

use crate::prelude::*;

/// What carries a real world's traffic.
#[derive(Clone, PartialEq)]
pub enum Medium {
    /// The device with this name.
    Verbs(String),
    Shm,
    /// Shared memory without the single copy.
    ShmDouble,
}

enum Backend {
    Simulated { simulation: Simulation, profile: Profile, random: RefCell<fastrand::Rng> },
    Real { medium: Medium, test: String, start: Instant },
}

pub struct World {
    backend: Backend,
    endpoints: RefCell<Vec<Weak<Endpoint>>>,
    has_forgotten: Cell<bool>,
}

/// An endpoint that the world drives. Dropping it checks that nothing is still exposed.
pub struct Node(Option<Rc<Endpoint>>);

impl Deref for Node {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        self.0.as_ref().unwrap()
    }
}

impl Node {
    /// Adds `other`, which also forgets a failure: keep the handle where that matters.
    pub fn peer(&self, other: &Endpoint) -> Peer {
        self.add_peer(&other.address()).unwrap()
    }

    /// Takes the endpoint out of the world's hands.
    pub fn detach(mut self) -> Endpoint {
        Rc::into_inner(self.0.take().unwrap()).unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(endpoint) = self.0.as_ref().filter(|_| !thread::panicking()) {
            let counters = endpoint.counters();
            assert_eq!(
                counters.window_binds, counters.window_invalidations,
                "a window is left bound"
            );
            assert_eq!(
                counters.regions_exposed, counters.regions_revoked,
                "a region is left exposed"
            );
        }
    }
}

impl World {
    pub fn simulated(profile: Profile, seed: u64) -> Self {
        let (simulation, random) = (Simulation::new(seed), fastrand::Rng::with_seed(seed).into());
        Self {
            backend: Backend::Simulated { simulation, profile, random },
            endpoints: RefCell::default(),
            has_forgotten: false.into(),
        }
    }

    pub fn real(medium: Medium, test: String) -> Self {
        let backend = Backend::Real { medium, test, start: Instant::now() };
        Self { backend, endpoints: RefCell::default(), has_forgotten: false.into() }
    }

    pub fn simulation(&self) -> Option<&Simulation> {
        match &self.backend {
            Backend::Simulated { simulation, .. } => Some(simulation),
            Backend::Real { .. } => None,
        }
    }

    /// The simulation, in a rule that runs on nothing else.
    pub fn sim(&self) -> &Simulation {
        self.simulation().expect("this rule needs the simulator")
    }

    pub fn profile(&self) -> Option<Profile> {
        match self.backend {
            Backend::Simulated { profile, .. } => Some(profile),
            Backend::Real { .. } => None,
        }
    }

    /// The simulated adapter, or the one that is like the device, if that is known.
    pub fn family(&self) -> Option<Profile> {
        let softroce = crate::kernel::is_softroce(self.device()).then_some(Profile::Rxe);
        let iwarp = || crate::kernel::is_iwarp(self.device()).then_some(Profile::Iwarp);
        self.profile().or(softroce).or_else(iwarp)
    }

    pub fn device(&self) -> &str {
        match &self.backend {
            Backend::Simulated { .. } => "sim0",
            Backend::Real { medium: Medium::Verbs(device), .. } => device,
            Backend::Real { .. } => "shm",
        }
    }

    pub fn is_shm(&self) -> bool {
        matches!(self.backend, Backend::Real { medium: Medium::Shm | Medium::ShmDouble, .. })
    }

    /// Whether large messages go through frames, and are never read in place.
    pub fn copies_twice(&self) -> bool {
        matches!(self.backend, Backend::Real { medium: Medium::ShmDouble, .. })
    }

    /// Leaks `value` on purpose.
    pub fn forget<T>(&self, value: T) {
        self.has_forgotten.set(true);
        std::mem::forget(value);
    }

    pub fn has_forgotten(&self) -> bool {
        self.has_forgotten.get()
    }

    /// Picks a count or a size, since SoftRoCE under emulation is a hundred times slower.
    pub fn amount<T>(&self, full: T, on_a_device: T) -> T {
        if self.is_shm() { full } else { self.scale(full, on_a_device) }
    }

    /// Picks a span of time, since only the simulator's clock is exact.
    pub fn scale<T>(&self, simulated: T, real: T) -> T {
        if self.simulation().is_some() { simulated } else { real }
    }

    pub fn new_host(&self) -> Host {
        self.sim().host(self.profile().unwrap())
    }

    pub fn adopt(&self, endpoint: Endpoint) -> Node {
        let endpoint = Rc::new(endpoint);
        let mut endpoints = self.endpoints.borrow_mut();
        endpoints.retain(|endpoint| endpoint.strong_count() > 0);
        endpoints.push(Rc::downgrade(&endpoint));
        Node(Some(endpoint))
    }

    pub fn try_open(&self, builder: Builder) -> Result<Node> {
        let endpoint = match &self.backend {
            Backend::Simulated { simulation, profile, .. } => simulation.open(*profile, builder),
            Backend::Real { medium, .. } => match medium {
                Medium::Verbs(device) => builder.transport(Transport::Verbs).device(device),
                Medium::Shm => builder.transport(Transport::Shm),
                Medium::ShmDouble => builder.transport(Transport::Shm).single_copy(false),
            }
            .open(),
        };
        endpoint.map(|endpoint| self.adopt(endpoint))
    }

    /// Opens an endpoint on the host that has `socket`.
    pub fn try_open_beside(&self, socket: SocketAddr, builder: Builder) -> Result<Node> {
        match self.simulation() {
            Some(sim) => {
                sim.open_on(sim.host_at(socket), builder).map(|endpoint| self.adopt(endpoint))
            }
            None => self.try_open(builder),
        }
    }

    pub fn open(&self, builder: Builder) -> Node {
        self.try_open(builder).unwrap()
    }

    /// Opens a new process with the name and the port of one that has gone.
    pub fn reopen(&self, address: &Address, builder: Builder) -> Node {
        let socket = address.sockets()[0];
        self.try_open_beside(socket, builder.name(address.name()).port(socket.port())).unwrap()
    }

    /// An address at which nobody listens any more.
    pub fn vacant_address(&self) -> Address {
        self.open(Endpoint::builder()).address()
    }

    /// An endpoint with two adapters, then one on network 0 and one on network 1. On a device the
    /// rule needs a process of its own: this runs it there and returns `None`.
    pub fn on_two_networks(&self) -> Option<[Node; 3]> {
        if let (Some(sim), Some(profile)) = (self.simulation(), self.profile()) {
            return Some([&[1, 0][..], &[0], &[1]].map(|networks| {
                self.adopt(
                    sim.open_on(sim.host_on(profile, networks), Endpoint::builder()).unwrap(),
                )
            }));
        }
        if self.is_child() {
            return Some(["[::]:0", "192.0.2.1:0", "198.51.100.1:0"].map(|socket| {
                self.adopt(
                    Endpoint::builder()
                        .transport(Transport::Verbs)
                        .listen(socket.parse().unwrap())
                        .open()
                        .unwrap(),
                )
            }));
        }
        let _second_device = crate::guest::second_device();
        self.run_in_child(&[]);
        None
    }

    pub fn pair(&self, builder: Builder) -> (Node, Node) {
        (self.open(builder.clone()), self.open(builder))
    }

    /// Two endpoints that have exchanged a message and gone quiet.
    pub fn connected(&self, builder: Builder) -> (Node, Node) {
        let (a, b) = self.pair(builder);
        self.transfer(&a, &b, 0);
        self.transfer(&b, &a, 0);
        self.settle(&a, &b, ms(5));
        (a, b)
    }

    /// Lets `span` pass, and on a busy machine as much more as it takes until each of two
    /// endpoints, which have no other peer, has all the frames that the other has sent.
    #[track_caller]
    pub fn settle(&self, a: &Endpoint, b: &Endpoint, span: Duration) {
        self.idle(span);
        if self.simulation().is_none() {
            self.until(|| {
                let (a, b) = (a.counters(), b.counters());
                (a.frames_sent, a.frames_received) == (b.frames_received, b.frames_sent)
            });
        }
    }

    pub fn now(&self) -> Duration {
        match &self.backend {
            Backend::Simulated { simulation, .. } => simulation.now(),
            Backend::Real { start, .. } => start.elapsed(),
        }
    }

    /// Lets time pass with no call to any endpoint, as if every owner were computing.
    pub fn pass(&self, span: Duration) {
        match self.simulation() {
            Some(simulation) => simulation.run_for(span),
            None => thread::sleep(span),
        }
    }

    /// Lets time pass while every owner polls.
    pub fn idle(&self, span: Duration) {
        let end = self.now() + span;
        while self.now() < end {
            if !self.progress_all() {
                self.pass(span / 200);
            }
        }
    }

    fn progress_all(&self) -> bool {
        let endpoints = self.endpoints.borrow();
        endpoints
            .iter()
            .filter_map(Weak::upgrade)
            .fold(false, |any, endpoint| endpoint.progress() | any)
    }

    /// Drives every endpoint until `condition` holds.
    #[track_caller]
    pub fn until(&self, condition: impl FnMut() -> bool) {
        self.drive(|| self.progress_all(), condition);
    }

    /// Drives `endpoint` alone until `condition` holds.
    #[track_caller]
    pub fn only(&self, endpoint: &Endpoint, condition: impl FnMut() -> bool) {
        self.drive(|| endpoint.progress(), condition);
    }

    #[track_caller]
    fn drive(&self, progress: impl Fn() -> bool, mut condition: impl FnMut() -> bool) {
        let patience = Duration::from_secs(if crate::case::is_long_run() { 1800 } else { 45 });
        let deadline = self.now() + patience;
        while !condition() {
            let busy = progress();
            if condition() {
                return;
            }
            match &self.backend {
                // Owners poll at uneven intervals, so completions come in batches of every size.
                Backend::Simulated { simulation, random, .. } if busy => {
                    simulation.run_for(Duration::from_nanos(random.borrow_mut().u64(1..4000)));
                }
                Backend::Simulated { simulation, .. } => {
                    assert!(simulation.step(), "{}", self.stall())
                }
                Backend::Real { .. } if busy => {}
                Backend::Real { .. } => thread::yield_now(),
            }
            assert!(self.now() < deadline, "{}", self.stall());
        }
    }

    fn stall(&self) -> String {
        let endpoints = self.endpoints.borrow();
        let lines = endpoints.iter().filter_map(Weak::upgrade).take(4).map(|endpoint| {
            let counters = endpoint.counters().iter().filter(|&(_, value)| value > 0);
            let counters: String =
                counters.map(|(name, value)| format!(" {name}={value}")).collect();
            format!("\n{}:{counters}", endpoint.address().name())
        });
        format!("the wait did not end{}", lines.collect::<String>())
    }

    /// The running test's name.
    pub fn test(&self) -> &str {
        let Backend::Real { test, .. } = &self.backend else { panic!("this rule is not real") };
        test
    }
}
