//! Endpoints on the simulated fabric, all driven by the calling thread.
//!
//! The simulation plays each endpoint's service thread. A blocking call that has nothing to do
//! advances it, so tests read like ordinary programs and take no real time to wait.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use slotmap::SecondaryMap;
use verbline::testing::internals::{Scheduler, Service, Span, Time, open_simulated};
use verbline::{Builder, Endpoint, Result};

use crate::sim::{
    Call, Host, LinkModel, Port, ProcessId, Profile, Resources, SharedFabric, SimAdapter, Stepped,
};

/// A wait with no timeout is hopeless once the fabric has carried nothing but probes for this long.
const HOPELESS: Duration = Duration::from_secs(300);

/// A fabric, its hosts and their endpoints' services. If it is dropped by a panic, it prints the
/// seed that replays the run.
pub struct Simulation {
    seed: u64,
    shared: Arc<Shared>,
}

struct Shared {
    fabric: SharedFabric,
    services: Mutex<SecondaryMap<ProcessId, Service>>,
    /// How long blocking calls have waited since anything happened on the fabric.
    silence: Mutex<Duration>,
    interlude: Mutex<Option<(Time, Interlude)>>,
}

type Interlude = Box<dyn FnOnce() + Send>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Simulation {
    /// An empty fabric whose every choice follows from `seed`.
    pub fn new(seed: u64) -> Self {
        let fabric = SharedFabric::new(seed);
        let shared = Shared {
            fabric,
            services: Mutex::default(),
            silence: Mutex::default(),
            interlude: Mutex::default(),
        };
        Self { seed, shared: Arc::new(shared) }
    }

    /// The seeds to run: the one in `SIM_SEED`, else `SIM_SEEDS` of them, else `count`. They start
    /// at `SIM_FIRST_SEED`, or at 1.
    pub fn seeds(count: u64) -> impl Iterator<Item = u64> {
        let number = |name| {
            let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
            Some(text.parse().unwrap_or_else(|_| panic!("{name} is not a whole number: {text}")))
        };
        let (first, count) = match number("SIM_SEED") {
            Some(seed) => (seed, 1),
            None => (number("SIM_FIRST_SEED").unwrap_or(1), number("SIM_SEEDS").unwrap_or(count)),
        };
        (first..=u64::MAX).take(count as usize)
    }

    /// Adds a host with one adapter, on network 0.
    pub fn host(&self, profile: Profile) -> Host {
        self.host_on(profile, &[0])
    }

    /// Adds a host with an adapter for each of `networks`. They are named `sim0`, `sim1` and so on.
    pub fn host_on(&self, profile: Profile, networks: &[u8]) -> Host {
        self.host_with(profile, &Vec::from_iter(networks.iter().copied().map(Port::on)))
    }

    /// Adds a host with an adapter for each of `ports`.
    pub fn host_with(&self, profile: Profile, ports: &[Port]) -> Host {
        self.shared.fabric.lock().add_host(profile, ports)
    }

    /// Binds the endpoints that open on `host` from now on to a NUMA node.
    pub fn run_on_node(&self, host: Host, node: usize) {
        self.shared.fabric.lock().machine(host).node = Some(node);
    }

    /// Times all work from now on by the ports' rates and this model, and no longer at random.
    pub fn model_links(&self, model: LinkModel) {
        self.shared.fabric.lock().model = Some(model);
    }

    /// How often the endpoints on `host` have made this call.
    pub fn calls(&self, host: Host, call: Call) -> u64 {
        self.shared.fabric.lock().machine(host).faults.calls[call as usize]
    }

    /// What ConnectX would pin for the queue pairs and completion queues on `host`.
    pub fn queue_memory(&self, host: Host) -> usize {
        self.shared.fabric.lock().queue_memory(host)
    }

    /// Pulls an adapter's cable. Only connections that start later notice.
    pub fn unplug(&self, host: Host, adapter: usize) {
        self.shared.fabric.lock().machine(host).ports[adapter].is_active = false;
    }

    /// Drops everything on an adapter's cable, or stops doing so. Its port stays active.
    pub fn cut(&self, host: Host, adapter: usize, is_cut: bool) {
        self.shared.fabric.lock().machine(host).cables[adapter].is_cut = is_cut;
    }

    /// Has a modelled adapter send at `rate` Gb/s, whatever its port claims.
    pub fn shape(&self, host: Host, adapter: usize, rate: u32) {
        self.shared.fabric.lock().machine(host).cables[adapter].rate = Some(rate);
    }

    /// [`Simulation::limit_packets`] for one adapter.
    pub fn limit_packets_on(&self, host: Host, adapter: usize, bytes: usize) {
        self.shared.fabric.lock().machine(host).cables[adapter].largest_packet = Some(bytes);
    }

    /// The host that an endpoint of this simulation runs on.
    pub fn host_of(&self, endpoint: &Endpoint) -> Host {
        self.host_at(endpoint.address().sockets()[0])
    }

    /// The host that has this address.
    pub fn host_at(&self, socket: SocketAddr) -> Host {
        Host::at(socket.ip()).expect("a simulated address").0
    }

    /// Opens an endpoint on a host of its own.
    pub fn open(&self, profile: Profile, builder: Builder) -> Result<Endpoint> {
        self.open_on(self.host(profile), builder)
    }

    /// Opens an endpoint on `host`, which starts again if it was killed.
    pub fn open_on(&self, host: Host, builder: Builder) -> Result<Endpoint> {
        let fabric = &self.shared.fabric;
        fabric.lock().machine(host).down = false;
        let mut process = ProcessId::default();
        let (endpoint, service) = open_simulated(builder, |device| {
            let adapter = SimAdapter::new(fabric, host, device)?;
            process = adapter.process();
            let (seed, shared) = (fabric.lock().random.u64(..), self.shared.clone());
            Ok((Box::new(adapter), seed, Arc::new(Turns { shared, process })))
        })?;
        lock(&self.shared.services).insert(process, service);
        fabric.lock().wake(process);
        Ok(endpoint)
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.shared.fabric.lock().now.0)
    }

    /// Jumps to the next thing that happens, on the fabric or in a service, and does it. Returns
    /// false if nothing ever will.
    pub fn step(&self) -> bool {
        self.shared.step(None) != Stepped::Nothing
    }

    /// Does all that happens in the next `span` of virtual time.
    pub fn run_for(&self, span: Duration) {
        let until = self.shared.fabric.lock().now + span;
        while self.shared.step(Some(until)) != Stepped::Nothing {}
    }

    /// Runs `action` inside the next blocking call that has to wait, as another thread might.
    pub fn during_next_wait(&self, action: impl FnOnce() + Send + 'static) {
        self.after_waiting(Duration::ZERO, action);
    }

    /// Does the same, but no sooner than `span` from now.
    pub fn after_waiting(&self, span: Duration, action: impl FnOnce() + Send + 'static) {
        let due = self.shared.fabric.lock().now + span;
        *lock(&self.shared.interlude) = Some((due, Box::new(action)));
    }

    /// Cuts the power of the endpoint's host, so that its peers are told nothing.
    pub fn kill(&self, endpoint: Endpoint) {
        let host = self.host_of(&endpoint);
        self.shared.fabric.lock().machine(host).down = true;
        verbline::testing::crash(endpoint);
    }

    /// Drops everything between two hosts, until [`Simulation::heal`].
    pub fn partition(&self, a: Host, b: Host) {
        self.shared.fabric.lock().set_partition(a, b, true);
    }

    /// Fails the connected queue pairs on `host`, and tells their peers nothing.
    pub fn break_queue_pairs(&self, host: Host) {
        self.shared.fabric.lock().break_queue_pairs(host);
    }

    /// Drops all work of more than `bytes` from now on, as a path with a smaller MTU does.
    pub fn limit_packets(&self, bytes: usize) {
        self.shared.fabric.lock().largest_packet = Some(bytes);
    }

    /// Makes every adapter retry for ever, so that only the endpoint can give up on a peer.
    pub fn never_give_up(&self) {
        self.shared.fabric.lock().never_gives_up = true;
    }

    /// Ends a partition.
    pub fn heal(&self, a: Host, b: Host) {
        self.shared.fabric.lock().set_partition(a, b, false);
    }

    /// Delays the requests, replies and disconnects that leave `host` from now on.
    pub fn delay_connections(&self, host: Host, delay: Duration) {
        self.shared.fabric.lock().machine(host).connection_delay = delay;
    }

    /// Refuses requests to a listener on `host` while `backlog` others wait for it.
    pub fn limit_backlog(&self, host: Host, backlog: usize) {
        self.shared.fabric.lock().machine(host).backlog = backlog;
    }

    /// Limits the memory that each endpoint on `host` can pin.
    pub fn limit_locked_memory(&self, host: Host, bytes: usize) {
        self.shared.fabric.lock().machine(host).locked_memory_limit = Some(bytes);
    }

    /// Refuses to register `memory` for writing or for windows.
    pub fn mark_read_only(&self, memory: &'static [u8]) {
        self.shared.fabric.lock().read_only.push(Span::new(memory.as_ptr(), memory.len()));
    }

    /// Fails one device call on `host`, after `successes` more have succeeded.
    pub fn fail_call(&self, host: Host, successes: u64) {
        self.shared.fabric.lock().machine(host).calls_until_failure = Some(successes);
    }

    /// Withdraws [`Simulation::fail_call`], and says whether the failure was still to come.
    pub fn withdraw_failure(&self, host: Host) -> bool {
        self.shared.fabric.lock().machine(host).calls_until_failure.take().is_some()
    }

    /// Has a fault strike `call` on `host`, after `successes` more such calls.
    pub fn fail_at(&self, host: Host, call: Call, successes: u64) {
        self.shared.fabric.lock().machine(host).faults.planned.push((call, successes));
    }

    /// The calls on `host` that a fault has struck since this was last asked.
    pub fn struck(&self, host: Host) -> Vec<Call> {
        std::mem::take(&mut self.shared.fabric.lock().machine(host).faults.struck)
    }

    /// Whether `host` is off the network.
    pub fn is_down(&self, host: Host) -> bool {
        self.shared.fabric.lock().machine(host).down
    }

    /// Puts `host` back on the network, lifts its limits and delays, and withdraws its faults.
    pub fn repair(&self, host: Host) {
        let mut fabric = self.shared.fabric.lock();
        let machine = fabric.machine(host);
        (machine.down, machine.backlog, machine.locked_memory_limit) = (false, usize::MAX, None);
        (machine.calls_until_failure, machine.connection_delay) = (None, Duration::ZERO);
        machine.faults.planned.clear();
    }

    /// Has adapters refuse a key that opens nothing, as hardware does. Otherwise that is a panic.
    pub fn expect_trespass(&self) {
        self.shared.fabric.lock().expects_trespass = true;
    }

    /// How many of the links on `host` are connected to themselves.
    pub fn loopbacks(&self, host: Host) -> usize {
        self.shared.fabric.lock().loopbacks(host)
    }

    /// What the endpoints on `host` hold.
    pub fn resources(&self, host: Host) -> Resources {
        self.shared.fabric.lock().resources(host)
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if thread::panicking() {
            let (seed, now) = (self.seed, self.now());
            eprintln!("the simulation failed at {now:?}: replay this test with SIM_SEED={seed}");
        }
    }
}

impl Shared {
    fn step(&self, until: Option<Time>) -> Stepped {
        let stepped = self.fabric.lock().step(until);
        match stepped {
            Stepped::Service(process) => self.serve(process),
            Stepped::Fabric if !self.fabric.lock().only_probing => {
                *lock(&self.silence) = Duration::ZERO
            }
            Stepped::Fabric | Stepped::Nothing => {}
        }
        stepped
    }

    fn serve(&self, process: ProcessId) {
        let service = lock(&self.services).get(process).cloned();
        if let Some(due) = service.and_then(|service| service.turn()) {
            self.fabric.lock().wake_at(process, due);
        }
    }
}

/// One endpoint's handle on the simulation.
struct Turns {
    shared: Arc<Shared>,
    process: ProcessId,
}

impl Turns {
    /// The fabric stands still during a panic, so only a deadline can end the endpoint's close.
    fn hurry_to_deadline(&self) {
        const LEAP: Duration = Duration::from_secs(3600);
        let mut fabric = self.shared.fabric.lock();
        fabric.now = fabric.now + LEAP;
        assert!(fabric.now.since(Time(0)) < 100_000 * LEAP, "an endpoint never finishes closing");
        drop(fabric);
        self.shared.serve(self.process);
    }
}

impl Scheduler for Turns {
    fn kick(&self) {
        self.shared.fabric.lock().wake(self.process);
    }

    fn idle(&self, until: Option<Time>) {
        if thread::panicking() {
            return self.hurry_to_deadline();
        }
        let before = self.shared.fabric.lock().now;
        let interlude = lock(&self.shared.interlude).take_if(|(due, _)| *due <= before);
        if let Some((_, action)) = interlude {
            return action();
        }
        let until = until.filter(|&until| until != Time::NEVER);
        let stepped = self.shared.step(until);
        if until.is_none() && stepped != Stepped::Fabric {
            let waited = self.shared.fabric.lock().now.since(before);
            let mut silence = lock(&self.shared.silence);
            *silence += waited;
            assert!(stepped != Stepped::Nothing && *silence < HOPELESS, "a wait can never end");
        }
    }
}
