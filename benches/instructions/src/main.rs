//! The sends and receives that `scripts/instructions` counts under callgrind.
//!
//!     instructions shm|verbs|sim IDLE_PEERS
//!
//! One thread plays both ends, and lets the device finish before each poll, so that no poll is
//! made in vain. Callgrind collects inside [`counted`] alone, and writes a file after each call of
//! [`end_row`], which prints the line that goes with that file.

mod c_api;
mod one_sided;
mod still;
mod traffic;

use std::error::Error;
use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, io, thread};

use verbline::{Address, Builder, Endpoint, Transport};

use self::still::Still;
use self::traffic::{Api, End, Part, WINDOW};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;
/// Returns once the device has done all that it was given.
type Settle<'a> = &'a dyn Fn();

const USAGE: &str = "usage: instructions shm|verbs|sim IDLE_PEERS";
/// Enough calls for the lock to favour this thread.
const WARM_UP: usize = 64;
/// Shared memory does chores once in 256 polls, and connecting leaves it anywhere in that cycle.
const SHM_ROUNDS: usize = 256;
/// Enough to go round the send queue twice.
const VERBS_ROUNDS: usize = 64;
const POLLS: usize = 8 * SHM_ROUNDS;
/// The messages that an idle peer sends and receives before it goes quiet.
const BURST: usize = 8;

/// Those of the row under way, in counted code.
static CLOCK_READS: AtomicU64 = AtomicU64::new(0);

fn count_in(work: &mut dyn FnMut()) {
    let before = still::clock_reads();
    counted(work);
    CLOCK_READS.fetch_add(still::clock_reads() - before, Relaxed);
}

#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
    // A tail call would leave this function before the work began.
    black_box(());
}

#[inline(never)]
fn end_row(name: &str, operations: usize, doorbells: u64) {
    let clock_reads = CLOCK_READS.swap(0, Relaxed);
    println!("{name}\t{operations}\t{clock_reads}\t{doorbells}");
}

/// Counts the part that `ours` plays in each row.
fn count(ours: &Endpoint, theirs: &Endpoint, rounds: usize, settle: Settle) -> Outcome {
    let row = |name: &str, part: Part, messages: usize, round: &mut dyn FnMut(Part)| {
        (0..WARM_UP).for_each(|_| round(Part::Nothing));
        let before = ours.counters().doorbells;
        (0..rounds).for_each(|_| round(part));
        // A lone message's receive is counted in a ping-pong, whose sends are another row's.
        let answers = if (part, messages) == (Part::Receive, 1) { rounds as u64 } else { 0 };
        let doorbells = (ours.counters().doorbells - before).saturating_sub(answers);
        end_row(&format!("{name} {part}"), rounds * messages, doorbells);
    };
    let (mut us, mut them) = (End::new(ours, theirs)?, End::new(theirs, ours)?);
    // Peers that have gone quiet are noticed by polls.
    (0..POLLS).for_each(|_| _ = ours.progress());
    for api in [Api::Raw, Api::Requests, Api::Blocking, Api::Inject] {
        let parts = [Part::Send, Part::Receive];
        // An injected message is received as a raw one is.
        for &part in &parts[..if api == Api::Inject { 1 } else { 2 }] {
            row(&format!("alone {api}"), part, 1, &mut |part| {
                us.transfer(&mut them, 1, api, part.only(Part::Send), settle);
                them.transfer(&mut us, 1, api, part.only(Part::Receive), settle);
            });
        }
    }
    us.widen_window(&them, settle);
    them.widen_window(&us, settle);
    for api in [Api::Raw, Api::Requests] {
        let name = format!("stream {api}");
        row(&name, Part::Send, WINDOW, &mut |part| {
            us.transfer(&mut them, WINDOW, api, part, settle)
        });
        row(&name, Part::Receive, WINDOW, &mut |part| {
            them.transfer(&mut us, WINDOW, api, part, settle)
        });
    }
    (0..POLLS).for_each(|_| _ = ours.progress());
    count_in(&mut || (0..POLLS).for_each(|_| assert!(!ours.progress())));
    end_row("empty raw poll", POLLS, 0);
    Ok(())
}

/// SoftRoCE works in kernel threads, so it has finished when this is the only task that can run.
fn await_kernel(load: &File) {
    let mut text = [0; 64];
    loop {
        thread::sleep(Duration::from_micros(100));
        let len = load.read_at(&mut text, 0).expect("/proc/loadavg is readable");
        if text[..len].windows(3).any(|part| part == b" 1/") {
            return;
        }
    }
}

fn builder(transport: &str) -> Outcome<Builder> {
    let transport = match transport {
        "shm" => Transport::Shm,
        "verbs" => Transport::Verbs,
        _ => return Err(USAGE.into()),
    };
    // A probe would take a slot in the send queue, or not, depending on how long the start took.
    Ok(Endpoint::builder().transport(transport).peer_timeout(Duration::ZERO))
}

/// Both ends go through the same motions whichever is slower, so their accounts start out alike.
fn connect(ours: &Endpoint, theirs: &Endpoint) -> Outcome {
    ours.send(ours.add_peer(&theirs.address())?, 0, &[])?;
    let source = theirs.recv(0, &mut [])?.source;
    theirs.send(source, 0, &[])?;
    ours.recv(0, &mut [])?;
    Ok(())
}

/// The idle peers, in a process that callgrind does not follow.
struct IdlePeers(Child);

impl IdlePeers {
    fn attach(hub: &Endpoint, transport: &str, count: usize) -> Outcome<Self> {
        let arguments = [transport.into(), count.to_string(), hub.address().to_string()];
        let child = Command::new(env::current_exe()?).args(arguments).stdin(Stdio::piped()).spawn();
        let peers = Self(child?);
        for _ in 0..count * BURST {
            hub.send(hub.recv(0, &mut [])?.source, 0, &[])?;
        }
        thread::sleep(Duration::from_secs(1));
        // SAFETY: it takes no pointer. Their service threads would keep `await_kernel` waiting.
        unsafe { libc::kill(peers.0.id() as i32, libc::SIGSTOP) };
        Ok(peers)
    }

    fn play(transport: &str, count: usize, hub: &Address) -> Outcome {
        let mut endpoints = Vec::new();
        for _ in 0..count {
            let endpoint = builder(transport)?.open()?;
            let peer = endpoint.add_peer(hub)?;
            (0..BURST).try_for_each(|_| endpoint.send(peer, 0, &[]))?;
            (0..BURST).try_for_each(|_| endpoint.recv(0, &mut []).map(drop))?;
            endpoints.push(endpoint);
        }
        io::read_to_string(io::stdin())?;
        Ok(())
    }
}

impl Drop for IdlePeers {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn count_on_device(transport: &str, idle: usize) -> Outcome {
    // The service threads are never let go, so the endpoints could not close.
    let open = || Ok::<_, Box<dyn Error>>(&*Box::leak(Box::new(builder(transport)?.open()?)));
    let (ours, theirs) = (open()?, open()?);
    let _idle = (idle > 0).then(|| IdlePeers::attach(ours, transport, idle)).transpose()?;
    connect(ours, theirs)?;
    let c_ends = (transport == "shm").then(c_api::connect).transpose()?;
    let (still, load) =
        (Still::new(if c_ends.is_some() { 4 } else { 2 }), File::open("/proc/loadavg")?);
    let rounds = if transport == "shm" { SHM_ROUNDS } else { VERBS_ROUNDS };
    let settle = || {
        still.pass();
        if transport == "verbs" {
            await_kernel(&load);
        }
    };
    count(ours, theirs, rounds, &settle)?;
    // The copy of a longer page would hide the rest.
    one_sided::count_pages(ours, theirs, if transport == "shm" { 64 } else { 16 << 10 }, &settle)?;
    let Some([mut us, mut them]) = c_ends else { return Ok(()) };
    one_sided::count_words(ours, theirs)?;
    for part in [Part::Send, Part::Receive] {
        for round in 0..WARM_UP + rounds {
            let part = if round < WARM_UP { Part::Nothing } else { part };
            us.transfer(&mut them, part.only(Part::Send), 0, &|| still.pass());
            them.transfer(&mut us, part.only(Part::Receive), 0, &|| still.pass());
        }
        end_row(&format!("alone c {part}"), rounds, 0);
    }
    Ok(())
}

#[cfg(feature = "sim")]
fn count_in_simulator() -> Outcome {
    use verbline::testing::pause_service;
    use verbline_kit::{Profile, Simulation};
    let simulation = Simulation::new(1);
    let open = || simulation.open(Profile::Rxe, Endpoint::builder());
    let (ours, theirs) = (open()?, open()?);
    connect(&ours, &theirs)?;
    let _paused = [pause_service(&ours), pause_service(&theirs)];
    count(&ours, &theirs, VERBS_ROUNDS, &|| simulation.run_for(Duration::from_millis(5)))
}

fn main() -> Outcome {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        #[cfg(feature = "sim")]
        ["sim", "0"] => count_in_simulator(),
        [transport, idle] => count_on_device(transport, idle.parse()?),
        [transport, count, hub] => IdlePeers::play(transport, count.parse()?, &hub.parse()?),
        _ => Err(USAGE.into()),
    }
}
