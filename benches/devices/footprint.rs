//! What verbs traffic costs in bytes: a small message's header, and the pinned memory of each
//! connection that carried a burst and went quiet. It prints one line of JSON.
//!
//! The peers live in a second process. The memory is this process's pinned pages, plus the queues
//! that a software device maps in from the kernel, less what an endpoint holds before it connects.

use std::error::Error;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use verbline::{Address, Endpoint, Filter, Peer, Transport};

const CONNECTIONS: usize = 256;
const BURST: usize = 64;
const SIZE: usize = 4096;
const DONE: u64 = 1;
/// Every device that sends inline at all takes this much.
const INLINE: usize = 48;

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
    for _ in 0..CONNECTIONS {
        let endpoint = open()?;
        send_burst(&endpoint, endpoint.add_peer(hub)?)?;
        receive_burst(&endpoint)?;
        endpoints.push(endpoint);
    }
    endpoints[0].recv(DONE, &mut [])?;
    // Saying goodbye on each in turn would take longer than the measurement.
    std::process::exit(0)
}

fn be_hub() -> Result<(), Box<dyn Error>> {
    let hub = open()?;
    let base = pinned()?;
    let mut child = Command::new(env::current_exe()?).arg(hub.address().to_string()).spawn()?;
    let mut peers = Vec::new();
    for index in 0..CONNECTIONS {
        peers.push(receive_burst(&hub)?);
        send_burst(&hub, peers[index])?;
    }
    thread::sleep(Duration::from_secs(2));
    let each = (pinned()? - base) as f64 / 1024.0 / CONNECTIONS as f64;
    hub.send(peers[0], DONE, &[])?;
    if !child.wait()?.success() {
        return Err("the peers' process failed".into());
    }
    let figures = serde_json::json!({
        "connections": CONNECTIONS,
        "base_kib": base >> 10,
        "each_kib": each,
        "header_bytes": header_bytes()?,
    });
    println!("{figures}");
    Ok(())
}

/// A frame goes inline if it fits, so the longest message that does so gives the size of the rest.
fn header_bytes() -> Result<usize, Box<dyn Error>> {
    let sender = Endpoint::builder().transport(Transport::Verbs).inline_size(INLINE).open()?;
    let receiver = open()?;
    let peer = sender.add_peer(&receiver.address())?;
    let goes_inline = |len: usize| -> verbline::Result<bool> {
        let before = sender.counters().inline_frames;
        sender.send(peer, 7, &[0; INLINE][..len])?;
        let inline = sender.counters().inline_frames > before;
        receiver.send(receiver.recv(7, &mut [0; INLINE])?.source, 7, &[])?;
        sender.recv(7, &mut []).map(|_| inline)
    };
    // The handshake has frames of its own.
    for _ in 0..4 {
        goes_inline(0)?;
    }
    for header in 0..=INLINE {
        if goes_inline(INLINE - header)? {
            return Ok(header);
        }
    }
    Err("this device sends nothing inline, so the header cannot be measured".into())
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
