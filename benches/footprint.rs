//! Pinned memory for each connection that carried a burst and went quiet, as the kernel counts it.
//!
//! The peers live in a second process. The figure is this process's pinned pages, plus the queues
//! that a software device maps in from the kernel, less what an endpoint holds before it connects.

use std::error::Error;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use verbline::{Address, Endpoint, Filter, Peer, Transport};

/// The connections after each step.
const STEPS: [usize; 3] = [16, 64, 256];
const BURST: usize = 64;
const SIZE: usize = 4096;
const GO_ON: u64 = 1;

fn main() -> Result<(), Box<dyn Error>> {
    match env::args().nth(1).and_then(|argument| argument.parse().ok()) {
        Some(hub) => be_peers(&hub),
        None => be_hub(),
    }
}

/// Shared memory would otherwise carry these connections, and it pins nothing.
fn open() -> verbline::Result<Endpoint> {
    Endpoint::builder().transport(Transport::Verbs).open()
}

fn send_burst(endpoint: &Endpoint, peer: Peer) -> verbline::Result<()> {
    (0..BURST).try_for_each(|_| endpoint.send(peer, 0, &[7; SIZE]))
}

fn receive_burst(endpoint: &Endpoint) -> verbline::Result<Peer> {
    let peer = endpoint.recv(0, &mut [0; SIZE])?.source;
    (1..BURST)
        .try_for_each(|_| endpoint.recv(Filter::new(0).source(peer), &mut [0; SIZE]).map(drop))?;
    Ok(peer)
}

fn be_peers(hub: &Address) -> Result<(), Box<dyn Error>> {
    let mut endpoints = Vec::new();
    for step in STEPS {
        while endpoints.len() < step {
            let endpoint = open()?;
            send_burst(&endpoint, endpoint.add_peer(hub)?)?;
            receive_burst(&endpoint)?;
            endpoints.push(endpoint);
        }
        endpoints[step - 1].recv(GO_ON, &mut [])?;
    }
    Ok(())
}

fn be_hub() -> Result<(), Box<dyn Error>> {
    let hub = open()?;
    let base = pinned()?;
    println!("base: {} KiB", base >> 10);
    let mut child = Command::new(env::current_exe()?).arg(hub.address().to_string()).spawn()?;
    let mut peers = Vec::new();
    for step in STEPS {
        while peers.len() < step {
            peers.push(receive_burst(&hub)?);
            send_burst(&hub, peers[peers.len() - 1])?;
        }
        thread::sleep(Duration::from_secs(2));
        let each = (pinned()? - base) as f64 / 1024.0 / step as f64;
        let buffers = hub.counters().receive_buffers as f64 / step as f64;
        println!("{step} connections: {each:.1} KiB each, with {buffers:.1} receive buffers each");
        hub.send(peers[step - 1], GO_ON, &[])?;
    }
    hub.close()?;
    if child.wait()?.success() { Ok(()) } else { Err("the peers' process failed".into()) }
}

fn pinned() -> Result<usize, Box<dyn Error>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmPin:"))
        .ok_or("the kernel does not report VmPin")?;
    let mut bytes = line.trim_end_matches("kB").trim().parse::<usize>()? << 10;
    for mapping in
        fs::read_to_string("/proc/self/maps")?.lines().filter(|line| line.contains("/uverbs"))
    {
        let (start, end) = mapping
            .split(' ')
            .next()
            .and_then(|range| range.split_once('-'))
            .ok_or("a mapping has no range")?;
        bytes += usize::from_str_radix(end, 16)? - usize::from_str_radix(start, 16)?;
    }
    Ok(bytes)
}
