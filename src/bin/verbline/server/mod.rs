//! The server: takes each client at its door, and outlives those that fail.
//!
//! Each client gets a thread and endpoints of its own, so that clients share no lock and no counter.
//! A server for one client only measures on the door's endpoint.

pub mod mirror;
mod seats;
mod visit;

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result};
use verbline::{Claim, Endpoint, Filter, Transport};

use self::seats::Seats;
use self::visit::{Host, Visit};
use crate::flags::{Bounds, DEFAULT_PORT, Invocation, Terms};
use crate::output::{list, say};
use crate::station::Station;

/// Threads for peers that are being heard, refused or seen off. Past that, the door waits.
const DOOR_THREADS: usize = 64;

pub fn run(invocation: &Invocation, once: bool, bounds: Bounds) -> Result<()> {
    invocation.cpus.check()?;
    let door =
        Station::open(invocation.fabric.builder()?.port(invocation.port.unwrap_or(DEFAULT_PORT)))?;
    say(listening(&door.endpoint));
    if invocation.has_client_flags() {
        say(
            "the client chooses what to measure and prints the results, so those flags are ignored here",
        );
    }
    let terms = &invocation.terms(bounds);
    if once {
        serve_one(&door, terms, |line| say(line))?;
        return door.close();
    }
    let seats = Seats::new(bounds);
    serve_all(&Host { door: &door, terms, seats, at_door: false, log: |line| say(line) })
}

/// Says where clients can reach the endpoint, and over what.
fn listening(endpoint: &Endpoint) -> String {
    let (address, transports) = (endpoint.address(), endpoint.transports());
    let port = address.sockets()[0].port();
    if !transports.contains(&Transport::Verbs) {
        return format!(
            "listening on port {port} over shared memory only: no other host or user can connect"
        );
    }
    let hosts = list(address.sockets().iter().map(|socket| socket.ip()));
    let local = if transports.contains(&Transport::Shm) { ", and over shared memory" } else { "" };
    format!("listening on port {port} of {hosts} over verbs{local}")
}

/// Sleeps until a peer speaks.
fn next_words(door: &Endpoint) -> Result<Claim> {
    loop {
        let words =
            door.claim(Filter::any(), None)?.context("an endless wait for a client ended")?;
        // What a peer said before it was seen off is of no use.
        if door.peer_address(words.status().source).is_ok() {
            return Ok(words);
        }
    }
}

/// Returns the outcome of the first client.
pub fn serve_one(door: &Station, terms: &Terms, log: fn(&str)) -> Result<()> {
    let host = Host { door, terms, seats: Seats::new(terms.bounds), at_door: true, log };
    loop {
        match host.receive(next_words(&door.endpoint)?) {
            Visit::Client(outcome) => return outcome,
            Visit::Stranger(error) => log(&format!("{error:#}")),
        }
    }
}

/// Returns only if the door's endpoint fails.
fn serve_all(host: &Host) -> Result<()> {
    let door = &host.door.endpoint;
    let visitors = Mutex::new(HashSet::new());
    let visitors = || visitors.lock().unwrap_or_else(PoisonError::into_inner);
    let serve = &|words: Claim| {
        let peer = words.status().source;
        if let Visit::Client(Err(error)) | Visit::Stranger(error) = host.receive(words) {
            say(format_args!("{error:#}"));
        }
        visitors().remove(&peer);
    };
    thread::scope(|scope| {
        loop {
            let words = next_words(door)?;
            let peer = words.status().source;
            // A client says one thing at the door.
            if !visitors().insert(peer) {
                continue;
            }
            // Those that connected and left without a word would be remembered for ever.
            for (gone, _) in door.failed_peers() {
                if !visitors().contains(&gone) {
                    let _ = door.remove_peer(gone);
                }
            }
            if visitors().len() > host.seats.bounds.clients + DOOR_THREADS {
                host.turn_away(words);
                visitors().remove(&peer);
            } else if let Err(error) =
                thread::Builder::new().spawn_scoped(scope, move || serve(words))
            {
                say(format_args!(
                    "cannot start a thread for a client ({error}): check `ulimit -u`"
                ));
                let _ = door.remove_peer(peer);
                visitors().remove(&peer);
            }
        }
    })
}
